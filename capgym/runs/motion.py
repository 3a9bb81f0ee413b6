"""An episode's recorded motion, from which its video is drawn."""

from dataclasses import dataclass
from pathlib import Path

from capgym.errors import InputError
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS
from capgym.stored import read_arrays, to_arrays
from capgym.tasks.world import World

MOTION_FILE = "motion.npz"
FRAME_RATE = round(1 / (WATCH_TICKS * CONTROL_PERIOD))
FORMAT = 1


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
        motion = cls(*read_arrays(path := folder / MOTION_FILE, FORMAT, "qpos", "wiped_at"))
        if motion.qpos.ndim != 2 or not len(motion.qpos) or motion.wiped_at.ndim != 1:
            raise InputError(f"{path} is damaged: its arrays have the wrong shapes.")
        return motion

    def pack(self) -> bytes:
        # Not compressed: floats shrink by a third, for more time than the rest of the record takes.
        return to_arrays(FORMAT, compressed=False, qpos=self.qpos, wiped_at=self.wiped_at)
