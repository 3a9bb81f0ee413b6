"""This module reads how long a server has asked its client to wait before it sends a failed request again.

Servers put that hint in a header such as Retry-After, in a field of the JSON body, or in the words of the message. It
may be a number of seconds, a duration such as "1m30s", a Unix timestamp or a date.
"""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

EARLIEST_TIMESTAMP = 1e9
"""A larger number of seconds is a Unix timestamp (this one is in 2001), and not the length of a wait."""
USUAL_RATE_WINDOW = 60.0
"""A rate limit that resets within this many seconds may be the one that was hit, even if some of it remains."""

_SECONDS_PER_UNIT = {
    "ms": 0.001,
    "millisecond": 0.001,
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
}
_NUMBER_AND_UNIT = r"(\d{1,9}(?:\.\d{1,12})?) ?(millisecond|ms|second|sec|s|minute|min|m|hour|h)s?(?![a-z])"
_DURATION = re.compile(rf"(?:{_NUMBER_AND_UNIT} ?)+", re.IGNORECASE)
"""This matches a duration such as "45 seconds" or "1m2.5s"."""
_BEFORE_A_DURATION = re.compile(
    r'(?:(?:try again|retry) (?:in|after)|wait(?: for)?) (?:about )?|"retryDelay": ?"', re.IGNORECASE
)
"""This matches what leads up to a wait. OpenAI and Groq write "try again in", and Gemini has a field "retryDelay"."""
_RETRY_AFTER_FIELD = re.compile(r'"retry[_-]?after(?:_seconds)?": ?"?([\d.]{1,12})', re.IGNORECASE)
"""This matches a JSON field such as `"retry_after": 12`, and captures its seconds."""
_HEADER_IN_BODY = re.compile(r'"(x-ratelimit-[\w-]{1,40})": ?"?([^",}]{1,40})', re.IGNORECASE)
"""This captures the name and the value of a provider's header, which OpenRouter passes on in the body."""


def seconds_to_wait(headers: Mapping[str, str], body: str) -> float:
    """Return the wait that an error response asks for, or 0. The names of the `headers` must be in lower case."""
    return (
        _parse_hint(headers.get("retry-after-ms", "")) / 1000
        or _parse_hint(headers.get("retry-after", ""))
        or _longest_wait_in_body(body)
    )


def seconds_until_rate_limit_resets(headers: Mapping[str, str], body: str) -> float:
    """Return the wait until the rate limit that was hit resets, or 0 if the server does not say.

    A server may report several limits, each in a pair of headers such as x-ratelimit-remaining-tokens and
    x-ratelimit-reset-tokens. Those with nothing remaining, or that do not say what remains, are taken to be the ones
    that were hit. If there are none, those that reset within `USUAL_RATE_WINDOW` are.
    """
    all_headers = {name.lower(): value for name, value in _HEADER_IN_BODY.findall(body)}
    all_headers.update(headers)
    exhausted_waits = []
    short_waits = []
    for name, value in all_headers.items():
        if "ratelimit" not in name or "reset" not in name:
            continue
        wait = _parse_hint(value)
        remaining = all_headers.get(name.replace("reset", "remaining"), "0")
        if remaining == "0":
            exhausted_waits.append(wait)
        if wait <= USUAL_RATE_WINDOW:
            short_waits.append(wait)
    return max(exhausted_waits or short_waits, default=0.0)


def _longest_wait_in_body(body: str) -> float:
    """Return the longest wait in seconds that the body asks for, in words or in a field, or 0."""
    hints = []
    for lead_in in _BEFORE_A_DURATION.finditer(body):
        duration = _DURATION.match(body, lead_in.end())
        if duration:
            hints.append(duration[0])
    hints += _RETRY_AFTER_FIELD.findall(body)
    return max((_parse_hint(hint) for hint in hints), default=0.0)


def _parse_hint(hint: str) -> float:
    """Return the seconds to wait for a hint that is a duration, a number, a timestamp or a date, and otherwise 0."""
    hint = hint.strip()
    if _DURATION.fullmatch(hint):
        amounts = re.findall(_NUMBER_AND_UNIT, hint, re.IGNORECASE)
        return sum(float(number) * _SECONDS_PER_UNIT[unit.lower()] for number, unit in amounts)
    with suppress(ValueError):
        return _wait_from_number(float(hint))
    for parse_date in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return max(parse_date(hint).timestamp() - time.time(), 0.0)
    return 0.0


def _wait_from_number(number: float) -> float:
    """Return the seconds to wait for a number that is seconds, or a Unix timestamp in seconds or milliseconds."""
    if not math.isfinite(number):
        return 0.0
    if number > 1000 * EARLIEST_TIMESTAMP:
        number /= 1000
    if number > EARLIEST_TIMESTAMP:
        number -= time.time()
    return max(number, 0.0)
