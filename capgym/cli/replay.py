"""This module defines `capgym replay`, which checks that recorded episodes come out the same when they run again.

A turn is one piece of the agent's code, and primitives are the functions that it calls. The command exits with 0 if
every episode matches, with 2 if bad input kept all of them from being replayed, and otherwise with 1.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capgym.cli.terminal import say
from capgym.errors import CapgymError, InputError


def replay(
    folder: Annotated[Path, Argument(help="Name a run's folder, or one episode's.")],
    task: Annotated[str | None, Option(help="Use this task file, if the recorded one has moved or changed.")] = None,
    primitives: Annotated[
        list[Path] | None,
        Option(help="Use this file of primitives in place of the recorded ones. The flag may be repeated."),
    ] = None,
    unconfined: Annotated[
        bool, Option("--unconfined", help="Run the recorded code outside the sandbox, with your own rights.")
    ] = False,
) -> None:
    """Run recorded episodes again, and say whether each turn ends in the same state, bit for bit."""
    from capgym import runs
    from capgym.records.layout import find_episodes

    episodes = find_episodes(folder)
    match_count = 0
    bad_input_count = 0
    for path in episodes:
        try:
            result = runs.replay(path, task=task, primitives=primitives or (), unconfined=unconfined)
        except CapgymError as error:
            if isinstance(error, InputError):
                bad_input_count += 1
            say(f"{path}: cannot be replayed. {error}", "red", error=True)
            continue
        if result.matches:
            match_count += 1
            # A fault is a failure of the infrastructure that cut the recorded episode short.
            extent = " up to its fault" if result.episode.fault else ""
            say(f"{path}: matches{extent}.", "green")
        else:
            # The mismatch is the first difference. The changes are software versions that differ, which may explain it.
            say(f"{path}: differs: {'; '.join([str(result.mismatch), *result.changes])}.", "red")
    say(f"{match_count} of {len(episodes)} episodes match.", "bold")
    if bad_input_count == len(episodes):
        raise typer.Exit(2)
    if match_count < len(episodes):
        raise typer.Exit(1)
