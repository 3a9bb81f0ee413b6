"""This module defines LIBERO's success predicates, exactly as the authors' code ("upstream") judges them.

They look only at the origins of bodies and sites, at contacts and at joint positions. Unlike capgym's own predicates,
they do not ask that an object be released or at rest. Lengths are in metres. Poses in the scene are in the frame of the
arm's base, which has the same axes as upstream's world frame, with z up.

Each is a statement of BDDL, the language in which LIBERO describes a task. A region is a named box on the table or on
an object. A `Thing` is an object, or one moving part of it. A predicate's `_remaining_distance` is roughly how far the
hand has yet to move the thing, from which an episode's progress is computed.
"""

from dataclasses import dataclass

from capgym.robots.pose import Array, Pose, norm
from capgym.tasks.state import PrivilegedState
from capgym.tasks.suites.libero.object_kinds import Mechanism
from capgym.tasks.thing import Thing
from capgym.tasks.thing_predicate import ThingPredicate

# The class names of the predicates (OnObject, OnRegion, InRegion and Worked) are stored in every episode's record, in
# states.json, so they must not be renamed.

ON_OBJECT_RADIUS = 0.03
"""An object is on another only if their origins are nearer than this, seen from above."""
ON_REGION_MAX_DEPTH = 0.005
"""An object is on a region while its origin is less than this far below the region's top."""
ON_REGION_MAX_HEIGHT = 0.1
"""An object is on a region while its origin is less than this far above the region's top."""
IN_REGION_MAX_DEPTH = 0.01
"""An object is in a region while its origin is less than this far below the region's box."""
HAND_TRAVEL_PER_STROKE = 0.2
"""The hand moves roughly this far to take a drawer, a door or a knob through its whole range."""


@dataclass(frozen=True, eq=False)
class Place:
    """This is a box, or just a frame, that either moves with an object or is fixed to the table.

    Attributes:
        carrier: The object, or the moving part of one, that it moves with. It is None for a place on the table.
        pose: Its pose in the carrier's frame, or in the frame of the arm's base if it has no carrier.
        half: Half of each side of the box. They are zero for the origin of an object.
        parts: The names of the carrier's whole object and of all that object's moving parts.
    """

    carrier: Thing | None
    pose: Pose
    half: Array
    parts: frozenset[str] = frozenset()

    def at(self, state: PrivilegedState) -> Pose:
        """Return its pose in the frame of the arm's base, in a given state of the scene."""
        if self.carrier:
            # `moving_pose` is the carrier's pose, which for a drawer, a door or a knob follows its joint.
            return state[self.carrier].moving_pose @ self.pose
        return self.pose


@dataclass(eq=False)
class Put(ThingPredicate):
    """This is the base of the predicates that ask for an object, `thing`, to be at some place.

    Attributes:
        origin: The origin of the object's MuJoCo body, by which upstream judges where the object is.
        place: Where that origin has to be.
    """

    origin: Place
    place: Place

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the object, and then what it has to be on or in, unless that is the table."""
        if self.place.carrier:
            return (self.thing, self.place.carrier)
        return (self.thing,)

    def target_position(self, state: PrivilegedState) -> Array:
        """Return where the object has to go."""
        return self.place.at(state).position

    def touches(self, state: PrivilegedState) -> bool:
        """Return whether the object touches any part of the object that the place is on."""
        return bool(self.place.parts & state[self.thing].touching)

    def _remaining_distance(self, state: PrivilegedState) -> float:
        return self.origin.at(state).distance(self.place.at(state))


class OnObject(Put):
    """This is BDDL's `On` with another object as its place."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the two touch, with the upper one's origin no lower than the other's and nearly over it."""
        offset = self.origin.at(state).position - self.place.at(state).position
        return bool(offset[2] >= 0 and norm(offset[:2]) < ON_OBJECT_RADIUS and self.touches(state))

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return how far the two origins are from being near enough, seen from above."""
        offset = self.origin.at(state).position - self.place.at(state).position
        return norm(offset[:2]) - ON_OBJECT_RADIUS


class OnRegion(Put):
    """This is BDDL's `On` with a region as its place."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the object's origin is just over the region.

        If the region is on another object rather than on the table, the two objects must also touch.
        """
        region_pose = self.place.at(state)
        half_x, half_y, top = self.place.half
        # Upstream turns the offset by the region's rotation, and not by its inverse.
        x, y, z = region_pose.rotation @ (self.origin.at(state).position - region_pose.position)
        is_over_region = abs(x) < half_x and abs(y) < half_y
        is_at_height = top - ON_REGION_MAX_DEPTH < z < top + ON_REGION_MAX_HEIGHT
        if not (is_over_region and is_at_height):
            return False
        return not self.place.carrier or self.touches(state)

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return how far the object's origin is outside a sphere round the region that holds all that would count."""
        return self._remaining_distance(state) - norm(self.place.half) - ON_REGION_MAX_HEIGHT


class InRegion(Put):
    """This is BDDL's `In`, whose place is always a region."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the object's origin is inside the region's box, or just below it."""
        region_pose = self.place.at(state)
        # Upstream tests against a box along the world's axes, whose corner is the region's own corner, turned.
        upper_corner = abs(region_pose.rotation @ self.place.half)
        lower_corner = -upper_corner - (0, 0, IN_REGION_MAX_DEPTH)
        offset = self.origin.at(state).position - region_pose.position
        return bool((offset < upper_corner).all() and (offset > lower_corner).all())

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return how far the object's origin is outside a sphere round the region that holds all that would count."""
        return self._remaining_distance(state) - norm(self.place.half) - IN_REGION_MAX_DEPTH


@dataclass(eq=False)
class Worked(ThingPredicate):
    """This is BDDL's `Open`, `Close`, `TurnOn` or `TurnOff`: a drawer, a door or a knob has been operated.

    Attributes:
        parts: The moving parts that it is about. `thing` is the first of them.
        mechanism: The joint positions at which those parts count as open and as shut.
        opening: True if any one of the parts has to be open, or on. False if all of them have to be shut, or off.
    """

    parts: tuple[Thing, ...]
    mechanism: Mechanism
    opening: bool

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the moving parts."""
        return self.parts

    def target_position(self, state: PrivilegedState) -> None:
        """Return None, since the parts are only opened or shut where they are."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether any part is open, or whether all are shut, whichever is asked for."""
        are_past_threshold = [travel < 0 for travel in self._remaining_travels(state)]
        if self.opening:
            return any(are_past_threshold)
        return all(are_past_threshold)

    def _remaining_travels(self, state: PrivilegedState) -> list[float]:
        """Return how far each joint has yet to move, in metres or radians. It is negative once past the threshold."""
        # A joint is shut at about 0, so the sign of `opens_at` is the direction in which it opens. A part's `opening`
        # is a share of `travel`, the distance from 0 to fully open, so their product is the joint's position counted in
        # that direction. The thresholds have the joint's own sign, and `opening_sign` makes them count the same way.
        opening_sign = 1 if self.mechanism.opens_at > 0 else -1
        openings = [state[part].opening * part.joint.travel for part in self.parts if part.joint]
        if self.opening:
            return [opening_sign * self.mechanism.opens_at - opening for opening in openings]
        return [opening - opening_sign * self.mechanism.shuts_at for opening in openings]

    def _remaining_distance(self, state: PrivilegedState) -> float:
        assert self.thing.joint is not None
        travels = self._remaining_travels(state)
        deciding_travel = min(travels) if self.opening else max(travels)
        return HAND_TRAVEL_PER_STROKE * max(deciding_travel, 0.0) / self.thing.joint.travel
