"""Asking a model's server for one reply, and asking again while the failure is the server's."""

import itertools
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

from capgym.agents.messages import Message, picture_urls, text_of
from capgym.agents.meter import running_meter
from capgym.agents.model import OPENAI_KEY, Model
from capgym.agents.response import Completion, read_response
from capgym.agents.server_errors import PassingError, ServerError, interpret
from capgym.errors import ModelError, ModelSetupError
from capgym.records.agent import SideCall, Usage

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0
"""Seconds between tries, which double from the first to the longest, unless the server asks for more."""
CHARACTERS_A_TOKEN = 4
"""For estimating the tokens of a reply that was cut off before its server had counted them."""
_STREAMING = re.compile(r"\bstream(ing)?\b", re.IGNORECASE)
_UNSUPPORTED = re.compile(
    r"unsupported|not (currently |yet )?(support|allowed|permitted|implemented)|verified", re.IGNORECASE
)
_answering_servers: set[str] = set()
"""The URLs that have answered this process. One that then refuses a connection may only be restarting."""


class Completer:
    """A connection to one model. With a `role`, its calls are counted among the running episode's side calls."""

    def __init__(self, model: Model, sleep: Callable[[float], None] = time.sleep, *, role: str | None = None) -> None:
        import openai

        self._model, self._sleep, self._role = model, sleep, role
        if model.is_at_openai and not model.key:
            raise ModelSetupError(f"Set {model.key_source} to your key, or name another server with --base-url.")
        if not (model.key.isascii() and model.key.isprintable()):
            raise ModelSetupError(f"The key in {model.key_source} has characters that no key has.")
        self._client = openai.OpenAI(
            base_url=model.url, api_key=model.key or "none", timeout=model.timeout, max_retries=0
        )
        self._path = "/chat/completions" + (f"?{urlencode(model.query)}" if model.query else "")
        self._headers = _headers(model)
        self._streaming: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
        self._token_field = "max_tokens"

    def complete(self, messages: list[Message], **fields: Any) -> Completion:
        """Return the model's reply. `fields` are added to this request, such as the tools that are offered."""
        meter = running_meter()
        for attempt in itertools.count():
            try:
                completion = self._request(messages, fields)
                break
            except PassingError as failure:
                if attempt == self._model.retries:
                    cause = self._model.scrub(str(failure))
                    raise ModelError(f"{self._model.public_url} failed {attempt + 1} times; last: {cause}") from None
                meter.retries += 1
                # With jitter, so that many episodes do not all come back at once.
                jitter = random.SystemRandom().uniform(0.75, 1.25)
                pause = min(FIRST_PAUSE * 2 ** min(attempt, 10) * jitter, LONGEST_PAUSE)
                self._sleep(max(pause, failure.pause))
        self._check_who_answered(completion)
        meter.longest_reply_seconds = max(meter.longest_reply_seconds, completion.seconds)
        if self._role:
            meter.side_calls.append(SideCall(self._role, self._model.name, usage_of(completion, messages)))
        return completion

    def _request(self, messages: list[Message], fields: dict[str, Any]) -> Completion:
        try:
            return self._send(self._body(messages, fields))
        except ServerError as error:
            if error.is_bad_output:
                return Completion(cut_off=True)
            if self._adapt_to(error):
                return self._request(messages, fields)
            raise interpret(error, self._model, len(picture_urls(messages))) from None

    def _body(self, messages: list[Message], fields: dict[str, Any]) -> dict[str, Any]:
        model = self._model
        settings = {
            "temperature": model.temperature,
            self._token_field: model.max_tokens,
            "reasoning_effort": model.reasoning_effort,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        return {"model": model.name, "messages": messages} | self._streaming | given | model.extra | fields

    def _send(self, body: dict[str, Any]) -> Completion:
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
            raise self._connection_failure(error) from None
        except openai.APIStatusError as error:
            _answering_servers.add(self._model.url)
            raise ServerError(error.status_code, error.response.text, dict(error.response.headers)) from None
        _answering_servers.add(self._model.url)
        with stream:
            return read_response(stream.response.iter_bytes(), self._model.timeout)

    def _adapt_to(self, error: ServerError) -> bool:
        """Give up a field of our own choosing that the server has refused. Returns whether there was one."""
        if error.status not in (400, 422, 501) or error.is_too_long:
            return False
        # OpenAI's reasoning models insist on the newer name, which several other servers ignore.
        if "max_completion_tokens" in error.text and self._token_field == "max_tokens" and self._model.max_tokens:
            self._token_field = "max_completion_tokens"
        elif "stream_options" in error.text and "stream_options" in self._streaming:
            del self._streaming["stream_options"]
        elif self._streaming and _STREAMING.search(error.opening) and _UNSUPPORTED.search(error.opening):
            self._streaming = {}
        else:
            return False
        return True

    def _connection_failure(self, error: BaseException) -> Exception:
        cause = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        text = self._model.scrub(f"{type(cause).__name__}: {cause}")
        has_answered = self._model.url in _answering_servers
        if isinstance(cause, ConnectionRefusedError | socket.gaierror | ssl.SSLError) and not has_answered:
            return ModelSetupError(f"Cannot connect to {self._model.public_url} ({text}). Is the server running there?")
        return PassingError(text)

    def _check_who_answered(self, completion: Completion) -> None:
        """A gateway may fall back on another model, whose answers must not be scored with the first one's."""
        model = self._model
        if completion.model is None:
            return
        asked = f"the {self._role} {model.name} at {model.public_url}" if self._role else model.name
        answered = str(model.scrub_reply(completion.model))
        meter = running_meter()
        check_same_models(meter.expected | meter.answered_by, {asked: answered})
        meter.answered_by[asked] = answered


def check_same_models(earlier: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Raise ModelSetupError if any model that was asked for has been answered for under two names."""
    for asked, answered in now.items():
        first = earlier.get(asked, answered)
        if first != answered:
            raise ModelSetupError(
                f'The server answered for {asked} with "{answered}", and earlier with "{first}". Two models are not '
                f'scored as one. Go on when it serves "{first}" again, or start a run in another folder.'
            )


def usage_of(completion: Completion, messages: list[Message]) -> Usage | None:
    """The server's count of a call's tokens. If the reply was cut off before that came, it is an estimate."""
    if completion.usage or not completion.cut_off:
        return completion.usage
    read = sum(len(text_of(message)) for message in messages)
    texts = (completion.content, completion.reasoning, *(call.arguments for call in completion.tool_calls))
    written = sum(len(text or "") for text in texts)
    return Usage(read // CHARACTERS_A_TOKEN, written // CHARACTERS_A_TOKEN)


def _headers(model: Model) -> dict[str, Any]:
    """Withhold the headers that the client takes from the environment, unless they are meant for this server."""
    import openai

    if model.is_at_default_server or model.key_variable == OPENAI_KEY:
        return {}
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    withheld = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
    headers: dict[str, Any] = {name: openai.Omit() for name in withheld if name.lower() != "authorization"}
    return headers | {"Authorization": f"Bearer {model.key or 'none'}"}
