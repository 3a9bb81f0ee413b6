"""This module defines the agent that plays an episode with a model which another process has loaded.

That process runs a `PolicyServer`, and this agent is its HTTP client. So a worker that simulates episodes needs neither
torch nor a copy of the weights. The path of the server's URL is a secret, which keeps strangers out.
"""

import os
from typing import Any
from urllib.parse import urlsplit

from capgym.agents import AgentInfo, ChatAgent, Model

TIMEOUT_SECONDS = 3600.0
"""The agent waits this long for a reply, since on a CPU its request may queue behind many slow batches."""


class _ServedModel(Model):
    """This is a chat model whose URL has a secret path."""

    @property
    def secrets(self) -> list[str]:
        """Return the texts that no error message or record may show, with the secret path among them."""
        secret_path = urlsplit(self.url).path.strip("/")
        return [*super().secrets, secret_path]


class ServedAgent(ChatAgent):
    """This is a chat agent that gets its replies from a `PolicyServer`."""

    def __init__(self, url: str, prompt: str, images: bool, info: AgentInfo) -> None:
        """Prepare a client of the server at `url`.

        Args:
            prompt: The system prompt, in which "{manual}" stands for the env's manual of the robot's functions.
            images: Whether to send the cameras' pictures.
            info: What the episodes' records are to say about the agent.
        """
        _bypass_proxies(urlsplit(url).hostname or "")
        # There are no retries, since the server reports a failure only once it has tried the request in a batch of one.
        model = _ServedModel(info.name, url, timeout=TIMEOUT_SECONDS, retries=0, images=images)
        super().__init__(model, prompt)
        self._info = info

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the client, so that a worker gets a plain `ServedAgent` even from a subclass that has a model."""
        return ServedAgent, (self._config.model.base_url, self._config.prompt, self._config.model.images, self._info)

    def describe(self) -> AgentInfo:
        """Return the model's settings for the record, without the address, which is secret and new in each run."""
        return self._info


def _bypass_proxies(host: str) -> None:
    """Add a host to both spellings of this process's NO_PROXY, so that the secret address never goes to a proxy."""
    for variable in ("no_proxy", "NO_PROXY"):
        current_value = os.environ.get(variable) or os.environ.get(variable.swapcase(), "")
        distinct_hosts = dict.fromkeys([*current_value.split(","), host])
        os.environ[variable] = ",".join(name for name in distinct_hosts if name)
