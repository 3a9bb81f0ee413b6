"""Groups of flags that several commands share."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.agents import Model

MODEL_FORM = "NAME[,URL[,KEY_VARIABLE]]"


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command's first argument is a dataclass, whose fields Typer sees as flags."""
    group, *own = inspect.signature(command).parameters.values()
    flags = inspect.signature(group.annotation).parameters

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        command(group.annotation(**{name: arguments.pop(name) for name in flags}), **arguments)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags.values())]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def setting(text: str) -> tuple[str, Any]:
    from capgym.env.options import NOT_OPTIONS

    name, equals, value = (part.strip() for part in text.partition("="))
    name = name.lower().replace("-", "_")
    if not equals or name in NOT_OPTIONS:
        raise InputError(f'--set takes an env option as NAME=VALUE, such as cpu_seconds=10; got "{text}".')
    try:
        return name, json.loads(value.lower())
    except (ValueError, RecursionError):
        return name, value


def further_model(text: str, main: "Model | None") -> "Model":
    """With no URL, it is on the main model's server. Another server gets a key only if one is named."""
    from capgym.agents import Model
    from capgym.agents.model import NO_KEY

    name, *rest = (part.strip() for part in text.split(","))
    if len(rest) > 2:
        raise InputError(f"A model is given as {MODEL_FORM}.")
    if rest:
        return Model(name, rest[0], rest[1] if rest[1:] else NO_KEY)
    return dataclasses.replace(main, name=name, images=True) if main else Model(name)
