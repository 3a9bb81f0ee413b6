"""This module converts the arguments and results of primitives to and from a form that can pass between processes.

A primitive is one of the robot's functions, such as `move_to`. Untrusted code (the policy's) calls it in a sandbox
process, and it is carried out in the host, the process that runs the simulator.

A packed value is a tree of typed nodes, which msgspec encodes as msgpack. Unlike a pickle, it can be unpacked only into
plain data: numbers, strings, lists, tuples, dicts, numpy arrays, and `Record`s, which stand in for dataclasses. So
unpacking is safe on hostile input. The nodes' tags and fields are also stored in the files of saved episodes, and must
not change.
"""

import dataclasses
import math
from typing import Any, Literal, TypeAlias, Union

import msgspec
import numpy as np

MAX_DEPTH = 16
"""A value may be nested this deep. This also stops a list that contains itself."""
MAX_DIMENSIONS = 8
"""An array may have this many dimensions."""
MAX_ITEM_BYTES = 8
"""An array's elements may be this wide, which rules out the long double."""
INTEGER_BOUND = 1 << 63
"""An integer's magnitude has to be below this, to fit in 64 bits."""
MAX_EMPTY_ARRAY_EXTENT = 1 << 12
"""The non-zero sides of an empty array may multiply to this. It has no bytes by which to bound its rows."""

DType: TypeAlias = Literal["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
"""These are numpy's codes for the types of element that can be sent: booleans, integers and floats."""


class WireError(ValueError):
    """This is raised for a value or a message that cannot be sent, or that arrived malformed."""


class _Node(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """This is the base of every packed value that is not a plain scalar."""


class ArrayNode(_Node, tag="a"):
    """This is a packed numpy array.

    Its bytes travel after the message, where they cannot expand into many Python objects. They are little-endian and
    in C order, and they begin at `offset` among the bytes of all the message's arrays.
    """

    dtype: DType
    shape: tuple[int, ...]
    offset: int


class ListNode(_Node, tag="l"):
    """This is a packed list."""

    items: list["Value"]


class TupleNode(_Node, tag="t"):
    """This is a packed tuple."""

    items: list["Value"]


class DictNode(_Node, tag="d"):
    """This is a packed dict, as its pairs of key and value."""

    items: list[tuple[str | int, "Value"]]


class RecordNode(_Node, tag="r"):
    """This is a packed dataclass, which is unpacked as a `Record`.

    Attributes:
        kind: The name of its class.
        text: Its `repr`.
        fields: Its public fields.
        truth: Whether it counts as true in a condition.
    """

    kind: str
    text: str
    fields: dict[str, "Value"]
    truth: bool


Value: TypeAlias = Union[None, bool, int, float, str, ArrayNode, ListNode, TupleNode, DictNode, RecordNode]  # noqa: UP007, RUF036


# The sandbox has none of the host's classes, so this stands in for any dataclass that a primitive returns. It has the
# same fields, prints the same text and has the same truth value. A policy sees its docstring through `help`.
class Record:
    """A primitive's result, as policy code holds it: named fields and a short text."""

    def __init__(self, kind: str, text: str, fields: dict[str, Any], truth: bool) -> None:
        self.__dict__.update(fields, _kind=kind, _text=text, _truth=truth)

    def __bool__(self) -> bool:
        return bool(self._truth)

    def __eq__(self, other: object) -> bool:
        """Compare by value, so that two detections of the same object are equal."""
        if not isinstance(other, Record) or self._text != other._text:
            return False
        return all(_are_equal(value, vars(other).get(name)) for name, value in self._fields().items())

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return str(self._text)

    def __getattr__(self, name: str) -> Any:
        """Answer a request for a field that does not exist with an error that lists those that do."""
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"{self._kind} has no .{name}. {self._describe_fields()}")

    def __getitem__(self, key: object) -> Any:
        """Accept `record["position"]` for `record.position`."""
        if isinstance(key, str):
            return getattr(self, key)
        raise TypeError(f"{self._kind} is not a sequence. {self._describe_fields()}")

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _describe_fields(self) -> str:
        names = ", ".join(f".{name}" for name in self._fields())
        return f"It has {names}."


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return bool(np.array_equal(first, second, equal_nan=True))
    return bool(first == second)


class Packer:
    """This packs the values of one message, and gathers the bytes of their arrays.

    Attributes:
        buffers: The bytes of each packed array, in order. They may be views, so change no array until it is encoded.
        size: The length of all those bytes together.
    """

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []
        self.size = 0

    def pack(self, value: Any, depth: int = 0) -> Value:
        """Return the packed form of a value that lies `depth` levels down, or raise `WireError` if it has none."""
        if value is None or type(value) in (bool, float, str):
            return value  # type: ignore[no-any-return]
        if depth >= MAX_DEPTH:
            raise WireError(f"it is nested more than {MAX_DEPTH} deep")
        is_numpy_scalar = isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim)
        if is_numpy_scalar:
            # `item` would leave a long double as it is.
            value = float(value) if value.dtype.kind == "f" else value.item()
        if isinstance(value, bool):
            return value
        # A subclass of int, float or str, such as an enum, is sent as the plain type.
        if isinstance(value, int):
            if abs(value) >= INTEGER_BOUND:
                raise WireError("it is too large a number")
            return int(value)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, np.ndarray):
            return self._pack_array(value, depth)
        if isinstance(value, list):
            return ListNode([self.pack(item, depth + 1) for item in value])
        if isinstance(value, tuple):
            return TupleNode([self.pack(item, depth + 1) for item in value])
        if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            return DictNode([(key, self.pack(item, depth + 1)) for key, item in value.items()])
        if isinstance(value, Record):
            return self._pack_record(value._kind, value, value._fields(), depth)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self._pack_record(type(value).__name__, value, fields, depth)
        raise WireError(f"it is a {type(value).__name__}, not a number, string, list, dict or array")

    def _pack_record(self, kind: str, value: object, fields: dict[str, Any], depth: int) -> RecordNode:
        """Pack a record or a dataclass. Its private fields are never sent."""
        packed_fields = {name: self.pack(item, depth + 1) for name, item in fields.items() if not name.startswith("_")}
        return RecordNode(kind, repr(value), packed_fields, bool(value))

    def _pack_array(self, array: np.ndarray, depth: int) -> Value:
        """Pack an array of booleans, integers or floats. An array of objects or of strings becomes a list."""
        kind = array.dtype.kind
        if kind in "OU":
            return self.pack(array.tolist(), depth + 1)
        if kind not in "biuf" or array.dtype.itemsize > MAX_ITEM_BYTES or array.ndim > MAX_DIMENSIONS:
            raise WireError(f"it is a {array.ndim}-dimensional array of {array.dtype}")
        type_code: Any = "?" if kind == "b" else f"{kind}{array.dtype.itemsize}"
        node = ArrayNode(type_code, array.shape, offset=self.size)
        little_endian = np.ascontiguousarray(array, dtype=f"<{type_code}")
        self.buffers.append(little_endian.reshape(-1).view(np.uint8).data)
        self.size += array.nbytes
        return node


class Unpacker:
    """This unpacks the values of one message, which has to be done in the order in which they were packed.

    The arrays that it returns are views of `array_bytes`, the part of the frame that follows the message.
    """

    def __init__(self, array_bytes: memoryview) -> None:
        self._array_bytes = array_bytes
        self._next_offset = 0

    def unpack(self, value: Value, depth: int = 0) -> Any:
        """Return the Python form of a value that lies `depth` levels down, or raise `WireError` if it is malformed."""
        if not isinstance(value, _Node):
            return value
        if depth >= MAX_DEPTH:
            raise WireError(f"a value is nested more than {MAX_DEPTH} deep")
        if isinstance(value, ArrayNode):
            return self._unpack_array(value)
        if isinstance(value, DictNode):
            return {key: self.unpack(item, depth + 1) for key, item in value.items}
        if isinstance(value, RecordNode):
            # Such a field could take the place of one of the record's own attributes or methods.
            if any(name.startswith("_") for name in value.fields):
                raise WireError("a field's name starts with an underscore")
            fields = {name: self.unpack(item, depth + 1) for name, item in value.fields.items()}
            return Record(value.kind, value.text, fields, value.truth)
        items = [self.unpack(item, depth + 1) for item in value.items]
        if isinstance(value, ListNode):
            return items
        return tuple(items)

    def _unpack_array(self, node: ArrayNode) -> np.ndarray:
        """Return an array, after checking that a small frame does not stand for gigabytes.

        It could do so in two ways: with many arrays that share the same bytes, or with an empty array of a shape such
        as (1000000000, 0), which has no bytes but a huge number of rows.
        """
        dtype = np.dtype(f"<{node.dtype}")
        if len(node.shape) > MAX_DIMENSIONS or min(node.shape, default=0) < 0:
            raise WireError("an array has an impossible shape")
        byte_count = math.prod(node.shape) * dtype.itemsize
        end = node.offset + byte_count
        extent = math.prod(side or 1 for side in node.shape)
        is_empty_but_huge = extent > max(byte_count, MAX_EMPTY_ARRAY_EXTENT)
        if node.offset != self._next_offset or end > len(self._array_bytes) or is_empty_but_huge:
            raise WireError("an array does not match the bytes that came with it")
        self._next_offset = end
        return np.frombuffer(self._array_bytes[node.offset : end], dtype).reshape(node.shape)
