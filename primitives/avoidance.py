"""This module holds an arm against the seen scene: what a motion would hit, and which poses the arm has room for.

The seen scene is the primitives' memory of what the cameras have shown. Poses are those of the point between the
fingertips, in the base frame, and lengths are in metres.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capgym.primitives.arm import DEFAULT_SPEED, Arm
from capgym.primitives.results import Result
from capgym.primitives.scene.surfaces import Surfaces
from capgym.robots.clearance import ClearanceChecker, Part, hand_solids
from capgym.robots.paths import Path
from capgym.robots.planner import plan_lines
from capgym.robots.pose import Array, Pose
from capgym.robots.postures import postures_for
from capgym.robots.robot import Status

MARGIN = 0.002
"""A motion is taken to hit what it passes this close to."""
NOISE_SIGMAS = 1.0
"""That margin grows by this many standard deviations of the depth's noise at 1 m."""
SLACK = 0.001
"""A part that starts closer may move on, as long as it gets no more than this much closer again."""
CHECK_STRIDE = 2
"""Every so many rows of a trajectory are checked, which at the default speed is every 6 mm."""
APPROACH_DISTANCE = 0.08
"""An arm can reach a pose only if it can also come in to it, along the hand's axis, from this far back."""
MAX_APPROACH_SWING = 0.8
"""No joint may move by more radians than this as it does."""
ARM_ROOM = 0.004
IMPACT_DAMPING = 400.0
"""A hand that meets a hard surface feels about half this many newtons for each metre a second of its speed."""
GENTLE_ZONE = (-0.007, 0.01)
"""A probe is slow from this far before the contact that the seen scene predicts, to this far past it."""
PREDICTION_STEP = 0.002
MAX_PREDICTION_STEPS = 250


@dataclass(frozen=True, eq=False)
class MoveCheck(Result):
    """This is what `check_move` returns. It is true in an `if` when the motion is free.

    Attributes:
        status: How the motion would end: "reached", "contact", or the status with which it would be refused.
        part: What would hit something, if anything would.
        point: Where that something was seen.
        message: Why the motion would be refused, in plain words.
    """

    ok: bool
    status: Status
    part: Part | None = None
    point: Array | None = None
    message: str = ""

    def __bool__(self) -> bool:
        return self.ok

    def _shown_fields(self) -> dict[str, object]:
        """Leave out what does not apply."""
        return {name: value for name, value in super()._shown_fields().items() if value is not None and str(value)}


def clearance_checker(arm: Arm) -> ClearanceChecker:
    """Return what measures an arm's clearance, with what it holds, from all else that has been seen."""
    fingers = arm.state().gripper
    load = arm.load()
    width = fingers.width if fingers else 0.0
    return ClearanceChecker(arm.kinematics, arm.index, arm.obstacles(), width, load.bound if load else None)


def check_line(arm: Arm, target: Pose) -> MoveCheck:
    """Return how a straight motion to the target would end. Nothing moves."""
    plan = plan_lines(arm.kinematics, arm.joint_angles(), {arm.index: (arm.state().pose, target)}, DEFAULT_SPEED)
    if plan.refusal:
        return MoveCheck(False, plan.refusal.status, message=plan.refusal.reason)
    assert plan.trajectory is not None
    rows = plan.trajectory.joints
    margin = MARGIN + NOISE_SIGMAS * arm.scene.surfaces().ground.noise
    collision = clearance_checker(arm).first_collision(np.concatenate([rows[::CHECK_STRIDE], rows[-1:]]), margin, SLACK)
    if collision:
        return MoveCheck(False, "contact", collision.part, collision.point)
    return MoveCheck(True, "reached")


def reachable_poses(arm: Arm, poses: Sequence[Pose], surfaces: Surfaces) -> Iterator[Pose]:
    """Yield the poses that the arm can come in to with its links clear. The hand's own room is not checked.

    Those that it reaches from its present posture come first, since a straight motion can get there too.
    """
    start = arm.joint_angles()
    remaining = []
    for pose in poses:
        nearest = postures_for(arm.kinematics, arm.index, pose, start, tries_others=False)
        if any(_has_room(arm, pose, posture, surfaces) for posture in nearest):
            yield pose
        else:
            remaining.append(pose)
    for pose in remaining:
        if any(
            _has_room(arm, pose, posture, surfaces) for posture in postures_for(arm.kinematics, arm.index, pose, start)
        ):
            yield pose


def gentle_speed(force: float) -> float:
    """Return the speed, in metres a second, at which a probe's impact stays near the force that it feels for."""
    return force / IMPACT_DAMPING


def slowed_near_contact(arm: Arm, path: Path, speed: float) -> Path:
    """Return a straight path with a limit of this speed round the place where the hand is expected to touch."""
    before, after = GENTLE_ZONE
    searched = path.length - before
    distances = np.linspace(0, searched, min(round(searched / PREDICTION_STEP), MAX_PREDICTION_STEPS) + 1)
    checker = clearance_checker(arm)
    poses = [path.at(distance / path.length) for distance in distances.tolist()]
    solids = hand_solids(arm.model.hand, poses, checker.width, checker.load)
    clearances = np.array([solid.clearances(checker.obstacles, SLACK) for solid in solids])
    is_touching = (clearances < np.maximum.accumulate(clearances, axis=1) - SLACK).any(axis=0)
    if not is_touching.any():
        return path
    contact = float(distances[is_touching.argmax()])
    borders = [(contact + offset) / path.length for offset in GENTLE_ZONE]
    waypoints = tuple(fraction for fraction in borders if 0.01 < fraction < 0.99)
    return replace(path, waypoints=waypoints, slow_stretch=(contact + before, contact + after, speed))


def _has_room(arm: Arm, pose: Pose, posture: Array, surfaces: Surfaces) -> bool:
    """Return whether the arm can come in to a posture along the hand's axis, with its links clear at both ends."""
    drawn_back = pose.shifted(-APPROACH_DISTANCE * pose.rotation[:, 2])
    earlier = arm.kinematics.solve(arm.index, drawn_back, posture)
    if earlier is None or abs(earlier - posture).max() > MAX_APPROACH_SWING or arm.kinematics.self_collision(earlier):
        return False
    solids = ClearanceChecker(arm.kinematics, arm.index, surfaces, 0.0).solids(np.array([posture, earlier]))
    return all(solid.clearances(surfaces, ARM_ROOM).min() >= ARM_ROOM for solid in solids if solid.part == "arm")
