"""The expert's turns for what takes more than picking up and putting down.

A skill is its turns, in order. Each after the first is played only if the thing is then held.
"""

import math

import numpy as np

from capgym.expert import writing
from capgym.expert.pinching import LET_GO, ends, locate, pinch
from capgym.expert.planning import CARRY_CLEARANCE, Move, whole_lift
from capgym.expert.pointing import Pointer
from capgym.expert.writing import in_comment, variable
from capgym.robots.pose import floats, norm
from capgym.robots.rig import Rig
from capgym.tasks.objects import HANDLE, INSIDE, WALL
from capgym.tasks.predicates import In
from capgym.tasks.state import PrivilegedState, ThingState

SNUG = 0.006
"""Metres of play under which a thing has to be inserted by touch."""
SLOTS = (0.0, -0.04, 0.04)
WAYPOINT_SPACING = 0.025


def put_in(
    pointer: Pointer, state: PrivilegedState, true: ThingState, container: ThingState, company: bool
) -> list[str]:
    """With `company`, it leaves room for others."""
    room, size = container.part(INSIDE)
    if min(size[:2]) - max(true.thing.size[:2]) < SNUG:
        return _insert(pointer, true, container)
    name, others = (
        true.thing.name,
        [each for each in state.things.values() if In(each.thing, container.thing).holds(state)],
    )

    def space(slot: float) -> float:
        return min(
            (norm((room.apply(floats((0, slot, 0))) - other.position)[:2]) for other in others),
            default=abs(slot) * company,
        )

    slot = max(
        (slot for slot in SLOTS if abs(slot) + max(true.thing.size[:2]) * 0.75 < size[1] / 2 or not slot), key=space
    )
    # In a drawer, the middle of what has come out.
    ahead, half = (size[0] / 6 if container.thing.joint else 0.0), (size[1] + WALL) / 2
    if container.thing.joint or slot:
        left, right = (pointer.point(room.apply(floats((ahead, side * half, size[2] / 2)))) for side in (-1, 1))
        share = round(0.5 + slot / (2 * half), 1)
        spot = f"{left} * {1 - share:.1f} + {right} * {share:.1f}"
    else:
        spot = f"{pointer.thing(container)}.position"
    tallest = max(other.position[2] + other.extent[2] / 2 for other in state.things.values())
    picking = writing.pick(
        Move(name, whole_lift(tallest + CARRY_CLEARANCE)), {name: pointer.thing(true)}, also=f"spot = {spot}\n"
    )
    return [
        picking,
        f"""\
# Lower it into the {in_comment(container.thing.name)}.
target = grasp.position - {variable(name)}.position + spot
if move_to([target[0], target[1], robot_state().position[2]], gripper_down()):
    print(move_until_contact([0, 0, -1], distance=0.3, speed=0.08).status)
    open_gripper(min(grasp.width + 0.02, grasp.opening))
    move_by([0, 0, 0.1])
    home()""",
    ]


def _insert(pointer: Pointer, true: ThingState, socket: ThingState) -> list[str]:
    return [
        f"""\
# Pick up the {in_comment(true.thing.name)}, square to its sides.
peg, socket = {pointer.thing(true)}, {pointer.thing(socket)}
grip = peg.position + [0, 0, 0.005]
open_gripper()
move_to(grip + [0, 0, 0.08], gripper_down(peg.yaw))
move_to(grip)
print(close_gripper(60))
move_by([0, 0, socket.size[2] + 0.03])""",
        """\
# Tap on the socket in a widening spiral until the peg meets nothing. Then push it home.
x, y, z = socket.position[0], socket.position[1], grip[2] + socket.size[2]
move_to([x, y, z + 0.03], gripper_down(socket.yaw))
for step in range(150):
    radius, angle = 0.00037 * math.sqrt(step), 2.4 * step
    move_to([x + radius * math.cos(angle), y + radius * math.sin(angle), z + 0.001])
    if move_until_contact([0, 0, -1], distance=0.004, force=2, speed=0.02).status == "reached":
        break
print(move_until_contact([0, 0, -1], distance=0.05, force=10, compliance=[0.002, 0.002, 0]).status)
open_gripper()
move_by([0, 0, 0.08])
home()""",
    ]


def put_around(pointer: Pointer, nut: ThingState, peg: ThingState) -> list[str]:
    hole, size = nut.part("hole")
    rim = (size[1] + nut.thing.size[1]) / 4
    left, right = (pointer.point(hole.apply(floats((0, side * rim, size[2] / 2)))) for side in (-1, 1))
    return [
        f"""\
# Pick up the {in_comment(nut.thing.name)} by its handle.
peg, hole = {pointer.thing(peg)}, ({left} + {right}) / 2
{pinch(pointer, ends(nut.part(HANDLE), facing=0.6))}
move_by([0, 0, peg.size[2] + 0.03])""",
        f"""\
# Square its hole with the peg, and lower it over.
twist = (peg.yaw - yaw + math.pi / 4) % (math.pi / 2) - math.pi / 4
x, y, _ = peg.position - quaternion_to_matrix(rotate([1, 0, 0, 0], [0, 0, 1], twist)) @ (hole - grip)
move_to([x, y, robot_state().position[2]], gripper_down(yaw + twist))
print(move_until_contact([0, 0, -1], distance=0.06).status)
{LET_GO}""",
    ]


def stand_up(pointer: Pointer, true: ThingState) -> list[str]:
    half = floats((0, 0, true.extent[2] / 2))
    foot, head = (
        pointer.point(true.pose.apply(floats((0, 0, side * 0.35 * true.thing.size[2]))) + half) for side in (-1, 1)
    )
    return [
        f"""\
# Take the {in_comment(true.thing.name)} at a slant, so that a quarter turn leaves the hand at the opposite slant.
foot, head = {foot}, {head}
along = (head - foot) * [1, 1, 0] / np.linalg.norm(head - foot)
grip, turn = (0.3 * foot + 0.7 * head) * [1, 1, 0.6], gripper_towards(-along - [0, 0, 1])
open_gripper()
move_to(grip + (along + [0, 0, 1]) * 0.06, turn)
move_to(grip)
print(close_gripper(60))
move_by([0, 0, 0.13])""",
        """\
# Turn it upright, and set it down.
move_to(robot_state().position, rotate(turn, np.cross(along, [0, 0, 1]), math.pi / 2))
print(move_until_contact([0, 0, -1], force=3).status)
open_gripper()
move_by((-along + [0, 0, 1]) * 0.07)
home()""",
    ]


def wipe(pointer: Pointer, marks: np.ndarray) -> list[str]:
    """Through the middle of the marks, always on to the nearest that remain."""
    here = marks[np.linalg.norm(marks - marks.mean(axis=0), axis=1).argmax()]
    path = []
    while len(marks):
        here = marks[np.linalg.norm(marks - here, axis=1).argmin()]
        close = np.linalg.norm(marks - here, axis=1) < WAYPOINT_SPACING
        path.append(pointer.point(floats((*marks[close].mean(axis=0), 0))))
        marks = marks[~close]
    rows = ",\n    ".join(", ".join(path[start : start + 4]) for start in range(0, len(path), 4))
    return [
        f"""\
# Wipe along the spill.
path = [
    {rows}
]
print(follow(path, press=5).status)
move_by([0, 0, 0.05])
home()"""
    ]


def lift_together(pointer: Pointer, rig: Rig, true: ThingState, height: float) -> list[str]:
    handles = [true.part(part.name) for part in true.thing.parts if part.name.endswith(HANDLE)]
    nearest = [handles[np.argmin([norm(pose.position - mount.position) for pose, _ in handles])] for mount in rig.arms]
    lift = whole_lift(height + 0.03 - true.position[2])
    found = [locate(pointer, ends(nearest[arm], facing=rig.arms[arm].yaw), str(arm)) for arm in (0, 1)]
    return [
        f"""\
# Take the {in_comment(true.thing.name)} by both handles.
{found[0]}
{found[1]}
grips = np.array([grip0, grip1])
open_gripper(0.05, arm=0), open_gripper(0.05, arm=1)
move_arms(grips + [0, 0, 0.1], [gripper_down(yaw0), gripper_down(yaw1)])
move_arms(grips)
print(close_gripper(arm=0), close_gripper(arm=1))""",
        f"# Lift it evenly.\nprint(move_arms(grips + [0, 0, {lift:g}], speed=0.15))",
    ]


def hand_over(pointer: Pointer, rig: Rig, true: ThingState, part: str, giver: int, taker: int) -> list[str]:
    """Each arm takes one end of the part: the giver the heavy one."""
    near, far = sorted(ends(true.part(part), spread=0.4), key=lambda end: norm(end - true.position))
    bases = floats(rig.arms[giver].position), floats(rig.arms[taker].position)
    heading = math.atan2(*(bases[1] - bases[0])[1::-1])
    flip = " - math.pi" if math.cos(math.atan2(*(far - near)[1::-1]) - rig.arms[giver].yaw) < 0 else ""
    middle = [round(value, 2) for value in ((bases[0] + bases[1]) / 2)[:2].tolist()]
    return [
        f"""\
# Pick up the {in_comment(true.thing.name)} by one end of its {part}.
a, b = {pointer.point(near)}, {pointer.point(far)}
grip, yaw = a - [0, 0, 0.012], math.atan2(b[1] - a[1], b[0] - a[0])
move_to(grip + [0, 0, 0.1], gripper_down(yaw{flip}), arm={giver})
move_to(grip, arm={giver})
print(close_gripper(70, arm={giver}))
move_by([0, 0, 0.18], arm={giver})""",
        f"""\
# Hold the other end out, midway between the arms, and pass it over.
middle, half = np.array([{middle[0]:g}, {middle[1]:g}, 0.2]), np.linalg.norm(b - a) / 2
towards = np.array([math.cos({heading:.3g}), math.sin({heading:.3g}), 0])
move_to(middle - half * towards, gripper_down({heading:.3g}{flip}), arm={giver})
move_to(middle + half * towards + [0, 0, 0.08], gripper_down({heading:.3g} + math.pi), arm={taker})
move_by([0, 0, -0.08], arm={taker})
if close_gripper(70, arm={taker}):
    open_gripper(arm={giver})
    print(move_by([0, 0, 0.08], arm={giver}).status)""",
    ]
