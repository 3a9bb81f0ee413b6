"""This module defines `capgym shell`, in which a person types the robot's code.

The person takes the place of the language model that usually writes that code. Each statement is one turn, and
runs in the sandbox as a model's code would.
"""

import codeop
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import capgym
from capgym.cli.env_flags import EnvFlags
from capgym.cli.flags import MAX_SEED, NewFolder, TaskArgument, Viewer, with_flags
from capgym.cli.terminal import say, say_report
from capgym.cli.transcript import show_outcome
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.agents import Action, AgentInfo

GENEROUS_LIMITS: dict[str, Any] = {"turns": 10_000, "sim_seconds": 3600}
"""A person who is exploring should not run out of turns or time.

--turns and --set override these. --tier, which names a preset of the env's options, does not.
"""


@with_flags
def shell(
    flags: EnvFlags,
    task: TaskArgument,
    seed: Annotated[int, Option(min=0, max=MAX_SEED, help="Play this seed.")] = 0,
    out: NewFolder = None,
    watch: Viewer = False,
    video: Annotated[bool, Option(help="Draw the episode's video at the end.")] = True,
) -> None:
    """Type policy code turn by turn. The session is recorded like any episode."""
    env_arguments = GENEROUS_LIMITS | flags.env_arguments()
    with capgym.make(task, **env_arguments) as env:
        from capgym import runs
        from capgym.runs.run_folder import fresh_folder

        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, _Person(out), seed, out, video=video, viewer=watch)
    show_outcome(episode)
    say_report(out)


class _Person:
    """This is the agent that shows each turn's output and pictures to the user, and reads the next code from them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._prompt = ""
        # Importing it is what gives `input` its history and editing.
        with suppress(ImportError):
            import readline  # noqa: F401

    def describe(self) -> "AgentInfo":
        from capgym.agents import AgentInfo

        return AgentInfo("person", "typed in the shell")

    def reset(self, prompt: str) -> None:
        """Keep the `prompt`, which is the manual of the robot's functions that a model would be given."""
        self._prompt = prompt
        say(f"? shows the manual; done() or Ctrl-D ends. The latest pictures are {self._folder}/latest-*.png.", "dim")

    def act(self, text: str, images: Mapping[str, Array]) -> "Action | None":
        """Print the text, save the pictures, and return the code that is typed next, or None to end the episode."""
        from capgym.agents import Action
        from capgym.png import encode_png
        from capgym.records.layout import safe_name

        if text:
            say(text)
        for name, image in images.items():
            (self._folder / f"latest-{safe_name(name)}.png").write_bytes(encode_png(image))
        while True:
            code = _read_statement()
            if code is None:
                return None
            if code.strip() == "?":
                say(self._prompt)
            elif code.strip():
                return Action(code)


def _read_statement() -> str | None:
    """Read one statement, or return None at the end of the input. As in Python, a block ends with an empty line."""
    lines: list[str] = []
    while True:
        prompt = "... " if lines else ">>> "
        try:
            lines.append(input(prompt if sys.stdin.isatty() else ""))
        except EOFError:
            return "\n".join(lines) if lines else None
        except KeyboardInterrupt:
            # Ctrl-C throws away what has been typed. Empty code is no turn, so the caller asks again.
            say("")
            return ""
        if not _needs_more_lines("\n".join(lines)):
            return "\n".join(lines)


def _needs_more_lines(code: str) -> bool:
    """Return whether the code is an unfinished statement. A wrong one is left for the sandbox to report."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return codeop.compile_command(code) is None
    except (SyntaxError, ValueError, OverflowError):
        return False
