"""This module writes the turns of the steps that take two arms.

Each function returns a step's turns in order. The second is played only if the thing is then held.
"""

from capgym.expert.steps import HandOver, LiftTogether
from capgym.expert.writing.carrying import pick
from capgym.expert.writing.finders import Finder
from capgym.expert.writing.names import in_comment


def lift_together(step: LiftTogether, finder: Finder, attempt: int) -> list[str]:
    """Return the turns in which both arms take a thing, and lift it evenly."""
    first, second = (finder.spot(grip) for grip in step.grips)
    return [
        f"""\
# Take the {in_comment(step.thing.thing.name)} with both hands.
for arm, grip in enumerate([{first}, {second}]):
    grasp = grasps(grip, arm=arm)[0]
    open_gripper(grasp.opening, arm=arm)
    move_planned(grasp.position, grasp.quaternion, arm=arm)
print(close_gripper(arm=0), close_gripper(arm=1))""",
        f"""\
# Lift it evenly.
grips = np.array([robot_state(arm=0).position, robot_state(arm=1).position])
print(move_arms(grips + [0, 0, {step.lift:g}], speed=0.15))""",
    ]


def hand_over(step: HandOver, finder: Finder, attempt: int) -> list[str]:
    """Return the turns in which one arm picks a thing up by one end, and the other takes it by the other."""
    grip = finder.spot(step.grip)
    far_end = finder.spot(step.far_end)
    taker = f"arm={step.taker}"
    return [
        f"""\
# Pick up the {in_comment(step.thing.thing.name)} by one end.
start, ahead = robot_state(arm={step.arm}).position, robot_state({taker}).position
{pick(grip, "", 0.2, attempt, force="70")}""",
        f"""\
# Hold the other end out, midway between the arms, and pass it over.
way = (ahead - start) / math.dist(ahead, start) * math.dist({far_end}, {grip})
turn = math.atan2(way[1], way[0]) - math.atan2(*({far_end} - {grip})[1::-1])
middle = (start + ahead) / 2 * [1, 1, 0] + robot_state().position * [0, 0, 1]
turned = rotate(grasp.quaternion, [0, 0, 1], turn)
offer = move_planned(middle - way / 2, turned) or move_planned(middle - way, turned)
grasp = grasps(offer.position + way, {taker})[0]
open_gripper(grasp.opening, {taker})
if move_planned(grasp.position, grasp.quaternion, {taker}) and close_gripper(70, {taker}):
    open_gripper()
    print(move_by([0, 0, 0.08]).status)""",
    ]
