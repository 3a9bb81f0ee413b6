"""This module finds the Python code in the fenced blocks of a model's Markdown answer.

It is more lenient than Markdown, because models are careless: a fence may open after other words on its line, close on
the last line of the code, or open and close within one line.
"""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass, field

MAX_UNLABELLED_LENGTH = 64 << 10
"""Unlabelled text is parsed outside the sandbox to see if it is code. Text of more characters is taken not to be."""
PYTHON_LABELS = ("python", "python3", "py", "py3", "ipython", "tool_code")
"""Models write one of these after the opening fence of a block of Python."""

_FENCE = re.compile(r"`{3,}|^[ \t]*~{3,}")
_END_OF_LABEL = re.compile(r"[^\w+#-]")
_BINDING_STATEMENTS = (ast.Assign, ast.AugAssign, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class UnclosedFenceError(Exception):
    """The text ends inside a fenced block, so the code in it may be incomplete."""


@dataclass(frozen=True)
class _CodeBlock:
    """This is a fenced block's text, with the label of its language in lower case, or "" if it has none."""

    language: str
    code: str


@dataclass
class _OpenBlock:
    """This is a block whose closing fence has not been reached. `fence` is the ticks or tildes that opened it."""

    fence: str
    language: str
    lines: list[str] = field(default_factory=list)

    def add_line(self, line: str) -> bool:
        """Take in the next line, and return whether it closes the block."""
        if line.lstrip().startswith(self.fence):
            self.lines.append("")
            return True
        # A fence may follow the last line of code, but one in a comment closes nothing.
        if line.rstrip().endswith(self.fence) and "#" not in line:
            self.lines.append(line.rstrip().rstrip(self.fence[0]))
            return True
        self.lines.append(line)
        return False


def fenced_code(answer: str) -> str:
    """Return the code of the blocks that are labelled as Python or not at all, joined in order, or "" if there is none.

    Raises:
        UnclosedFenceError: A block is never closed.
    """
    blocks = [block for block in _find_blocks(answer) if block.language in (*PYTHON_LABELS, "") and block.code]
    # Beside other blocks, an unlabelled one that is not code is the output that the model expects.
    likely_blocks = [block for block in blocks if block.language or looks_like_code(block.code)]
    return "\n".join(block.code for block in likely_blocks or blocks)


def tidy_code(code: str) -> str:
    """Return the code without its common indentation, and without blank lines at either end."""
    return textwrap.dedent(code).strip("\n").rstrip()


def looks_like_code(text: str) -> bool:
    """Return whether the text is Python that does something, by binding a name or calling a function.

    It is not enough that it parses. The word "Done" does, and so does a printed result such as `Motion(...)`.
    """
    if len(text) > MAX_UNLABELLED_LENGTH:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(isinstance(node, _BINDING_STATEMENTS) or _is_function_call(node) for node in ast.walk(tree))


def _is_function_call(node: ast.AST) -> bool:
    """Return whether the node calls a function or a method, and is not a printed value like `array([1, 2])`."""
    if not isinstance(node, ast.Call):
        return False
    if isinstance(node.func, ast.Name):
        # A printed object begins with its class's name, which has capitals, except for numpy's `array`.
        return node.func.id.islower() and node.func.id != "array"
    return True


def _find_blocks(answer: str) -> list[_CodeBlock]:
    """Return the answer's fenced blocks. Code that is fenced within one line counts only if there is no other."""
    blocks = []
    inline_blocks = []
    open_block: _OpenBlock | None = None
    for line in answer.split("\n"):
        if open_block is not None:
            is_closed = open_block.add_line(line)
            if is_closed:
                blocks.append(_CodeBlock(open_block.language, tidy_code("\n".join(open_block.lines))))
                open_block = None
            continue
        opening = _FENCE.search(line)
        if opening is None:
            continue
        fence = opening[0].strip()
        text_before = line[: opening.start()].strip()
        text_after = line[opening.end() :].strip()
        # A sentence that only mentions a fence has words on both sides of it.
        is_only_mentioned = bool(text_before) and " " in text_after
        if fence in text_after:
            inline_blocks.append(_inline_block(text_after.partition(fence)[0].strip()))
        elif not is_only_mentioned:
            open_block = _OpenBlock(fence, _language_label(text_after))
    if open_block is not None:
        raise UnclosedFenceError
    return blocks or inline_blocks


def _inline_block(text: str) -> _CodeBlock:
    """Return the block for text between two fences on one line, whose first word may be a label."""
    first_word, _, rest = text.partition(" ")
    if first_word.lower() in PYTHON_LABELS:
        return _CodeBlock("python", rest.strip())
    return _CodeBlock("", text)


def _language_label(text_after_fence: str) -> str:
    """Return the language that follows an opening fence, as in "Python", "python title=a.py" or "{.python}"."""
    return _END_OF_LABEL.split(text_after_fence.lstrip("{."), maxsplit=1)[0].lower()
