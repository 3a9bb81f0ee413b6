"""This module defines `bench.json`, which says what a benchmark run is to play, and with which setup."""

from pathlib import Path

import msgspec

from capgym.records.setup import Setup
from capgym.stored import read_versioned

FORMAT = 2
MANIFEST_FILE = "bench.json"


class BenchmarkManifest(msgspec.Struct, kw_only=True):
    """This is what a benchmark run was asked to do. A resumed run is checked against it.

    Attributes:
        setup: The agent, the options and the software with which every episode is played.
        tasks: Each task's id, with a digest of its data files, and of its code if it is not built in.
        seeds: The seeds that have been asked for, for each task.
        starts: The number of initial states of each task that has a fixed list of them, as LIBERO's tasks do. A seed
            picks from that list, and wraps round at its end.
        data_files: A digest of each further file that the user's code has read in a worker process.
    """

    format: int = FORMAT
    setup: Setup
    tasks: dict[str, str]
    seeds: dict[str, list[int]]
    starts: dict[str, int] = {}
    data_files: dict[str, str] = {}

    @property
    def episode_count(self) -> int:
        """Return how many episodes have been asked for."""
        return sum(len(seeds) for seeds in self.seeds.values())

    @property
    def repeating(self) -> dict[str, int]:
        """Return each task of which two seeds give the same initial state, with the number of states that it has."""
        repeating = {}
        for task, start_count in self.starts.items():
            seeds = self.seeds.get(task, [])
            distinct_starts = {seed % start_count for seed in seeds}
            if len(distinct_starts) < len(seeds):
                repeating[task] = start_count
        return repeating


def read_manifest(folder: Path) -> BenchmarkManifest | None:
    """Read the manifest in a run's folder, or return None if the folder holds no benchmark run."""
    path = folder / MANIFEST_FILE
    if not path.exists():
        return None
    return read_versioned(path, BenchmarkManifest, FORMAT)
