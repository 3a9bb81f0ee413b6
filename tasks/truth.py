"""Reading a scene's true state out of the simulator."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose
from capgym.robots.robot import Robot
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.raycast import VISIBLE_GROUPS
from capgym.tasks.monitor import Spill
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.staging import Binding
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.thing import Thing

PINCHING = 0.3
"""The least cosine between a contact's normal and the way that its finger closes."""


class Truth:
    def __init__(
        self, scene: Scene, bindings: Mapping[str, Binding], physics: Physics, robot: Robot, spill: Spill
    ) -> None:
        model, self._physics, self._robot, self._spill = physics.model, physics, robot, spill
        self._arms = range(len(scene.rig.arms))
        self._things = [
            (each.thing, bindings[name], model.body(bindings[name].body).id, model.body(bindings[name].moving or 0).id)
            for name, each in scene.placements.items()
        ]
        claims: dict[int, str | int] = {model.body(mjcf.part_name(arm, "base")).id: arm for arm in self._arms}
        claims[model.body(TABLE).id] = TABLE
        for thing, _, body, moving in self._things:
            claims.setdefault(body, thing.name)
            claims |= {moving: thing.name} if moving else {}
        self._owners: list[str | int | None] = [None]
        """Of each body: the name of a thing, the number of an arm, or nobody."""
        for body, parent in enumerate(model.body_parentid.tolist()[1:], 1):
            self._owners.append(claims.get(body, self._owners[parent]))
        self._welds: list[int] = model.body_weldid.tolist()
        self._fingers = [
            {model.body(name).id for name in mjcf.finger_joint_names(scene.rig, arm)} for arm in self._arms
        ]
        self._peaks: defaultdict[object, float] = defaultdict(float)

    def watched_state(self) -> PrivilegedState:
        """The state, with the peak forces brought up to date."""
        model, data, force = self._physics.model, self._physics.data, np.empty(6)
        totals: Counter[tuple[int, int]] = Counter()
        for contact, (one, other) in enumerate(self._contacts()):
            mujoco.mj_contactForce(model, data, contact, force)
            totals[one, other] += force[0]
        for pair, total in totals.items():
            for owner in (self._owners[body] for body in pair):
                self._peaks[owner] = max(self._peaks[owner], float(total))
        return self.state()

    def state(self, only: Collection[str] | None = None) -> PrivilegedState:
        """With `only`, of the things of those names, and of no hand."""
        touching: defaultdict[object, set[int]] = defaultdict(set)
        for one, other in self._contacts():
            touching[self._owners[one]].add(other)
            touching[self._owners[other]].add(one)
        things = {
            each[0].name: self._thing_state(*each, touching[each[0].name])
            for each in self._things
            if only is None or each[0].name in only
        }
        hands = tuple(
            HandState(
                Pose.of(arm.pose.position, arm.pose.quaternion),
                arm.gripper.width if arm.gripper else 0.0,
                arm.force.copy(),
            )
            for arm in map(self._robot.state, self._arms if only is None else ())
        )
        return PrivilegedState(self._physics.time, things, hands, self._spill.positions[np.isinf(self._spill.wiped_at)])

    def hits(self, origin: Array, directions: Array) -> tuple[list[str | None], Array]:
        """The thing, or table, that each ray meets first, or None for the robot; and at what multiple of the ray."""
        model, data, count = self._physics.model, self._physics.data, len(directions)
        geoms, distances, rays = np.empty(count, np.int32), np.empty(count), directions.ravel()
        mujoco.mj_multiRay(
            model, data, origin, rays, VISIBLE_GROUPS, True, -1, geoms, distances, None, count, mujoco.mjMAXVAL
        )
        owners = (self._owners[body] for body in np.where(geoms < 0, 0, model.geom_bodyid[geoms]).tolist())
        return [owner if isinstance(owner, str) else None for owner in owners], distances

    def _contacts(self) -> list[list[int]]:
        pairs: list[list[int]] = self._physics.model.geom_bodyid[self._physics.data.contact.geom].tolist()
        return pairs

    def _is_pinched(self, name: str, fingers: set[int]) -> bool:
        """Whether each finger presses on it with its inner side, and does not merely rest on it."""
        model, data, pinching = self._physics.model, self._physics.data, set()
        for (one, other), frame in zip(self._contacts(), data.contact.frame, strict=True):
            for finger, touched, outwards in ((self._welds[one], other, -1), (self._welds[other], one, 1)):
                if finger in fingers and self._owners[touched] == name:
                    opening = data.xaxis[model.body_jntadr[finger]]
                    pinching |= {finger} if outwards * (frame[:3] @ opening) > PINCHING else set()
        return pinching == fingers

    def _pose(self, body: int, frame: Pose | None) -> Pose:
        pose = Pose.of(self._physics.data.xpos[body], self._physics.data.xquat[body])
        return pose @ frame if frame else pose

    def _thing_state(self, thing: Thing, binding: Binding, body: int, moving: int, others: set[int]) -> ThingState:
        model, data, pose = self._physics.model, self._physics.data, self._pose(body, binding.frame)
        motion, opening = np.zeros(6) if thing.fixed else data.qvel[model.body_dofadr[body] :][:6].copy(), 0.0
        if thing.joint:
            opening = binding.sign * float(data.qpos[model.jnt_qposadr[model.body_jntadr[moving]]]) / thing.joint.travel
        owners, welds = {self._owners[other] for other in others}, {self._welds[other] for other in others}
        return ThingState(
            thing=thing,
            pose=pose,
            velocity=motion[:3],
            angular_velocity=data.xmat[body].reshape(3, 3) @ motion[3:],
            opening=opening,
            moving_pose=self._pose(moving, binding.moving_frame) if moving else pose,
            touching=frozenset(owner for owner in owners if isinstance(owner, str)),
            touched_by=frozenset(owner for owner in owners if isinstance(owner, int)),
            held_by=frozenset(
                arm
                for arm, fingers in enumerate(self._fingers)
                if fingers and fingers <= welds and self._is_pinched(thing.name, fingers)
            ),
            peak_force=self._peaks[thing.name],
        )
