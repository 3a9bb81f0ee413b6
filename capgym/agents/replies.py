"""Taking the code out of a model's reply."""

import ast
import re
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress

from capgym.agents.think_tags import UnfinishedThinkingError, without_thinking
from capgym.agents.tool_calls import begins_like_a_call, code_in_tags, code_in_unmarked_calls
from capgym.source_files import normalize_newlines

MAX_REPLY = 2 << 20
MAX_UNMARKED = 64 << 10
"""Characters of unmarked text that are parsed, in the host, to see whether they are code."""
PYTHON = ("python", "python3", "py", "py3", "ipython", "tool_code")

FENCED_REPLY = "Reply with one ```python block."
TOOL_REPLY = "Call the python tool."
CUT_OFF = "Your reply was cut off, so nothing ran. Be briefer."
EMPTY = f"Your reply was empty, so nothing ran. {FENCED_REPLY}"
NO_CODE = f"Your reply had no Python code, so nothing ran. {FENCED_REPLY} Call done() to finish."
REFUSED = f"You declined to answer, so nothing ran. {FENCED_REPLY}"
TOO_LONG = "Your reply was too long to read, so nothing ran."

_FENCE = re.compile(r"`{3,}|^[ \t]*~{3,}")


class NoCodeError(Exception):
    """Carries what to tell the model."""


def extract_code(reply: str | None, called: Sequence[str] = (), *, cut_off: bool = False) -> str:
    """The code to run: that of the reply's tool calls, or else its Python blocks, or else the answer if it is code.

    `called` is the code of the tool calls that the server has parsed.
    """
    if len(reply or "") > MAX_REPLY:
        raise NoCodeError(TOO_LONG)
    # Even a whole block may be a draft, in reasoning whose opening mark was in the chat template.
    if cut_off:
        raise NoCodeError(CUT_OFF)
    if called:
        return _joined_calls(called)
    try:
        answer = without_thinking(normalize_newlines(reply or ""))
    except UnfinishedThinkingError:
        raise NoCodeError(CUT_OFF) from None
    if not answer.strip():
        raise NoCodeError(EMPTY)
    if in_tags := code_in_tags(answer):
        return _joined_calls(in_tags)
    fenced, bare = _fenced_code(answer), _tidy(answer)
    if fenced and not begins_like_a_call(fenced):
        return fenced
    if _is_code(bare) and not begins_like_a_call(bare):
        return bare
    if unmarked := code_in_unmarked_calls(answer):
        return _joined_calls(unmarked)
    if fenced or _is_code(bare):
        return fenced or bare
    raise NoCodeError(NO_CODE)


def answer_in(reply: str | None, *, cut_off: bool) -> str:
    """What a reply says after its reasoning, or nothing if it was not finished."""
    with suppress(UnfinishedThinkingError):
        return "" if cut_off else without_thinking(reply or "").strip()
    return ""


def _joined_calls(codes: Sequence[str]) -> str:
    """Models sometimes fence the code inside a call as well."""
    unfenced = [
        _fenced_code(code) if code.lstrip().startswith("```") else _tidy(code)
        for code in map(normalize_newlines, codes)
    ]
    if not any(unfenced):
        raise NoCodeError(NO_CODE)
    return "\n".join(filter(None, unfenced))


def _fenced_code(answer: str) -> str:
    candidates = [(language, code) for language, code in _blocks(answer) if language in (*PYTHON, "") and code]
    # Beside other blocks, an unmarked one that is not code is the output that the model expects.
    chosen = [code for language, code in candidates if language or _is_code(code)] or [code for _, code in candidates]
    return "\n".join(chosen)


def _blocks(answer: str) -> list[tuple[str, str]]:
    """The language and text of each fenced block. Code fenced within one line counts only if there is no other."""
    blocks, inline = [], []
    fence, language, lines = "", "", list[str]()
    for line in answer.split("\n"):
        if fence:
            alone, after_code = line.lstrip().startswith(fence), line.rstrip().endswith(fence) and "#" not in line
            if alone or after_code:
                blocks.append((language, _tidy("\n".join([*lines, "" if alone else line.rstrip().rstrip(fence[0])]))))
                fence = ""
            else:
                lines.append(line)
        elif opening := _FENCE.search(line):
            mark, rest = opening[0].strip(), line[opening.end() :].strip()
            if mark in rest:
                word, _, code = (text := rest[: rest.index(mark)].strip()).partition(" ")
                inline.append(("python", code.strip()) if word.lower() in PYTHON else ("", text))
            # In a sentence that only mentions a fence, words follow it.
            elif not (line[: opening.start()].strip() and " " in rest):
                fence, language, lines = mark, re.split(r"[^\w+#-]", rest.lstrip("{."), maxsplit=1)[0].lower(), []
    if fence:
        raise NoCodeError(CUT_OFF)
    return blocks or inline


def _tidy(code: str) -> str:
    return textwrap.dedent(code).strip("\n").rstrip()


def _is_code(text: str) -> bool:
    """Whether it parses and does something. "Done" parses too, and so does a printed Motion(...)."""
    if len(text) > MAX_UNMARKED:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    acts = ast.Assign, ast.AugAssign, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
    called = (getattr(node.func, "id", "method") for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(isinstance(node, acts) for node in ast.walk(tree)) or any(
        name.islower() and name != "array" for name in called
    )


def code_or_problem(reply: str | None, called: Sequence[str] = (), *, cut_off: bool) -> tuple[str, str | None]:
    try:
        return extract_code(reply, called, cut_off=cut_off), None
    except NoCodeError as problem:
        return "", str(problem)
