"""`capgym skills`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from capgym.cli.flags import Unconfined
from capgym.cli.terminal import say

if TYPE_CHECKING:
    from capgym.skills import Verdict


def skills(
    runs: Annotated[list[Path], Argument(help="Folders of `bench` or `run`.")],
    out: Annotated[Path, Option(help="The new Python file to write.")],
    fresh_seeds: Annotated[int, Option(help="Other scenes to try each episode's code on.")] = 5,
    episodes: Annotated[int, Option(help="The most episodes to try, for each task of a run.")] = 10,
    primitives: Annotated[list[Path] | None, Option(help="In place of the recorded files. Repeatable.")] = None,
    unconfined: Unconfined = False,
) -> None:
    """Gather the functions of successful episodes that work again on fresh seeds, as a library for --skills."""
    from capgym.skills import gather_skills

    def show(each: "Verdict") -> None:
        said = (
            f"{'Kept' if each.kept else 'Rejected'} {each.function}, of {each.task}, seed {each.seed}: {each.reason}."
        )
        say(said, "green" if each.kept else "yellow")

    verdicts = gather_skills(
        runs,
        out,
        fresh_seeds=fresh_seeds,
        episodes=episodes,
        primitives=primitives or (),
        unconfined=unconfined,
        watch=show,
    )
    if kept := {each.function for each in verdicts if each.kept}:
        say(f"Wrote {out}, with: {', '.join(sorted(kept))}.")
    else:
        cause = "No function was kept" if verdicts else "No successful episode defines a function"
        say(f"{cause}, so nothing was written.")
