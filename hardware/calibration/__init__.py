"""This package finds a camera's pose and intrinsics from pictures of a ChArUco board, and stores the result."""
