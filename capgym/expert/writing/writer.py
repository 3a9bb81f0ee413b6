"""This module turns a step into the code of its turns, for the low-level primitives."""

from collections.abc import Callable, Mapping
from typing import Any

from capgym.expert import steps
from capgym.expert.writing import carrying, fixtures, skills, two_arms
from capgym.expert.writing.finders import Finder
from capgym.expert.writing.names import with_arm
from capgym.robots.rig import Rig

LOOK = "objects = find_objects()\nprint(objects)"
FINISH = "done()"

_WRITERS: Mapping[type, Callable[[Any, Finder, int], list[str]]] = {
    steps.Carry: carrying.carry,
    steps.Work: fixtures.work,
    steps.Push: skills.push,
    steps.Insert: skills.insert,
    steps.Thread: skills.thread,
    steps.StandUp: skills.stand_up,
    steps.Wipe: skills.wipe,
    steps.LiftTogether: two_arms.lift_together,
    steps.HandOver: two_arms.hand_over,
    steps.Raise: lambda *_: ["# Lift it higher.\nprint(move_by([0, 0, 0.1]))"],
    steps.PutDown: lambda *_: [carrying.put_down()],
}


def write(step: steps.Step, finder: Finder, attempt: int) -> list[str]:
    """Return the code of a step's turns, or raise a HiddenError. `attempt` counts the earlier tries at this step."""
    first, *others = _WRITERS[type(step)](step, finder, attempt)
    return [with_arm(turn, arm_of(step)) for turn in (with_findings(first, finder), *others)]


def with_findings(turn: str, finder: Finder) -> str:
    """Return a turn with the lines that find things after its opening comment."""
    comment, _, rest = turn.partition("\n")
    return "\n".join([comment, *finder.take_lines(), rest])


def arm_of(step: steps.Step) -> int:
    """Return the arm that a step's code moves wherever it names none."""
    return 0 if isinstance(step, steps.LiftTogether) else step.arm


def retreat(rig: Rig) -> str:
    """Return the turn that lets go of everything, and takes every arm home."""
    turns = ["# Let go, and clear the view to try again."]
    for arm, mount in enumerate(rig.arms):
        letting_go = "open_gripper()\n" if mount.model.hand.gripper else ""
        backing_away = "move_by(-0.1 * quaternion_to_matrix(robot_state().quaternion)[:, 2])"
        turns.append(with_arm(f"{letting_go}if not {carrying.GO_HOME}:\n    {backing_away}\n    home()", arm))
    return "\n".join(turns)
