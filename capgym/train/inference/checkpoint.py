"""A checkpoint as the agent."""

import os
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from capgym.agents import AgentInfo
from capgym.errors import InputError
from capgym.model_files import weights_of
from capgym.train.card import Card
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.policy_server import PolicyServer
from capgym.train.inference.served_agent import ServedAgent

MAX_TOKENS, BATCH = 512, 32


class Checkpoint(ServedAgent):
    """A Hugging Face folder or name, run in this process with the prompt that it was trained on.

    Make its env with `**checkpoint.options`. Its copies in a benchmark's workers share the one model, in batches.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        prompt: str | None = None,
        temperature: float = 0.0,
        max_tokens: int = MAX_TOKENS,
        host: str = "127.0.0.1",
    ) -> None:
        if not (0 <= temperature <= 100 and max_tokens >= 1):
            raise InputError(
                f"temperature must be 0 to 100, and max_tokens 1 or more; got {temperature} and {max_tokens}."
            )
        card, model = Card.read(folder := Path(name).expanduser()), ChatModel(name)
        self.options, prompt = card.options, card.prompt if prompt is None else prompt
        sample = partial(model.sample, temperature=temperature, max_tokens=max_tokens)
        settings = {"weights": weights_of(name), "temperature": temperature, "max_tokens": max_tokens, "prompt": prompt}
        settings |= {"dtype": str(model.model.dtype), "trained_on": msgspec.to_builtins(card.trained_on)}
        info = AgentInfo("checkpoint", "/".join(folder.parts[-2:]), settings=settings)
        self._server = PolicyServer(model, sample, max_tokens, BATCH, host)
        super().__init__(self._server.url, prompt, model.sees and card.options.get("images", True), info)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
