"""This module plans a motion that goes round obstacles: it chooses the goal's posture, finds a way there, and times it.

A posture is a vector of the angles of all the rig's joints. A pose is that of the tool, which lies between the
fingertips, in the base frame. A refusal's reason is written for the language model that asked for the motion.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from capgym.robots.clearance import ClearanceChecker, Collision
from capgym.robots.free_space import SLACK, FreeSpace
from capgym.robots.kinematics import MAX_TILT
from capgym.robots.motion_checker import MotionChecker, Refusal, format_vector
from capgym.robots.planner import MotionPlan, plan_knots
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.postures import postures_for
from capgym.robots.random_trees import random_way
from capgym.robots.usual_ways import usual_way, ways_back

MAX_POSTURES = 4
"""A way is sought to this many of the postures that reach the goal."""
MAX_RANDOM_SEARCHES = 2
"""The random search, which takes far longer than trying the usual ways, is run for this many of them."""
GOAL_OVERLAP = 0.002
"""At the goal the fingers, or what they hold, may seem to overlap an obstacle by this many metres, since they are
meant to come close. No other part may touch one."""


def plan_detour_to_pose(
    checker: ClearanceChecker, start: Array, target: Pose, speed: float, generator: np.random.Generator
) -> MotionPlan:
    """Plan to take the checker's arm to a pose, by a way that is clear of the obstacles."""
    refusal = MotionChecker(checker.kinematics, start, (checker.arm,)).check_bounds(checker.arm, target.position)
    if refusal:
        return MotionPlan(None, refusal)
    # An arm with few joints gets as near to the orientation as it can, as it does on a straight line.
    postures = postures_for(checker.kinematics, checker.arm, target, start, MAX_TILT)
    return plan_detour(checker, start, postures, speed, generator)


def plan_detour(
    checker: ClearanceChecker, start: Array, goals: Iterable[Array], speed: float, generator: np.random.Generator
) -> MotionPlan:
    """Plan to take the checker's arm to one of the goal postures. The earlier ones are preferred."""
    refusal = Refusal("unreachable", "the arm cannot take that pose. Try another position or orientation")
    spaces = []
    for goal in itertools.islice(goals, MAX_POSTURES):
        collision = _collision_at_goal(checker, start, goal)
        if collision:
            reason = f"at that pose the {collision.part} would hit what was seen at {format_vector(collision.point)}"
            refusal = Refusal("unreachable", reason)
            continue
        spaces.append(FreeSpace(checker, start, goal))
        way = usual_way(spaces[-1])
        if way is not None:
            return plan_knots(checker.kinematics, checker.arm, way, speed)
    for space in spaces[:1]:
        for way_back in ways_back(space):
            onward = usual_way(FreeSpace(checker, way_back[-1], space.goal))
            if onward is not None:
                return plan_knots(checker.kinematics, checker.arm, np.concatenate([way_back, onward[1:]]), speed)
    for space in spaces[:MAX_RANDOM_SEARCHES]:
        way = random_way(space, generator)
        if way is not None:
            return plan_knots(checker.kinematics, checker.arm, way, speed)
        refusal = Refusal("unreachable", "no way there was found that clears all that was seen")
    return MotionPlan(None, refusal)


def _collision_at_goal(checker: ClearanceChecker, start: Array, goal: Array) -> Collision | None:
    """Return what a part would be inside of at the goal, unless it is as deep inside something already."""
    at_start, at_goal = checker.clearances(floats([start, goal]), SLACK)
    may_touch = np.array([solid.part in ("fingers", "held object") for solid in checker.solids(goal[None])])
    shortfalls = np.minimum(at_start - SLACK, np.where(may_touch, -GOAL_OVERLAP, SLACK / 2)) - at_goal
    if shortfalls.max() <= 0:
        return None
    return checker.collision(goal, int(shortfalls.argmax()))
