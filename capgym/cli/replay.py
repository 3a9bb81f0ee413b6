"""`capgym replay`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capgym.cli.terminal import say
from capgym.errors import CapgymError, InputError


def replay(
    folder: Annotated[Path, Argument(help="A run's folder, or one episode's.")],
    task: Annotated[str | None, Option(help="The task's file, if it has moved or changed.")] = None,
    primitives: Annotated[list[Path] | None, Option(help="Likewise a file of primitives. Repeatable.")] = None,
    unconfined: Annotated[bool, Option("--unconfined", help="Run the recorded code with your own rights.")] = False,
) -> None:
    """Run recorded episodes again, and say whether each turn ends in the same state, bit for bit."""
    from capgym import runs
    from capgym.records.layout import find_episodes

    episodes = find_episodes(folder)
    matched = unusable = 0
    for path in episodes:
        try:
            result = runs.replay(path, task=task, primitives=primitives or (), unconfined=unconfined)
        except CapgymError as error:
            unusable += isinstance(error, InputError)
            say(f"{path}: cannot be replayed. {error}", "red", error=True)
            continue
        matched += result.matches
        if result.matches:
            until = " up to its fault" if result.episode.fault else ""
            say(f"{path}: matches{until}.", "green")
        else:
            say(f"{path}: differs: {'; '.join([str(result.mismatch), *result.changes])}.", "red")
    say(f"{matched} of {len(episodes)} episodes match.", "bold")
    if matched < len(episodes):
        raise typer.Exit(2 if unusable == len(episodes) else 1)
