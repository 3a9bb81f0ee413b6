"""The two-finger hand in a user's MJCF or URDF file, as a parallel gripper.

Its shapes, masses, stroke, speed and force are the file's. Whatever its linkage, its fingertips then slide in a line.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.arm_model import Gripper, Hand, WristCamera
from capgym.robots.model_file import solid_shapes
from capgym.robots.panda import DARK, GRAY, PANDA, WHITE
from capgym.robots.pose import Array, Pose, from_matrix, norm, unit
from capgym.robots.ratings import Rating
from capgym.robots.shapes import Shape, box, hull

TIP_REACH = 0.009
PAD_THICKNESS = 0.001
"""Of a flat pad on each fingertip. The hull of a finger's mesh need have no flat face to grip with."""
ALIKE = 0.005
"""Metres by which two fingers may differ in length."""
MIN_STROKE, MIN_DEPTH = 0.01, 0.012
MAX_FORCE, MAX_SPEED = 200.0, 0.1
"""Newtons and m/s. Whatever its rating, a gripper that is simulated does no more."""
DRIVE_SECONDS = 2.0


class NoHandError(InputError):
    """The body is no hand with two fingers."""


@dataclass(frozen=True, eq=False)
class _Finger:
    bodies: list[int]
    shut: mujoco.MjData
    open: mujoco.MjData


def load_hand(
    model: mujoco.MjModel, data: mujoco.MjData, body: int, link: Pose, ratings: Mapping[int, Rating]
) -> Hand | None:
    """The hand that `body` and all beyond it make, in the frame `link`. None if nothing beyond it moves."""
    bodies = [body]
    for other in range(body + 1, model.nbody):
        bodies += [other] * (model.body_parentid[other] in bodies)
    if not (joints := np.flatnonzero(np.isin(model.jnt_bodyid, bodies[1:]))).size:
        if (model.body_weldid[model.body_parentid[model.jnt_bodyid]] == model.body_weldid[body]).any():
            raise NoHandError("the fingers are beside it, and not on it")
        return None
    if (model.body_weldid[model.body_parentid[model.jnt_bodyid[joints]]] == model.body_weldid[body]).sum() < 2:
        raise NoHandError("it carries fewer than two moving fingers")
    for joint in joints[model.jnt_limited[joints]].tolist():
        model.jnt_range[joint] = ratings[joint].low, ratings[joint].high
    ends = _travel(model, data, joints)
    moves = abs(ends[1].qpos - ends[0].qpos)[model.jnt_qposadr[joints]]
    strokes = dict(zip(joints.tolist(), moves.tolist(), strict=True))
    forward, left, right = _fingers(model, bodies, ends)
    tool, width = _tool(model, forward, left, right)

    def shapes(state: mujoco.MjData, part: list[int]) -> list[Shape]:
        return [shape for each in part for shape in solid_shapes(model, state, each, tool, WHITE)]

    others = [each for each in bodies if each not in left.bodies + right.bodies]
    palm = shapes(left.open, others) or [box((0, 0, -0.05), (0.02, 0.02, 0.01), WHITE)]
    around = np.concatenate([shape.corners for shape in palm])
    if (depth := -float(around[:, 2].max())) < MIN_DEPTH:
        raise NoHandError(f"its fingers reach less than {MIN_DEPTH + TIP_REACH:g} m past the rest of the hand")
    finger = _finger_shapes([shape.corners for shape in shapes(left.shut, left.bodies)])
    near_tip = np.concatenate([shape.corners for shape in finger])
    near_tip = near_tip[near_tip[:, 2] > -depth]
    half_x, half_y = abs(around[:, :2]).max(axis=0).tolist()
    gripper = Gripper(
        max_width=round(width, 3),
        max_force=_force(model, strokes, ratings, width),
        speed=_speed(strokes, ratings, width),
        finger_mass=float(model.body_mass[left.bodies].sum()),
        finger=finger,
        finger_width=float(np.ptp(near_tip[:, 0])),
        finger_thickness=float(near_tip[:, 1].max()),
        tip_reach=TIP_REACH,
        depth=round(depth, 3),
        palm_size=(round(2 * half_x, 3), round(2 * half_y, 3)),
    )
    camera = WristCamera((-half_x - 0.02, 0.0, -depth - 0.015), (0.0, 0.0, 0.18), (-1.0, 0.0, 0.0), 1.4)
    place, mass = link.inverse() @ tool, float(model.body_mass[others].sum())
    return Hand(tuple(place.position.tolist()), tuple(place.quaternion.tolist()), mass, tuple(palm), gripper, camera)


def _travel(model: mujoco.MjModel, start: mujoco.MjData, joints: Array) -> list[mujoco.MjData]:
    """The hand at each end of its actuators' range, or else of its joints'."""
    by_joint = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & np.isin(model.actuator_trnid[:, 0], joints)
    drives = (by_joint | (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON)) & model.actuator_ctrllimited
    if not drives.any() and not model.jnt_limited[joints].all():
        raise NoHandError("a joint of its fingers has no limits")
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_GRAVITY | mujoco.mjtDisableBit.mjDSBL_CONTACT
    places, ends = model.jnt_qposadr[joints], [mujoco.MjData(model) for _ in range(2)]
    model.dof_armature[np.setdiff1d(np.arange(model.nv), model.jnt_dofadr[joints])] = 1e6
    for side, data in enumerate(ends):
        data.qpos[:] = start.qpos
        if drives.any():
            data.ctrl[drives] = model.actuator_ctrlrange[drives, side]
            mujoco.mj_step(model, data, round(DRIVE_SECONDS / model.opt.timestep))
        else:
            data.qpos[places] = model.jnt_range[joints, side]
            # MuJoCo reads a URDF's mimic joints as these.
            for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)):
                follower, leader = model.jnt_qposadr[[model.eq_obj1id[index], model.eq_obj2id[index]]]
                data.qpos[follower] = np.polyval(model.eq_data[index, 4::-1], data.qpos[leader])
        # MuJoCo's limits are soft, and a motor drives through them.
        fingers = np.where(
            model.jnt_limited[joints], data.qpos[places].clip(*model.jnt_range[joints].T), data.qpos[places]
        )
        data.qpos[:], data.qpos[places] = start.qpos, fingers
        mujoco.mj_kinematics(model, data)
    return ends


def _points(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int]) -> Array:
    shapes = [shape for body in bodies for shape in solid_shapes(model, data, body, Pose.of(), WHITE)]
    return np.concatenate([np.empty((0, 3)), *(shape.corners for shape in shapes)])


def _fingers(model: mujoco.MjModel, bodies: list[int], ends: list[mujoco.MjData]) -> tuple[Array, _Finger, _Finger]:
    """The way that the hand points, and the two moving parts that reach furthest along it."""
    welds = model.body_weldid
    parts = [[each for each in bodies if welds[each] == weld] for weld in sorted({*welds[bodies]} - {welds[bodies[0]]})]
    parts = [part for part in parts if len(_points(model, ends[0], part))]
    if len(parts) < 2:
        raise NoHandError("it has fewer than two moving fingers that collide")
    clouds = [np.concatenate([_points(model, data, part) for data in ends]) for part in parts]
    axes = ends[0].xmat[bodies[0]].reshape(3, 3).T
    axes = np.concatenate([axes, -axes])
    forward = axes[(axes @ (np.concatenate(clouds).mean(axis=0) - ends[0].xpos[bodies[0]])).argmax()]
    reaches = np.array([(cloud @ forward).max() for cloud in clouds])
    if len(tips := np.flatnonzero(reaches > reaches.max() - ALIKE)) != 2:
        raise NoHandError(f"it has {len(tips)} longest fingers, and not two alike")
    middle = np.mean([clouds[tip].mean(axis=0) for tip in tips], axis=0)

    def finger(part: list[int]) -> _Finger:
        shut, wide = sorted(ends, key=lambda data: norm(np.cross(_points(model, data, part).mean(0) - middle, forward)))
        return _Finger(part, shut, wide)

    return forward, finger(parts[tips[0]]), finger(parts[tips[1]])


def _tool(model: mujoco.MjModel, forward: Array, left: _Finger, right: _Finger) -> tuple[Pose, float]:
    """The frame between the shut fingertips, and how far they open."""

    def tip(data: mujoco.MjData, finger: _Finger) -> Array:
        points = _points(model, data, finger.bodies)
        along = points @ forward
        near: Array = points[along > along.max() - 2 * TIP_REACH]
        return near

    opening = _points(model, left.open, left.bodies).mean(axis=0) - _points(model, left.shut, left.bodies).mean(axis=0)
    other = _points(model, right.open, right.bodies).mean(axis=0) - _points(model, right.shut, right.bodies).mean(
        axis=0
    )
    if abs(norm(opening) - norm(other)) > ALIKE:
        raise NoHandError("its two fingers do not move alike")
    sideways = unit(opening - forward * (opening @ forward) + 1e-12)
    if (width := (tip(left.open, left) @ sideways).min() - (tip(right.open, right) @ sideways).max()) < MIN_STROKE:
        raise NoHandError(f"its fingers do not open by {MIN_STROKE:g} m")
    rotation = np.column_stack([np.cross(sideways, forward), sideways, forward])
    shut = np.concatenate([tip(finger.shut, finger) for finger in (left, right)]) @ rotation
    x, y, _ = (shut.min(axis=0) + shut.max(axis=0)) / 2
    return Pose.of(rotation @ (x, y, shut[:, 2].max() - TIP_REACH), from_matrix(rotation)), float(width)


def _finger_shapes(pieces: list[Array]) -> tuple[Shape, ...]:
    """With its tip's inner face at the middle of the hand, and nothing across it."""
    points = np.concatenate(pieces)
    tip = points[points[:, 2] > -TIP_REACH]
    shifted = [piece - (0, tip[:, 1].min(), 0) for piece in pieces]
    clipped = [np.maximum(piece, (-np.inf, PAD_THICKNESS, -np.inf)) for piece in shifted]
    pad = box((0, PAD_THICKNESS, 0), (max(float(np.ptp(tip[:, 0])), 0.005), 2 * PAD_THICKNESS, 2 * TIP_REACH), DARK)
    return (pad, *(hull(piece, GRAY) for piece in clipped if np.ptp(piece[:, 1]) > PAD_THICKNESS / 2))


def _force(model: mujoco.MjModel, strokes: Mapping[int, float], ratings: Mapping[int, Rating], width: float) -> float:
    """A sliding finger's rated force. A linkage's varies with its opening, so it gets at most the Panda's."""
    assert PANDA.hand.gripper is not None
    slides = [joint for joint in strokes if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE]
    force = min((ratings[joint].effort for joint in slides), default=math.inf)
    if math.isfinite(force):
        return min(force, MAX_FORCE)
    # The fingers can do no more work over their stroke than the motors can.
    rated = [joint for joint, stroke in strokes.items() if stroke and math.isfinite(ratings[joint].effort)]
    followers = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT].tolist()
    motors = [joint for joint in rated if joint not in followers] or rated
    work = sum(ratings[joint].effort * strokes[joint] for joint in motors) or math.inf
    return min(work / width, PANDA.hand.gripper.max_force)


def _speed(strokes: Mapping[int, float], ratings: Mapping[int, Rating], width: float) -> float:
    """How fast the gap may change, for no joint to go faster than its rating."""
    seconds = max(stroke / ratings[joint].velocity for joint, stroke in strokes.items())
    return min(width / seconds, MAX_SPEED) if seconds else MAX_SPEED
