"""An agent of the user's own, as an object or from a Python file."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from capgym.agents.agent import Action
from capgym.errors import CapgymError, FaultError, InputError, unknown_name
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.source_files import import_file, place_in

T = TypeVar("T")


class UserAgent:
    """Any object with `reset` and `act`, which may return plain code.

    If it does not `describe` itself, it counts as privileged where it `has_env`.
    """

    def __init__(self, agent: Any, has_env: bool = False) -> None:
        if isinstance(agent, type) or not (hasattr(agent, "reset") and hasattr(agent, "act")):
            raise InputError(
                f"An agent is an object with `reset` and `act`; got {agent!r:.80}. For a file, use FileAgent."
            )
        self._agent, self._name, self._has_env = agent, type(agent).__name__, has_env

    def describe(self) -> AgentInfo:
        if not hasattr(self._agent, "describe"):
            return AgentInfo("own", self._name, privileged=self._has_env)
        if not isinstance(info := self._agent.describe(), AgentInfo):
            raise InputError(
                f"{self._name}.describe must return a capgym.agents.AgentInfo; got a {type(info).__name__}."
            )
        return info

    def reset(self, prompt: str) -> None:
        self._agent.reset(prompt)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        action = self._agent.act(text, images)
        if not (action is None or isinstance(action, str | Action)):
            raise InputError(f"{self._name}.act must return code, an Action or None; got a {type(action).__name__}.")
        return Action(action) if isinstance(action, str) else action

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Bring the agent through a turn that has been played. One that cannot recall acts, and that is not used."""
        if hasattr(self._agent, "recall"):
            self._agent.recall(text, images, action)
        else:
            self._agent.act(text, images)


class FileAgent:
    """`source` is "FILE:CLASS", or only the file if it has one class with `act`. That is made with no arguments.

    The class needs `reset` and `act`, which may return plain code. It runs unconfined, and its code in the sandbox.
    """

    def __init__(self, source: str) -> None:
        file, colon, name = source.strip().rpartition(":")
        file, name = (file, name) if colon and name.isidentifier() else (source.strip(), "")
        self.file = Path(file).expanduser().resolve()
        module = import_file(self.file, "agent's file")
        # For what its methods import from beside it.
        sys.path += {str(self.file.parent)} - set(sys.path)
        classes = {key: each for key, each in vars(module).items() if isinstance(each, type) and hasattr(each, "act")}
        own = [key for key, each in classes.items() if each.__module__ == module.__name__]
        if not name and len(own) != 1:
            raise InputError(f"{file} has {len(own)} classes with a method `act`. Name one, as in {file}:MyAgent.")
        if (name := name or own[0]) not in classes:
            raise InputError(f"{file}: {unknown_name('class with a method act', name, classes)}")
        if not hasattr(classes[name], "reset"):
            raise InputError(f"{file}: {name} needs a method `reset(self, prompt)`.")
        self.name, self._digest = name, hashlib.sha256(self.file.read_bytes()).hexdigest()
        with self._blamed(InputError):
            self._agent = UserAgent(classes[name]())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (f"{self.file}:{self.name}",)

    def describe(self) -> AgentInfo:
        with self._blamed(InputError):
            own = self._agent.describe()
            return _checked(replace(own, settings=own.settings | {"sha256": self._digest}), AgentInfo)

    def reset(self, prompt: str) -> None:
        with self._blamed(FaultError):
            self._agent.reset(prompt)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        with self._blamed(FaultError):
            action = self._agent.act(text, images)
        with self._blamed(InputError):
            return action and _checked(action, Action)

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        with self._blamed(FaultError):
            self._agent.recall(text, images, action)

    @contextmanager
    def _blamed(self, kind: type[CapgymError]) -> Iterator[None]:
        try:
            yield
        except CapgymError:
            raise
        except Exception as error:
            raise kind(f"{place_in(self.file, error) or self.file}: {type(error).__name__}: {error}") from error


def _checked(value: T, kind: type[T]) -> T:
    """As the record will hold it, so that a wrong field shows now and not once the episode has been played."""
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)
