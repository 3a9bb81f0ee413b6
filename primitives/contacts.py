"""This module works out which part of an arm most likely met something, once a motion has been stopped.

A force and its torque at the wrist give the line along which the push acts, and the part that was touched lies on that
line. Of several such parts, it is the one nearest to something that has been seen, and the one that leads the way.
Lengths are in metres, and vectors are in the base frame.
"""

from collections.abc import Sequence

import numpy as np

from capgym.robots.clearance import ClearanceChecker, Obstacles, Part, PlacedSolid
from capgym.robots.convex_bounds import ConvexBound
from capgym.robots.pose import Array, Pose, norm, unit
from capgym.robots.robot import ArmState

NOTABLE_FORCE = 1.0
"""A force of fewer newtons than this has no direction that can be trusted."""
HAND_FORCE = 1.0
"""A motion that was stopped though the hand never felt this many newtons was stopped at the arm."""
BLOW_FORCE = 40.0
"""A hand that felt more than this has struck something itself, even if it has since bounced off."""
MIN_REMAINING = 0.001
"""A hand that is this close to its target does not show which way it was held back."""
LINE_SAMPLES = np.linspace(-0.3, 0.3, 151)
"""The line of the push is tested at these distances from its point nearest to the fingertips."""
SEEN_REACH = 0.015
"""A part that is farther than this from all that was seen is no less likely for being farther still."""
LEAD_WEIGHT = 0.1
"""Being ahead by a metre counts for as much as being this much nearer to the line."""


def find_contact(
    checker: ClearanceChecker,
    joints: Array,
    start: ArmState | None,
    now: ArmState,
    target: Pose | None,
    peak_force: float | None,
) -> tuple[Part, Array | None]:
    """Return the part that most likely stopped a motion, and the unit direction in which it is pushed, if known.

    Args:
        joints: The present angles of all the rig's joints.
        start: What the arm sensed before the motion, if that is known. A load's weight is no push.
        target: Where the hand was going, if it was going to a pose.
        peak_force: The largest force on the hand, or None if the arm senses no force.
    """
    solids = checker.solids(joints[None])
    push = now.force
    torque = now.torque
    if start is not None and start.force[2] < 0 and checker.load:
        push = push - start.force
        torque = torque - start.torque
    on_hand = [solid for solid in solids if solid.part != "arm"]
    if peak_force is not None and peak_force >= HAND_FORCE and norm(push) > NOTABLE_FORCE:
        return _likely_part(on_hand, checker.obstacles, now.pose.position, push, torque), unit(push)

    direction = None
    if target is not None and target.distance(now.pose) > MIN_REMAINING:
        direction = unit(now.pose.position - target.position)
    if peak_force is not None and peak_force < HAND_FORCE:
        # The sensor is in the wrist, and feels nothing that touches the arm behind it.
        return "arm", direction
    push = -now.pose.rotation[:, 2] if direction is None else direction
    suspects = on_hand if peak_force is not None and peak_force > BLOW_FORCE else solids
    return _likely_part(suspects, checker.obstacles, now.pose.position, push, None), direction


def _likely_part(
    solids: Sequence[PlacedSolid], obstacles: Obstacles, tool_point: Array, push: Array, torque: Array | None
) -> Part:
    """Return the part that most likely touches something.

    Args:
        solids: The parts that may have, each in its one present pose.
        push: The force that the contact exerts.
        torque: Its torque about the tool point, or None if the arm has sensed only that it is held back.
    """
    ahead = -push / norm(push)
    costs = []
    for solid in solids:
        corners = solid.placed(solid.bound.corners)[0]
        cost = max(float(solid.clearances(obstacles, SEEN_REACH)[0]), 0.0)
        cost -= LEAD_WEIGHT * float(((corners - tool_point) @ ahead).max())
        if torque is not None:
            on_line = tool_point + np.cross(push, torque) / norm(push) ** 2
            cost += max(float(_bound(solid, solids).distances(on_line + LINE_SAMPLES[:, None] * ahead).min()), 0.0)
        costs.append(cost)
    return solids[int(np.argmin(costs))].part


def _bound(solid: PlacedSolid, solids: Sequence[PlacedSolid]) -> ConvexBound:
    """Return the base-frame bound of the whole part that a solid is of. Two fingers push along a line between them."""
    corners = np.concatenate([each.placed(each.bound.corners)[0] for each in solids if each.part == solid.part])
    return ConvexBound.around(corners, solid.rotations[0])
