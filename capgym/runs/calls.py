"""A turn's calls on disk: each request's frame and its reply's, one after another, gzipped."""

import gzip
import zlib
from collections.abc import Sequence
from io import BufferedIOBase
from pathlib import Path

from capgym.env.call_log import Exchange, checksum, packed
from capgym.errors import InputError
from capgym.runs.episode import Call
from capgym.sandbox.inside import messages

MAX_FRAME_BYTES = 256 << 20
"""A longer frame is taken for damage."""
_OMITTED = messages.HEADER.pack(0, 0)
"""An empty frame stands for one that the record had no room for."""


def describe(exchange: Exchange) -> Call:
    return Call(exchange.name, exchange.arguments, exchange.result, exchange.time, exchange.checksum)


def pack_calls(exchanges: Sequence[Exchange]) -> bytes:
    """Join the frames. Gzip members that follow each other read as one file."""
    omitted = packed(_OMITTED)
    return b"".join(frame or omitted for each in exchanges for frame in (each.packed_request, each.packed_reply))


def read_calls(path: Path, calls: Sequence[Call]) -> list[Exchange]:
    try:
        with gzip.open(path) as file:
            return [_read_exchange(file, call) for call in calls]
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is missing or damaged: {error}.") from error


def _read_exchange(file: BufferedIOBase, call: Call) -> Exchange:
    request, reply = _read_frame(file), _read_frame(file)
    # Format 1 has every request, and no checksums.
    known = checksum(request) if call.checksum is None else call.checksum
    frames = (b"" if frame == _OMITTED else packed(frame) for frame in (request, reply))
    packed_request, packed_reply = frames
    return Exchange(call.name, call.arguments, call.result, call.time, known, packed_request, packed_reply)


def _read_frame(file: BufferedIOBase) -> bytes:
    header = file.read(messages.HEADER.size)
    if len(header) < messages.HEADER.size:
        raise EOFError("it ends early")
    size = messages.frame_size(header, limited=False)
    if size > MAX_FRAME_BYTES:
        raise EOFError("a call's length is wrong")
    frame = header + file.read(size - len(header))
    if len(frame) < size:
        raise EOFError("a call's length is wrong")
    return frame
