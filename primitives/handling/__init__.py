"""This package works out how to handle an object in the seen scene: where to pinch it, and where to set it down."""
