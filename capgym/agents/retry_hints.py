"""Reading how long a server has asked its client to wait, in the forms that servers use."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

EARLIEST_TIMESTAMP = 1e9
"""A larger number of seconds is a moment since 1970, and not a wait."""
_UNIT_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "sec": 1, "second": 1}
_UNIT_SECONDS |= {"m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,12})?) ?(millisecond|ms|second|sec|s|minute|min|m|hour|h)s?(?![a-z])"
_DURATION = re.compile(rf"(?:{_AMOUNT} ?)+", re.IGNORECASE)
_IN_WORDS = re.compile(
    r'(?:(?:try again|retry) (?:in|after)|wait(?: for)?) (?:about )?|"retryDelay": ?"', re.IGNORECASE
)
_IN_A_FIELD = re.compile(r'"retry[_-]?after(?:_seconds)?": ?"?([\d.]{1,12})', re.IGNORECASE)
_QUOTED_HEADER = re.compile(r'"(x-ratelimit-[\w-]{1,40})": ?"?([^",}]{1,40})', re.IGNORECASE)
"""OpenRouter passes its provider's headers on in the body."""
USUAL_WINDOW = 60.0
"""Seconds. A limit that is renewed sooner may be the one that was met, even if some of it remains."""


def seconds_to_wait(headers: Mapping[str, str], body: str) -> float:
    """The wait that a failed request's answer asks for, or 0. The names of the `headers` are in lower case."""
    in_milliseconds = _seconds(headers.get("retry-after-ms", "")) / 1000
    return in_milliseconds or _seconds(headers.get("retry-after", "")) or _from_body(body)


def seconds_until_renewal(headers: Mapping[str, str], body: str) -> float:
    """When the rate limit that was met is renewed, by headers such as x-ratelimit-reset-tokens; or 0."""
    headers = {name.lower(): value for name, value in _QUOTED_HEADER.findall(body)} | dict(headers)
    resets = {name: _seconds(value) for name, value in headers.items() if "ratelimit" in name and "reset" in name}
    used_up = [wait for name, wait in resets.items() if headers.get(name.replace("reset", "remaining"), "0") == "0"]
    return max(used_up or [wait for wait in resets.values() if wait <= USUAL_WINDOW], default=0.0)


def _from_body(body: str) -> float:
    """OpenAI and Groq write "try again in 1m2.5s", and Gemini has a field "retryDelay" as well."""
    durations = (_DURATION.match(body, hint.end()) for hint in _IN_WORDS.finditer(body))
    hints = [*(duration[0] for duration in durations if duration), *_IN_A_FIELD.findall(body)]
    return max(map(_seconds, hints), default=0.0)


def _seconds(hint: str) -> float:
    """The seconds from now to a hint that is a number, a duration such as "1m30s", a timestamp or a date."""
    hint = hint.strip()
    if _DURATION.fullmatch(hint):
        amounts = re.findall(_AMOUNT, hint, re.IGNORECASE)
        return sum(float(number) * _UNIT_SECONDS[unit.lower()] for number, unit in amounts)
    with suppress(ValueError):
        number = float(hint)
        if number > 1000 * EARLIEST_TIMESTAMP:
            number /= 1000
        if number > EARLIEST_TIMESTAMP:
            number -= time.time()
        return max(number, 0.0) if math.isfinite(number) else 0.0
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return max(parse(hint).timestamp() - time.time(), 0.0)
    return 0.0
