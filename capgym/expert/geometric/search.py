"""What every search for a step starts from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from capgym.expert.geometric.rests import UP
from capgym.expert.geometric.rough import Turn, at, rough_turn
from capgym.expert.geometric.routes import Load, Router
from capgym.expert.geometric.surfaces import pinches
from capgym.expert.geometric.trial import Trial
from capgym.expert.naming import variable
from capgym.expert.pointing import Pointer
from capgym.robots.pose import Array, Pose, floats
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.world import World

RETRY_SPREAD = 0.35
"""How much chance is added to the costs after each failed try, so that the next is another."""
OPENINGS = (0.03, 0.014, 0.007)
"""Metres beyond a pinch's width."""
BESIDE_FINGERS = 0.002
ALIKE_ROUTES = 2
"""How many routes are tried with one orientation, before others get their turn."""
SAME_PINCH, SAME_CLOSING = 0.012, 0.95
"""The metres, and the cosine, within which a grasp is taken to be a known pinch."""
STANDOFFS = (0.08, 0.05, 0.12)


@dataclass(frozen=True, eq=False)
class Grip:
    pose: Pose
    turn: Turn
    width: float
    opening: float
    entry: Array
    gap: float
    """Between the open hand and the rest of the scene."""


class Search:
    """For one step on the `subject`, which has been tried `tries` times."""

    def __init__(self, world: World, pointer: Pointer, state: PrivilegedState, subject: ThingState, tries: int) -> None:
        self.rig, self.pointer, self.state, self.subject = world.scene.rig, pointer, state, subject
        self.trial = Trial(self.rig, state, subject)
        self.router, self.joints = Router(self.rig, self.trial), world.robot.state(0).joints
        gripper = self.rig.arms[0].model.hand.gripper
        assert gripper is not None
        self.gripper, self.shapes, self._tries = gripper, (subject.thing.joint or subject.thing).shapes, tries

    def cheapest(self, costs: Array, most: int) -> Iterator[tuple[int, ...]]:
        """The indices of the finite costs, in order."""
        rng = np.random.default_rng(self._tries)
        flat = (costs + RETRY_SPREAD * self._tries * rng.random((len(costs),) + (1,) * (costs.ndim - 1))).ravel()
        best = np.argpartition(flat, most)[:most] if len(flat) > most else np.arange(len(flat))
        best = best[np.argsort(flat[best], kind="stable")]
        return zip(
            *(each.tolist() for each in np.unravel_index(best[np.isfinite(flat[best])], costs.shape)), strict=True
        )

    def pinches(self) -> tuple[Array, Array, Array, Array]:
        """Positions, rotations, widths and costs of those that the table leaves room for, in the base frame."""
        own, pose, gripper = pinches(self.shapes, self.gripper), self.subject.moving_pose, self.gripper
        positions, rotations = pose.apply(own.positions), pose.rotation @ own.rotations
        costs, rise = own.costs + self.router.awkwardness(positions, rotations), rotations[:, 2]
        palm = -rise[:, 2] * gripper.depth - abs(rise[:, :2]) @ gripper.palm_size * 0.42
        lowest = positions[:, 2] + np.minimum(palm, rise[:, 2] * gripper.tip_reach) - (self.rig.workspace.table or 0.0)
        kept = np.isfinite(costs) & (lowest > -0.003) & self.are_exposed(positions)
        return positions[kept], rotations[kept], own.widths[kept], costs[kept]

    def perceived_grips(self) -> Iterator[tuple[Grip, str]]:
        """Those of `grasps` that truly hold the subject, each with the code that sets `grasp`. None on a retry."""
        if self._tries:
            return
        finder, offered = self.pointer.grasps(self.subject)
        own, lying, name = pinches(self.shapes, self.gripper), self.subject.pose, variable(self.subject.thing.name)
        for number, grasp in enumerate(offered):
            pose = Pose.of(grasp.position, grasp.quaternion)
            local = lying.inverse() @ pose
            alike = (np.linalg.norm(own.positions - local.position, axis=1) < SAME_PINCH) & (
                own.costs < own.costs.min(initial=9) + 0.35
            )
            alike &= abs(own.rotations[..., 1] @ local.rotation[:, 1]) > SAME_CLOSING
            load, gap = Load(grasp.opening, left=lying), self.trial.hand_to_scene(pose, grasp.opening)
            if alike.any() and (entry := self.router.way_in(pose, [UP * 0.08], load)) is not None:
                grip = Grip(
                    pose,
                    Turn(pose.quaternion, "grasp.quaternion"),
                    float(own.widths[alike].max()),
                    grasp.opening,
                    entry,
                    gap,
                )
                yield grip, f"{name} = {finder}\ngrasp = grasps({name}.points)[{number}]"

    def are_exposed(self, points: Array) -> Array:
        """Which points of the subject are not within its own housing."""
        true = self.subject
        outside = (abs(true.pose.inverse().apply(points)) > floats(true.thing.size) / 2).any(axis=1)
        return np.asarray(outside | (true.thing.joint is None))

    def palm_fits(self, positions: Array, rotations: Array) -> Array:
        """For many poses at once, whether the hand keeps off the table, and out of the subject's housing."""
        (across, along), depth = floats(self.gripper.palm_size) * 0.4, self.gripper.depth + 0.008
        corners = [(x * across, y * along, -depth) for x in (-1, 1) for y in (-1, 0, 1)] + [(0, 0, -5 * depth)]
        points = positions[..., None, :] + floats(corners) @ rotations.swapaxes(-1, -2)
        fits = self.are_exposed(points.reshape(-1, 3)).reshape(points.shape[:-1])
        return np.asarray((fits & (points[..., 2] > (self.rig.workspace.table or 0.0))).all(axis=-1))

    def grip(self, position: Array, rotation: Array, width: float) -> Grip | None:
        """None if the hand does not fit round it."""
        trial, turn, lying = self.trial, rough_turn(rotation), self.subject.moving_pose
        # A flat thing is taken a little above its middle, to keep the fingertips off the table.
        lowest = (self.rig.workspace.table or 0.0) + self.gripper.tip_reach + 0.0035
        pose = at(position + UP * max(lowest - position[2], 0), turn)
        if trial.hand_to_scene(pose, width) < 0.001:
            return None
        for spare in OPENINGS:
            opening = min(round((width + spare) / 0.005) * 0.005, self.gripper.max_width)
            gap = trial.hand_to_scene(pose, opening)
            if gap < min(spare / 10, 0.002) or trial.hand_to_subject(pose, opening, lying) < BESIDE_FINGERS:
                continue
            entries = [-pose.rotation[:, 2] * standoff for standoff in STANDOFFS] + [UP * 0.08]
            entry = self.router.way_in(pose, entries, Load(opening, left=lying))
            if entry is not None and trial.hand_to_subject(pose, width + 0.002, lying) > -0.003:
                return Grip(pose, turn, width, opening, entry, gap) if self.router.can_reach(pose, opening) else None
        return None

    def point(self, target: Array, *owners: str) -> str:
        return self.pointer.near(target, owners or (self.subject.thing.name,))
