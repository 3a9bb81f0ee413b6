"""`capgym shell`."""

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
from capgym.cli.flags import NewFolder, TaskArgument, Viewer, with_flags
from capgym.cli.run import show_outcome
from capgym.cli.terminal import say, say_report
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.agents import Action, AgentInfo


@with_flags
def shell(
    surroundings: EnvFlags,
    task: TaskArgument,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="The scene to play.")] = 0,
    out: NewFolder = None,
    watch: Viewer = False,
    video: Annotated[bool, Option(help="Draw the episode's video at the end.")] = True,
) -> None:
    """Type policy code turn by turn. The session is recorded like any episode."""
    settings: dict[str, Any] = {"turns": 10_000, "sim_seconds": 3600}
    with capgym.make(task, **settings | surroundings.env_arguments()) as env:
        from capgym import runs
        from capgym.runs.run_folder import fresh_folder

        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, _Person(out), seed, out, video=video, viewer=watch)
    show_outcome(episode)
    say_report(out)


class _Person:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Importing it is what gives `input` its history and editing.
        with suppress(ImportError):
            import readline  # noqa: F401

    def describe(self) -> "AgentInfo":
        from capgym.agents import AgentInfo

        return AgentInfo("person", "typed in the shell")

    def reset(self, prompt: str) -> None:
        self._prompt = prompt
        say(f"? shows the manual; done() or Ctrl-D ends. The latest pictures are {self._folder}/latest-*.png.", "dim")

    def act(self, text: str, images: Mapping[str, Array]) -> "Action | None":
        from capgym.agents import Action
        from capgym.png import encode_png
        from capgym.records.layout import safe_name

        if text:
            say(text)
        for name, image in images.items():
            (self._folder / f"latest-{safe_name(name)}.png").write_bytes(encode_png(image))
        while (code := _read_statement()) is not None:
            if code.strip() == "?":
                say(self._prompt)
            elif code.strip():
                return Action(code)
        return None


def _read_statement() -> str | None:
    """As at Python's prompt, a block ends with an empty line. None at the end of the input."""
    lines: list[str] = []
    while True:
        try:
            lines.append(input(("... " if lines else ">>> ") if sys.stdin.isatty() else ""))
        except EOFError:
            return "\n".join(lines) if lines else None
        except KeyboardInterrupt:
            say("")
            return ""
        try:
            with warnings.catch_warnings(action="ignore"):
                complete = codeop.compile_command("\n".join(lines)) is not None
        except (SyntaxError, ValueError, OverflowError):
            complete = True
        if complete:
            return "\n".join(lines)
