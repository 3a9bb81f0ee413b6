"""The messages of a chat request, in OpenAI's form."""

import base64
from typing import Any, TypeAlias

import numpy as np

from capgym.png import encode_png
from capgym.robots.pose import Array

Message: TypeAlias = dict[str, Any]
Part: TypeAlias = dict[str, Any]

MIN_SIDE, MAX_ASPECT = 32, 20
"""Servers refuse a picture that is smaller or thinner than this, and a policy can show one."""


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def image_part(url: str) -> Part:
    return {"type": "image_url", "image_url": {"url": url}}


def data_url(image: Array) -> str:
    least = max(MIN_SIDE, max(image.shape) // MAX_ASPECT)
    image = np.pad(image, [*((0, max(least - side, 0)) for side in image.shape[:2]), (0, 0)])
    # PNG keeps the edges and colours that a model points at, and is small for rendered scenes.
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()


def user_message(parts: list[Part]) -> Message:
    """A message of these parts. With no picture among them it is plain text, which every server takes."""
    if any(part["type"] != "text" for part in parts):
        return {"role": "user", "content": parts}
    return {"role": "user", "content": "".join(part["text"] for part in parts)}


def text_of(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def picture_urls(messages: list[Message]) -> list[str]:
    parts = (part for message in messages if isinstance(message["content"], list) for part in message["content"])
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def clipped(text: str, length: int) -> str:
    """The text, or if it is longer than `length`, its head and its tail with a note between them."""
    if len(text) <= length:
        return text
    note = "\n[... left out to fit ...]\n"
    kept = max(length - len(note), 0)
    return text[: kept // 2] + note + text[len(text) - (kept - kept // 2) :]
