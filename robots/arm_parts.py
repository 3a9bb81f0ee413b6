"""This module holds the building blocks that the descriptions of the UR5e, the WidowX arms and the SO-101 share.

Units are SI. A cylinder or a capsule is given by its two ends and its radius, and a box by its centre and its sides.
Quaternions are in the order w, x, y, z. A hand's shapes and camera are in the tool frame. Its origin, the tool point,
is between the fingertips, its z axis points out of the hand, and the fingers close along its y axis.

A gripper's `speed` is that of the gap between its fingers. `finger` has the shapes of the closed finger on the +y side,
whose extents along x and y are `finger_width` and `finger_thickness`. The tips lie `tip_reach` beyond the tool frame's
origin, and the palm `depth` behind it. `palm_size` is the palm's extent along x and y. A camera's `field_of_view` is
vertical and in radians, and it looks at the point `target`.
"""

import math

from capgym.robots.arm_model import Gripper, Hand, Link, WristCamera
from capgym.robots.panda import DARK
from capgym.robots.pose import IDENTITY, Triple
from capgym.robots.shapes import Shape, box, cylinder

X_AXIS = (1.0, 0.0, 0.0)
Y_AXIS = (0.0, 1.0, 0.0)
Z_AXIS = (0.0, 0.0, 1.0)
TOOL_ALONG_X = (math.sqrt(0.5), 0.0, math.sqrt(0.5), 0.0)
"""This orientation points the tool's z axis along the last link's x axis."""
TOOL_ALONG_Y = (math.sqrt(0.5), -math.sqrt(0.5), 0.0, 0.0)
"""This orientation points the tool's z axis along the last link's y axis."""
MAX_VELOCITY = math.pi
"""Every joint of these arms has this velocity limit, in rad/s."""
MAX_ACCELERATION = 10.0
"""Every joint of these arms has this acceleration limit, in rad/s²."""


def parallel_link(
    position: Triple,
    axis: Triple,
    limit_degrees: tuple[float, float],
    max_torque: float,
    mass: float,
    shapes: list[Shape],
) -> Link:
    """Return a link whose frame is parallel to its parent's when its joint is at 0.

    `position` is where the joint is in the parent's frame. The joint's `axis` and the `shapes` are in the link's frame.
    """
    low, high = limit_degrees
    limits = (math.radians(low), math.radians(high))
    return Link(position, IDENTITY, limits, MAX_VELOCITY, MAX_ACCELERATION, max_torque, mass, tuple(shapes), axis)


def light_hand(length: float, max_width: float, max_force: float, color: Triple) -> Hand:
    """Return a small parallel gripper with a wrist camera, whose tool point is `length` metres along the link's x."""
    palm_width = max_width + 0.022
    finger_pad = box((0, 0.003, 0), (0.016, 0.006, 0.016), DARK)
    finger_shank = box((0, 0.005, -0.026), (0.016, 0.008, 0.038), color)
    gripper = Gripper(
        max_width=max_width,
        max_force=max_force,
        speed=0.1,
        finger_mass=0.01,
        finger=(finger_pad, finger_shank),
        finger_width=0.016,
        finger_thickness=0.009,
        tip_reach=0.008,
        depth=0.044,
        palm_size=(0.03, palm_width),
    )
    palm = box((0, 0, -0.051), (0.03, palm_width, 0.014), color)
    motor = cylinder((0, 0, -length), (0, 0, -0.056), 0.018, DARK)
    camera_housing = box((-0.03, 0, -0.07), (0.026, 0.026, 0.016), DARK)
    return Hand(
        position=(length, 0.0, 0.0),
        quaternion=TOOL_ALONG_X,
        mass=0.12,
        shapes=(palm, motor, camera_housing),
        gripper=gripper,
        camera=WristCamera(
            position=(-0.036, 0.0, -0.061), target=(0.0, 0.0, 0.1), up=(-1.0, 0.0, 0.0), field_of_view=1.4
        ),
    )
