"""This module defines the flags that say who plays: the expert, a program, a user's agent, a model or a checkpoint.

In each turn the player writes a piece of Python that drives the robot. The expert is a scripted agent that reads the
simulator's true state, and plays if no other is named. A model is asked on a server, and a checkpoint is a model that
is loaded in this process. A tier is a named preset of the env's options.
"""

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
    from capgym.agents import Agent, ChatAgent, Model
    from capgym.env import CodeEnv
    from capgym.workers.job import AgentSource

FULL_PRESET_CANDIDATES = 3
# While episodes wait for a model they use no core, so by default at least this many are in flight.
MODEL_CONCURRENCY = 8
CHECKPOINT_CONCURRENCY = 32

_MODEL_FLAGS = (
    "base_url",
    "key_variable",
    "temperature",
    "max_tokens",
    "reasoning_effort",
    "timeout",
    "retries",
    "tool",
)
"""Each of these flags sets the argument of `Model` of the same name."""
_CHAT_LIMIT_FLAGS = ("keep_images", "keep_turns", "episode_tokens")
"""Each of these flags sets the argument of `ChatAgent` of the same name."""
# These flags set up the agent around a model: its proposals for a turn, and the limits on its conversation.
_RUNTIME_FLAGS = ("candidates", "also", "rehearse", *_CHAT_LIMIT_FLAGS)
_SERVER_ONLY_FLAGS = ("base_url", "key_variable", "reasoning_effort", "extra", "tool", "preset", *_RUNTIME_FLAGS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentFlags(EnvFlags):
    """These are the agent's flags, with the env's, since a checkpoint or a preset also sets options of the env."""

    program: Annotated[Path | None, Option(help="Play this Python file, in which `# %%` starts a new turn.")] = None
    agent: Annotated[str | None, Option(metavar="FILE:CLASS", help="Let an agent of your own play.")] = None
    model: Annotated[str | None, Option(help="Let this chat model play, or the checkpoint in this folder.")] = None
    local: Annotated[
        bool, Option("--local", help="Download the model from the Hugging Face Hub, and run it in this process.")
    ] = False
    host: Annotated[
        str | None,
        Option(help="With a checkpoint and --scheduler, let the workers reach this machine at this address."),
    ] = None
    base_url: Annotated[
        str | None, Option(help="Ask the model on this OpenAI-compatible server, such as http://localhost:8000/v1.")
    ] = None
    # The key that is sent without this flag is the one in `OPENAI_API_KEY`.
    key_variable: Annotated[
        str | None,
        Option(
            help="Send the server the key in this environment variable. Without the flag, only OpenAI and "
            "OPENAI_BASE_URL are sent a key."
        ),
    ] = None
    temperature: Annotated[float | None, Option(help="Sample the model's replies at this temperature.")] = None
    max_tokens: Annotated[int | None, Option(help="Allow at most this many tokens in one reply.")] = None
    reasoning_effort: Annotated[str | None, Option(help="Ask for this reasoning effort, such as low or high.")] = None
    # This sets two limits. A request that meets a longer silence is retried, and a longer streamed reply is cut off.
    timeout: Annotated[
        float | None, Option(help="Let the server be silent, and a reply run on, for at most this many seconds.")
    ] = None
    retries: Annotated[int | None, Option(help="Ask the server again this often after a transient failure.")] = None
    tool: Annotated[
        bool | None, Option("--tool", help="Offer the model a python tool, in place of asking for fenced code.")
    ] = None
    extra: Annotated[str | None, Option(help="Add the fields of this JSON object to each request.")] = None
    # The manual is the env's description of the functions that the player's code may call.
    prompt: Annotated[
        Path | None, Option(help="Use this file as the model's prompt. In it, {manual} stands for our own.")
    ] = None
    # After each turn, --trace lists the calls that ran, and --changes says what moved. --marks draws pixel axes and
    # the objects' numbers on the pictures.
    preset: Annotated[
        str | None,
        Option(
            help=f"Give full to turn on --trace --marks --changes --candidates {FULL_PRESET_CANDIDATES}, "
            "unless other flags say otherwise."
        ),
    ] = None
    candidates: Annotated[
        int | None,
        Option(min=0, max=1000, help="Get this many proposals from each model for a turn, which a final call merges."),
    ] = None
    also: Annotated[
        list[str] | None, Option(metavar=MODEL_FORM, help="Let this model propose too. The flag may be repeated.")
    ] = None
    rehearse: Annotated[bool | None, Option("--rehearse", help="Try each proposal in a fork of the simulation.")] = None
    keep_images: Annotated[
        int | None, Option(help="Keep the pictures of this many of the latest observations. The default is 2.")
    ] = None
    keep_turns: Annotated[
        int | None, Option(help="Show the model only this many of the latest turns, and not all that fit.")
    ] = None
    episode_tokens: Annotated[int | None, Option(help="Begin no turn once an episode has used this many tokens.")] = (
        None
    )

    def __post_init__(self) -> None:
        players = self._given_flags("program", "agent", "model")
        if len(players) > 1:
            raise InputError(f"Give either {players[0]} or {players[1]}, not both.")
        model_flags = self._given_flags(*_MODEL_FLAGS, *_RUNTIME_FLAGS, "extra", "prompt", "preset")
        if model_flags and self.model is None:
            raise InputError(f"{model_flags[0]} is a setting of a model. Name one with --model.")
        server_flags = self._given_flags(*_SERVER_ONLY_FLAGS)
        if server_flags and self.is_checkpoint:
            raise InputError(f"{server_flags[0]} is for a model on a server, and a checkpoint needs none.")
        # A training's folder has this file from its start, and the model's config.json only at its end.
        # Running the command that began the training again resumes it.
        if self.model and not self.is_checkpoint and Path(self.model, "training.json").is_file():
            raise InputError(f"The training in {self.model} is not finished. Its own command goes on with it.")
        if (self.local or self.host) and not self.is_checkpoint:
            raise InputError("--local and --host are for a checkpoint. Name one with --model.")
        if self.preset is not None and self.preset.strip().lower() != "full":
            raise InputError(unknown_name("preset", self.preset, ["full"]))

    @property
    def is_checkpoint(self) -> bool:
        """Return whether the model is to be loaded in this process, and is not on a server."""
        if not self.model:
            return False
        if self.local:
            return True
        return self.base_url is None and Path(self.model, "config.json").expanduser().is_file()

    def concurrency(self, given: int | None, workers: int | None, scheduler: str | None) -> int | None:
        """Return the `given` number of episodes in flight, or else a higher default if they will wait for a model.

        On a cluster, or with no model, a None stays None, which leaves the number to the pool of workers.
        """
        # A grounder and a describer are vision models, which the env asks during a turn.
        waits_for_model = self.model or self.grounder or self.describer
        if given is not None or scheduler is not None or not waits_for_model:
            return given
        least = CHECKPOINT_CONCURRENCY if self.is_checkpoint else MODEL_CONCURRENCY
        return max(least, workers or usable_cores())

    @contextmanager
    def player(self) -> Iterator["AgentSource"]:
        """Yield the agent, or what makes one from its env. A checkpoint stays loaded until the block ends."""
        if self.model and self.is_checkpoint:
            from capgym.train import Checkpoint

            # --timeout and --retries are accepted with a checkpoint, but are not passed on to it.
            settings = self._given("temperature", "max_tokens", "host")
            with Checkpoint(self.model, prompt=self._prompt_template(), **settings) as agent:
                yield agent
        else:
            yield self._agent_source()

    def _agent_source(self) -> "AgentSource":
        from capgym.agents import FileAgent, ProgramAgent
        from capgym.expert import Expert

        if self.agent is not None:
            return FileAgent(self.agent)
        if self.program:
            return ProgramAgent(self.program)
        model = self._main_model()
        if model is None:
            return Expert
        make_agent = self._chat_agent_maker(model)
        if self.rehearse:
            return partial(_rehearsing_agent, make_agent)
        return make_agent()

    def _chat_agent_maker(self, model: "Model") -> "partial[ChatAgent]":
        from capgym.agents import ChatAgent

        proposers = [model]
        for text in self.also or ():
            # Each further model gets pictures, and the python tool, only if the main one does.
            proposers.append(dataclasses.replace(further_model(text, model), images=model.images, tool=model.tool))
        settings = self._given(*_CHAT_LIMIT_FLAGS)
        if self.prompt:
            settings["prompt"] = self._prompt_template()
        return partial(ChatAgent, model, candidates=proposers * self._proposals_per_model(), **settings)

    def _proposals_per_model(self) -> int:
        """Return how many proposals each model makes for a turn. With 0, the main model writes the turn in one call."""
        if self.candidates is not None:
            return self.candidates
        if self.preset:
            return FULL_PRESET_CANDIDATES
        return 1 if self.also else 0

    def _main_model(self) -> "Model | None":
        """Return the model that plays, if it is on a server."""
        from capgym.agents import Model
        from capgym.env import Options

        if self.model is None or self.is_checkpoint:
            return None
        settings = self._given(*_MODEL_FLAGS)
        if self.extra:
            settings["extra"] = _parse_extra(self.extra)
        env_options = Options.of(self.tier, **self._options())
        return Model(self.model, images=env_options.images, **settings)

    def _prompt_template(self) -> str | None:
        if self.prompt is None:
            return None
        template = read_text(self.prompt, "prompt").strip()
        if not template:
            raise InputError(f"The prompt {self.prompt} is empty.")
        return template

    def _options(self) -> dict[str, Any]:
        """Return the env options that the flags set, on top of those that a checkpoint or the preset brings.

        With --tier, a checkpoint's options are left out, since they would override those of the tier that was named.
        """
        options = super()._options()
        if self.model and self.is_checkpoint and self.tier is None:
            from capgym.train.card import Card

            # The card is the checkpoint's note of its training, which has the env's options that it was trained with.
            trained_with = Card.read(Path(self.model).expanduser()).options
            options = trained_with | options
        if self.preset:
            from capgym.env import Options

            # The marks are drawn on the pictures, so they stay off if there are none.
            has_images = Options.of(self.tier, **options).images
            options = {"trace": True, "marks": has_images, "changes": True} | options
        return options

    def _given_flags(self, *names: str) -> list[str]:
        """Return those of the named flags that were given, spelt as on the command line."""
        return [f"--{name.replace('_', '-')}" for name in self._given(*names)]


def _rehearsing_agent(make_agent: "partial[ChatAgent]", env: "CodeEnv") -> "Agent":
    """Make a chat agent that rehearses in the episode's own env, which only the worker that plays it has."""
    return make_agent(rehearse_in=env)


def _parse_extra(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"""--extra takes a JSON object, such as '{{"top_p": 0.9}}': {error}.""") from None
