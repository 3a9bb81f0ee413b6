"""The flags that say who plays."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capgym.cli.env_flags import EnvFlags
from capgym.cli.flags import MODEL_FORM, further_model
from capgym.errors import InputError, unknown_name
from capgym.source_files import read_text
from capgym.workers.spawner import usable_cores

if TYPE_CHECKING:
    from capgym.agents import Agent, Model
    from capgym.env import CodeEnv
    from capgym.workers.job import AgentSource

_MODEL_SETTINGS = (
    "base_url",
    "key_variable",
    "temperature",
    "max_tokens",
    "reasoning_effort",
    "timeout",
    "retries",
    "tool",
)
_LIMITS = ("keep_images", "keep_turns", "episode_tokens")
_RUNTIME = ("candidates", "also", "rehearse", *_LIMITS)
FULL_CANDIDATES = 3
MODEL_CONCURRENCY, CHECKPOINT_CONCURRENCY = 8, 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentFlags(EnvFlags):
    program: Annotated[Path | None, Option(help="Play this Python file. `# %%` starts a new turn.")] = None
    agent: Annotated[str | None, Option(metavar="FILE:CLASS", help="Let an agent of your own play.")] = None
    model: Annotated[str | None, Option(help="Let this chat model play, or the checkpoint in this folder.")] = None
    local: Annotated[bool, Option("--local", help="Download that model from the Hub, and run it in this process.")] = (
        False
    )
    host: Annotated[
        str | None, Option(help="For a checkpoint and --scheduler: this machine's address for the workers.")
    ] = None
    base_url: Annotated[str | None, Option(help="Its OpenAI-compatible server, as in http://localhost:8000/v1.")] = None
    key_variable: Annotated[
        str | None, Option(help="The variable that holds its key. Only OpenAI and OPENAI_BASE_URL get one unasked.")
    ] = None
    temperature: Annotated[float | None, Option(help="Its sampling temperature.")] = None
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None
    reasoning_effort: Annotated[str | None, Option(help="Its reasoning effort, such as low or high.")] = None
    timeout: Annotated[
        float | None, Option(help="Seconds that the server may be silent, and that a reply may run on.")
    ] = None
    retries: Annotated[int | None, Option(help="How often to ask again after a passing failure.")] = None
    tool: Annotated[bool | None, Option("--tool", help="Offer it a python tool, in place of fenced blocks.")] = None
    extra: Annotated[str | None, Option(help="More request fields, as a JSON object.")] = None
    prompt: Annotated[Path | None, Option(help="A file to replace its prompt. {manual} stands for ours.")] = None
    preset: Annotated[
        str | None,
        Option(help=f"full: --trace --marks --changes --candidates {FULL_CANDIDATES}, unless flags say otherwise."),
    ] = None
    candidates: Annotated[
        int | None, Option(min=0, max=1000, help="Proposals from each model for a turn, which a final call merges.")
    ] = None
    also: Annotated[list[str] | None, Option(metavar=MODEL_FORM, help="Another model that proposes. Repeatable.")] = (
        None
    )
    rehearse: Annotated[bool | None, Option("--rehearse", help="Try each proposal in a fork of the simulation.")] = None
    keep_images: Annotated[int | None, Option(help="The latest observations that keep their pictures, if not 2.")] = (
        None
    )
    keep_turns: Annotated[int | None, Option(help="The latest turns that it is shown, if not all that fit.")] = None
    episode_tokens: Annotated[int | None, Option(help="No turn begins once an episode has used this many.")] = None

    def __post_init__(self) -> None:
        if len(players := list(self._given("program", "agent", "model"))) > 1:
            raise InputError(f"Give either --{players[0]} or --{players[1]}, not both.")
        if self.model is None and (
            stray := list(self._given(*_MODEL_SETTINGS, *_RUNTIME, "extra", "prompt", "preset"))
        ):
            raise InputError(f"--{stray[0].replace('_', '-')} is a setting of a model. Name one with --model.")
        served = self._given("base_url", "key_variable", "reasoning_effort", "extra", "tool", "preset", *_RUNTIME)
        if self.is_checkpoint and (stray := list(served)):
            raise InputError(f"--{stray[0].replace('_', '-')} is for a model on a server, and a checkpoint needs none.")
        if self.model and not self.is_checkpoint and Path(self.model, "training.json").is_file():
            raise InputError(f"The training in {self.model} is not finished. Its own command goes on with it.")
        if (self.local or self.host) and not self.is_checkpoint:
            raise InputError("--local and --host are for a checkpoint. Name one with --model.")
        if self.preset is not None and self.preset.strip().lower() != "full":
            raise InputError(unknown_name("preset", self.preset, ["full"]))

    @property
    def is_checkpoint(self) -> bool:
        is_folder = self.model and self.base_url is None and Path(self.model, "config.json").expanduser().is_file()
        return bool(self.model) and (self.local or bool(is_folder))

    def concurrency(self, given: int | None, workers: int | None, scheduler: str | None) -> int | None:
        """Episodes that wait on a model can outnumber the workers."""
        if given is not None or scheduler is not None or not (self.model or self.grounder or self.describer):
            return given
        return max(CHECKPOINT_CONCURRENCY if self.is_checkpoint else MODEL_CONCURRENCY, workers or usable_cores())

    @contextmanager
    def player(self) -> Iterator["AgentSource"]:
        """An agent, or what makes one from its env."""
        if not (self.model and self.is_checkpoint):
            yield self._agent()
            return
        from capgym.train import Checkpoint

        with Checkpoint(
            self.model, prompt=self._template(), **self._given("temperature", "max_tokens", "host")
        ) as agent:
            yield agent

    def _agent(self) -> "AgentSource":
        from capgym import agents
        from capgym.expert import Expert

        if self.agent is not None:
            return agents.FileAgent(self.agent)
        if (model := self._server()) is None:
            return agents.ProgramAgent(self.program) if self.program else Expert
        others = [
            dataclasses.replace(further_model(each, model), images=model.images, tool=model.tool)
            for each in self.also or ()
        ]
        usual = FULL_CANDIDATES if self.preset else bool(others)
        settings: dict[str, Any] = self._given(*_LIMITS) | ({"prompt": self._template()} if self.prompt else {})
        settings["candidates"] = [model, *others] * (usual if self.candidates is None else self.candidates)
        make = partial(agents.ChatAgent, model, **settings)
        return partial(_rehearsing, make) if self.rehearse else make()

    def _server(self) -> "Model | None":
        from capgym.agents import Model
        from capgym.env import Options

        if self.model is None or self.is_checkpoint:
            return None
        settings = self._given(*_MODEL_SETTINGS) | ({"extra": _json_object(self.extra)} if self.extra else {})
        return Model(self.model, images=Options.of(self.tier, **self._options()).images, **settings)

    def _template(self) -> str | None:
        if self.prompt is None:
            return None
        if not (template := read_text(self.prompt, "prompt").strip()):
            raise InputError(f"The prompt {self.prompt} is empty.")
        return template

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if self.model and self.is_checkpoint and self.tier is None:
            from capgym.train.card import Card

            options = Card.read(Path(self.model).expanduser()).options | options
        if self.preset:
            from capgym.env import Options

            options = {"trace": True, "marks": Options.of(self.tier, **options).images, "changes": True} | options
        return options


def _rehearsing(make: "partial[Any]", env: "CodeEnv") -> "Agent":
    agent: Agent = make(rehearse_in=env)
    return agent


def _json_object(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"""--extra takes a JSON object, such as '{{"top_p": 0.9}}': {error}.""") from None
