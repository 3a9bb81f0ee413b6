"""This module checks a robot's cameras: against the table and the robot's body, against each other, and for latency.

All but the last turn a depth picture into points in the base frame, and so test the camera's depth and its
calibration together. Lengths are in metres. `limits.table` is the key of the robot file that gives the table's height.
"""

import cv2
import numpy as np

from capgym.hardware.cameras.latency import ASSUMED_LATENCY
from capgym.hardware.conformance import InconclusiveError, expect
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.server.knock_watch import describe_knock
from capgym.robots.camera import Frame
from capgym.robots.camera_registration import correct_pose, play_of
from capgym.robots.kinematics import Kinematics, read_joints
from capgym.robots.pose import Array
from capgym.robots.rig import Rig, Workspace
from capgym.robots.robot import Robot

MIN_DEPTH_COVERAGE = 0.01
"""A depth camera must know the depth of more than this fraction of its pixels."""
MAX_TABLE_ERROR = 0.01
"""A camera must see the table within this many metres of its stated height."""
TABLE_SEARCH_DISTANCE = 0.05
"""A point may belong to the table if it is within this many metres of that height."""
PATCHES_PER_SIDE = 4
"""The picture is cut into a grid with this many patches a side, and the table's height is measured in each."""
MIN_TABLE_FRACTION = 0.4
"""A patch is used if at least this fraction of it shows the table."""
MIN_ACCURATE_PATCH_FRACTION = 0.6
"""More than this fraction of the patches must have the right height. The rest may show a book or a tray."""
MAX_DISAGREEMENT = 0.01
"""Two cameras must see the same surface within this many metres of each other."""
MIN_OBJECT_HEIGHT = 0.015
"""A point that is more than this many metres above the table belongs to an object."""
OCCLUSION_MARGIN = 0.005
"""A point this many metres or more behind the surface that a camera sees is hidden, and is no evidence either way."""
MIN_POINTS = 30
"""No median or quartile is taken of fewer points than this."""


def check_picture(rig: Rig, camera: str, frame: Frame) -> str:
    """Check that a camera's picture is not blank, and that its depth puts the table at the right height.

    A camera without depth only has to see some of the workspace.
    """
    expect(frame.rgb.std() > 1, "its picture is of one colour")
    size = f"{frame.intrinsics.width} x {frame.intrinsics.height}"
    if not rig.camera(camera).senses_depth:
        # Such a camera's points are where its rays meet the table.
        points = _points_in_workspace(frame.points(stride=4), rig.workspace)
        expect(len(points) > 0, "from where it is said to be, it sees no workspace")
        return f"{size}. It has no depth to check: compare its points with a ruler"
    depth_coverage = np.isfinite(frame.depth).mean()
    expect(depth_coverage > MIN_DEPTH_COVERAGE, "it has no depth anywhere")
    return f"{size}, with depth in {depth_coverage:.0%}; {_check_table(frame, rig.workspace)}"


def check_registration(robot: Robot, camera: str, frame: Frame) -> None:
    """Check that a depth camera sees the robot's body where its joints say it is. It passes if that is out of view."""
    kinematics = Kinematics(robot.rig)
    solids = kinematics.solids(read_joints(robot, kinematics))
    correction = correct_pose(frame, solids, robot.rig.workspace, play_of(robot.rig, camera))
    if correction and correction.saw_robot:
        expect(correction.error < MAX_DISAGREEMENT, describe_knock(correction))


def check_agreement(first: Frame, second: Frame, workspace: Workspace) -> str:
    """Check that two cameras see the same surfaces in the same places, wherever both can see them."""
    medians = []
    object_quartiles = []
    for source, reference in ((first, second), (second, first)):
        points, distances = _distances_between_point_clouds(source, reference, workspace)
        if len(distances) >= MIN_POINTS:
            medians.append(float(np.median(distances)))
        # A flat table hides an error along it, and the edges of objects do not.
        is_on_object = points[:, 2] > (workspace.table or 0) + MIN_OBJECT_HEIGHT
        object_distances = distances[is_on_object]
        if len(object_distances) >= MIN_POINTS:
            object_quartiles.append(float(np.quantile(object_distances, 0.75)))
    if not medians:
        raise InconclusiveError("they see nothing in common. Point the hand at where the other camera looks")
    text = f"they disagree by {1000 * max(medians):.1f} mm at the median"
    if object_quartiles:
        text += f". On objects alone, the upper quartile is {1000 * max(object_quartiles):.1f} mm"
    expect(max(medians + object_quartiles) < MAX_DISAGREEMENT, f"{text}. Calibrate them")
    if not object_quartiles:
        raise InconclusiveError(f"{text}, but a bare table hides a shift along it. Put an object where both see it")
    return text


def check_latency(robot: RemoteRobot, camera: str) -> str:
    """Check that a camera's measured latency is within what the server assumes. The arm must have moved before this."""
    # The server sends its latest estimate of the latency along with a picture.
    robot.picture(camera)
    seconds = robot.camera_latencies[camera]
    if seconds is None:
        raise InconclusiveError(
            f"its pictures did not show when the arm moved, so each waits {ASSUMED_LATENCY:g} s after a motion. "
            "Bring the arm into view, and take screens and fans out of it"
        )
    text = f"its pictures are at most {seconds:.2f} s late"
    expect(seconds <= ASSUMED_LATENCY, f"{text}, and the server relies on {ASSUMED_LATENCY:g} s until it has measured")
    return f"{text}, which the server waits for"


def _check_table(frame: Frame, workspace: Workspace) -> str:
    """Check that a depth picture shows the table level, flat, and at its stated height."""
    if workspace.table is None:
        raise InconclusiveError("the robot has no table to compare its depth with")
    errors = _table_height_errors(frame, workspace.table)
    if not errors.size:
        raise InconclusiveError(
            f"it sees no table within {TABLE_SEARCH_DISTANCE:g} m of limits.table. "
            "Bring the table into view, or correct that key"
        )
    median_error = np.median(errors)
    # Adding 0 turns -0.0 into 0.0.
    median_millimetres = round(1000 * median_error, 1) + 0
    text = f"it sees the table {median_millimetres:+.1f} mm from limits.table"
    expect(abs(median_error) < MAX_TABLE_ERROR, f"{text}. Correct that key, or calibrate")
    accurate_fraction = (abs(errors) < MAX_TABLE_ERROR).mean()
    expect(
        accurate_fraction > MIN_ACCURATE_PATCH_FRACTION,
        f"it sees the table tilted or curved, from {1000 * errors.min():+.0f} to {1000 * errors.max():+.0f} mm. "
        "Calibrate it, and see that its depth is along its axis and not along each ray",
    )
    return text


def _table_height_errors(frame: Frame, table_height: float) -> Array:
    """Return how far above `table_height` the table appears, in each patch of the picture that shows enough of it."""
    height, width = frame.depth.shape
    rows, columns = np.indices((height, width))
    patch_rows = rows * PATCHES_PER_SIDE // height
    patch_columns = columns * PATCHES_PER_SIDE // width
    patch_of_pixel = patch_rows * PATCHES_PER_SIDE + patch_columns
    # About 100 pixels are sampled along the picture's shorter side.
    stride = max(min(height, width) // 100, 1)
    errors = []
    for patch in range(PATCHES_PER_SIDE**2):
        mask = patch_of_pixel == patch
        heights = frame.points(mask, stride=stride)[:, 2] - table_height
        table_heights = heights[abs(heights) < TABLE_SEARCH_DISTANCE]
        points_needed = max(MIN_POINTS, MIN_TABLE_FRACTION * mask.sum() / stride**2)
        if len(table_heights) >= points_needed:
            errors.append(np.median(table_heights))
    return np.array(errors)


def _points_in_workspace(points: Array, workspace: Workspace) -> Array:
    """Return those of the points that lie inside the workspace's box."""
    is_inside = ((points >= workspace.low) & (points <= workspace.high)).all(axis=1)
    return np.asarray(points[is_inside])


def _distances_between_point_clouds(source: Frame, reference: Frame, workspace: Workspace) -> tuple[Array, Array]:
    """Return the points of `source` that `reference` should see too, and each one's distance to its nearest there."""
    from scipy.spatial import KDTree

    points = _points_in_workspace(source.points(stride=3), workspace)
    points = _points_visible_in(reference, points)
    if not len(points):
        return points, np.empty(0)
    distances, _ = KDTree(reference.points()).query(points)
    return points, distances


def _points_visible_in(frame: Frame, points: Array) -> Array:
    """Return those of the points that are in a camera's field of view, and not hidden behind what it sees."""
    lens = frame.intrinsics
    u, v, depth = frame.project(points).T
    is_in_view = (depth > 0) & (u >= 0) & (v >= 0) & (u < lens.width - 1) & (v < lens.height - 1)
    rows = v[is_in_view].round().astype(int)
    columns = u[is_in_view].round().astype(int)
    # Erosion gives the nearest depth round each pixel. A point at an object's edge may fall on either side of it.
    nearest_depth = cv2.erode(np.nan_to_num(frame.depth, nan=0.0), np.ones((3, 3), np.uint8))
    is_unhidden = nearest_depth[rows, columns] > depth[is_in_view] - OCCLUSION_MARGIN
    return np.asarray(points[is_in_view][is_unhidden])
