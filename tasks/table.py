"""This module lays out the table's top, on which the arms and a scene's objects stand.

A `Rig` describes the arms and the cameras. A robot file, a user's description of their own setup, may raise the table
above the base of an arm, by `rig.table_rise`. The top then needs a hole for that arm's shoulder. MuJoCo has no concave
shapes, so the top is cut into rectangular boards around the holes. Lengths are in metres, in the base frame of the
first arm.
"""

import itertools
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.errors import TaskError
from capgym.robots import mjcf
from capgym.robots.pose import Pose
from capgym.robots.rig import Rig
from capgym.robots.shapes import Shape, box

TABLE_RGB = (0.76, 0.69, 0.58)
TABLE_THICKNESS = 0.05
TABLE_X = (-0.3, 1.0)
"""The top spans at least this range of x."""
TABLE_Y = (-0.7, 0.7)
"""The top spans at least this range of y."""
BASE_MARGIN = 0.3
"""The top reaches at least this many metres beyond each arm's base."""
SHOULDER_LINKS = 2
"""This many links after an arm's base are its shoulder. They stay by the base, and may be lower than the top."""
HOLE_MARGIN = 0.01
"""The edge of a hole is this many metres clear of the shoulder."""


@dataclass(frozen=True)
class Rectangle:
    """This is a rectangle in the plane of the table's top, given by its lowest and highest x and y."""

    x: tuple[float, float]
    y: tuple[float, float]

    @property
    def centre(self) -> tuple[float, float]:
        """Return the (x, y) of its centre."""
        return sum(self.x) / 2, sum(self.y) / 2

    @property
    def size(self) -> tuple[float, float]:
        """Return its sides along x and y."""
        return self.x[1] - self.x[0], self.y[1] - self.y[0]


def table_outline(rig: Rig) -> Rectangle:
    """Return the outline of a top that is large enough for all of the rig's arms to stand on."""
    xs = list(TABLE_X)
    ys = list(TABLE_Y)
    for mount in rig.arms:
        xs += [mount.position[0] - BASE_MARGIN, mount.position[0] + BASE_MARGIN]
        ys += [mount.position[1] - BASE_MARGIN, mount.position[1] + BASE_MARGIN]
    return Rectangle((min(xs), max(xs)), (min(ys), max(ys)))


def table_boards(rig: Rig, outline: Rectangle) -> list[Shape]:
    """Return the boxes that make up the top, in a frame in which its surface is z = 0."""
    holes = []
    if rig.table_rise > 0:
        holes = _shoulder_holes(rig)
    boards = []
    for piece in _cut_around_holes(outline, holes):
        boards.append(box((*piece.centre, -TABLE_THICKNESS / 2), (*piece.size, TABLE_THICKNESS), TABLE_RGB))
    return boards


def _shoulder_holes(rig: Rig) -> list[Rectangle]:
    """Return a square hole for each shoulder that is lower than the top, wide enough for the shoulder to turn in.

    Raise a TaskError if any later link is below the top when the arm is in its home configuration.
    """
    # The arms are compiled alone and put in their home configuration, to find where their links are.
    spec = mjcf.new_spec()
    geoms_by_arm = [mjcf.add_arm(spec, arm, mount) for arm, mount in enumerate(rig.arms)]
    model = spec.compile()
    data = mujoco.MjData(model)
    joint_ids = []
    for arm in range(len(rig.arms)):
        joint_ids += [model.joint(name).id for name in mjcf.joint_names(rig, arm)]
    # Every joint here has one coordinate, so its id is also its index in `qpos`.
    data.qpos[joint_ids] = rig.home
    mujoco.mj_kinematics(model, data)

    holes = []
    for arm, geoms in enumerate(geoms_by_arm):
        base = model.body(mjcf.part_name(arm, "base")).id
        # An arm's links have the ids that follow its base's. The shoulder turns about the origin of the first.
        x, y, _ = data.xpos[base + 1].tolist()
        radius = 0.0
        for geom, shape in geoms:
            body = int(model.geom_bodyid[geom.id])
            # A shape that is not solid is only drawn. The base is fixed, so it may pass through the top.
            if not shape.solid or body == base:
                continue
            corners = Pose.of(data.xpos[body], data.xquat[body]).apply(shape.corners)
            low_corners = corners[corners[:, 2] < rig.table_rise + HOLE_MARGIN]
            if len(low_corners) == 0:
                continue
            if body <= base + SHOULDER_LINKS:
                distances = np.hypot(low_corners[:, 0] - x, low_corners[:, 1] - y)
                radius = max(radius, float(distances.max()) + HOLE_MARGIN)
            elif low_corners[:, 2].min() < rig.table_rise:
                raise TaskError(
                    f"At home, {model.body(body).name} is in the table, whose top is z = {rig.table_rise:g}. "
                    "Check the robot file's limits.table, or give it an arm.home that is clear of the table."
                )
        if radius > 0:
            holes.append(Rectangle((x - radius, x + radius), (y - radius, y + radius)))
    return holes


def _cut_around_holes(outline: Rectangle, holes: list[Rectangle]) -> list[Rectangle]:
    """Cover the outline, except for the holes, with strips that run along y, so that no seam lies ahead of an arm."""
    min_x, max_x = outline.x
    min_y, max_y = outline.y
    cuts = {min_x, max_x}
    for hole in holes:
        cuts.update(x for x in hole.x if min_x < x < max_x)

    pieces = []
    for strip_x in itertools.pairwise(sorted(cuts)):
        middle_x = sum(strip_x) / 2
        gaps = sorted(hole.y for hole in holes if hole.x[0] < middle_x < hole.x[1])
        # An empty gap at the far edge ends the last piece of the strip.
        gaps.append((max_y, max_y))
        piece_start = min_y
        for gap_start, gap_end in gaps:
            if gap_start > piece_start:
                pieces.append(Rectangle(strip_x, (piece_start, gap_start)))
            piece_start = max(piece_start, gap_end)
    return pieces
