"""One step of the expert's, as the turns that make it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skill:
    name: str
    turns: list[str]
    thing: str | None = None
    """What must be held after its first turn."""
