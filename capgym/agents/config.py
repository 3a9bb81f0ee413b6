"""This module defines the settings of a `ChatAgent`, which are checked once here and then shared by its parts.

A `ChatAgent` has a language model write the robot's code, one piece in each turn of an episode. Other models, the
candidates, may first propose code, and together they are an ensemble. A proposal may be rehearsed, which means that it
is run in a fork (an independent copy) of the simulation.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from capgym.agents.model import Model
from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MAX_CANDIDATES = 16
"""An ensemble may have this many candidates. Each costs a thread and a request in every turn."""


@dataclass(frozen=True)
class AgentConfig:
    """These are the settings of a chat agent. Making one raises InputError if they make no sense.

    Attributes:
        model: The model that writes each turn's code.
        prompt: The template of the system prompt, in which "{manual}" stands for the env's list of the robot's
            functions.
        candidates: The models that each propose a turn before `model` writes it. A model may be listed many times.
        rehearse_in: The simulated env that is being played, if each proposal is first to be tried in a fork of it.
        keep_images: How many of the latest observations keep their pictures in the conversation.
        keep_turns: How many of the latest turns stay in the conversation. None keeps them all.
        episode_tokens: No turn begins once the episode has used this many tokens. They are the input and output of
            all its calls of models, including the candidates'. None sets no budget.
    """

    model: Model
    prompt: str
    candidates: tuple[Model, ...]
    rehearse_in: "CodeEnv | None"
    keep_images: int
    keep_turns: int | None
    episode_tokens: int | None

    def __post_init__(self) -> None:
        _check_positive_integer("keep_images", self.keep_images)
        if self.keep_turns is not None:
            _check_positive_integer("keep_turns", self.keep_turns)
        if self.episode_tokens is not None:
            _check_positive_integer("episode_tokens", self.episode_tokens)
        if len(self.candidates) > MAX_CANDIDATES:
            raise InputError(f"An ensemble may have {MAX_CANDIDATES} candidates; got {len(self.candidates)}.")
        can_rehearse = bool(self.candidates) and hasattr(self.rehearse_in, "fork")
        if self.rehearses and not can_rehearse:
            raise InputError("A rehearsal needs candidates (--candidates), and a simulated task.")

    @property
    def rehearses(self) -> bool:
        """Return whether proposals are tried in a fork of the simulation."""
        return self.rehearse_in is not None

    @property
    def uses_images(self) -> bool:
        """Return whether any of the agent's models takes pictures."""
        return any(model.images for model in (self.model, *self.candidates))


def _check_positive_integer(name: str, value: object) -> None:
    if not (isinstance(value, int) and value >= 1):
        raise InputError(f"{name} must be a whole number, 1 or more; got {value!r}.")
