"""The types of primitives' arguments. An annotation says how a value from policy code is checked."""

import inspect
import math
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from capgym.robots.pose import Array, norm

MAX_MAGNITUDE = 1e6
"""Far beyond any robot's numbers, and far below where arithmetic overflows."""
MAX_POINTS = 1_000_000
MAX_IMAGE_SIDE = 2048

Converter: TypeAlias = Callable[[Any], Any]


class MismatchError(Exception):
    """Carries what the value should have been."""


@dataclass(frozen=True)
class Convert:
    """In `Annotated`, a function that returns the checked value or raises MismatchError."""

    function: Converter


@dataclass(frozen=True)
class Between:
    """In `Annotated[float, Between(0, 1, "m")]`, the range that a number must lie in."""

    low: float
    high: float
    unit: str = ""


def numbers(value: Any, expected: str) -> Array:
    """Any nesting of lists, tuples and arrays of numbers, as one float array."""
    # Checked first: from a few strings, numpy would build an array as wide as the longest, gigabytes in all.
    if not _is_numeric(value):
        raise MismatchError(expected)
    try:
        array = np.asarray(value)
    except ValueError:
        raise MismatchError(expected) from None
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "iuf"
    return isinstance(value, int | float) and not isinstance(value, bool)


def finite(value: Any, expected: str, *shapes: tuple[int, ...]) -> Array:
    """`numbers`, all finite, and of one of the shapes if any are given."""
    array = numbers(value, expected)
    if (shapes and array.shape not in shapes) or not (abs(array) <= MAX_MAGNITUDE).all():
        raise MismatchError(expected)
    return array


def _vector(value: Any) -> Array:
    return finite(value, "3 finite numbers in metres", (3,))


def _unit_length(value: Any, size: int, expected: str) -> Array:
    array = finite(value, expected, (size,))
    if norm(array) < 1e-6:
        raise MismatchError(expected)
    return array / norm(array)


def _direction(value: Any) -> Array:
    return _unit_length(value, 3, "3 finite numbers, not all zero")


def _quaternion(value: Any) -> Array:
    return _unit_length(value, 4, "4 finite numbers (w, x, y, z), not all zero")


def _points(value: Any) -> Array:
    expected = f"an N x 3 array of 3 to {MAX_POINTS} points in metres"
    array = numbers(getattr(value, "points", value), expected)
    if array.ndim < 2 or array.shape[-1] != 3 or array.size > 3 * MAX_POINTS:
        raise MismatchError(expected)
    # Points made from a depth image are NaN wherever its depth is unknown.
    array = array.reshape(-1, 3)
    array = array[~np.isnan(array).any(axis=1)]
    if len(array) < 3 or abs(array).max() > MAX_MAGNITUDE:
        raise MismatchError(expected)
    return array


def _image(value: Any) -> Array:
    expected = f"a height x width or height x width x 3 array, at most {MAX_IMAGE_SIDE} pixels a side"
    value = getattr(value, "rgb", value)
    image = value if isinstance(value, np.ndarray) else numbers(value, expected)
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size or max(image.shape) > MAX_IMAGE_SIDE:
        raise MismatchError(expected)
    return image


def _mask(value: Any) -> Array:
    mask = getattr(value, "mask", value)
    if not isinstance(mask, np.ndarray) or mask.ndim != 2:
        raise MismatchError("a height x width array of booleans")
    return mask.astype(bool)


Vector: TypeAlias = Annotated[Array, Convert(_vector)]
Direction: TypeAlias = Annotated[Array, Convert(_direction)]
Quaternion: TypeAlias = Annotated[Array, Convert(_quaternion)]
Points: TypeAlias = Annotated[Array, Convert(_points)]
Image: TypeAlias = Annotated[Array, Convert(_image)]
Mask: TypeAlias = Annotated[Array, Convert(_mask)]
Angle: TypeAlias = Annotated[float, Between(-4 * math.pi, 4 * math.pi, "radians")]


def converter(annotation: Any) -> Converter:
    """The check that an annotation stands for. TypeError if policy code cannot supply such a value."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (Any, object, inspect.Parameter.empty):
        return lambda value: value
    if origin is Annotated:
        for note in parts[1:]:
            if isinstance(note, Convert):
                return note.function
            if isinstance(note, Between):
                return _ranged(converter(parts[0]), note)
        return converter(parts[0])
    if origin in (typing.Union, types.UnionType):
        return _any_of([converter(part) for part in parts if part is not type(None)], type(None) in parts)
    if origin is Literal:
        return _choice(parts)
    if list in (annotation, origin):
        return _list_of(converter(parts[0] if parts else Any))
    if np.ndarray in (annotation, origin):
        return lambda value: finite(value, "an array of finite numbers")
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    raise TypeError(f"{annotation!r} cannot come from policy code")


def _float(value: Any) -> float:
    if type(value) is float and abs(value) <= MAX_MAGNITUDE:
        return value
    return float(finite(value, "a finite number", ()))


def _int(value: Any) -> int:
    if type(value) is int and abs(value) <= MAX_MAGNITUDE:
        return value
    number = float(finite(value, "a whole number", ()))
    if not number.is_integer():
        raise MismatchError("a whole number")
    return int(number)


def _exactly(kind: type, expected: str) -> Converter:
    def convert(value: Any) -> Any:
        if not isinstance(value, kind):
            raise MismatchError(expected)
        return value

    return convert


_SCALARS: dict[Any, Converter] = {
    float: _float,
    int: _int,
    bool: _exactly(bool, "True or False"),
    str: _exactly(str, "a string"),
    dict: _exactly(dict, "a dict"),
}


def _ranged(number: Converter, limits: Between) -> Converter:
    def convert(value: Any) -> Any:
        if not limits.low <= (checked := number(value)) <= limits.high:
            raise MismatchError(f"from {limits.low:.4g} to {limits.high:.4g} {limits.unit}".strip())
        return checked

    return convert


def _choice(choices: tuple[Any, ...]) -> Converter:
    def convert(value: Any) -> Any:
        if not isinstance(value, str | int) or value not in choices:
            raise MismatchError("one of " + ", ".join(map(repr, choices)))
        return value

    return convert


def _list_of(item: Converter) -> Converter:
    def convert(value: Any) -> list[Any]:
        if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
            raise MismatchError("a list")
        if len(value) > MAX_POINTS // 100:
            raise MismatchError(f"a list of at most {MAX_POINTS // 100} items")
        try:
            return [item(part) for part in value]
        except MismatchError as mismatch:
            raise MismatchError(f"a list in which each item is {mismatch}") from None

    return convert


def _any_of(options: list[Converter], optional: bool) -> Converter:
    def convert(value: Any) -> Any:
        if value is None and optional:
            return None
        expected = []
        for option in options:
            try:
                return option(value)
            except MismatchError as mismatch:
                expected.append(str(mismatch))
        raise MismatchError(" or ".join(expected))

    return convert
