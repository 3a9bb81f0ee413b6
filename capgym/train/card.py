"""This module defines the card, `capgym.json`, which lies in the folder of a dataset or of a trained checkpoint.

A policy, which is a model that writes the robot's code, works only with the prompt and the env options that it was
trained for, so the card carries them from the data to the checkpoint, and from there to each run. It also lists the
episodes that were trained on, so that a report can say when a test overlaps with them.
"""

from pathlib import Path
from typing import Any

import msgspec

from capgym.agents.chat import DEFAULT_PROMPT
from capgym.records.splits import Seeds
from capgym.stored import read_versioned, to_json, write_atomically

FORMAT = 1
CARD_FILE = "capgym.json"
INTERFACE_OPTIONS = (
    "level",
    "turns",
    "sim_seconds",
    "images",
    "image_size",
    "pixels",
    "examples",
    "trace",
    "marks",
    "changes",
)
"""These are the env options that a policy is trained for. `capgym.env.Options` explains each.

They set which functions it can call, its limits of turns and simulated time, and what its prompt and observations show.
No others are taken from a card, since a stranger's card could otherwise turn off the sandbox, for example.
"""


class Card(msgspec.Struct, kw_only=True):
    """This says what a policy has to be given, and what it has been trained on.

    Attributes:
        prompt: The system prompt, in which "{manual}" stands for the env's description of the robot's functions.
        options: The values of the `INTERFACE_OPTIONS`.
        trained_on: The seeds of each task that are in the dataset, or that the checkpoint was trained on.
        history: The settings of each stage so far, such as collection, fine-tuning and reinforcement learning, with the
            oldest first.
    """

    format: int = FORMAT
    prompt: str = DEFAULT_PROMPT
    options: dict[str, Any] = {}
    trained_on: dict[str, Seeds] = {}
    history: list[dict[str, Any]] = []

    @classmethod
    def read(cls, folder: Path) -> "Card":
        """Read the card in a folder, or return the defaults if the folder has none."""
        path = folder / CARD_FILE
        if not path.is_file():
            return cls()
        card = read_versioned(path, cls, FORMAT)
        card.options = {name: value for name, value in card.options.items() if name in INTERFACE_OPTIONS}
        return card

    def write(self, folder: Path) -> None:
        """Write the card into a folder."""
        write_atomically(folder / CARD_FILE, to_json(self))
