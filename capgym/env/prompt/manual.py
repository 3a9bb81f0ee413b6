"""This module puts the prompt together, from the robot, the options and the primitives' own docstrings.

The prompt is the manual for the policy: the model that writes the robot's code, one turn at a time. Primitives are the
functions that its code may call. The option `level` chooses their set: "low" takes coordinates, "high" also finds
objects by name, and "brief" takes only objects' numbers. The rig is the robot's arms, cameras and workspace.
"""

from importlib.util import find_spec
from typing import Any

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.env.prompt.conventions import describe_conventions
from capgym.env.prompt.limits import describe_limits
from capgym.env.prompt.robot_description import describe_robot
from capgym.env.toolbox import Toolbox
from capgym.primitives import Primitive
from capgym.primitives.geometry import register
from capgym.primitives.pixels import PixelConvention
from capgym.robots.rig import Rig
from capgym.tasks.success_rule import SuccessRule

LONG_REACH = 0.6
"""An arm that reaches further than this many metres gets the usual example, and a shorter one a nearer target."""

_TURNS = """\
You control a robot by writing Python. You have {turns} turns. After each you get what the code printed{images}. \
Variables last from turn to turn, and a last bare expression is printed. Work in short steps and check each one. \
Call done() when the task is complete.{judged}"""

_ONE_TURN = """\
You control a robot by writing Python. You have one turn, so write the whole program at once, with its own checks.\
{judged}"""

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
grasp = grasps(block)[0]
open_gripper(grasp.opening)
if move_planned(grasp.position, grasp.quaternion) and close_gripper():
    move_by([0, 0, 0.05])
    place = placements([{x}, {y}, {z:g}])[0]
    if move_planned(place.position, place.quaternion):
        move_until_contact([0, 0, -1], distance=0.025)
        open_gripper(place.opening)
        home(planned=True)
```"""


def write_prompt(rig: Rig, toolbox: Toolbox, options: Options, addons: Addons, rule: SuccessRule | None) -> str:
    """Return the policy's manual.

    `rule` says how success is judged. It is None for a robot that is reached over the network, which a person judges.
    """
    pixels = PixelConvention.named(options.pixels)
    sections = [_opening(rig, options, rule), _describe_feedback(options, addons)]
    if options.level == "brief":
        # The brief primitives take no coordinates, and a tiny model has no room for more than it needs.
        sections.append(describe_limits(options))
    else:
        sections.append(describe_conventions(rig, options))
        robot = describe_robot(
            rig,
            is_low_level=options.level == "low",
            is_simulated=rule is not None,
            is_calibrated=not options.calibration_error,
        )
        sections.append(robot)
    for heading, primitives in toolbox.sections.items():
        if primitives:
            usable = [primitive for primitive in primitives if _is_usable(primitive)]
            manuals = [primitive_manual(primitive, pixels, len(rig.arms)) for primitive in usable]
            sections.append("\n".join([f"# {heading}", *manuals]))
    if addons.skills:
        sections.append(addons.skills.manual())
    if options.examples and options.level != "brief" and _can_pick(rig):
        sections.append(_example(rig, options))
    return "\n\n".join(section for section in sections if section) + "\n"


def primitive_manual(primitive: Primitive[..., Any], pixels: PixelConvention, arm_count: int) -> str:
    """Return a primitive's signature, followed by its docstring as one indented paragraph."""
    signature = primitive.signature(pixels, one_arm=arm_count == 1)
    paragraph = " ".join(primitive.doc.split())
    return f"{primitive.name}{signature}\n    {pixels.reword(paragraph)}"


def _opening(rig: Rig, options: Options, rule: SuccessRule | None) -> str:
    """Tell the policy how many turns it has, what it gets after each, and how it is judged."""
    judged = f" {rule.prompt}" if rule else ""
    if options.turns == 1:
        return _ONE_TURN.format(judged=judged)
    images = " and a picture from each camera" if options.images and rig.camera_names else ""
    return _TURNS.format(turns=options.turns, images=images, judged=judged)


def _describe_feedback(options: Options, addons: Addons) -> str:
    """Explain the trace, the changes and the marks, as far as they are turned on."""
    sentences = []
    if options.trace:
        sentences.append('After the output, lines with "[ran]" list the calls in order, with each motion\'s outcome.')
    if options.changes:
        source = "the objects that the main camera saw move by a centimetre or more; flat marks are not followed"
        if addons.describer:
            source = "a vision model's account of what changed in the turn"
        sentences.append(f'Lines with "[changed]" are {source}. They can be wrong.')
    if options.marks:
        sentences.append("The cameras' pictures have pixel axes, and the main one has the objects outlined.")
    if options.marks and options.level == "low":
        sentences.append("Each number is an index into a new `find_objects()`, so it may differ from turn to turn.")
    return " ".join(sentences)


def _example(rig: Rig, options: Options) -> str:
    """Return an example of picking an object up, with coordinates that this robot can reach."""
    if options.level == "high":
        return _HIGH_LEVEL_EXAMPLE.format(arm="_arm0" if len(rig.arms) > 1 else "")
    z = rig.workspace.table or 0.0
    nearest, farthest = rig.arms[0].model.reach
    if farthest > LONG_REACH:
        return _EXAMPLE.format(x=0.5, y=0.2, z=z)
    return _EXAMPLE.format(x=round((nearest + farthest) / 2, 2), y=0.05, z=z)


def _is_usable(primitive: Primitive[..., Any]) -> bool:
    """Return False for a primitive that needs a missing optional package, since a policy cannot install one."""
    # Only `register`, which aligns point clouds, needs one.
    return primitive is not register or find_spec("open3d") is not None


def _can_pick(rig: Rig) -> bool:
    """Return whether the example would work, which needs a gripper and a main camera with depth."""
    if not rig.arms[0].model.hand.gripper or not rig.camera_names:
        return False
    return rig.camera(rig.camera_names[0]).senses_depth
