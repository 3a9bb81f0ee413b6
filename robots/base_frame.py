"""An arm's own base frame, wherever its URDF or MJCF file has placed the arm."""

import re

import mujoco
import numpy as np

from capgym.robots.model_file import ancestry
from capgym.robots.pose import HALF_TURN, IDENTITY, Pose

BASE_NAME = re.compile(r"(^|[^a-z])(base_link|link_base|link_?0)$", re.IGNORECASE)
"""What ROS and the makers call an arm's base, after any prefix."""
UR_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
"""The names that Universal Robots gives the joints of all its arms, each with "_joint" after it."""
PARALLEL = 0.999
"""The cosine above which two directions are the same. Files round their angles, but not by 2.5°."""
SLACK = 1e-3
"""Metres by which a joint may lie below a base that still counts as under it."""


def is_ur(model: mujoco.MjModel, joints: list[int]) -> bool:
    """Whether an arm's joints have the names that Universal Robots gives them, after any prefix."""
    names = [model.joint(joint).name.lower().removesuffix("_joint") for joint in joints]
    return len(names) == len(UR_JOINTS) and all(map(str.endswith, names, UR_JOINTS))


def base_body(model: mujoco.MjModel, first_joint: int) -> int:
    """The last body before the first joint that is named as a base, or else the one that carries that joint."""
    fixed = ancestry(model, int(model.jnt_bodyid[first_joint]))[:-1]
    named = [body for body in fixed if BASE_NAME.search(model.body(body).name)]
    return (named or fixed)[-1]


def base_frame(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int]) -> Pose:
    """The arm's base frame in the file's world. `data` has the arm's `joints` at 0."""
    body = base_body(model, joints[0])
    position = data.xpos[body] if body else data.xanchor[joints[0]] * (1, 1, 0)
    # A base that was drawn on its side is stood up by the body that holds it.
    frames = [Pose.of(position, data.xquat[each]) for each in reversed(ancestry(model, body))]
    frame = next((each for each in frames if _is_upright(each, data, joints)), frames[0])
    if _is_ur_facing_forwards(model, data, joints, frame):
        return frame @ Pose.of(quaternion=HALF_TURN)
    return frame


def move_to_origin(model: mujoco.MjModel, data: mujoco.MjData, body: int, base: Pose) -> None:
    """Move the tree that has this body, so that the frame `base` becomes the world's."""
    if not base.position.any() and tuple(base.quaternion) == IDENTITY:
        return
    root = int(model.body_rootid[body])
    pose = base.inverse() @ Pose.of(model.body_pos[root], model.body_quat[root])
    model.body_pos[root], model.body_quat[root] = pose.position, pose.quaternion
    mujoco.mj_kinematics(model, data)


def _is_upright(frame: Pose, data: mujoco.MjData, joints: list[int]) -> bool:
    """Whether the first joint turns about the frame's z axis, with the second joint not below it."""
    up = frame.rotation[:, 2]
    return bool(abs(up @ data.xaxis[joints[0]]) > PARALLEL and up @ (data.xanchor[joints[1]] - frame.position) > -SLACK)


def _is_ur_facing_forwards(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int], frame: Pose) -> bool:
    """Whether this is a UR arm in ROS's `base_link`. In the frame of its controller and pendant, it lies along -x."""
    if not is_ur(model, joints):
        return False
    shoulder, _, wrist = frame.inverse().apply(data.xanchor[joints[1:4]])
    x, _, z = wrist - shoulder
    return bool(x > PARALLEL * np.hypot(x, z))
