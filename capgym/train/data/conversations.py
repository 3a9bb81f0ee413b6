"""Reading `sft.jsonl`."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from capgym.agents.conversation import KEEP_IMAGES, picture_label
from capgym.errors import InputError

MAX_ROW_BYTES = 16 << 20


class ContentPart(msgspec.Struct):
    type: Literal["text", "image"]
    text: str | None = None


class Said(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[ContentPart]
    weight: float | None = None

    @property
    def parts(self) -> list[ContentPart]:
        return [ContentPart("text", self.content)] if isinstance(self.content, str) else self.content


class Row(msgspec.Struct):
    messages: list[Said]
    task: str = ""
    seed: int = 0
    images: list[str] | None = None

    def turns(self) -> Iterator[tuple[list[dict[str, Any]], list[str], str, bool]]:
        """For each reply: the messages and pictures that a chat agent has then, the reply, and whether to learn it."""
        for at, reply in enumerate(self.messages):
            if reply.role != "assistant":
                continue
            recent = [number for number in range(at) if self.messages[number].role == "user"][-KEEP_IMAGES:]
            files, kept, messages = iter(self.images or ()), list[str](), []
            for number, said in enumerate(self.messages[:at]):
                own, parts = [next(files) for part in said.parts if part.type == "image"], said.parts
                if own and number not in recent:
                    own, parts = (
                        [],
                        [p for p in parts if p.type == "text" and not (p.text or "").startswith(picture_label(""))],
                    )
                kept += own
                messages.append({"role": said.role, "content": [{"type": p.type, "text": p.text or ""} for p in parts]})
            yield messages, kept, "".join(part.text or "" for part in reply.parts), reply.weight != 0


def read_rows(file: Path) -> list[Row]:
    rows = []
    try:
        with (
            file.open("rb") as raw,
            io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "surrogateescape") as text,
        ):
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_BYTES + 1), ""), 1):
                if line := line.removeprefix("\ufeff").strip():
                    rows.append(_row(line, file, f"{file}, line {number}"))
    except UnicodeError as error:
        raise InputError(f"{file} is not text: {error}. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. `capgym collect` writes it.") from error
    return rows


def _row(line: str, file: Path, place: str) -> Row:
    if len(line) > MAX_ROW_BYTES:
        raise InputError(f"{place}: a row may have {MAX_ROW_BYTES >> 20} MiB.")
    try:
        row = msgspec.json.decode(line, type=Row, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"{place}: {error}. Each line must be a JSON object with messages, in UTF-8.") from None
    row.images = [str(file.parent / name.replace("\\", "/")) for name in row.images or ()]
    if (wanted := sum(part.type == "image" for said in row.messages for part in said.parts)) != len(row.images):
        raise InputError(f"{place}: its messages show {wanted} pictures, and it lists {len(row.images)}.")
    for name in (name for name in row.images if not Path(name).is_file()):
        raise InputError(f"{place}: there is no picture {name}.")
    return row
