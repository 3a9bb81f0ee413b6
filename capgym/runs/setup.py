"""What all the episodes of a run have in common. A benchmark run keeps it in `bench.json`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from capgym.agents.agent import AgentInfo
from capgym.agents.model import PASSING_SETTINGS
from capgym.env.options import Options, tier_of
from capgym.runs.episode import BridgedRobot, Episode
from capgym.runs.provenance import SOURCE
from capgym.stored import read_versioned

FORMAT = 2
SETUP_FILE = "bench.json"
WORLD_VERSIONS = ("capgym", "mujoco")
"""The versions that decide what a task is. Runs that differ in them are not compared."""
BINDING_VERSIONS = (*WORLD_VERSIONS, SOURCE, "numpy", "scipy", "opencv")
"""The versions that may not change within a run. The others, and the CPU, may, and the report lists them."""


class Setup(msgspec.Struct, kw_only=True):
    agent: AgentInfo
    options: dict[str, Any]
    aids: dict[str, dict[str, Any]] = {}
    renderer: str
    confinement: str | None
    versions: dict[str, str]
    files: dict[str, str] = {}
    """A digest of each file that is the agent, primitives, the arm or shipped, and of each object of the user's."""
    robot: BridgedRobot | None = None

    @classmethod
    def of(cls, episode: Episode) -> "Setup":
        shared = ("agent", "options", "aids", "renderer", "confinement", "versions", "robot")
        return cls(**{name: getattr(episode, name) for name in shared})

    @property
    def tier(self) -> str | None:
        return tier_of(self.options)

    @property
    def timeout(self) -> float | None:
        """For how many seconds a chat model's reply may run on."""
        return self.agent.settings.get("timeout") if self.agent.kind == "model" else None

    @property
    def changed_options(self) -> str:
        """Those that are not as the tier, or else the default, has them."""
        usual = vars(Options.of(self.tier))
        return ", ".join(f"{name}={value}" for name, value in self.options.items() if usual.get(name) != value)

    @property
    def additions(self) -> str:
        """What surrounds the model, besides the env's options."""
        told = [f"{aid} {settings.get('name', '')}".strip() for aid, settings in self.aids.items()]
        own = self.agent.settings if self.agent.kind == "model" else {}
        told += [f"{len(own['candidates'])} candidates a turn"] if own.get("candidates") else []
        told += [f"{own['episode_tokens']} tokens an episode"] if own.get("episode_tokens") else []
        return ", ".join(told)

    @property
    def privileged(self) -> bool:
        """Whether the agent, or its code, read true state."""
        return self.agent.privileged or bool(self.options.get("privileged"))

    @property
    def notices(self) -> list[str]:
        """What a reader of the scores must know."""
        who = "The scripted expert" if self.agent.kind == "expert" else "This agent"
        notices = {
            f"{who} reads true state to choose its steps. Its score is not a model's.": self.agent.privileged,
            "The agent rehearsed its turns in the simulator, which no real robot can do.": self.agent.rehearses,
            "An outside agent played through MCP. What else it read, and its tokens, are not known.": self.agent.kind
            == "mcp",
            "The policy's code could read the simulator's true state.": self.options.get("privileged"),
            f"Played across a bridge: a {self.robot}. Only the operator can judge it.": self.robot,
            "The policy's code ran unconfined.": self.confinement == "none",
        }
        return [text for text, applies in notices.items() if applies]

    def differences(self, other: "Setup", said: str) -> list[str]:
        """Each setting that could change a result, in words."""
        ours, theirs = dict(self._settings()), dict(other._settings())
        return [
            said.format(name, _words(ours.get(name)), _words(theirs.get(name)))
            for name in {**ours, **theirs}
            # Two kinds of agent differ in every setting, which says no more.
            if ours.get(name) != theirs.get(name)
            and not (name.startswith("the agent's") and self.agent.kind != other.agent.kind)
        ]

    def _settings(self) -> Iterator[tuple[str, object]]:
        yield from (("the agent", f"{self.agent.name} ({self.agent.kind})"), ("the tier", self.tier))
        yield from _named("the agent's", self.agent.settings)
        yield "the rehearsal of turns", self.agent.rehearses
        for aid, settings in self.aids.items():
            yield from _named(f"the {aid}'{'s' * (aid != 'skills')}", settings | {"source": None})
        yield from _named("the option", self.options | {"renderer": None})
        yield from (("the renderer", self.renderer), ("the confinement", self.confinement == "none" and "none"))
        yield from _named("the version of", {name: self.versions.get(name) for name in BINDING_VERSIONS})
        for name, digest in self.files.items():
            yield f"the digest of {name}{', with what it imports,' * name.lower().endswith('.py')}", digest


class Plan(msgspec.Struct, kw_only=True):
    """The contents of `bench.json`."""

    format: int = FORMAT
    setup: Setup
    tasks: dict[str, str]
    """Each task's id, with a digest of its data files, and of its code if it is not built in."""
    seeds: dict[str, list[int]]
    """Those that have been asked for, for each task."""
    starts: dict[str, int] = {}
    """How many each task has whose starts are a fixed list."""
    data_files: dict[str, str] = {}
    """A digest of each further file that the user's code has read in a worker."""

    @property
    def repeating(self) -> dict[str, int]:
        seeds = ((task, count, self.seeds.get(task, [])) for task, count in self.starts.items())
        return {task: count for task, count, own in seeds if len({seed % count for seed in own}) < len(own)}


def read_plan(folder: Path) -> Plan | None:
    return read_versioned(folder / SETUP_FILE, Plan, FORMAT) if (folder / SETUP_FILE).exists() else None


def _named(kind: str, values: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    # Through JSON, as the stored ones have been.
    return (
        (f"{kind} {name}", msgspec.json.decode(msgspec.json.encode(value)))
        for name, value in values.items()
        if name not in PASSING_SETTINGS
    )


def _words(value: object) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 70 else f"{text[:40]}...{text[-27:]}"
