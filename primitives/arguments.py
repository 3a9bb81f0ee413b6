"""This module checks the arguments that policy code passes to a primitive.

A primitive is a robot function, such as `move_to`, and policy code is the untrusted code, usually a model's, that calls
it. Each argument's type annotation stands for a converter: a function that takes the policy's value, and either returns
it in the form that the primitive expects or raises `MismatchError`. The aliases here, such as `Vector`, are the
annotations for arrays and angles.
"""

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
"""A checked number may be no larger. This is far beyond any robot's numbers, and far below where arithmetic overflows.

The values in a mask, in an image, in a dict or under `Any` are not checked.
"""
MIN_NORM = 1e-6
"""A direction or a quaternion that is shorter than this counts as zero, and cannot be normalised."""
MAX_POINTS = 1_000_000
MAX_LIST_ITEMS = MAX_POINTS // 100
MAX_IMAGE_SIDE = 2048

Converter: TypeAlias = Callable[[Any], Any]


class MismatchError(Exception):
    """A value does not fit its annotation. The message completes the sentence "it must be ..."."""


@dataclass(frozen=True)
class Convert:
    """Put this in `Annotated` to name a `function` that returns the checked value or raises `MismatchError`."""

    function: Converter


@dataclass(frozen=True)
class Between:
    """This gives the closed range that a number must lie in, as in `Annotated[float, Between(0, 1, "m")]`."""

    low: float
    high: float
    unit: str = ""


def finite_array(value: Any, expected: str, *shapes: tuple[int, ...]) -> Array:
    """Return the value as an array of floats, none of which is NaN or larger than `MAX_MAGNITUDE`.

    Args:
        value: A number, or any nesting of lists, tuples and arrays of numbers.
        expected: The message of the `MismatchError` that is raised for anything else.
        shapes: The shapes that the array may have. If none is given, it may have any.
    """
    array = _float_array(value, expected)
    if shapes and array.shape not in shapes:
        raise MismatchError(expected)
    # NaN fails every comparison, so this refuses it too.
    if not (abs(array) <= MAX_MAGNITUDE).all():
        raise MismatchError(expected)
    return array


def _float_array(value: Any, expected: str) -> Array:
    """Return any nesting of lists, tuples and arrays of numbers as one array of floats."""
    # This comes first because, from a few strings, numpy would build an array as wide as the longest: gigabytes in all.
    if not _is_numeric(value):
        raise MismatchError(expected)
    try:
        array = np.asarray(value)
    except ValueError:
        raise MismatchError(expected) from None
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def _is_numeric(value: Any) -> bool:
    """Return whether the value holds only integers and floats, however deeply they are nested."""
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "iuf"
    return isinstance(value, int | float) and not isinstance(value, bool)


def _to_vector(value: Any) -> Array:
    return finite_array(value, "3 finite numbers in metres", (3,))


def _to_unit_length(value: Any, size: int, expected: str) -> Array:
    array = finite_array(value, expected, (size,))
    if norm(array) < MIN_NORM:
        raise MismatchError(expected)
    return array / norm(array)


def _to_direction(value: Any) -> Array:
    return _to_unit_length(value, 3, "3 finite numbers, not all zero")


def _to_quaternion(value: Any) -> Array:
    return _to_unit_length(value, 4, "4 finite numbers (w, x, y, z), not all zero")


def _to_points(value: Any) -> Array:
    """Return N x 3 points, without any that has a NaN, from an array of them or from a result that has `.points`."""
    expected = f"an N x 3 array of 3 to {MAX_POINTS} points in metres"
    array = _float_array(getattr(value, "points", value), expected)
    if array.ndim < 2 or array.shape[-1] != 3 or array.size > 3 * MAX_POINTS:
        raise MismatchError(expected)
    points = array.reshape(-1, 3)
    # Points made from a depth image are NaN wherever its depth is unknown.
    points = points[~np.isnan(points).any(axis=1)]
    if len(points) < 3 or abs(points).max() > MAX_MAGNITUDE:
        raise MismatchError(expected)
    return points


def _to_image(value: Any) -> Array:
    """Return a picture of one or three channels, from an array or from a result that has `.rgb`."""
    expected = f"a height x width or height x width x 3 array, at most {MAX_IMAGE_SIDE} pixels a side"
    value = getattr(value, "rgb", value)
    image = value if isinstance(value, np.ndarray) else _float_array(value, expected)
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise MismatchError(expected)
    if not image.size or max(image.shape) > MAX_IMAGE_SIDE:
        raise MismatchError(expected)
    return image


def _to_mask(value: Any) -> Array:
    """Return a boolean image, from an array or from a result that has `.mask`."""
    mask = getattr(value, "mask", value)
    if not isinstance(mask, np.ndarray) or mask.ndim != 2:
        raise MismatchError("a height x width array of booleans")
    return mask.astype(bool)


Vector: TypeAlias = Annotated[Array, Convert(_to_vector)]
Direction: TypeAlias = Annotated[Array, Convert(_to_direction)]
Quaternion: TypeAlias = Annotated[Array, Convert(_to_quaternion)]
Points: TypeAlias = Annotated[Array, Convert(_to_points)]
Image: TypeAlias = Annotated[Array, Convert(_to_image)]
Mask: TypeAlias = Annotated[Array, Convert(_to_mask)]
Angle: TypeAlias = Annotated[float, Between(-4 * math.pi, 4 * math.pi, "radians")]


def converter_for(annotation: Any) -> Converter:
    """Return the converter that an annotation stands for, or raise TypeError if no policy can supply such a value."""
    origin = typing.get_origin(annotation)
    type_arguments = typing.get_args(annotation)
    if annotation in (Any, object, inspect.Parameter.empty):
        return lambda value: value
    if origin is Annotated:
        base_type, *markers = type_arguments
        for marker in markers:
            if isinstance(marker, Convert):
                return marker.function
            if isinstance(marker, Between):
                return _range_converter(converter_for(base_type), marker)
        return converter_for(base_type)
    if origin in (typing.Union, types.UnionType):
        alternatives = [converter_for(member) for member in type_arguments if member is not type(None)]
        return _union_converter(alternatives, allows_none=type(None) in type_arguments)
    if origin is Literal:
        return _choice_converter(type_arguments)
    if list in (annotation, origin):
        item_type = type_arguments[0] if type_arguments else Any
        return _list_converter(converter_for(item_type))
    if np.ndarray in (annotation, origin):
        return lambda value: finite_array(value, "an array of finite numbers")
    if annotation in _BUILTIN_CONVERTERS:
        return _BUILTIN_CONVERTERS[annotation]
    raise TypeError(f"{annotation!r} cannot come from policy code")


def _to_float(value: Any) -> float:
    # This is a short cut past numpy for the usual case.
    if type(value) is float and abs(value) <= MAX_MAGNITUDE:
        return value
    return float(finite_array(value, "a finite number", ()))


def _to_int(value: Any) -> int:
    if type(value) is int and abs(value) <= MAX_MAGNITUDE:
        return value
    number = float(finite_array(value, "a whole number", ()))
    if not number.is_integer():
        raise MismatchError("a whole number")
    return int(number)


def _instance_converter(required_type: type, expected: str) -> Converter:
    """Return a converter that accepts only instances of one type, and leaves them as they are."""

    def convert(value: Any) -> Any:
        if not isinstance(value, required_type):
            raise MismatchError(expected)
        return value

    return convert


_BUILTIN_CONVERTERS: dict[Any, Converter] = {
    float: _to_float,
    int: _to_int,
    bool: _instance_converter(bool, "True or False"),
    str: _instance_converter(str, "a string"),
    dict: _instance_converter(dict, "a dict"),
}


def _range_converter(convert_number: Converter, limits: Between) -> Converter:
    """Return a converter that accepts only numbers within the limits."""

    def convert(value: Any) -> Any:
        number = convert_number(value)
        if not limits.low <= number <= limits.high:
            raise MismatchError(f"from {limits.low:.4g} to {limits.high:.4g} {limits.unit}".strip())
        return number

    return convert


def _choice_converter(choices: tuple[Any, ...]) -> Converter:
    """Return a converter that accepts only the given strings or integers."""

    def convert(value: Any) -> Any:
        if not isinstance(value, str | int) or value not in choices:
            raise MismatchError("one of " + ", ".join(map(repr, choices)))
        return value

    return convert


def _list_converter(convert_item: Converter) -> Converter:
    """Return a converter that turns a list, a tuple or an array into a list of converted items."""

    def convert(value: Any) -> list[Any]:
        is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
        if not is_sequence:
            raise MismatchError("a list")
        if len(value) > MAX_LIST_ITEMS:
            raise MismatchError(f"a list of at most {MAX_LIST_ITEMS} items")
        try:
            return [convert_item(item) for item in value]
        except MismatchError as mismatch:
            raise MismatchError(f"a list in which each item is {mismatch}") from None

    return convert


def _union_converter(alternatives: list[Converter], allows_none: bool) -> Converter:
    """Return a converter that uses the first of the alternatives that accepts the value."""

    def convert(value: Any) -> Any:
        if value is None and allows_none:
            return None
        expected = []
        for alternative in alternatives:
            try:
                return alternative(value)
            except MismatchError as mismatch:
                expected.append(str(mismatch))
        raise MismatchError(" or ".join(expected))

    return convert
