"""What the host and the sandbox say to each other, and how it is framed.

A frame is two little-endian 32-bit lengths, a msgpack message, and the bytes of the message's arrays.
"""

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec

from .values import Packer, Unpacker, Value, WireError

HEADER = struct.Struct("<II")
MAX_MESSAGE = 1 << 20
MAX_ARRAYS = 32 << 20
"""Bytes in a frame from the sandbox."""


class _Message(msgspec.Struct, array_like=True, forbid_unknown_fields=True, tag=True):
    """Records keep `Call`, `Returned` and `Raised` as they were sent, so their names and fields are a stored format."""


class Start(_Message):
    primitives: list[tuple[str, str]]
    """The name and manual of each."""
    seed: int
    memory: int
    confined: bool


class Run(_Message):
    source: str
    filename: str


class Returned(_Message):
    value: Value


class Raised(_Message):
    """The call was wrong: policy code gets a ValueError."""

    message: str


class EndTurn(_Message):
    """In place of a result: policy code is to stop here."""


class Ready(_Message):
    problem: str | None = None


class Call(_Message):
    name: str
    args: list[Value]
    kwargs: dict[str, Value]


class Finished(_Message):
    error: str | None
    traceback: str
    memory_full: bool = False


FromHost: TypeAlias = Start | Run | Returned | Raised | EndTurn
FromSandbox: TypeAlias = Ready | Call | Finished

_encoder = msgspec.msgpack.Encoder()
_from_host: msgspec.msgpack.Decoder[FromHost] = msgspec.msgpack.Decoder(FromHost)
_from_sandbox: msgspec.msgpack.Decoder[FromSandbox] = msgspec.msgpack.Decoder(FromSandbox)


def encode(message: FromHost | FromSandbox, packer: Packer | None = None) -> bytes:
    try:
        body = _encoder.encode(message)
    except (UnicodeError, OverflowError, TypeError) as error:
        raise WireError(str(error)) from None
    buffers: Sequence[memoryview] = packer.buffers if packer else ()
    return b"".join([HEADER.pack(len(body), packer.size if packer else 0), body, *buffers])


def frame_size(header: bytes | bytearray, *, limited: bool) -> int:
    """The whole frame's size, from its start."""
    message, arrays = HEADER.unpack_from(header)
    if limited and (message > MAX_MESSAGE or arrays > MAX_ARRAYS):
        raise WireError(
            f"a call may carry {MAX_ARRAYS >> 20} MiB of arrays and {MAX_MESSAGE >> 20} MiB of other values"
        )
    return int(HEADER.size + message + arrays)


def decode_from_host(frame: bytes | bytearray) -> tuple[FromHost, Unpacker]:
    return _decode(_from_host, frame)


def decode_from_sandbox(frame: bytes | bytearray) -> tuple[FromSandbox, Unpacker]:
    return _decode(_from_sandbox, frame)


def _decode(decoder: msgspec.msgpack.Decoder[Any], frame: bytes | bytearray) -> tuple[Any, Unpacker]:
    view = memoryview(frame)
    try:
        end = HEADER.size + HEADER.unpack_from(frame)[0]
        return decoder.decode(view[HEADER.size : end]), Unpacker(view[end:])
    except (msgspec.DecodeError, struct.error, RecursionError, UnicodeError) as error:
        raise WireError(f"a malformed message: {str(error)[:100]}") from None
