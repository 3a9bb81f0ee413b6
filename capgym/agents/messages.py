"""This module builds and reads the messages of a chat request, in the JSON form of OpenAI's chat completions API.

A message has a "role" and a "content". The content is either a string or a list of parts, and a part is a piece of
text or a picture.
"""

import base64
from typing import Any, TypeAlias

import numpy as np

from capgym.png import encode_png
from capgym.robots.pose import Array

Message: TypeAlias = dict[str, Any]
Part: TypeAlias = dict[str, Any]

MIN_IMAGE_SIDE = 32
"""Servers refuse a picture with a side of fewer pixels than this, and a model's code may ask to see such a crop."""
MAX_ASPECT_RATIO = 20
"""Servers also refuse a picture whose long side is more than this many times its short side."""
_CUT_NOTE = "\n[... left out to fit ...]\n"


def text_part(text: str) -> Part:
    """Return the part of a message that holds this text."""
    return {"type": "text", "text": text}


def image_part(url: str) -> Part:
    """Return the part of a message that holds the picture at this URL, which `data_url` makes."""
    return {"type": "image_url", "image_url": {"url": url}}


def data_url(image: Array) -> str:
    """Encode an RGB image as a data URL. One that is too small or thin is padded with black, below or on the right."""
    height, width = image.shape[:2]
    min_side = max(MIN_IMAGE_SIDE, max(image.shape) // MAX_ASPECT_RATIO)
    extra_rows = max(min_side - height, 0)
    extra_columns = max(min_side - width, 0)
    padded = np.pad(image, [(0, extra_rows), (0, extra_columns), (0, 0)])
    # PNG keeps the edges and colours that a model points at, and is small for rendered scenes.
    return "data:image/png;base64," + base64.b64encode(encode_png(padded)).decode()


def user_message(parts: list[Part]) -> Message:
    """Return a user's message of these parts. With no picture among them it is plain text, which every server takes."""
    if any(part["type"] != "text" for part in parts):
        return {"role": "user", "content": parts}
    return {"role": "user", "content": "".join(part["text"] for part in parts)}


def text_of(message: Message) -> str:
    """Return all the text in a message's content, without its pictures."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def picture_urls(messages: list[Message]) -> list[str]:
    """Return the URL of each picture in the messages, in order."""
    urls = []
    for message in messages:
        if isinstance(message["content"], list):
            urls += [part["image_url"]["url"] for part in message["content"] if part["type"] == "image_url"]
    return urls


def cut_middle(text: str, length: int) -> str:
    """Shorten a text to `length` characters by putting a note in place of its middle. A short text is left as it is."""
    if len(text) <= length:
        return text
    kept_length = max(length - len(_CUT_NOTE), 0)
    head_length = kept_length // 2
    tail_length = kept_length - head_length
    return text[:head_length] + _CUT_NOTE + text[len(text) - tail_length :]
