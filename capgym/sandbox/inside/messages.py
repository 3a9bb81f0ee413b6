"""This module defines the messages between the host, which runs the simulator, and a sandbox process.

The sandbox process runs policy code, which is the Python that a language model writes to control the robot. A turn is
one block of that code, and a primitive is one of the robot's functions, such as `move_to`.

The host sends `Start`, and the process answers `Ready`. For each turn of policy code the host then sends `Run`. The
process sends a `Call` whenever the code calls a primitive, and the host replies with `Returned`, `Raised` or `EndTurn`.
When the code has ended, the process sends `Finished`. Between turns the host may send `Copy`, and both the process and
its copy then answer `Ready`.

Each message travels as a frame, which has three parts: a header of two little-endian 32-bit lengths, the message in
msgpack, and the raw bytes of the message's arrays. The lengths are those of the second and the third part.
"""

import struct
from typing import Any, TypeAlias

import msgspec

from .values import Packer, Unpacker, Value, WireError

HEADER = struct.Struct("<II")
MAX_MESSAGE_BYTES = 1 << 20
"""A frame from the sandbox may have this many bytes of msgpack."""
MAX_ARRAY_BYTES = 32 << 20
"""A frame from the sandbox may have this many bytes of arrays."""
MAX_ERROR_NAME_LENGTH = 80
"""The name of an exception in `Finished` may have this many characters."""
MAX_QUOTED_ERROR_LENGTH = 100
"""The decoder's error may quote hostile input, so only this many of its characters are passed on."""


class _Message(msgspec.Struct, array_like=True, forbid_unknown_fields=True, tag=True):
    """This is the base of all messages. Each is encoded as an array of its class name and then its fields, in order.

    So the class names are tags on the wire. The saved record of an episode keeps `Call`, `Returned` and `Raised` as
    they were sent, which makes them a stored format: do not rename these classes, or change their fields.
    """


class Start(_Message):
    """The host sends this once, to set up a new sandbox process.

    Attributes:
        primitives: The name and the docstring of each function that policy code may call.
        seed: The seed of the random generators that policy code uses.
        memory: The bytes of memory that policy code may use beyond those of the preloaded modules.
        confined: Whether the process is to give up its access to files and to system calls.
    """

    primitives: list[tuple[str, str]]
    seed: int
    memory: int
    confined: bool


class Run(_Message):
    """The host sends this to run a turn. Tracebacks show the code under the name `filename`."""

    source: str
    filename: str


class Returned(_Message):
    """The host replies with this to a call that succeeded."""

    value: Value


class Raised(_Message):
    """The host replies with this to a call that was wrong. Policy code gets a `ValueError` with the message."""

    message: str


class EndTurn(_Message):
    """The host replies with this in place of a result, if the policy's code is to stop at this call."""


class Copy(_Message):
    """The host sends this between turns, to have the process copy itself."""


class Listening(_Message):
    """The sandbox may send this before its first `Ready`, with the descriptor through which the host allows copies."""


class Ready(_Message):
    """The sandbox answers `Start` and `Copy` with this. If it could not set itself up, `problem` says why."""

    problem: str | None = None


class Call(_Message):
    """The sandbox sends this when policy code calls the primitive `name`."""

    name: str
    args: list[Value]
    kwargs: dict[str, Value]


class Finished(_Message):
    """The sandbox sends this when a turn's code has ended.

    Attributes:
        error: The name of the exception that ended it. It is None if the code ran to its end, or the host stopped it.
        traceback: The text of the traceback, which is empty if the code ran to its end.
        memory_full: Whether the policy's variables leave too little memory for another turn.
    """

    error: str | None
    traceback: str
    memory_full: bool = False


FromHost: TypeAlias = Start | Run | Returned | Raised | EndTurn | Copy
FromSandbox: TypeAlias = Listening | Ready | Call | Finished

_encoder = msgspec.msgpack.Encoder()
_host_decoder: msgspec.msgpack.Decoder[FromHost] = msgspec.msgpack.Decoder(FromHost)
_sandbox_decoder: msgspec.msgpack.Decoder[FromSandbox] = msgspec.msgpack.Decoder(FromSandbox)


def encode(message: FromHost | FromSandbox, packer: Packer | None = None) -> bytes:
    """Return the frame of a message. If the message holds arrays, pass the `packer` that packed its values."""
    try:
        body = _encoder.encode(message)
    except (UnicodeError, OverflowError, TypeError) as error:
        raise WireError(str(error)) from None
    if packer is None:
        return HEADER.pack(len(body), 0) + body
    return b"".join([HEADER.pack(len(body), packer.size), body, *packer.buffers])


def frame_size(header: bytes | bytearray, *, limited: bool) -> int:
    """Return the bytes in a whole frame, given at least its header.

    With `limited`, raise `WireError` if the frame is larger than the sandbox may send.
    """
    message_bytes, array_bytes = HEADER.unpack_from(header)
    if limited and (message_bytes > MAX_MESSAGE_BYTES or array_bytes > MAX_ARRAY_BYTES):
        raise WireError(
            f"a call may carry {MAX_ARRAY_BYTES >> 20} MiB of arrays and {MAX_MESSAGE_BYTES >> 20} MiB of other values"
        )
    return int(HEADER.size + message_bytes + array_bytes)


def decode_from_host(frame: bytes | bytearray) -> tuple[FromHost, Unpacker]:
    """Return the message in a frame from the host, and the unpacker for its values."""
    return _decode(_host_decoder, frame)


def decode_from_sandbox(frame: bytes | bytearray) -> tuple[FromSandbox, Unpacker]:
    """Return the message in a frame from the sandbox, and the unpacker for its values. The frame may be hostile."""
    return _decode(_sandbox_decoder, frame)


def _decode(decoder: msgspec.msgpack.Decoder[Any], frame: bytes | bytearray) -> tuple[Any, Unpacker]:
    """Decode a frame, and raise `WireError` if it is malformed in any way."""
    view = memoryview(frame)
    try:
        message_bytes, _ = HEADER.unpack_from(frame)
        message_end = HEADER.size + message_bytes
        message = decoder.decode(view[HEADER.size : message_end])
        return message, Unpacker(view[message_end:])
    except (msgspec.DecodeError, struct.error, RecursionError, UnicodeError) as error:
        raise WireError(f"a malformed message: {str(error)[:MAX_QUOTED_ERROR_LENGTH]}") from None
