"""Reading a scene's true state out of the simulator."""

from collections import Counter, defaultdict

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose
from capgym.robots.robot import Robot
from capgym.robots.sim.physics import Physics
from capgym.tasks.compiling import body_name
from capgym.tasks.monitor import Spill
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.state import HandState, PrivilegedState, ThingState

PINCHING = 0.3
"""The least cosine between a contact's normal and the way that its finger closes."""


class Truth:
    def __init__(self, scene: Scene, physics: Physics, robot: Robot, spill: Spill) -> None:
        model, self._physics, self._robot, self._spill = physics.model, physics, robot, spill
        self._things = {model.body(body_name(p.thing)).id: p.thing for p in scene.placements.values()}
        self._names = {body: thing.name for body, thing in self._things.items()} | {model.body(TABLE).id: TABLE}
        self._arms = {model.body(mjcf.part_name(arm, "base")).id: arm for arm in range(len(scene.rig.arms))}
        self._fingers = [
            {model.body(name).id for name in mjcf.finger_joint_names(scene.rig, arm)} for arm in self._arms.values()
        ]
        self._roots: list[int] = model.body_rootid.tolist()
        self._peaks: defaultdict[int, float] = defaultdict(float)

    def watched_state(self) -> PrivilegedState:
        """The state, with the peak forces brought up to date."""
        model, data, force = self._physics.model, self._physics.data, np.empty(6)
        totals: Counter[tuple[int, int]] = Counter()
        for contact, (one, other) in enumerate(model.geom_bodyid[data.contact.geom].tolist()):
            mujoco.mj_contactForce(model, data, contact, force)
            totals[one, other] += force[0]
        for pair, total in totals.items():
            for root in (self._roots[body] for body in pair):
                self._peaks[root] = max(self._peaks[root], float(total))
        return self.state()

    def state(self) -> PrivilegedState:
        model, data = self._physics.model, self._physics.data
        touching: defaultdict[int, set[int]] = defaultdict(set)
        for one, other in model.geom_bodyid[data.contact.geom].tolist():
            touching[self._roots[one]].add(other)
            touching[self._roots[other]].add(one)
        things = {thing.name: self._thing_state(body, touching[body]) for body, thing in self._things.items()}
        hands = tuple(
            HandState(
                Pose.of(arm.pose.position, arm.pose.quaternion),
                arm.gripper.width if arm.gripper else 0.0,
                arm.force.copy(),
            )
            for arm in map(self._robot.state, self._arms.values())
        )
        return PrivilegedState(self._physics.time, things, hands, self._spill.positions[np.isinf(self._spill.wiped_at)])

    def seen_at(self, origin: Array, directions: Array) -> list[str | None]:
        """The thing that each ray meets first, or None where that is the robot or the room."""
        model, count = self._physics.model, len(directions)
        geoms, distances = np.empty(count, np.int32), np.empty(count)
        mujoco.mj_multiRay(
            model,
            self._physics.data,
            origin,
            directions.ravel(),
            None,
            True,
            -1,
            geoms,
            distances,
            None,
            count,
            mujoco.mjMAXVAL,
        )
        roots = np.where(geoms < 0, -1, model.body_rootid[model.geom_bodyid[geoms]])
        return [self._things[root].name if root in self._things else None for root in roots.tolist()]

    def _is_pinched(self, body: int, fingers: set[int]) -> bool:
        """Whether each finger presses on it with its inner side, and does not merely rest on it."""
        model, data, pinching = self._physics.model, self._physics.data, set()
        for pair, frame in zip(model.geom_bodyid[data.contact.geom].tolist(), data.contact.frame, strict=True):
            for finger, other, outwards in ((*pair, -1), (*pair[::-1], 1)):
                if finger in fingers and self._roots[other] == body:
                    opening = data.xaxis[model.body_jntadr[finger]]
                    pinching |= {finger} if outwards * (frame[:3] @ opening) > PINCHING else set()
        return pinching == fingers

    def _thing_state(self, body: int, others: set[int]) -> ThingState:
        model, data, thing = self._physics.model, self._physics.data, self._things[body]
        pose, motion = Pose.of(data.xpos[body], data.xquat[body]), np.zeros(6)
        if not thing.fixed:
            motion = data.qvel[model.body_dofadr[body] :][:6].copy()
        # A fixture's moving body comes straight after it.
        opening = (
            float(data.qpos[model.jnt_qposadr[model.body_jntadr[body + 1]]]) / thing.joint.travel
            if thing.joint
            else 0.0
        )
        roots = {self._roots[other] for other in others}
        return ThingState(
            thing=thing,
            pose=pose,
            velocity=motion[:3],
            angular_velocity=pose.rotation @ motion[3:],
            opening=opening,
            moving_pose=Pose.of(data.xpos[body + 1], data.xquat[body + 1]) if thing.joint else pose,
            touching=frozenset(self._names[root] for root in roots if root in self._names),
            touched_by=frozenset(self._arms[root] for root in roots if root in self._arms),
            held_by=frozenset(
                arm
                for arm, fingers in enumerate(self._fingers)
                if fingers and fingers <= others and self._is_pinched(body, fingers)
            ),
            peak_force=self._peaks[body],
        )
