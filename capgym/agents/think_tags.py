"""Telling a reply's answer from the reasoning before it, for servers that pass both on as one text.

Code in the reasoning is a draft, and must never run. Each family of models marks its reasoning in its own way.
"""

import re

_TAG = (
    r"(?i:(?:[a-z]{1,12}[:|_])?(?:think(?:ing|_fast|_faster)?|thoughts?|reasoning|analysis|scratchpad)(?::\w{1,20})?)"
)
"""The name in <think> and its kin: <thought>, <seed:think>, <mm:think>, <longcat_think>, <ifm|think>, <think:ID>."""
_PAIRS = (
    (f"<{_TAG}>", f"</{_TAG}>"),
    (r"\[THINK(?:ING)?\]|(?<![\w)\]= ])\[think(?:ing)?\]", r"(?i:\[/think(?:ing)?\])"),  # Mistral
    (r"<\|thinking\|>", r"<\|?/\|?think(?:ing)?\|>"),
    ("<unused94>", "<unused95>"),  # MedGemma
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    (r"<\|channel>", r"<channel\|>"),  # Gemma 4
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),  # PLaMo
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
)
"""Marks that open and close reasoning. A chat template may write the first, and then a reply has only the second."""
_WEAK_PAIRS = (
    (r"<\|think\|>", r"<\|end\|>"),  # Solar
    (r"<\|content_thinking\|>", r"<\|end_message\|>"),  # Inkling
)
"""Marks whose second has other uses too, so it closes reasoning only after the first has opened it."""
_ANSWER_MARKS = (
    r"\[BEGIN FINAL RESPONSE\]",  # Apriel
    r"<\|begin\|>assistant<\|content\|>",  # Solar
    r"<\|content_text\|>",  # Inkling
    r"(?=<\|tools_prefix\|>|<ifm\|tool_calls>)",  # Apertus and K2-Horizon may go from reasoning straight to a call.
)
"""Marks that begin the answer, so that all before them is reasoning."""
_GRANITE_OPENING = re.compile("Here(?: is|'s) my thought process:")
_GRANITE_CLOSING = re.compile("Here(?: is|'s) my response:")
"""Granite 3.2 marks in plain words, which any model may write, so they count only together."""

_OPENING = "|".join(opening for opening, _ in _PAIRS)
_CLOSING = "|".join([*(closing for _, closing in _PAIRS), *_ANSWER_MARKS])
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
_STRIPPED_ANALYSIS = re.compile(r"\s*+analysis\s*+[A-Z]")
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
    opening = _GRANITE_OPENING.search(reply)
    if opening and (closing := _GRANITE_CLOSING.search(reply, opening.end())):
        reply = reply[closing.end() :]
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
    return _unwrapped("\n".join([*kept, reply[start:]]))


def _unwrapped(answer: str) -> str:
    """Without the marks that some families put round the whole answer."""
    if opening := _WRAPPER.match(answer.lstrip()):
        answer = answer.lstrip()[opening.end() :]
    for closing in list(_WRAPPER.finditer(answer))[:-3:-1]:
        if answer[closing.end() :].strip():
            break
        answer = answer[: closing.start()]
    return answer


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
    if not (_STRIPPED_ANALYSIS.match(reply) or _STRIPPED_HEADER.search(reply) or "<|channel|>" in reply):
        return reply
    reply = re.sub(r"(?:<\|start\|>assistant)?<\|channel\|>", "assistant", reply)
    return "<|channel|>analysis<|message|>" + _STRIPPED_HEADER.sub(r"<|end|><|channel|>\1<|message|>", reply)
