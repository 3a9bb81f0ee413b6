"""This module writes the prompt's section on conventions: units, frames, pixels, and what a motion returns.

The prompt is the manual for the model that writes the robot's code. It depends on the rig (the robot's arms, cameras
and workspace), and on the option `level`. Only the functions of the level "low" take pixels, a compliance or a
`max_force`.
"""

import numpy as np

from capgym.env.options import Options
from capgym.env.prompt.limits import describe_limits
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.results import short_text
from capgym.robots.guards import Guard
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.sim.depth_noise import TYPICAL_ERROR

_CONVENTIONS = """\
# Conventions
- Units are metres, radians, seconds and newtons. Coordinates are in the {first}arm's base frame: it is right-handed, \
with x ahead of the arm and z up.{table}
{sides}- {position}Quaternions are (w, x, y, z), and (0, 0, 1, 0) points the gripper down.
{pixel}{ways}- A motion returns `.status`, `.position`, `.quaternion`, `.peak_force`, `.slipped` (the hand lost what \
it held) and the part that most likely `.touched`. The status is "reached"; "contact" (it felt more than {limit}); \
"blocked" (held back); "unreachable" (beyond the joints, or into the robot \
itself); "out_of_bounds"; "timeout" or "stopped". A motion that fails prints why and does not raise, but is false \
in an `if`.
{compliance}- Positions and quaternions come back as numpy arrays, and lists are accepted. \
A bad argument raises ValueError.
- The functions below, `np` and `math` need no import. You may import scipy.spatial, cv2 and the standard library. \
There are no files and no network.
{noise}{limits}"""

_COMPLIANCE = """\
- `compliance` lets the hand give way, in metres per newton: one number, or one each for x, y and z (0 is stiff, \
0.002 is soft), and optionally three more for turning. Use it to insert, or if jammed.
"""

_STRAIGHT = """\
- Motions go exactly where they are told and find no way round objects: lift the hand before you move it across.
"""
_PLANNED = "- `move_planned` and `home(planned=True)` go round objects. Other motions go exactly where they are told.\n"

_AXIS_NAMES = {(1, 0): "+x", (-1, 0): "-x", (0, 1): "+y", (0, -1): "-y"}


def describe_conventions(rig: Rig, options: Options) -> str:
    """Return the section, without the items that do not apply to this robot or these primitives."""
    pixels = PixelConvention.named(options.pixels)
    # Each of these fills its place in the template, or stays empty if it does not apply.
    first = ""
    table = ""
    position = ""
    pixel = ""
    compliance = ""
    # A guard stops a motion at contact. Its default force applies wherever the policy cannot set one.
    limit = f"{Guard().max_force:g} N"
    if len(rig.arms) > 1:
        first = "first "
    if rig.workspace.table is not None:
        table = f" The table's top is z = {rig.workspace.table:g}."
    if any(mount.model.hand.gripper for mount in rig.arms):
        position = "A position of the hand is the point between its fingertips. "
    if options.level == "low":
        limit = "`max_force`"
        pixel = _describe_pixels(rig, options.image_size, pixels)
        if all(mount.senses_force for mount in rig.arms):
            compliance = _COMPLIANCE
    text = _CONVENTIONS.format(
        first=first,
        table=table,
        sides=_describe_sides(rig),
        position=position,
        pixel=pixel,
        ways=_PLANNED if options.level == "low" else _STRAIGHT,
        limit=limit,
        compliance=compliance,
        noise=_describe_noise(options.depth_noise),
        limits=describe_limits(options),
    )
    # The text is written for (u, v). This swaps the two if the policy is to write v first.
    return pixels.reword(text)


def _describe_pixels(rig: Rig, image_size: int, pixels: PixelConvention) -> str:
    """Say how a pixel is named, and how large each camera's pictures are."""
    sizes = {}
    for name in rig.camera_names:
        intrinsics = rig.intrinsics(name, image_size)
        sizes[name] = f"{intrinsics.width} x {intrinsics.height}"
    if not sizes:
        return ""
    size_text = sizes[rig.camera_names[0]]
    if len(set(sizes.values())) > 1:
        size_text = ", ".join(f'{size} ("{name}")' for name, size in sizes.items())
    scale = f"in images of {size_text}; an array is indexed [v, u]"
    if pixels.scaled:
        scale = f"both from 0 to 1000 across the image. Arrays (rows first) and intrinsics count its {size_text} pixels"
    return f"- A pixel is (u, v), with u to the right and v down, {scale}.\n"


def _describe_noise(level: float) -> str:
    """Say how noisy depth is, given the option `depth_noise`."""
    if not level:
        return ""
    return f"- Depth is noisy, by about {level * TYPICAL_ERROR * 1000:.2g} mm at a range of 1 m, and has holes.\n"


def _describe_sides(rig: Rig) -> str:
    """Say what an instruction's words for sides mean. They follow the main picture, and not the arm's own left."""
    if not rig.camera_names:
        return ""
    meaning = f'- In an instruction, left and right are as in the picture from "{rig.camera_names[0]}"'
    if not rig.cameras:
        # No camera is fixed, so the main one is on a wrist, and its sides have no fixed direction.
        return f"{meaning}.\n"
    # A camera's x axis points to the right in its picture.
    right = rig.cameras[0].pose.rotation[:, 0]
    front = np.cross(right, (0, 0, 1))
    return (
        f"{meaning}: left is {_direction_name(-right)} and right is {_direction_name(right)}. "
        f"The front is low in that picture, towards {_direction_name(front)}.\n"
    )


def _direction_name(vector: Array) -> str:
    """Name a horizontal direction by its axis, such as "+y", or else by its coordinates."""
    x, y, _ = vector.round(1).tolist()
    return _AXIS_NAMES.get((x, y), short_text([x, y, 0]))
