"""Telling from a server's error whose fault it is: the server's, the user's settings', or the model's own output's.

Servers agree on few statuses, so most of this goes by their wording.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from capgym.agents.model import OPENAI_KEY, Model
from capgym.agents.retry_hints import seconds_to_wait
from capgym.errors import ModelSetupError, ModerationError, RequestRefusedError

PASSING_STATUSES = (408, 409, 425, 429)
LONGEST_WAIT = 900.0
"""Seconds. A server that asks for a longer wait has closed for the day, and the run stops."""
CAUSE_LENGTH = 1200
QUOTED_LENGTH = 400
"""Characters of the server's words that a message repeats."""


def _wordings(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_BAD_OUTPUT = _wordings(
    "tool_use_failed|output_parse_failed|malformed_function_call",
    "(error parsing|failed to parse) (tool call|input at pos)",
    "unexpected token .{1,40} while expecting start token|unexpected tokens remaining in message header",
    "output blocked by content filter",
    "model produced invalid content",
)
_EMPTY_ACCOUNT = _wordings(
    "insufficient[_ ](quota|balance|credit|funds)|exceeded_current_quota",
    "credit[_ ]balance|credits are depleted|no credits remaining|(out of|used all available) credits",
    "billing_(hard_limit|not_active|error)|spend(ing)?[_ ]limit|usage[_ ]limit|blocked_api_access|key limit exceeded",
)
_MODERATION = _wordings(
    r"moderation|flagged|content[_ ](filter|policy|management)|safety system|prohibited_content",
    "invalid_prompt|data_?inspection_?failed|content exists risk|guardrail",
)
_BAD_KEY = _wordings("api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key")
_TOO_LONG = _wordings(
    "context[_ ](length|window|size|limit)|max_model_len|max_num_tokens|too many (input )?tokens",
    "max(imum)? (allowed )?(context|(model|prompt|input|sequence) length)|exceeds the maximum allowed (input )?length",
    "(prompt|input|message|conversation|string)s? (is |was |are )?too (long|large)|string_above_max_length",
    "exceeds the maximum number of tokens|(input|prompt) token count|input tokens exceed|model token limit",
    "reduce (the length|your (message|prompt))|range of input length|max_new_tokens. must be <=",
    "(request|payload|entity)[_ ]too[_ ]large|payload size exceeds",
)
_NEVER_FITS_THE_RATE = _wordings("request too large")
_TOO_MANY_PICTURES = _wordings(
    r"(at most|up to|fewer than|more than|maximum of|only supports?( a)?) (\d+|one|single) image",
    r"too (many images|much media)|(number|count) of images|image count|contains \d+ images|image.{0,30} limit of \d",
)
_NO_PICTURES = _wordings("at most 0 image")
_ABOUT_PICTURES = _wordings("image|vision|multi-?modal|mmproj")


@dataclass
class ServerError(Exception):
    """What a server said in place of a reply, by its HTTP status or inside an answer."""

    status: int
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def opening(self) -> str:
        """The part of the text that names the cause. The rest may quote the request, which has the model's words."""
        return self.text[:CAUSE_LENGTH]

    @property
    def is_bad_output(self) -> bool:
        """Whether the model wrote something that its server could not pass on, such as a malformed tool call."""
        return bool(_BAD_OUTPUT.search(self.opening))

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:
            return bool(_NEVER_FITS_THE_RATE.search(self.opening))
        return self.status == 413 or bool(_TOO_LONG.search(self.opening))


class PassingError(Exception):
    """A failure after which the same request may succeed."""

    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class ContextFullError(RequestRefusedError):
    """The conversation is longer than the model can read."""


class PicturesRefusedError(RequestRefusedError):
    """The server would not take the request's pictures."""

    most: int | None = None
    """If there were too many, how many to try next."""


def interpret(error: ServerError, model: Model, pictures: int) -> Exception:
    """The exception to raise for a server's error, in answer to a request that had so many `pictures`."""
    status, text = error.status, error.opening
    said = f"HTTP {status}: {model.scrub(' '.join(error.text.split()))[:QUOTED_LENGTH]}"
    if status == 402 or _EMPTY_ACCOUNT.search(text):
        return ModelSetupError(f"The account at {model.public_url} has no credit or quota left. {said}")
    if status < 500 and status != 401 and status not in PASSING_STATUSES and _MODERATION.search(text):
        return ModerationError(f"The moderation of {model.public_url} refused the request. {said}")
    if status in (401, 403) or _BAD_KEY.search(text):
        return ModelSetupError(f"{model.public_url} refused {_key_in_words(model)}. {said}")
    if pictures and status != 429 and _TOO_MANY_PICTURES.search(text):
        return _pictures_refused(model, said, _stated_limit(text, pictures))
    if error.is_too_long:
        return ContextFullError(f'The context of "{model.name}" is full. {said}')
    if pictures and _refuses_pictures(error):
        return _pictures_refused(model, said, None)
    if status == 404:
        return ModelSetupError(f'{model.public_url} has no model "{model.name}", or the URL lacks its /v1. {said}')
    if status in PASSING_STATUSES or status >= 500 or error.headers.get("x-should-retry") == "true":
        pause = seconds_to_wait(error.headers, error.text)
        if pause > LONGEST_WAIT:
            return ModelSetupError(f"{model.public_url} asks for a wait of {pause / 60:.0f} minutes. {said}")
        return PassingError(said, pause)
    return RequestRefusedError(f'{model.public_url} refused the request for the model "{model.name}". {said}')


def _key_in_words(model: Model) -> str:
    if model.key:
        return f"the key in {model.key_source}"
    if model.key_source:
        return f"a request with no key ({model.key_source} is not set)"
    return (
        f"a request with no key. {OPENAI_KEY} goes only to OpenAI or OPENAI_BASE_URL, so name the variable that "
        "holds this server's key, with --key-variable (key_variable=), or for a further model as NAME,URL,VARIABLE"
    )


def _refuses_pictures(error: ServerError) -> bool:
    if error.status in PASSING_STATUSES or not _ABOUT_PICTURES.search(error.text):
        return False
    # llama.cpp and Ollama answer an image for a text model with a 500.
    return error.status < 500 or "support" in error.text or "missing" in error.text


def _stated_limit(text: str, pictures: int) -> int:
    """The largest number in the text that is below the count that was refused; or else one picture fewer."""
    if _NO_PICTURES.search(text):
        return 0
    numbers = map(int, re.findall(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\d)", text))
    return max((number for number in numbers if 0 < number < pictures), default=pictures - 1)


def _pictures_refused(model: Model, said: str, most: int | None) -> PicturesRefusedError:
    error = PicturesRefusedError(
        f'The model "{model.name}" does not take these images. Use --no-images (images=False). {said}'
    )
    error.most = most
    return error
