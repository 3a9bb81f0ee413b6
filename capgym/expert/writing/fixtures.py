"""This module writes the turns that work drawers, doors, lids, knobs and buttons.

The code only says which way to start. `pull` and `twist` find the slide or the hinge from the motion.
"""

from capgym.expert.steps import Work
from capgym.expert.writing.carrying import GO_HOME
from capgym.expert.writing.finders import Finder
from capgym.expert.writing.names import in_comment


def work(step: Work, finder: Finder, attempt: int) -> list[str]:
    """Return the one turn that works a fixture."""
    name = in_comment(step.thing.thing.name)
    handle = finder.spot(step.handle)
    if step.mechanism == "button":
        return [_press(name, handle)]
    if step.mechanism == "knob":
        stroke = f"twist(grasp.approach, {'' if step.is_clockwise else '-'}math.pi / 2)"
        return [f"# Turn the {name} {'on' if step.opens else 'off'}.\n{_by_handle(handle, stroke, attempt)}"]
    assert step.base is not None
    base = finder.spot(step.base)
    if step.mechanism == "drawer":
        way = f"({handle} - {base}) * [1, 1, 0]" if step.opens else f"({base} - {handle}) * [1, 1, 0]"
    elif step.mechanism == "door":
        way = f"np.cross([0, 0, {-1 if step.is_clockwise else 1}], {handle} - {base})"
        # A door swings away from a straight push, which stays on it for longer if it slants towards the hinge.
        way += f" + {base} - {handle}" if step.pushes else ""
    else:
        # This is square to the line from the hinge, in the upright plane through it.
        way = f"np.cross(np.cross({handle} - {base}, [0, 0, {1 if step.opens else -1}]), {handle} - {base})"
    verb = "Push" if step.pushes and not step.opens else "Pull"
    heading = f"# {verb} the {name} {'open' if step.opens else 'shut'}.\nway = {way}"
    if step.pushes and step.opens:
        return [f"{heading}\n{_by_hooking(handle)}"]
    if step.pushes:
        return [f"{heading}\n{_by_pushing(handle, step.mechanism == 'door')}"]
    any_side = f'{handle}, "any"'
    return [f"{heading}\n{_by_handle(any_side, 'pull(way, distance=0.4)', attempt)}"]


def _by_handle(arguments: str, stroke: str, attempt: int) -> str:
    """Return the lines that take hold of a handle and make a stroke. A later try takes another grasp."""
    return f"""\
grasp = grasps({arguments})[{-1 if attempt % 3 == 2 else 0}]
open_gripper(grasp.opening)
if move_planned(grasp.position, grasp.quaternion) and close_gripper():
    print({stroke})
    open_gripper(grasp.opening)
    {GO_HOME}"""


def _by_pushing(spot: str, is_door: bool) -> str:
    """Return the lines that push with shut fingers, from a little before a spot. A door is pushed below its top."""
    start = f"{spot} - 0.08 * way - [0, 0, 0.03]" if is_door else f"{spot} - 0.04 * way - [0, 0, 0.005]"
    return f"""\
way /= np.linalg.norm(way)
open_gripper(0.002)
for turn in (gripper_towards(way + [0, 0, -1]), gripper_towards(way + [0, 0, -1], math.pi), gripper_down()):
    if move_planned({start}, turn):
        print(pull(way, distance=0.6))
        move_by([0, 0, 0.01] - 0.03 * quaternion_to_matrix(robot_state().quaternion)[:, 2])
        break
{GO_HOME}"""


def _by_hooking(handle: str) -> str:
    """Return the lines that draw a handle out with shut fingers on top of it, where the hand has no room to hold it."""
    return f"""\
way /= np.linalg.norm(way)
open_gripper(0.002)
for roll in (0, math.pi):
    if move_planned({handle} + [0, 0, 0.025] - 0.005 * way, gripper_towards([0, 0, -0.6] - way, roll)):
        move_until_contact([0, 0, -1], distance=0.05, force=10)
        print(move_by(0.2 * way - [0, 0, 0.04], speed=0.05, compliance=[0, 0, 0.002]).status)
        move_by([0, 0, 0.03] + 0.03 * way)
        break
{GO_HOME}"""


def _press(name: str, top: str) -> str:
    return f"""\
# Press the {name}.
open_gripper(0.005)
if move_planned({top} + [0, 0, 0.02]):
    print(move_until_contact([0, 0, -1], force=10).status)
    move_by([0, 0, 0.05])
{GO_HOME}"""
