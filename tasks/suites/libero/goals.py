"""LIBERO's own predicates. They go by the origins of bodies and sites, and ask for no release and no rest."""

from dataclasses import dataclass

import mujoco

from capgym.robots.pose import Array, Pose, floats, norm
from capgym.tasks.predicates import About
from capgym.tasks.state import PrivilegedState
from capgym.tasks.suites.libero.bddl import Problem, Statement
from capgym.tasks.suites.libero.facts import MECHANISMS, ZONE_HALF_HEIGHT, Mechanism
from capgym.tasks.suites.libero.placement_sampler import joints_of, site_id
from capgym.tasks.suites.libero.scene_model import Item, room_of
from capgym.tasks.suites.libero.things import Bound
from capgym.tasks.thing import Thing

ON_RADIUS = 0.03
ON_SINK, ON_RISE, IN_SINK = 0.005, 0.1, 0.01


@dataclass(frozen=True, eq=False)
class Place:
    """A frame and a box's half sides, which move with a thing or else stand on the table."""

    carrier: Thing | None
    pose: Pose
    half: Array
    parts: frozenset[str] = frozenset()
    """All the things that make up the object that it is on."""

    def at(self, state: PrivilegedState) -> Pose:
        return state[self.carrier].moving_pose @ self.pose if self.carrier else self.pose


@dataclass(eq=False)
class Put(About):
    """The `origin` of `thing` is at a `place`."""

    origin: Place
    place: Place

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing, self.place.carrier) if self.place.carrier else (self.thing,)

    def target_position(self, state: PrivilegedState) -> Array:
        return self.place.at(state).position

    def touches(self, state: PrivilegedState) -> bool:
        return bool(self.place.parts & state[self.thing].touching)

    def _remaining(self, state: PrivilegedState) -> float:
        return self.origin.at(state).distance(self.place.at(state))


class OnObject(Put):
    def holds(self, state: PrivilegedState) -> bool:
        offset = self.origin.at(state).position - self.place.at(state).position
        return bool(offset[2] >= 0 and norm(offset[:2]) < ON_RADIUS and self.touches(state))


class OnRegion(Put):
    def holds(self, state: PrivilegedState) -> bool:
        site, half = self.place.at(state), self.place.half
        # Upstream turns the offset by the site's rotation, and not by its inverse.
        x, y, z = site.rotation @ (self.origin.at(state).position - site.position)
        within = abs(x) < half[0] and abs(y) < half[1] and half[2] - ON_SINK < z < half[2] + ON_RISE
        return bool(within and (not self.place.carrier or self.touches(state)))


class InRegion(Put):
    def holds(self, state: PrivilegedState) -> bool:
        site = self.place.at(state)
        half, offset = abs(site.rotation @ self.place.half), self.origin.at(state).position - site.position
        return bool((offset < half).all() and (offset > -half - (0, 0, IN_SINK)).all())


@dataclass(eq=False)
class Worked(About):
    """Any of the `parts` is open, or on; or all are shut. `thing` is the first."""

    parts: tuple[Thing, ...]
    mechanism: Mechanism
    opening: bool

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return self.parts

    def target_position(self, state: PrivilegedState) -> None:
        """Return None, since the parts are only opened or shut where they are."""

    def holds(self, state: PrivilegedState) -> bool:
        return any(gap < 0 for gap in self._gaps(state)) if self.opening else all(gap < 0 for gap in self._gaps(state))

    def _gaps(self, state: PrivilegedState) -> list[float]:
        """What is left of each joint's way, in its own unit."""
        sign = 1 if self.mechanism.opens_at > 0 else -1
        travelled = [state[part].opening * part.joint.travel for part in self.parts if part.joint]
        return [
            sign * self.mechanism.opens_at - each if self.opening else each - sign * self.mechanism.shuts_at
            for each in travelled
        ]

    def _remaining(self, state: PrivilegedState) -> float:
        assert self.thing.joint is not None
        return 0.2 * max((min if self.opening else max)(self._gaps(state)), 0.0) / self.thing.joint.travel


def predicate_of(
    statement: Statement, problem: Problem, items: dict[str, Item], model: mujoco.MjModel, bound: list[Bound]
) -> Put | Worked:
    if len(statement.names) == 1:
        item, joints = joints_of(problem, items, model, statement)
        parts = tuple(each.thing for each in bound if each.joint in joints)
        return Worked(parts[0], parts, MECHANISMS[item.entity.kind], statement.predicate in ("open", "turnon"))

    def origin(name: str) -> Place:
        if name not in items:
            problem.refuse(statement.line, f"{name} is no object.")
        whole, *_ = own = [each for each in bound if each.item is items[name]]
        return Place(whole.thing, whole.frame.inverse(), floats((0, 0, 0)), frozenset(each.thing.name for each in own))

    moved, zone = origin(statement.names[0]), problem.zones.get(statement.names[1])
    assert moved.carrier is not None
    if zone is None:
        if statement.predicate == "in":
            problem.refuse(statement.line, f"In takes a region, such as {statement.names[1]}_contain_region.")
        return OnObject(moved.carrier, moved, origin(statement.names[1]))
    if zone.target in items:
        site, target = site_id(problem, model, statement.names[1], statement.line), origin(zone.target)
        weld = model.body(model.body_weldid[model.site_bodyid[site]]).name
        carrier = next((each.thing for each in bound if each.binding.moving == weld), target.carrier)
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        body = data.body(items[zone.target].body)
        pose = (
            target.pose
            @ Pose.of(body.xpos, body.xquat).inverse()
            @ Pose.of(data.site_xpos[site], data.site_xquat[site])
        )
        place = Place(carrier, pose, floats(model.site_size[site]), target.parts)
    elif zone.ranges:
        room, (x0, y0, x1, y1) = room_of(problem), zone.ranges[0]
        centre = floats(((x0 + x1) / 2 + room.origin[0], (y0 + y1) / 2 + room.origin[1], room.zone_height)) - room.base
        place = Place(None, Pose.of(centre), floats(((x1 - x0) / 2, (y1 - y0) / 2, ZONE_HALF_HEIGHT)))
    else:
        problem.refuse(zone.line, "a region of the table needs (:ranges ...).")
    return (OnRegion if statement.predicate == "on" else InRegion)(moved.carrier, moved, place)
