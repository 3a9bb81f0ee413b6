"""This module defines the client that gets one reply (a chat completion) from an OpenAI-compatible server.

The client retries transient failures with exponential backoff, does without optional request fields that the server
turns out not to support, and checks that the same model keeps answering. What it does is noted on the running
episode's meter, which is the account of calls that goes into the episode's record.
"""

import os
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from capgym.agents.messages import Message, picture_urls, text_of
from capgym.agents.meter import running_meter
from capgym.agents.model import OPENAI_KEY_VARIABLE, Model
from capgym.agents.response import Completion
from capgym.agents.response_reader import read_response
from capgym.agents.server_errors import ServerError, TransientError, classify_error
from capgym.errors import ModelError, ModelSetupError
from capgym.records.agent import SideCall, Usage

FIRST_PAUSE = 0.5
"""The first retry comes after about this many seconds, and the pause doubles with each further one."""
LONGEST_PAUSE = 60.0
"""No pause between tries is longer than this many seconds, unless the server asks for more."""
MAX_DOUBLINGS = 10
"""The doubling stops here. The pause has reached `LONGEST_PAUSE` by then, and could otherwise overflow a float."""
PAUSE_JITTER = 0.25
"""Each pause varies at random by this fraction, so that many episodes do not all come back at once."""
CHARACTERS_PER_TOKEN = 4
"""This is used to estimate the tokens of a reply that was cut off before its server had counted them."""
UNSUPPORTED_FIELD_STATUSES = (400, 422, 501)
"""Servers refuse a request field that they do not support with one of these HTTP statuses."""

_MENTIONS_STREAMING = re.compile(r"\bstream(ing)?\b", re.IGNORECASE)
_SAYS_UNSUPPORTED = re.compile(
    r"unsupported|not (currently |yet )?(support|allowed|permitted|implemented)|verified", re.IGNORECASE
)
_urls_that_answered: set[str] = set()
"""These servers have answered this process. One that later refuses a connection may only be restarting."""


class ChatClient:
    """This is a connection to one model. Making one raises ModelSetupError if the API key is missing or malformed.

    Args:
        model: The model and its server.
        sleep: The function that waits between tries, given the seconds.
        role: None for the model that writes the robot's code. For any other, this says why it is called, such as
            "grounder" for one that points at objects. The meter then lists each call's tokens as a side call.
    """

    def __init__(self, model: Model, sleep: Callable[[float], None] = time.sleep, *, role: str | None = None) -> None:
        import openai

        self._model = model
        self._sleep = sleep
        self._role = role
        if model.is_at_openai and not model.key:
            raise ModelSetupError(f"Set {model.key_source} to your key, or name another server with --base-url.")
        if not (model.key.isascii() and model.key.isprintable()):
            raise ModelSetupError(f"The key in {model.key_source} has characters that no key has.")
        # The library insists on a key even for a server that needs none. Its retries are off, since this class has its
        # own.
        self._client = openai.OpenAI(
            base_url=model.url, api_key=model.key or "none", timeout=model.timeout, max_retries=0
        )
        self._path = "/chat/completions"
        if model.query:
            self._path += f"?{urlencode(model.query)}"
        self._headers = _header_overrides(model)
        # These three change if the server refuses them.
        self._asks_for_stream = True
        self._asks_for_stream_usage = True
        self._token_limit_field = "max_tokens"

    def complete(
        self, messages: list[Message], *, tools: Sequence[Mapping[str, Any]] = (), max_tokens: int | None = None
    ) -> Completion:
        """Return the model's reply to the messages. One that the server could not pass on comes back as cut off.

        Args:
            messages: The conversation.
            tools: The schemas of the tools that the model is offered.
            max_tokens: A limit on the length of this one reply, in place of the model's setting.

        Raises:
            ModelError: The server kept failing through all the retries.
            ModelSetupError: The server cannot be used as it is configured. The subclass RequestRefusedError means that
                it refused this request, and may take another, such as a shorter one.
        """
        request_fields: dict[str, Any] = {}
        if tools:
            request_fields["tools"] = tools
        if max_tokens is not None:
            request_fields[self._token_limit_field] = max_tokens
        completion = self._request_with_retries(messages, request_fields)
        self._check_answering_model(completion)
        meter = running_meter()
        meter.longest_reply_seconds = max(meter.longest_reply_seconds, completion.seconds)
        if self._role:
            meter.side_calls.append(SideCall(self._role, self._model.name, usage_of(completion, messages)))
        return completion

    def _request_with_retries(self, messages: list[Message], request_fields: dict[str, Any]) -> Completion:
        """Send the request again after each transient failure, as often as the model's `retries` allows."""
        model = self._model
        retry_count = 0
        while True:
            try:
                return self._request(messages, request_fields)
            except TransientError as failure:
                if retry_count == model.retries:
                    cause = model.redact(str(failure))
                    raise ModelError(f"{model.public_url} failed {retry_count + 1} times; last: {cause}") from None
                running_meter().retries += 1
                self._sleep(max(_backoff_seconds(retry_count), failure.retry_after))
            retry_count += 1

    def _request(self, messages: list[Message], request_fields: dict[str, Any]) -> Completion:
        """Make one try, which is repeated at once if the server only objects to a field that is not needed."""
        try:
            return self._send(self._request_body(messages, request_fields))
        except ServerError as error:
            if error.is_bad_output:
                # The model is to blame, so this costs it the turn, as any unfinished reply does.
                return Completion(cut_off=True)
            if self._give_up_refused_field(error):
                return self._request(messages, request_fields)
            raise classify_error(error, self._model, len(picture_urls(messages))) from None

    def _request_body(self, messages: list[Message], request_fields: dict[str, Any]) -> dict[str, Any]:
        """Return the request's JSON. The model's `extra` overrides its settings, and `request_fields` override both."""
        model = self._model
        body: dict[str, Any] = {"model": model.name, "messages": messages}
        if self._asks_for_stream:
            body["stream"] = True
        if self._asks_for_stream_usage:
            body["stream_options"] = {"include_usage": True}
        if model.temperature is not None:
            body["temperature"] = model.temperature
        if model.max_tokens is not None:
            body[self._token_limit_field] = model.max_tokens
        if model.reasoning_effort is not None:
            body["reasoning_effort"] = model.reasoning_effort
        body.update(model.extra)
        body.update(request_fields)
        return body

    def _send(self, body: dict[str, Any]) -> Completion:
        """Post the request, and read the raw response, since many servers stray from what OpenAI's parser expects."""
        import openai

        try:
            stream = self._client.post(
                self._path,
                cast_to=object,
                body=body,
                options={"headers": self._headers},
                stream=True,
                stream_cls=openai.Stream[object],
            )
        except openai.APIConnectionError as error:
            raise self._connection_error(error) from None
        except openai.APIStatusError as error:
            _urls_that_answered.add(self._model.url)
            raise ServerError(error.status_code, error.response.text, dict(error.response.headers)) from None
        _urls_that_answered.add(self._model.url)
        with stream:
            return read_response(stream.response.iter_bytes(), self._model.timeout)

    def _give_up_refused_field(self, error: ServerError) -> bool:
        """Drop or rename, for good, an optional field that the server has refused. Return whether there was one."""
        if error.status not in UNSUPPORTED_FIELD_STATUSES or error.is_too_long:
            return False
        # OpenAI's reasoning models insist on the newer name, which several other servers ignore.
        sends_max_tokens = self._token_limit_field == "max_tokens" and self._model.max_tokens
        if sends_max_tokens and "max_completion_tokens" in error.text:
            self._token_limit_field = "max_completion_tokens"
            return True
        if self._asks_for_stream_usage and "stream_options" in error.text:
            self._asks_for_stream_usage = False
            return True
        refuses_streaming = _MENTIONS_STREAMING.search(error.cause_text) and _SAYS_UNSUPPORTED.search(error.cause_text)
        if self._asks_for_stream and refuses_streaming:
            self._asks_for_stream = False
            self._asks_for_stream_usage = False
            return True
        return False

    def _connection_error(self, error: BaseException) -> Exception:
        """Return the exception for a failed connection. That is transient, unless the address seems to be wrong."""
        cause = _root_cause(error)
        text = self._model.redact(f"{type(cause).__name__}: {cause}")
        is_unreachable = isinstance(cause, ConnectionRefusedError | socket.gaierror | ssl.SSLError)
        if is_unreachable and self._model.url not in _urls_that_answered:
            return ModelSetupError(f"Cannot connect to {self._model.public_url} ({text}). Is the server running there?")
        return TransientError(text)

    def _check_answering_model(self, completion: Completion) -> None:
        """Note which model answered, and raise ModelSetupError if another one did before.

        A gateway may fall back on another model, whose answers must not be scored with the first one's.
        """
        if completion.model is None:
            return
        model = self._model
        requested = model.name
        if self._role:
            requested = f"the {self._role} {model.name} at {model.public_url}"
        answering = model.redact_reply(completion.model)
        meter = running_meter()
        # `expected` has the names from the run's earlier episodes, and `answered_by` those from this one.
        check_same_models(meter.expected | meter.answered_by, {requested: answering})
        meter.answered_by[requested] = answering


def check_same_models(earlier: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Raise ModelSetupError if a server has answered for one model under two names.

    Both arguments map each model that was requested to the name under which its server answered.
    """
    for requested, name in now.items():
        first_name = earlier.get(requested, name)
        if first_name != name:
            raise ModelSetupError(
                f'The server answered for {requested} with "{name}", and earlier with "{first_name}". Two models are '
                f'not scored as one. Go on when it serves "{first_name}" again, or start a run in another folder.'
            )


def usage_of(completion: Completion, messages: list[Message]) -> Usage | None:
    """Return the server's count of a call's tokens, or an estimate if the reply was cut off before the count came."""
    if completion.usage or not completion.cut_off:
        return completion.usage
    # The estimate leaves out the tokens of pictures.
    input_length = sum(len(text_of(message)) for message in messages)
    output_length = len(completion.content or "") + len(completion.reasoning or "")
    output_length += sum(len(call.arguments) for call in completion.tool_calls)
    return Usage(input_length // CHARACTERS_PER_TOKEN, output_length // CHARACTERS_PER_TOKEN)


def _backoff_seconds(retry_count: int) -> float:
    """Return how long to pause before the next try, after so many earlier retries."""
    jitter = random.SystemRandom().uniform(1 - PAUSE_JITTER, 1 + PAUSE_JITTER)
    growth: int = 2 ** min(retry_count, MAX_DOUBLINGS)
    return min(FIRST_PAUSE * growth * jitter, LONGEST_PAUSE)


def _root_cause(error: BaseException) -> BaseException:
    """Return the first exception in the chain that led to this one."""
    while True:
        earlier = error.__cause__ or error.__context__
        if not earlier:
            return error
        error = earlier


def _header_overrides(model: Model) -> dict[str, Any]:
    """Withhold the headers that OpenAI's library takes from the environment, unless they are meant for this server.

    The result is the headers to override in each request. It is empty if there is nothing to withhold.
    """
    import openai

    if model.is_at_default_server or model.key_variable == OPENAI_KEY_VARIABLE:
        return {}
    withheld_names = ["OpenAI-Organization", "OpenAI-Project"]
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
        name = line.partition(":")[0].strip()
        if name and name.lower() != "authorization":
            withheld_names.append(name)
    headers: dict[str, Any] = {name: openai.Omit() for name in withheld_names}
    # `OPENAI_CUSTOM_HEADERS` may set this header too, so it is replaced with the key that is meant for this server.
    headers["Authorization"] = f"Bearer {model.key or 'none'}"
    return headers
