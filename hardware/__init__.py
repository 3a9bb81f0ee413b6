"""This package is the bridge, which lets the rest of capgym drive a real arm over ZMQ.

`Server` runs beside the arm, and enforces its limits. `RemoteRobot` is the client. `Driver` and `CameraDriver` are the
base classes for new hardware, and `RobotFile` is the TOML file that describes one robot.

Each name is loaded when it is first used, so that `capgym bridge stop` waits for neither MuJoCo nor OpenCV.
"""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.hardware.calibration.procedure import calibrate as calibrate
    from capgym.hardware.calibration.stored import Calibration as Calibration
    from capgym.hardware.cameras.camera import CameraDriver as CameraDriver
    from capgym.hardware.cameras.camera import Shot as Shot
    from capgym.hardware.conformance.suite import Finding as Finding
    from capgym.hardware.conformance.suite import check_bridge as check_bridge
    from capgym.hardware.driver import Driver as Driver
    from capgym.hardware.driver import Reading as Reading
    from capgym.hardware.driver import Takeover as Takeover
    from capgym.hardware.keys import make_keys as make_keys
    from capgym.hardware.remote import RemoteRobot as RemoteRobot
    from capgym.hardware.robot_file import CameraEntry as CameraEntry
    from capgym.hardware.robot_file import RobotFile as RobotFile
    from capgym.hardware.server.server import Server as Server
    from capgym.hardware.stop_client import clear_stop as clear_stop
    from capgym.hardware.stop_client import stop as stop
    from capgym.hardware.tables import TomlTable as TomlTable
    from capgym.robots.control import Tracking as Tracking
    from capgym.robots.robot import GripperState as GripperState
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.hardware.calibration.procedure": ("calibrate",),
            "capgym.hardware.calibration.stored": ("Calibration",),
            "capgym.hardware.cameras.camera": ("CameraDriver", "Shot"),
            "capgym.hardware.conformance.suite": ("Finding", "check_bridge"),
            "capgym.hardware.driver": ("Driver", "Reading", "Takeover"),
            "capgym.hardware.keys": ("make_keys",),
            "capgym.hardware.remote": ("RemoteRobot",),
            "capgym.hardware.robot_file": ("CameraEntry", "RobotFile"),
            "capgym.hardware.server.server": ("Server",),
            "capgym.hardware.stop_client": ("clear_stop", "stop"),
            "capgym.hardware.tables": ("TomlTable",),
            "capgym.robots.control": ("Tracking",),
            "capgym.robots.robot": ("GripperState",),
        },
    )
