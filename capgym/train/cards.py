"""`capgym.json`, in a dataset or a checkpoint: what a policy has to be given, and what it has seen."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from capgym.agents.chat import DEFAULT_PROMPT
from capgym.runs.splits import Seeds
from capgym.stored import read_versioned, to_json, write_atomically

FORMAT = 1
CARD_FILE = "capgym.json"
INTERFACE = ("level", "turns", "sim_seconds", "images", "image_size", "pixels", "examples", "trace", "marks", "changes")
"""The options that a policy is trained for. No others are taken from a card, which may be a stranger's."""


class Card(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    prompt: str = DEFAULT_PROMPT
    options: dict[str, Any] = {}
    trained_on: dict[str, Seeds] = {}
    history: list[dict[str, Any]] = []
    """The settings of each stage so far."""

    @classmethod
    def read(cls, folder: Path) -> "Card":
        """A folder with none has the defaults."""
        card = read_versioned(folder / CARD_FILE, cls, FORMAT) if (folder / CARD_FILE).is_file() else cls()
        card.options = {name: value for name, value in card.options.items() if name in INTERFACE}
        return card

    def write(self, folder: Path) -> None:
        write_atomically(folder / CARD_FILE, to_json(self))


def digest_of(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def weights_of(model: str | os.PathLike[str]) -> str:
    """What tells one model from another: a digest of a folder's weights, or else its name on the Hub."""
    files = sorted(Path(model).expanduser().glob("*.safetensors"))
    return digest_of(files) if files else str(model)
