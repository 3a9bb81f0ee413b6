"""The flags that say who plays and in what env, which several commands share."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capgym.errors import InputError
from capgym.source_files import read_text

if TYPE_CHECKING:
    from capgym.agents import Agent

_MODEL_SETTINGS = ("base_url", "key_variable", "temperature", "max_tokens", "reasoning_effort", "timeout", "retries")


@dataclasses.dataclass(frozen=True)
class Playing:
    program: Annotated[Path | None, Option(help="Play this Python file. `# %%` starts a new turn.")] = None
    model: Annotated[str | None, Option(help="Let this chat model play, or the checkpoint in this folder.")] = None
    local: Annotated[bool, Option("--local", help="Download that model from the Hub, and run it in this process.")] = (
        False
    )
    host: Annotated[
        str | None, Option(help="For a checkpoint and --scheduler: this machine's address for the workers.")
    ] = None
    base_url: Annotated[str | None, Option(help="Its OpenAI-compatible server, as in http://localhost:8000/v1.")] = None
    key_variable: Annotated[str | None, Option(help="The variable that holds its key, if not OPENAI_API_KEY.")] = None
    temperature: Annotated[float | None, Option(help="Its sampling temperature.")] = None
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None
    reasoning_effort: Annotated[str | None, Option(help="Its reasoning effort, such as low or high.")] = None
    timeout: Annotated[float | None, Option(help="Seconds to wait for one reply.")] = None
    retries: Annotated[int | None, Option(help="How often to ask again after a passing failure.")] = None
    extra: Annotated[str | None, Option(help="More request fields, as a JSON object.")] = None
    prompt: Annotated[Path | None, Option(help="A file to replace its prompt. {manual} stands for ours.")] = None
    grounder: Annotated[str | None, Option(help="A vision model that points at objects for the high-level set.")] = None
    grounder_url: Annotated[str | None, Option(help="Its server. It points from 0 to 1000, x first.")] = None
    tier: Annotated[str | None, Option(help="A preset of the options below.")] = None
    arm: Annotated[
        str | None, Option(help="panda, fr3, ur5e, widowx250, widowxai, so101, FILE:BODY or a robot file.")
    ] = None
    turns: Annotated[int | None, Option(help="The most turns in the episode.")] = None
    images: Annotated[bool | None, Option("--images/--no-images", help="Give the agent pictures.")] = None
    depth_noise: Annotated[float | None, Option(help="1 gives a real depth camera's noise and holes.")] = None
    primitives: Annotated[list[Path] | None, Option(help="A file of your own primitives. Repeatable.")] = None
    unconfined: Annotated[bool, Option("--unconfined", help="Run the policy's code with your own rights.")] = False
    settings: Annotated[list[str] | None, Option("--set", help="Any env option, as NAME=VALUE. Repeatable.")] = None

    def __post_init__(self) -> None:
        if self.program and self.model is not None:
            raise InputError("Give either --program or --model, not both.")
        if self.model is None and (stray := list(self._given(*_MODEL_SETTINGS, "extra", "prompt"))):
            raise InputError(f"--{stray[0].replace('_', '-')} is a setting of a model. Name one with --model.")
        if self.is_checkpoint and (stray := list(self._given("base_url", "key_variable", "reasoning_effort", "extra"))):
            raise InputError(f"--{stray[0].replace('_', '-')} is a setting of a server, and a checkpoint needs none.")
        if self.model and not self.is_checkpoint and Path(self.model, "training.json").is_file():
            raise InputError(f"The training in {self.model} is not finished. Its own command goes on with it.")
        if (self.local or self.host) and not self.is_checkpoint:
            raise InputError("--local and --host are for a checkpoint. Name one with --model.")
        if self.grounder is None and self.grounder_url is not None:
            raise InputError("--grounder-url is a setting of a grounder. Name one with --grounder.")

    @property
    def is_checkpoint(self) -> bool:
        is_folder = self.model and self.base_url is None and Path(self.model, "config.json").expanduser().is_file()
        return bool(self.model) and (self.local or bool(is_folder))

    def env_arguments(self) -> dict[str, Any]:
        """For `capgym.make`."""
        arguments = self._given("tier", "primitives") | self._options()
        if self.grounder is not None:
            from capgym.agents import Model, ModelGrounder

            arguments["grounder"] = ModelGrounder(Model(self.grounder, self.grounder_url))
        return arguments

    @contextmanager
    def player(self) -> Iterator["Agent | None"]:
        """None for the expert, which is made from its env."""
        if not (self.model and self.is_checkpoint):
            yield self._agent()
            return
        from capgym.train import Checkpoint

        with Checkpoint(
            self.model, prompt=self._template(), **self._given("temperature", "max_tokens", "host")
        ) as agent:
            yield agent

    def _agent(self) -> "Agent | None":
        from capgym import agents
        from capgym.env import Options

        if self.model is None:
            return agents.ProgramAgent(self.program) if self.program else None
        settings = self._given(*_MODEL_SETTINGS) | ({"extra": _json_object(self.extra)} if self.extra else {})
        model = agents.Model(self.model, images=Options.of(self.tier, **self._options()).images, **settings)
        template = self._template()
        return agents.ChatAgent(model) if template is None else agents.ChatAgent(model, template)

    def _template(self) -> str | None:
        if self.prompt is None:
            return None
        if not (template := read_text(self.prompt, "prompt").strip()):
            raise InputError(f"The prompt {self.prompt} is empty.")
        return template

    def _options(self) -> dict[str, Any]:
        options = self._given("arm", "turns", "images", "depth_noise") | (
            {"unconfined": True} if self.unconfined else {}
        )
        if self.model and self.is_checkpoint and self.tier is None:
            from capgym.train.cards import Card

            options = Card.read(Path(self.model).expanduser()).options | options
        return options | dict(map(setting, self.settings or []))

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def with_playing_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees the fields of `Playing` as flags, and the command gets them as its argument `playing`."""
    flags = inspect.signature(Playing).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "playing"]

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        command(playing=Playing(**{name: arguments.pop(name) for name in flags}), **arguments)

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


def _json_object(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"""--extra takes a JSON object, such as '{{"top_p": 0.9}}': {error}.""") from None
