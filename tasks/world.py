"""One episode's simulation: the robot for the policy's side, and the truth for the task's."""

import copy
import hashlib
from collections import defaultdict
from functools import cached_property

import mujoco
import numpy as np

from capgym.errors import TaskError
from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose, about_z
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.physics import WATCH_TICKS, Physics
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.compiling import body_name, compile_scene
from capgym.tasks.goals import UNMET_PROGRESS, Goal
from capgym.tasks.loading import blame
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.task import Task

REST_SPEED = 0.003
REST_SPIN = 0.05
"""m/s and rad/s under which an object is at rest."""
MAX_SETTLING = 3.0
"""Seconds that a scene gets to come to rest."""
START_PENETRATION = 0.001


class World:
    def __init__(self, task: Task, seed: int, cameras: CameraSettings, time_limit: float) -> None:
        # A copy, so that what `build` stores on the task cannot reach a later episode.
        task, rng = copy.copy(task), np.random.default_rng(seed)
        self._task = task
        self.scene = Scene(task.rig, rng)
        with blame(task):
            self.goal = task.build(self.scene, rng)
        self.instruction = task.instruction
        name = type(task).__name__
        if not isinstance(self.goal, Goal):
            raise TaskError(f"{name}.build must return a goal, such as On(a, b); it returned {self.goal!r}.")
        if not isinstance(self.instruction, str) or not self.instruction.strip():
            raise TaskError(f"{name} has no instruction. Set `instruction` on the class or in `build`.")

        self.physics = Physics(compile_scene(self.scene))
        self._place_things()
        self.robot = SimRobot(self.physics, task.rig, cameras)
        self._refuse_overlaps()
        self._settled_at = -1
        self.at_rest = False
        self.settle()
        self.physics.start_clock(time_limit)
        self._settled_at = 0
        self.start = self.state()
        with blame(task, missing="its goal names an object that was never added to the scene"):
            self.goal.progress(self.start, self.start)
        qpos = self.physics.data.qpos
        samples = self._samples = [qpos.astype(np.float32)]
        self.physics.watchers.append(lambda: samples.append(qpos.astype(np.float32)))

    def motion(self) -> Array:
        """Every joint position of the scene so far, one row each 50 simulated milliseconds."""
        return np.array(self._samples)

    def settle(self) -> None:
        """Let time pass until the objects are still, which one instant cannot show: they may start to fall."""
        physics = self.physics
        if self._settled_at == physics.ticks and self.at_rest:
            return
        deadline, still = physics.time + MAX_SETTLING, 0
        while still < WATCH_TICKS and physics.time < deadline:
            physics.tick()
            still = still + 1 if self._is_still() else 0
        self._settled_at, self.at_rest = physics.ticks, still >= WATCH_TICKS

    def state(self) -> PrivilegedState:
        model, data = self.physics.model, self.physics.data
        touching: defaultdict[int, set[int]] = defaultdict(set)
        for one, other in model.geom_bodyid[data.contact.geom].tolist():
            touching[one].add(other)
            touching[other].add(one)

        arms, (names, bases, fingers) = range(len(self.scene.rig.arms)), self._parts
        things = {}
        for name, body in self._bodies.items():
            joint, others = data.joint(model.body_jntadr[body]), touching[body]
            pose = Pose.of(joint.qpos[:3], joint.qpos[3:])
            roots = {model.body_rootid[other] for other in others}
            things[name] = ThingState(
                thing=self.scene.placements[name].thing,
                pose=pose,
                velocity=joint.qvel[:3].copy(),
                angular_velocity=pose.rotation @ joint.qvel[3:],
                touching=frozenset(names[other] for other in others if other in names),
                touched_by=frozenset(bases[root] for root in roots if root in bases),
                held_by=frozenset(arm for arm in arms if fingers[arm] and fingers[arm] <= others),
            )
        sensed = [self.robot.state(arm) for arm in arms]
        hands = tuple(
            HandState(Pose.of(arm.pose.position, arm.pose.quaternion), arm.gripper.width if arm.gripper else 0.0)
            for arm in sensed
        )
        return PrivilegedState(self.physics.time, things, hands)

    def judge(self) -> tuple[bool, float]:
        """Whether the goal holds with the scene at rest, and the progress towards it. Call `settle` first."""
        state = self.state()
        with blame(self._task):
            success = self.at_rest and bool(self.goal.holds(state))
            return success, 1.0 if success else min(float(self.goal.progress(state, self.start)), UNMET_PROGRESS)

    def seen_at(self, origin: Array, directions: Array) -> list[str | None]:
        """The thing that each ray meets first, or None where that is the robot or the room."""
        model, count = self.physics.model, len(directions)
        geoms, distances = np.empty(count, np.int32), np.empty(count)
        mujoco.mj_multiRay(
            model,
            self.physics.data,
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
        names = {body: name for name, body in self._bodies.items()}
        return [names.get(body) for body in np.where(geoms < 0, -1, model.geom_bodyid[geoms]).tolist()]

    def digest(self) -> str:
        """Equal only for states that are equal bit for bit."""
        model, kind = self.physics.model, mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(model, kind))
        mujoco.mj_getState(model, self.physics.data, state, kind)
        return hashlib.sha256(state.tobytes()).hexdigest()[:32]

    @cached_property
    def _parts(self) -> tuple[dict[int, str], dict[int, int], list[set[int]]]:
        """By body id: the names of things and the table, the arm of each base, and each arm's fingers."""
        model, rig = self.physics.model, self.scene.rig
        names = {body: name for name, body in self._bodies.items()} | {model.body(TABLE).id: TABLE}
        bases = {model.body(mjcf.part_name(arm, "base")).id: arm for arm in range(len(rig.arms))}
        return (
            names,
            bases,
            [{model.body(name).id for name in mjcf.finger_joint_names(rig, arm)} for arm in bases.values()],
        )

    def _place_things(self) -> None:
        model, data = self.physics.model, self.physics.data
        self._bodies = {name: model.body(body_name(p.thing)).id for name, p in self.scene.placements.items()}
        self._rest_speeds = np.full(model.nv, np.inf)
        for name, placement in self.scene.placements.items():
            body = self._bodies[name]
            data.joint(model.body_jntadr[body]).qpos = (*placement.position, *about_z(placement.yaw))
            first = model.body_dofadr[body]
            self._rest_speeds[first : first + 6] = (REST_SPEED,) * 3 + (REST_SPIN,) * 3

    def _refuse_overlaps(self) -> None:
        model, contacts = self.physics.model, self.physics.data.contact
        if len(contacts) and contacts.dist.min() < -START_PENETRATION:
            bodies = model.geom_bodyid[contacts.geom[contacts.dist.argmin()]]
            one, other = (model.body(body).name.removeprefix("thing/") for body in bodies)
            raise TaskError(f'"{one}" and "{other}" overlap by {-contacts.dist.min() * 1000:.0f} mm at the start.')

    def _is_still(self) -> bool:
        return bool((abs(self.physics.data.qvel) < self._rest_speeds).all())
