"""This module makes an agent of a trained checkpoint, or of any other Hugging Face chat model.

An agent writes the code that the robot runs. A checkpoint's folder has a card, `capgym.json`, which gives the prompt
and the env options that it was trained for. A model with no card gets the defaults.
"""

import os
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from capgym.agents import AgentInfo
from capgym.errors import InputError
from capgym.model_files import model_identity
from capgym.train.card import Card
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.policy_server import PolicyServer
from capgym.train.inference.served_agent import ServedAgent

DEFAULT_MAX_TOKENS = 512
MAX_TEMPERATURE = 100
"""A higher temperature is surely a mistake, since the replies are noise long before it."""
MAX_BATCH_SIZE = 32
"""The model samples the replies of at most this many episodes at once."""


class Checkpoint(ServedAgent):
    """This agent loads a model in this process, and plays with the prompt that the model was trained on.

    It serves the model over HTTP, so its copies in a benchmark's workers all share the one model, in batches. Close it
    when it is no longer needed, or use it as a context manager:

        with Checkpoint("runs/sft") as agent:
            bench("capbench/lift", range(10), "runs/test", agent=agent, **agent.options)

    Attributes:
        options: The env options that the model was trained for, with which its env should be made.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        prompt: str | None = None,
        temperature: float = 0.0,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        host: str = "127.0.0.1",
    ) -> None:
        """Load the model, and start serving it.

        Args:
            name: The model's folder, or its name on the Hub.
            prompt: A system prompt to use in place of the one in the folder's `capgym.json`.
            temperature: The sampling temperature, where 0 is greedy.
            max_tokens: The most tokens in one reply.
            host: The address at which the workers reach this machine.
        """
        if not (0 <= temperature <= MAX_TEMPERATURE and max_tokens >= 1):
            raise InputError(
                f"temperature must be 0 to {MAX_TEMPERATURE}, and max_tokens 1 or more; "
                f"got {temperature} and {max_tokens}."
            )
        folder = Path(name).expanduser()
        card = Card.read(folder)
        chat_model = ChatModel(name)
        self.options = card.options
        if prompt is None:
            prompt = card.prompt

        recorded_settings = {
            "weights": model_identity(name),
            "temperature": temperature,
            "max_tokens": max_tokens,
            "prompt": prompt,
            "dtype": str(chat_model.model.dtype),
            "trained_on": msgspec.to_builtins(card.trained_on),
        }
        # The last two parts name a folder, as in "runs/sft", or a model on the Hub with its owner.
        short_name = "/".join(folder.parts[-2:])
        info = AgentInfo("checkpoint", short_name, settings=recorded_settings)
        sample = partial(chat_model.sample, temperature=temperature, max_tokens=max_tokens)
        self._server = PolicyServer(chat_model, sample, max_tokens, MAX_BATCH_SIZE, host)
        sends_images = chat_model.has_vision and card.options.get("images", True)
        super().__init__(self._server.url, prompt, sends_images, info)

    def close(self) -> None:
        """Stop serving the model."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
