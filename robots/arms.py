"""This module lists the built-in arms and looks up any arm by its name. It also describes the UR5e.

The UR5e's link lengths, joint limits and torques are those that its maker publishes. Its accelerations and shapes are
capgym's approximations. It is sold with no gripper, so it gets the Panda's.

Units are SI. A cylinder or a capsule is given by its two ends and its radius, and a box by its centre and its sides.

A link's `position` is that of its joint, in the frame of the link before it, or of the base for the first link. Its
`axis` and its shapes are in its own frame. `parallel_link` makes a link whose frame has the same orientation as its
parent's when its joint is at 0.
"""

import math
from dataclasses import replace
from pathlib import Path

from capgym.errors import InputError, unknown_name
from capgym.robots.arm_model import ArmModel
from capgym.robots.arm_parts import TOOL_ALONG_Y, Y_AXIS, Z_AXIS, parallel_link
from capgym.robots.panda import FR3, GRAY, HAND_LENGTH, PANDA, WHITE
from capgym.robots.pose import HALF_TURN
from capgym.robots.shapes import capsule, cylinder
from capgym.robots.small_arms import SO_101, WIDOWX_250, WIDOWX_AI

BLUE = (0.45, 0.65, 0.82)
UR_LIMIT_DEGREES = (-360.0, 360.0)
"""All of the UR5e's joints but its elbow make a full turn in each direction."""


UR5E = ArmModel(
    name="UR5e",
    base=(cylinder((0, 0, 0), (0, 0, 0.095), 0.07, GRAY),),
    links=(
        # In the base frame of UR's controller and teach pendant, the arm lies along -x with all its joints at 0. The
        # links are written along +x, so HALF_TURN turns the first one, and with it all the rest, by 180° about z.
        replace(
            parallel_link(
                position=(0, 0, 0.1625),
                axis=Z_AXIS,
                limit_degrees=UR_LIMIT_DEGREES,
                max_torque=150,
                mass=3.76,
                shapes=[cylinder((0, 0, -0.065), (0, 0, 0.06), 0.06, BLUE)],
            ),
            quaternion=HALF_TURN,
        ),
        parallel_link(
            position=(0, 0.138, 0),
            axis=Y_AXIS,
            limit_degrees=UR_LIMIT_DEGREES,
            max_torque=150,
            mass=8.06,
            shapes=[
                cylinder((0, -0.078, 0), (0, 0.06, 0), 0.06, BLUE),
                capsule((0.03, 0, 0), (0.4, 0, 0), 0.046, WHITE),
                cylinder((0.425, -0.07, 0), (0.425, 0.055, 0), 0.057, BLUE),
            ],
        ),
        parallel_link(
            position=(0.425, -0.131, 0),
            axis=Y_AXIS,
            limit_degrees=(-180, 180),
            max_torque=150,
            mass=2.85,
            shapes=[
                cylinder((0, -0.04, 0), (0, 0.06, 0), 0.055, GRAY),
                capsule((0.03, 0, 0), (0.37, 0, 0), 0.037, WHITE),
                cylinder((0.3922, -0.045, 0), (0.3922, 0.06, 0), 0.04, BLUE),
            ],
        ),
        parallel_link(
            position=(0.3922, 0, 0),
            axis=Y_AXIS,
            limit_degrees=UR_LIMIT_DEGREES,
            max_torque=28,
            mass=1.37,
            shapes=[
                cylinder((0, 0.06, 0), (0, 0.1263, 0), 0.038, GRAY),
                cylinder((0, 0.1263, -0.055), (0, 0.1263, 0.05), 0.04, BLUE),
            ],
        ),
        parallel_link(
            position=(0, 0.1263, 0),
            axis=(0, 0, -1),
            limit_degrees=UR_LIMIT_DEGREES,
            max_torque=28,
            mass=1.3,
            shapes=[
                cylinder((0, 0, -0.0997), (0, 0, -0.055), 0.038, GRAY),
                cylinder((0, -0.05, -0.0997), (0, 0.055, -0.0997), 0.04, BLUE),
            ],
        ),
        parallel_link(
            position=(0, 0, -0.0997),
            axis=Y_AXIS,
            limit_degrees=UR_LIMIT_DEGREES,
            max_torque=28,
            mass=0.365,
            shapes=[cylinder((0, 0.055, 0), (0, 0.0996, 0), 0.036, GRAY)],
        ),
    ),
    # The position is that of the point between the fingertips, in the last link's frame. The flange is 0.0996 m along
    # that frame's y axis, and the hand points the same way.
    hand=replace(PANDA.hand, position=(0.0, 0.0996 + HAND_LENGTH, 0.0), quaternion=TOOL_ALONG_Y),
    # The arm starts an episode at these joint angles, in radians.
    home=(math.pi - 0.3, -1.75, 1.75, -math.pi / 2, -math.pi / 2, -0.3 - math.pi / 2),
    # Pointing down near the table, the hand can work between these horizontal distances from the base's origin.
    reach=(0.3, 0.78),
)

ARMS = {"panda": PANDA, "fr3": FR3, "ur5e": UR5E, "widowx250": WIDOWX_250, "widowxai": WIDOWX_AI, "so101": SO_101}


def arm_named(name: str) -> ArmModel:
    """Return the built-in arm that has this name, or load an arm from a file.

    For a file the name is "FILE:BODY" or "FILE:SITE". The file is in MJCF or URDF, and the body or site is the arm's
    hand or flange.
    """
    location = file_and_frame(name)
    if location is None:
        return ARMS[_normalized(name)]
    # The loader imports this module, and built-in arms do not need it.
    from capgym.robots.arm_file import load_arm

    return load_arm(*location)


def file_and_frame(name: str) -> tuple[Path, str] | None:
    """Split an arm's name into its file and the name of its body or site, or return None for a built-in arm."""
    if _normalized(name) in ARMS:
        return None
    file, _, frame = name.rpartition(":")
    if not file.lower().endswith((".urdf", ".xml")):
        raise InputError(f"{unknown_name('arm', name, ARMS)} Or give FILE.urdf:BODY, FILE.xml:BODY or FILE.xml:SITE.")
    return Path(file).expanduser().resolve(), frame


def _normalized(name: str) -> str:
    """Keep only a name's letters and digits, in lower case, so that "SO-101" finds "so101"."""
    return "".join(filter(str.isalnum, name.lower()))
