"""This module defines `capgym mcp`, which lets a coding agent play an episode through the Model Context Protocol.

The episode is a simulated task, or a trial on a robot that is reached over the network. The operator is the person
beside that robot. Since stdin and stdout carry the protocol, nobody can be asked there to approve the agent's code.
`--keys` names the folder of encryption keys with which this machine and the robot's server authenticate each other.
"""

from typing import Annotated

import typer
from typer import Option

import capgym
from capgym.cli.env_flags import EnvFlags
from capgym.cli.flags import (
    MAX_SEED,
    TASK_OR_ROBOT,
    Instruction,
    Keys,
    NewFolder,
    OptionalTask,
    RobotAddress,
    with_flags,
)
from capgym.cli.terminal import say_report
from capgym.errors import InputError


@with_flags
def mcp(
    flags: EnvFlags,
    task: OptionalTask = None,
    seed: Annotated[int, Option(min=0, max=MAX_SEED, help="Play this seed, or give the trial this number.")] = 0,
    out: NewFolder = None,
    video: Annotated[bool, Option(help="Draw a simulated episode's video.")] = True,
    robot: RobotAddress = None,
    instruction: Instruction = None,
    keys: Keys = None,
    yes: Annotated[
        bool, Option("--yes", help="With --robot, accept that capgym asks nobody before code runs.")
    ] = False,
) -> None:
    """Serve one episode to a coding agent, over MCP on stdin and stdout."""
    from capgym.env import BridgeEnv, CodeEnv
    from capgym.mcp import serve_mcp
    from capgym.runs.run_folder import fresh_folder

    env: CodeEnv | BridgeEnv
    if task is not None and robot is None and instruction is None and keys is None:
        env = capgym.make(task, **flags.env_arguments())
    elif task is None and robot is not None and instruction is not None:
        if not yes:
            raise InputError("Here capgym cannot ask an operator before each turn. Let the client ask, and add --yes.")
        env = capgym.connect(robot, instruction, keys=keys, **flags.env_arguments())
    else:
        raise InputError(TASK_OR_ROBOT)
    with env:
        if out is None:
            out = fresh_folder(env.task.id if isinstance(env, CodeEnv) else "robot")
        episode = serve_mcp(env, seed, out, video=video)
    # If the agent left without running any code, there is no episode, and so no report.
    if episode:
        # A client may show its agent stderr, so this prints only the report's path, and not the outcome.
        say_report(out, error=True)
        # A fault is a failure of the infrastructure. An episode that only misses its goal exits with 0.
        if episode.fault:
            raise typer.Exit(1)
