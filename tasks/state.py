"""This module defines the true state of a scene, as the simulator has it and no sensor could measure it.

Only tasks, the scripted expert that demonstrates them, and the critic may read it. The critic is a model that predicts
an episode's success. Units are SI, and poses and velocities are in the base frame of the first arm. Arms are numbered
from 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from capgym.errors import TaskError
from capgym.robots.pose import Array, Pose, floats
from capgym.tasks.thing import Thing


@dataclass(frozen=True, eq=False)
class ThingState:
    """This is the true state of one object of the scene at one time.

    Attributes:
        thing: The object's description, with its name, size and shapes.
        pose: The pose of the centre of its bounding box.
        opening: For a fixture such as a drawer, the share of its travel by which its joint is open. Otherwise it is 0.
        moving_pose: The pose of the frame in which its parts, such as its handle, are given. It is `pose`, except that
            in a fixture it moves with the joint.
        touching: The names of the things that it is in contact with, which may include "table".
        touched_by: The arms that are in contact with it.
        held_by: The arms that have it between their fingers.
        peak_force: The most that any one body has pressed on it at any physics step so far, in newtons. It stays 0
            unless the goal is checked at every step, as one with a `Never`, an `InOrder` or a predicate of your own
            is, or the task pushes an object, or it scripts the expert in `expert_turn`. It always stays 0 under a
            success rule that counts the first moment at which the goal holds.
    """

    thing: Thing
    pose: Pose
    velocity: Array
    angular_velocity: Array
    opening: float
    moving_pose: Pose
    touching: frozenset[str]
    touched_by: frozenset[int]
    held_by: frozenset[int]
    peak_force: float

    @property
    def position(self) -> Array:
        """Return the position of the centre of the object's bounding box."""
        return self.pose.position

    @property
    def extent(self) -> Array:
        """Return the sides, along the base frame's axes, of the box that encloses the object's own bounding box."""
        extent: Array = abs(self.pose.rotation) @ self.thing.size
        return extent

    @property
    def bottom(self) -> float:
        """Return the z of the object's lowest point, without what its joint moves. A round shape counts as its box."""
        corners = np.concatenate([shape.corners for shape in self.thing.shapes])
        return float(self.pose.apply(corners)[:, 2].min())

    def part(self, name: str) -> tuple[Pose, Array]:
        """Return the present pose and the size of a named part, such as "handle" or "inside"."""
        part = self.thing.part(name)
        if part is None:
            raise TaskError(f'{self.thing.name} has no part "{name}".')
        return self.moving_pose @ Pose.of(part.position), floats(part.size)


@dataclass(frozen=True, eq=False)
class HandState:
    """This is the true state of one arm's hand.

    Attributes:
        pose: The pose of its tool frame, whose origin is between the fingertips if it has a gripper.
        width: The gap between its fingers, or 0 if it has no gripper.
        force: The force (x, y, z) that the world exerts on it, or zeros if the arm senses no force.
    """

    pose: Pose
    width: float
    force: Array


@dataclass(frozen=True, eq=False)
class PrivilegedState:
    """This is a snapshot of the whole scene, which shares no memory with the simulator.

    Index it with a thing or with its name, as in `state["red cube"].position`.

    Attributes:
        time: The simulated seconds since the episode began.
        things: Each object's state, by the object's name.
        hands: The state of each arm's hand.
        marks: The (x, y) of each mark of a spill that has yet to be wiped off the table.
        table_rise: The z from which heights above the table count. It is 0 unless a robot file, a user's description
            of their own setup, has moved the table.
    """

    time: float
    things: Mapping[str, ThingState]
    hands: tuple[HandState, ...]
    marks: Array
    table_rise: float = 0.0

    def is_fixture_joint(self, thing_state: ThingState) -> bool:
        """Return whether this thing stands for just one joint of a larger fixture, such as one drawer of a cabinet.

        A thing has at most one joint. A fixture that may have several is therefore one thing for its housing, and
        one more for each joint, which has the same fixed shapes as the housing.
        """
        thing = thing_state.thing
        if not thing.joint:
            return False
        return any(not other.thing.joint and other.thing.shapes == thing.shapes for other in self.things.values())

    def bounding_box(self, thing_state: ThingState) -> tuple[Pose, Array]:
        """Return the pose and the size of the bounding box of what a thing's name stands for.

        For one joint of a larger fixture, that is only what moves, such as the drawer without its cabinet.
        """
        joint = thing_state.thing.joint
        if not joint or not self.is_fixture_joint(thing_state):
            return thing_state.pose, floats(thing_state.thing.size)
        corners = np.concatenate([shape.corners for shape in joint.shapes])
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        return thing_state.moving_pose @ Pose.of(centre), np.ptp(corners, axis=0)

    def __getitem__(self, thing: Thing | str) -> ThingState:
        if isinstance(thing, str):
            return self.things[thing]
        return self.things[thing.name]
