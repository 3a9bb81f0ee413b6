"""This module parses the text of a BDDL file, LIBERO's description of a task, into a tree of words and lists.

The syntax is Lisp's: brackets make lists, white space parts the words, and ";" begins a comment. `bddl` then gives the
tree its meaning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# These bound the work that a file can cause. LIBERO's own files are far below both.
MAX_NESTING = 12
MAX_TOKENS = 100_000

SECTION_KEYWORDS = (
    ":domain",
    ":requirements",
    ":language",
    ":regions",
    ":fixtures",
    ":objects",
    ":obj_of_interest",
    ":init",
    ":goal",
)
_SECTION_DEPTH = 3
"""This many lists are open at a section's keyword: the file itself, its `(define`, and the section."""
_TOKEN = re.compile(r"[()]|[^\s();]+")


class BddlError(Exception):
    """This is raised for a mistake at a line of a BDDL file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@dataclass(frozen=True)
class Expression:
    """This is either one word, which has a `text`, or a list in brackets, which has `items`."""

    line: int
    text: str = ""
    items: tuple["Expression", ...] = ()

    @property
    def word(self) -> str:
        """Return the word in lower case, since BDDL ignores case. It is empty for a list."""
        return self.text.lower()

    @property
    def head(self) -> str:
        """Return the first word of a list in lower case. It is empty if there is none."""
        if not self.items:
            return ""
        return self.items[0].word

    @property
    def arguments(self) -> tuple["Expression", ...]:
        """Return the items of a list after the first."""
        return self.items[1:]

    def as_text(self) -> str:
        """Write the expression out again, on one line."""
        if self.text:
            return self.text
        inner_text = " ".join(item.as_text() for item in self.items)
        return f"({inner_text})"


@dataclass
class _OpenList:
    """This is a list whose closing bracket has not been reached yet."""

    line: int
    items: list[Expression] = field(default_factory=list)


def parse(text: str) -> Expression:
    """Return the one `(define ...)` list of which a BDDL file consists."""
    whole_file = _OpenList(line=1)
    stack = [whole_file]
    for count, (line, token) in enumerate(_tokens(text), 1):
        if count > MAX_TOKENS or len(stack) > MAX_NESTING:
            raise BddlError(line, f"a file may have {MAX_TOKENS} words, nested {MAX_NESTING} deep.")
        if token == "(":
            stack.append(_OpenList(line))
        elif token == ")":
            if len(stack) == 1:
                raise BddlError(line, "this ) closes nothing.")
            closed = stack.pop()
            stack[-1].items.append(Expression(closed.line, items=tuple(closed.items)))
        elif token.lower() in SECTION_KEYWORDS and len(stack) > _SECTION_DEPTH:
            # Noticing this here points at the faulty section, and not at the end of the file.
            open_section = stack[_SECTION_DEPTH - 1]
            raise BddlError(open_section.line, f"a ( from here on is not closed before {token}, in line {line}.")
        else:
            stack[-1].items.append(Expression(line, token))
    if len(stack) > 1:
        raise BddlError(stack[-1].line, "a ( here is never closed.")
    top_level = whole_file.items
    if len(top_level) != 1 or top_level[0].head != "define":
        last_line = top_level[-1].line if top_level else 1
        raise BddlError(last_line, "the file must be one (define (problem ...) ...).")
    return top_level[0]


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """Yield each bracket and word outside the comments, after the number of its line."""
    for line_number, line in enumerate(text.split("\n"), 1):
        code, _, _ = line.partition(";")
        for match in _TOKEN.finditer(code):
            yield line_number, match[0]
