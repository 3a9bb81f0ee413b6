"""Telling a reply's answer from the reasoning before it, for servers that pass both on as one text.

Code in the reasoning is a draft, and must never run. Each family of models marks its reasoning in its own way.
"""

import re

_TAG = r"(?i:(?:[a-z]{1,12}[:|_])?(?:think(?:ing|_fast|_faster)?|thoughts?|reasoning)(?::\w{1,20})?)"
"""The name in <think> and its kin: <thought>, <seed:think>, <mm:think>, <longcat_think>, <ifm|think>, <think:ID>."""
_PAIRS = (
    (f"<{_TAG}>", f"</{_TAG}>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    (r"<\|channel>", r"<channel\|>"),  # Gemma 4
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),  # PLaMo
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    ("Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
)
"""Marks that open and close reasoning. A chat template may write the first, and then a reply has only the second."""
_WEAK_PAIRS = (
    (r"<\|think\|>", r"<\|end\|>"),  # Solar
    (r"<\|content_thinking\|>", r"<\|end_message\|>"),  # Inkling
    ("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:"),  # Granite 3.2
)
"""Marks whose second has other uses too, so it closes reasoning only after the first has opened it."""

_OPENING = "|".join(opening for opening, _ in _PAIRS)
# Apertus and K2-Horizon may go from reasoning straight to a tool call.
_CLOSING = "|".join(closing for _, closing in _PAIRS) + r"|(?=<\|tools_prefix\|>|<ifm\|tool_calls>)"
_WEAK_OPENING, _WEAK_CLOSING = ("|".join(marks) for marks in zip(*_WEAK_PAIRS, strict=True))
# A mark between quotes or ticks is only mentioned. It is matched first, and so passed over.
_MARK = re.compile(
    rf"""(?P<quote>["'`])(?:{_OPENING}|{_CLOSING})(?P=quote)(?!`)"""
    rf"|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})"
    rf"|(?P<weak_opening>{_WEAK_OPENING})|(?P<weak_closing>{_WEAK_CLOSING})"
)

_HEADER = re.compile(
    r"(?:<\|start\|>assistant)? ?(?:to=[\w.]+)? ?(?:<\|channel\|>\w+)? ?(?:to=[\w.]+)? ?"
    r"(?:<\|constrain\|>)?(?:json|code)?\s*\Z"
)
_HEADER_LENGTH = 160
_MESSAGE_END = re.compile(r"<\|(?:end|call|return|eom|eot)\|>")
_STRIPPED_ANALYSIS = re.compile(r"\s*analysis(?=\S)")
_STRIPPED_HEADER = re.compile(
    r"assistant(final|analysis(?: to=[\w.]+)?|commentary(?: to=[\w.]+)?)(?: ?(?:json|code)(?=\S))?"
)
_WRAPPER = re.compile(
    r"</?(?:response|answer)>|\[END FINAL RESPONSE\]|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
    r"|<\|(?:(?:START|END)_RESPONSE|(?:begin|end)_of_solution)\|>"
)


class UnfinishedThinkingError(Exception):
    """The reply ends in the middle of its reasoning."""


def without_thinking(reply: str) -> str:
    """Return the answer alone."""
    reply = _final_channels(reply)
    kept: list[str] = []
    start: int | None = 0
    """Where the present stretch of answer began, or None within reasoning."""
    is_weak = False
    for mark in _MARK.finditer(reply):
        kind = mark.lastgroup
        if kind in ("opening", "weak_opening") and start is not None:
            kept.append(reply[start : mark.start()])
            start, is_weak = None, kind == "weak_opening"
        elif kind == "closing":
            if start is not None:
                # The opening mark was in the chat template, so everything so far was reasoning.
                kept.clear()
            start = mark.end()
        elif kind == "weak_closing" and start is None and is_weak:
            start = mark.end()
    if start is None:
        raise UnfinishedThinkingError
    return _WRAPPER.sub("", "\n".join([*kept, reply[start:]]))


def _final_channels(reply: str) -> str:
    """Keep what is meant for the user or for a tool, of a reply made of messages with headers, as gpt-oss writes."""
    reply = _with_channel_tokens(reply)
    if "<|message|>" not in reply:
        return reply
    pieces = reply.split("<|message|>")
    headers = [_HEADER.search(piece[-_HEADER_LENGTH:]) for piece in pieces[:-1]]
    names = [header[0] if header else "" for header in headers]
    kept = []
    for header, piece, next_header in zip(names, pieces[1:], [*names[1:], ""], strict=True):
        body = _MESSAGE_END.split(piece.removesuffix(next_header), maxsplit=1)[0]
        addressed = re.search(r"to=([\w.]+)", header)
        recipient = addressed[1] if addressed else None
        if recipient == "user" or (recipient is None and "final" in header):
            kept.append(body)
        elif recipient and "python" in recipient:
            kept.append(f"<|python_tag|>{body}<|eom_id|>")
    return "\n".join(kept)


def _with_channel_tokens(reply: str) -> str:
    """Put back the tokens of headers that a server has stripped, which leaves "analysis...assistantfinal..."."""
    if "<|message|>" in reply:
        return reply
    if not (_STRIPPED_ANALYSIS.match(reply) or _STRIPPED_HEADER.search(reply)):
        return reply
    if re.match(r"\s*analysis[\W_]", reply) and not _STRIPPED_HEADER.search(reply):
        # This is bare code that begins with a variable's name.
        return reply
    return "<|channel|>analysis<|message|>" + _STRIPPED_HEADER.sub(r"<|end|><|channel|>\1<|message|>", reply)
