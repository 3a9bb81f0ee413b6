"""This module checks that every link and the hand stay above the table and out of the workspace's keep-out boxes.

It runs MuJoCo's collision detection on a model that holds only the arms and those obstacles. It knows nothing of the
objects in a scene, and self-collision is checked by `Kinematics`. A breach is a part of the robot that penetrates an
obstacle further than it may. The table counts as an obstacle only if the workspace has both its height and a
`table_depth`, which is how far the hand may be sent into it. An arm's fixed base is not checked.

A rig is a setup of one or more arms, with their cameras and their workspace. A keep-out box is a region of the
workspace that no part of the robot may enter.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array
from capgym.robots.rig import Rig, Workspace

# These collision bits make MuJoCo test the robot against the obstacles, and no other pair of geoms.
_ROBOT_BIT = 1
_OBSTACLE_BIT = 2
_ARENA_BYTES = 8 << 20
"""MuJoCo gets this much working memory for its contacts."""


class Penetration(NamedTuple):
    """This names a part of the robot, and the keep-out box that it is in. With no box, it is in the table."""

    part: str
    box: str | None


class WorkspaceCollisionChecker:
    """This checks joint configurations of a rig against the table and the keep-out boxes of its workspace.

    A part that begins a motion inside an obstacle may stay as deep as it is, so that it can be moved out. Wherever a
    method takes `joints`, that is the vector of all the rig's joint angles. An instance serves one thread.
    """

    def __init__(self, rig: Rig, margin: float = 0.0) -> None:
        """Build a checker whose obstacles are grown by `margin` metres on every side."""
        # The cameras are left out of the cache's key, since they play no part.
        model = _compile_model(Rig(rig.arms, (), rig.workspace), margin)
        self._workspace = rig.workspace
        self._model = model
        self._data = mujoco.MjData(model)
        self._joint_ids = mjcf.arm_joint_ids(model, rig)
        self._finger_joint_ids = mjcf.finger_joint_ids(model, rig)
        self._table_geom = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "table")
        body_names = [model.body(body).name for body in range(model.nbody)]
        self._allowed_table_depths = [_allowed_table_depth(name, rig.workspace) for name in body_names]
        self._start_depths: dict[tuple[int, int], float] = {}

    def begin(self, joints: Array, widths: Sequence[float]) -> None:
        """Set the configuration in which a motion begins, with each gripper's opening in metres.

        Until this is called the grippers are closed, and no part counts as having begun inside an obstacle.
        """
        self.set_widths(widths)
        self._start_depths = self._penetration_depths(joints)

    def set_widths(self, widths: Sequence[float]) -> None:
        """Set the opening of each arm's gripper, in metres, for the checks that follow."""
        for fingers, width in zip(self._finger_joint_ids, widths, strict=True):
            self._data.qpos[fingers] = width / 2

    def breach(self, joints: Array, slack: float = 0.0, min_retreat: float = 0.0) -> str | None:
        """Say why a motion to this configuration is refused, or return None if it is not. See `penetration`."""
        penetration = self.penetration(joints, slack, min_retreat)
        if penetration is None:
            return None
        if penetration.box is None:
            return f"{penetration.part} would go into the table"
        return f'{penetration.part} would be in the keep-out box "{penetration.box}"'

    def penetration(self, joints: Array, slack: float = 0.0, min_retreat: float = 0.0) -> Penetration | None:
        """Return the first part that is too deep in an obstacle in this configuration, or None if none is.

        Args:
            slack: The metres by which a part may be deeper than is otherwise allowed.
            min_retreat: The metres by which a part that began inside an obstacle must have come out, unless it is
                clear of it. With infinity, every penetration is a breach.
        """
        for (obstacle, body), depth in self._penetration_depths(joints).items():
            start_depth = self._start_depths.get((obstacle, body), 0.0)
            allowed_depth = max(start_depth - min_retreat, 0.0) + slack
            if depth > allowed_depth:
                return self._name_penetration(obstacle, body)
        return None

    def deepest_penetration(self, joints: Array) -> float:
        """Return the deepest penetration of any part into any obstacle, in metres, or 0 if there is none."""
        return max(self._penetration_depths(joints).values(), default=0.0)

    def _name_penetration(self, obstacle: int, body: int) -> Penetration:
        part_name = self._model.body(body).name.replace("_", " ")
        if obstacle == self._table_geom:
            return Penetration(part_name, box=None)
        box_index = int(self._model.geom(obstacle).name)
        return Penetration(part_name, self._workspace.keep_out[box_index].name)

    def _penetration_depths(self, joints: Array) -> dict[tuple[int, int], float]:
        """Return the metres of penetration for each pair of an obstacle's geom and a robot's body that overlap.

        The depth to which a body may enter the table is not counted.
        """
        model = self._model
        data = self._data
        data.qpos[self._joint_ids] = joints
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths: dict[tuple[int, int], float] = {}
        if not data.ncon:
            return depths
        for geoms, distance in zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True):
            # The obstacles belong to the world body, whose geoms have the lowest ids.
            obstacle = min(geoms)
            body = int(model.geom_bodyid[max(geoms)])
            depth = -distance
            if obstacle == self._table_geom:
                depth -= self._allowed_table_depths[body]
            if depth > depths.get((obstacle, body), 0.0):
                depths[obstacle, body] = depth
        return depths


def _allowed_table_depth(body_name: str, workspace: Workspace) -> float:
    """Return the metres to which a body of the robot may enter the table. Its name is like "arm0/link3"."""
    if body_name.endswith("link1"):
        # The first link only spins where it stands, which may be below a raised table.
        return np.inf
    if "/link" in body_name:
        return 0.0
    # The hand and its fingers may be sent a little into the table, to feel for it.
    return workspace.table_depth or 0.0


@lru_cache(maxsize=8)
def _compile_model(rig: Rig, margin: float) -> mujoco.MjModel:
    """Build a model of the arms and the obstacles, in which each keep-out box is named by its index."""
    spec = mjcf.new_spec()
    spec.memory = _ARENA_BYTES
    for arm, mount in enumerate(rig.arms):
        for geom, shape in mjcf.add_arm(spec, arm, mount):
            if shape.solid:
                geom.contype = _ROBOT_BIT
                geom.conaffinity = _OBSTACLE_BIT

    workspace = rig.workspace
    for index, box in enumerate(workspace.keep_out):
        low = np.array(box.low)
        high = np.array(box.high)
        spec.worldbody.add_geom(
            name=str(index),
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=(high - low) / 2 + margin,
            pos=(high + low) / 2,
            contype=_OBSTACLE_BIT,
            conaffinity=_ROBOT_BIT,
        )
    if workspace.table is not None and workspace.table_depth is not None:
        spec.worldbody.add_geom(
            name="table",
            type=mujoco.mjtGeom.mjGEOM_PLANE,
            size=(0, 0, 1),
            pos=(0, 0, workspace.table + margin),
            contype=_OBSTACLE_BIT,
            conaffinity=_ROBOT_BIT,
        )
    return spec.compile()
