"""This module carries out a camera's calibration on a robot, as a client of the robot's server (the "bridge").

The hand visits poses near where it starts, each tilted and shifted a little, and the camera takes a picture of the
calibration board at each. `hand_eye.solve` fits the camera's pose to those pictures, and the result is stored beside
the robot file. Positions are in metres, in the arm's base frame.
"""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from capgym.errors import BridgeError, CalibrationError, InputError, unknown_name
from capgym.hardware.calibration.board import Board
from capgym.hardware.calibration.hand_eye import Sighting, solve
from capgym.hardware.calibration.recognition import make_view
from capgym.hardware.calibration.stored import Calibration, store_calibration
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.robot_file import WRIST, RobotFile
from capgym.hardware.setup_motions import go_to_joints, go_to_pose
from capgym.robots.pose import Array, Pose

POSE_COUNT = 24
TILT = 0.35
"""Each pose tilts the hand by this many radians, about a horizontal axis."""
MAX_TWIST = 0.5
"""A pose turns the hand by up to this many radians about the vertical."""
SHIFT_PER_REACH = 0.12
"""Each pose shifts the hand sideways by this fraction of the arm's reach, and upwards by up to as much."""
MIN_PIVOT_DISTANCE = 0.1
"""A wrist camera turns about a point that is at least this many metres ahead of it."""
MAX_PIVOT_DISTANCE = 0.35
"""That point is at most this many metres ahead of it."""
MIN_DOWNWARD_COMPONENT = 0.5
"""In finding that point, the camera's axis counts as pointing at least this much downwards, which is 30°."""


def calibrate(
    robot: RemoteRobot,
    file: RobotFile,
    camera: str,
    *,
    square: float = Board.square,
    tell: Callable[[str], None] = print,
) -> Calibration:
    """Calibrate a camera, and store the result beside the robot file. The arm moves near its present pose.

    For a fixed camera, the board must be fixed to the hand. For the wrist camera, it must lie on the table. Only arm 0
    moves, since a robot file describes one arm. After the last pose it is sent back to where it began. If a motion on
    the way is stopped or meets something, this raises a BridgeError and leaves the arm there.

    Args:
        robot: A connection that has control of the robot.
        file: The robot file that the server was started with.
        camera: The camera's name.
        square: The side of one of the printed board's squares, in metres.
        tell: The function that is given each line of progress.
    """
    entries = {entry.name: entry for entry in file.cameras if entry.name in robot.rig.camera_names}
    entry = entries.get(camera.strip().lower())
    if entry is None or file.path is None:
        raise InputError(f"{unknown_name('camera', camera, entries)} It must be in the robot file and on the bridge.")
    name = entry.name
    # A simulated server would otherwise judge these motions as an attempt at its task.
    robot.end_trial()
    board = Board(square)
    start = robot.state(0)
    # `raw` leaves the lens's distortion in, so that the fit does not build on an earlier calibration.
    first_frame = robot.capture(name, raw=True)
    if board.detect(first_frame.rgb) is None:
        raise CalibrationError(f'"{name}" does not see the board. Bring it into view, well lit and facing the camera.')

    # The hand turns about a point near the board, which keeps the board in view.
    pivot = start.pose.position
    if name == WRIST:
        # Until now the camera's pose is only a guess or an earlier calibration, which is close enough for a pivot.
        pivot = _point_ahead_on_table(first_frame.pose, robot.rig.workspace.table)
    # `reach` is the least and the greatest distance from the base at which the hand can work.
    shift = SHIFT_PER_REACH * robot.rig.arms[0].model.reach[1]
    sightings = _collect_sightings(robot, name, board, _hand_poses(start.pose, pivot, shift), tell)
    return_status = go_to_joints(robot, 0, start.joints).status
    if return_status != "reached":
        tell(f'The way back to the start ended as "{return_status}".')

    # The lens is fitted only for a camera that does not know its own intrinsics, such as a webcam.
    fitted, board_pose = solve(sightings, first_frame.intrinsics, fit_lens=name in robot.description.unknown_lenses)
    if name == WRIST:
        tell(_describe_board_height(board_pose, sightings))
    # Besides the tool's offset, these are the clues by which a server later tells whether it has the same camera.
    calibration = msgspec.structs.replace(
        fitted,
        identity=entry.identity,
        tool_offset=file.tool.offset,
        device=robot.description.devices.get(name, ""),
        # A wrist camera moves, so it cannot be recognised by what it sees.
        view=b"" if name == WRIST else make_view(first_frame.rgb),
    )
    path = store_calibration(file.path, name, calibration)
    tell(f"Wrote {path}. Restart the server to use it.")
    return calibration


def _collect_sightings(
    robot: RemoteRobot, camera: str, board: Board, hand_poses: Iterator[Pose], tell: Callable[[str], None]
) -> list[Sighting]:
    """Visit each pose that the arm can reach, and return the views of the board from those where it was seen."""
    sightings = []
    for number, hand_pose in enumerate(hand_poses, 1):
        status = go_to_pose(robot, 0, hand_pose).status
        if status in ("unreachable", "out_of_bounds"):
            tell(f"Pose {number} of {POSE_COUNT}: it cannot go there.")
            continue
        if status != "reached":
            raise BridgeError(f'The motion to pose {number} ended as "{status}". The arm stays where it is.')
        sighting = _look_at_board(robot, camera, board)
        if sighting is None:
            tell(f"Pose {number} of {POSE_COUNT}: the board is not seen.")
        else:
            sightings.append(sighting)
            tell(f"Pose {number} of {POSE_COUNT}: {len(sighting.corners)} corners.")
    return sightings


def _look_at_board(robot: RemoteRobot, camera: str, board: Board) -> Sighting | None:
    """Take a picture, and pair the board's corners in it with the hand's measured pose. It is None if none are seen."""
    detection = board.detect(robot.capture(camera, raw=True).rgb)
    hand_pose = robot.state(0).pose
    if detection is None:
        return None
    corners, pixels = detection
    # `board_mount` is the pose of what carries the board, in the frame of what carries the camera.
    if camera == WRIST:
        # The table, and so the base, carries the board, and the hand carries the camera.
        return Sighting(corners, pixels, board_mount=hand_pose.inverse())
    return Sighting(corners, pixels, board_mount=hand_pose)


def _describe_board_height(board_pose: Pose, sightings: list[Sighting]) -> str:
    """Say how high a board on the table was measured to be, which lets the user check the table's height."""
    mean_corner = np.concatenate([sighting.corners for sighting in sightings]).mean(axis=0)
    height = board_pose.apply(mean_corner)[2]
    return f"The board lies at z = {height:.4f}. Less its thickness, that should be limits.table."


def _point_ahead_on_table(camera_pose: Pose, table_height: float | None) -> Array:
    """Return roughly where a wrist camera's axis meets the table, which is about where the board is."""
    axis = camera_pose.rotation[:, 2]
    height_above_table = camera_pose.position[2] - (table_height or 0.0)
    distance = height_above_table / max(-axis[2], MIN_DOWNWARD_COMPONENT)
    distance = min(max(distance, MIN_PIVOT_DISTANCE), MAX_PIVOT_DISTANCE)
    return np.asarray(camera_pose.position + axis * distance)


def _hand_poses(start: Pose, pivot: Array, shift: float) -> Iterator[Pose]:
    """Yield the poses to visit. Each is `start`, turned about `pivot` and moved `shift` metres sideways.

    The tilt's axis goes round twice, while the twist and the shifts cycle at other rates, so that the poses are varied.
    The shifts also raise the hand by up to `shift`, and never lower it, though the turn about `pivot` may.
    """
    for phase in np.linspace(0, 2 * np.pi, POSE_COUNT, endpoint=False):
        rotation_vector = np.array([TILT * np.cos(2 * phase), TILT * np.sin(2 * phase), MAX_TWIST * np.sin(3 * phase)])
        offset = shift * np.array([np.cos(phase), np.sin(phase), (1 + np.sin(5 * phase)) / 2])
        yield Pose.of(pivot + offset).turned(rotation_vector) @ start.shifted(-pivot)
