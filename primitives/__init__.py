"""This package holds the primitives, which are the functions that policy code may call to see and to move.

The names below are all that it takes to write a primitive of your own, as `docs/primitives.md` shows.
"""

from capgym.primitives.arguments import Angle, Between, Direction, Image, Mask, Points, Quaternion, Vector
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.motion_results import Grip, Motion
from capgym.primitives.results import Result
from capgym.primitives.session import Grounder, Session
from capgym.primitives.vision.learned_outlines import Segmenter
from capgym.primitives.vision.object_detector import ObjectDetector
from capgym.primitives.vision.sam import SamSegmenter

__all__ = [
    "Angle",
    "Arm",
    "Between",
    "Camera",
    "Direction",
    "Grip",
    "Grounder",
    "Image",
    "Mask",
    "Motion",
    "ObjectDetector",
    "Points",
    "Primitive",
    "Quaternion",
    "Result",
    "SamSegmenter",
    "Segmenter",
    "Session",
    "Vector",
    "primitive",
]
