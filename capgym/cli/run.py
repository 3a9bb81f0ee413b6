"""`capgym run`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

import capgym
from capgym.cli.agent_flags import AgentFlags
from capgym.cli.flags import TASK_OR_ROBOT, Instruction, Keys, NewFolder, OptionalTask, RobotAddress, Viewer, with_flags
from capgym.cli.operator import TerminalOperator
from capgym.cli.terminal import say, say_code, say_report
from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.agents import Action, Agent
    from capgym.env import BridgeEnv
    from capgym.runs import Episode, Turn


@with_flags
def run(
    playing: AgentFlags,
    task: OptionalTask = None,
    seed: Annotated[
        int, Option(min=0, max=2**63 - 1, show_default=True, help="The scene, or the first trial's number.")
    ] = 0,
    out: NewFolder = None,
    video: Annotated[bool, Option(help="Draw a simulated episode's video.")] = True,
    watch: Viewer = False,
    robot: RobotAddress = None,
    instruction: Instruction = None,
    keys: Keys = None,
    yes: Annotated[bool, Option("--yes", help="Ask the operator nothing. The outcome is unjudged.")] = False,
    trials: Annotated[int, Option(min=1, max=10_000, help="How many trials to play on that robot.")] = 1,
    pause: Annotated[float, Option(min=0, max=3600, help="With --yes: seconds to reset the scene in.")] = 10.0,
) -> None:
    """Play an episode, and leave its record, video, summary and report. By default the expert plays."""
    if task is not None and robot is None:
        if instruction is not None or keys or trials > 1:
            raise InputError("--instruction, --keys and --trials go with --robot, and not with a task.")
        episodes = [_simulate(playing, task, seed, out, video, watch)]
    elif task is None and robot is not None and instruction is not None:
        if watch or playing.rehearse or not (playing.program or playing.model or playing.agent):
            raise InputError(
                "A robot behind a bridge needs --program, --model or --agent. It has no expert, --watch or --rehearse."
            )
        # A robot's cameras have their own size, whatever a checkpoint was trained on.
        options = {
            name: each
            for name, each in playing.env_arguments().items()
            if name != "image_size" or not playing.is_checkpoint
        }
        with playing.player() as agent, capgym.connect(robot, instruction, keys=keys, **options) as env:
            episodes = _try(env, cast("Agent", agent), range(seed, seed + trials), out, yes, pause)
    else:
        raise InputError(TASK_OR_ROBOT)
    if episodes[-1].fault:
        raise typer.Exit(1)


def _simulate(playing: AgentFlags, task: str, seed: int, out: Path | None, video: bool, watch: bool) -> "Episode":
    with capgym.make(task, **playing.env_arguments()) as env, playing.player() as player:
        from capgym import runs
        from capgym.runs.run_folder import fresh_folder
        from capgym.workers.job import agent_from

        agent = agent_from(player, env)
        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, agent, seed, out, video=video, watch=_Transcript().show, viewer=watch)
    show_outcome(episode)
    say_report(out)
    return episode


def _try(env: "BridgeEnv", agent: "Agent", trials: range, out: Path | None, yes: bool, pause: float) -> list["Episode"]:
    from capgym import runs
    from capgym.runs.run_folder import fresh_folder

    out, transcript = out or fresh_folder("robot"), _Transcript()

    operator, in_turn = TerminalOperator(transcript.show_action, yes, pause), False

    def show(episode: "Episode", event: "Action | Turn | None") -> None:
        nonlocal in_turn
        # The operator has seen each action already.
        if not (in_turn := event is not None and not isinstance(event, runs.Turn)):
            transcript.show(episode, event)

    def interrupt(*details: object) -> None:
        """A running turn is left to end as stopped, so that its record is whole."""
        again, operator.has_left = operator.has_left, True
        env.remote.stop()
        say(
            "\nThe arm is stopped, until the operator runs `capgym bridge stop --robot ADDRESS --clear`.",
            "bold red",
            error=True,
        )
        if again or not in_turn:
            raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, interrupt)
    try:
        episodes = runs.run_trials(env, agent, operator, out, trials=trials, watch=show)
        for episode in episodes:
            show_outcome(episode)
    finally:
        signal.signal(signal.SIGINT, usual)
        say_report(out)
    if operator.has_left:
        raise KeyboardInterrupt
    return episodes


class _Transcript:
    def __init__(self) -> None:
        self._turn = 0

    def show(self, episode: "Episode", event: "Action | Turn | None") -> None:
        from capgym.agents import Action

        if event is None:
            self._turn, privileged = 0, ", which reads true state" if episode.agent.privileged else ""
            rehearses = ", which rehearses in the simulator" * episode.agent.rehearses
            where = (
                f"Trial {episode.seed}, on a {episode.robot}"
                if episode.robot
                else f"{episode.task}, seed {episode.seed}"
            )
            say(f"{where}. Agent: {episode.agent.name}{privileged}{rehearses}.", "bold")
            say(episode.instruction)
        elif isinstance(event, Action):
            self.show_action(event)
        elif event.output:
            say(event.output, "yellow" if event.error else "", indent="  | ")

    def show_action(self, action: "Action") -> None:
        self._turn += 1
        say(f"\nTurn {self._turn}", "bold cyan")
        if action.problem:
            say(action.reply or "(no reply)", "dim", indent="    ")
            say(action.problem, "yellow", indent="  | ")
        else:
            say_code(action.code)


def show_outcome(episode: "Episode") -> None:
    if episode.fault:
        say(f"\nError, not counted as a failure. {episode.fault}", "bold red", error=True)
        return
    count, seconds = len(episode.turns), episode.turns[-1].time if episode.turns else 0.0
    took = f"{count} turn{'' if count == 1 else 's'} and {seconds:.1f} simulated seconds"
    if episode.robot:
        stopped = " The arm was stopped." * (episode.ending == "stopped")
        say(f"\nTrial {episode.seed}: {episode.outcome}, after {took.replace('simulated ', '')}.{stopped}", "bold")
    elif episode.success:
        say(f"\nSuccess, in {took}.", "bold green")
    else:
        limit = f" It met the {episode.ending.replace('_', ' ')}." if episode.ending.endswith("limit") else ""
        say(f"\nFailure, with progress {episode.progress:.2f} after {took}.{limit}", "bold red")
        if failure := episode.failure:
            say(f"{failure.cause.replace('_', ' ').capitalize()}, in turn {failure.turn}: {failure.detail}.")
