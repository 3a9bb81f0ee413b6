"""What an episode keeps of its calls of primitives, within a fixed size.

A call may carry megabytes, and a turn may make thousands. So the log keeps every call whole only while it has room.
After that it keeps just what a replay cannot have again: the request of a call that acted on the robot, and the reply
of an external primitive.
"""

from dataclasses import dataclass, replace

from isal import igzip, isal_zlib

from capgym.env.call_description import CallDescription, describe_call
from capgym.records.episode import Call

MAX_ESSENTIAL_BYTES = 24 << 20
"""Compressed bytes of the frames that a replay needs. An episode that has more is ended."""
MAX_OPTIONAL_BYTES = 16 << 20
"""Compressed bytes of the other frames, which are kept only to be read by people."""
MAX_OPTIONAL_WORDS = 4 << 20
"""Characters that describe the calls which a replay does not need."""
GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS


@dataclass(frozen=True)
class Exchange:
    """One call of a primitive, and its reply."""

    name: str
    arguments: str
    result: str
    """The arguments and the result in words."""
    time: float
    """The robot's time when the call ended."""
    checksum: int
    """Of the request, by which a replay knows the same call again."""
    packed_request: bytes = b""
    packed_reply: bytes = b""
    """Each is the frame that crossed the wire, as a gzip member. It is empty if the frame was not kept."""
    is_essential: bool = False
    """Whether a replay needs one of its frames."""
    status: str | None = None
    reason: str | None = None
    summary: str | None = None
    """These three are as in `CallDescription`."""

    @property
    def call(self) -> Call:
        """Return what `episode.json` keeps of this call."""
        return Call(self.name, self.arguments, self.result, self.time, self.checksum, self.status, self.reason)

    @property
    def request(self) -> bytes:
        return _unpacked(self.packed_request)

    @property
    def reply(self) -> bytes:
        return _unpacked(self.packed_reply)

    def essentials(self) -> "Exchange":
        """A copy that has no more than a replay needs."""
        if self.is_essential:
            return self
        return replace(self, arguments="", result="", packed_request=b"", packed_reply=b"")


class CallLog:
    """Keeps the calls of the present turn, and counts the room that the whole episode has used."""

    def __init__(self) -> None:
        self.turn: list[Exchange] = []
        self._essential_bytes = self._optional_bytes = self._optional_words = 0

    @property
    def is_full(self) -> bool:
        return self._essential_bytes > MAX_ESSENTIAL_BYTES

    def begin_turn(self) -> None:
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
        """Note a call. The last two arguments say which of its frames a replay cannot do without."""
        is_essential = needs_request or needs_reply
        description = CallDescription()
        if is_essential or self._optional_words < MAX_OPTIONAL_WORDS:
            description = describe_call(request, reply)
        if not is_essential:
            self._optional_words += len(description.arguments) + len(description.result)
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
        if not is_essential and self._optional_bytes >= MAX_OPTIONAL_BYTES:
            return b""
        data = packed(frame)
        if is_essential:
            self._essential_bytes += len(data)
        else:
            self._optional_bytes += len(data)
        return data


def checksum(request: bytes) -> int:
    return int(isal_zlib.crc32(request))


def packed(frame: bytes) -> bytes:
    return bytes(igzip.compress(frame, compresslevel=1, mtime=0))


def _unpacked(data: bytes) -> bytes:
    return bytes(isal_zlib.decompress(data, wbits=GZIP_FRAMING)) if data else b""
