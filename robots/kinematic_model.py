"""This module compiles the MuJoCo model that `Kinematics` works on, which holds a rig's arms and no scene.

A rig is a setup of one or more arms, with their cameras and their workspace. Compiling is slow, so all instances of
`Kinematics` for the same arms share one model.
"""

from dataclasses import dataclass
from functools import lru_cache

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Mount, Rig
from capgym.robots.shapes import Shape

CLEARANCE = 0.002
"""Each part of the robot claims this many metres around itself in the check for self-collision."""
_ARENA_BYTES = 1 << 20
"""MuJoCo gets this much working memory for its contacts."""


@dataclass(frozen=True)
class KinematicModel:
    """This is a compiled model of the arms, with the ids of its parts.

    Every joint in it has one degree of freedom, so a joint's id is also its index in `qpos` and in a Jacobian.

    Attributes:
        joint_ids: The ids of the revolute joints of all arms, in the order of the rig's joint vector.
        finger_joint_ids: For each arm, the ids of its fingers' joints.
        tool_sites: For each arm, the id of the site at its tool frame, which lies between the fingertips.
        unused_data: The MjData that deleted instances of `Kinematics` have left for reuse. Allocating one takes as
            long as planning a motion.
        solids: The shapes that collide.
        solid_bodies: For each solid, the id of its body.
        solid_positions: For each solid, its position in its body's frame. The geom's frame cannot be used for this,
            because MuJoCo moves a mesh's frame to its principal axes.
        solid_rotations: For each solid, its rotation matrix in its body's frame.
    """

    model: mujoco.MjModel
    joint_ids: Array
    finger_joint_ids: list[list[int]]
    tool_sites: list[int]
    unused_data: list[mujoco.MjData]
    solids: list[Shape]
    solid_bodies: Array
    solid_positions: Array
    solid_rotations: Array


@lru_cache(maxsize=8)
def compile_kinematic_model(mounts: tuple[Mount, ...]) -> KinematicModel:
    """Return the model of these mounted arms, from the cache if it is there."""
    rig = Rig(mounts)
    spec = mjcf.new_spec()
    spec.memory = _ARENA_BYTES
    spec.default.geom.margin = CLEARANCE
    solids = []
    solid_geoms = []
    for arm, mount in enumerate(rig.arms):
        for geom, shape in mjcf.add_arm(spec, arm, mount):
            if shape.solid:
                solids.append(shape)
                solid_geoms.append(geom)
    model = spec.compile()
    return KinematicModel(
        model,
        joint_ids=np.array(mjcf.arm_joint_ids(model, rig)),
        finger_joint_ids=mjcf.finger_joint_ids(model, rig),
        tool_sites=[model.site(mjcf.part_name(arm, "tool")).id for arm in range(len(rig.arms))],
        unused_data=[],
        solids=solids,
        solid_bodies=model.geom_bodyid[[geom.id for geom in solid_geoms]],
        solid_positions=np.array([shape.position for shape in solids]),
        solid_rotations=np.array([Pose.of(quaternion=shape.quaternion).rotation for shape in solids]),
    )
