"""Where, and which way up, a thing can lie so that a goal holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from capgym.expert.geometric.trial import FAR, Trial
from capgym.expert.rules import opened
from capgym.robots.pose import Array, Pose, about_z, floats, from_matrix, to_matrix
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.suites.libero.goals import InRegion, OnObject, Put

UP = floats((0, 0, 1))
GRID_STEP, MAX_GRID = 0.015, 7
MAX_CLIMB, MAX_DESCENT = 0.1, 0.04
HOVER = 0.012
"""Metres above its support at which a thing's room to the sides is measured."""
SLACK = 0.006
"""Metres by which a thing may miss its spot, with the goal still holding."""
TIPPED_COST, UPSIDE_DOWN_COST = 0.7, 2.0
SLOPES, LEDGE_AREA = (math.radians(10), math.radians(45)), 0.005
_SIDES = [np.eye(3)[[1, 2, 0]], np.eye(3)[[2, 0, 1]]]
_FLIP = np.diag([1.0, -1.0, -1.0])


@dataclass(frozen=True, eq=False)
class Rest:
    pose: Pose
    room: float
    """The least gap to what is beside it, and no more than 3 mm if a small miss would break the goal."""
    meets_goal: bool


class Rests:
    """`to_shut` are the drawers and doors that must close on it. With `company`, room is left for another thing."""

    def __init__(
        self,
        trial: Trial,
        state: PrivilegedState,
        goal: Put,
        to_shut: Sequence[ThingState],
        table: float,
        company: bool,
    ) -> None:
        self._trial, self._state, self._goal, self._to_shut, self._table = trial, state, goal, to_shut, table
        self._true, self.site = state[goal.thing], goal.place.at(state)
        self._half = (
            floats((0.013, 0.013, 0)) if isinstance(goal, OnObject) else abs(self.site.rotation) @ goal.place.half
        )
        self._corners = np.concatenate([shape.corners for shape in goal.thing.shapes])
        self.rotations, self.costs = self._orientations()
        self._spots = self._grid(company)
        self._rest = cache(self._land)
        self.mouth = self._mouth() if isinstance(goal, InRegion) else None
        """The side that is open, if it has a roof."""

    def of(self, orientation: int) -> Iterator[Rest]:
        """For an index into `rotations`, the most central first."""
        return filter(None, (self._rest(orientation, spot) for spot in range(len(self._spots))))

    def stays(self, released: Pose) -> bool:
        """Whether the goal holds after the thing is let go there."""
        pose, touching = self._trial.let_fall(released)
        return self._holds(pose, touching) and self._can_shut(pose)

    def _is_open(self, rest: Rest, way: Array) -> bool:
        poses = (rest.pose.shifted(UP * 0.003 + way * far) for far in np.arange(0.02, 0.25, 0.025))
        return all(self._trial.subject_to_scene(pose) > -0.001 for pose in poses)

    def _mouth(self) -> Array | None:
        rests = (list(self.of(each)) for each in np.argsort(self.costs, kind="stable").tolist())
        some = next(filter(None, rests), [])
        if any(self._is_open(rest, UP) for rest in some):
            return None
        sides = [side * axis for axis in self.site.rotation.T if abs(axis[2]) < 0.1 for side in (-1, 1)]
        return next((way for rest in some for way in sides if self._is_open(rest, way)), None)

    def _orientations(self) -> tuple[Array, Array]:
        heading = next(axis for axis in self.site.rotation.T if abs(axis[2]) < 0.7)
        level = to_matrix(about_z(math.atan2(heading[1], heading[0])))
        ups = [(np.eye(3), 0.0), *((flip @ side, TIPPED_COST) for side in _SIDES for flip in (np.eye(3), _FLIP))]
        options = [
            (level @ to_matrix(about_z(turn * math.pi / 12)) @ up, cost + 0.04 * bool(turn % 6))
            for up, cost in [*ups, (_FLIP, UPSIDE_DOWN_COST)]
            for turn in range(0, 24, 3 if cost else 1)
        ]
        if slopes := list(self._slopes()):
            options = [(rotation, cost + 2 * TIPPED_COST) for rotation, cost in options]
            quarters = [to_matrix(about_z(quarter * math.pi / 2)) for quarter in range(4)]
            options += [(slopes[0] @ turn @ up, TIPPED_COST - cost) for turn in quarters for up, cost in ups]
        return np.array([rotation for rotation, _ in options]), floats([cost for _, cost in options])

    def _slopes(self) -> Iterator[Array]:
        """The frames of the broad, sloping faces of a fixture by the place, such as a rack's."""
        carrier = self._goal.place.carrier
        if carrier and carrier.fixed:
            for shape in carrier.shapes:
                pose, thin = (
                    self._state[carrier].pose @ Pose.of(shape.position, shape.quaternion),
                    np.argmin(shape.bounds),
                )
                axes = np.roll(pose.rotation, 2 - thin, axis=1)
                axes = axes if axes[2, 2] > 0 else axes @ _FLIP
                is_broad = 4 * np.prod(np.sort(shape.bounds)[1:]) > LEDGE_AREA
                if (
                    is_broad
                    and SLOPES[0] < math.acos(min(axes[2, 2], 1)) < SLOPES[1]
                    and pose.distance(self.site) < 0.12
                ):
                    yield axes

    def _grid(self, company: bool) -> Array:
        counts = np.minimum(2 * np.floor(self._half[:2] / GRID_STEP + 0.4) + 1, MAX_GRID).astype(int).clip(3)
        sides = [np.linspace(-1, 1, count + 2)[1:-1] * half for count, half in zip(counts, self._half, strict=False)]
        spots = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)
        wish = self._half[:2] * (0.6, 0.6) * company * np.sign(self.site.position[:2] * (1, -1))
        ordered: Array = spots[np.argsort(np.linalg.norm(spots - wish, axis=1), kind="stable")] + self.site.position[:2]
        return ordered

    def _land(self, orientation: int, spot: int) -> Rest | None:
        rotation, trial = self.rotations[orientation], self._trial
        bottom = self.site.position[2] - (self._half[2] - 0.005 if isinstance(self._goal, InRegion) else 0.0)
        origin = rotation @ self._goal.origin.pose.position
        height = max(bottom, self._table) - (self._corners @ rotation[2]).min()
        pose = Pose.of((*(self._spots[spot] - origin[:2]), height), from_matrix(rotation))
        while (gap := trial.subject_to_scene(pose)) < 0:
            pose = pose.shifted(UP * max(-gap, 0.006))
            if pose.position[2] > height + MAX_CLIMB:
                return None
        for _ in range(8):
            if gap < 0.001 or pose.position[2] < height - MAX_DESCENT:
                break
            gap = trial.subject_to_scene(pose := pose.shifted(-UP * (gap - 0.0003)))
        parts = self._goal.place.parts
        # Some regions begin above their floors, so that the goal holds only on the way down.
        rises = (0.0, 0.02) if isinstance(self._goal, InRegion) else (0.0,)
        met = next((each for each in (pose.shifted(UP * rise) for rise in rises) if self._holds(each, parts)), None)
        if gap >= FAR or met is None or not self._can_shut(pose):
            return None
        misses = (met.shifted(side * SLACK * axis) for axis in np.eye(3)[:2] for side in (-1, 1))
        is_sure = all(self._holds(miss, parts) for miss in misses)
        return Rest(
            pose,
            min(trial.subject_to_scene(pose.shifted(UP * HOVER)), FAR if is_sure else 0.003),
            self._holds(pose, parts),
        )

    def _holds(self, pose: Pose, touching: frozenset[str]) -> bool:
        moved = replace(self._true, pose=pose, moving_pose=pose, touching=touching)
        return self._goal.holds(replace(self._state, things={**self._state.things, moved.thing.name: moved}))

    def _can_shut(self, pose: Pose) -> bool:
        for part in self._to_shut:
            shut, rides = opened(part, 0.0), part.thing == self._goal.place.carrier
            there = shut.moving_pose @ part.moving_pose.inverse() @ pose if rides else pose
            with self._trial.imagining(shut):
                if self._trial.subject_to_scene(there.shifted(UP * 0.002)) < 0:
                    return False
        return True
