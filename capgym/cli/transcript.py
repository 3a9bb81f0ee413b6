"""This module prints an episode as it is played: each turn's code and output, and at the end its outcome.

A turn is one piece of the agent's code: an `Action` before it runs, and a `Turn` afterwards. A trial is an episode on a
robot, whose number is stored as its seed. A fault is a failure of the infrastructure.
"""

from typing import TYPE_CHECKING

from capgym.cli.terminal import say, say_code

if TYPE_CHECKING:
    from capgym.agents import Action
    from capgym.runs import Episode, Turn

OUTPUT_INDENT = "  | "


class Transcript:
    """This prints the episodes that it watches, and numbers their turns."""

    def __init__(self) -> None:
        self._turn_number = 0

    def watch(self, episode: "Episode", event: "Action | Turn | None") -> None:
        """Print the start of the episode if `event` is None, or else a turn's action or its output."""
        from capgym.agents import Action

        if event is None:
            self._show_start(episode)
        elif isinstance(event, Action):
            self.show_action(event)
        elif event.output:
            say(event.output, "yellow" if event.error else "", indent=OUTPUT_INDENT)

    def show_action(self, action: "Action") -> None:
        """Print the next turn's code, or the model's reply and why no code could be taken from it."""
        self._turn_number += 1
        say(f"\nTurn {self._turn_number}", "bold cyan")
        if action.problem:
            say(action.reply or "(no reply)", "dim", indent="    ")
            say(action.problem, "yellow", indent=OUTPUT_INDENT)
        else:
            say_code(action.code)

    def _show_start(self, episode: "Episode") -> None:
        self._turn_number = 0
        subject = f"{episode.task}, seed {episode.seed}"
        if episode.robot:
            subject = f"Trial {episode.seed}, on a {episode.robot}"
        agent = episode.agent.name
        if episode.agent.privileged:
            agent += ", which reads true state"
        # Such an agent tries each turn out in a copy of the simulation before it plays it.
        if episode.agent.rehearses:
            agent += ", which rehearses in the simulator"
        say(f"{subject}. Agent: {agent}.", "bold")
        say(episode.instruction)


def show_outcome(episode: "Episode") -> None:
    """Print how an episode ended, and for a failure its cause. Progress is how near the goal was, from 0 to 1."""
    if episode.fault:
        say(f"\nError, not counted as a failure. {episode.fault}", "bold red", error=True)
        return
    turns = "1 turn" if len(episode.turns) == 1 else f"{len(episode.turns)} turns"
    seconds = episode.turns[-1].time if episode.turns else 0.0
    if episode.robot:
        line = f"\nTrial {episode.seed}: {episode.outcome}, after {turns} and {seconds:.1f} seconds."
        if episode.ending == "stopped":
            line += " The arm was stopped."
        say(line, "bold")
        return
    duration = f"{turns} and {seconds:.1f} simulated seconds"
    if episode.success:
        say(f"\nSuccess, in {duration}.", "bold green")
        return
    line = f"\nFailure, with progress {episode.progress:.2f} after {duration}."
    if episode.ending.endswith("limit"):
        line += f" It met the {episode.ending.replace('_', ' ')}."
    say(line, "bold red")
    failure = episode.failure
    if failure:
        say(f"{failure.cause.replace('_', ' ').capitalize()}, in turn {failure.turn}: {failure.detail}.")
