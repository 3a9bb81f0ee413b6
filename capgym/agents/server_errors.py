"""Telling from a server's error whose fault it is: the server's, the user's settings', or the model's own output's.

Servers agree on few statuses, so most of this goes by their wording.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from capgym.agents.model import OPENAI_KEY, Model
from capgym.agents.retry_hints import seconds_to_wait, seconds_until_renewal
from capgym.errors import ModelSetupError, ModerationError, RequestRefusedError

PASSING_STATUSES = (408, 409, 425, 429)
UNSTATED = 200
"""The status of an error that stands within a response, and names none of its own."""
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
    "output blocked by content filter|output data may contain",
    "model produced invalid content",
)
_EMPTY_ACCOUNT = _wordings(
    "insufficient[_ ](quota|balance|credit|funds)|exceeded_current_quota",
    "credit[_ ]balance|credits are depleted|no credits remaining|(out of|used all available) credits",
    "billing_(hard_limit|not_active|error)|spend(ing)?[_ ]limit|usage[_ ]limit|blocked_api_access|key limit exceeded",
)
_MODERATION = _wordings(
    r"moderation|flagged|content[_ ](filter|policy|management)|safety system|prohibited_content",
    "invalid_prompt|data_?inspection_?failed|content exists risk|guardrail|violat.{0,20} usage polic",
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
_ABOUT_THE_KEY = _wordings(r"\b(key|account) (was |is |has been )?(flagged|blocked|suspended)")
_WILL_PASS = _wordings("please wait|try again (later|in)|out of memory")
_NEVER_FITS_THE_RATE = _wordings("request too large")
_TOO_MANY_PICTURES = _wordings(
    r"(at most|up to|fewer than|more than|maximum of|only supports?( a)?) (\d+|one|single) image",
    r"too (many images|much media)|(number|count) of images|image count|contains \d+ images|image.{0,30} limit of \d",
)
_NO_PICTURES = _wordings("at most 0 image")
_ABOUT_PICTURES = _wordings(r"image|(?<![\w:-])vision|multi-?modal|mmproj")
_UNSUPPORTED = _wordings("(not|n't|un|only) ?support|missing")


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
    def may_pass(self) -> bool:
        """Whether its status is one that servers give for their own troubles."""
        is_servers = self.status >= 500 or self.status in (UNSTATED, *PASSING_STATUSES)
        return is_servers or self.headers.get("x-should-retry") == "true"

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:
            return bool(_NEVER_FITS_THE_RATE.search(self.opening))
        if self.may_pass and _WILL_PASS.search(self.opening):
            return False
        return self.status == 413 or bool(_TOO_LONG.search(self.opening))

    @property
    def is_moderation(self) -> bool:
        is_refusal = self.status in (UNSTATED, 400, 403, 422, 451)
        return is_refusal and bool(_MODERATION.search(self.opening)) and not _ABOUT_THE_KEY.search(self.opening)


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
    pause = seconds_to_wait(error.headers, error.text)
    # Some servers word a limit per minute like an empty account, but then they say when to come back.
    is_brief_limit = status == 429 and 0 < pause <= LONGEST_WAIT
    if status == 402 or (_EMPTY_ACCOUNT.search(text) and not is_brief_limit):
        return ModelSetupError(f"The account at {model.public_url} has no credit or quota left. {said}")
    if error.is_moderation:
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
    if error.may_pass:
        if pause > LONGEST_WAIT:
            return ModelSetupError(f"{model.public_url} asks for a wait of {pause / 60:.0f} minutes. {said}")
        if status == 429 and not pause:
            pause = min(seconds_until_renewal(error.headers, error.text), LONGEST_WAIT)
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
    if error.status in PASSING_STATUSES or not _ABOUT_PICTURES.search(error.opening):
        return False
    # llama.cpp and Ollama answer an image for a text model with a 500.
    return not error.may_pass or bool(_UNSUPPORTED.search(error.opening))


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
