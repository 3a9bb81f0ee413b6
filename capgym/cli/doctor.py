"""This module defines `capgym doctor`, which reports what works on this machine."""

import typer

from capgym.cli.terminal import say


def doctor() -> None:
    """Report the renderer, the sandbox and the extras."""
    from capgym.checks.doctor import check_machine

    is_usable = True
    for finding in check_machine():
        line = f"{finding.subject + ':':<16} {finding.text}"
        if finding.works:
            say(line)
        elif finding.required:
            say(line, "red")
            is_usable = False
        else:
            say(line, "yellow")
    if not is_usable:
        raise typer.Exit(1)
