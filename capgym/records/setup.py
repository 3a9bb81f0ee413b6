"""This module defines a run's setup, which is all that its episodes have in common, and compares two setups."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from capgym.records.agent import CONNECTION_SETTINGS, AgentInfo
from capgym.records.episode import BridgedRobot, Episode
from capgym.records.tiers import tier_of

SOURCE_DIGEST = "capgym's source"
"""Under this key the versions hold a digest of capgym's code, which tells apart two checkouts of one release."""
WORLD_VERSIONS = ("capgym", "mujoco")
"""These versions decide what a task is, so runs that differ in them are not compared."""
BINDING_VERSIONS = (*WORLD_VERSIONS, SOURCE_DIGEST, "numpy", "scipy", "opencv")
"""These versions may not change within a run. The others, and the CPU, may change, and the report lists them."""
MAX_VALUE_LENGTH = 70
"""A message shows a longer value of a setting with its middle left out."""
_LATER_OPTIONS = {"calibration_error": 0.0}
"""A record from before these options existed was played with these values."""


class Setup(msgspec.Struct, kw_only=True):
    """This is the agent, the options and the software with which all the episodes of one run were played.

    Attributes:
        options: The env's options.
        aids: The settings of the env's add-ons. Those are vision models that point at objects (grounder), outline them
            (segmenter) or say what moved (describer), and a library of functions (skills).
        confinement: How the sandbox confined the agent's code: "landlock+seccomp", "seccomp" or "none".
        files: A digest of each file or Python object that the user supplied, such as an agent or an arm. Only a
            benchmark run fills this in.
        robot: The robot, if the run was played on one over the network bridge.
    """

    agent: AgentInfo
    options: dict[str, Any]
    aids: dict[str, dict[str, Any]] = {}
    renderer: str
    confinement: str | None
    versions: dict[str, str]
    files: dict[str, str] = {}
    robot: BridgedRobot | None = None

    @classmethod
    def of(cls, episode: Episode) -> "Setup":
        """Return the setup with which one episode was played."""
        return cls(
            agent=episode.agent,
            options=episode.options,
            aids=episode.aids,
            renderer=episode.renderer,
            confinement=episode.confinement,
            versions=episode.versions,
            robot=episode.robot,
        )

    @property
    def tier(self) -> str | None:
        """Return the tier, a named preset such as "M2", that the options match, if there is one."""
        return tier_of(self.options)

    @property
    def timeout(self) -> float | None:
        """Return the seconds for which a chat model's reply may run on, or None for another kind of agent."""
        return self.agent.settings.get("timeout") if self.agent.kind == "model" else None

    @property
    def privileged(self) -> bool:
        """Return whether the agent, or the code that it wrote, could read the simulator's true state."""
        return self.agent.privileged or bool(self.options.get("privileged"))

    def differences(self, other: "Setup", template: str) -> list[str]:
        """Describe each setting that differs between the two setups and could change a result.

        The `template` takes the setting's name, its value here and its value in `other`, as in
        "{} is {} now, and was {}".
        """
        ours = self._settings_by_name()
        theirs = other._settings_by_name()
        differences = []
        for name in ours | theirs:
            # Two kinds of agent differ in every setting, and listing those would add nothing.
            if name.startswith("the agent's") and self.agent.kind != other.agent.kind:
                continue
            if ours.get(name) != theirs.get(name):
                differences.append(template.format(name, _value_text(ours.get(name)), _value_text(theirs.get(name))))
        return differences

    def _settings_by_name(self) -> dict[str, object]:
        """Return every setting that could change a result, under the name that a message gives it."""
        settings: dict[str, object] = {"the agent": f"{self.agent.name} ({self.agent.kind})", "the tier": self.tier}
        settings |= _prefixed("the agent's", self.agent.settings)
        settings["the rehearsal of turns"] = self.agent.rehearses
        for addon, addon_settings in self.aids.items():
            owner = "the skills'" if addon == "skills" else f"the {addon}'s"
            # The skills' source is long, and their digest already stands for it.
            settings |= _prefixed(owner, addon_settings | {"source": None})
        # The option may say "auto", so the renderer that was really used is compared in its place.
        settings |= _prefixed("the option", _LATER_OPTIONS | self.options | {"renderer": None})
        settings["the renderer"] = self.renderer
        # The kinds of confinement play alike, so only its absence counts.
        settings["the confinement"] = "none" if self.confinement == "none" else False
        settings |= _prefixed("the version of", {name: self.versions.get(name) for name in BINDING_VERSIONS})
        for name, digest in self.files.items():
            if name.lower().endswith(".py"):
                settings[f"the digest of {name}, with what it imports,"] = digest
            else:
                settings[f"the digest of {name}"] = digest
        return settings


def _prefixed(prefix: str, settings: Mapping[str, Any]) -> dict[str, object]:
    """Put `prefix` before each setting's name, and leave out those that only say how a server is reached."""
    prefixed: dict[str, object] = {}
    for name, value in settings.items():
        if name not in CONNECTION_SETTINGS:
            # A stored setup has been through JSON, where a tuple became a list, so a live one must go through it too.
            prefixed[f"{prefix} {name}"] = msgspec.json.decode(msgspec.json.encode(value))
    return prefixed


def _value_text(value: object) -> str:
    """Return a setting's value as short text for a message."""
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    return f"{text[:40]}...{text[-27:]}"
