"""This module defines `capgym skills`, which gathers a library of reusable functions from successful episodes.

The functions are those that an agent defined in its own code. Primitives are the functions that the env provides to
that code, to which a user can add more.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from capgym.cli.flags import Unconfined
from capgym.cli.terminal import say

if TYPE_CHECKING:
    from capgym.skills import Verdict


def skills(
    runs: Annotated[list[Path], Argument(help="Name the folders of `bench` or `run` to gather from.")],
    out: Annotated[Path, Option(help="Write the library to this new Python file.")],
    fresh_seeds: Annotated[int, Option(help="Try each episode's code on this many other seeds.")] = 5,
    episodes: Annotated[int, Option(help="Try at most this many episodes of each task of a run.")] = 10,
    primitives: Annotated[
        list[Path] | None,
        Option(help="Use this file of primitives in place of the recorded ones. The flag may be repeated."),
    ] = None,
    unconfined: Unconfined = False,
) -> None:
    """Gather the functions of successful episodes that work again on fresh seeds, as a library for --skills."""
    from capgym.skills import gather_skills

    verdicts = gather_skills(
        runs,
        out,
        fresh_seeds=fresh_seeds,
        episodes=episodes,
        primitives=primitives or (),
        unconfined=unconfined,
        watch=_show_verdict,
    )
    kept = {verdict.function for verdict in verdicts if verdict.kept}
    if kept:
        say(f"Wrote {out}, with: {', '.join(sorted(kept))}.")
    else:
        cause = "No function was kept" if verdicts else "No successful episode defines a function"
        say(f"{cause}, so nothing was written.")


def _show_verdict(verdict: "Verdict") -> None:
    details = f"{verdict.function}, of {verdict.task}, seed {verdict.seed}: {verdict.reason}."
    if verdict.kept:
        say(f"Kept {details}", "green")
    else:
        say(f"Rejected {details}", "yellow")
