"""This module encodes and names the files that lie beside `episode.json`: pictures, calls, motion and snapshots.

All these together are the episode's record. The calls are those that the code of the agent, or policy, made of the
robot's functions in a turn. One of them, `show`, adds a picture to the cameras' own. A snapshot is the scene's true
state between two turns. It is kept for the critic, a model that learns to predict success from it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import msgspec

from capgym.agents.conversation import SHOWN_PICTURE_PREFIX
from capgym.env.call_log import Exchange
from capgym.png import encode_png
from capgym.records.layout import safe_name
from capgym.records.motion import MOTION_FILE, RecordedMotion
from capgym.records.snapshots import STATES_FILE, Snapshot, States
from capgym.robots.pose import Array
from capgym.runs.call_files import pack_calls

MAX_SHOWN_BYTES = 8 << 20
"""Once the pictures that the policy's code has shown fill this much of a record, further ones become thumbnails."""
THUMBNAIL_SIDE = 96
"""A thumbnail's longer side has at most this many pixels."""

SaveFile: TypeAlias = Callable[[str, bytes], None]
"""This function is given a file's name and contents. It writes them to disk, or keeps them to be sent elsewhere."""


class RecordFiles:
    """This hands the files of one episode to `save_file`. With None in its place, nothing is encoded or kept."""

    def __init__(self, save_file: SaveFile | None, *, only_snapshots: bool = False) -> None:
        self._save_snapshots = save_file
        self._save_file = None if only_snapshots else save_file
        self._shown_bytes = 0

    @property
    def are_kept(self) -> bool:
        """Return whether any of the files goes anywhere."""
        return self._save_snapshots is not None

    def save_pictures(self, turn: int, images: Mapping[str, Array]) -> dict[str, str]:
        """Save the pictures after a turn, where turn 0 is the start, and return each one's file name by its name."""
        if self._save_file is None:
            return {}
        file_names = {}
        for number, (name, image) in enumerate(images.items()):
            file_names[name] = f"turn-{turn:02}-{number}-{safe_name(name)}.png"
            png = self._encode_shown(image) if name.startswith(SHOWN_PICTURE_PREFIX) else encode_png(image)
            self._save_file(file_names[name], png)
        return file_names

    def save_calls(self, turn: int, exchanges: Sequence[Exchange]) -> str | None:
        """Save the exact bytes of a turn's calls, and return the file's name, or None if there is no file."""
        if self._save_file is None or not exchanges:
            return None
        file_name = f"turn-{turn:02}-calls.gz"
        self._save_file(file_name, pack_calls(exchanges))
        return file_name

    def save_true_state(self, motion: RecordedMotion, snapshots: list[Snapshot]) -> None:
        """Save a simulated episode's motion, for its video, and its snapshots, for the critic."""
        if self._save_file is not None:
            self._save_file(MOTION_FILE, motion.pack())
        if self._save_snapshots is not None:
            self._save_snapshots(STATES_FILE, msgspec.json.encode(States(snapshots=snapshots)))

    def _encode_shown(self, image: Array) -> bytes:
        """Encode a picture that the policy's code has shown: whole while there is room, and else as a thumbnail."""
        if self._shown_bytes < MAX_SHOWN_BYTES:
            png = encode_png(image)
            self._shown_bytes += len(png)
            if self._shown_bytes < MAX_SHOWN_BYTES:
                return png
        stride = math.ceil(max(image.shape[:2]) / THUMBNAIL_SIDE)
        return encode_png(image[::stride, ::stride].copy())
