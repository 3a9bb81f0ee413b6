"""This module defines the interface that a camera's driver implements, and the picture that it returns.

Drivers are loaded by the server that runs beside the real arm. It opens the cameras that are listed in the robot file,
the TOML file that describes the robot.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from capgym.hardware.robot_file import CameraEntry
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array


@dataclass(frozen=True, eq=False)
class Shot:
    """This is one picture from a camera, with its depth if the camera measures that.

    The server converts pictures in other conventions where their meaning is plain, and refuses the rest.

    Attributes:
        rgb: The colours, of shape (height, width, 3), with a byte each for red, green and blue.
        depth: A float for each colour pixel, in metres along the camera's axis. It is NaN or 0 where unknown.
    """

    rgb: Array
    depth: Array | None = None

    def __post_init__(self) -> None:
        # The arrays are copied, since a library may write its next picture into the same ones.
        object.__setattr__(self, "rgb", np.array(self.rgb))
        if self.depth is not None:
            # The hidden pixels of a masked array become 0, which means unknown.
            object.__setattr__(self, "depth", np.array(np.ma.filled(self.depth, 0)))


class CameraDriver(ABC):
    """Subclass this to connect a kind of camera to the robot's server. Only one thread reads it.

    Attributes:
        intrinsics: The camera's intrinsics, if it knows them. Its pictures must then be free of distortion.
        packages: The names of the installed distributions whose versions the server should report.
        device_id: Text that tells this physical camera from all others, such as its serial. Set it if the camera's
            keys in the robot file do not. A calibration stores a digest of it.
    """

    intrinsics: Intrinsics | None = None
    packages: tuple[str, ...] = ()
    device_id: str = ""

    def __init__(self, entry: CameraEntry) -> None:  # noqa: B027
        """Open the camera that an entry of the robot file describes, for pictures of `entry.size`."""

    @abstractmethod
    def read(self) -> Shot:
        """Wait for the next picture, and raise if none comes. This is called again after it has raised."""

    def close(self) -> None:  # noqa: B027
        """Release the camera."""
