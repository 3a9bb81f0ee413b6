"""This module keeps an episode's calls of primitives, within a fixed size.

A primitive is a robot function, such as `move_to`, that the policy's code calls from its sandbox. A turn is one run of
such code. A call crosses to this process as one frame of bytes, and its reply goes back as another. A frame may carry
megabytes, and a turn may make thousands of calls. So the log keeps every frame only while it has room.

After that it keeps just the essential frames, which a replay of the episode needs. They are the request of any call
that may have changed something, and the reply of an external primitive: one whose answer may not repeat, such as one
that asks a model. The episode's record, which is what is stored of it, holds the frames that were kept.
"""

from dataclasses import dataclass, replace

from isal import igzip, isal_zlib

from capgym.env.call_description import CallDescription, describe_call
from capgym.records.episode import Call

MAX_ESSENTIAL_BYTES = 24 << 20
"""An episode is ended once its essential frames take more than this, when compressed."""
MAX_OPTIONAL_BYTES = 16 << 20
"""The other frames are only for people to read, and are kept until they take this much, when compressed."""
MAX_OPTIONAL_TEXT = 4 << 20
"""Calls that a replay does not need are described until their descriptions add up to this many characters."""
GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS
"""This value of `wbits` tells zlib to expect a gzip header."""


@dataclass(frozen=True)
class Exchange:
    """This is one call of a primitive, with its reply.

    Attributes:
        name: The primitive's name.
        arguments: The arguments as short text.
        result: The result as short text.
        time: The robot's clock when the call ended, in seconds.
        checksum: The CRC-32 of the request's frame, by which a replay recognises the same call.
        packed_request: The request's frame, gzipped. It is empty if the frame was not kept.
        packed_reply: The reply's frame, likewise.
        is_essential: Whether a replay needs one of the two frames.
        status: A motion's status, or else "ok", "empty" (an empty list) or "raised". It is None, and the two texts are
            empty, for a call that came after `MAX_OPTIONAL_TEXT` was used up and is not essential.
        reason: A fixed word for why the call did not go as asked, if one is known.
        summary: How a motion or a grip went, in a few words for the policy. It is None for other calls.
    """

    name: str
    arguments: str
    result: str
    time: float
    checksum: int
    packed_request: bytes = b""
    packed_reply: bytes = b""
    is_essential: bool = False
    status: str | None = None
    reason: str | None = None
    summary: str | None = None

    @property
    def call(self) -> Call:
        """Return what `episode.json` keeps of this call."""
        return Call(self.name, self.arguments, self.result, self.time, self.checksum, self.status, self.reason)

    @property
    def request(self) -> bytes:
        """Return the request's frame, or no bytes if it was not kept."""
        return _unpacked(self.packed_request)

    @property
    def reply(self) -> bytes:
        """Return the reply's frame, or no bytes if it was not kept."""
        return _unpacked(self.packed_reply)

    def essentials(self) -> "Exchange":
        """Return this call as it is if a replay needs it, and otherwise without its frames, arguments and result."""
        if self.is_essential:
            return self
        return replace(self, arguments="", result="", packed_request=b"", packed_reply=b"")


class CallLog:
    """This keeps the calls of the present turn, in `turn`, and counts the room that the whole episode has used."""

    STATE_ATTRIBUTES = ("_essential_bytes", "_optional_bytes", "_optional_text")

    def __init__(self) -> None:
        self.turn: list[Exchange] = []
        self._essential_bytes = 0
        self._optional_bytes = 0
        self._optional_text = 0

    @property
    def is_full(self) -> bool:
        """Return whether the episode has to end, because its record could not be replayed if it grew further."""
        return self._essential_bytes > MAX_ESSENTIAL_BYTES

    def begin_turn(self) -> None:
        """Start a new list of calls."""
        self.turn = []

    def add(
        self,
        name: str,
        request: bytes,
        reply: bytes,
        time: float,
        reason: str | None,
        *,
        needs_request: bool,
        needs_reply: bool,
    ) -> Exchange:
        """Note a call, and return what is kept of it.

        Args:
            name: The primitive's name.
            request: The frame that came from the sandbox.
            reply: The frame that went back.
            time: The robot's clock when the call ended, in seconds.
            reason: Why the call raised or found nothing, if the primitive said. A motion carries its own reason.
            needs_request: Whether a replay cannot do without the request.
            needs_reply: Whether a replay cannot do without the reply.
        """
        is_essential = needs_request or needs_reply
        description = CallDescription()
        if is_essential or self._optional_text < MAX_OPTIONAL_TEXT:
            description = describe_call(request, reply)
        if not is_essential:
            self._optional_text += len(description.arguments) + len(description.result)
        exchange = Exchange(
            name=name,
            arguments=description.arguments,
            result=description.result,
            time=time,
            checksum=checksum(request),
            packed_request=self._keep(request, needs_request),
            packed_reply=self._keep(reply, needs_reply),
            is_essential=is_essential,
            status=description.status,
            reason=description.reason or reason,
            summary=description.summary,
        )
        self.turn.append(exchange)
        return exchange

    def _keep(self, frame: bytes, is_essential: bool) -> bytes:
        """Return the frame gzipped and count its size, or return no bytes for an optional one that has no room."""
        if not is_essential and self._optional_bytes >= MAX_OPTIONAL_BYTES:
            return b""
        data = packed(frame)
        if is_essential:
            self._essential_bytes += len(data)
        else:
            self._optional_bytes += len(data)
        return data


def checksum(request: bytes) -> int:
    """Return the CRC-32 of a request's frame."""
    return int(isal_zlib.crc32(request))


def packed(frame: bytes) -> bytes:
    """Gzip a frame quickly, and without a time stamp, so that equal frames give equal bytes."""
    return bytes(igzip.compress(frame, compresslevel=1, mtime=0))


def _unpacked(data: bytes) -> bytes:
    if not data:
        return b""
    return bytes(isal_zlib.decompress(data, wbits=GZIP_FRAMING))
