"""`capgym.json`, in a dataset or a checkpoint: what a policy has to be given, and what it has seen."""

from pathlib import Path
from typing import Any

import msgspec

from capgym.agents.chat import DEFAULT_PROMPT
from capgym.records.splits import Seeds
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
