"""This module defines the errors that capgym raises. Every layer may import it, and it imports none of them.

An `InputError` is the user's to mend, and a `FaultError` is a failure of the infrastructure. Below, the policy is
whatever writes the code that drives the robot, a primitive is a function that this code may call, and a bridge is the
network server of a robot.
"""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

__all__ = [
    "BridgeError",
    "CalibrationError",
    "CapgymError",
    "DriverError",
    "FaultError",
    "ForkError",
    "InputError",
    "MissingExtraError",
    "ModelError",
    "ModelSetupError",
    "PhysicsError",
    "RendererError",
    "RequestRefusedError",
    "SandboxError",
    "SkillsError",
    "TaskError",
]


class CapgymError(Exception):
    """This is the base class of all of capgym's errors."""


class InputError(CapgymError, ValueError):
    """An argument, option or file is wrong. If a primitive raises this, policy code gets a ValueError."""


class TaskError(InputError):
    """A task cannot be loaded or built."""


class SkillsError(InputError):
    """A library of skills, which are Python functions for the policy's code, raised as the sandbox loaded it."""


class ModelSetupError(InputError):
    """A model server cannot be used as configured, so trying again will not help."""


class RequestRefusedError(ModelSetupError):
    """A model server refused a request, perhaps only because of its contents, so that others may still pass."""


class ModerationError(RequestRefusedError):
    """A model server's moderation refused a request because of its contents."""


class MissingExtraError(InputError):
    """An optional dependency is needed and cannot be imported."""

    def __init__(self, extra: str, cause: BaseException | str) -> None:
        super().__init__(extra, str(cause))

    def __str__(self) -> str:
        extra, cause = self.args
        return f'This needs the extra "{extra}" ({cause}). In a clone of capgym: pip install ".[{extra}]"'


class FaultError(CapgymError, RuntimeError):
    """capgym or its infrastructure failed. The episode counts as an error, never as the policy's failure."""


class PhysicsError(FaultError):
    """The simulation became unstable before the policy had acted. After that, it is the policy's failure."""


class RendererError(FaultError):
    """The renderer that was asked for does not work here."""


class SandboxError(FaultError):
    """The sandbox cannot be started."""


class ForkError(FaultError):
    """An episode cannot be copied, because playing its turns again did not give the same result."""


class ModelError(FaultError):
    """A model server kept failing."""


class BridgeError(FaultError):
    """A bridge cannot be reached, has ended this client's control, or reports a fault."""


class DriverError(FaultError):
    """An arm or a camera has failed, or does not answer."""


class CalibrationError(FaultError):
    """The pictures do not tell where a camera is."""


def portable(error: BaseException) -> CapgymError:
    """Return an exception as the nearest of the classes here, which another process is sure to be able to unpickle.

    An exception that is not one of capgym's becomes a FaultError.
    """
    if not isinstance(error, CapgymError):
        return FaultError(with_place(error))
    # MissingExtraError cannot be made from its message alone, so its base class stands in for it.
    ancestors = type(error).__mro__
    nearest = next(kind for kind in ancestors if kind.__module__ == __name__ and kind is not MissingExtraError)
    if nearest is CapgymError:
        return FaultError(str(error))
    portable_error: CapgymError = nearest(str(error))
    return portable_error


def with_place(error: BaseException) -> str:
    """Return the kind and the message of an exception that has been raised, with its file and line."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return the message for a name that is not among the `choices`, which suggests the nearest one."""
    choices = list(choices)
    typed = str(name)[:80]
    close_matches = get_close_matches(typed.lower(), choices, n=1)
    hint = f' Did you mean "{close_matches[0]}"?' if close_matches else ""
    return f'No {kind} "{typed}".{hint} Choose from: {", ".join(choices)}.'


def check_whole_number(name: str, value: object, low: int, high: int) -> None:
    """Raise an InputError that names the setting, unless its value is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, got {value!r}.")
