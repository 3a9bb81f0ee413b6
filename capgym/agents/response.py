"""Reading a server's response into one reply, whether it is streamed or comes whole.

Streaming is what tells a model that runs on, whose turn is lost, from a server that is silent, which is asked again.
"""

import itertools
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from capgym.agents.replies import MAX_REPLY
from capgym.agents.server_errors import UNSTATED, PassingError, ServerError
from capgym.records.agent import Usage

MAX_PIECE_BYTES = 16 << 20
"""Of a response that comes whole, or of a stream between two pieces of the model's output."""
SERVER_FAILURES = re.compile("^(error|abort|cancel|timeout|insufficient_system_resource|network_error|server_error)")
"""The reasons for the end of a reply that are the server's own fault."""
CUT_OFF_REASONS = re.compile(
    "length|max_|limit|context|incomplete|repetition|filter|safety|sensitive|recitation|refusal|prohibited|block"
)
"""The reasons that mean that the model had not finished."""
_MALFORMED = (ValueError, OverflowError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    extra_content: Any = None
    """Gemini signs its calls here, and wants the signature back."""


@dataclass(frozen=True)
class Completion:
    """A model's reply."""

    content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    usage: Usage | None = None
    id: str | None = None
    model: str | None = None
    """The name of the model that answered, as the server gives it."""
    is_from_ollama: bool = False
    reasoning_field: str | None = None
    """The field of the message in which the reasoning came."""
    seconds: float = 0.0
    """For how long the model wrote, if the reply was streamed."""


def read_response(chunks: Iterator[bytes], timeout: float) -> Completion:
    """Read a response's body. It raises ServerError for an error inside it, and PassingError if it is no reply."""
    reader = _Reader(timeout)
    try:
        reader.read(chunks)
    except ServerError as error:
        ran_into_a_limit = reader.length > 0 and (error.is_too_long or error.is_moderation)
        if not (error.is_bad_output or ran_into_a_limit):
            raise
        reader.finish_reason = "length"
    except PassingError:
        # The reply is whole, and only the usage that follows it was lost.
        if not reader.finish_reason:
            raise
    return reader.completion()


@dataclass
class _Reader:
    """Gathers the pieces of one reply."""

    timeout: float
    finish_reason: str = ""
    length: int = 0
    """Characters of the model's output so far."""
    _texts: dict[str, list[str]] = field(default_factory=lambda: {"content": [], "reasoning": [], "refusal": []})
    _calls: list[dict[str, Any]] = field(default_factory=list)
    _facts: dict[str, Any] = field(default_factory=dict)
    """The other fields of the Completion."""
    _heard_at: float = field(default_factory=time.monotonic)
    _bytes_since_output: int = 0
    _writing_seconds: float = 0.0

    def read(self, chunks: Iterator[bytes]) -> None:
        chunks = self._watched(chunks)
        first = next((chunk for chunk in chunks if chunk.strip()), b"").lstrip()
        chunks = itertools.chain([first], chunks)
        if first.startswith((b"{", b"[")):
            self._read_whole(chunks)
        else:
            self._read_stream(chunks, first)

    def completion(self) -> Completion:
        content, reasoning, refusal = (_joined(parts) or None for parts in self._texts.values())
        calls = tuple(
            ToolCall(str(call["id"]), call["name"], _joined(call["arguments"]), call["extra_content"])
            for call in self._calls
        )
        cut_off = bool(CUT_OFF_REASONS.search(self.finish_reason))
        return Completion(content, reasoning, refusal, calls, cut_off, seconds=self._writing_seconds, **self._facts)

    def _watched(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass the chunks on while the model is heard from. Blanks and comments that keep a connection open are not."""
        while True:
            try:
                chunk = next(chunks, None)
            except Exception as error:
                raise PassingError(f"{type(error).__name__}: {error}") from None
            if chunk is None:
                return
            self._bytes_since_output += len(chunk)
            yield chunk
            if self._bytes_since_output and time.monotonic() - self._heard_at > self.timeout:
                raise PassingError(f"Timeout: the model was silent for {self.timeout:g} s")

    def _read_whole(self, chunks: Iterator[bytes]) -> None:
        body = bytearray()
        for chunk in chunks:
            body += chunk
            self._heard_at = time.monotonic() if chunk.strip() else self._heard_at
            if len(body) > MAX_PIECE_BYTES:
                self.finish_reason = "length"
                return
        self._take(body.decode(errors="replace"), is_whole=True)

    def _read_stream(self, chunks: Iterator[bytes], first: bytes) -> None:
        for line in self._lines(chunks):
            kind, _, data = line.decode(errors="replace").strip().partition(":")
            if kind == "error":
                raise ServerError(UNSTATED, data)
            if kind != "data" or not data.strip():
                continue
            if data.strip() == "[DONE]":
                if self.length or self.finish_reason:
                    return
                break
            self._take(data, is_whole=False)
            if not self.finish_reason and (self._writing_seconds > self.timeout or self.length > MAX_REPLY):
                self.finish_reason = "length"
                return
        if not self.finish_reason:
            raise PassingError(f"the answer is no whole chat completion: {first[:200].decode(errors='replace')!r}")

    def _lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        rest = b""
        for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines
            if self._bytes_since_output > MAX_PIECE_BYTES:
                self.finish_reason = "length"
                return
        yield rest

    def _take(self, text: str, is_whole: bool) -> None:
        """Add one JSON object, which is a whole response or one event of a stream."""
        length_before = self.length
        try:
            data = json.loads(text)
            _raise_any_error(data, text)
            self._take_facts(data)
            choices = [data["choices"][0]] if is_whole else data.get("choices") or []
            for choice in choices:
                if not choice.get("index"):
                    self._take_choice(choice, is_whole)
        except _MALFORMED:
            raise PassingError(f"the answer is no chat completion: {text[:200]!r}") from None
        if self.length > length_before:
            now = time.monotonic()
            if length_before:
                # One long stall is the server's or this machine's doing, so it cannot use up the model's time alone.
                self._writing_seconds += min(now - self._heard_at, self.timeout / 2)
            self._heard_at, self._bytes_since_output = now, 0

    def _take_facts(self, data: dict[str, Any]) -> None:
        for name in ("id", "model"):
            if isinstance(data.get(name), str) and data[name]:
                self._facts[name] = _joined([data[name][:200]])
        if data.get("system_fingerprint") == "fp_ollama":
            self._facts["is_from_ollama"] = True
        counts = data.get("usage") or {}
        read, written, total = (int(counts.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total"))
        # Some servers count thinking only in the total.
        usage = Usage(max(read, 0), max(written, total - read, 0))
        if usage != Usage(0, 0):
            self._facts["usage"] = usage

    def _take_choice(self, choice: dict[str, Any], is_whole: bool) -> None:
        reason = str(choice.get("finish_reason") or "").lower()
        message = choice.get("delta") or choice.get("message")
        # A reply that a filter has stopped may have no message.
        if is_whole and message is None and not reason:
            raise KeyError("message")
        self._take_message(message or {}, is_whole)
        if choice.get("error") or SERVER_FAILURES.search(reason):
            details = {name: choice.get(name) for name in ("error", "finish_reason", "native_finish_reason")}
            raise ServerError(_status_of(choice.get("error")), json.dumps(details))
        self.finish_reason = reason or self.finish_reason

    def _take_message(self, message: dict[str, Any], is_whole: bool) -> None:
        for name in ("reasoning_content", "reasoning"):
            if message.get(name):
                self._facts["reasoning_field"] = name
                self._add_text("reasoning", message[name])
                break
        else:
            # OpenRouter may send the reasoning only in this form, and the model is not silent meanwhile.
            self.length += len(message.get("reasoning_details") or ())
        self._add_text("content", message.get("content"))
        self._add_text("refusal", message.get("refusal"))
        older_form = [{"function": message["function_call"]}] if message.get("function_call") else []
        for place, piece in enumerate(message.get("tool_calls") or older_form):
            self._add_tool_call(piece, place if is_whole else piece.get("index"))

    def _add_text(self, kind: str, text: Any) -> None:
        """Add text, or a list of typed parts, as some servers send."""
        if isinstance(text, str):
            self._texts[kind].append(text)
            self.length += len(text)
        elif isinstance(text, list):
            for part in text:
                part_type = part.get("type")
                own_kind = {"text": kind, "refusal": "refusal", "thinking": "reasoning"}.get(part_type)
                if own_kind:
                    self._add_text(own_kind, part.get(part_type))

    def _add_tool_call(self, piece: dict[str, Any], index: int | None) -> None:
        function = piece.get("function") or {}
        call = next((each for each in reversed(self._calls) if each["index"] == index), None)
        if call is None or (function.get("name") and call["name"] and _is_another_call(call, piece)):
            call = {"index": index, "id": "", "name": "", "arguments": [], "extra_content": None}
            self._calls.append(call)
        call["id"] = piece.get("id") or call["id"]
        call["name"] = str(function.get("name") or call["name"])
        call["extra_content"] = piece.get("extra_content") or call["extra_content"]
        arguments = function.get("arguments") or ""
        call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.length += len(call["arguments"][-1]) + 1


def _is_another_call(call: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Whether a piece that names a tool begins a call. Some servers repeat the name, or give all calls one index."""
    if piece.get("id") and call["id"]:
        return bool(piece["id"] != call["id"])
    so_far = "".join(call["arguments"][-2:]).rstrip()
    return so_far.endswith('"}') and str(piece["function"].get("arguments") or "{").lstrip().startswith("{")


def _raise_any_error(data: Any, text: str) -> None:
    """Gemini puts its error in a list, and older releases of vLLM mark the whole object as one."""
    first = data[0] if isinstance(data, list) else data
    if first.get("error"):
        raise ServerError(_status_of(first["error"]), text)
    if first.get("object") == "error":
        raise ServerError(_status_of(first), text)


def _status_of(error: Any) -> int:
    """The HTTP status that an error inside a response names."""
    code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
    return int(code) if code.isdecimal() and 400 <= int(code) < 600 else UNSTATED


def _joined(parts: list[str]) -> str:
    """JSON can carry the halves of a surrogate pair in two pieces, or one half alone, which UTF-8 cannot hold."""
    return "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
