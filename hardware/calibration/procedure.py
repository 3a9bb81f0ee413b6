"""Calibrating a camera across the bridge: the hand tilts and shifts a little, and a picture is taken each time."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from capgym.errors import BridgeError, CalibrationError, InputError, unknown_name
from capgym.hardware.calibration.board import Board
from capgym.hardware.calibration.hand_eye import Sighting, solve
from capgym.hardware.calibration.recognition import view_of
from capgym.hardware.calibration.stored import Calibration, store_calibration
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.robot_file import WRIST, RobotFile
from capgym.hardware.setup_motions import go_to_joints, go_to_pose
from capgym.robots.pose import Array, Pose

POSES = 24
TILT, TWIST = 0.35, 0.5
"""Radians about level axes, and about the upright one."""
SHIFT = 0.12
"""Of the arm's reach."""


def calibrate(
    robot: RemoteRobot,
    file: RobotFile,
    camera: str,
    *,
    square: float = Board.square,
    tell: Callable[[str], None] = print,
) -> Calibration:
    """Move about the hand's present pose, come back, and store the result beside the robot file.

    For a fixed camera the board is fixed to the hand. For the wrist camera it lies on the table.
    """
    entries = {entry.name: entry for entry in file.cameras if entry.name in robot.rig.camera_names}
    if (entry := entries.get(camera.strip().lower())) is None or file.path is None:
        raise InputError(f"{unknown_name('camera', camera, entries)} It must be in the robot file and on the bridge.")
    robot.end_trial()
    board, name, start = Board(square), entry.name, robot.state(0)
    if board.find((first := robot.capture(name, raw=True)).rgb) is None:
        raise CalibrationError(f'"{name}" does not see the board. Bring it into view, well lit and facing the camera.')
    pivot, sightings = _looked_at(first.pose, robot.rig.workspace.table) if name == WRIST else start.pose.position, []
    for number, target in enumerate(_tour(start.pose, pivot, SHIFT * robot.rig.arms[0].model.reach[1]), 1):
        outcome, news = go_to_pose(robot, 0, target), "it cannot go there"
        if outcome.status not in ("reached", "unreachable", "out_of_bounds"):
            raise BridgeError(f'The motion to pose {number} ended as "{outcome.status}". The arm stays where it is.')
        if outcome.status == "reached":
            found, hand = board.find(robot.capture(name, raw=True).rgb), robot.state(0).pose
            sightings += [Sighting(*found, hand.inverse() if name == WRIST else hand)] if found else []
            news = f"{len(found[0])} corners" if found else "the board is not seen"
        tell(f"Pose {number} of {POSES}: {news}.")
    if (status := go_to_joints(robot, 0, start.joints).status) != "reached":
        tell(f'The way back to the start ended as "{status}".')
    found_out, paper = solve(sightings, first.intrinsics, fit_lens=name in robot.description.unknown_lenses)
    if name == WRIST:
        height = paper.apply(np.concatenate([each.corners for each in sightings]).mean(axis=0))[2]
        tell(f"The board lies at z = {height:.4f}. Less its thickness, that should be limits.table.")
    calibration = msgspec.structs.replace(
        found_out,
        identity=entry.identity,
        tool_offset=file.tool.offset,
        device=robot.description.devices.get(name, ""),
        view=b"" if name == WRIST else view_of(first.rgb),
    )
    tell(f"Wrote {store_calibration(file.path, name, calibration)}. Restart the server to use it.")
    return calibration


def _looked_at(camera: Pose, table: float | None) -> Array:
    """About where the board is. Turning about it keeps it in view."""
    ahead = camera.rotation[:, 2]
    distance = (camera.position[2] - (table or 0.0)) / max(-ahead[2], 0.5)
    return np.asarray(camera.position + ahead * min(max(distance, 0.1), 0.35))


def _tour(start: Pose, pivot: Array, shift: float) -> Iterator[Pose]:
    """The tilt goes twice round, while the twist and the shifts go at other rates. No shift is downwards."""
    for angle in np.linspace(0, 2 * np.pi, POSES, endpoint=False):
        turn = np.array([TILT * np.cos(2 * angle), TILT * np.sin(2 * angle), TWIST * np.sin(3 * angle)])
        offset = shift * np.array([np.cos(angle), np.sin(angle), (1 + np.sin(5 * angle)) / 2])
        yield Pose.of(pivot + offset).turned(turn) @ start.shifted(-pivot)
