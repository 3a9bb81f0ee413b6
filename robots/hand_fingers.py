"""This module finds the two fingers of a hand in a user's MJCF or URDF file, and the tool frame between their tips.

A file does not say which bodies are fingers, or which end of a joint's range is open. So the hand is moved to both ends
of its stroke, and the answers are read from the geometry there. Points and directions are in the model's world frame,
and bodies and joints are given by their ids.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.model_file import solid_corners
from capgym.robots.pose import Array, Pose, from_matrix, norm, unit

TIP_REACH = 0.009
"""The tool point, which is the tool frame's origin, is put this many metres behind the ends of the fingers."""
SYMMETRY_TOLERANCE = 0.005
"""The two fingers may differ by this many metres in their length, and in how far they move."""
MIN_STROKE = 0.01
"""The fingers must open by at least this many metres."""
DRIVE_SECONDS = 2.0
"""The hand's actuators get this much simulated time to reach an end of their stroke."""
LOCKING_ARMATURE = 1e6
"""Every other joint gets this much rotor inertia meanwhile, which holds it still."""


class NoHandError(InputError):
    """This is raised if a body is not a hand with two fingers. Its message is a clause that says why."""


@dataclass(frozen=True, eq=False)
class Finger:
    """This is one finger, with the state of the model at each end of its stroke.

    Attributes:
        bodies: The rigidly joined bodies that form the finger's last segment.
    """

    bodies: list[int]
    closed: mujoco.MjData
    opened: mujoco.MjData


def stroke_ends(model: mujoco.MjModel, start: mujoco.MjData, joints: Array) -> list[mujoco.MjData]:
    """Return the two states with the hand at the ends of its actuators' range, or else of its joints' ranges.

    This changes the model: it switches off gravity and contacts, and locks every joint but the hand's `joints`.
    """
    drives_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    drives_finger_joint = drives_joint & np.isin(model.actuator_trnid[:, 0], joints)
    drives_tendon = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
    is_hand_actuator = (drives_finger_joint | drives_tendon) & model.actuator_ctrllimited
    if not is_hand_actuator.any() and not model.jnt_limited[joints].all():
        raise NoHandError("a joint of its fingers has no limits")

    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_GRAVITY | mujoco.mjtDisableBit.mjDSBL_CONTACT
    states = [mujoco.MjData(model), mujoco.MjData(model)]
    other_dofs = np.setdiff1d(np.arange(model.nv), model.jnt_dofadr[joints])
    model.dof_armature[other_dofs] = LOCKING_ARMATURE
    qpos_indices = model.jnt_qposadr[joints]
    for end, data in enumerate(states):
        data.qpos[:] = start.qpos
        if is_hand_actuator.any():
            data.ctrl[is_hand_actuator] = model.actuator_ctrlrange[is_hand_actuator, end]
            mujoco.mj_step(model, data, round(DRIVE_SECONDS / model.opt.timestep))
        else:
            data.qpos[qpos_indices] = model.jnt_range[joints, end]
            _apply_joint_equalities(model, data)
        # MuJoCo's limits are soft, and a motor drives through them.
        positions = data.qpos[qpos_indices]
        positions = np.where(model.jnt_limited[joints], positions.clip(*model.jnt_range[joints].T), positions)
        data.qpos[:] = start.qpos
        data.qpos[qpos_indices] = positions
        mujoco.mj_kinematics(model, data)
    return states


def find_fingers(model: mujoco.MjModel, bodies: list[int], ends: list[mujoco.MjData]) -> tuple[Array, Finger, Finger]:
    """Return the direction in which the hand points, and the two moving parts that reach furthest along it.

    Either finger can serve as the left one, so they come in the order of their bodies' ids.

    Args:
        bodies: All the bodies of the hand, with its palm first.
        ends: The states at the two ends of its stroke.
    """
    palm = bodies[0]
    parts = _moving_parts(model, ends[0], bodies)
    if len(parts) < 2:
        raise NoHandError("it has fewer than two moving fingers that collide")
    # A part's cloud has its corners at both ends of the stroke.
    clouds = []
    for part in parts:
        clouds.append(np.concatenate([solid_corners(model, data, part) for data in ends]))

    # The hand points along whichever axis of the palm leads most directly to the moving parts.
    palm_axes = ends[0].xmat[palm].reshape(3, 3).T
    directions = np.concatenate([palm_axes, -palm_axes])
    palm_to_parts = np.concatenate(clouds).mean(axis=0) - ends[0].xpos[palm]
    forward = directions[(directions @ palm_to_parts).argmax()]

    reaches = np.array([(cloud @ forward).max() for cloud in clouds])
    longest = np.flatnonzero(reaches > reaches.max() - SYMMETRY_TOLERANCE)
    if len(longest) != 2:
        raise NoHandError(f"it has {len(longest)} longest fingers, and not two alike")
    midpoint = np.mean([clouds[index].mean(axis=0) for index in longest], axis=0)

    def as_finger(part: list[int]) -> Finger:
        def distance_from_centre_line(data: mujoco.MjData) -> float:
            return norm(np.cross(_centroid(model, data, part) - midpoint, forward))

        closed, opened = sorted(ends, key=distance_from_centre_line)
        return Finger(part, closed, opened)

    return forward, as_finger(parts[longest[0]]), as_finger(parts[longest[1]])


def find_tool_frame(model: mujoco.MjModel, forward: Array, left: Finger, right: Finger) -> tuple[Pose, float]:
    """Return the frame between the closed fingertips, and the metres between them when they are open.

    The frame's z axis is `forward`, and its y axis is the direction in which the left finger opens.
    """

    def tip_points(finger: Finger, data: mujoco.MjData) -> Array:
        points = solid_corners(model, data, finger.bodies)
        reaches = points @ forward
        # The tip is the part of the finger that lies within TIP_REACH of the tool point, on either side.
        tip: Array = points[reaches > reaches.max() - 2 * TIP_REACH]
        return tip

    left_travel = _centroid(model, left.opened, left.bodies) - _centroid(model, left.closed, left.bodies)
    right_travel = _centroid(model, right.opened, right.bodies) - _centroid(model, right.closed, right.bodies)
    if abs(norm(left_travel) - norm(right_travel)) > SYMMETRY_TOLERANCE:
        raise NoHandError("its two fingers do not move alike")
    # The tiny term avoids a division by zero for fingers that do not move sideways, which are refused next.
    sideways = unit(left_travel - forward * (left_travel @ forward) + 1e-12)
    left_inner_face = (tip_points(left, left.opened) @ sideways).min()
    right_inner_face = (tip_points(right, right.opened) @ sideways).max()
    max_width = left_inner_face - right_inner_face
    if max_width < MIN_STROKE:
        raise NoHandError(f"its fingers do not open by {MIN_STROKE:g} m")

    rotation = np.column_stack([np.cross(sideways, forward), sideways, forward])
    # These points are along the tool frame's axes.
    closed_tips = np.concatenate([tip_points(left, left.closed), tip_points(right, right.closed)]) @ rotation
    x, y, _ = (closed_tips.min(axis=0) + closed_tips.max(axis=0)) / 2
    z = closed_tips[:, 2].max() - TIP_REACH
    return Pose.of(rotation @ (x, y, z), from_matrix(rotation)), float(max_width)


def _apply_joint_equalities(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Set each joint that follows another from its leader. MuJoCo reads a URDF's mimic joints as such equalities."""
    couples_two_joints = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)
    for equality in np.flatnonzero(couples_two_joints):
        follower = model.jnt_qposadr[model.eq_obj1id[equality]]
        leader = model.jnt_qposadr[model.eq_obj2id[equality]]
        # MuJoCo lists the five coefficients from the constant term up, and NumPy wants them in reverse.
        coefficients = model.eq_data[equality, 4::-1]
        data.qpos[follower] = np.polyval(coefficients, data.qpos[leader])


def _moving_parts(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int]) -> list[list[int]]:
    """Group the hand's bodies into rigid parts, and return those that move against the palm and have solid shapes."""
    weld_ids = model.body_weldid
    moving_weld_ids = set(weld_ids[bodies]) - {weld_ids[bodies[0]]}
    parts = []
    for weld_id in sorted(moving_weld_ids):
        part = [body for body in bodies if weld_ids[body] == weld_id]
        if len(solid_corners(model, data, part)):
            parts.append(part)
    return parts


def _centroid(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int]) -> Array:
    """Return the mean of the corners of the bodies' solid shapes."""
    centroid: Array = solid_corners(model, data, bodies).mean(axis=0)
    return centroid
