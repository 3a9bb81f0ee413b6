"""What an episode keeps of its calls of primitives, within a fixed size.

A call may carry megabytes, and a turn may make thousands. So the log keeps every call whole only while it has room.
After that it keeps just what a replay cannot have again: the request of a call that acted on the robot, and the reply
of an external primitive.
"""

from dataclasses import dataclass, replace

from isal import igzip, isal_zlib

from capgym.primitives.results import brief
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Record

MAX_ESSENTIAL_BYTES = 24 << 20
"""Compressed bytes of the frames that a replay needs. An episode that has more is ended."""
MAX_OPTIONAL_BYTES = 16 << 20
"""Compressed bytes of the other frames, which are kept only to be read by people."""
MAX_OPTIONAL_WORDS = 4 << 20
"""Characters that describe the calls which a replay does not need."""
WORDS_LENGTH = 600
"""Characters that describe one call's arguments, or its result."""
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
        self, name: str, request: bytes, reply: bytes, time: float, *, needs_request: bool, needs_reply: bool
    ) -> None:
        """Note a call. The last two arguments say which of its frames a replay cannot do without."""
        is_essential = needs_request or needs_reply
        arguments = result = ""
        if is_essential or self._optional_words < MAX_OPTIONAL_WORDS:
            arguments, result = in_words(request, reply)
        if not is_essential:
            self._optional_words += len(arguments) + len(result)
        frames = self._keep(request, needs_request), self._keep(reply, needs_reply)
        self.turn.append(Exchange(name, arguments, result, time, checksum(request), *frames, is_essential))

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


def in_words(request: bytes, reply: bytes) -> tuple[str, str]:
    """Describe a call's arguments and its result, from their frames."""
    call, unpacker = messages.decode_from_sandbox(request)
    assert isinstance(call, messages.Call)
    arguments = [_words(unpacker.unpack(value)) for value in call.args]
    arguments += [f"{name}={_words(unpacker.unpack(value))}" for name, value in call.kwargs.items()]
    answer, unpacker = messages.decode_from_host(reply)
    if isinstance(answer, messages.Returned):
        result = _words(unpacker.unpack(answer.value))
    else:
        result = f"ValueError: {getattr(answer, 'message', '')}"
    return ", ".join(arguments)[:WORDS_LENGTH], result[:WORDS_LENGTH]


def _unpacked(data: bytes) -> bytes:
    return bytes(isal_zlib.decompress(data, wbits=GZIP_FRAMING)) if data else b""


def _words(value: object) -> str:
    is_results = isinstance(value, list) and value and isinstance(value[0], Record)
    return repr(value) if is_results or isinstance(value, Record) else brief(value)
