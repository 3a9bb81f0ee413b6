"""This module works out what a model server's error means, and so what the client should do about it.

There are three kinds of cause, and a fair score depends on telling them apart:

- The server has a transient failure, such as an outage or a rate limit. The same request is sent again.
- The user's setup is wrong, as with a bad key or an unknown model. The run stops, and names the cause.
- The request's content is refused, as when the model has filled its context. The agent shortens the conversation, or
  the episode ends and is scored.

Servers agree on few HTTP statuses, so most of this goes by the wordings in `error_patterns`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from capgym.agents import error_patterns
from capgym.agents.model import OPENAI_KEY_VARIABLE, Model
from capgym.agents.retry_hints import seconds_to_wait, seconds_until_rate_limit_resets
from capgym.errors import ModelSetupError, ModerationError, RequestRefusedError

NO_STATUS = 200
"""An error that stands inside a successful response, and names no HTTP status, is given this one."""
TRANSIENT_STATUSES = (408, 409, 425, 429)
"""Besides 5xx, these statuses are worth a retry: request timeout, conflict, too early, and too many requests."""
MODERATION_STATUSES = (NO_STATUS, 400, 403, 422, 451)
"""Content filters refuse a request with these statuses."""
LONGEST_WAIT = 900.0
"""If a server asks for a wait of more seconds than this, the run stops and does not wait."""
CAUSE_LENGTH = 1200
"""The cause is looked for in this many characters at the start of an error's text."""
QUOTED_LENGTH = 400
"""A message to the user repeats this many characters of the server's words."""

_STANDALONE_INTEGER = re.compile(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\d)")
"""This matches a small whole number that is not part of a name, a decimal, or an index such as messages[3]."""


@dataclass
class ServerError(Exception):
    """This is what a server sent in place of a reply, either with an HTTP error status or inside a response.

    Attributes:
        status: The HTTP status, or NO_STATUS.
        text: The error's body.
        headers: The response's headers, with their names in lower case.
    """

    status: int
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def cause_text(self) -> str:
        """Return the start of the text, which names the cause. The rest may quote the model's words in the request."""
        return self.text[:CAUSE_LENGTH]

    @property
    def is_bad_output(self) -> bool:
        """Return whether the model wrote something that its server could not pass on, such as a malformed tool call."""
        return self.matches(error_patterns.BAD_OUTPUT)

    @property
    def is_rate_limit(self) -> bool:
        """Return whether the status is 429, "too many requests"."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS

    @property
    def may_be_transient(self) -> bool:
        """Return whether the status or a header says that the trouble is the server's, or there is no status."""
        if self.status >= HTTPStatus.INTERNAL_SERVER_ERROR or self.status in (NO_STATUS, *TRANSIENT_STATUSES):
            return True
        return self.headers.get("x-should-retry") == "true"

    @property
    def is_too_long(self) -> bool:
        """Return whether the request is longer than the server will ever take."""
        if self.is_rate_limit:
            return self.matches(error_patterns.LARGER_THAN_RATE_LIMIT)
        if self.may_be_transient and self.matches(error_patterns.TEMPORARY):
            return False
        return self.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or self.matches(error_patterns.TOO_LONG)

    @property
    def is_moderation(self) -> bool:
        """Return whether a content filter has refused the request for what it held."""
        if self.status not in MODERATION_STATUSES:
            return False
        return self.matches(error_patterns.MODERATION) and not self.matches(error_patterns.ACCOUNT_BLOCKED)

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the start of the error's text has this wording."""
        return bool(pattern.search(self.cause_text))


class TransientError(Exception):
    """This is a failure after which the same request may succeed.

    Attributes:
        retry_after: The seconds that the server has asked the client to wait, or 0.
    """

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class ContextFullError(RequestRefusedError):
    """The conversation is longer than the model can read."""


class PicturesRefusedError(RequestRefusedError):
    """The server would not take the request's pictures.

    Attributes:
        max_pictures: How many to try next, if the trouble was that there were too many.
    """

    max_pictures: int | None = None


def classify_error(error: ServerError, model: Model, picture_count: int) -> Exception:
    """Return the exception to raise for a server's error, in answer to a request with so many pictures.

    An error may fit several wordings, so the order of the checks matters.
    """
    one_line_text = " ".join(error.text.split())
    quote = f"HTTP {error.status}: {model.redact(one_line_text)[:QUOTED_LENGTH]}"
    requested_wait = seconds_to_wait(error.headers, error.text)
    if _is_out_of_credit(error, requested_wait):
        return ModelSetupError(f"The account at {model.public_url} has no credit or quota left. {quote}")
    if error.is_moderation:
        return ModerationError(f"The moderation of {model.public_url} refused the request. {quote}")
    if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or error.matches(error_patterns.BAD_KEY):
        return ModelSetupError(f"{model.public_url} refused {_describe_key(model)}. {quote}")
    if picture_count and not error.is_rate_limit and error.matches(error_patterns.TOO_MANY_PICTURES):
        return _pictures_refused_error(model, quote, _picture_limit(error, picture_count))
    if error.is_too_long:
        return ContextFullError(f'The context of "{model.name}" is full. {quote}')
    if picture_count and _refuses_pictures(error):
        return _pictures_refused_error(model, quote, None)
    if error.status == HTTPStatus.NOT_FOUND:
        return ModelSetupError(f'{model.public_url} has no model "{model.name}", or the URL lacks its /v1. {quote}')
    if not error.may_be_transient:
        return RequestRefusedError(f'{model.public_url} refused the request for the model "{model.name}". {quote}')
    if requested_wait > LONGEST_WAIT:
        return ModelSetupError(f"{model.public_url} asks for a wait of {requested_wait / 60:.0f} minutes. {quote}")
    if error.is_rate_limit and not requested_wait:
        requested_wait = min(seconds_until_rate_limit_resets(error.headers, error.text), LONGEST_WAIT)
    return TransientError(quote, requested_wait)


def _is_out_of_credit(error: ServerError, requested_wait: float) -> bool:
    if error.status == HTTPStatus.PAYMENT_REQUIRED:
        return True
    # Some servers word a limit per minute like an empty account, but then they say when to come back.
    is_brief_limit = error.is_rate_limit and 0 < requested_wait <= LONGEST_WAIT
    return error.matches(error_patterns.NO_CREDIT) and not is_brief_limit


def _describe_key(model: Model) -> str:
    """Say which key the server was sent, in words that complete "the server refused ..."."""
    if model.key:
        return f"the key in {model.key_source}"
    if model.key_source:
        return f"a request with no key ({model.key_source} is not set)"
    return (
        f"a request with no key. {OPENAI_KEY_VARIABLE} goes only to OpenAI or OPENAI_BASE_URL, so name the variable "
        "that holds this server's key, with --key-variable (key_variable=), or for a further model as NAME,URL,VARIABLE"
    )


def _refuses_pictures(error: ServerError) -> bool:
    """Return whether the server objects to the pictures themselves, and not to their number."""
    if error.status in TRANSIENT_STATUSES or not error.matches(error_patterns.MENTIONS_PICTURES):
        return False
    # llama.cpp and Ollama answer an image for a text model with a 500, which would otherwise count as transient.
    return not error.may_be_transient or error.matches(error_patterns.UNSUPPORTED)


def _picture_limit(error: ServerError, refused_count: int) -> int:
    """Return how many pictures to try next, or 0 if the server takes none.

    The limit is guessed to be the largest number below `refused_count` in the error's text, or else one picture fewer.
    """
    if error.matches(error_patterns.NO_PICTURES_ALLOWED):
        return 0
    numbers = [int(number) for number in _STANDALONE_INTEGER.findall(error.cause_text)]
    possible_limits = [number for number in numbers if 0 < number < refused_count]
    return max(possible_limits, default=refused_count - 1)


def _pictures_refused_error(model: Model, quote: str, max_pictures: int | None) -> PicturesRefusedError:
    error = PicturesRefusedError(
        f'The model "{model.name}" does not take these images. Use --no-images (images=False). {quote}'
    )
    error.max_pictures = max_pictures
    return error
