"""`capgym doctor`."""

import typer

from capgym.cli.terminal import say


def doctor() -> None:
    """Report the renderer, the sandbox and the extras."""
    from capgym.checks.doctor import check_machine

    findings = check_machine()
    for finding in findings:
        style = "" if finding.works else "red" if finding.required else "yellow"
        say(f"{finding.subject + ':':<16} {finding.text}", style)
    if any(finding.required and not finding.works for finding in findings):
        raise typer.Exit(1)
