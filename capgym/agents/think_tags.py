"""This module separates a reply's answer from the reasoning before it, for servers that pass both on as one text.

Code in the reasoning is a draft, and must never run. Most models put their reasoning between two markers, such as
<think> and </think>, but each family has markers of its own, so they are listed here as regular expressions. A chat
template is the program with which a server turns the conversation into the model's input text.
"""

import re

from capgym.agents.channels import without_reasoning_channels

_THINK_TAG_NAME = (
    r"(?i:(?:[a-z]{1,12}[:|_])?(?:think(?:ing|_fast|_faster)?|thoughts?|reasoning|analysis|scratchpad)(?::\w{1,20})?)"
)
"""This matches the name in <think>, <thought>, <seed:think>, <mm:think>, <longcat_think>, <ifm|think> or <think:ID>."""
_MARKER_PAIRS = (
    (f"<{_THINK_TAG_NAME}>", f"</{_THINK_TAG_NAME}>"),
    # In lower case, [think] could be Python, so it does not count after a name, a closing bracket, "=" or a space.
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
"""These open and close reasoning. A chat template may write the first marker, and then a reply has only the second."""
_WEAK_MARKER_PAIRS = (
    (r"<\|think\|>", r"<\|end\|>"),  # Solar
    (r"<\|content_thinking\|>", r"<\|end_message\|>"),  # Inkling
)
"""In these pairs the second marker has other uses too, so it closes reasoning only after the first has opened it."""
_ANSWER_MARKERS = (
    r"\[BEGIN FINAL RESPONSE\]",  # Apriel
    r"<\|begin\|>assistant<\|content\|>",  # Solar
    r"<\|content_text\|>",  # Inkling
    r"(?=<\|tools_prefix\|>|<ifm\|tool_calls>)",  # Apertus and K2-Horizon may go from reasoning straight to a call.
)
"""These begin the answer, so that all before them is reasoning."""

# Granite 3.2 marks its reasoning in plain words, which any model may write, so these two count only together.
_GRANITE_OPENING = re.compile("Here(?: is|'s) my thought process:")
_GRANITE_CLOSING = re.compile("Here(?: is|'s) my response:")

_OPENING = "|".join(opening for opening, _ in _MARKER_PAIRS)
_CLOSING = "|".join([closing for _, closing in _MARKER_PAIRS] + list(_ANSWER_MARKERS))
_WEAK_OPENING = "|".join(opening for opening, _ in _WEAK_MARKER_PAIRS)
_WEAK_CLOSING = "|".join(closing for _, closing in _WEAK_MARKER_PAIRS)
_ANY_MARKER = re.compile(
    # A marker between quotes or ticks is only mentioned. It is matched first, and so passed over.
    rf"""(?P<quote>["'`])(?:{_OPENING}|{_CLOSING})(?P=quote)(?!`)"""
    rf"|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})"
    rf"|(?P<weak_opening>{_WEAK_OPENING})|(?P<weak_closing>{_WEAK_CLOSING})"
)
"""This matches any of the markers above. The name of the group that matched gives its kind."""

_ANSWER_WRAPPER = re.compile(
    r"</?(?:response|answer)>|\[END FINAL RESPONSE\]|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
    r"|<\|(?:(?:START|END)_RESPONSE|(?:begin|end)_of_solution)\|>"
)
"""This matches the markers that some families put round the whole answer."""
_MAX_CLOSING_WRAPPERS = 2
"""An answer can end with this many wrappers, as when both a response and its message are closed."""


class UnfinishedThinkingError(Exception):
    """The reply ends in the middle of its reasoning."""


def without_thinking(reply: str) -> str:
    """Return the answer alone, without the model's reasoning or the markers round it.

    Raises:
        UnfinishedThinkingError: Reasoning is opened and never closed.
    """
    reply = without_reasoning_channels(reply)
    reply = _without_granite_reasoning(reply)
    answer = _without_marked_reasoning(reply)
    return _without_wrappers(answer)


def _without_granite_reasoning(reply: str) -> str:
    opening = _GRANITE_OPENING.search(reply)
    if opening is None:
        return reply
    closing = _GRANITE_CLOSING.search(reply, opening.end())
    if closing is None:
        return reply
    return reply[closing.end() :]


def _without_marked_reasoning(reply: str) -> str:
    """Return the stretches of the reply that lie outside the markers of reasoning, joined by newlines."""
    answer_pieces: list[str] = []
    piece_start = 0
    is_in_reasoning = False
    was_opened_weakly = False
    for marker in _ANY_MARKER.finditer(reply):
        kind = marker.lastgroup
        if is_in_reasoning:
            if kind == "closing" or (kind == "weak_closing" and was_opened_weakly):
                is_in_reasoning = False
                piece_start = marker.end()
        elif kind in ("opening", "weak_opening"):
            answer_pieces.append(reply[piece_start : marker.start()])
            is_in_reasoning = True
            was_opened_weakly = kind == "weak_opening"
        elif kind == "closing":
            # The opening marker was in the chat template, so everything so far was reasoning.
            answer_pieces.clear()
            piece_start = marker.end()
    if is_in_reasoning:
        raise UnfinishedThinkingError
    answer_pieces.append(reply[piece_start:])
    return "\n".join(answer_pieces)


def _without_wrappers(answer: str) -> str:
    """Remove markers such as <answer> from the two ends of the answer. Any in between are part of it."""
    opening = _ANSWER_WRAPPER.match(answer.lstrip())
    if opening:
        answer = answer.lstrip()[opening.end() :]
    last_wrappers = list(_ANSWER_WRAPPER.finditer(answer))[-_MAX_CLOSING_WRAPPERS:]
    for closing in reversed(last_wrappers):
        if answer[closing.end() :].strip():
            break
        answer = answer[: closing.start()]
    return answer
