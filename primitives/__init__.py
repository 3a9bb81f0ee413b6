"""What policy code may call, and what it takes to add a primitive of your own."""

from capgym.primitives.arguments import Between, Direction, Image, Points, Quaternion, Vector
from capgym.primitives.arm import Arm, Grip, Motion
from capgym.primitives.camera import Camera
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.results import Result
from capgym.primitives.session import Session
from capgym.primitives.vision.sam import SamSegmenter

__all__ = [
    "Arm",
    "Between",
    "Camera",
    "Direction",
    "Grip",
    "Image",
    "Motion",
    "Points",
    "Primitive",
    "Quaternion",
    "Result",
    "SamSegmenter",
    "Session",
    "Vector",
    "primitive",
]
