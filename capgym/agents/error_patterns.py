"""This module lists the wordings by which the errors of model servers are recognised.

OpenAI-compatible servers agree on few HTTP statuses, so the cause of an error is mostly read from its text. Each
pattern here is searched for, in upper or lower case, in the first `server_errors.CAUSE_LENGTH` characters of that text.
An error may fit several patterns, and `server_errors` decides which one counts.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


BAD_OUTPUT = _any_of(
    "tool_use_failed|output_parse_failed|malformed_function_call",
    "(error parsing|failed to parse) (tool call|input at pos)",
    "unexpected token .{1,40} while expecting start token|unexpected tokens remaining in message header",
    "output blocked by content filter|output data may contain",
    "model produced invalid content",
)
"""The model wrote something that its server could not parse, or would not pass on."""

NO_CREDIT = _any_of(
    "insufficient[_ ](quota|balance|credit|funds)|exceeded_current_quota",
    "credit[_ ]balance|credits are depleted|no credits remaining|(out of|used all available) credits",
    "billing_(hard_limit|not_active|error)|spend(ing)?[_ ]limit|usage[_ ]limit|blocked_api_access|key limit exceeded",
)
"""The account has run out of credit or quota."""

MODERATION = _any_of(
    r"moderation|flagged|content[_ ](filter|policy|management)|safety system|prohibited_content",
    "invalid_prompt|data_?inspection_?failed|content exists risk|guardrail|violat.{0,20} usage polic",
)
"""A content filter has objected to the request."""

ACCOUNT_BLOCKED = _any_of(r"\b(key|account) (was |is |has been )?(flagged|blocked|suspended)")
"""The key or the account has been blocked. This can read like moderation, but is not about the request's content."""

BAD_KEY = _any_of("api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key")
"""The API key is wrong or has expired."""

TOO_LONG = _any_of(
    "context[_ ](length|window|size|limit)|max_model_len|max_num_tokens|too many (input )?tokens",
    "max(imum)? (allowed )?(context|(model|prompt|input|sequence) length)|exceeds the maximum allowed (input )?length",
    "(prompt|input|message|conversation|string)s? (is |was |are )?too (long|large)|string_above_max_length",
    "exceeds the maximum number of tokens|(input|prompt) token count|input tokens exceed|model token limit",
    "reduce (the length|your (message|prompt))|range of input length|max_new_tokens. must be <=",
    "(request|payload|entity)[_ ]too[_ ]large|payload size exceeds",
)
"""The request is longer than the model's context, or larger than the server takes."""

TEMPORARY = _any_of("please wait|try again (later|in)|out of memory")
"""The trouble will pass, even if the message goes on to mention a limit on length."""

LARGER_THAN_RATE_LIMIT = _any_of("request too large")
"""This one request has more tokens than the rate limit allows, so no wait will help.

It is used in place of `TOO_LONG` when the status is 429, "too many requests".
"""

TOO_MANY_PICTURES = _any_of(
    r"(at most|up to|fewer than|more than|maximum of|only supports?( a)?) (\d+|one|single) image",
    r"too (many images|much media)|(number|count) of images|image count|contains \d+ images|image.{0,30} limit of \d",
)
"""The request has more pictures than the server takes at once."""

NO_PICTURES_ALLOWED = _any_of("at most 0 image")
"""The server's limit on pictures is zero."""

MENTIONS_PICTURES = _any_of(r"image|(?<![\w:-])vision|multi-?modal|mmproj")
"""The error has to do with pictures. The "vision" in a model's name, such as llama-3.2-vision, does not count."""

UNSUPPORTED = _any_of("(not|n't|un|only) ?support|missing")
"""The server lacks a feature. This is so broad that it is tried only on an error that fits `MENTIONS_PICTURES`."""
