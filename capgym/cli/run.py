"""This module defines `capgym run`, which plays one simulated episode, or a series of trials on a robot.

A trial is one episode on a robot behind a bridge, which is its network server. The operator is the person at the
terminal, who approves each turn of the agent's code and judges each trial. The expert is a scripted agent that reads
the simulator's true state. A fault is a failure of the infrastructure, and gives the exit status 1.
"""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

import capgym
from capgym.cli.agent_flags import AgentFlags
from capgym.cli.flags import (
    MAX_SEED,
    TASK_OR_ROBOT,
    Instruction,
    Keys,
    NewFolder,
    OptionalTask,
    RobotAddress,
    Viewer,
    with_flags,
)
from capgym.cli.operator import TerminalOperator
from capgym.cli.terminal import say, say_report
from capgym.cli.transcript import Transcript, show_outcome
from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.agents import Action, Agent
    from capgym.env import BridgeEnv
    from capgym.runs import Episode, Turn


@with_flags
def run(
    flags: AgentFlags,
    task: OptionalTask = None,
    seed: Annotated[
        int,
        Option(min=0, max=MAX_SEED, show_default=True, help="Play this seed, or give the first trial this number."),
    ] = 0,
    out: NewFolder = None,
    video: Annotated[bool, Option(help="Draw a simulated episode's video.")] = True,
    watch: Viewer = False,
    robot: RobotAddress = None,
    instruction: Instruction = None,
    keys: Keys = None,
    yes: Annotated[bool, Option("--yes", help="Ask the operator nothing, which leaves each trial unjudged.")] = False,
    trials: Annotated[int, Option(min=1, max=10_000, help="With --robot, play this many trials.")] = 1,
    pause: Annotated[
        float, Option(min=0, max=3600, help="With --yes, wait this many seconds for the scene to be reset.")
    ] = 10.0,
) -> None:
    """Play an episode, and leave its record, video, summary and report. By default the expert plays."""
    if task is not None and robot is None:
        if instruction is not None or keys or trials > 1:
            raise InputError("--instruction, --keys and --trials go with --robot, and not with a task.")
        episodes = [_simulate(flags, task, seed, out, video, watch)]
    elif task is None and robot is not None and instruction is not None:
        if watch or flags.rehearse or not (flags.program or flags.model or flags.agent):
            raise InputError(
                "A robot behind a bridge needs --program, --model or --agent. It has no expert, --watch or --rehearse."
            )
        env_arguments = flags.env_arguments()
        if flags.is_checkpoint:
            # A robot's cameras have their own size, whatever the checkpoint was trained on.
            env_arguments.pop("image_size", None)
        with flags.player() as agent, capgym.connect(robot, instruction, keys=keys, **env_arguments) as env:
            # Only the expert and a rehearsing agent have to be made from an env, and both were refused above.
            episodes = _play_trials(env, cast("Agent", agent), range(seed, seed + trials), out, yes, pause)
    else:
        raise InputError(TASK_OR_ROBOT)
    # A fault ends the trials, so only the last can have one.
    if episodes[-1].fault:
        raise typer.Exit(1)


def _simulate(flags: AgentFlags, task: str, seed: int, out: Path | None, video: bool, viewer: bool) -> "Episode":
    """Play one simulated episode, and print it as it goes."""
    with capgym.make(task, **flags.env_arguments()) as env, flags.player() as agent_source:
        from capgym import runs
        from capgym.runs.run_folder import fresh_folder
        from capgym.workers.job import agent_from

        agent = agent_from(agent_source, env)
        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, agent, seed, out, video=video, watch=Transcript().watch, viewer=viewer)
    show_outcome(episode)
    say_report(out)
    return episode


def _play_trials(
    env: "BridgeEnv", agent: "Agent", trials: range, out: Path | None, unattended: bool, pause: float
) -> list["Episode"]:
    """Play trials on a robot, with the person at the terminal as its operator. Ctrl-C stops the arm at once."""
    from capgym import runs
    from capgym.agents import Action
    from capgym.runs.run_folder import fresh_folder

    out = out or fresh_folder("robot")
    transcript = Transcript()
    operator = TerminalOperator(transcript.show_action, unattended, pause)
    is_turn_running = False

    def watch(episode: "Episode", event: "Action | Turn | None") -> None:
        nonlocal is_turn_running
        # The event is None at a trial's start, an action just before its code runs, and the turn's record afterwards.
        is_turn_running = isinstance(event, Action)
        # The operator has already been shown each action, in order to approve it.
        if not is_turn_running:
            transcript.watch(episode, event)

    def interrupt(*details: object) -> None:
        is_second_interrupt = operator.has_interrupted
        operator.has_interrupted = True
        env.remote.stop()
        say(
            "\nThe arm is stopped, until the operator runs `capgym bridge stop --robot ADDRESS --clear`.",
            "bold red",
            error=True,
        )
        # A running turn is left to end as stopped, so that its record is whole.
        if is_second_interrupt or not is_turn_running:
            raise KeyboardInterrupt

    usual_handler = signal.signal(signal.SIGINT, interrupt)
    try:
        episodes = runs.run_trials(env, agent, operator, out, trials=trials, watch=watch)
        for episode in episodes:
            show_outcome(episode)
    finally:
        signal.signal(signal.SIGINT, usual_handler)
        say_report(out)
    if operator.has_interrupted:
        raise KeyboardInterrupt
    return episodes
