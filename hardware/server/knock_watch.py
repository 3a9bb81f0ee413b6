"""This module tells the operator when a depth camera is no longer where its calibration says, as after a knock.

It makes the measurement that the primitives make to correct for that: where the camera sees the table and the robot's
own body. The operator is the person who watches over the robot, and who reads the server's log.
"""

from collections.abc import Callable, Sequence

from capgym.robots.camera import Frame
from capgym.robots.camera_registration import Correction, correct_pose, play_of
from capgym.robots.rig import Rig
from capgym.robots.solid_distances import Solid

MIN_KNOCK = 0.005
"""A camera is reported if it misplaces what it sees by this many metres, and again if that grows by as much."""


class KnockWatch:
    """This checks each depth picture that the server takes, and logs a line when a camera has moved."""

    def __init__(self, rig: Rig, log: Callable[[str], None]) -> None:
        self._rig = rig
        self._log = log
        self._reported_errors: dict[str, float] = {}

    def check(self, camera: str, frame: Frame, solids: Sequence[Solid]) -> None:
        """Check a camera's frame against the robot's solids, as its joints placed them when it was taken."""
        correction = correct_pose(frame, solids, self._rig.workspace, play_of(self._rig, camera))
        if correction and correction.error > self._reported_errors.get(camera, 0.0) + MIN_KNOCK:
            self._reported_errors[camera] = correction.error
            self._log(f'The camera "{camera}" seems to have been knocked: {describe_knock(correction)}.')


def describe_knock(correction: Correction) -> str:
    """Say how far off a camera is, and what to do."""
    millimetres = round(1000 * correction.error)
    if correction.saw_robot:
        return f"it sees the robot {millimetres} mm out of place. The primitives allow for that, but calibrate it again"
    return (
        f"it sees the table tilted, and {millimetres} mm out of place. With the robot out of view, the primitives can "
        "allow for only a part of that, so calibrate it again"
    )
