"""This module defines `motion.npz`, the recorded motion of an episode's scene, from which its video is drawn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from capgym.errors import InputError
from capgym.stored import read_arrays, to_arrays

FORMAT = 1
MOTION_FILE = "motion.npz"
FRAME_RATE = 20
"""The scene's positions are recorded this many times in each simulated second."""


@dataclass(frozen=True, eq=False)
class RecordedMotion:
    """This holds all that moves or changes in a scene during one episode.

    Attributes:
        qpos: MuJoCo's position vector for the robot and the objects, with one row for each frame.
        wiped_at: In a wiping task, the simulated second at which each spot on the table was wiped away. It is
            infinite for a spot that stayed. In other tasks the array is empty.
    """

    qpos: NDArray[Any]
    wiped_at: NDArray[Any]

    @classmethod
    def read(cls, folder: Path) -> "RecordedMotion":
        """Read the motion in an episode's folder."""
        path = folder / MOTION_FILE
        qpos, wiped_at = read_arrays(path, FORMAT, "qpos", "wiped_at")
        if qpos.ndim != 2 or not len(qpos) or wiped_at.ndim != 1:
            raise InputError(f"{path} is damaged: its arrays have the wrong shapes.")
        return cls(qpos, wiped_at)

    def pack(self) -> bytes:
        """Return the contents of `motion.npz`."""
        # Compression would save only a third, and take longer than writing all the rest of the record.
        return to_arrays(FORMAT, compressed=False, qpos=self.qpos, wiped_at=self.wiped_at)
