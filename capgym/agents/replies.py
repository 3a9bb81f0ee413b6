"""This module takes the code to run out of a model's reply, or says why there is none.

The model is asked for one fenced block of Python, or to pass its code to a tool named `python`, but models answer in
many forms. Any form is accepted in which the code is plainly meant to run. Nothing runs from the model's reasoning, or
from a reply that was cut off, because a draft or half of a program could move the robot in ways that the model did not
intend.
"""

from collections.abc import Sequence

from capgym.agents.code_blocks import UnclosedFenceError, fenced_code, looks_like_code, tidy_code
from capgym.agents.think_tags import UnfinishedThinkingError, without_thinking
from capgym.agents.tool_calls import begins_like_a_call, code_in_marked_calls, code_in_unmarked_calls
from capgym.source_files import normalize_newlines

MAX_REPLY_LENGTH = 2 << 20
"""A reply of more characters than this is not read, which bounds the time and memory that it can take."""

# When its reply ran nothing, the model is told one of these in place of the code's output.
ASK_FOR_BLOCK = "Reply with one ```python block."
ASK_FOR_TOOL_CALL = "Call the python tool."
CUT_OFF = "Your reply was cut off, so nothing ran. Be briefer."
EMPTY = f"Your reply was empty, so nothing ran. {ASK_FOR_BLOCK}"
NO_CODE = f"Your reply had no Python code, so nothing ran. {ASK_FOR_BLOCK} Call done() to finish."
NO_CODE_IN_CALL = f"Your tool call held no Python code, so nothing ran. {ASK_FOR_BLOCK}"
REFUSED = f"You declined to answer, so nothing ran. {ASK_FOR_BLOCK}"
TOO_LONG = "Your reply was too long to read, so nothing ran."


class NoCodeError(Exception):
    """A reply has no code that can be run. The exception's message is what to tell the model."""


def extract_code(reply: str | None, called_code: Sequence[str] = (), *, cut_off: bool = False) -> str:
    """Return the code of the reply's tool calls, or else of its fenced blocks, or else the answer if it is bare code.

    Args:
        reply: The reply's text, which may begin with the model's reasoning.
        called_code: The code of each tool call that the server has parsed.
        cut_off: Whether the model was stopped before it had finished.

    Raises:
        NoCodeError: There is nothing to run.
    """
    reply = reply or ""
    if len(reply) > MAX_REPLY_LENGTH:
        raise NoCodeError(TOO_LONG)
    # Even a whole block may be a draft. Some servers put <think> in the prompt, and then a reply that was cut off
    # before its </think> has no marker to show that it is all reasoning.
    if cut_off:
        raise NoCodeError(CUT_OFF)
    try:
        if called_code:
            return _join_calls(called_code)
        return _code_in_answer(without_thinking(normalize_newlines(reply)))
    except (UnfinishedThinkingError, UnclosedFenceError):
        raise NoCodeError(CUT_OFF) from None


def code_or_problem(reply: str | None, called_code: Sequence[str] = (), *, cut_off: bool) -> tuple[str, str | None]:
    """Return the code that `extract_code` finds and None, or else "" and what to tell the model."""
    try:
        return extract_code(reply, called_code, cut_off=cut_off), None
    except NoCodeError as problem:
        return "", str(problem)


def final_answer(reply: str | None, *, cut_off: bool) -> str:
    """Return what a reply says after its reasoning, or "" if it was not finished."""
    if cut_off:
        return ""
    try:
        return without_thinking(reply or "").strip()
    except UnfinishedThinkingError:
        return ""


def _code_in_answer(answer: str) -> str:
    """Return the code in a reply's text, from which the reasoning has been removed."""
    if not answer.strip():
        raise NoCodeError(EMPTY)
    marked_calls = code_in_marked_calls(answer)
    if marked_calls:
        return _join_calls(marked_calls)

    # A tool call that is written as JSON or as `python(code=...)` is valid Python too, but is not itself the code.
    block_code = fenced_code(answer)
    if block_code and not begins_like_a_call(block_code):
        return block_code
    bare_code = tidy_code(answer)
    is_bare_code = looks_like_code(bare_code)
    if is_bare_code and not begins_like_a_call(bare_code):
        return bare_code
    unmarked_calls = code_in_unmarked_calls(answer)
    if unmarked_calls:
        return _join_calls(unmarked_calls)

    # What began like a tool call has turned out not to be one.
    if block_code:
        return block_code
    if is_bare_code:
        return bare_code
    raise NoCodeError(NO_CODE)


def _join_calls(code_per_call: Sequence[str]) -> str:
    """Join the code of several tool calls into one program."""
    pieces = []
    for raw_code in code_per_call:
        code = normalize_newlines(raw_code)
        # Models sometimes fence the code inside a call as well.
        if code.lstrip().startswith("```"):
            pieces.append(fenced_code(code))
        else:
            pieces.append(tidy_code(code))
    if not any(pieces):
        raise NoCodeError(NO_CODE)
    return "\n".join(piece for piece in pieces if piece)
