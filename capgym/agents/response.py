"""This module defines a model's reply (a chat completion), and builds one from the JSON that a server sends.

A server sends either one JSON object with the whole reply, or a stream of objects that each add a piece to it (a
delta). Servers that call themselves OpenAI-compatible differ in many details, and all their known forms are accepted.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from capgym.agents.server_errors import NO_STATUS, ServerError, TransientError
from capgym.records.agent import Usage

SERVER_FAILURE_REASONS = re.compile(
    "^(error|abort|cancel|timeout|insufficient_system_resource|network_error|server_error)"
)
"""This matches the values of "finish_reason" that mean that the server failed."""
CUT_OFF_REASONS = re.compile(
    "length|max_|limit|context|incomplete|repetition|filter|safety|sensitive|recitation|refusal|prohibited|block"
)
"""This matches the values of "finish_reason" that mean that the model was stopped before it had finished."""
MAX_NAME_LENGTH = 200
"""The id of a reply and the name of its model go into the record, so they are cut to this many characters."""
_MALFORMED_JSON_ERRORS = (ValueError, OverflowError, LookupError, TypeError, AttributeError, RecursionError)
"""Reading text that is not JSON, or JSON of an unexpected shape, raises one of these."""


@dataclass(frozen=True)
class ParsedToolCall:
    """This is a model's call of a tool, which the server has parsed out of the reply's text.

    Attributes:
        id: The server's identifier for the call, or "" if it gave none.
        name: The tool's name.
        arguments: The arguments as text, which should be a JSON object.
        extra_content: Gemini signs its calls here, and wants the signature back.
    """

    id: str
    name: str
    arguments: str
    extra_content: Any = None


@dataclass(frozen=True)
class Completion:
    """This is a model's reply to one request.

    Attributes:
        content: The reply's text.
        reasoning: The model's reasoning, if the server sent it apart from the text.
        refusal: The words with which the model declined to answer, if it did.
        tool_calls: The calls of tools that the server has parsed.
        cut_off: Whether the model was stopped before it had finished.
        usage: The server's count of the tokens, if it gave one.
        id: The server's identifier for the reply.
        model: The name of the model that answered, as the server gives it.
        is_from_ollama: Whether the server is Ollama, which silently truncates long conversations.
        reasoning_field: The name of the message's field in which the reasoning came.
        seconds: For how long the model wrote, if the reply was streamed.
    """

    content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: tuple[ParsedToolCall, ...] = ()
    cut_off: bool = False
    usage: Usage | None = None
    id: str | None = None
    model: str | None = None
    is_from_ollama: bool = False
    reasoning_field: str | None = None
    seconds: float = 0.0


@dataclass
class _PartialToolCall:
    """This is a tool call whose pieces are still arriving. `index` is the number that the server gives its pieces."""

    index: int | None
    id: Any = ""
    name: str = ""
    argument_pieces: list[str] = field(default_factory=list)
    extra_content: Any = None


class CompletionBuilder:
    """This gathers the JSON objects of one response into a `Completion`.

    Attributes:
        finish_reason: Why the reply ended, in lower case, or "" while it has not.
        output_length: Roughly how many characters the model has written so far. It grows with any sign of output.
    """

    def __init__(self) -> None:
        self.finish_reason = ""
        self.output_length = 0
        self._content_pieces: list[str] = []
        self._reasoning_pieces: list[str] = []
        self._refusal_pieces: list[str] = []
        self._tool_calls: list[_PartialToolCall] = []
        self._usage: Usage | None = None
        self._id: str | None = None
        self._model: str | None = None
        self._is_from_ollama = False
        self._reasoning_field: str | None = None

    def add_json(self, text: str, *, is_whole: bool) -> None:
        """Add one JSON object, which is either the whole response or one event of a stream.

        Raises:
            ServerError: The object reports an error, or its finish reason says that the server failed.
            TransientError: The text is not a chat completion at all.
        """
        try:
            data = json.loads(text)
            _raise_reported_error(data, text)
            self._add_metadata(data)
            choices = data.get("choices") or []
            if is_whole:
                # A whole response is malformed if it has no choice, but an event of a stream may have none.
                choices = [choices[0]]
            for choice in choices:
                # If the server samples several replies, only the first is used.
                if not choice.get("index"):
                    self._add_choice(choice, is_whole)
        except _MALFORMED_JSON_ERRORS:
            raise TransientError(f"the answer is no chat completion: {text[:200]!r}") from None

    def mark_cut_off(self) -> None:
        """End the reply with the finish reason of one that has reached its limit of tokens."""
        self.finish_reason = "length"

    def build(self, seconds: float) -> Completion:
        """Return the reply as it stands, which the model took so many `seconds` to write."""
        tool_calls = tuple(
            ParsedToolCall(str(call.id), call.name, _join_pieces(call.argument_pieces), call.extra_content)
            for call in self._tool_calls
        )
        return Completion(
            content=_join_pieces(self._content_pieces) or None,
            reasoning=_join_pieces(self._reasoning_pieces) or None,
            refusal=_join_pieces(self._refusal_pieces) or None,
            tool_calls=tool_calls,
            cut_off=bool(CUT_OFF_REASONS.search(self.finish_reason)),
            usage=self._usage,
            id=self._id,
            model=self._model,
            is_from_ollama=self._is_from_ollama,
            reasoning_field=self._reasoning_field,
            seconds=seconds,
        )

    def _add_metadata(self, data: dict[str, Any]) -> None:
        """Keep whichever of the reply's id, its model's name and its count of tokens this object has."""
        self._id = _recordable_name(data.get("id")) or self._id
        self._model = _recordable_name(data.get("model")) or self._model
        if data.get("system_fingerprint") == "fp_ollama":
            self._is_from_ollama = True
        counts = data.get("usage") or {}
        input_tokens = int(counts.get("prompt_tokens") or 0)
        output_tokens = int(counts.get("completion_tokens") or 0)
        total_tokens = int(counts.get("total_tokens") or 0)
        # Some servers count reasoning only in the total.
        usage = Usage(max(input_tokens, 0), max(output_tokens, total_tokens - input_tokens, 0))
        if usage != Usage(0, 0):
            self._usage = usage

    def _add_choice(self, choice: dict[str, Any], is_whole: bool) -> None:
        """Add one entry of "choices", which has a message or a piece of one, and perhaps the reason why it ended."""
        reason = str(choice.get("finish_reason") or "").lower()
        message = choice.get("delta") or choice.get("message")
        # A whole reply may lack its message only if something, such as a filter, has stopped it.
        if is_whole and message is None and not reason:
            raise KeyError("message")
        self._add_message(message or {}, is_whole)
        if choice.get("error") or SERVER_FAILURE_REASONS.search(reason):
            details = {name: choice.get(name) for name in ("error", "finish_reason", "native_finish_reason")}
            raise ServerError(_status_of(choice.get("error")), json.dumps(details))
        self.finish_reason = reason or self.finish_reason

    def _add_message(self, message: dict[str, Any], is_whole: bool) -> None:
        self._add_reasoning(message)
        self._add_text(self._content_pieces, message.get("content"))
        self._add_text(self._refusal_pieces, message.get("refusal"))
        call_pieces = message.get("tool_calls") or []
        if not call_pieces and message.get("function_call"):
            # This is the API's older form, which has a single call.
            call_pieces = [{"function": message["function_call"]}]
        for position, piece in enumerate(call_pieces):
            index = position if is_whole else piece.get("index")
            self._add_tool_call_piece(piece, index)

    def _add_reasoning(self, message: dict[str, Any]) -> None:
        for field_name in ("reasoning_content", "reasoning"):
            if message.get(field_name):
                self._reasoning_field = field_name
                self._add_text(self._reasoning_pieces, message[field_name])
                return
        # OpenRouter may send the reasoning only in this form. It is not kept, but shows that the model is not silent.
        self.output_length += len(message.get("reasoning_details") or ())

    def _add_text(self, pieces: list[str], text: Any) -> None:
        """Add text to `pieces`. Some servers send a list of typed parts instead, and each goes where its type says."""
        if isinstance(text, str):
            pieces.append(text)
            self.output_length += len(text)
        elif isinstance(text, list):
            pieces_by_type = {"text": pieces, "refusal": self._refusal_pieces, "thinking": self._reasoning_pieces}
            for part in text:
                part_type = part.get("type")
                if part_type in pieces_by_type:
                    self._add_text(pieces_by_type[part_type], part.get(part_type))

    def _add_tool_call_piece(self, piece: dict[str, Any], index: int | None) -> None:
        """Add a piece to the latest tool call with this index, or begin a new call with it."""
        function = piece.get("function") or {}
        call = next((call for call in reversed(self._tool_calls) if call.index == index), None)
        if call is None or _begins_another_call(piece, call):
            call = _PartialToolCall(index)
            self._tool_calls.append(call)
        call.id = piece.get("id") or call.id
        call.name = str(function.get("name") or call.name)
        call.extra_content = piece.get("extra_content") or call.extra_content
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call.argument_pieces.append(arguments)
        # Even a piece with no arguments counts as output.
        self.output_length += len(arguments) + 1


def _begins_another_call(piece: dict[str, Any], call: _PartialToolCall) -> bool:
    """Return whether a piece begins a new tool call, although it has the same index as `call`.

    Some servers give all calls one index, and others repeat the tool's name in every piece of one call.
    """
    function = piece.get("function") or {}
    if not (function.get("name") and call.name):
        return False
    if piece.get("id") and call.id:
        return bool(piece["id"] != call.id)
    # With no ids to go by, it is a new call if the arguments so far close a JSON object and these open one.
    # The two closing characters may have come in separate pieces.
    earlier_arguments = "".join(call.argument_pieces[-2:]).rstrip()
    new_arguments = str(function.get("arguments") or "{").lstrip()
    return earlier_arguments.endswith('"}') and new_arguments.startswith("{")


def _raise_reported_error(data: Any, text: str) -> None:
    """Raise ServerError if the JSON `data`, which was parsed from `text`, reports an error."""
    # Gemini puts its error in a list.
    if isinstance(data, list):
        data = data[0]
    if data.get("error"):
        raise ServerError(_status_of(data["error"]), text)
    # Older releases of vLLM mark the whole object as an error.
    if data.get("object") == "error":
        raise ServerError(_status_of(data), text)


def _status_of(error: Any) -> int:
    """Return the HTTP error status that an error inside a response names, or NO_STATUS."""
    if not isinstance(error, dict):
        return NO_STATUS
    code = str(error.get("code") or error.get("status"))
    if code.isdecimal() and 400 <= int(code) < 600:
        return int(code)
    return NO_STATUS


def _recordable_name(value: object) -> str:
    """Return an id or a model's name as the record can hold it, or "" if it is not text."""
    if not isinstance(value, str):
        return ""
    return _join_pieces([value[:MAX_NAME_LENGTH]])


def _join_pieces(pieces: list[str]) -> str:
    """Join pieces into text that UTF-8 can hold. JSON can split a surrogate pair over two, or carry one half alone."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
