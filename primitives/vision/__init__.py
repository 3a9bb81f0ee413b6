"""This package finds objects in an RGB-D picture. Start at `segmentation.py`. Only `sam.py` uses learned weights."""
