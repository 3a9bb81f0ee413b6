"""This module writes the turns of the one-armed steps that take more than picking up and putting down.

Each function returns a step's turns in order. A turn after the first is played only if the thing is then held.
"""

from capgym.expert.steps import Insert, Push, StandUp, Thread, Wipe
from capgym.expert.writing.carrying import GO_HOME, pick
from capgym.expert.writing.finders import Finder
from capgym.expert.writing.names import in_comment

SPOTS_PER_LINE = 4


def insert(step: Insert, finder: Finder, attempt: int) -> list[str]:
    """Return the turns that put a peg into a close socket, whose hole is found by tapping."""
    peg = finder.thing(step.thing)
    socket = finder.thing(step.socket)
    return [
        f"""\
# Pick up the {in_comment(step.thing.thing.name)}, square to its sides.
yaw = round(math.atan2(*-quaternion_to_matrix(robot_state().quaternion)[1::-1, 0]) / math.pi) * math.pi
grip = {peg}.position + [0, 0, 0.005]
open_gripper()
if move_planned(grip, gripper_down(yaw + {peg}.yaw)):
    print(close_gripper(60))
    move_by([0, 0, {socket}.size[2] + 0.03])""",
        f"""\
# Tap on the socket in a widening spiral until the peg meets nothing. Then push it home.
top = {socket}.position * [1, 1, 0] + [0, 0, grip[2] + {socket}.size[2] + 0.001]
move_to(top + [0, 0, 0.03], gripper_down(yaw + {socket}.yaw))
for tap in range(150):
    spot = top + 0.00037 * math.sqrt(tap) * np.array([math.cos(2.4 * tap), math.sin(2.4 * tap), 0])
    if not move_to(spot) or not move_until_contact([0, 0, -1], distance=0.004, force=2, speed=0.02):
        break
print(move_until_contact([0, 0, -1], distance=0.05, force=10, compliance=[0.002, 0.002, 0]).status)
open_gripper()
move_by([0, 0, 0.08])
{GO_HOME}""",
    ]


def thread(step: Thread, finder: Finder, attempt: int) -> list[str]:
    """Return the turns that lower a nut over a peg."""
    nut = finder.thing(step.thing)
    peg = finder.thing(step.peg)
    grip = finder.spot(step.grip)
    return [
        f"""\
# Pick up the {in_comment(step.thing.thing.name)} by its handle.
hole = find_opening({nut}).position
{pick(grip, "", 0.05, attempt)}""",
        f"""\
# Square its hole with the peg, and lower it over.
along = quaternion_to_matrix(grasp.quaternion)[:, 0]
turn = ({peg}.yaw - math.atan2(along[1], along[0]) + math.pi / 4) % (math.pi / 2) - math.pi / 4
ahead = quaternion_to_matrix(rotate([1, 0, 0, 0], [0, 0, 1], turn)) @ (hole - grasp.position) * [1, 1, 0]
top = {peg}.position + [0, 0, {peg}.size[2] / 2 + held_object().hangs + 0.01]
if move_planned(top - ahead, rotate(grasp.quaternion, [0, 0, 1], turn)):
    print(move_until_contact([0, 0, -1], distance=0.06).status)
    open_gripper(grasp.opening)
    {GO_HOME}""",
    ]


def stand_up(step: StandUp, finder: Finder, attempt: int) -> list[str]:
    """Return the turns that tip a lying thing onto its foot, or that only turn it until that can be done."""
    name = in_comment(step.thing.thing.name)
    foot = finder.spot(step.foot)
    head = finder.spot(step.head)
    if step.needs_turning:
        return [
            f"# Pick up the {name}, to turn it.\n{pick(finder.thing(step.thing), '', 0.03, attempt)}",
            f"""\
# Lay it across the arm's line, which is how the hand can tip it.
along, ahead = {head} - {foot}, grasp.position
turn = (math.atan2(ahead[1], ahead[0]) - math.atan2(along[1], along[0])) % math.pi - math.pi / 2
move_planned(robot_state().position, rotate(grasp.quaternion, [0, 0, 1], turn))
print(move_until_contact([0, 0, -1]).status)
open_gripper(grasp.opening)
{GO_HOME}""",
        ]
    thing = finder.thing(step.thing)
    return [
        f"""\
# Take the {name} near its head at a slant, so that a quarter turn leaves the hand at the opposite slant.
along = ({head} - {foot}) * [1, 1, 0] / math.dist({head}, {foot})
grasp = grasps({thing}.points[({thing}.points - {thing}.position) @ along > 0], -along - [0, 0, 1])[0]
open_gripper(grasp.opening)
if move_planned(grasp.position, grasp.quaternion):
    print(close_gripper(60))
    move_by([0, 0, 0.15])""",
        f"""\
# Turn it upright, and set it down.
if move_to(robot_state().position, rotate(grasp.quaternion, np.cross(along, [0, 0, 1]), math.pi / 2)):
    print(move_until_contact([0, 0, -1], force=3).status)
    open_gripper()
    move_by((-along + [0, 0, 1]) * 0.06)
    {GO_HOME}""",
    ]


def wipe(step: Wipe, finder: Finder, attempt: int) -> list[str]:
    """Return the turn that wipes along a path."""
    spots = [finder.expression_at(landmark) for landmark in step.path]
    rows = [", ".join(spots[first : first + SPOTS_PER_LINE]) for first in range(0, len(spots), SPOTS_PER_LINE)]
    listing = ",\n    ".join(rows)
    return [
        f"""\
# Wipe along the spill.
path = [
    {listing}
]
print(follow(path, press=5).status)
move_by([0, 0, 0.05])
home()"""
    ]


def push(step: Push, finder: Finder, attempt: int) -> list[str]:
    """Return the turn that moves a thing over the table. It goes only a short way, since what is pushed also turns."""
    thing = finder.thing(step.thing)
    destination = step.destination
    heading = f"# Slide the {in_comment(step.thing.thing.name)} over the table."
    if destination.landmark:
        way = f"way = ({finder.spot(destination.landmark)} - {thing}.position) * [1, 1, 0]\ngap = np.linalg.norm(way)"
    else:
        assert destination.anchor is not None
        other = finder.thing(destination.anchor)
        sides = f"(max({thing}.size[:2]) + max({other}.size[:2])) / 2"
        way = f"way = ({other}.position - {thing}.position) * [1, 1, 0]\ngap = np.linalg.norm(way) - {sides} - 0.02"
    if step.is_flat:
        return [
            f"""\
{heading}
{way}
way /= np.linalg.norm(way)
start = {thing}.position + way * min({thing}.size[:2]) / 4
open_gripper(0.002)
if move_planned(start + [0, 0, 0.04]):
    print(follow([start, start + way * gap], press=10).status)
    move_by([0, 0, 0.05])
{GO_HOME}"""
        ]
    return [
        f"""\
{heading}
{way}
way /= np.linalg.norm(way)
start = {thing}.position + way * ((({thing}.points - {thing}.position) @ way).min() - 0.04)
open_gripper(0.002)
yaw = math.atan2(way[1], way[0]) % math.pi - math.pi / 2
for turn in (0, math.pi, math.pi / 2):
    if move_planned(start, gripper_down(yaw + turn)) and move_by(way * (0.03 + min(gap, 0.08)), speed=0.1):
        break
move_by([0, 0, 0.01] - way * 0.02)
{GO_HOME}"""
    ]
