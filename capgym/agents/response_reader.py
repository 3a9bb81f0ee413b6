"""This module reads the body of a model server's HTTP response, within limits on its time and its size.

The body is either one JSON object, or a stream of server-sent events: lines of the form "data: {JSON}", which end with
"data: [DONE]". Streaming is what tells two kinds of slowness apart. If the model keeps streaming past the timeout, its
reply is cut off, and it loses that turn at the robot, since no code runs from such a reply. If the server is silent for
that long, TransientError tells the caller to send the request again. A body that comes whole is timed only for silence.
"""

import itertools
import time
from collections.abc import Iterator

from capgym.agents.replies import MAX_REPLY_LENGTH
from capgym.agents.response import Completion, CompletionBuilder
from capgym.agents.server_errors import NO_STATUS, ServerError, TransientError

MAX_BUFFERED_BYTES = 16 << 20
"""A response that comes whole may have this many bytes, and so may a stream between two pieces of model output."""


def read_response(chunks: Iterator[bytes], timeout: float) -> Completion:
    """Read a response's body into the model's reply.

    Args:
        chunks: The body's bytes, as they arrive. The clock is checked only when one does, so the caller must give the
            connection a read timeout.
        timeout: The seconds for which the server may be silent, and also for which the model may keep streaming.

    Raises:
        ServerError: The body reports an error. One that the model's output caused gives a cut-off reply instead.
        TransientError: The body is not a reply, or it stalled or broke off.
    """
    builder = CompletionBuilder()
    reader = _BodyReader(builder, timeout)
    try:
        reader.read(chunks)
    except ServerError as error:
        # An error that the model's output has caused costs it the turn, as any unfinished reply does.
        has_hit_a_limit = builder.output_length > 0 and (error.is_too_long or error.is_moderation)
        if not (error.is_bad_output or has_hit_a_limit):
            raise
        builder.mark_cut_off()
    except TransientError:
        # With a finish reason, the reply is whole, and only the count of tokens that follows it was lost.
        if not builder.finish_reason:
            raise
    return builder.build(reader.writing_seconds)


class _BodyReader:
    """This splits a body into JSON objects for a builder, and keeps track of the time and the bytes between them.

    Attributes:
        writing_seconds: For how long the model has written since its first output. It is 0 for a whole body.
    """

    def __init__(self, builder: CompletionBuilder, timeout: float) -> None:
        self.writing_seconds = 0.0
        self._builder = builder
        self._timeout = timeout
        self._last_output_time = time.monotonic()
        self._bytes_since_output = 0

    def read(self, chunks: Iterator[bytes]) -> None:
        """Read the body, whose first character tells whether it is whole JSON or a stream of events."""
        chunks = self._with_silence_timeout(chunks)
        first_chunk = next((chunk for chunk in chunks if chunk.strip()), b"").lstrip()
        chunks = itertools.chain([first_chunk], chunks)
        if first_chunk.startswith((b"{", b"[")):
            self._read_whole(chunks)
        else:
            self._read_stream(chunks, first_chunk)

    def _with_silence_timeout(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the chunks, and raise TransientError if the connection fails or the model is silent for too long.

        The blanks and comments with which a server keeps a connection open count as silence.
        """
        while True:
            try:
                chunk = next(chunks, None)
            except Exception as error:
                # The HTTP library has many classes of error for a broken connection.
                raise TransientError(f"{type(error).__name__}: {error}") from None
            if chunk is None:
                return
            self._bytes_since_output += len(chunk)
            yield chunk
            # By now the chunk has been read, which has reset the count of bytes if it held any output.
            if self._bytes_since_output and time.monotonic() - self._last_output_time > self._timeout:
                raise TransientError(f"Timeout: the model was silent for {self._timeout:g} s")

    def _read_whole(self, chunks: Iterator[bytes]) -> None:
        body = bytearray()
        for chunk in chunks:
            body += chunk
            if chunk.strip():
                self._last_output_time = time.monotonic()
            if len(body) > MAX_BUFFERED_BYTES:
                self._builder.mark_cut_off()
                return
        self._add_json(body.decode(errors="replace"), is_whole=True)

    def _read_stream(self, chunks: Iterator[bytes], first_chunk: bytes) -> None:
        """Read events until the reply ends or runs over a limit. `first_chunk` is quoted if there is no reply."""
        builder = self._builder
        for line in self._lines(chunks):
            event_field, _, data = line.decode(errors="replace").strip().partition(":")
            if event_field == "error":
                raise ServerError(NO_STATUS, data)
            if event_field != "data" or not data.strip():
                continue
            if data.strip() == "[DONE]":
                if builder.output_length or builder.finish_reason:
                    return
                break
            self._add_json(data, is_whole=False)
            is_over_limit = self.writing_seconds > self._timeout or builder.output_length > MAX_REPLY_LENGTH
            if is_over_limit and not builder.finish_reason:
                builder.mark_cut_off()
                return
        # `mark_cut_off` sets a finish reason too, so a stream that `_lines` has cut off does not raise here.
        if not builder.finish_reason:
            quote = first_chunk[:200].decode(errors="replace")
            raise TransientError(f"the answer is no whole chat completion: {quote!r}")

    def _lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the stream's lines, and cut the reply off if too many bytes come with no output in them."""
        unfinished_line = b""
        for chunk in chunks:
            *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
            yield from lines
            if self._bytes_since_output > MAX_BUFFERED_BYTES:
                self._builder.mark_cut_off()
                return
        yield unfinished_line

    def _add_json(self, text: str, *, is_whole: bool) -> None:
        """Pass one JSON object to the builder, and note the time if it held any of the model's output."""
        length_before = self._builder.output_length
        self._builder.add_json(text, is_whole=is_whole)
        if self._builder.output_length == length_before:
            return
        now = time.monotonic()
        if length_before:
            # A long stall is the server's or this machine's doing. So one gap counts as half the timeout at most, and
            # cannot use up the model's time alone.
            self.writing_seconds += min(now - self._last_output_time, self._timeout / 2)
        self._last_output_time = now
        self._bytes_since_output = 0
