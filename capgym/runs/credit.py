"""A critic's verdict on one episode, as `credit.json` keeps it for the report."""

import itertools
from pathlib import Path

import msgspec

from capgym.stored import read_versioned

FORMAT = 1
CREDIT_FILE = "credit.json"


class Credit(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    chances: list[float]
    """Of success: as predicted before each turn, and then the outcome."""

    @property
    def credits(self) -> list[float]:
        """One for each turn. They sum to the outcome less the first prediction."""
        return [after - before for before, after in itertools.pairwise(self.chances)]

    @property
    def losing_turn(self) -> int | None:
        """In a failed episode, the one with the lowest credit, counted from 1."""
        credits = self.credits
        return credits.index(min(credits)) + 1 if credits and not self.chances[-1] else None


def read_credit(folder: Path) -> Credit | None:
    return read_versioned(folder / CREDIT_FILE, Credit, FORMAT) if (folder / CREDIT_FILE).exists() else None
