"""The episode's side of a model that another process has loaded. It needs no torch."""

import os
from typing import Any
from urllib.parse import urlsplit

from capgym.agents import AgentInfo, ChatAgent, Model

PATIENCE = 3600.0


class _ServedModel(Model):
    """A model whose URL's path is the secret that keeps strangers out."""

    @property
    def secrets(self) -> list[str]:
        return [*super().secrets, urlsplit(self.url).path.strip("/")]


class ServedAgent(ChatAgent):
    """The record has the model's settings, and not the address, which is a secret and differs from run to run."""

    def __init__(self, url: str, prompt: str, images: bool, info: AgentInfo) -> None:
        # The secret address must not go to a proxy.
        for name in ("no_proxy", "NO_PROXY"):
            hosts = (os.environ.get(name) or os.environ.get(name.swapcase(), "")).split(",")
            os.environ[name] = ",".join(filter(None, dict.fromkeys([*hosts, urlsplit(url).hostname or ""])))
        super().__init__(_ServedModel(info.name, url, timeout=PATIENCE, retries=0, images=images), prompt)
        self._info = info

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedAgent, (self._model.base_url, self._template, self._model.images, self._info)

    def describe(self) -> AgentInfo:
        return self._info
