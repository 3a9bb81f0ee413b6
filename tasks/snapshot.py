"""This module saves and restores the state that an episode keeps in Python objects, outside MuJoCo's.

A part is an object that has such state, as the monitor has, or an arm that remembers the width of what it holds. Its
class lists the attributes in `STATE_ATTRIBUTES`. All the parts are copied together, so that two which refer to one goal
still do afterwards. Values that never change, such as the description of an object, are shared and not copied.
"""

import dis
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, Protocol

import numpy as np

from capgym.errors import ForkError
from capgym.robots.camera import Frame
from capgym.robots.rig import Rig
from capgym.tasks.lazy_state import LAZY_TYPES
from capgym.tasks.scene import Scene
from capgym.tasks.state import PrivilegedState
from capgym.tasks.success_rule import SuccessRule
from capgym.tasks.task import DataTask
from capgym.tasks.thing import Thing

_UNCHANGING_TYPES = (Thing, Rig, Scene, SuccessRule, Frame, DataTask, PrivilegedState, ModuleType)
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, np.generic)


class StatefulPart(Protocol):
    """This is an object whose state belongs in a snapshot."""

    @property
    def STATE_ATTRIBUTES(self) -> Sequence[str]:  # noqa: N802
        """Return the names of the attributes that change during an episode. A restore replaces their values."""


@dataclass(frozen=True, eq=False)
class SavedParts:
    """This is the state of some parts at one moment. It can be restored any number of times.

    Attributes:
        pickled: Each part's attributes, by the part's name. It never leaves this process.
        shared: The values that the pickle refers to by their indices here.
    """

    pickled: bytes
    shared: list[object]

    @classmethod
    def of(cls, parts: Mapping[str, StatefulPart]) -> "SavedParts":
        """Save the state of these parts, or raise a ForkError if something in it cannot be copied."""
        states = {}
        for name, part in parts.items():
            states[name] = {attribute: getattr(part, attribute) for attribute in part.STATE_ATTRIBUTES}
        file = io.BytesIO()
        pickler = _SharingPickler(file)
        try:
            pickler.dump(states)
        except Exception as error:
            raise ForkError(f"The episode's state cannot be copied: {error}.") from error
        return cls(file.getvalue(), pickler.shared)

    def restore(self, parts: Mapping[str, StatefulPart]) -> None:
        """Give each of these parts a copy of the state that was saved under its name."""
        states = _SharingUnpickler(io.BytesIO(self.pickled), self.shared).load()
        for name, part in parts.items():
            # An attribute that the part has gained since, such as one that a user's primitive set, has to go.
            for attribute in set(part.STATE_ATTRIBUTES) - states[name].keys():
                delattr(part, attribute)
            for attribute, value in states[name].items():
                setattr(part, attribute, value)


class _SharingPickler(pickle.Pickler):
    """This pickles values for use in the same process, and lists those that need no copy in `shared`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: list[object] = []

    def persistent_id(self, value: Any) -> int | None:
        """Return the index under which a value is shared, or None if it is to be copied."""
        if isinstance(value, np.ndarray):
            if value.flags.writeable:
                return None
        elif isinstance(value, type | FunctionType):
            _check_closures(value, seen=set())
        elif isinstance(value, LAZY_TYPES):
            # It would go on computing its values with the original's robot, perhaps on another thread.
            value = value.evaluated()
        elif not isinstance(value, _UNCHANGING_TYPES):
            return None
        self.shared.append(value)
        return len(self.shared) - 1


class _SharingUnpickler(pickle.Unpickler):
    """This reads what `_SharingPickler` wrote."""

    def __init__(self, file: io.BytesIO, shared: list[object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, index: Any) -> object:
        """Return the shared value that has this index."""
        return self._shared[index]


def _check_closures(value: object, seen: set[int]) -> None:
    """Refuse a function or a class that may remember something in the variables of the function that defined it."""
    if id(value) in seen or isinstance(value, _SCALAR_TYPES + _UNCHANGING_TYPES):
        return
    seen.add(id(value))
    if not isinstance(value, type | FunctionType | tuple | frozenset):
        raise TypeError(f"a function in it may keep its state in a {type(value).__name__} that it has captured")
    for inner_value in _captured_values(value):
        _check_closures(inner_value, seen)


def _captured_values(value: type | FunctionType | tuple[object, ...] | frozenset[object]) -> Iterator[object]:
    """Yield what a function has captured, the members of a class that is local to one, or a collection's items."""
    if isinstance(value, FunctionType):
        if "<locals>" not in value.__qualname__:
            return
        if _assigns_captured_variable(value):
            raise TypeError(f"{value.__qualname__} has a nonlocal variable")
        yield from (cell.cell_contents for cell in value.__closure__ or ())
        yield from value.__defaults__ or ()
        yield from (value.__kwdefaults__ or {}).values()
    elif isinstance(value, type):
        local_classes = [base for base in value.__mro__ if "<locals>" in base.__qualname__]
        for local_class in local_classes:
            for name, member in vars(local_class).items():
                # What Python itself has added, as for a dataclass or an abstract class, keeps no state of the episode.
                if not name.startswith(("__", "_abc_")) and not isinstance(member, MemberDescriptorType):
                    yield getattr(member, "fget", None) or getattr(member, "__func__", member)
    else:
        yield from value


def _assigns_captured_variable(function: FunctionType) -> bool:
    code = function.__code__
    return any(
        instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        for instruction in dis.get_instructions(code)
    )
