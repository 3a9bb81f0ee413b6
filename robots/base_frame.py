"""This module finds an arm's base frame, wherever its URDF or MJCF file has placed the arm in the file's world.

Positions are reported to the code that controls the robot in the base frame, so it should be the frame that the arm's
maker uses. Bodies and joints are given by their ids in the compiled MuJoCo model, and `joints` lists the arm's joints
from the base on.
"""

import re

import mujoco
import numpy as np

from capgym.robots.model_file import ancestry
from capgym.robots.pose import HALF_TURN, IDENTITY, Pose

BASE_NAME = re.compile(r"(^|[^a-z])(base_link|link_base|link_?0)$", re.IGNORECASE)
"""This matches what ROS and the makers call an arm's base, after any prefix."""
UR_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
"""Universal Robots (UR) gives these names to the joints of all its arms, each with "_joint" after it."""
PARALLEL_COSINE = 0.999
"""Two directions are the same if their cosine is above this. Files round their angles, but not by 2.5°."""
HEIGHT_TOLERANCE = 1e-3
"""An upright arm's second joint may lie this many metres below the origin of its base."""


def is_ur_arm(model: mujoco.MjModel, joints: list[int]) -> bool:
    """Return whether an arm's joints have the names that Universal Robots gives them, after any prefix."""
    names = [model.joint(joint).name.lower().removesuffix("_joint") for joint in joints]
    if len(names) != len(UR_JOINTS):
        return False
    return all(name.endswith(ur_name) for name, ur_name in zip(names, UR_JOINTS, strict=True))


def base_body(model: mujoco.MjModel, first_joint: int) -> int:
    """Return the last body before the first joint that is named as a base, or else that joint's parent body."""
    fixed_bodies = ancestry(model, int(model.jnt_bodyid[first_joint]))[:-1]
    for body in reversed(fixed_bodies):
        if BASE_NAME.search(model.body(body).name):
            return body
    return fixed_bodies[-1]


def base_frame(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int]) -> Pose:
    """Return the arm's base frame in the file's world. `data` must have the arm's joints at 0."""
    body = base_body(model, joints[0])
    position = data.xpos[body]
    if body == 0:
        # The first link hangs directly from the world, so the base is on the floor under the first joint.
        position = data.xanchor[joints[0]] * (1, 1, 0)

    # A base that was modelled on its side is stood up by a body that holds it, so its ancestors are tried too.
    candidates = [Pose.of(position, data.xquat[ancestor]) for ancestor in reversed(ancestry(model, body))]
    upright_candidates = (candidate for candidate in candidates if _is_upright(candidate, data, joints))
    frame = next(upright_candidates, candidates[0])
    if is_ur_arm(model, joints) and _lies_along_positive_x(frame, data, joints):
        # This is ROS's `base_link`. In the frame of UR's controller and teach pendant, the arm lies along -x.
        return frame @ Pose.of(quaternion=HALF_TURN)
    return frame


def move_to_origin(model: mujoco.MjModel, data: mujoco.MjData, body: int, base: Pose) -> None:
    """Move the kinematic tree that contains `body`, so that the frame `base` becomes the world frame."""
    if not base.position.any() and tuple(base.quaternion) == IDENTITY:
        return
    root = int(model.body_rootid[body])
    root_in_base = base.inverse() @ Pose.of(model.body_pos[root], model.body_quat[root])
    model.body_pos[root] = root_in_base.position
    model.body_quat[root] = root_in_base.quaternion
    mujoco.mj_kinematics(model, data)


def _is_upright(frame: Pose, data: mujoco.MjData, joints: list[int]) -> bool:
    """Return whether the first joint turns about the frame's z axis, and the second joint is not below the frame."""
    up = frame.rotation[:, 2]
    is_first_axis_vertical = abs(up @ data.xaxis[joints[0]]) > PARALLEL_COSINE
    second_joint_height = up @ (data.xanchor[joints[1]] - frame.position)
    return bool(is_first_axis_vertical and second_joint_height > -HEIGHT_TOLERANCE)


def _lies_along_positive_x(frame: Pose, data: mujoco.MjData, joints: list[int]) -> bool:
    """Return whether a UR arm stretches along the frame's +x axis, from its shoulder to its wrist."""
    shoulder, _elbow, wrist = frame.inverse().apply(data.xanchor[joints[1:4]])
    x, _, z = wrist - shoulder
    return bool(x > PARALLEL_COSINE * np.hypot(x, z))
