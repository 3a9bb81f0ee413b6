"""The true state at one physics step, which works out each value only when it is read.

Rules are checked after every physics step, and most of them read one number of one thing.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose, floats, to_matrix
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.thing import Thing

PINCHING = 0.3
"""The least cosine between a contact's normal and the way that its finger closes."""


@dataclass(frozen=True)
class _Bodies:
    """The MuJoCo bodies of one thing."""

    thing: Thing
    binding: Binding
    root: int
    moving: int
    """The body with a fixture's joint, or 0."""
    joint_address: int
    """Where that joint's position is in `qpos`."""


class BodyIndex:
    """Which of a model's bodies make up each thing and each arm."""

    def __init__(self, scene: Scene, bindings: Mapping[str, Binding], model: mujoco.MjModel) -> None:
        self.model = model
        self.things: dict[str, _Bodies] = {}
        arms = range(len(scene.rig.arms))
        claims: dict[int, str | int] = {model.body(mjcf.part_name(arm, "base")).id: arm for arm in arms}
        claims[model.body(TABLE).id] = TABLE
        for name, placement in scene.placements.items():
            binding = bindings[name]
            root, moving = model.body(binding.body).id, model.body(binding.moving or 0).id
            address = int(model.jnt_qposadr[model.body_jntadr[moving]]) if moving else 0
            self.things[name] = _Bodies(placement.thing, binding, root, moving, address)
            claims.setdefault(root, name)
            if moving:
                claims[moving] = name
        self.owners: list[str | int | None] = [None]
        """Of each body: the name of a thing, the number of an arm, or nobody."""
        for body, parent in enumerate(model.body_parentid.tolist()[1:], 1):
            self.owners.append(claims.get(body, self.owners[parent]))
        self.welds: list[int] = model.body_weldid.tolist()
        self.fingers = [{model.body(name).id for name in mjcf.finger_joint_names(scene.rig, arm)} for arm in arms]


class LazyState(PrivilegedState):
    """It copies the arrays that it may need, so it stays true after the simulator has moved on."""

    # A frozen dataclass's own check of each assignment would take as long as a physics step.
    __setattr__ = object.__setattr__

    def __init__(
        self,
        time: float,
        index: BodyIndex,
        data: mujoco.MjData,
        robot: SimRobot,
        peaks: Mapping[object, float],
        marks: Array,
    ) -> None:
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "marks", marks)
        object.__setattr__(self, "table_rise", robot.rig.table_rise)
        self.index, self.peaks = index, peaks
        self.qpos, self.qvel = data.qpos.copy(), data.qvel.copy()
        self.xpos, self.xquat, self.xaxis = data.xpos.copy(), data.xquat.copy(), data.xaxis.copy()
        contacts = data.contact
        self.contact_geoms, self.contact_frames = contacts.geom.copy(), contacts.frame.copy()
        self._robot, self._joints = robot, robot.servos.joints()
        self._forces = [robot.servos.force(arm) for arm in range(len(robot.grippers))]
        self._widths = [gripper.width if gripper else 0.0 for gripper in robot.grippers]

    def __getitem__(self, thing: Thing | str) -> ThingState:
        return _ThingSnapshot(self, self.index.things[thing if isinstance(thing, str) else thing.name])

    @cached_property
    def things(self) -> Mapping[str, ThingState]:
        return {name: _worked_out(self[name]) for name in self.index.things}

    @cached_property
    def hands(self) -> tuple[HandState, ...]:
        hands = []
        for arm, mount in enumerate(self._robot.rig.arms):
            pose = self._robot.kinematics.pose(arm, floats(self._joints))
            force = floats(self._forces[arm]) if mount.senses_force else np.zeros(3)
            hands.append(HandState(Pose.of(pose.position, pose.quaternion), self._widths[arm], force))
        return tuple(hands)

    @cached_property
    def contacts(self) -> list[list[int]]:
        """The two bodies of each contact."""
        pairs: list[list[int]] = self.index.model.geom_bodyid[self.contact_geoms].tolist()
        return pairs

    @cached_property
    def neighbors(self) -> Mapping[object, set[int]]:
        """For each owner, the bodies that it is in contact with."""
        neighbors: defaultdict[object, set[int]] = defaultdict(set)
        for one, other in self.contacts:
            neighbors[self.index.owners[one]].add(other)
            neighbors[self.index.owners[other]].add(one)
        return neighbors

    def worked_out(self, only: Collection[str] | None = None) -> PrivilegedState:
        """As plain values. With `only`, of the things of those names, and of no hand."""
        if only is None:
            return PrivilegedState(self.time, self.things, self.hands, self.marks, self.table_rise)
        things = {name: _worked_out(self[name]) for name in self.index.things if name in only}
        return PrivilegedState(self.time, things, (), self.marks, self.table_rise)


class _ThingSnapshot(ThingState):
    __setattr__ = object.__setattr__

    def __init__(self, scene: LazyState, bodies: _Bodies) -> None:
        object.__setattr__(self, "thing", bodies.thing)
        self._scene, self._bodies = scene, bodies

    @cached_property
    def pose(self) -> Pose:
        return self._pose_of(self._bodies.root, self._bodies.binding.frame)

    @cached_property
    def moving_pose(self) -> Pose:
        if not self._bodies.moving:
            return self.pose
        return self._pose_of(self._bodies.moving, self._bodies.binding.moving_frame)

    @property
    def velocity(self) -> Array:
        return self._twist()[:3]

    @property
    def angular_velocity(self) -> Array:
        # MuJoCo gives a free body's in the body's own frame.
        spin: Array = to_matrix(self._scene.xquat[self._bodies.root]) @ self._twist()[3:]
        return spin

    @property
    def opening(self) -> float:
        if self.thing.joint is None:
            return 0.0
        position = float(self._scene.qpos[self._bodies.joint_address])
        return self._bodies.binding.sign * position / self.thing.joint.travel

    @property
    def touching(self) -> frozenset[str]:
        return frozenset(owner for owner in self._touched_owners() if isinstance(owner, str))

    @property
    def touched_by(self) -> frozenset[int]:
        return frozenset(owner for owner in self._touched_owners() if isinstance(owner, int))

    @cached_property
    def held_by(self) -> frozenset[int]:
        index = self._scene.index
        welds = {index.welds[body] for body in self._scene.neighbors[self.thing.name]}
        return frozenset(
            arm
            for arm, fingers in enumerate(index.fingers)
            if fingers and fingers <= welds and self._is_pinched(fingers)
        )

    @property
    def peak_force(self) -> float:
        return self._scene.peaks.get(self.thing.name, 0.0)

    def _pose_of(self, body: int, frame: Pose | None) -> Pose:
        pose = Pose.of(self._scene.xpos[body], self._scene.xquat[body])
        return pose @ frame if frame else pose

    def _twist(self) -> Array:
        if self.thing.fixed:
            return np.zeros(6)
        first = self._scene.index.model.body_dofadr[self._bodies.root]
        twist: Array = self._scene.qvel[first : first + 6].copy()
        return twist

    def _touched_owners(self) -> list[str | int | None]:
        return [self._scene.index.owners[body] for body in self._scene.neighbors[self.thing.name]]

    def _is_pinched(self, fingers: set[int]) -> bool:
        """Whether each finger presses on it with its inner side, and does not merely rest on it."""
        scene, index, pinching = self._scene, self._scene.index, set()
        for (one, other), frame in zip(scene.contacts, scene.contact_frames, strict=True):
            for finger, touched, outwards in ((index.welds[one], other, -1), (index.welds[other], one, 1)):
                if finger in fingers and index.owners[touched] == self.thing.name:
                    opening = scene.xaxis[index.model.body_jntadr[finger]]
                    if outwards * (frame[:3] @ opening) > PINCHING:
                        pinching.add(finger)
        return pinching == fingers


_FIELDS = [field.name for field in fields(ThingState)]


def _worked_out(true: ThingState) -> ThingState:
    return ThingState(*(getattr(true, name) for name in _FIELDS))
