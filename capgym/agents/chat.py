"""An agent that is a chat model."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from capgym.agents.agent import Action, AgentInfo
from capgym.agents.completion import Completer, Completion, ContextFullError, Message
from capgym.agents.model import Model
from capgym.agents.replies import NoCodeError, extract_code
from capgym.errors import ModelError, ModelSetupError
from capgym.png import encode_png
from capgym.robots.pose import Array

MANUAL = "{manual}"
DEFAULT_PROMPT = f"{MANUAL}\nEach turn, think briefly and then reply with one ```python block."
MIN_SIDE, MAX_ASPECT = 32, 20
IMAGE_TURNS = 2
"""Only this many of the latest observations keep their pictures."""


@dataclass
class _Round:
    """What the model was told, and what it said."""

    text: str
    images: dict[str, str] = field(default_factory=dict)
    reply: str | None = None


class ChatAgent:
    """`prompt` replaces the system prompt. In it, {manual} stands for the env's own.

    When the context is full, older pictures go first, and then the older half of the turns, again and
    again. The prompt, the instruction and the latest output always stay.
    """

    def __init__(self, model: Model, prompt: str = DEFAULT_PROMPT) -> None:
        self._model, self._template = model, prompt
        self._completer = Completer(model)
        self.reset("")

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the settings travel to a worker, which takes the key from its own environment."""
        return type(self), (self._model, self._template)

    def describe(self) -> AgentInfo:
        return AgentInfo("model", self._model.name, settings=self._model.settings() | {"prompt": self._template})

    def reset(self, prompt: str) -> None:
        self._system = self._template.replace(MANUAL, prompt)
        self._rounds: list[_Round] = []
        self._problem: str | None = None
        self._image_turns, self._dropped = IMAGE_TURNS, 0

    def act(self, text: str, images: Mapping[str, Array]) -> Action:
        encoded = {name: data_url(image) for name, image in images.items()} if self._model.images else {}
        self._rounds.append(_Round(told(text, self._problem, is_first=not self._rounds), encoded))
        completion = self._complete()
        self._rounds[-1].reply = completion.content or "(no reply)"
        try:
            code, self._problem = extract_code(completion.content, cut_off=completion.cut_off), None
        except NoCodeError as problem:
            code, self._problem = "", str(problem)
        return Action(code, completion.content, completion.reasoning, self._problem, completion.usage, completion.id)

    def _complete(self) -> Completion:
        while True:
            for old in self._rounds[: -self._image_turns]:
                old.images = {}
            try:
                return self._completer.complete(self._messages())
            except ContextFullError as error:
                self._make_room(error)

    def _make_room(self, error: ContextFullError) -> None:
        if self._image_turns > 1 and any(old.images for old in self._rounds[:-1]):
            self._image_turns = 1
        elif (droppable := len(self._rounds) - 2) > 0:
            # The instruction stays, and takes the reply of the last round that goes: roles must alternate.
            count = (droppable + 1) // 2
            self._rounds[0].reply = self._rounds[count].reply
            del self._rounds[1 : count + 1]
            self._dropped += count
        else:
            kind = ModelSetupError if len(self._rounds) == 1 else ModelError
            raise kind(
                f'The context of "{self._model.name}" is too small even with old turns left out. Give the server a '
                f"longer one, or use --no-images, a lower --max-tokens or a shorter --prompt. {error}"
            ) from None

    def _messages(self) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self._system}] if self._system.strip() else []
        for index, exchange in enumerate(self._rounds):
            text = exchange.text
            if self._dropped and not index:
                text += f"\n(Your first {self._dropped} turns are left out here. Their variables still exist.)"
            parts: list[dict[str, Any]] = [{"type": "text", "text": text}]
            for name, url in exchange.images.items():
                parts += [
                    {"type": "text", "text": picture_label(name)},
                    {"type": "image_url", "image_url": {"url": url}},
                ]
            messages.append({"role": "user", "content": parts if exchange.images else text})
            if exchange.reply is not None:
                messages.append({"role": "assistant", "content": exchange.reply})
        return messages


def told(text: str, problem: str | None, *, is_first: bool) -> str:
    """What a model is told of an observation's text, or of why its last reply ran nothing."""
    return f"Task: {text}" if is_first else problem or f"Output:\n{text.rstrip() or '(nothing was printed)'}"


def picture_label(name: str) -> str:
    return f"\nPicture: {name}"


def data_url(image: Array) -> str:
    # Servers refuse very small or very thin pictures, and a policy can show one.
    least = max(MIN_SIDE, max(image.shape) // MAX_ASPECT)
    image = np.pad(image, [*((0, max(least - side, 0)) for side in image.shape[:2]), (0, 0)])
    # PNG keeps the edges and colours that a model points at, and is small for rendered scenes.
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()
