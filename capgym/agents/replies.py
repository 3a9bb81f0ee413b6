"""Taking the code out of a model's reply."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator

MAX_REPLY = 2 << 20
PYTHON = ("python", "python3", "py", "py3", "ipython")

CUT_OFF = "Your reply was cut off before its code ended, so nothing ran. Be briefer."
EMPTY = "Your reply was empty, so nothing ran. Reply with one ```python block."
NO_CODE = "Your reply had no Python code, so nothing ran. Reply with one ```python block; call done() to finish."
TOO_LONG = "Your reply was too long to read, so nothing ran."

# A tag beside a quote or in `ticks` is only mentioned, and is not the model's thinking.
_THINK_TAG = re.compile(r"""(?<!["'])<(/?)(?:think|thinking|reasoning)>(?!["']|`[^`])""", re.IGNORECASE)
_FENCE = re.compile(r"`{3,}|^[ \t]*~{3,}")


class NoCodeError(Exception):
    """Carries what to tell the model."""


def extract_code(reply: str | None, *, cut_off: bool = False) -> str:
    """The answer's Python blocks, joined; or the answer itself if it is bare code."""
    if len(reply or "") > MAX_REPLY:
        raise NoCodeError(TOO_LONG)
    answer = _without_thinking((reply or "").replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff"))
    if not answer.strip():
        raise NoCodeError(CUT_OFF if cut_off else EMPTY)
    blocks = list(_blocks(answer))
    candidates = [(language, code) for language, code in blocks if language in (*PYTHON, "") and code]
    # Beside other blocks, an unmarked one that is not code is the output that the model expects.
    chosen = [code for language, code in candidates if language or _is_code(code)] or [code for _, code in candidates]
    if chosen:
        return "\n".join(chosen)
    if not cut_off and _is_code(bare := _tidy(answer)):
        return bare
    raise NoCodeError(CUT_OFF if cut_off else NO_CODE)


def _without_thinking(reply: str) -> str:
    kept: list[str] = []
    start: int | None = 0
    for tag in _THINK_TAG.finditer(reply):
        if tag[1]:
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


def _blocks(answer: str) -> Iterator[tuple[str, str]]:
    """The language and text of each fenced block."""
    fence, language, lines = "", "", list[str]()
    for line in answer.split("\n"):
        if not fence:
            if not (opening := _FENCE.search(line)):
                continue
            fence, rest = opening[0].strip(), line[opening.end() :].strip()
            if fence not in rest:
                # In a sentence that only mentions a fence, words follow it.
                if line[: opening.start()].strip() and " " in rest:
                    fence = ""
                language, lines = re.split(r"[^\w+#-]", rest.lstrip("{."), maxsplit=1)[0].lower(), []
                continue
            line = rest[: rest.index(fence)]
            word, _, code = line.partition(" ")
            yield (word.lower(), code.strip()) if word.lower() in PYTHON else ("", line.strip())
            fence = ""
        elif line.rstrip().endswith(fence) and not line.lstrip().startswith("#"):
            yield language, _tidy("\n".join([*lines, line.rstrip().rstrip(fence[0])]))
            fence = ""
        else:
            lines.append(line)
    if fence:
        raise NoCodeError(CUT_OFF)


def _tidy(code: str) -> str:
    return textwrap.dedent(code).strip("\n").rstrip()


def _is_code(text: str) -> bool:
    """Whether it parses and does something. "Done" parses too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    acts = ast.Call, ast.Assign, ast.AugAssign, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
    return any(isinstance(node, acts) for node in ast.walk(tree))
