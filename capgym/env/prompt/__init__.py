"""This package writes the prompt: the manual that tells a policy about its robot, its primitives and its limits."""
