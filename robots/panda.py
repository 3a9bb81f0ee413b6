"""This module describes the Franka Emika Panda with its hand, and the FR3, which differs here only in its limits.

The link frames and the limits are those that the maker publishes. The masses are the Panda's commonly used identified
ones, for the FR3 too. The shapes are capgym's approximations, and each link's inertia follows from them. Units are SI,
with angles in radians. A cylinder or a capsule is given by its two ends and its radius, and a box by its centre and its
sides. A shape with `solid=False` is only drawn: it has no mass and does not collide.

A link's `position` and `quaternion` (w, x, y, z) give its frame in that of the link before it, with its joint at 0. The
joint turns about that frame's z axis, and the link's shapes are in that frame. The hand's shapes, fingers and camera
are in the tool frame, which lies between the fingertips, with z out of the hand and the fingers closing along y. The
hand's `position` and `quaternion` give that frame in the last link's.

A gripper's `speed` is that of the gap between its fingers. `finger` has the shapes of the closed finger on the +y side,
whose extents along x and y are `finger_width` and `finger_thickness`. The tips lie `tip_reach` beyond the tool frame's
origin, and the palm `depth` behind it. `palm_size` is the palm's extent along x and y. A camera's `field_of_view` is
vertical and in radians, and it looks at the point `target`.

`home` has the joint angles at which the arm starts, in radians. `reach` has the least and the greatest horizontal
distance from the base's origin at which the hand can work near the table, pointing down.
"""

import math
from dataclasses import replace

from capgym.robots.arm_model import ArmModel, Gripper, Hand, Link, WristCamera
from capgym.robots.pose import IDENTITY
from capgym.robots.shapes import box, capsule, cylinder

WHITE = (0.93, 0.93, 0.94)
GRAY = (0.62, 0.64, 0.67)
DARK = (0.17, 0.18, 0.2)

# These are the quaternions of rotations about x by -90° and by +90°.
_ROLL_MINUS_90 = (math.sqrt(0.5), -math.sqrt(0.5), 0.0, 0.0)
_ROLL_PLUS_90 = (math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0)

_BASE = (
    cylinder((0, 0, 0), (0, 0, 0.138), 0.072, WHITE),
    box((-0.07, 0, 0.045), (0.14, 0.12, 0.09), WHITE),
    cylinder((0, 0, 0), (0, 0, 0.014), 0.076, DARK, solid=False),
    cylinder((0, 0, 0.138), (0, 0, 0.15), 0.064, DARK, solid=False),
)

_LINKS = (
    Link(
        position=(0.0, 0.0, 0.333),
        quaternion=IDENTITY,
        limits=(-2.8973, 2.8973),
        max_velocity=2.175,
        max_acceleration=15.0,
        max_torque=87.0,
        mass=4.97,
        shapes=(
            capsule((0, 0, -0.19), (0, 0, -0.11), 0.061, WHITE),
            capsule((0, 0, -0.11), (0, -0.045, -0.01), 0.058, WHITE),
            cylinder((0, -0.108, 0), (0, -0.003, 0), 0.063, WHITE),
            cylinder((0, -0.111, 0), (0, 0.111, 0), 0.046, DARK, solid=False),
        ),
    ),
    Link(
        position=(0.0, 0.0, 0.0),
        quaternion=_ROLL_MINUS_90,
        limits=(-1.7628, 1.7628),
        max_velocity=2.175,
        max_acceleration=7.5,
        max_torque=87.0,
        mass=0.65,
        shapes=(
            cylinder((0, 0, 0.003), (0, 0, 0.108), 0.063, WHITE),
            capsule((0, -0.01, 0.045), (0, -0.11, 0), 0.058, WHITE),
            capsule((0, -0.11, 0), (0, -0.2, 0), 0.058, WHITE),
            cylinder((0, -0.188, 0), (0, -0.2, 0), 0.06, DARK, solid=False),
        ),
    ),
    Link(
        position=(0.0, -0.316, 0.0),
        quaternion=_ROLL_PLUS_90,
        limits=(-2.8973, 2.8973),
        max_velocity=2.175,
        max_acceleration=10.0,
        max_torque=87.0,
        mass=3.23,
        shapes=(
            capsule((0, 0, -0.1), (0.07, 0.042, -0.012), 0.055, WHITE),
            cylinder((0.0825, 0.003, 0), (0.0825, 0.1, 0), 0.058, WHITE),
            cylinder((0.0825, -0.103, 0), (0.0825, 0.103, 0), 0.042, DARK, solid=False),
        ),
    ),
    Link(
        position=(0.0825, 0.0, 0.0),
        quaternion=_ROLL_PLUS_90,
        limits=(-3.0718, -0.0698),
        max_velocity=2.175,
        max_acceleration=12.5,
        max_torque=87.0,
        mass=3.59,
        shapes=(
            cylinder((0, 0, 0.003), (0, 0, 0.1), 0.058, WHITE),
            capsule((-0.012, 0.012, 0.042), (-0.0825, 0.1, 0), 0.054, WHITE),
            cylinder((-0.0825, 0.116, 0), (-0.0825, 0.128, 0), 0.056, DARK, solid=False),
        ),
    ),
    Link(
        position=(-0.0825, 0.384, 0.0),
        quaternion=_ROLL_MINUS_90,
        limits=(-2.8973, 2.8973),
        max_velocity=2.61,
        max_acceleration=15.0,
        max_torque=12.0,
        mass=1.23,
        shapes=(
            capsule((0, 0, -0.27), (0, 0, -0.2), 0.053, WHITE),
            capsule((0, 0.012, -0.19), (0, 0.07, -0.02), 0.037, WHITE),
            cylinder((0, 0.042, 0), (0, 0.11, 0), 0.049, WHITE),
            cylinder((0, -0.048, 0), (0, 0.113, 0), 0.035, DARK, solid=False),
        ),
    ),
    Link(
        position=(0.0, 0.0, 0.0),
        quaternion=_ROLL_PLUS_90,
        limits=(-0.0175, 3.7525),
        max_velocity=2.61,
        max_acceleration=20.0,
        max_torque=12.0,
        mass=1.67,
        shapes=(
            cylinder((0, 0, -0.04), (0, 0, 0.045), 0.049, WHITE),
            capsule((0.02, 0, 0), (0.075, 0, 0), 0.04, WHITE),
            cylinder((0.088, -0.05, 0), (0.088, 0.06, 0), 0.045, WHITE),
            cylinder((0.088, -0.054, 0), (0.088, 0.063, 0), 0.034, DARK, solid=False),
        ),
    ),
    Link(
        position=(0.088, 0.0, 0.0),
        quaternion=_ROLL_PLUS_90,
        limits=(-2.8973, 2.8973),
        max_velocity=2.61,
        max_acceleration=20.0,
        max_torque=12.0,
        mass=0.74,
        shapes=(
            cylinder((0, 0, 0.055), (0, 0, 0.094), 0.044, WHITE),
            cylinder((0, 0, 0.094), (0, 0, 0.11), 0.032, GRAY),
        ),
    ),
)

_FLANGE_OFFSET = 0.107
"""The flange lies this many metres along the z axis of the last link."""
HAND_LENGTH = 0.1034
"""The tool point, which is between the fingertips, lies this many metres beyond the flange."""
_TOOL_TURN = 3 * math.pi / 4
"""The tool frame is turned by this many radians about the flange's z axis.

The hand is bolted on at -45°. With a further half turn, the tool frame of the arm at `home`, which points down, has the
quaternion (0, 0, 1, 0) in the base frame.
"""

_CAMERA_HOUSING = box((-0.043, 0, -0.068), (0.04, 0.042, 0.022), DARK)

_HAND = Hand(
    position=(0.0, 0.0, _FLANGE_OFFSET + HAND_LENGTH),
    quaternion=(math.cos(_TOOL_TURN / 2), 0.0, 0.0, math.sin(_TOOL_TURN / 2)),
    mass=0.7,
    shapes=(
        capsule((0, -0.072, -0.075), (0, 0.072, -0.075), 0.028, WHITE),
        box((0, 0, -0.058), (0.044, 0.184, 0.034), WHITE),
        box((0, 0, -0.041), (0.026, 0.16, 0.003), DARK, solid=False),
        _CAMERA_HOUSING,
    ),
    gripper=Gripper(
        max_width=0.08,
        max_force=70.0,
        speed=0.1,
        finger_mass=0.015,
        finger=(
            box((0, 0.004, 0), (0.018, 0.008, 0.018), DARK),
            box((0, 0.009, -0.024), (0.02, 0.012, 0.036), GRAY),
        ),
        finger_width=0.02,
        finger_thickness=0.015,
        tip_reach=0.009,
        depth=0.04,
        palm_size=(0.056, 0.2),
    ),
    camera=WristCamera(position=(-0.052, 0.0, -0.056), target=(0.0, 0.0, 0.18), up=(-1.0, 0.0, 0.0), field_of_view=1.4),
)

PANDA = ArmModel(
    name="Panda",
    base=_BASE,
    links=_LINKS,
    hand=_HAND,
    home=(0.0, -0.3, 0.0, -2.4, 0.0, 2.1, math.pi / 4),
    reach=(0.27, 0.76),
)

# Each row has the limits of one of the FR3's joints in radians, and its velocity limit in rad/s.
_FR3_JOINTS = (
    ((-2.7437, 2.7437), 2.62),
    ((-1.7837, 1.7837), 2.62),
    ((-2.9007, 2.9007), 2.62),
    ((-3.0421, -0.1518), 2.62),
    ((-2.8065, 2.8065), 5.26),
    ((0.5445, 4.5169), 4.18),
    ((-3.0159, 3.0159), 5.26),
)
FR3 = replace(
    PANDA,
    name="Franka FR3",
    links=tuple(
        replace(link, limits=limits, max_velocity=velocity, max_acceleration=10.0)
        for link, (limits, velocity) in zip(PANDA.links, _FR3_JOINTS, strict=True)
    ),
)

# This hand has no gripper. It carries a handle, a backing plate and a slippery pad, for wiping the table. Its
# `description` goes into the prompt of the language model in control.
_WIPER = replace(
    _HAND,
    shapes=(
        cylinder((0, 0, -0.103), (0, 0, -0.026), 0.018, GRAY),
        box((0, 0, -0.022), (0.05, 0.12, 0.008), DARK),
        replace(box((0, 0, -0.009), (0.05, 0.12, 0.018), (0.95, 0.8, 0.15)), friction=0.02),
        _CAMERA_HOUSING,
    ),
    gripper=None,
    description="a wiper, whose flat pad is at the hand's position: 0.05 along x by 0.12 along y at gripper_down()",
)

PANDA_WITH_WIPER = replace(PANDA, hand=_WIPER)
