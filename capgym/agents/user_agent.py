"""This module adapts an agent that a user has written, given as an object or as a Python file, to the full interface.

A user's agent needs only `reset(prompt)` and `act(text, images)`. The prompt is the env's manual, which lists the
robot's functions. `act` is given the task or the last output, and returns the Python code that the robot runs next,
which is one turn. The wrappers here supply the optional methods, and check what the agent returns.
"""

import dataclasses
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import msgspec

from capgym.agents.agent import Action
from capgym.errors import CapgymError, FaultError, InputError, unknown_name
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.source_files import import_file, place_in

T = TypeVar("T")


class UserAgent:
    """This wraps any object that has `reset` and `act`. Its `act` may return plain code in place of an `Action`.

    Args:
        agent: The user's object.
        has_env: Whether the object was given the env, from which it could read the simulator's true state. If so, it
            is recorded as privileged, unless it has a `describe` method to speak for itself.
    """

    def __init__(self, agent: Any, has_env: bool = False) -> None:
        if isinstance(agent, type) or not (hasattr(agent, "reset") and hasattr(agent, "act")):
            raise InputError(
                f"An agent is an object with `reset` and `act`; got {agent!r:.80}. For a file, use FileAgent."
            )
        self._agent = agent
        self._class_name = type(agent).__name__
        self._has_env = has_env

    def describe(self) -> AgentInfo:
        """Return the agent's description of itself for the episode's record, or else one with its class's name."""
        if not hasattr(self._agent, "describe"):
            # In a record, the kind "own" marks an agent that the user wrote.
            return AgentInfo("own", self._class_name, privileged=self._has_env)
        info = self._agent.describe()
        if not isinstance(info, AgentInfo):
            raise InputError(
                f"{self._class_name}.describe must return a capgym.agents.AgentInfo; got a {type(info).__name__}."
            )
        return info

    def reset(self, prompt: str) -> None:
        """Begin an episode. `prompt` is the env's manual."""
        self._agent.reset(prompt)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the agent's next turn as an `Action`, or None if it ends the episode."""
        result = self._agent.act(text, images)
        if isinstance(result, str):
            return Action(result)
        if result is None or isinstance(result, Action):
            return result
        raise InputError(f"{self._class_name}.act must return code, an Action or None; got a {type(result).__name__}.")

    @property
    def has_recall(self) -> bool:
        """Return whether the user's object can be told of an earlier turn without being asked to act."""
        return hasattr(self._agent, "recall")

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Bring the agent through a turn that was played before an interruption.

        An agent with no `recall` method is asked to act, so that it sees the observation, and its answer is not used.
        """
        if self.has_recall:
            self._agent.recall(text, images, action)
        else:
            self._agent.act(text, images)


class FileAgent:
    """This loads an agent's class from a Python file, and makes an instance of it with no arguments.

    The class needs `reset` and `act`, which may return plain code. The file runs with the user's full rights, and only
    the code that it returns runs in the sandbox. An exception in the file is reported with its line.

    Args:
        source: "FILE:CLASS", or only the file if it defines exactly one class with a method `act`.

    Attributes:
        file: The file's absolute path.
        name: The class's name.
    """

    def __init__(self, source: str) -> None:
        file_name, class_name = _split_source(source)
        self.file = Path(file_name).expanduser().resolve()
        module = import_file(self.file, "agent's file")
        # The agent's methods may import modules from beside its file.
        folder = str(self.file.parent)
        if folder not in sys.path:
            sys.path.append(folder)
        self.name, agent_class = _find_agent_class(module, file_name, class_name)
        self._digest = hashlib.sha256(self.file.read_bytes()).hexdigest()
        with self._errors_reported_as(InputError):
            self._agent = UserAgent(agent_class())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only where the class is, so that a worker process loads the file for itself."""
        return type(self), (f"{self.file}:{self.name}",)

    def describe(self) -> AgentInfo:
        """Return the agent's description for the episode's record, with a hash of the file among its settings.

        The hash does not cover the modules that the file imports.
        """
        with self._errors_reported_as(InputError):
            info = self._agent.describe()
            info = dataclasses.replace(info, settings=info.settings | {"sha256": self._digest})
            return _as_recorded(info, AgentInfo)

    def reset(self, prompt: str) -> None:
        """Begin an episode. `prompt` is the env's manual."""
        with self._errors_reported_as(FaultError):
            self._agent.reset(prompt)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the agent's next turn as an `Action`, or None if it ends the episode."""
        with self._errors_reported_as(FaultError):
            action = self._agent.act(text, images)
        if action is None:
            return None
        with self._errors_reported_as(InputError):
            return _as_recorded(action, Action)

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Bring the agent through a turn that was played before an interruption."""
        with self._errors_reported_as(FaultError):
            self._agent.recall(text, images, action)

    @contextmanager
    def _errors_reported_as(self, error_type: type[CapgymError]) -> Iterator[None]:
        """Turn any exception but capgym's into `error_type`, with the line of the agent's file that raised it.

        An InputError is a mistake that stops the run, and a FaultError is a failure that a benchmark tries again.
        """
        try:
            yield
        except CapgymError:
            # These already say how the episode is to end, as when the agent's budget of tokens is spent.
            raise
        except Exception as error:
            location = place_in(self.file, error) or self.file
            raise error_type(f"{location}: {type(error).__name__}: {error}") from error


def _split_source(source: str) -> tuple[str, str]:
    """Split "FILE:CLASS" into the two names. The class's name is "" if only a file is given."""
    source = source.strip()
    file_name, colon, class_name = source.rpartition(":")
    # A path may hold a colon too.
    if colon and class_name.isidentifier():
        return file_name, class_name
    return source, ""


def _find_agent_class(module: ModuleType, file_name: str, class_name: str) -> tuple[str, type]:
    """Return the name of the agent's class, and the class. If `class_name` is "", the file must define only one."""
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type) and hasattr(value, "act")}
    if not class_name:
        defined_here = [name for name, agent_class in classes.items() if agent_class.__module__ == module.__name__]
        if len(defined_here) != 1:
            raise InputError(
                f"{file_name} has {len(defined_here)} classes with a method `act`. Name one, as in {file_name}:MyAgent."
            )
        class_name = defined_here[0]
    if class_name not in classes:
        raise InputError(f"{file_name}: {unknown_name('class with a method act', class_name, classes)}")
    if not hasattr(classes[class_name], "reset"):
        raise InputError(f"{file_name}: {class_name} needs a method `reset(self, prompt)`.")
    return class_name, classes[class_name]


def _as_recorded(value: T, value_type: type[T]) -> T:
    """Pass a value through JSON as the record will, so that a wrong field shows now and not after the episode."""
    return msgspec.json.decode(msgspec.json.encode(value), type=value_type)
