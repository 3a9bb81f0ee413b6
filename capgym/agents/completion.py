"""Asking a model for one reply, and telling a passing failure from a lasting one."""

import itertools
import json
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from capgym.agents.agent import Usage
from capgym.agents.meter import SideCall, charge
from capgym.agents.model import NO_KEY, Model
from capgym.errors import ModelError, ModelSetupError, RequestRefusedError

Message: TypeAlias = dict[str, Any]

MAX_ANSWER = 16 << 20
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
PASSING_STATUSES = (408, 409, 425, 429)
_CONTEXT_FULL = re.compile(
    r"context[ _](length|window|size)|maximum (context|model length)|max_model_len|"
    r"too many tokens|(prompt|input) is too long",
    re.IGNORECASE,
)
_NO_IMAGES = re.compile(r"image|vision|multi-?modal|mmproj", re.IGNORECASE)


class ContextFullError(ModelError):
    """The conversation is longer than the model can read."""

    model = ""


@dataclass(frozen=True)
class Completion:
    content: str | None
    reasoning: str | None
    cut_off: bool
    usage: Usage | None
    id: str | None = None


class _PassingError(Exception):
    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class Completer:
    def __init__(self, model: Model, sleep: Callable[[float], None] = time.sleep, *, role: str | None = None) -> None:
        """With a `role`, its calls are counted among the running episode's side calls."""
        import openai

        self._model, self._sleep, self._role = model, sleep, role
        if model.url.startswith("https://api.openai.com") and not model.key:
            raise ModelSetupError(f"Set {model.key_variable} to your key, or name another server with --base-url.")
        if not (model.key.isascii() and model.key.isprintable()):
            raise ModelSetupError(f"The key in {model.key_variable} has characters that no key has.")
        self._client = openai.OpenAI(
            base_url=model.url, api_key=model.key or "none", timeout=model.timeout, max_retries=0
        )
        # The client takes these from the environment. They are for the main server, and may hold a key too.
        names = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        withheld = ["OpenAI-Organization", "OpenAI-Project", *filter(None, names)] * (model.key_variable == NO_KEY)
        self._headers = dict.fromkeys(withheld, openai.Omit())
        self._token_field = "max_tokens"
        self._reached = False

    def complete(self, messages: list[Message]) -> Completion:
        for attempt in itertools.count():
            try:
                completion = self._request(messages)
                if self._role:
                    charge(SideCall(self._role, self._model.name, completion.usage))
                return completion
            except _PassingError as failure:
                if attempt == self._model.retries:
                    raise ModelError(f"{self._model.public_url} failed {attempt + 1} times; last: {failure}") from None
                # With jitter, so that many episodes do not all come back at once.
                pause = FIRST_PAUSE * 2 ** min(attempt, 10) * random.SystemRandom().uniform(0.75, 1.25)
                self._sleep(min(max(pause, failure.pause), LONGEST_PAUSE))
        raise AssertionError

    def _request(self, messages: list[Message]) -> Completion:
        import openai

        model = self._model
        settings = {
            "temperature": model.temperature,
            self._token_field: model.max_tokens,
            "reasoning_effort": model.reasoning_effort,
        }
        body = {name: value for name, value in settings.items() if value is not None} | model.extra
        sent: Any = messages
        try:
            deadline, create = (
                time.monotonic() + model.timeout,
                self._client.chat.completions.with_streaming_response.create,
            )
            with create(model=model.name, messages=sent, extra_body=body, extra_headers=self._headers) as response:
                self._reached = True
                answer = self._read(response.iter_bytes(), deadline)
        except openai.APIConnectionError as error:
            raise self._connection_failure(error) from None
        except openai.APIStatusError as error:
            self._reached = True
            text = model.scrub(" ".join(error.response.text.split()))[:400]
            # OpenAI's reasoning models insist on the newer name, which several other servers ignore.
            if (
                error.status_code == 400
                and "max_completion_tokens" in text
                and not _CONTEXT_FULL.search(text)
                and "max_tokens" in body
                and "max_tokens" not in model.extra
            ):
                self._token_field = "max_completion_tokens"
                return self._request(messages)
            has_images = any(isinstance(message["content"], list) for message in messages)
            raise self._status_failure(
                error.status_code, text, error.response.headers.get("retry-after", ""), has_images
            ) from None
        return self._parse(answer)

    def _read(self, chunks: Iterator[bytes], deadline: float) -> str:
        """The client's own timeout is for each read, which a server that trickles never meets."""
        answer = bytearray()
        try:
            for chunk in chunks:
                answer += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no whole reply in {self._model.timeout:g} s")
                if len(answer) > MAX_ANSWER:
                    raise OverflowError(f"the answer is over {MAX_ANSWER >> 20} MiB")
        except Exception as error:
            raise self._connection_failure(error) from None
        return answer.decode(errors="replace")

    def _connection_failure(self, error: BaseException) -> Exception:
        cause = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        text = self._model.scrub(f"{type(cause).__name__}: {cause}")
        # A server that has answered before may only be restarting.
        if isinstance(cause, ConnectionRefusedError | socket.gaierror | ssl.SSLError) and not self._reached:
            return ModelSetupError(f"Cannot connect to {self._model.public_url} ({text}). Is the server running there?")
        return _PassingError(text)

    def _status_failure(self, status: int, text: str, retry_after: str, has_images: bool) -> Exception:
        model, said = self._model, f"HTTP {status}: {text}"
        if status in (401, 403):
            key = (
                f"the key in {model.key_variable}"
                if model.key
                else f"a request with no key ({model.key_variable} is not set)"
            )
            return ModelSetupError(f"{model.public_url} refused {key}. {said}")
        if status != 429 and (status == 413 or _CONTEXT_FULL.search(text)):
            (full := ContextFullError(said)).model = model.name
            return full
        # llama.cpp and Ollama answer an image for a text model with a 500.
        if (
            has_images
            and _NO_IMAGES.search(text)
            and (status not in PASSING_STATUSES and (status < 500 or "support" in text or "missing" in text))
        ):
            return ModelSetupError(
                f'The model "{model.name}" does not take these images. Use --no-images (images=False). {said}'
            )
        if status == 404:
            return ModelSetupError(f'{model.public_url} has no model "{model.name}", or the URL lacks its /v1. {said}')
        if (status in PASSING_STATUSES or status >= 500) and "insufficient_quota" not in text:
            return _PassingError(said, float(retry_after) if retry_after.isdecimal() else 0.0)
        kind = ModelSetupError if "insufficient_quota" in text else RequestRefusedError
        return kind(f'{model.public_url} refused the request for the model "{model.name}". {said}')

    def _parse(self, body: str) -> Completion:
        try:
            data = self._model.scrub(json.loads(body))
            choice, counts = data["choices"][0], data.get("usage") or {}
            message = choice["message"]
            read, written, total = (
                int(counts.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total")
            )
            # Some servers count thinking only in the total.
            usage = Usage(max(read, 0), max(written, total - read, 0))
            reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
            return Completion(
                _text(message.get("content")),
                reasoning,
                choice.get("finish_reason") == "length",
                None if usage == Usage(0, 0) else usage,
                _text(data.get("id")),
            )
        except (ValueError, OverflowError, LookupError, TypeError, AttributeError, RecursionError):
            raise _PassingError(f"the answer is no chat completion: {self._model.scrub(body)[:200]!r}") from None


def _text(content: object) -> str | None:
    """Some servers send a list of typed parts. JSON can also carry half a surrogate pair, which UTF-8 cannot."""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return content.encode(errors="replace").decode() if isinstance(content, str) else None
