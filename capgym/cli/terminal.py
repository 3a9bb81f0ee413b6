"""This module prints to the terminal. Text from models and policies is shown as it is, and never as control codes."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from capgym.sandbox.output import printable

UNLIMITED_WIDTH = 10_000
"""A table is laid out as if the terminal had this many columns, so that no figure is ever cut to fit."""


def say(text: str, style: str = "", *, error: bool = False, indent: str = "") -> None:
    """Print text in one of rich's styles, with `indent` before each line. With `error`, it goes to stderr."""
    indented = textwrap.indent(printable(text).rstrip("\n"), indent, predicate=lambda line: True)
    console = Console(stderr=error, soft_wrap=True)
    console.print(_encodable(Text(indented, style), error))


def say_code(code: str) -> None:
    """Print Python code, indented and highlighted."""
    from rich.syntax import Syntax

    indented = textwrap.indent(printable(code), "    ")
    highlighted = Syntax(indented, "python", theme="ansi_dark", background_color="default").highlight(indented)
    highlighted.rstrip()
    Console(soft_wrap=True).print(_encodable(highlighted))


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column holds names, and whose other columns hold figures."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    table.add_column(header[0])
    for title in header[1:]:
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(*(_encodable(Text(printable(cell))) for cell in row))
    Console(width=UNLIMITED_WIDTH).print(table)


def say_report(folder: Path, *, error: bool = False) -> None:
    """Print where a run's report is, if the run got as far as writing one."""
    from capgym.report.pages import REPORT_FILE

    report = folder.expanduser() / REPORT_FILE
    if report.exists():
        say(f"Report: {report}", error=error)


def _encodable(text: Text, error: bool = False) -> Text:
    """Return the text with "?" for each character that the encoding of stdout, or of stderr, lacks."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text.plain = text.plain.encode(encoding, "replace").decode(encoding)
    return text
