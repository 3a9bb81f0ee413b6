"""The expert's turns for drawers, doors, knobs and buttons. They follow from the joint, and not from the task."""

import math

from capgym.expert.naming import in_comment
from capgym.expert.pinching import LET_GO, WRIST_MIDDLE, ends, pinch
from capgym.expert.pointing import Pointer
from capgym.robots.pose import floats
from capgym.tasks.objects import HANDLE
from capgym.tasks.state import ThingState


def move_joint(pointer: Pointer, fixture: ThingState, yaw: float, *, opening: bool) -> str:
    """`yaw` is that of the arm's base."""
    joint, name = fixture.thing.joint, in_comment(fixture.thing.name)
    assert joint is not None
    if fixture.thing.part(HANDLE) is None:
        return _press(pointer, fixture)
    if joint.kind == "slide":
        top, along = floats((0, 0, fixture.thing.size[2] / 2)), floats(joint.axis) * fixture.thing.size * 0.4
        start, end = (
            pointer.point(fixture.pose.apply(top + side * along)) for side in ((-1, 1) if opening else (1, -1))
        )
        return f"""\
# {"Pull" if opening else "Push"} the {name} {"open" if opening else "shut"}, along its top, until it stops.
direction = ({end} - {start}) * [1, 1, 0]
{pinch(pointer, ends(fixture.part(HANDLE), facing=yaw))}
print(move_until_contact(direction, force=12, speed=0.1, compliance=0.0005).status)
{LET_GO}"""
    # In tenths of a radian, as far as an eye could judge it.
    swing = round(math.copysign(1, joint.axis[2]) * joint.travel * ((0.9 if opening else -0.02) - fixture.opening), 1)
    return f"""\
# Turn the {name} about its hinge.
hinge = {pointer.point(fixture.pose.apply(floats(joint.anchor)))}
{pinch(pointer, ends(fixture.part(HANDLE), facing=yaw + WRIST_MIDDLE - swing / 2))}
print(move_arc(hinge, [0, 0, 1], {swing:g}, speed=0.15, compliance=0.001).status)
{LET_GO}"""


def _press(pointer: Pointer, button: ThingState) -> str:
    assert button.thing.joint is not None
    return f"""\
# Press the {in_comment(button.thing.name)}.
top = {pointer.point(button.moving_pose.apply(floats(button.thing.joint.anchor)))}
open_gripper(0.005)
move_to(top + [0, 0, 0.08])
move_to(top + [0, 0, 0.015])
print(move_until_contact([0, 0, -1], force=10).status)
move_by([0, 0, 0.08])
home()"""
