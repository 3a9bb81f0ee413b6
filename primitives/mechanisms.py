"""This module moves a hand along a mechanism that it holds or pushes: a slide, a hinge or a knob.

Nothing is known of the mechanism beforehand. The hand goes in short steps and gives way to what guides it, and the
track that it leaves says where the next step should lead. A straight track is a slide's. A curved one is a hinge's, and
the hand then turns with it. Lengths are in metres, angles in radians and forces in newtons, all in the base frame.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from capgym.errors import InputError
from capgym.primitives import shape_fits
from capgym.primitives.arm import DEFAULT_GUARD, Arm, Ending
from capgym.primitives.avoidance import clearance_checker
from capgym.primitives.motion_results import Motion
from capgym.primitives.results import short_text
from capgym.robots.guards import Compliance, Guard
from capgym.robots.paths import Path, line
from capgym.robots.planner import plan_paths
from capgym.robots.pose import Array, Pose, norm, rotation_between, unit
from capgym.robots.robot import ArmState

SPEED = 0.08
STEPS = (0.012, 0.025)
"""A step is as long as the first until the track shows where it leads, and then as long as the second."""
STIFF_STEP = 0.008
"""An arm that senses no force cannot give way, and takes steps of this length."""
MAX_STEPS = 260
YIELDING = Compliance((0.0006,) * 3, (0.03,) * 3)
SIDE_FORCE = 25.0
"""The guide may push the hand with this much, beyond the force with which it pulls."""
NOTABLE_STRAIN = 5.0
MAX_RELAXATIONS = 3
RELAXING_STEP = 0.0005
RELAXING_SPEED = 0.003
"""A strained hand makes that tiny step at this speed, which gives it time to yield."""
STALLED_SHARE = 0.3
"""A step has stalled if the hand made less than this share of it."""
MAX_STALLS = 2
GLANCING_COSINE = 0.9
"""A force that opposes a stalled step by less than this cosine comes from the guide, and the hand turns along that."""
MIN_TRACK = 0.035
MIN_BULGE = 0.0008
MAX_RADIUS = 0.8
"""A track is a hinge's if it is that long, stands that far out from its chord, and has a radius of less than this."""
MAX_TURN_PER_STEP = 0.25
MIN_TRAVEL = 0.002
CONTACT_DISTANCE = 0.004
LOOK_AHEAD = 0.01
"""A stop is a collision if a part would hit something that was seen, within this distance further on."""
TWIST_STEP = 0.15
TWIST_SPEED = 0.2
TWIST_YIELDING = Compliance((0.001,) * 3, (0.02,) * 3)
MAX_TWIST_STALLS = 6
"""Stiff fingers on a stiff knob chatter, which trips the guard. Only this many stalled steps in a row end a twist."""
MAX_DRIFT = 0.02
"""A hand that gives way by more than this as it turns is on no knob, and is levering against something."""
STOP_TORQUE = 1.5
PRIED_WIDTH = 0.004
"""A knob is at its stop once it resists with that many newton-metres, or pries the fingers this much further apart."""
SLIP_WIDTH = 0.0005
"""In the last steps before that, which each pry them by more than this, the hand has turned and the knob has not."""


@dataclass(frozen=True, eq=False)
class Stroke(Motion):
    """This is the result of working a mechanism. It is true in an `if` when it went all the way, or to the stop.

    Attributes:
        travel: How far the hand went, along its track.
        angle: How far a hinge or a knob turned. It is 0 for a slide.
        at_stop: Whether the mechanism will go no further, though the robot itself has hit nothing.
    """

    travel: float = 0.0
    angle: float = 0.0
    at_stop: bool = False


class _Track:
    """This is where the hand has been, and what that says about the mechanism.

    Attributes:
        heading: The unit direction in which the mechanism is taken to go on.
        bend: Its rotation vector for each metre of travel, which is zero for a slide.
    """

    def __init__(self, start: Pose, direction: Array) -> None:
        self.start = start
        self.heading = direction
        self.bend = np.zeros(3)
        self.length = 0.0
        self._positions = [start.position]

    def extend(self, position: Array) -> None:
        """Add the end of a step that made headway."""
        step = position - self._positions[-1]
        self.length += norm(step)
        self._positions.append(position)
        points = np.array(self._positions)
        chord = unit(position - points[0])
        bulge = np.linalg.norm(np.cross(points - points[0], chord), axis=1).max()
        self.heading = unit(step)
        self.bend = np.zeros(3)
        if len(points) > 3 and self.length > MIN_TRACK and bulge > MIN_BULGE:
            centre, normal, radius, _ = shape_fits.fit_circle(points)
            if radius < MAX_RADIUS:
                self.bend = normal * math.copysign(1 / radius, np.cross(position - centre, step) @ normal)
                # The last step is a chord, and the tangent at its end has turned half as far again.
                self.heading = Pose.of().turned(self.bend * norm(step) / 2).apply(self.heading)

    def next_step(self, hand: Pose, length: float, turns_hand: bool) -> Path:
        """Return the path of the next step."""
        target = hand.shifted(Pose.of().turned(self.bend * length / 2).apply(self.heading) * length)
        if turns_hand:
            wanted = self.start.turned(self.bend * (self.length + length))
            turn = rotation_between(hand.quaternion, wanted.quaternion)
            target = target.turned(turn * min(1.0, MAX_TURN_PER_STEP / (norm(turn) or 1.0)))
        return line(hand, target)


def follow_mechanism(arm: Arm, direction: Array, distance: float, force: float) -> Stroke:
    """Move what the hand holds or touches for up to `distance`, starting along `direction`, with up to `force`."""
    _relax(arm)
    start = arm.state()
    is_holding = bool(start.gripper and start.gripper.holding)
    arm.scene.note_fixture(arm.index)
    track = _Track(start.pose, direction)
    ending = Ending("reached", None, "", [0.0])
    peak_force = 0.0
    stalls = 0
    # A stalled step turns the heading aside, but whatever stopped the hand lies the way that it was going.
    course = direction
    for _ in range(MAX_STEPS):
        length = min(_step_length(arm, track), distance - track.length)
        if length < MIN_TRAVEL or stalls == MAX_STALLS or (is_holding and not _is_holding(arm)):
            break
        before = arm.state().pose
        ending = _take_step(arm, track, length, force, is_holding)
        peak_force = max(peak_force, *ending.peak_forces)
        if ending.reason == "refused" and stalls:
            stalls = MAX_STALLS
        if ending.status not in ("reached", "contact", "blocked"):
            break
        after = arm.state()
        if (after.pose.position - before.position) @ track.heading > STALLED_SHARE * length:
            track.extend(after.pose.position)
            course = track.heading
            stalls = 0
            continue
        stalls += 1
        resistance = after.force - start.force
        if norm(resistance) > force / 10 and -unit(resistance) @ track.heading < GLANCING_COSINE:
            track.heading = unit(track.heading - unit(resistance) * (unit(resistance) @ track.heading))
    has_stalled = stalls == MAX_STALLS
    motion = _report(arm, ending, peak_force, has_stalled, course)
    _relax(arm)
    return _stroke(motion, track.length, norm(track.bend) * track.length, has_stalled)


def turn_knob(arm: Arm, axis: Array, angle: float) -> Stroke:
    """Turn the hand about an axis through its fingertips, by up to `angle`. It gives way to a knob off centre."""
    if not _is_holding(arm):
        raise InputError("the hand holds nothing. Close it on the knob first.")
    _relax(arm)
    start = arm.state()
    arm.scene.note_fixture(arm.index)
    direction = axis * math.copysign(1, angle)
    ending = Ending("reached", None, "", [0.0])
    peak_force = 0.0
    turned = 0.0
    slipped = 0.0
    has_stalled = False
    has_drifted = False
    stalls = 0
    for _ in range(MAX_STEPS):
        step = min(TWIST_STEP, abs(angle) - turned)
        if step < TWIST_STEP / 10 or has_stalled or has_drifted or stalls == MAX_TWIST_STALLS:
            break
        before = arm.state()
        path = line(before.pose, before.pose.turned(direction * step))
        ending = _run(arm, path, TWIST_SPEED, DEFAULT_GUARD, TWIST_YIELDING)
        peak_force = max(peak_force, *ending.peak_forces)
        after = arm.state()
        headway = float(rotation_between(before.pose.quaternion, after.pose.quaternion) @ direction)
        turned += headway
        slipped = slipped + headway if _widening(before, after) > SLIP_WIDTH else 0.0
        resistance = float((start.torque - after.torque) @ direction)
        has_stalled = _widening(start, after) > PRIED_WIDTH or resistance > STOP_TORQUE
        has_drifted = after.pose.distance(start.pose) > MAX_DRIFT
        stalls = 0 if headway > STALLED_SHARE * step else stalls + 1
        if ending.status not in ("reached", "contact"):
            break
    if has_drifted:
        has_stalled = False
        motion = arm.report("blocked", "held_back", "the hand is pushed off that axis", peak_force)
    elif stalls == MAX_TWIST_STALLS and not has_stalled:
        # A knob's stop resists with a torque. A force means that the hand has run into something.
        motion = arm.report_overload(peak_force, DEFAULT_GUARD)
    else:
        has_stalled = has_stalled or ending.status == "blocked"
        motion = _report(arm, ending, peak_force, has_stalled, None)
    knob_angle = math.copysign(turned - slipped if has_stalled else turned, angle)
    return _stroke(motion, start.pose.distance(arm.state().pose), knob_angle, has_stalled)


def _widening(before: ArmState, after: ArmState) -> float:
    """Return how much further apart the fingers have come."""
    return after.gripper.width - before.gripper.width if before.gripper and after.gripper else 0.0


def _step_length(arm: Arm, track: _Track) -> float:
    if not arm.senses_force:
        return STIFF_STEP
    return STEPS[track.length > MIN_TRACK]


def _take_step(arm: Arm, track: _Track, length: float, force: float, is_holding: bool) -> Ending:
    """Take the next step along the track. If the wrist can turn no further, the handle may still turn in the hand."""
    guard = Guard(force + SIDE_FORCE, touch=tuple((track.heading * force).tolist()))
    hand = arm.state().pose
    ending = _run(arm, track.next_step(hand, length, is_holding), SPEED, guard, YIELDING)
    if ending.reason == "refused" and is_holding:
        return _run(arm, track.next_step(hand, length, turns_hand=False), SPEED, guard, YIELDING)
    return ending


def _run(arm: Arm, path: Path, speed: float, guard: Guard, compliance: Compliance) -> Ending:
    plan = plan_paths(arm.kinematics, arm.joint_angles(), {arm.index: path}, speed)
    return arm.execute([arm], plan, guard, compliance if arm.senses_force else None)


def _relax(arm: Arm) -> None:
    """Let the hand give way to what it strains against, as it does once it has closed a little off a fixed handle."""
    for _ in range(MAX_RELAXATIONS):
        state = arm.state()
        if not arm.senses_force or norm(state.force) < NOTABLE_STRAIN:
            return
        giving_way = line(state.pose, state.pose.shifted(unit(state.force) * RELAXING_STEP))
        _run(arm, giving_way, RELAXING_SPEED, Guard(norm(state.force) + SIDE_FORCE), YIELDING)


def _is_holding(arm: Arm) -> bool:
    fingers = arm.state().gripper
    return bool(fingers and fingers.holding)


def _report(arm: Arm, ending: Ending, peak_force: float, has_stalled: bool, heading: Array | None) -> Motion:
    """Report how a stroke ended. A stall is the end of the travel, unless the robot has run into something."""
    if not has_stalled:
        if ending.status in ("reached", "contact", "blocked"):
            return arm.report("reached", None, "", peak_force)
        return arm.report(ending.status, ending.reason, ending.message.removesuffix(". Nothing moved"), peak_force)
    push = -heading if heading is not None else None
    if ending.status == "blocked" and arm.senses_force and max(ending.peak_forces) < NOTABLE_STRAIN:
        return arm.report("blocked", "held_back", "the arm itself has run into something", peak_force, "arm", push)
    if heading is not None:
        here = arm.joint_angles()
        ahead = arm.kinematics.solve(arm.index, arm.state().pose.shifted(heading * LOOK_AHEAD), here)
        checker = clearance_checker(arm)
        for solid in checker.solids(np.array([here, here if ahead is None else ahead])):
            now, later = solid.clearances(checker.obstacles, LOOK_AHEAD)
            is_hit = abs(now) < CONTACT_DISTANCE and later < min(now, 0) - MIN_TRAVEL
            # The fingers touch the mechanism, but the table is none.
            is_on_table = checker.obstacles.heights(solid.placed(solid.bound.corners)[0]).min() < CONTACT_DISTANCE
            if is_hit and (is_on_table or solid.part not in ("fingers", "held object")):
                point = short_text(solid.collision(checker.obstacles, 0).point)
                message = f"the {solid.part} has run into what was seen at {point}"
                return arm.report("contact", "force_limit", message, peak_force, solid.part, push)
    return arm.report("contact", None, "", peak_force, "held object" if _is_holding(arm) else "fingers", push)


def _stroke(motion: Motion, travel: float, angle: float, has_stalled: bool) -> Stroke:
    values = {field.name: getattr(motion, field.name) for field in fields(motion)}
    return Stroke(**values, travel=travel, angle=angle, at_stop=has_stalled and motion.reason is None)
