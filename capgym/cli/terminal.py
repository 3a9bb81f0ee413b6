"""Printing. Text from models and policies is shown as it is: never as markup or control codes."""

import sys
import textwrap
from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

from capgym.sandbox.output import printable


def say(text: str, style: str = "", *, error: bool = False, indent: str = "") -> None:
    _print(Text(textwrap.indent(printable(text).rstrip("\n"), indent, lambda line: True), style), error)


def say_code(code: str) -> None:
    indented = textwrap.indent(printable(code), "    ")
    highlighted = Syntax(indented, "python", theme="ansi_dark", background_color="default").highlight(indented)
    highlighted.rstrip()
    _print(highlighted, False)


def say_table(header: list[str], rows: list[list[str]]) -> None:
    """The first column to the left, and the others to the right. It is never cut to fit the terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        say("  ".join(cells), "bold" if row is header else "")


def say_report(folder: Path, *, error: bool = False) -> None:
    """Where a run's report is, if it got as far as one."""
    from capgym.report.pages import REPORT_FILE

    if (report := folder.expanduser() / REPORT_FILE).exists():
        say(f"Report: {report}", error=error)


def _print(text: Text, error: bool) -> None:
    encoding = (sys.stderr if error else sys.stdout).encoding or "utf-8"
    text.plain = text.plain.encode(encoding, "replace").decode(encoding)
    Console(stderr=error, soft_wrap=True).print(text)
