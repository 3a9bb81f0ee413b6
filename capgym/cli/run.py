"""`capgym run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import capgym
from capgym.cli.playing import Playing, with_playing_flags
from capgym.cli.terminal import say, say_code

if TYPE_CHECKING:
    from capgym.agents import Action
    from capgym.runs import Episode, Turn


@with_playing_flags
def run(
    playing: Playing,
    task: Annotated[str, Argument(help="A task's id, such as capbench/stack, or a Python or BDDL file.")],
    seed: Annotated[int, Option(min=0, max=2**63 - 1, show_default=True, help="The scene to play.")] = 0,
    out: Annotated[Path | None, Option(help="The folder to write. By default, a new one under runs/.")] = None,
    video: Annotated[bool, Option(help="Draw the episode's video.")] = True,
    watch: Annotated[bool, Option("--watch", help="Show the simulation in a window, in real time.")] = False,
) -> None:
    """Play one episode, and leave its record, video, summary and report. By default the expert plays."""
    with capgym.make(task, **playing.env_arguments()) as env:
        from capgym import expert, runs
        from capgym.runs.running import fresh_folder

        agent = playing.agent() or expert.Expert(env)
        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, agent, seed, out, video=video, watch=_show, live=watch)
    show_outcome(episode)
    say(f"Report: {out / 'report.html'}")
    if episode.fault:
        raise typer.Exit(1)


def _show(episode: "Episode", event: "Action | Turn | None") -> None:
    from capgym.agents import Action

    if event is None:
        privileged = ", which reads true state" if episode.agent.privileged else ""
        say(f"{episode.task}, seed {episode.seed}. Agent: {episode.agent.name}{privileged}.", "bold")
        say(episode.instruction)
    elif isinstance(event, Action):
        say(f"\nTurn {len(episode.turns) + 1}", "bold cyan")
        if event.problem:
            say(event.reply or "(no reply)", "dim", indent="    ")
            say(event.problem, "yellow", indent="  | ")
        else:
            say_code(event.code)
    elif event.output:
        say(event.output, "yellow" if event.error else "", indent="  | ")


def show_outcome(episode: "Episode") -> None:
    if episode.fault:
        say(f"\nError, not counted as a failure. {episode.fault}", "bold red", error=True)
        return
    count, seconds = len(episode.turns), episode.turns[-1].time if episode.turns else 0.0
    took = f"{count} turn{'' if count == 1 else 's'} and {seconds:.1f} simulated seconds"
    if episode.success:
        say(f"\nSuccess, in {took}.", "bold green")
    else:
        limit = f" It met the {episode.ending.replace('_', ' ')}." if episode.ending.endswith("limit") else ""
        say(f"\nFailure, with progress {episode.progress:.2f} after {took}.{limit}", "bold red")
        if failure := episode.failure:
            say(f"{failure.cause.capitalize()}, in turn {failure.turn}: {failure.detail}.")
