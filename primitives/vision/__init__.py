"""Finding objects in an RGB-D picture, with no learned weights."""
