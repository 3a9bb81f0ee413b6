"""The expert's turns for what takes more than picking up and putting down.

A skill is its turns, in order. Each after the first is played only if the thing is then held.
"""

import math

import numpy as np

from capgym.expert import writing
from capgym.expert.naming import in_comment, variable
from capgym.expert.pinching import LET_GO, WRIST_MIDDLE, ends, locate, pinch
from capgym.expert.planning import CARRY_CLEARANCE, Move, whole_lift
from capgym.expert.pointing import Pointer
from capgym.robots.pose import floats, norm
from capgym.robots.rig import Mount
from capgym.tasks.objects import HANDLE, INSIDE, WALL_THICKNESS, Bowl
from capgym.tasks.predicates import In
from capgym.tasks.state import PrivilegedState, ThingState

SNUG = 0.006
"""Metres of play under which a thing has to be inserted by touch."""
SLOTS = (0.0, -0.04, 0.04)
WAYPOINT_SPACING = 0.025
ACROSS = 0.5
"""Radians within which a thing lies across the arm's line."""
PUSH_STEP, PUSH_HEIGHT = 0.08, 0.018


def clearing(state: PrivilegedState) -> float:
    """The lift that takes a thing over all others."""
    highest = max(true.position[2] + true.extent[2] / 2 for true in state.things.values())
    return whole_lift(highest - state.table_rise + CARRY_CLEARANCE)


def put_in(
    pointer: Pointer,
    state: PrivilegedState,
    true: ThingState,
    container: ThingState,
    company: bool,
    yaw: float,
    lift: float,
) -> list[str]:
    """With `company`, it leaves room for others."""
    room, size = container.part(INSIDE)
    if min(size[:2]) - max(true.thing.size[:2]) < SNUG:
        return _insert(pointer, true, container, yaw)
    name, others = (
        true.thing.name,
        [
            each
            for each in state.things.values()
            if each is not container and In(each.thing, container.thing).holds(state)
        ],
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
    ahead, half = (size[0] / 6 if container.thing.joint else 0.0), (size[1] + WALL_THICKNESS) / 2
    if isinstance(container.thing, Bowl):
        # Its inside has no straight rim to point at. The fingers open along y, so the row runs along x.
        side = math.copysign(1, room.position[0] - others[0].position[0]) if others else -float(company)
        spot = f"{pointer.thing(container)}.position + [{side * round(max(true.thing.size[:2]) * 0.6, 2):g}, 0, 0]"
    elif container.thing.joint or slot:
        left, right = (pointer.point(room.apply(floats((ahead, side * half, size[2] / 2)))) for side in (-1, 1))
        share = round(0.5 + slot / (2 * half), 1)
        spot = f"{left} * {1 - share:.1f} + {right} * {share:.1f}"
    else:
        spot = f"{pointer.thing(container)}.position"
    picking = writing.pick(Move(name, lift), {name: pointer.thing(true)}, also=f"spot = {spot}\n")
    return [
        picking,
        f"""\
# Lower it into the {in_comment(container.thing.name)}.
target = grasp.position - {variable(name)}.position + spot
if move_to([target[0], target[1], robot_state().position[2]], gripper_down({f"{yaw:.3g}" if yaw else ""})):
    print(move_until_contact([0, 0, -1], distance=0.3, speed=0.08).status)
    open_gripper(min(grasp.width + 0.02, grasp.opening))
    move_by([0, 0, 0.1])
    home()""",
    ]


def _insert(pointer: Pointer, true: ThingState, socket: ThingState, yaw: float) -> list[str]:
    base = f" + {yaw:.4g}" if yaw else ""
    return [
        f"""\
# Pick up the {in_comment(true.thing.name)}, square to its sides.
peg, socket = {pointer.thing(true)}, {pointer.thing(socket)}
grip = peg.position + [0, 0, 0.005]
open_gripper()
move_to(grip + [0, 0, 0.08], gripper_down(peg.yaw{base}))
move_to(grip)
print(close_gripper(60))
move_by([0, 0, socket.size[2] + 0.03])""",
        f"""\
# Tap on the socket in a widening spiral until the peg meets nothing. Then push it home.
x, y, z = socket.position[0], socket.position[1], grip[2] + socket.size[2]
move_to([x, y, z + 0.03], gripper_down(socket.yaw{base}))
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


def put_around(pointer: Pointer, nut: ThingState, peg: ThingState, yaw: float) -> list[str]:
    hole, size = nut.part("hole")
    rim = (size[1] + nut.thing.size[1]) / 4
    left, right = (pointer.point(hole.apply(floats((0, side * rim, size[2] / 2)))) for side in (-1, 1))
    return [
        f"""\
# Pick up the {in_comment(nut.thing.name)} by its handle.
peg, hole = {pointer.thing(peg)}, ({left} + {right}) / 2
{pinch(pointer, ends(nut.part(HANDLE), facing=yaw + WRIST_MIDDLE))}
move_by([0, 0, peg.size[2] + 0.03])""",
        f"""\
# Square its hole with the peg, and lower it over.
twist = (peg.yaw - yaw + math.pi / 4) % (math.pi / 2) - math.pi / 4
x, y, _ = peg.position - quaternion_to_matrix(rotate([1, 0, 0, 0], [0, 0, 1], twist)) @ (hole - grip)
move_to([x, y, robot_state().position[2]], gripper_down(yaw + twist))
print(move_until_contact([0, 0, -1], distance=0.06).status)
{LET_GO}""",
    ]


def stand_up(pointer: Pointer, true: ThingState, mount: Mount, table: float) -> tuple[str, list[str]]:
    """The step's name and its turns. The hand can tip a thing over only sideways, so it may have to turn it first."""
    name, half = in_comment(true.thing.name), floats((0, 0, true.extent[2] / 2))
    foot, head = (true.pose.apply(floats((0, 0, side * 0.35 * true.thing.size[2]))) + half for side in (-1, 1))
    lie = math.atan2(*(head - foot)[1::-1])
    across = math.atan2(*(true.position - mount.position)[1::-1]) + math.pi / 2
    if abs(twist := (across - lie + math.pi / 2) % math.pi - math.pi / 2) > ACROSS:
        points = (foot, head) if math.cos(lie + twist / 2 - mount.yaw - WRIST_MIDDLE) > 0 else (head, foot)
        return f"turn {name}", [
            f"""\
# Turn the {name} until it lies across the arm's line.
{locate(pointer, points)}
open_gripper()
move_to(grip + [0, 0, 0.08], gripper_down(yaw))
move_to(grip - [0, 0, 0.004])
print(close_gripper())
move_by([0, 0, 0.03])""",
            f"""\
move_to(robot_state().position, gripper_down(yaw + {twist:.1f}))
print(move_until_contact([0, 0, -1], force=3).status)
open_gripper()
move_by([0, 0, 0.08])
home()""",
        ]
    flip = " - math.pi" if math.cos(lie - across) < 0 else ""
    # The grip is at 0.6 of the top's height above the table.
    lift = f" + [0, 0, {0.4 * table:.3g}]" if table else ""
    return f"stand {name} up", [
        f"""\
# Take the {name} at a slant, so that a quarter turn leaves the hand at the opposite slant.
foot, head = {pointer.point(foot)}, {pointer.point(head)}
along = (head - foot) * [1, 1, 0] / np.linalg.norm(head - foot)
grip, axis = (0.3 * foot + 0.7 * head) * [1, 1, 0.6]{lift}, np.cross(along, [0, 0, 1])
turn = rotate(gripper_down(math.atan2(along[1], along[0]){flip}), axis, -math.pi / 4)
open_gripper()
move_to(grip + (along + [0, 0, 1]) * 0.06, turn)
move_to(grip)
print(close_gripper(60))
move_by([0, 0, 0.13])""",
        """\
# Turn it upright, and set it down.
move_to(robot_state().position, rotate(turn, axis, math.pi / 2))
print(move_until_contact([0, 0, -1], force=3).status)
open_gripper()
move_by((-along + [0, 0, 1]) * 0.07)
home()""",
    ]


def wipe(pointer: Pointer, marks: np.ndarray, table: float) -> list[str]:
    """Through the middle of the marks, always on to the nearest that remain."""
    here = marks[np.linalg.norm(marks - marks.mean(axis=0), axis=1).argmax()]
    path = []
    while len(marks):
        here = marks[np.linalg.norm(marks - here, axis=1).argmin()]
        close = np.linalg.norm(marks - here, axis=1) < WAYPOINT_SPACING
        path.append(pointer.point(floats((*marks[close].mean(axis=0), table))))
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


def take_by(pointer: Pointer, true: ThingState, part: str, yaw: float) -> str:
    return f"""\
# Pick up the {in_comment(true.thing.name)} by its {in_comment(part)}.
{pinch(pointer, ends(true.part(part), facing=yaw + WRIST_MIDDLE))}
close_gripper(70)
move_by([0, 0, 0.1])"""


def push(pointer: Pointer, true: ThingState, other: ThingState, within: float, mount: Mount, table: float) -> str:
    """A short way, since what is pushed also turns. With the back of a finger, where the palm clears its top."""
    gripper, way = mount.model.hand.gripper, other.position - true.position
    turn = math.pi / 2 if gripper and true.extent[2] < gripper.depth + PUSH_HEIGHT - 0.005 else 0.0
    turn += math.pi * (math.cos(math.atan2(way[1], way[0]) + turn - mount.yaw - WRIST_MIDDLE) < 0)
    return f"""\
# Push the {in_comment(true.thing.name)} towards the {in_comment(other.thing.name)}.
thing, other = {pointer.thing(true)}, {pointer.thing(other)}
gap = math.dist(thing.position[:2], other.position[:2])
way = (other.position - thing.position) * [1, 1, 0] / gap
start = thing.position * [1, 1, 0] - way * (math.hypot(*thing.size[:2]) / 2 + 0.04) + [0, 0, {table + PUSH_HEIGHT:g}]
{"open_gripper(0.002)" if gripper else ""}
move_to(start + [0, 0, thing.size[2] + 0.05], gripper_down(math.atan2(way[1], way[0]) + {turn:.2f}))
move_to(start)
behind = ((thing.points - start) @ way).min() - {0.015 if turn % math.pi else 0.028}
print(move_by(way * (behind + min(gap - {within * 0.85:.3g}, {PUSH_STEP:g})), speed=0.1).status)
move_by(-way * 0.02), move_by([0, 0, thing.size[2] + 0.05]), home()"""
