"""This package keeps the seen scene: what the cameras have shown of the surroundings, and what the hands hold."""
