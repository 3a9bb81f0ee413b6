"""Finding where a camera is, from pictures of a ChArUco board."""
