"""Spoiling some of a teacher's turns, so that its episodes show recoveries, and failures for the critic."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

from capgym.agents.agent import Action, Agent
from capgym.env import CodeEnv
from capgym.errors import InputError
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.workers.job import AgentSource, agent_from

FATAL = ("quit", "abandon", "stall")
"""The others can be made good, if there are turns left."""
LEFT_AFTER_STALL = 1.0
OUT_OF_SIGHT = 2.3
"""Radians of the first joint."""


class FaultyTeacher:
    """Each turn gets a fault with the chance `rate`, or a fatal one with the chance `fatal_rate`."""

    def __init__(self, env: CodeEnv, teacher: AgentSource, rate: float, fatal_rate: float = 0.0) -> None:
        if not (min(rate, fatal_rate) >= 0 and rate + fatal_rate <= 1):
            raise InputError(
                f"The chances of faults must be 0 or more, and 1 at most together; got {rate} and {fatal_rate}."
            )
        self._env, self._rates = env, (rate, fatal_rate)
        self._teacher: Agent = agent_from(teacher, env)
        self.rng, self._is_doomed = Random(), False

    def describe(self) -> AgentInfo:
        info = self._teacher.describe()
        return replace(info, settings=info.settings | dict(zip(("faults", "fatal_faults"), self._rates, strict=True)))

    def reset(self, prompt: str) -> None:
        self._teacher.reset(prompt)
        self.rng, self._is_doomed = Random(self._env.world.digest()), False

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        action, (rate, fatal_rate), draw = self._teacher.act(text, images), self._rates, self.rng.random()
        if action is None or not action.code or "done()" in action.code or self._is_doomed or draw >= rate + fatal_rate:
            return action
        spoiled = {name: spoil(action.code, self._env, self.rng) for name, spoil in _FAULTS.items()}
        if not (names := [name for name, code in spoiled.items() if code and (name in FATAL) == (draw >= rate)]):
            return action
        name = self.rng.choice(names)
        self._is_doomed = name in FATAL
        return replace(action, code=spoiled[name], injected=name)


def _before(call: str, code: str, line: str) -> str:
    """With `line` put before the last statement that makes that call; empty if none does."""
    found = list(re.finditer(rf"^([ \t]*)(?:print\(|\w+ = )?{call}\(", code, re.MULTILINE))
    return f"{code[: found[-1].start()]}{found[-1][1]}{line}\n{code[found[-1].start() :]}" if found else ""


def _picks(code: str, env: CodeEnv) -> bool:
    """Whether it ends with something in the hand of a lone arm."""
    is_low = env.options.level == "low" and len(env.robot.rig.arms) == 1
    return is_low and code.rfind("close_gripper(") > code.rfind("open_gripper(")


def _miss(code: str, env: CodeEnv, rng: Random) -> str:
    return _before("close_gripper", code, "move_by([0, 0, 0.08])") if _picks(code, env) else ""


def _drop(code: str, env: CodeEnv, rng: Random) -> str:
    return f"{code}\nopen_gripper()" if _picks(code, env) else ""


def _misplace(code: str, env: CodeEnv, rng: Random) -> str:
    if "close_gripper(" in code or "move_until_contact(" not in code:
        return ""
    offset = [round(rng.uniform(-0.04, 0.04), 2), round(rng.choice([-1, 1]) * rng.uniform(0.07, 0.12), 2), 0]
    return _before("open_gripper", code, f"move_by([0, 0, 0.04]); move_by({offset})")


def _mix_up(code: str, env: CodeEnv, rng: Random) -> str:
    other = re.sub(
        r"^(put|lift)\((\d)(, on=(\d))?",
        lambda m: f"put({m[4]}, on={m[2]}" if m[3] else f"{m[1]}({int(m[2]) ^ 1}",
        code,
        flags=re.MULTILINE,
    )
    return other if other != code else ""


def _typo(code: str, env: CodeEnv, rng: Random) -> str:
    misspelt = re.sub(r"^([^#\n]*?\b[a-z_]{2,})[a-z]\(", r"\1(", code, count=1, flags=re.MULTILINE)
    return misspelt if misspelt != code else ""


def _abandon(code: str, env: CodeEnv, rng: Random) -> str:
    swing = f"move_joints([{rng.choice([-1, 1]) * OUT_OF_SIGHT}, *robot_state().joints[1:]])"
    return f"{code}\nhome()\n{swing}\nopen_gripper()\nhome()" if _picks(code, env) else ""


def _stall(code: str, env: CodeEnv, rng: Random) -> str:
    seconds = env.options.sim_seconds - env.robot.time - LEFT_AFTER_STALL
    return f"wait({seconds:.1f})" if env.options.level == "low" and 0 < seconds < 600 else ""


_FAULTS: dict[str, Callable[[str, CodeEnv, Random], str]] = {
    "miss": _miss,
    "drop": _drop,
    "misplace": _misplace,
    "mix-up": _mix_up,
    "typo": _typo,
    "quit": lambda code, env, rng: "done()",
    "abandon": _abandon,
    "stall": _stall,
}
