"""What a chat model is told, and what it forgets."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from capgym.agents.completion import Message
from capgym.png import encode_png
from capgym.robots.pose import Array

MIN_SIDE, MAX_ASPECT = 32, 20
KEEP_IMAGES = 2
"""By default, only this many of the latest observations keep their pictures."""

Part: TypeAlias = dict[str, Any]


@dataclass
class _Round:
    """What the model was told, and what it said."""

    text: str
    images: dict[str, str] = field(default_factory=dict)
    reply: str | None = None


class Conversation:
    """The system prompt, the instruction and the latest output always stay."""

    def __init__(self, system: str, keep_images: int, keep_turns: int | None) -> None:
        self._system, self._keep_images, self._keep_turns = system, keep_images, keep_turns
        self._rounds: list[_Round] = []
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._rounds)

    def tell(self, text: str, images: Mapping[str, Array]) -> None:
        self._rounds.append(_Round(text, {name: data_url(image) for name, image in images.items()}))
        if self._keep_turns and len(self._rounds) > self._keep_turns + 1:
            self._drop(1)

    def note_reply(self, reply: str) -> None:
        self._rounds[-1].reply = reply

    def make_room(self) -> bool:
        """Older pictures go first, and then the older half of the turns. False if nothing more can go."""
        if self._keep_images > 1 and any(old.images for old in self._rounds[-self._keep_images : -1]):
            self._keep_images = 1
        elif (droppable := len(self._rounds) - 2) > 0:
            self._drop((droppable + 1) // 2)
        else:
            return False
        return True

    def messages(self, with_images: bool, more: list[Part] | None = None) -> list[Message]:
        """`more` is added to the last message, this once."""
        for old in self._rounds[: -self._keep_images]:
            old.images = {}
        messages: list[Message] = [{"role": "system", "content": self._system}] if self._system.strip() else []
        for index, exchange in enumerate(self._rounds):
            text = exchange.text
            if self._dropped and not index:
                text += f"\n(Your first {self._dropped} turns are left out here. Their variables still exist.)"
            parts = [text_part(text)]
            for name, url in exchange.images.items() if with_images else ():
                parts += [text_part(picture_label(name)), image_part(url)]
            parts += (more or []) if exchange is self._rounds[-1] else []
            is_text = all(part["type"] == "text" for part in parts)
            messages.append({"role": "user", "content": "".join(part["text"] for part in parts) if is_text else parts})
            if exchange.reply is not None:
                messages.append({"role": "assistant", "content": exchange.reply})
        return messages

    def _drop(self, count: int) -> None:
        # The instruction stays, and takes the reply of the last round that goes: roles must alternate.
        self._rounds[0].reply, self._rounds[0].images = self._rounds[count].reply, {}
        del self._rounds[1 : count + 1]
        self._dropped += count


def told(text: str, problem: str | None, *, is_first: bool) -> str:
    """What a model is told of an observation's text, or of why its last reply ran nothing."""
    return f"Task: {text}" if is_first else problem or f"Output:\n{text.rstrip() or '(nothing was printed)'}"


def picture_label(name: str) -> str:
    return f"\nPicture: {name}"


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def image_part(url: str) -> Part:
    return {"type": "image_url", "image_url": {"url": url}}


def data_url(image: Array) -> str:
    # Servers refuse very small or very thin pictures, and a policy can show one.
    least = max(MIN_SIDE, max(image.shape) // MAX_ASPECT)
    image = np.pad(image, [*((0, max(least - side, 0)) for side in image.shape[:2]), (0, 0)])
    # PNG keeps the edges and colours that a model points at, and is small for rendered scenes.
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()
