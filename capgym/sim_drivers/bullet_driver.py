"""The driver `pybullet`: the same scene in a second physics engine.

PyBullet moves everything. MuJoCo is told where it all is, only to draw the pictures and to judge the goal.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.hardware import GripperState, Reading, RobotFile
from capgym.hardware.drivers.fingers import EMPTY_WIDTH
from capgym.hardware.plugins import vendor_library
from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose
from capgym.robots.robot import CONTROL_PERIOD
from capgym.sim_drivers.staged import StagedDriver
from capgym.sim_drivers.urdf import write_urdf
from capgym.tasks.loader import TaskLike

SUBSTEPS = 5
SOLVER_ITERATIONS = 60
CONTACT_STIFFNESS, CONTACT_DAMPING = 30000.0, 300.0
"""N/m and N·s/m of the hand and the fingers. They stand for the flex of the whole arm."""
TOUCHING = 0.0003
"""Metres. What rests on something in PyBullet may float by this much."""
FINGERS_STILL, STILL_TICKS = 0.002, 5


@dataclass
class _Fingers:
    links: list[tuple[int, int]]
    speed: float
    goal: float
    still_ticks: int = STILL_TICKS


class BulletDriver(StagedDriver):
    packages = ("pybullet", "mujoco")

    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        self._library = library = vendor_library("pybullet", "pybullet")
        super().__init__(file, task)
        if self.world.scene.compiled:
            raise InputError(
                "The pybullet driver cannot build a scene with its own model, such as LIBERO's. Use the driver sim."
            )
        self._model, self._data = model, data = self.world.physics.model, self.world.physics.data
        self._client = library.connect(library.DIRECT)
        self._call("setGravity", *model.opt.gravity)
        self._call("setPhysicsEngineParameter", CONTROL_PERIOD / SUBSTEPS, numSolverIterations=SOLVER_ITERATIONS)
        self._links: dict[int, tuple[int, int]] = {}
        """For each of MuJoCo's bodies, PyBullet's body and link."""
        with tempfile.TemporaryDirectory() as folder:
            for root in np.unique(model.body_rootid[model.geom_bodyid[model.geom_contype > 0]]).tolist():
                self._load(root, write_urdf(model, root, Path(folder)))
        arms = range(len(self.rig.arms))
        joints = [model.joint(name) for arm in arms for name in mjcf.joint_names(self.rig, arm)]
        self._joints = [self._links[int(joint.bodyid[0])] for joint in joints]
        self._positions, self._speeds = [j.qposadr[0] for j in joints], [j.dofadr[0] for j in joints]
        self._torques = [link.max_torque for mount in self.rig.arms for link in mount.model.links]
        self._hands = [model.body(mjcf.part_name(arm, "hand")).id for arm in arms]
        self._fingers = {arm: fingers for arm in arms if (fingers := self._equip(arm))}
        self._setpoints = self._next = data.qpos[self._positions].copy()
        self._wrenches = np.zeros((len(arms), 6))
        model.geom_margin[:] = TOUCHING / 2
        self.world.physics.engine = self._simulate

    def command(self, joints: Array) -> None:
        self._next = joints

    def hold(self, joints: Array) -> None:
        self._setpoints = self._next = joints

    def grip(self, arm: int, width: float, force: float) -> None:
        fingers = self._fingers[arm]
        fingers.goal, fingers.still_ticks = width, 0
        for link in fingers.links:
            self._drive(link, width / 2 if width else -0.01, force, maxVelocity=fingers.speed / 2)

    def close(self) -> None:
        self._call("disconnect")

    def _call(self, name: str, *arguments: Any, **options: Any) -> Any:
        return getattr(self._library, name)(*arguments, **options, physicsClientId=self._client)

    def _drive(self, link: tuple[int, int], position: float, force: float, **more: float) -> None:
        mode = self._library.POSITION_CONTROL
        self._call("setJointMotorControl2", *link, mode, position, force=force, positionGain=0.3, **more)

    def _load(self, root: int, file: Path) -> None:
        model, data, library = self._model, self._data, self._library
        flags = library.URDF_USE_INERTIA_FROM_FILE | library.URDF_USE_IMPLICIT_CYLINDER
        place = data.xpos[root], np.roll(data.xquat[root], -1)
        loaded = self._call("loadURDF", str(file), *place, useFixedBase=not model.body_jntnum[root], flags=flags)
        names = [self._call("getJointInfo", loaded, link)[12] for link in range(self._call("getNumJoints", loaded))]
        for link, body in enumerate([root, *map(int, names)], -1):
            self._links[body] = loaded, link
            change = partial(self._call, "changeDynamics", loaded, link)
            # PyBullet multiplies two surfaces' frictions, and our scenes take their geometric mean.
            friction = np.sqrt(model.geom_friction[model.geom_bodyid == body, 0].max(initial=0.0))
            change(lateralFriction=friction, linearDamping=0, angularDamping=0)
            if (model.geom_condim[model.geom_bodyid == body] == 6).any():
                change(rollingFriction=0.001, spinningFriction=0.001)
            if link >= 0 and (joint := model.body_jntadr[body]) >= 0:
                self._call("resetJointState", loaded, link, data.qpos[model.jnt_qposadr[joint]])
                drag = model.dof_frictionloss[model.jnt_dofadr[joint]]
                self._call("setJointMotorControl2", loaded, link, library.VELOCITY_CONTROL, force=drag)

    def _equip(self, arm: int) -> _Fingers | None:
        hand, gripper = self._links[self._hands[arm]], self.rig.arms[arm].model.hand.gripper
        links = [self._links[self._model.body(name).id] for name in mjcf.finger_joint_names(self.rig, arm)]
        self._drive(hand, 0.0, 1e4)
        for link in (hand, *links):
            soft = {"contactStiffness": CONTACT_STIFFNESS, "contactDamping": CONTACT_DAMPING}
            self._call("changeDynamics", *link, spinningFriction=0.005, frictionAnchor=True, **soft)
        if gripper is None:
            return None
        gear = self._call(
            "createConstraint", *links[0], *links[1], self._library.JOINT_GEAR, [0, 1, 0], [0] * 3, [0] * 3
        )
        self._call("changeConstraint", gear, gearRatio=-1, erp=0.2, maxForce=1000)
        for link in links:
            self._drive(link, gripper.max_width / 2, gripper.max_force)
        return _Fingers(links, gripper.speed, gripper.max_width)

    def _simulate(self) -> None:
        start, velocities = self._setpoints, (self._next - self._setpoints) / CONTROL_PERIOD
        self._wrenches[:] = 0.0
        for step in range(SUBSTEPS):
            targets = start + velocities * (CONTROL_PERIOD * step / SUBSTEPS)
            for link, target, velocity, torque in zip(self._joints, targets, velocities, self._torques, strict=True):
                self._drive(link, target, torque, targetVelocity=velocity)
            self._push()
            self._call("stepSimulation")
            self._wrenches += [self._felt(arm) / SUBSTEPS for arm in range(len(self._hands))]
        self._setpoints = self._next
        self._mirror()

    def _push(self) -> None:
        """The scene's disturbances, and what a fixture's spring, damper and counterweight do."""
        model, data, world = self._model, self._data, self._library.WORLD_FRAME
        for body, link in self._links.items():
            is_fixture = link[1] >= 0 and model.body(body).name.startswith("moving/")
            force = data.xfrc_applied[body, :3] - is_fixture * model.body_mass[body] * model.opt.gravity
            if force.any():
                self._call("applyExternalForce", *link, force, data.xipos[body], world)
            if is_fixture and (spring := data.joint(model.body_jntadr[body])).qfrc_passive[0]:
                self._call("setJointMotorControl2", *link, self._library.TORQUE_CONTROL, force=spring.qfrc_passive[0])

    def _felt(self, arm: int) -> Array:
        """What a wrist sensor would read: the sum of all that presses on the hand and the fingers."""
        (body, hand), tool, wrench = self._links[self._hands[arm]], self._data.xpos[self._hands[arm]], np.zeros(6)
        for contact in self._call("getContactPoints", body):
            if contact[3] >= hand and contact[9]:
                force = np.array((contact[9], contact[10], contact[12])) @ (contact[7], contact[11], contact[13])
                (x, y, z), (a, b, c) = (contact[5] - tool).tolist(), force.tolist()
                wrench += (a, b, c, y * c - z * b, z * a - x * c, x * b - y * a)
        return wrench

    def _mirror(self) -> None:
        model, data = self._model, self._data
        for body, (loaded, link) in self._links.items():
            if (index := model.body_jntadr[body]) < 0:
                continue
            joint = data.joint(index)
            if link >= 0:
                joint.qpos, joint.qvel = self._call("getJointState", loaded, link)[:2]
                continue
            centre, turn = self._call("getBasePositionAndOrientation", loaded)
            pose = Pose.of(centre, np.roll(turn, 1)) @ Pose.of(model.body_ipos[body], model.body_iquat[body]).inverse()
            velocity, spin = self._call("getBaseVelocity", loaded)
            joint.qpos, joint.qvel = (*pose.position, *pose.quaternion), (*velocity, *(spin @ pose.rotation))
        mujoco.mj_forward(model, data)

    def _step(self) -> Reading:
        self.world.physics.tick()
        grippers: list[GripperState | None] = [None] * len(self._hands)
        for arm, fingers in self._fingers.items():
            states = [self._call("getJointState", *link) for link in fingers.links]
            width, speed = (sum(state[part] for state in states) for part in (0, 1))
            is_still = fingers.still_ticks >= STILL_TICKS or abs(speed) < FINGERS_STILL
            fingers.still_ticks = fingers.still_ticks + 1 if is_still else 0
            # Not by the motors' force: PyBullet's solver leaves that at under half of what is asked.
            squeezing = fingers.still_ticks >= STILL_TICKS and not fingers.goal
            grippers[arm] = GripperState(max(width, 0.0), squeezing and width > EMPTY_WIDTH)
        return Reading(
            joints=self._data.qpos[self._positions],
            velocities=self._data.qvel[self._speeds],
            grippers=grippers,
            fingers_moving=any(fingers.still_ticks < STILL_TICKS for fingers in self._fingers.values()),
            wrenches=list(self._wrenches.copy()),
        )
