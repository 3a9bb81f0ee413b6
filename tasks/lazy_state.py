"""This module computes the true state of a scene from MuJoCo's arrays, each value only when it is read.

Some goals are checked after every physics step, and most of those read one number of one object ("thing"). Computing
the whole state so often would be far too slow. The classes here therefore extend the plain dataclasses of
`capgym.tasks.state`, which describe the fields, and replace those fields with properties. Positions, velocities and
forces are in the base frame of the first arm.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property

import mujoco
import numpy as np

from capgym.robots.pose import Array, Pose, floats, to_matrix
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.body_index import WORLD_BODY, BodyIndex, Owner, ThingBodies
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.thing import Thing

MIN_PINCH_COSINE = 0.3
"""A finger pinches a thing if the cosine between its opening direction and the thing's push on it is more than this."""

_THING_STATE_FIELDS = [field.name for field in fields(ThingState)]


class LazyState(PrivilegedState):
    """This is the scene's state at one physics step.

    It copies the arrays that it may need, under their MuJoCo names, so it stays valid after the simulator has moved on.
    It shares `peak_forces` and `marks`, so the caller must never change those in place.

    Args:
        index: The tables that give each body's owner, which is a thing or the table (by name), an arm (by number) or
            None.
        peak_forces: The most that any one body has pressed on each owner so far, in newtons.
        marks: The (x, y) of each mark of a spill that has yet to be wiped off the table.
    """

    # A frozen dataclass checks every assignment, and those checks would take as long as a physics step.
    # Type checkers still take the inherited fields for read-only, so those are set through `object.__setattr__`.
    __setattr__ = object.__setattr__

    def __init__(
        self,
        time: float,
        index: BodyIndex,
        data: mujoco.MjData,
        robot: SimRobot,
        peak_forces: Mapping[Owner, float],
        marks: Array,
    ) -> None:
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "marks", marks)
        # This is the z from which heights above the table count.
        object.__setattr__(self, "table_rise", robot.rig.table_rise)
        self.index = index
        self.peak_forces = peak_forces

        self.qpos = data.qpos.copy()
        self.qvel = data.qvel.copy()
        self.xpos = data.xpos.copy()
        self.xquat = data.xquat.copy()
        self.xaxis = data.xaxis.copy()
        contacts = data.contact
        self.contact_geoms = contacts.geom.copy()
        self.contact_frames = contacts.frame.copy()

        self._robot = robot
        self._arm_joints = robot.servos.joints()
        self._hand_forces = [robot.servos.force(arm) for arm in range(len(robot.grippers))]
        self._gripper_widths = [gripper.width if gripper else 0.0 for gripper in robot.grippers]

    def __getitem__(self, thing: Thing | str) -> ThingState:
        name = thing if isinstance(thing, str) else thing.name
        return _LazyThingState(self, self.index.things[name])

    @cached_property
    def things(self) -> Mapping[str, ThingState]:
        """Return every thing's state, by the thing's name."""
        return {name: self[name] for name in self.index.things}

    @cached_property
    def hands(self) -> tuple[HandState, ...]:
        """Return the state of each arm's hand, whose pose is found by forward kinematics."""
        hands = []
        for arm, mount in enumerate(self._robot.rig.arms):
            pose = self._robot.kinematics.pose(arm, floats(self._arm_joints))
            force = floats(self._hand_forces[arm]) if mount.senses_force else np.zeros(3)
            hands.append(HandState(Pose.of(pose.position, pose.quaternion), self._gripper_widths[arm], force))
        return tuple(hands)

    @cached_property
    def contact_bodies(self) -> list[list[int]]:
        """Return the ids of the two bodies of each contact."""
        pairs: list[list[int]] = self.index.model.geom_bodyid[self.contact_geoms].tolist()
        return pairs

    @cached_property
    def touched_bodies(self) -> Mapping[Owner, set[int]]:
        """Return, for each thing or arm, the ids of the bodies that it is in contact with."""
        touched: defaultdict[Owner, set[int]] = defaultdict(set)
        for first_body, second_body in self.contact_bodies:
            touched[self.index.owners[first_body]].add(second_body)
            touched[self.index.owners[second_body]].add(first_body)
        return touched

    def evaluated(self) -> PrivilegedState:
        """Return the state as plain values."""
        things = {name: _LazyThingState(self, bodies).evaluated() for name, bodies in self.index.things.items()}
        return PrivilegedState(self.time, things, self.hands, self.marks, self.table_rise)


class _LazyThingState(ThingState):
    """This computes the fields of one thing's `ThingState` from the arrays that a `LazyState` has copied.

    `bodies.root` is the id of its body, and `bodies.moving` that of the body with its joint, such as a drawer, or
    `WORLD_BODY` if it has no joint. In `bodies.binding`, `frame` and `moving_frame` give the thing's frame in those two
    bodies, and `sign` is -1 if the joint's position falls as it opens, and otherwise 1.
    """

    __setattr__ = object.__setattr__

    def __init__(self, state: LazyState, bodies: ThingBodies) -> None:
        object.__setattr__(self, "thing", bodies.thing)
        self._state = state
        self._bodies = bodies

    @cached_property
    def pose(self) -> Pose:
        return self._pose_of(self._bodies.root, self._bodies.binding.frame)

    @cached_property
    def moving_pose(self) -> Pose:
        if self._bodies.moving == WORLD_BODY:
            return self.pose
        return self._pose_of(self._bodies.moving, self._bodies.binding.moving_frame)

    @property
    def velocity(self) -> Array:
        return self._twist()[:3]

    @property
    def angular_velocity(self) -> Array:
        # MuJoCo gives a free body's angular velocity in the frame of that body.
        body_rotation = to_matrix(self._state.xquat[self._bodies.root])
        angular_velocity: Array = body_rotation @ self._twist()[3:]
        return angular_velocity

    @property
    def opening(self) -> float:
        if self.thing.joint is None:
            return 0.0
        joint_position = float(self._state.qpos[self._bodies.joint_address])
        return self._bodies.binding.sign * joint_position / self.thing.joint.travel

    @property
    def touching(self) -> frozenset[str]:
        return frozenset(owner for owner in self._touched_owners() if isinstance(owner, str))

    @property
    def touched_by(self) -> frozenset[int]:
        return frozenset(owner for owner in self._touched_owners() if isinstance(owner, int))

    @cached_property
    def held_by(self) -> frozenset[int]:
        index = self._state.index
        # A weld root is the topmost body that a body is rigidly attached to, as a finger is for its pad.
        touched_links = {index.weld_roots[body] for body in self._state.touched_bodies[self.thing.name]}
        holding_arms = []
        for arm, fingers in enumerate(index.fingers):
            if fingers and fingers <= touched_links and self._is_pinched(fingers):
                holding_arms.append(arm)
        return frozenset(holding_arms)

    @property
    def peak_force(self) -> float:
        return self._state.peak_forces.get(self.thing.name, 0.0)

    def evaluated(self) -> ThingState:
        """Compute every field, and return them as plain values."""
        return ThingState(*(getattr(self, name) for name in _THING_STATE_FIELDS))

    def _pose_of(self, body: int, frame_in_body: Pose | None) -> Pose:
        """Return the pose of a frame that is fixed to a body. None stands for the frame of the body itself."""
        if frame_in_body is None:
            return Pose.of(self._state.xpos[body], self._state.xquat[body])
        # The product has arrays of its own, so the body's need no copy.
        return Pose(self._state.xpos[body], self._state.xquat[body]) @ frame_in_body

    def _twist(self) -> Array:
        """Return the linear velocity of the root body's origin and then its angular one, or zeros if it is fixed."""
        if self.thing.fixed:
            return np.zeros(6)
        first_dof = self._state.index.model.body_dofadr[self._bodies.root]
        twist: Array = self._state.qvel[first_dof : first_dof + 6].copy()
        return twist

    def _touched_owners(self) -> list[Owner]:
        """Return the owner of each body that the thing is in contact with."""
        return [self._state.index.owners[body] for body in self._state.touched_bodies[self.thing.name]]

    def _is_pinched(self, fingers: set[int]) -> bool:
        """Return whether each finger presses on the thing with its inner side, and does not merely rest on it."""
        state = self._state
        index = state.index
        pinching_fingers = set()
        for (first_body, second_body), frame in zip(state.contact_bodies, state.contact_frames, strict=True):
            # The finger may be either body. A contact's normal points from the first to the second, so `sign` makes it
            # point from the thing to the finger.
            for finger_body, other_body, sign in ((first_body, second_body, -1), (second_body, first_body, 1)):
                finger = index.weld_roots[finger_body]
                if finger in fingers and index.owners[other_body] == self.thing.name:
                    normal = frame[:3]
                    # A finger is taken to slide, on a joint whose axis points the way that it opens.
                    opening_direction = state.xaxis[index.model.body_jntadr[finger]]
                    if sign * (normal @ opening_direction) > MIN_PINCH_COSINE:
                        pinching_fingers.add(finger)
        return pinching_fingers == fingers


LAZY_TYPES = (LazyState, _LazyThingState)
"""The objects of these classes compute their values on demand, and their `evaluated` gives them all."""
