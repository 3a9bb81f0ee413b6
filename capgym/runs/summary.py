"""A run's `summary.json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from capgym.env.options import tier_of
from capgym.runs.episode import Episode, write_atomically

FORMAT = 1
SUMMARY_FILE = "summary.json"


def summarize(episodes: Sequence[Episode]) -> dict[str, Any]:
    """An episode that ended in a fault counts among `episodes` and `errors`, and is no failure."""
    tasks: dict[str, dict[str, int]] = {}
    for episode in episodes:
        counts = tasks.setdefault(episode.task, {"episodes": 0, "successes": 0, "errors": 0})
        counts["episodes"] += 1
        counts["successes"] += episode.success is True
        counts["errors"] += episode.fault is not None
    first = episodes[0]
    return {
        "format": FORMAT,
        "tasks": tasks,
        "agent": first.agent,
        "tier": tier_of(first.options),
        "options": first.options,
        "grounder": first.grounder,
        "renderer": first.renderer,
        "confinement": first.confinement,
        "versions": first.versions,
    }


def write_summary(folder: Path, episodes: Sequence[Episode]) -> None:
    write_atomically(folder / SUMMARY_FILE, msgspec.json.format(msgspec.json.encode(summarize(episodes))) + b"\n")
