"""This module reads `sft.jsonl`, the conversations on which a model is trained by supervised fine-tuning (SFT).

Each line, or row, is one episode as a chat. The env's observations are the user's messages, and the code that the robot
ran is in the assistant's. `capgym collect` writes the file, but it may also come from elsewhere, so every row is
checked.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from capgym.agents.conversation import DEFAULT_KEEP_IMAGES, picture_label
from capgym.errors import InputError

SFT_FILE = "sft.jsonl"
MAX_ROW_BYTES = 16 << 20
"""A line of more characters is refused before it has been read whole, so that a wrong file cannot fill the memory."""


class ContentPart(msgspec.Struct):
    """This is a piece of a message: some text, or the place of the next picture in the row's `images`."""

    type: Literal["text", "image"]
    text: str | None = None


class RowMessage(msgspec.Struct):
    """This is one message of a conversation. An assistant's message is trained on unless its `weight` is 0."""

    role: Literal["system", "user", "assistant"]
    content: str | list[ContentPart]
    weight: float | None = None

    @property
    def parts(self) -> list[ContentPart]:
        """Return the content as a list of parts, even if it is plain text."""
        if isinstance(self.content, str):
            return [ContentPart("text", self.content)]
        return self.content


@dataclass(frozen=True)
class ConversationTurn:
    """This is one reply of the assistant, with all that a chat agent would have sent to the model to get it.

    Attributes:
        messages: The earlier messages, in the form that a chat template takes.
        image_files: The paths of the pictures in those messages, in their order.
        reply: The text of the reply.
        is_trained: Whether the model is to learn this reply.
    """

    messages: list[dict[str, Any]]
    image_files: list[str]
    reply: str
    is_trained: bool


class ConversationRow(msgspec.Struct):
    """This is one line of `sft.jsonl`.

    Attributes:
        task: The id of the episode's task, or an empty string if the row names no episode.
        images: The paths of all messages' pictures, in their order. In the file they are relative to its folder.
    """

    messages: list[RowMessage]
    task: str = ""
    seed: int = 0
    images: list[str] | None = None

    def turns(self) -> Iterator[ConversationTurn]:
        """Yield a turn for each of the assistant's messages."""
        for index, message in enumerate(self.messages):
            if message.role == "assistant":
                yield self._turn_at(index)

    def _turn_at(self, reply_index: int) -> ConversationTurn:
        """Return the turn of one reply. As in a chat agent, only the latest observations keep their pictures."""
        history = self.messages[:reply_index]
        observation_indices = [index for index, message in enumerate(history) if message.role == "user"]
        recent_indices = observation_indices[-DEFAULT_KEEP_IMAGES:]
        remaining_files = iter(self.images or ())
        kept_files = []
        chat_messages = []
        for index, message in enumerate(history):
            parts = message.parts
            files = [next(remaining_files) for part in parts if part.type == "image"]
            if index in recent_indices:
                kept_files += files
            elif files:
                parts = _without_pictures(parts)
            content = [{"type": part.type, "text": part.text or ""} for part in parts]
            chat_messages.append({"role": message.role, "content": content})
        reply = self.messages[reply_index]
        reply_text = "".join(part.text or "" for part in reply.parts)
        return ConversationTurn(chat_messages, kept_files, reply_text, is_trained=reply.weight != 0)


def read_rows(file: Path) -> list[ConversationRow]:
    """Read and check the rows of a file in UTF-8, UTF-16 or UTF-32, and join their pictures' paths to its folder."""
    rows = []
    try:
        for number, line in enumerate(_read_lines(file), 1):
            # Files that have been concatenated may have a byte order mark on any line.
            json_text = line.removeprefix("\ufeff").strip()
            if json_text:
                rows.append(_parse_row(json_text, file, number))
    except UnicodeError as error:
        raise InputError(f"{file} is not text: {error}. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. `capgym collect` writes it.") from error
    return rows


def _read_lines(file: Path) -> Iterator[str]:
    """Yield a file's lines. One that is too long is cut off just past the limit."""
    with file.open("rb") as binary_file:
        encoding = json.detect_encoding(binary_file.peek(4))
        with io.TextIOWrapper(binary_file, encoding, errors="surrogateescape") as text_file:
            while True:
                line = text_file.readline(MAX_ROW_BYTES + 1)
                if not line:
                    return
                yield line


def _parse_row(json_text: str, file: Path, line_number: int) -> ConversationRow:
    """Parse one line, and check that it lists an existing file for each picture that its messages show."""
    location = f"{file}, line {line_number}"
    if len(json_text) > MAX_ROW_BYTES:
        raise InputError(f"{location}: a row may have {MAX_ROW_BYTES >> 20} MiB.")
    try:
        # `strict=False` also takes a number that another tool has written as a string.
        row = msgspec.json.decode(json_text, type=ConversationRow, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"{location}: {error}. Each line must be a JSON object with messages, in UTF-8.") from None

    # A file that was written on Windows has backslashes in its paths.
    row.images = [str(file.parent / path.replace("\\", "/")) for path in row.images or ()]
    shown_count = sum(part.type == "image" for message in row.messages for part in message.parts)
    if shown_count != len(row.images):
        raise InputError(f"{location}: its messages show {shown_count} pictures, and it lists {len(row.images)}.")
    for path in row.images:
        if not Path(path).is_file():
            raise InputError(f"{location}: there is no picture {path}.")
    return row


def _without_pictures(parts: list[ContentPart]) -> list[ContentPart]:
    """Return a message's parts without its pictures, and without the labels that introduce them."""
    label_start = picture_label("")
    text_parts = [part for part in parts if part.type == "text"]
    return [part for part in text_parts if not (part.text or "").startswith(label_start)]
