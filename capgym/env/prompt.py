"""The policy's manual, generated from the rig, the options and the primitives' own docstrings."""

import math
from importlib.util import find_spec
from typing import Any

import numpy as np

from capgym.env.addons import Addons
from capgym.env.limits import describe_limits
from capgym.env.options import Options
from capgym.env.toolbox import Toolbox
from capgym.primitives import Primitive
from capgym.primitives.geometry import register
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.results import short_text
from capgym.robots.arm_model import Hand
from capgym.robots.guards import Guard
from capgym.robots.kinematics import FULL_FREEDOM
from capgym.robots.pose import Array
from capgym.robots.rig import FixedCamera, Mount, Rig
from capgym.robots.sim.depth_noise import GRAIN
from capgym.tasks.success_rule import SuccessRule

_TURNS = """\
You control a robot by writing Python. You have {turns} turns. After each you get what the code printed{images}. \
Variables last from turn to turn, and a last bare expression is printed. Work in short steps and check each one. \
Call done() when the task is complete.{judged}"""

_ONE_TURN = """\
You control a robot by writing Python. You have one turn, so write the whole program at once, with its own checks.\
{judged}"""

_MEASURED = "the objects that the main camera saw move by a centimetre or more; flat marks are not followed"

_CONVENTIONS = """\
# Conventions
- Units are metres, radians, seconds and newtons. Coordinates are in the {first}arm's base frame: it is right-handed, \
with x ahead of the arm and z up.{table}
{sides}- {position}Quaternions are (w, x, y, z), and (0, 0, 1, 0) points the gripper down.
{pixel}- Motions go exactly where they are told and find no way round objects: lift the hand before you move it across.
- A motion returns `.status`, `.position`, `.quaternion`, `.peak_force` and `.slipped` (the hand lost what it \
held). The status is "reached"; "contact" (it felt more than {limit}; the faster it goes, the higher the peak); \
"blocked" (held back); "unreachable" (beyond the joints, or into the robot itself); "out_of_bounds"; "timeout" or \
"stopped". A motion that fails prints why and does not raise, so check its status.
{compliance}- Positions and quaternions come back as numpy arrays, and lists are accepted. \
A bad argument raises ValueError.
- The functions below, `np` and `math` need no import. You may import scipy.spatial, cv2 and the standard library. \
There are no files and no network.
{noise}{limits}"""

_COMPLIANCE = """\
- `compliance` lets the hand give way, in metres per newton: one number, or one each for x, y and z (0 is stiff, \
0.002 is soft), and optionally three more for turning. Use it for drawers, doors and insertion.
"""

_TWO_ARMS = """\
- The wrists are bulkier than the hands: two that point down need about 0.2 between them, or to tilt apart. A motion \
that would make them touch is refused. The arms may start turned differently{read}."""

_NO_FORCE = """\
- This arm senses no force: forces read 0, and `compliance` and `press` are refused. It notices contact only by being \
held back, as "contact" in `move_until_contact` and "blocked" elsewhere, so go slowly near things."""

_NO_FORCE_HIGH_LEVEL = """\
- This arm senses no force: forces read 0. It notices contact only by being held back, as "blocked"."""

_NO_DEPTH = """\
- "{name}" has no depth: each pixel is taken to lie on the table, so `deproject` the corners where an object \
meets the table. The points of a `segment` are its shadow as the camera sees it. `find_objects`, `object_at` and \
`grasps` cannot use this camera."""

_NO_DEPTH_HIGH_LEVEL = """- "{name}" has no depth, so objects cannot be found with it."""

_HIGH_LEVEL_EXAMPLE = """\
# Example: pick up a blue block
```python
position, quaternion = sample_grasp_pose{arm}("blue block")
goto_pose{arm}(position, quaternion, z_approach=0.1)
print(close_gripper{arm}())
goto_pose{arm}(position + [0, 0, 0.1], quaternion)
```"""

_EXAMPLE = """\
# Example: put a blue block down at x = {x}, y = {y}
```python
block = next(o for o in find_objects() if o.color == "blue")
grasp = grasps(block.points)[0]
open_gripper(grasp.opening)
move_to(grasp.position + [0, 0, 0.1], grasp.quaternion)
move_to(grasp.position, grasp.quaternion)
print(close_gripper())
move_by([0, 0, 0.1])
move_to([{x}, {y}, {z:g}])
print(move_until_contact([0, 0, -1]))
open_gripper()
move_by([0, 0, 0.1])
```"""


def write_prompt(rig: Rig, toolbox: Toolbox, options: Options, aids: Addons, rule: SuccessRule | None) -> str:
    """Write the manual. `rule` is None for a robot behind a bridge, which nothing but its operator judges."""
    pixels = PixelConvention.named(options.pixels)
    low_level, feeling = options.level == "low", all(mount.senses_force for mount in rig.arms)
    lenses = {name: rig.intrinsics(name, options.image_size) for name in rig.camera_names}
    sizes = {name: f"{lens.width} x {lens.height}" for name, lens in lenses.items()}
    size = " or ".join(set(sizes.values()))
    if len(set(sizes.values())) > 1:
        size = ", ".join(f'{each} ("{name}")' for name, each in sizes.items())
    x, y = (0.5, 0.2) if (reach := rig.arms[0].model.reach)[1] > 0.6 else (round(sum(reach) / 2, 2), 0.05)
    z, arm = round((rig.workspace.table or 0.0) + 0.12, 2), "_arm0" * (len(rig.arms) > 1)
    example = (_EXAMPLE if low_level else _HIGH_LEVEL_EXAMPLE).format(x=x, y=y, z=z, arm=arm)
    has_fingers = any(mount.model.hand.gripper for mount in rig.arms)
    scale = f"in images of {size}; an array is indexed [v, u]"
    if pixels.scaled:
        scale = f"both from 0 to 1000 across the image. Arrays (rows first) and intrinsics count its {size} pixels"
    conventions = _CONVENTIONS.format(
        first="first " if len(rig.arms) > 1 else "",
        table="" if rig.workspace.table is None else f" The table's top is z = {rig.workspace.table:g}.",
        sides=_describe_sides(rig),
        position="A position of the hand is the point between its fingertips. " if has_fingers else "",
        pixel=f"- A pixel is (u, v), with u to the right and v down, {scale}.\n" if low_level and sizes else "",
        limit="`max_force`" if low_level else f"{Guard().max_force:g} N",
        compliance=_COMPLIANCE if low_level and feeling else "",
        noise=_describe_noise(options.depth_noise),
        limits=describe_limits(options),
    )
    images = " and a picture from each camera" if options.images and sizes else ""
    rules = [pixels.reword(conventions), _describe_rig(rig, low_level, is_simulated=rule is not None)]
    if options.level == "brief":
        rules = [describe_limits(options)]
    opening = _ONE_TURN if options.turns == 1 else _TURNS
    parts = [
        opening.format(turns=options.turns, images=images, judged=f" {rule.prompt}" if rule else ""),
        *_feedback(options, aids),
        *rules,
        *(
            "\n".join([f"# {title}", *(manual(each, pixels, len(rig.arms)) for each in section if _is_usable(each))])
            for title, section in toolbox.sections.items()
            if section
        ),
        *([aids.skills.manual()] if aids.skills else []),
        *([example] if options.examples and options.level != "brief" and _can_pick(rig) else []),
    ]
    return "\n\n".join(parts) + "\n"


def _feedback(options: Options, aids: Addons) -> list[str]:
    numbers = " Each number is an index into a new `find_objects()`, so it may differ from turn to turn." * (
        options.level == "low"
    )
    source = "a vision model's account of what changed in the turn" if aids.describer else _MEASURED
    notes = {
        'After the output, lines with "[ran]" list the calls in order, with each motion\'s outcome.': options.trace,
        f'Lines with "[changed]" are {source}. They can be wrong.': options.changes,
        f"The cameras' pictures have pixel axes, and the main one has the objects outlined.{numbers}": options.marks,
    }
    return [" ".join(told)] if (told := [text for text, applies in notes.items() if applies]) else []


def manual(primitive: Primitive[..., Any], pixels: PixelConvention, arms: int) -> str:
    """The signature, and the docstring as one indented paragraph."""
    signature = primitive.signature(pixels, one_arm=arms == 1)
    return f"{primitive.name}{signature}\n    {pixels.reword(' '.join(primitive.doc.split()))}"


def _is_usable(primitive: Primitive[..., Any]) -> bool:
    """A policy cannot install an extra, so the manual leaves out what needs a missing one."""
    return primitive is not register or find_spec("open3d") is not None


def _describe_noise(level: float) -> str:
    if not level:
        return ""
    return f"- Depth is noisy, by about {level * GRAIN * 1000:.2g} mm at a range of 1 m, and has holes.\n"


def _describe_sides(rig: Rig) -> str:
    """What an instruction's words for sides mean. They follow the main picture, and not the arm's own left."""
    if not rig.camera_names:
        return ""
    meaning = f'- In an instruction, left and right are as in the picture from "{rig.camera_names[0]}"'
    if not rig.cameras:
        return f"{meaning}.\n"
    right = rig.cameras[0].pose.rotation[:, 0]
    front = np.cross(right, (0, 0, 1))
    return (
        f"{meaning}: left is {_direction(-right)} and right is {_direction(right)}. "
        f"The front is low in that picture, towards {_direction(front)}.\n"
    )


def _direction(vector: Array) -> str:
    """A level direction, by the name of its axis if it has one."""
    x, y, _ = vector.round(1).tolist()
    names = {(1, 0): "+x", (-1, 0): "-x", (0, 1): "+y", (0, -1): "-y"}
    return names.get((x, y), short_text([x, y, 0]))


def _describe_rig(rig: Rig, low_level: bool, is_simulated: bool) -> str:
    lines = ["# The robot"]
    for index, mount in enumerate(rig.arms):
        name = f"arm={index}" if low_level else f"Arm {index}"
        place = f"{name}, based at {short_text(list(mount.position))}: " if len(rig.arms) > 1 else ""
        # Behind a bridge the fingers are as the last episode left them.
        description = _describe_arm(mount, starts_open=is_simulated)
        if index and mount.model == rig.arms[0].model:
            description = "The same."
        if not low_level:
            description = description.replace("gripper_down()", "the quaternion (0, 0, 1, 0)")
        lines.append(f"- {place}{description}")
    if len(rig.arms) > 1:
        lines.append(_TWO_ARMS.format(read=", so read `robot_state(arm).quaternion`" if low_level else ""))
    lines.append(f"- The hand must stay within {rig.workspace}.")
    if rig.workspace.table_depth is not None:
        lines.append('- A motion that would take any part of the arm into the table is refused as "out_of_bounds".')
    for box in rig.workspace.keep_out:
        corners = f"from {short_text(list(box.low))} to {short_text(list(box.high))}"
        lines.append(f'- No part of the arm may enter the box "{box.name}", {corners}.')
    if not all(mount.senses_force for mount in rig.arms):
        lines.append(_NO_FORCE if low_level else _NO_FORCE_HIGH_LEVEL)
    if math.isfinite(rig.max_speed):
        force = f" and `max_force` to {rig.max_force:g}" if all(mount.senses_force for mount in rig.arms) else ""
        lines.append(f"- Whatever you ask for, `speed` is held to {rig.max_speed:g}{force}.")
    cameras = [
        f'"{camera.name}" (fixed at {short_text(list(camera.position))}, {_rightwards(camera)})'
        for camera in rig.cameras
    ]
    cameras += [
        f'"{name}" (on {f"arm {arm}" if len(rig.arms) > 1 else "the hand"})' for name, arm in rig.wrist_cameras.items()
    ]
    first = " `camera=None` means the first." if low_level and cameras else ""
    lines.append(f"- Cameras: {', '.join(cameras) or 'none'}.{first}")
    no_depth = _NO_DEPTH if low_level else _NO_DEPTH_HIGH_LEVEL
    lines += [no_depth.format(name=name) for name in rig.camera_names if not rig.camera(name).senses_depth]
    return "\n".join(lines)


def _can_pick(rig: Rig) -> bool:
    return bool(rig.arms[0].model.hand.gripper) and any(rig.camera(name).senses_depth for name in rig.camera_names[:1])


def _rightwards(camera: FixedCamera) -> str:
    x, y, _ = camera.pose.rotation[:, 0].round(1).tolist()
    return f"with {short_text([x, y, 0])} to the right in its picture"


def _describe_arm(mount: Mount, starts_open: bool) -> str:
    model, gripper = mount.model, mount.model.hand.gripper
    arm = (
        f"A {model.name} arm with {len(model.links)} joints. Pointing down just above the table, it reaches from "
        f"about {model.reach[0]:g} to {model.reach[1]:g} from its base; higher up or tilted it may reach less"
    )
    if len(model.links) < FULL_FREEDOM:
        arm += (
            ". Where it cannot hold an orientation, such as straight down when high up, it tilts the hand and says so"
        )
    if gripper is None:
        return f"{arm}. It has {model.hand.description}."
    opening = "start open," if starts_open else "open up to"
    least_force = f"from {gripper.least_force:g}" if gripper.least_force else "up"
    return (
        f"{arm}. Its two fingers {opening} {gripper.max_width:g} apart, and squeeze with {least_force} to "
        f"{gripper.max_force:g} N. Their tips reach {gripper.tip_reach:g} past the hand's position, and the palm, "
        f"{gripper.palm_size[1]:g} wide and {gripper.palm_size[0]:g} thick, is {gripper.depth:g} behind it."
        f"{_describe_housing(model.hand)}"
    )


def _describe_housing(hand: Hand) -> str:
    assert hand.gripper is not None
    sticks_out = max(-float(shape.corners[:, 0].min()) for shape in hand.shapes)
    if hand.camera is None or sticks_out < hand.gripper.palm_size[0] / 2 + 0.005:
        return ""
    return (
        f" The wrist camera's housing sticks out {sticks_out:.2f} from the palm's middle, along +x at gripper_down()."
    )
