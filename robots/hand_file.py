"""This module converts the two-finger hand in a user's MJCF or URDF file into a parallel gripper.

The shapes, masses, stroke, speed and force come from the file, though the last two are capped. A joint's rating is the
set of limits that the file states for it. Whatever linkage the real hand has, the simulated fingertips slide in a
straight line. The result is in the tool frame, which lies between the fingertips, with z pointing out of the hand and y
along the stroke. Its origin is the tool point, and the left finger is the one on its +y side. Only that finger's
shapes are kept, and they serve for both. Bodies and joints are given by their ids in the compiled model.
"""

import math
from collections.abc import Mapping

import mujoco
import numpy as np

from capgym.robots.arm_model import Gripper, Hand, WristCamera
from capgym.robots.hand_fingers import TIP_REACH, NoHandError, find_fingers, find_tool_frame, stroke_ends
from capgym.robots.model_file import solid_shapes
from capgym.robots.panda import DARK, GRAY, PANDA, WHITE
from capgym.robots.pose import Array, Pose
from capgym.robots.ratings import Rating
from capgym.robots.shapes import Shape, box, hull

PAD_HALF_THICKNESS = 0.001
"""Each fingertip gets a flat pad of twice this many metres, since a mesh's hull may have no flat face to grip with."""
MIN_PAD_WIDTH = 0.005
"""That pad is at least this many metres wide, even on a pointed finger."""
MIN_PALM_DEPTH = 0.012
"""The palm must lie at least this many metres behind the tool point, to leave room for an object."""
MAX_FORCE = 200.0
"""A simulated gripper squeezes with at most this many newtons, whatever its rating."""
MAX_SPEED = 0.1
"""A simulated gripper's gap changes by at most this, in m/s, whatever its rating."""
DEFAULT_PALM = box((0, 0, -0.05), (0.02, 0.02, 0.01), WHITE)
"""A hand that has no solid shape but its fingers gets this palm."""


def load_hand(
    model: mujoco.MjModel, data: mujoco.MjData, body: int, link_frame: Pose, ratings: Mapping[int, Rating]
) -> Hand | None:
    """Return the hand that `body` and all its descendants form, or None if none of them can move.

    Measuring a hand changes `model`, which is then no longer fit to simulate.

    Args:
        data: The state in which the hand is measured. Its `qpos` gives the position of every joint but the hand's own.
        link_frame: The pose of the arm's last link in that state, in the model's world frame. The returned hand's pose
            is relative to it.
        ratings: The limits that the file states for each joint.

    Raises:
        NoHandError: Something on the body or beside it moves, but the body is not a hand with two fingers.
    """
    bodies = _subtree(model, body)
    joints = _finger_joints(model, bodies)
    if not joints.size:
        return None

    # A rating may be narrower than the joint's own range, and the stroke is measured within it.
    for joint in joints[model.jnt_limited[joints]].tolist():
        model.jnt_range[joint] = (ratings[joint].low, ratings[joint].high)
    ends = stroke_ends(model, data, joints)
    forward, left, right = find_fingers(model, bodies, ends)
    tool_frame, max_width = find_tool_frame(model, forward, left, right)

    palm_bodies = [part for part in bodies if part not in left.bodies + right.bodies]
    palm = _shapes_of(model, left.opened, palm_bodies, tool_frame) or [DEFAULT_PALM]
    palm_corners = np.concatenate([shape.corners for shape in palm])
    palm_depth = -float(palm_corners[:, 2].max())
    if palm_depth < MIN_PALM_DEPTH:
        raise NoHandError(f"its fingers reach less than {MIN_PALM_DEPTH + TIP_REACH:g} m past the rest of the hand")
    palm_half_x, palm_half_y = abs(palm_corners[:, :2]).max(axis=0).tolist()

    finger = _padded_finger(_shapes_of(model, left.closed, left.bodies, tool_frame))
    finger_width, finger_thickness = _finger_section(finger, palm_depth)
    strokes = _joint_strokes(model, joints, ends)
    gripper = Gripper(
        max_width=round(max_width, 3),
        max_force=_grip_force(model, strokes, ratings, max_width),
        speed=_grip_speed(strokes, ratings, max_width),
        finger_mass=float(model.body_mass[left.bodies].sum()),
        finger=finger,
        finger_width=finger_width,
        finger_thickness=finger_thickness,
        # The fingertips lie this many metres beyond the tool point.
        tip_reach=TIP_REACH,
        depth=round(palm_depth, 3),
        palm_size=(round(2 * palm_half_x, 3), round(2 * palm_half_y, 3)),
    )
    tool_in_link = link_frame.inverse() @ tool_frame
    return Hand(
        position=tuple(tool_in_link.position.tolist()),
        quaternion=tuple(tool_in_link.quaternion.tolist()),
        mass=float(model.body_mass[palm_bodies].sum()),
        shapes=tuple(palm),
        gripper=gripper,
        camera=_camera_beside_palm(palm_half_x, palm_depth),
    )


def _subtree(model: mujoco.MjModel, root: int) -> list[int]:
    """Return a body and all its descendants, with the body first."""
    bodies = [root]
    # MuJoCo numbers each body after its parent.
    for body in range(root + 1, model.nbody):
        if model.body_parentid[body] in bodies:
            bodies.append(body)
    return bodies


def _finger_joints(model: mujoco.MjModel, bodies: list[int]) -> Array:
    """Return the joints of a hand whose palm is the first of `bodies`. There are none if it is a bare flange."""
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, bodies[1:]))
    parent_bodies = model.body_parentid[model.jnt_bodyid]
    is_mounted_on_palm = model.body_weldid[parent_bodies] == model.body_weldid[bodies[0]]
    if not joints.size and is_mounted_on_palm.any():
        raise NoHandError("the fingers are beside it, and not on it")
    if joints.size and is_mounted_on_palm[joints].sum() < 2:
        raise NoHandError("it carries fewer than two moving fingers")
    return joints


def _shapes_of(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int], frame: Pose) -> list[Shape]:
    """Return the solid shapes of all these bodies, in `frame`."""
    shapes = []
    for body in bodies:
        shapes += solid_shapes(model, data, body, frame, WHITE)
    return shapes


def _padded_finger(shapes: list[Shape]) -> tuple[Shape, ...]:
    """Rebuild the closed left finger as a flat pad whose face is at y = 0, and hulls that are cut back behind it."""
    pieces = [shape.corners for shape in shapes]
    points = np.concatenate(pieces)
    tip = points[points[:, 2] > -TIP_REACH]
    pad_width = max(float(np.ptp(tip[:, 0])), MIN_PAD_WIDTH)
    finger = [box((0, PAD_HALF_THICKNESS, 0), (pad_width, 2 * PAD_HALF_THICKNESS, 2 * TIP_REACH), DARK)]
    inner_face_y = tip[:, 1].min()
    for piece in pieces:
        shifted = piece - (0, inner_face_y, 0)
        clipped = np.maximum(shifted, (-np.inf, PAD_HALF_THICKNESS, -np.inf))
        # A piece that the clipping has flattened would have no volume.
        if np.ptp(clipped[:, 1]) > PAD_HALF_THICKNESS / 2:
            finger.append(hull(clipped, GRAY))
    return tuple(finger)


def _finger_section(finger: tuple[Shape, ...], palm_depth: float) -> tuple[float, float]:
    """Return the width along x and the thickness along y of the part of a finger that sticks out of the palm."""
    corners = np.concatenate([shape.corners for shape in finger])
    exposed = corners[corners[:, 2] > -palm_depth]
    return float(np.ptp(exposed[:, 0])), float(exposed[:, 1].max())


def _camera_beside_palm(palm_half_x: float, palm_depth: float) -> WristCamera:
    """Return a wrist camera that is 2 cm beside the palm and 1.5 cm behind its face, and looks past the fingertips."""
    position = (-palm_half_x - 0.02, 0.0, -palm_depth - 0.015)
    # The field of view is vertical, and in radians.
    return WristCamera(position, target=(0.0, 0.0, 0.18), up=(-1.0, 0.0, 0.0), field_of_view=1.4)


def _joint_strokes(model: mujoco.MjModel, joints: Array, ends: list[mujoco.MjData]) -> dict[int, float]:
    """Return the radians or metres that each joint moves between the two ends of the hand's stroke."""
    distances = abs(ends[1].qpos - ends[0].qpos)[model.jnt_qposadr[joints]]
    return dict(zip(joints.tolist(), distances.tolist(), strict=True))


def _grip_force(
    model: mujoco.MjModel, strokes: Mapping[int, float], ratings: Mapping[int, Rating], max_width: float
) -> float:
    """Return the gripper's force in newtons, which for sliding fingers is their rated force, up to MAX_FORCE.

    A linkage's force varies with its opening, so it gets an estimate that is at most the Panda's force. A hand with no
    rated force gets the Panda's.
    """
    sliding_joints = [joint for joint in strokes if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE]
    rated_force = min((ratings[joint].effort for joint in sliding_joints), default=math.inf)
    if math.isfinite(rated_force):
        return min(rated_force, MAX_FORCE)

    # The fingers can do no more work over their stroke than the motors can.
    rated_joints = [joint for joint, stroke in strokes.items() if stroke and math.isfinite(ratings[joint].effort)]
    follower_joints = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT].tolist()
    motor_joints = [joint for joint in rated_joints if joint not in follower_joints] or rated_joints
    work = sum(ratings[joint].effort * strokes[joint] for joint in motor_joints) or math.inf
    assert PANDA.hand.gripper is not None
    return min(work / max_width, PANDA.hand.gripper.max_force)


def _grip_speed(strokes: Mapping[int, float], ratings: Mapping[int, Rating], max_width: float) -> float:
    """Return how fast the gap may change, in m/s, so that no joint goes faster than its rating."""
    stroke_seconds = max(stroke / ratings[joint].velocity for joint, stroke in strokes.items())
    if not stroke_seconds:
        return MAX_SPEED
    return min(max_width / stroke_seconds, MAX_SPEED)
