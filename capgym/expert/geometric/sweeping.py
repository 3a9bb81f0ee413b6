"""Moving a drawer, a door, a knob or a thing on the table along its way: by a pinch, a push, or pressing on it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from capgym.expert.geometric.rests import UP
from capgym.expert.geometric.rough import Turn, at, rough_turn, vector, whole_centimetres
from capgym.expert.geometric.routes import Load, Route
from capgym.expert.geometric.search import Search
from capgym.expert.geometric.surfaces import surface
from capgym.primitives.shape_fits import tool_frame
from capgym.robots.paths import Path, arc, line
from capgym.robots.pose import Array, Pose, floats, norm, unit

MAX_TRIED, MAX_ROUTES = 900, 12
SHUT_FINGERS = 0.002
STANDOFF = 0.005
"""Metres from the surface at which a push begins."""
FINGERTIP = 0.024
"""Metres. If the hand touches with its tool point further off than this, it does so with some other part."""
GIVE, PRESS = 0.001, 0.015
"""The hand yields by this many metres a newton, so that aiming this far into a surface presses on it."""
LARGE_PART = 0.15
"""Metres across, from which a part is a door and no knob."""
TILTS = (0.5, 0.9, 1.35)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A shift by `offset`; or, with a `pivot`, a turn about that point by the rotation vector `offset`."""

    offset: Array
    pivot: Array | None = None

    def of(self, start: Pose) -> Path:
        if self.pivot is None:
            return line(start, start.shifted(self.offset))
        return arc(start, self.pivot, unit(self.offset), norm(self.offset))

    def velocities(self, points: Array) -> Array:
        moved = np.cross(self.offset, points - self.pivot) if self.pivot is not None else self.offset + 0 * points
        return np.asarray(moved)


def _yielding(speed: float) -> str:
    return f"speed={speed:g}, max_force=60, compliance={GIVE:g}"


class Sweeper:
    """With `to_a_stop`, it aims past the end, and lets the hand give."""

    def __init__(self, search: Search, sweep: Sweep, heading: str, *, to_a_stop: bool) -> None:
        self._search, self._sweep, self._heading, self._to_a_stop = search, sweep, heading, to_a_stop
        self._router, self._start = search.router, search.subject.moving_pose
        self._end, self._is_loose = sweep.of(self._start).at(1.0), not search.subject.thing.joint
        self.is_large = np.ptp(surface(search.shapes)[0], axis=0).max() > LARGE_PART

    def by_pinch(self) -> str | None:
        search, routes = self._search, itertools.count()
        positions, rotations, widths, costs = search.pinches()
        costs = costs + self._end_costs(positions, rotations) + self._leverage(positions)
        for (index,) in search.cheapest(costs, MAX_TRIED):
            grip = search.grip(positions[index], rotations[index], float(widths[index]))
            if not grip or not self._is_feasible(grip.pose, grip.width):
                continue
            if next(routes) > MAX_ROUTES:
                break
            if way := self._way(grip.pose, grip.entry, grip.opening, grip.width, -grip.pose.rotation[:, 2]):
                lines = ["print(close_gripper())", self._motion(0.0), f"open_gripper({grip.opening:.3g})", *way[1]]
                return self._code("grip", grip.pose, grip.turn, grip.opening, way[0], lines)
        return None

    def by_touch(self) -> str | None:
        search, routes = self._search, itertools.count()
        points, normals, is_top, costs = self._contacts()
        rotations = np.array(list(self._hands(points.mean(axis=0)))) if len(points) else np.empty((0, 3, 3))
        grid = costs[:, None] + self._router.awkwardness(points[:, None], rotations[None])
        grid += self._end_costs((points + normals * FINGERTIP / 2)[:, None], rotations[None])
        # The fingers must lead, or some other part of the hand touches first.
        grid[normals @ rotations[..., 2].T > np.where(is_top, -0.5, 0.01)[:, None]] = np.inf
        for index, turn in search.cheapest(grid, MAX_TRIED * 3):
            away, rough = UP if is_top[index] else normals[index], rough_turn(rotations[turn])
            hand, load = self._touching(points[index], away, rough), Load(SHUT_FINGERS, left=self._start)
            if not hand or not self._is_feasible(hand, SHUT_FINGERS):
                continue
            back = -hand.rotation[:, 2]
            entry = self._router.way_in(hand, [back * 0.08 + away * 0.02, UP * 0.08, away * 0.05, back * 0.08], load)
            if entry is None or not self._router.can_reach(hand, SHUT_FINGERS):
                continue
            if next(routes) > MAX_ROUTES:
                break
            if way := self._way(hand, entry, SHUT_FINGERS, SHUT_FINGERS, away):
                moving = self._dragging() if is_top[index] else self._motion(STANDOFF)
                return self._code("touch", hand, rough, SHUT_FINGERS, way[0], [moving, *way[1]])
        return None

    def _is_feasible(self, hand: Pose, width: float) -> bool:
        path = self._sweep.of(hand)
        return self._router.is_open(path, Load(width)) and self._router.can_reach(path.at(1.0), width)

    def _contacts(self) -> tuple[Array, Array, Array, Array]:
        """Points and normals of faces to push, and of tops to press on; which are tops; and costs."""
        own, outwards = surface(self._search.shapes)
        points, normals, sweep = self._start.apply(own), outwards @ self._start.rotation.T, self._sweep
        ways = sweep.velocities(points)
        facing = -(normals * ways).sum(axis=1) / np.maximum(np.linalg.norm(ways, axis=1), 1e-9)
        is_top = (normals[:, 2] > 0.6) & (sweep.pivot is None)
        usable = np.where(is_top, facing > -0.05, (facing > 0.8) & (abs(normals[:, 2]) < 0.6))
        off_line = abs(np.cross(points - self._start.position, unit(sweep.offset))[:, 2]) * (sweep.pivot is None)
        if self._is_loose:
            # Pressed off its middle, it would tip.
            usable &= off_line < 0.015
            costs = 20 * np.linalg.norm((points - self._start.position)[:, :2], axis=1)
        else:
            costs = self._leverage(points) - 3 * points[:, 2] + off_line + 0.5 * is_top
        order = np.flatnonzero(usable & self._search.are_exposed(points))
        order = order[np.argsort(costs[order], kind="stable")]
        kept = order[np.unique(np.rint(np.column_stack([points / 0.02, normals]))[order], axis=0, return_index=True)[1]]
        return points[kept], normals[kept], is_top[kept], costs[kept]

    def _hands(self, point: Array) -> Iterator[Array]:
        x, y, _ = self._sweep.velocities(point).tolist()
        for step in range(8):
            azimuth = math.atan2(y, x) + step * math.pi / 4
            yield tool_frame(-UP).turned(UP * azimuth).rotation
            for tilt in TILTS:
                forward = floats(
                    (math.sin(tilt) * math.cos(azimuth), math.sin(tilt) * math.sin(azimuth), -math.cos(tilt))
                )
                yield from (tool_frame(forward).turned(forward * roll).rotation for roll in (0, math.pi))

    def _touching(self, point: Array, away: Array, turn: Turn) -> Pose | None:
        """The hand's pose with its fingertips just off the point."""
        trial, distance = self._search.trial, FINGERTIP + STANDOFF
        for _ in range(4):
            hand = at(point + away * distance, turn)
            if (gap := trial.hand_to_subject(hand, SHUT_FINGERS, self._start)) < STANDOFF + 0.001:
                fits = (
                    gap > STANDOFF - 0.001 and trial.hand_to_scene(hand.shifted(-away * STANDOFF), SHUT_FINGERS) > 0.002
                )
                return hand if fits else None
            distance -= gap - STANDOFF
        return None

    def _end_costs(self, positions: Array, rotations: Array) -> Array:
        change = self._end @ self._start.inverse()
        ends = change.apply(positions), change.rotation @ rotations
        fits = self._search.palm_fits(positions, rotations) & self._search.palm_fits(*ends)
        return np.where(fits, self._router.awkwardness(*ends), np.inf)

    def _leverage(self, points: Array) -> Array:
        """A door is moved far from its hinge."""
        speeds = np.linalg.norm(self._sweep.velocities(points), axis=-1) / norm(self._sweep.offset)
        return np.asarray(5 * (speeds.max(initial=0.0) - speeds) * self.is_large)

    def _way(
        self, hand: Pose, entry: Array, opening: float, width: float, away: Array
    ) -> tuple[Route, list[str]] | None:
        router, path = self._router, self._sweep.of(hand)
        route = router.route(self._search.joints, hand, entry, Load(opening, left=self._start))
        if not route or (joints := router.go(route.joints, path, Load(width))) is None:
            return None
        if self._search.trial.arm_to_subject(joints, opening, self._end) < -0.002:
            return None
        turned = path.at(1.0).rotation @ hand.rotation.T
        exits = [turned @ entry, turned @ away * 0.05, UP * 0.08]
        leaving = router.way_home(joints, exits, Load(opening, left=self._end))
        return (route, leaving) if leaving else None

    def _motion(self, slack: float) -> str:
        offset, pivot = self._sweep.offset, self._sweep.pivot
        if pivot is None:
            way = whole_centimetres(offset + unit(offset) * (slack + PRESS * self._to_a_stop))
            return f"print(move_by({vector(way)}, {_yielding(0.08)}).status)"
        # A knob is held so near its axis that a small miss strains the hand.
        speed = 0.12 if self.is_large else 0.04
        angle = round(norm(offset) + 0.12 * self._to_a_stop, 1)
        return f"print(move_arc(hinge, {vector(unit(offset).round(1))}, {angle:g}, {_yielding(speed)}).status)"

    def _dragging(self) -> str:
        offset, down = self._sweep.offset, -UP * (STANDOFF + PRESS)
        way = whole_centimetres(offset + unit(offset) * PRESS * self._to_a_stop) + down
        return f"print(follow([touch + {vector(down)}, touch + {vector(way)}], {_yielding(0.05)}).status)"

    def _code(self, name: str, hand: Pose, turn: Turn, opening: float, route: Route, lines: list[str]) -> str:
        search, pivot, axis, hinge = self._search, self._sweep.pivot, unit(self._sweep.offset), ""
        if pivot is not None:
            hinge = f"hinge = {search.point(pivot + axis * ((hand.position - pivot) @ axis))}\n"
        body = "".join(f"\n    {each}" for each in lines)
        return f"""\
# {self._heading}
{hinge}{name} = {search.point(hand.position)}
open_gripper({opening:.3g})
if {route.code(name, turn)}:{body}"""
