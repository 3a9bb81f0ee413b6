"""An episode's recorded motion, from which its video is drawn."""

import zipfile
import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS
from capgym.tasks.world import World

MOTION_FILE = "motion.npz"
FRAME_RATE = round(1 / (WATCH_TICKS * CONTROL_PERIOD))
MAX_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Motion:
    qpos: Array
    """Every joint position of the scene, one row a frame."""
    wiped_at: Array
    """The second at which each mark of a spill went; infinite if it stayed."""

    @classmethod
    def of(cls, world: World) -> "Motion":
        return cls(world.motion(), world.spill.wiped_at)

    @classmethod
    def read(cls, folder: Path) -> "Motion":
        path = folder / MOTION_FILE
        try:
            with np.load(path) as arrays:
                if sum(entry.file_size for entry in arrays.zip.infolist()) > MAX_BYTES:
                    raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB")
                motion = cls(arrays["qpos"], arrays["wiped_at"])
            if motion.qpos.ndim != 2 or not len(motion.qpos) or motion.wiped_at.ndim != 1:
                raise ValueError("its arrays have the wrong shapes")
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is missing or damaged: {error}.") from error
        return motion

    def pack(self) -> bytes:
        # Not compressed: floats shrink by a third, for more time than the rest of the record takes.
        np.savez(file := BytesIO(), qpos=self.qpos, wiped_at=self.wiped_at)
        return file.getvalue()
