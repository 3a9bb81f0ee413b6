"""`capgym mcp`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import capgym
from capgym.cli.flags import with_flags
from capgym.cli.surroundings import Surroundings
from capgym.cli.terminal import say
from capgym.errors import InputError


@with_flags
def mcp(
    surroundings: Surroundings,
    task: Annotated[str | None, Argument(help="A task's id, such as capbench/stack, or a Python or BDDL file.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="The scene, or the trial's number.")] = 0,
    out: Annotated[Path | None, Option(help="The folder to write. By default, a new one under runs/.")] = None,
    video: Annotated[bool, Option(help="Draw a simulated episode's video.")] = True,
    robot: Annotated[str | None, Option(help="In place of a task: a bridge, as in tcp://127.0.0.1:5570.")] = None,
    instruction: Annotated[str | None, Option(help="What that robot is to do.")] = None,
    keys: Annotated[Path | None, Option(help="This client's folder of keys.")] = None,
    yes: Annotated[
        bool, Option("--yes", help="With --robot: accept that capgym asks nobody before code runs.")
    ] = False,
) -> None:
    """Serve one episode to a coding agent, over MCP on stdin and stdout."""
    from capgym.env import BridgeEnv, CodeEnv
    from capgym.mcp import serve_mcp
    from capgym.runs.running import fresh_folder

    env: CodeEnv | BridgeEnv
    if task is not None and robot is None and instruction is None and keys is None:
        env = capgym.make(task, **surroundings.env_arguments())
    elif task is None and robot is not None and instruction is not None:
        if not yes:
            raise InputError("Here capgym cannot ask an operator before each turn. Let the client ask, and add --yes.")
        env = capgym.connect(robot, instruction, keys=keys, **surroundings.env_arguments())
    else:
        raise InputError("Give either a TASK, such as capbench/stack, or both --robot and --instruction.")
    with env:
        out = (out or fresh_folder(env.task.id if isinstance(env, CodeEnv) else "robot")).expanduser()
        episode = serve_mcp(env, seed, out, video=video)
    if episode:
        # A client may show its agent this stream, so the outcome is only in the record.
        say(f"Report: {out / 'report.html'}", error=True)
        raise typer.Exit(bool(episode.fault))
