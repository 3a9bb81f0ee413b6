"""This module defines `credit.json`, which holds what a critic made of each turn of one episode.

A turn is one piece of the agent's code. The critic is a model that predicts, from the scene's true state, the chance
that the episode will succeed. A turn's credit is the change that it made in that chance.
"""

import itertools
from pathlib import Path

import msgspec

from capgym.stored import read_versioned

FORMAT = 1
CREDIT_FILE = "credit.json"


class Credit(msgspec.Struct, kw_only=True):
    """This is a critic's account of an episode.

    Attributes:
        chances: The chance of success that the critic predicted before each turn, and then the outcome as 0 or 1.
    """

    format: int = FORMAT
    chances: list[float]

    @property
    def credits(self) -> list[float]:
        """Return by how much each turn changed the chance. They sum to the outcome minus the first prediction."""
        return [after - before for before, after in itertools.pairwise(self.chances)]

    @property
    def losing_turn(self) -> int | None:
        """Return the turn with the lowest credit, counted from 1, or None if the episode succeeded or had no turn."""
        credits = self.credits
        if not credits or self.chances[-1]:
            return None
        return credits.index(min(credits)) + 1


def read_credit(folder: Path) -> Credit | None:
    """Read the credit in an episode's folder, or return None if no critic has been run on it."""
    path = folder / CREDIT_FILE
    if not path.exists():
        return None
    return read_versioned(path, Credit, FORMAT)
