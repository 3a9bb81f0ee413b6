"""Keeping every link and the tool above the table and out of the keep-out boxes."""

from collections.abc import Sequence
from functools import lru_cache

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array
from capgym.robots.rig import Rig

_ROBOT, _FENCE = 1, 2
"""Collision bits, set so that only the robot against the fence is tested."""


@lru_cache(maxsize=8)
def _compile(rig: Rig, margin: float) -> mujoco.MjModel:
    spec, workspace = mjcf.new_spec(), rig.workspace
    spec.memory = 8 << 20
    geoms = [
        geom for arm, mount in enumerate(rig.arms) for geom, shape in mjcf.add_arm(spec, arm, mount) if shape.solid
    ]
    for geom in geoms:
        geom.contype, geom.conaffinity = _ROBOT, _FENCE
    bits = {"contype": _FENCE, "conaffinity": _ROBOT}
    for number, box in enumerate(workspace.keep_out):
        low, high = np.array(box.low), np.array(box.high)
        size, centre = (high - low) / 2 + margin, (high + low) / 2
        spec.worldbody.add_geom(name=f"{number}", type=mujoco.mjtGeom.mjGEOM_BOX, size=size, pos=centre, **bits)
    if workspace.table is not None and workspace.table_depth is not None:
        place = (0, 0, workspace.table + margin)
        spec.worldbody.add_geom(name="table", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=place, **bits)
    return spec.compile()


class WorkspaceCollisionChecker:
    """A part that begins in breach may stay as deep as it is, so that it can be moved out. It serves one thread."""

    def __init__(self, rig: Rig, margin: float = 0.0) -> None:
        self._workspace = rig.workspace
        self._model = model = _compile(Rig(rig.arms, (), rig.workspace), margin)
        self._data = mujoco.MjData(model)
        arms = range(len(rig.arms))
        self._joints = [model.joint(name).id for arm in arms for name in mjcf.joint_names(rig, arm)]
        self._fingers = [[model.joint(name).id for name in mjcf.finger_joint_names(rig, arm)] for arm in arms]
        self._table = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "table")
        self._table_depths = [
            # The first link only spins where it stands, which may be below a raised table.
            np.inf if name.endswith("link1") else 0.0 if "/link" in name else rig.workspace.table_depth or 0.0
            for name in (model.body(body).name for body in range(model.nbody))
        ]
        self._at_start: dict[tuple[int, int], float] = {}

    def begin(self, joints: Array, widths: Sequence[float]) -> None:
        """Take the place where a motion begins, and how far each gripper is open."""
        self.set_widths(widths)
        self._at_start = self._depths(joints)

    def set_widths(self, widths: Sequence[float]) -> None:
        for fingers, width in zip(self._fingers, widths, strict=True):
            self._data.qpos[fingers] = width / 2

    def breach(self, joints: Array, slack: float = 0.0, gain: float = 0.0) -> str | None:
        """In words, a part that is over `slack` metres deeper than at the start, or has not come out by `gain`."""
        for (obstacle, body), depth in self._depths(joints).items():
            if depth > max(self._at_start.get((obstacle, body), 0.0) - gain, 0.0) + slack:
                part = self._model.body(body).name.replace("_", " ")
                if obstacle == self._table:
                    return f"{part} would go into the table"
                name = self._workspace.keep_out[int(self._model.geom(obstacle).name)].name
                return f'{part} would be in the keep-out box "{name}"'
        return None

    def deepest(self, joints: Array) -> float:
        """Metres."""
        return max(self._depths(joints).values(), default=0.0)

    def _depths(self, joints: Array) -> dict[tuple[int, int], float]:
        model, data = self._model, self._data
        data.qpos[self._joints] = joints
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths: dict[tuple[int, int], float] = {}
        if data.ncon:
            for pair, distance in zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True):
                # The world's geoms come first.
                obstacle, body = min(pair), int(model.geom_bodyid[max(pair)])
                depth = -distance - (self._table_depths[body] if obstacle == self._table else 0.0)
                if depth > depths.get((obstacle, body), 0.0):
                    depths[obstacle, body] = depth
        return depths
