"""Drawing a start from a problem's regions, by upstream's rules."""

import math

import mujoco
import numpy as np
from numpy.random import Generator

from capgym.robots.pose import Array, Pose, about_z, floats, multiply
from capgym.tasks.suites.libero.bddl import Problem, Statement, Zone
from capgym.tasks.suites.libero.facts import MECHANISMS, resting_turn
from capgym.tasks.suites.libero.scene_model import Item, room_of

TRIES = 1000
BASE_RADIUS, ROOM_RADIUS = 0.15, 0.6
DROP = 0.01
"""Metres above its place from which an object is let fall."""


class Placer:
    """It writes fixtures' poses into the model, and all else into the data."""

    def __init__(
        self, problem: Problem, items: dict[str, Item], model: mujoco.MjModel, data: mujoco.MjData, rng: Generator
    ) -> None:
        self._problem, self._items, self._model, self._data, self._rng = problem, items, model, data, rng
        self._room = room_of(problem)
        self._origin = floats(self._room.origin) - self._room.base
        self._placed: dict[str, Array] = {}

    def place_fixtures(self) -> None:
        for item, statement in self._statements(fixtures=True):
            if (zone := self._table_zone(statement)) is None:
                self._problem.refuse(
                    statement.line, f"the fixture {item.entity.name} must be On a region of the table."
                )
            x, y = self._spot(zone, 0.0)
            body = self._model.body(item.body)
            body.pos = self._placed[item.entity.name] = self._origin + floats(
                (x, y, -self._room.fixture_drop - item.bottom)
            )
            body.quat = about_z(self._between(*zone.yaw))

    def place_objects(self) -> None:
        for statement in self._problem.init:
            if statement.predicate not in ("on", "in"):
                self._set_joints(statement)
        waiting = sorted(self._statements(fixtures=False), key=lambda pair: self._table_zone(pair[1]) is None)
        while waiting:
            ready = next((pair for pair in waiting if self._support_of(pair[1]) in (None, *self._placed)), None)
            if ready is None:
                self._problem.refuse(waiting[0][1].line, "these objects stand on each other in a ring.")
            waiting.remove(ready)
            self._place(*ready)

    def _statements(self, *, fixtures: bool) -> list[tuple[Item, Statement]]:
        places: dict[str, Statement] = {}
        for each in (each for each in self._problem.init if each.predicate in ("on", "in")):
            if not fixtures and places.get(each.names[0], each).names != each.names:
                self._problem.refuse(each.line, f"{each.names[0]} has a place already.")
            places[each.names[0]] = each
        wanted = {name: item for name, item in self._items.items() if item.is_fixture == fixtures}
        for name in wanted.keys() - places.keys():
            self._problem.refuse(wanted[name].entity.line, f"{name} has no place in (:init ...).")
        return [(wanted[name], statement) for name, statement in places.items() if name in wanted]

    def _table_zone(self, statement: Statement) -> Zone | None:
        zone = self._problem.zones.get(statement.names[1])
        if zone and zone.target not in self._items and not zone.ranges:
            self._problem.refuse(zone.line, "a region of the table needs (:ranges ...).")
        return zone if zone and zone.target not in self._items else None

    def _support_of(self, statement: Statement) -> str | None:
        zone = self._problem.zones.get(name := statement.names[1])
        if zone is None and name not in self._items:
            self._problem.refuse(statement.line, f"name a region of {name}, and not {name} itself.")
        return None if self._table_zone(statement) else zone.target if zone else name

    def _spot(self, zone: Zone, inset: float) -> tuple[float, float]:
        """In a region narrower than the object the bounds cross, and upstream draws between them all the same."""
        x0, y0, x1, y1 = zone.ranges[self._rng.integers(len(zone.ranges))]
        return self._between(x0 + inset, x1 - inset), self._between(y0 + inset, y1 - inset)

    def _between(self, one: float, other: float) -> float:
        return self._rng.uniform(min(one, other), max(one, other))

    def _place(self, item: Item, statement: Statement) -> None:
        model, data, support = self._model, self._data, self._support_of(statement)
        if zone := self._table_zone(statement):
            spots = (self._spot(zone, item.radius * self._room.keeps_inside) for _ in range(TRIES))
            tries = (self._origin + floats((x, y, DROP - item.bottom)) for x, y in spots)
            if (position := next((each for each in tries if self._is_free(item, each)), None)) is None:
                self._problem.refuse(statement.line, f"found no free place for {item.entity.name}. Widen its region.")
            if math.hypot(*position[:2]) < BASE_RADIUS or abs(position - self._origin)[:2].max() > ROOM_RADIUS:
                self._problem.refuse(
                    zone.line, f"this region puts {item.entity.name} in the arm's base, or off the table."
                )
        elif support == statement.names[1]:
            position = self._placed[support] + floats((0, 0, DROP + self._items[support].top - item.bottom))
        else:
            mujoco.mj_kinematics(model, data)
            rise = self._items[str(support)].top * (statement.predicate == "on")
            position = data.site_xpos[site_id(self._problem, model, statement.names[1], statement.line)] + (
                0,
                0,
                rise - item.bottom,
            )
        standing, yaws = resting_turn(item.entity.kind, item.collection)
        pose = Pose.of(position, multiply(about_z(self._rng.uniform(*yaws)), floats(standing)))
        data.joint(model.body(item.body).jntadr[0]).qpos = np.concatenate([pose.position, pose.quaternion])
        self._placed[item.entity.name] = position

    def _is_free(self, item: Item, position: Array) -> bool:
        others = ((self._items[name], place) for name, place in self._placed.items())
        return all(math.dist(position[:2], place[:2]) > item.radius + other.radius for other, place in others)

    def _set_joints(self, statement: Statement) -> None:
        item, joints = joints_of(self._problem, self._items, self._model, statement)
        mechanism = MECHANISMS[item.entity.kind]
        value = self._rng.uniform(
            *(mechanism.open_range if statement.predicate in ("open", "turnon") else mechanism.shut_range)
        )
        self._data.qpos[self._model.jnt_qposadr[joints]] = value


def site_id(problem: Problem, model: mujoco.MjModel, region: str, line: int) -> int:
    if (site := int(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, region))) < 0:
        problem.refuse(line, f"{problem.zones[region].target} has no site for the region {region}.")
    return site


def joints_of(
    problem: Problem, items: dict[str, Item], model: mujoco.MjModel, statement: Statement
) -> tuple[Item, list[int]]:
    """The fixture that a statement of one name is about, and all its joints, or the one that moves the named region."""
    zone = problem.zones.get(name := statement.names[0])
    item, joints = items.get(zone.target if zone else name), []
    if item and item.entity.kind in MECHANISMS:
        bodies = model.jnt_bodyid
        own = (
            bodies == model.site_bodyid[site_id(problem, model, name, statement.line)]
            if zone
            else model.body_rootid[bodies] == model.body(item.body).id
        )
        joints = np.flatnonzero(own).tolist()
    if not item or not joints:
        problem.refuse(statement.line, f"{name} has no joint to open, shut or turn.")
    return item, joints
