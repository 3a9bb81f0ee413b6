"""This module removes the reasoning from a reply that is written in channels, as gpt-oss writes (the Harmony format).

Such a reply is a series of messages. Each has a header that names its channel, and perhaps a recipient:

    <|channel|>analysis<|message|>I should look first.<|end|><|start|>assistant<|channel|>final<|message|>look()

Only the "final" channel, and messages that are addressed to the user or to the Python tool, are meant to be acted on.
That tool is the one that a model calls to have its code run on the robot.
"""

import re

_BODY_START = "<|message|>"
_BODY_END = re.compile(r"<\|(?:end|call|return|eom|eot)\|>")
_HEADER_AT_END = re.compile(
    r"(?:<\|start\|>assistant)? ?(?:to=[\w.]+)? ?(?:<\|channel\|>\w+)? ?(?:to=[\w.]+)? ?"
    r"(?:<\|constrain\|>)?(?:json|code)?\s*\Z"
)
"""This matches a message's header, at the end of the text that comes before the message's body."""
_MAX_HEADER_LENGTH = 160
"""A header is looked for in only this many characters, so that a long message does not slow the search."""
_RECIPIENT = re.compile(r"to=([\w.]+)")

# A server may strip the special tokens, which leaves text such as "analysisI should look first.assistantfinallook()".
_STRIPPED_FIRST_HEADER = re.compile(r"\s*+analysis\s*+[A-Z]")
_STRIPPED_HEADER = re.compile(
    r"assistant(final|analysis(?: to=[\w.]+)?|commentary(?: to=[\w.]+)?)(?: ?(?:json|code)(?=\S))?"
)


def without_reasoning_channels(reply: str) -> str:
    """Return the messages that are meant for the user or for the Python tool. A reply with no channels is unchanged."""
    reply = _restore_special_tokens(reply)
    if _BODY_START not in reply:
        return reply
    kept_bodies = []
    for header, body in _split_messages(reply):
        recipient = _recipient(header)
        if recipient == "user" or (not recipient and "final" in header):
            kept_bodies.append(body)
        elif "python" in recipient:
            # This is Llama's syntax for a tool call, which `capgym.agents.tool_calls` reads.
            kept_bodies.append(f"<|python_tag|>{body}<|eom_id|>")
    return "\n".join(kept_bodies)


def _split_messages(reply: str) -> list[tuple[str, str]]:
    """Return the header and the body of each message."""
    # Each piece is the body of one message, followed by the header of the next. The first has only a header.
    pieces = reply.split(_BODY_START)
    headers = [_header_at_end(piece) for piece in pieces[:-1]]
    next_headers = [*headers[1:], ""]
    messages = []
    for header, piece, next_header in zip(headers, pieces[1:], next_headers, strict=True):
        body = _BODY_END.split(piece.removesuffix(next_header), maxsplit=1)[0]
        messages.append((header, body))
    return messages


def _header_at_end(text: str) -> str:
    match = _HEADER_AT_END.search(text[-_MAX_HEADER_LENGTH:])
    if match is None:
        return ""
    return match[0]


def _recipient(header: str) -> str:
    """Return whom a message is addressed to, such as "functions.python", or "" if its header does not say."""
    match = _RECIPIENT.search(header)
    if match is None:
        return ""
    return match[1]


def _restore_special_tokens(reply: str) -> str:
    """Put back the tokens round each header, if the reply has channels and a server has stripped some or all."""
    if _BODY_START in reply:
        return reply
    has_channels = _STRIPPED_FIRST_HEADER.match(reply) or _STRIPPED_HEADER.search(reply) or "<|channel|>" in reply
    if not has_channels:
        return reply
    # Headers that are only partly stripped are first stripped fully, so that one pattern finds them all.
    fully_stripped = re.sub(r"(?:<\|start\|>assistant)?<\|channel\|>", "assistant", reply)
    restored = _STRIPPED_HEADER.sub(r"<|end|><|channel|>\1<|message|>", fully_stripped)
    # Whatever comes before the first header is reasoning.
    return "<|channel|>analysis<|message|>" + restored
