"""This module defines the tiers: named presets of an env's options, under which scores can be compared.

The tiers S1 to S4 allow a single turn, and M1 to M4 allow multiple turns. docs/env.md describes each.

A turn is one piece of the agent's code. `level` chooses the set of functions that this code may call, and `examples`
puts an example into the prompt. With `changes` the agent is told what moved in each turn, and with `privileged` its
code may read the simulator's true state. `images` gives the agent the cameras' pictures with each turn's text.
"""

from collections.abc import Mapping
from typing import Any

TIERS: dict[str, dict[str, Any]] = {
    "S1": {"turns": 1, "images": False, "level": "high", "examples": False, "privileged": True},
    "S2": {"turns": 1, "images": False, "level": "high", "examples": False},
    "S3": {"turns": 1, "images": False, "level": "low", "examples": True},
    "S4": {"turns": 1, "images": False, "level": "low", "examples": False},
    "M1": {"turns": 11, "images": False, "level": "high", "examples": False},
    "M2": {"turns": 11, "images": True, "level": "high", "examples": False},
    "M3": {"turns": 11, "images": False, "level": "high", "examples": False, "changes": True},
    "M4": {"turns": 11, "images": False, "level": "low", "examples": True, "changes": True},
}
_OFF_UNLESS_NAMED = {"privileged": False, "trace": False, "marks": False, "changes": False}
"""These options help the agent, so a run is of a tier only if they are off wherever its preset does not name them.

`trace` lists a turn's calls. `marks` adds pixel axes to the pictures, and numbers the objects in the main one. Any
other option that a preset leaves out is free.
"""


def tier_of(options: Mapping[str, Any]) -> str | None:
    """Return the tier whose whole preset these options match, or None if there is none."""
    given = _OFF_UNLESS_NAMED | dict(options)
    for tier, preset in TIERS.items():
        required = _OFF_UNLESS_NAMED | preset
        if required.items() <= given.items():
            return tier
    return None
