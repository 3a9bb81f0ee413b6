"""This module injects faults into a teacher's code, so that its episodes show recoveries and failures.

The teacher is the agent whose episodes become training data. It writes the robot's code, one piece in each turn. A good
teacher never errs, so a model could not learn from it how to recover, and a critic, which learns to predict success,
would see no failure. A recoverable fault, such as a missed grasp, can be made good if there are turns left. A fatal
fault, such as quitting early, loses the episode.

Each fault is a function that rewrites one turn's code. It returns an empty string if it does not apply to that code.
The code calls the robot's functions, the primitives. The "low" level of those has motions such as `move_by([x, y, z])`,
in metres in the arm's base frame, and the "brief" level has whole picks and placements. `done()` ends the episode.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

from capgym.agents.agent import Action
from capgym.env import CodeEnv
from capgym.errors import InputError
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.workers.job import AgentSource, agent_from

FATAL_FAULTS = ("quit", "abandon", "stall")

MISS_HEIGHT = 0.08
"""A missed grasp closes the fingers this many metres too high, which clears a usual object."""
MISPLACE_LIFT = 0.04
"""A misplaced object is first raised by this many metres, so that it is not dragged over its support."""
MISPLACE_X_RANGE = (-0.04, 0.04)
"""It is then moved forwards or backwards by a distance in this range, in metres."""
MISPLACE_Y_RANGE = (0.07, 0.12)
"""It is also moved to the left or right by a distance in this range, in metres, which takes it off its target."""
OUT_OF_SIGHT_ANGLE = 2.3
"""With its first joint at this angle in radians, to either side, the arm holds an object out of the camera's view."""
SECONDS_LEFT_AFTER_STALL = 1.0
"""A stall leaves this many simulated seconds, so that the episode goes on but cannot be won."""
MAX_STALL_SECONDS = 600
"""The primitive `wait` takes at most this many simulated seconds, so no stall is injected that would need more."""

_BRIEF_CALL = re.compile(r"^(?P<primitive>put|lift)\((?P<moved>\d)(, on=(?P<support>\d))?", re.MULTILINE)
"""This matches the start of a call of the brief primitives, which take objects by number, as in `put(2, on=0)`."""
_CALLED_NAME = re.compile(r"^([^#\n]*?\b[a-z_]{2,})[a-z]\(", re.MULTILINE)
"""This matches a line up to its first call outside a comment. The group leaves out the last letter of the name."""


class FaultyTeacher:
    """This agent plays as another does, except that it spoils the code of some turns, and marks those as injected.

    An episode gets no more faults after a fatal one, and a turn that calls `done()` is never spoiled. Nor is one to
    which no fault of the drawn kind applies, so faults are rarer than their chances say.

    Attributes:
        rng: The source of the faults' randomness. Each reset seeds it from the scene, so an episode can be repeated.
    """

    def __init__(self, env: CodeEnv, teacher: AgentSource, rate: float, fatal_rate: float = 0.0) -> None:
        """Give each turn a recoverable fault with the chance `rate`, or a fatal one with the chance `fatal_rate`."""
        if not (min(rate, fatal_rate) >= 0 and rate + fatal_rate <= 1):
            raise InputError(
                f"The chances of faults must be 0 or more, and 1 at most together; got {rate} and {fatal_rate}."
            )
        self._env = env
        self._rate = rate
        self._fatal_rate = fatal_rate
        self._teacher = agent_from(teacher, env)
        self.rng = Random()
        self._has_had_fatal_fault = False

    def describe(self) -> AgentInfo:
        """Return the teacher's description for the record, with the chances of faults among its settings."""
        info = self._teacher.describe()
        fault_settings = {"faults": self._rate, "fatal_faults": self._fatal_rate}
        return replace(info, settings=info.settings | fault_settings)

    def reset(self, prompt: str) -> None:
        """Begin an episode."""
        self._teacher.reset(prompt)
        self.rng = Random(self._env.world.digest())
        self._has_had_fatal_fault = False

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the teacher's action, which may have been spoiled."""
        return self._maybe_spoil(self._teacher.act(text, images))

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Bring the teacher through a turn that was played before an interruption, and in which `action` ran."""
        if not self._teacher.has_recall:
            self.act(text, images)
            return
        self._teacher.recall(text, images, action)
        had_fatal_fault = self._has_had_fatal_fault
        # Only the draws are wanted, so that the turns to come do not repeat those of the first turns.
        self._maybe_spoil(action)
        self._has_had_fatal_fault = had_fatal_fault or action.injected in FATAL_FAULTS

    def _maybe_spoil(self, action: Action | None) -> Action | None:
        """Draw whether this turn gets a fault, and which, and return the action that is to run."""
        draw = self.rng.random()
        if action is None or not action.code or "done()" in action.code:
            return action
        if self._has_had_fatal_fault or draw >= self._rate + self._fatal_rate:
            return action

        is_fatal = draw >= self._rate
        code_by_fault = {name: spoil(action.code, self._env, self.rng) for name, spoil in _FAULTS.items()}
        applicable = [name for name, code in code_by_fault.items() if code]
        candidates = [name for name in applicable if (name in FATAL_FAULTS) == is_fatal]
        if not candidates:
            return action
        fault = self.rng.choice(candidates)
        self._has_had_fatal_fault = is_fatal
        return replace(action, code=code_by_fault[fault], injected=fault)


def _miss(code: str, env: CodeEnv, rng: Random) -> str:
    """Raise the hand just before it grasps, so that it closes above the object."""
    if not _picks_object(code, env):
        return ""
    return _insert_before_last_call(code, "close_gripper", f"move_by([0, 0, {MISS_HEIGHT}])")


def _drop(code: str, env: CodeEnv, rng: Random) -> str:
    """Let go of the object that the turn has picked up."""
    if not _picks_object(code, env):
        return ""
    return f"{code}\nopen_gripper()"


def _misplace(code: str, env: CodeEnv, rng: Random) -> str:
    """Move aside before letting go, in a turn that only sets an object down."""
    if "close_gripper(" in code or "move_until_contact(" not in code:
        return ""
    x_offset = rng.uniform(*MISPLACE_X_RANGE)
    side = rng.choice([-1, 1])
    y_offset = side * rng.uniform(*MISPLACE_Y_RANGE)
    offset = [round(x_offset, 2), round(y_offset, 2), 0]
    return _insert_before_last_call(code, "open_gripper", f"move_by([0, 0, {MISPLACE_LIFT}]); move_by({offset})")


def _mix_up(code: str, env: CodeEnv, rng: Random) -> str:
    """Give the brief primitives the wrong objects' numbers."""
    spoiled_code = _BRIEF_CALL.sub(_with_wrong_numbers, code)
    if spoiled_code == code:
        return ""
    return spoiled_code


def _with_wrong_numbers(call: re.Match[str]) -> str:
    """Swap the two objects of `put(a, on=b)`. In any other call, exchange 0 with 1, 2 with 3, and so on."""
    if call["support"]:
        return f"put({call['support']}, on={call['moved']}"
    other_number = int(call["moved"]) ^ 1
    return f"{call['primitive']}({other_number}"


def _typo(code: str, env: CodeEnv, rng: Random) -> str:
    """Leave out the last letter of the first name that the code calls."""
    spoiled_code = _CALLED_NAME.sub(r"\1(", code, count=1)
    if spoiled_code == code:
        return ""
    return spoiled_code


def _quit(code: str, env: CodeEnv, rng: Random) -> str:
    """End the episode at once."""
    return "done()"


def _abandon(code: str, env: CodeEnv, rng: Random) -> str:
    """Carry the object that the turn has picked up out of sight, and leave it there."""
    # The side is drawn even if the fault does not apply. The faults that a scene gets depend on the order of draws.
    angle = rng.choice([-1, 1]) * OUT_OF_SIGHT_ANGLE
    if not _picks_object(code, env):
        return ""
    swing = f"move_joints([{angle}, *robot_state().joints[1:]])"
    return f"{code}\nhome()\n{swing}\nopen_gripper()\nhome()"


def _stall(code: str, env: CodeEnv, rng: Random) -> str:
    """In place of the turn's code, wait until the episode's simulated time is nearly over."""
    seconds = env.options.sim_seconds - env.robot.time - SECONDS_LEFT_AFTER_STALL
    if env.options.level == "low" and 0 < seconds < MAX_STALL_SECONDS:
        return f"wait({seconds:.1f})"
    return ""


def _picks_object(code: str, env: CodeEnv) -> bool:
    """Return whether the code ends with the gripper closed, in an env with one arm and the low-level primitives.

    This goes by the order of the calls in the text. In any other env the answer is False.
    """
    if env.options.level != "low" or len(env.robot.rig.arms) != 1:
        return False
    return code.rfind("close_gripper(") > code.rfind("open_gripper(")


def _insert_before_last_call(code: str, function_name: str, new_line: str) -> str:
    """Insert a line before the last statement that calls a function, or return an empty string if none does."""
    pattern = rf"^(?P<indent>[ \t]*)(?:print\(|\w+ = )?{function_name}\("
    statements = list(re.finditer(pattern, code, re.MULTILINE))
    if not statements:
        return ""
    last_statement = statements[-1]
    code_before = code[: last_statement.start()]
    code_after = code[last_statement.start() :]
    return f"{code_before}{last_statement['indent']}{new_line}\n{code_after}"


_FAULTS: dict[str, Callable[[str, CodeEnv, Random], str]] = {
    "miss": _miss,
    "drop": _drop,
    "misplace": _misplace,
    "mix-up": _mix_up,
    "typo": _typo,
    "quit": _quit,
    "abandon": _abandon,
    "stall": _stall,
}
