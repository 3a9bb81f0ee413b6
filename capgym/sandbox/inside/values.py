"""Python values as typed msgpack. Decoding builds only plain data, so it is safe on hostile input."""

import dataclasses
import math
from typing import Any, Literal, TypeAlias, Union

import msgspec
import numpy as np

MAX_DEPTH = 16
MAX_DIMENSIONS = 8

DType: TypeAlias = Literal["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


class WireError(ValueError):
    """A value or a message that cannot be sent, or that was not well formed."""


class _Node(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    pass


class ArrayNode(_Node, tag="a"):
    """Its bytes travel after the message, where they cannot expand into many Python objects."""

    dtype: DType
    shape: tuple[int, ...]
    offset: int


class ListNode(_Node, tag="l"):
    items: list["Value"]


class TupleNode(_Node, tag="t"):
    items: list["Value"]


class DictNode(_Node, tag="d"):
    items: list[tuple[str | int, "Value"]]


class RecordNode(_Node, tag="r"):
    kind: str
    text: str
    fields: dict[str, "Value"]
    truth: bool


Value: TypeAlias = Union[None, bool, int, float, str, ArrayNode, ListNode, TupleNode, DictNode, RecordNode]  # noqa: UP007, RUF036


class Record:
    """A primitive's result, as policy code holds it: named fields and a short text."""

    def __init__(self, kind: str, text: str, fields: dict[str, Any], truth: bool) -> None:
        self.__dict__.update(fields, _kind=kind, _text=text, _truth=truth)

    def __bool__(self) -> bool:
        return bool(self._truth)

    def __eq__(self, other: object) -> bool:
        """By value, so that an object found twice is the same object."""
        if not isinstance(other, Record) or self._text != other._text:
            return False
        return all(_same(value, vars(other).get(name)) for name, value in self._fields().items())

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return str(self._text)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"{self._kind} has no .{name}. {self._listing()}")

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, str):
            return getattr(self, key)
        raise TypeError(f"{self._kind} is not a sequence. {self._listing()}")

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _listing(self) -> str:
        return "It has " + ", ".join(f".{name}" for name in self._fields()) + "."


def _same(one: Any, other: Any) -> bool:
    return bool(np.array_equal(one, other, equal_nan=True) if isinstance(one, np.ndarray) else one == other)


class Packer:
    """Packs values for one message, and gathers their arrays' bytes."""

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []
        self.size = 0

    def pack(self, value: Any, depth: int = 0) -> Value:
        if value is None or type(value) in (bool, float, str):
            return value  # type: ignore[no-any-return]
        if depth >= MAX_DEPTH:
            raise WireError(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            value = float(value) if value.dtype.kind == "f" else value.item()
        if isinstance(value, bool):
            return value
        if isinstance(value, int):
            if abs(value) >= 1 << 63:
                raise WireError("it is too large a number")
            return int(value)
        if isinstance(value, float | str):
            return float(value) if isinstance(value, float) else str.__str__(value)
        if isinstance(value, np.ndarray):
            return self._array(value, depth)
        if isinstance(value, list | tuple):
            items = [self.pack(item, depth + 1) for item in value]
            return ListNode(items) if isinstance(value, list) else TupleNode(items)
        if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            return DictNode([(key, self.pack(item, depth + 1)) for key, item in value.items()])
        if isinstance(value, Record):
            return self._record(value._kind, value, value._fields(), depth)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self._record(type(value).__name__, value, fields, depth)
        raise WireError(f"it is a {type(value).__name__}, not a number, string, list, dict or array")

    def _record(self, kind: str, value: object, fields: dict[str, Any], depth: int) -> RecordNode:
        packed = {name: self.pack(item, depth + 1) for name, item in fields.items() if not name.startswith("_")}
        return RecordNode(kind, repr(value), packed, bool(value))

    def _array(self, array: np.ndarray, depth: int) -> Value:
        if array.dtype.kind in "OU":
            return self.pack(array.tolist(), depth + 1)
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8 or array.ndim > MAX_DIMENSIONS:
            raise WireError(f"it is a {array.ndim}-dimensional array of {array.dtype}")
        code: Any = "?" if array.dtype.kind == "b" else f"{array.dtype.kind}{array.dtype.itemsize}"
        node = ArrayNode(code, array.shape, self.size)
        self.buffers.append(np.ascontiguousarray(array, dtype=f"<{code}").reshape(-1).view(np.uint8).data)
        self.size += array.nbytes
        return node


class Unpacker:
    """Unpacks the values of one message. Its arrays are views of `buffer`."""

    def __init__(self, buffer: memoryview) -> None:
        self._buffer, self._used = buffer, 0

    def unpack(self, value: Value, depth: int = 0) -> Any:
        if not isinstance(value, _Node):
            return value
        if depth >= MAX_DEPTH:
            raise WireError(f"a value is nested more than {MAX_DEPTH} deep")
        if isinstance(value, ArrayNode):
            return self._array(value)
        if isinstance(value, DictNode):
            return {key: self.unpack(item, depth + 1) for key, item in value.items}
        if isinstance(value, RecordNode):
            if any(name.startswith("_") for name in value.fields):
                raise WireError("a field's name starts with an underscore")
            fields = {name: self.unpack(item, depth + 1) for name, item in value.fields.items()}
            return Record(value.kind, value.text, fields, value.truth)
        items = [self.unpack(item, depth + 1) for item in value.items]
        return items if isinstance(value, ListNode) else tuple(items)

    def _array(self, node: ArrayNode) -> np.ndarray:
        dtype = np.dtype(f"<{node.dtype}")
        if len(node.shape) > MAX_DIMENSIONS or min(node.shape, default=0) < 0:
            raise WireError("an array has an impossible shape")
        # Each byte serves one array, and an empty array has no long side: either could stand for gigabytes.
        end = node.offset + math.prod(node.shape) * dtype.itemsize
        hollow = math.prod(side or 1 for side in node.shape) > max(end - node.offset, 1 << 12)
        if node.offset != self._used or end > len(self._buffer) or hollow:
            raise WireError("an array does not match the bytes that came with it")
        self._used = end
        return np.frombuffer(self._buffer[node.offset : end], dtype).reshape(node.shape)
