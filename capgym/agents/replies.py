"""Taking the code out of a model's reply."""

import ast
import re
import textwrap
import warnings

from capgym.source_files import tidy

MAX_REPLY = 2 << 20
MAX_UNMARKED = 64 << 10
"""Characters of unmarked text that are parsed, in the host, to see whether they are code."""
PYTHON = ("python", "python3", "py", "py3", "ipython")

CUT_OFF = "Your reply was cut off before its code ended, so nothing ran. Be briefer."
EMPTY = "Your reply was empty, so nothing ran. Reply with one ```python block."
NO_CODE = "Your reply had no Python code, so nothing ran. Reply with one ```python block; call done() to finish."
TOO_LONG = "Your reply was too long to read, so nothing ran."

# A tag between quotes or ticks is only mentioned. It is matched first, and so passed over.
_THINK_TAG = re.compile(r"""(["'`])</?\w+>\1(?!`)|<(?P<closing>/?)(?:think|thinking|reasoning)>""", re.IGNORECASE)
_FENCE = re.compile(r"`{3,}|^[ \t]*~{3,}")


class NoCodeError(Exception):
    """Carries what to tell the model."""


def extract_code(reply: str | None, *, cut_off: bool = False) -> str:
    """The answer's Python blocks, joined; or the answer itself if it is bare code."""
    if len(reply or "") > MAX_REPLY:
        raise NoCodeError(TOO_LONG)
    answer = without_thinking(tidy(reply or ""))
    if not answer.strip():
        raise NoCodeError(CUT_OFF if cut_off else EMPTY)
    blocks = _blocks(answer)
    candidates = [(language, code) for language, code in blocks if language in (*PYTHON, "") and code]
    # Beside other blocks, an unmarked one that is not code is the output that the model expects.
    chosen = [code for language, code in candidates if language or _is_code(code)] or [code for _, code in candidates]
    if chosen:
        return "\n".join(chosen)
    if not cut_off and _is_code(bare := _tidy(answer)):
        return bare
    raise NoCodeError(CUT_OFF if cut_off else NO_CODE)


def without_thinking(reply: str) -> str:
    kept: list[str] = []
    start: int | None = 0
    for tag in _THINK_TAG.finditer(reply):
        if tag[1]:
            continue
        if tag["closing"]:
            if start is not None:
                # The opening tag was in the chat template, so everything so far was thinking.
                kept.clear()
            start = tag.end()
        elif start is not None:
            kept.append(reply[start : tag.start()])
            start = None
    if start is None:
        raise NoCodeError(CUT_OFF)
    return "\n".join([*kept, reply[start:]])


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


def code_or_problem(reply: str | None, *, cut_off: bool) -> tuple[str, str | None]:
    try:
        return extract_code(reply, cut_off=cut_off), None
    except NoCodeError as problem:
        return "", str(problem)
