"""This module defines the flags that several commands share, and parses the values of some.

In their help, the policy is the agent that writes the robot's code, and a bridge is a robot's network server.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from capgym.errors import InputError, unknown_name

if TYPE_CHECKING:
    from capgym.agents import Model

MAX_SEED = 2**63 - 1
MODEL_FORM = "NAME[,URL[,KEY_VARIABLE]]"
TASK_OR_ROBOT = "Give either a TASK, such as capbench/stack, or both --robot and --instruction."
_TASK_HELP = "Name the task by its id, such as capbench/stack, or by its Python or BDDL file."
_SEED_RANGE = re.compile(r"\s*(?P<first>[0-9]{1,18})\s*(?:[-\u2013]\s*(?P<last>[0-9]{1,18})\s*)?")
"""This matches a number, or two with a hyphen or an en dash between them, which is what pasted text often has."""

TaskArgument = Annotated[str, Argument(help=_TASK_HELP)]
OptionalTask = Annotated[str | None, Argument(help=_TASK_HELP)]
ArmOption = Annotated[
    str | None,
    Option(
        help="Use this arm: task (the task's own), panda, fr3, ur5e, widowx250, widowxai, so101, FILE:BODY, "
        "FILE:SITE or a robot file."
    ),
]
Unconfined = Annotated[
    bool, Option("--unconfined", help="Run the policy's code outside the sandbox, with your own rights.")
]
NewFolder = Annotated[Path | None, Option(help="Write the run to this folder. By default it is a new one under runs/.")]
Viewer = Annotated[bool, Option("--watch", "--viewer", help="Show the simulation in a window, in real time.")]
RobotAddress = Annotated[
    str | None, Option(help="Play on the robot behind this bridge, such as tcp://127.0.0.1:5570, in place of a task.")
]
Instruction = Annotated[str | None, Option(help="With --robot, tell the policy to do this.")]
Keys = Annotated[Path | None, Option(help="With --robot, use this client's keys, which are in this folder.")]


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a group of flags as a dataclass, which is its first argument.

    Typer reads a command's flags from its signature. So this returns a function whose signature has the dataclass's
    fields in place of that argument, and which builds the dataclass from them.
    """
    group_parameter, *own_parameters = inspect.signature(command).parameters.values()
    group_class = group_parameter.annotation
    group_flags = inspect.signature(group_class).parameters

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        group_values = {name: arguments.pop(name) for name in group_flags}
        command(group_class(**group_values), **arguments)

    parameters = [*own_parameters, *group_flags.values()]
    # Only keyword parameters may have defaults in any order.
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def setting(text: str) -> tuple[str, Any]:
    """Parse the "NAME=VALUE" of `--set` into an env option's name and its value.

    The value is lowercased and read as JSON, which gives numbers and booleans. If that fails, it is the text as typed.
    """
    from capgym.env.options import Options

    if "=" not in text:
        raise InputError(f'--set takes an env option as NAME=VALUE, such as cpu_seconds=10; got "{text}".')
    name, value = text.split("=", 1)
    name = name.strip().lower().replace("-", "_")
    known_names = [field.name for field in dataclasses.fields(Options)]
    if name not in known_names:
        raise InputError(f"--set takes an env option. {unknown_name('option', name, known_names)}")
    try:
        return name, json.loads(value.strip().lower())
    except (ValueError, RecursionError):
        return name, value.strip()


def further_model(text: str, main: "Model | None") -> "Model":
    """Parse a model that is given as NAME[,URL[,KEY_VARIABLE]], besides the `main` one.

    With no URL, it has the server and the settings of the main model, if there is one. With a URL it has none of those
    settings, and is sent a key only if one is named, or if the server is OpenAI's or that of OPENAI_BASE_URL.
    """
    from capgym.agents import Model

    parts = [part.strip() for part in text.split(",")]
    if len(parts) > 3:
        raise InputError(f"A model is given as {MODEL_FORM}.")
    if len(parts) == 3:
        return Model(parts[0], base_url=parts[1], key_variable=parts[2])
    if len(parts) == 2:
        return Model(parts[0], base_url=parts[1])
    if main:
        # The main model may be sent no pictures, but this one may be a vision model that needs them.
        return dataclasses.replace(main, name=parts[0], images=True)
    return Model(parts[0])


def parse_seeds(text: str, max_count: int, flag: str = "--seeds") -> list[int]:
    """Parse numbers and inclusive ranges, such as "0-9,20", into a list that has each seed once."""
    seeds: dict[int, None] = {}
    for item in text.split(","):
        match = _SEED_RANGE.fullmatch(item)
        if not match:
            raise InputError(f'{flag} takes numbers and ranges, as in 0-9,20; got "{text[:80]}".')
        first = int(match["first"])
        last = int(match["last"] or first)
        if last < first or len(seeds) + (last - first + 1) > max_count:
            raise InputError(f"{flag} takes rising ranges with at most {max_count} seeds in all; got {item.strip()}.")
        seeds |= dict.fromkeys(range(first, last + 1))
    return list(seeds)
