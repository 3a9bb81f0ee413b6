"""This module packs and reads the file that holds the exact bytes of a turn's calls, from which a replay works.

In a turn the policy's code runs in a sandbox, and calls the robot's functions by sending requests out of it. Each
request and each reply is a frame: a header with the lengths of a msgpack message and of its arrays' raw bytes, and then
those two parts. The file is gzipped, and holds the frame of each request followed by the frame of its reply.

The file is part of the episode's record, the folder that is stored for it, whose size `capgym.env.call_log` limits. So
a frame may be omitted, but never the request of a call that moved the robot, nor a reply that may not repeat, such as
a model's. A replay that runs the code makes the other frames anew, and one without the code skips omitted requests.
"""

import gzip
import zlib
from collections.abc import Sequence
from io import BufferedIOBase
from pathlib import Path

from capgym.env.call_log import Exchange, checksum, packed
from capgym.errors import InputError
from capgym.records.episode import Call
from capgym.sandbox.inside import messages

MAX_FRAME_BYTES = 256 << 20
"""A frame that claims to be longer than this is taken for damage."""
_OMITTED_FRAME = messages.HEADER.pack(0, 0)
"""An empty frame stands in for one that the record had no room for."""


def pack_calls(exchanges: Sequence[Exchange]) -> bytes:
    """Return the file's contents, for the caller to store."""
    # Each frame is gzipped already, and gzip members in a row read as one file.
    omitted = packed(_OMITTED_FRAME)
    frames = []
    for exchange in exchanges:
        frames.append(exchange.packed_request or omitted)
        frames.append(exchange.packed_reply or omitted)
    return b"".join(frames)


def read_calls(path: Path, calls: Sequence[Call]) -> list[Exchange]:
    """Read the file, and join each pair of frames with what `episode.json` says about the same call."""
    try:
        with gzip.open(path) as file:
            return [_read_exchange(file, call) for call in calls]
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is missing or damaged: {error}.") from error


def _read_exchange(file: BufferedIOBase, call: Call) -> Exchange:
    request = _read_frame(file)
    reply = _read_frame(file)
    return Exchange(
        name=call.name,
        arguments=call.arguments,
        result=call.result,
        time=call.time,
        # By the request's checksum a replay recognises the same call, even if the frame was omitted. Records of
        # format 1 have no checksums, but they kept every request.
        checksum=checksum(request) if call.checksum is None else call.checksum,
        packed_request=b"" if request == _OMITTED_FRAME else packed(request),
        packed_reply=b"" if reply == _OMITTED_FRAME else packed(reply),
        status=call.status,
        reason=call.reason,
    )


def _read_frame(file: BufferedIOBase) -> bytes:
    header = file.read(messages.HEADER.size)
    if len(header) < messages.HEADER.size:
        raise EOFError("it ends early")
    # The limits on what the sandbox may send do not hold for a reply, so only MAX_FRAME_BYTES applies.
    size = messages.frame_size(header, limited=False)
    if size > MAX_FRAME_BYTES:
        raise EOFError("a call's length is wrong")
    frame = header + file.read(size - len(header))
    if len(frame) < size:
        raise EOFError("a call's length is wrong")
    return frame
