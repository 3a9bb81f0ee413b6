"""This module writes an episode's record to disk. Every kind of run stores its episodes through it."""

from pathlib import Path

from capgym.records.episode import Episode
from capgym.records.layout import EPISODE_FILE
from capgym.stored import to_json, write_atomically


class EpisodeWriter:
    """This writes one record into a folder, so that an interruption never leaves one that looks whole and is not.

    Add the pictures and other files first, and write the episode last: a folder that has `episode.json` is whole.
    A run writes each record in a scratch folder, and then moves it to its place in one step.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def add_file(self, name: str, content: bytes) -> None:
        """Write one of the files that lie beside `episode.json`."""
        # The name may have come from another machine, and must not lead out of the folder.
        (self.folder / Path(name).name).write_bytes(content)

    def write_episode(self, episode: Episode) -> None:
        """Write `episode.json`, or replace it, and wait until it is on the disk."""
        write_atomically(self.folder / EPISODE_FILE, to_json(episode), sync=True)

    def move_to(self, destination: Path) -> None:
        """Move the whole record to a folder that does not exist yet."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        self.folder = self.folder.rename(destination)
