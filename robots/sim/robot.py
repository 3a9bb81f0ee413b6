"""The Robot interface on MuJoCo."""

import math
from typing import cast

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.camera import Frame
from capgym.robots.control import GuardedMotion
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD, ArmState, GripperState, Outcome, Trajectory
from capgym.robots.sim.cameras import CameraSettings, SimCameras
from capgym.robots.sim.gripper import SimGripper
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.servos import SimServos


class SimRobot:
    """A rig in a model made from `physics_spec(rig)`. It starts at `joints`, or at home, with its grippers open."""

    def __init__(self, physics: Physics, rig: Rig, cameras: CameraSettings, joints: Array | None = None) -> None:
        self.rig = rig
        self._physics = physics
        self.kinematics = Kinematics(rig)
        self.servos = SimServos(physics, rig, rig.home if joints is None else joints)
        self.grippers = [
            SimGripper(physics, arm, gripper, mjcf.finger_joint_names(rig, arm)) if gripper else None
            for arm, gripper in enumerate(mount.model.hand.gripper for mount in rig.arms)
        ]
        self._cameras = SimCameras(physics, rig, cameras)
        self._sensed_at, self._states = -1, list[ArmState]()
        mujoco.mj_forward(physics.model, physics.data)

    @property
    def time(self) -> float:
        return self._physics.time

    def state(self, arm: int) -> ArmState:
        if self._sensed_at != self._physics.ticks:
            self._sensed_at, self._states = (
                self._physics.ticks,
                [self._sense(each) for each in range(len(self.grippers))],
            )
        return self._states[arm]

    def _sense(self, arm: int) -> ArmState:
        joints, gripper = np.array(self.servos.joints()), self.grippers[arm]
        felt = self.rig.arms[arm].senses_force
        return ArmState(
            joints=joints[self.rig.joint_slices[arm]],
            pose=self.kinematics.pose(arm, joints),
            force=np.array(self.servos.force(arm)) if felt else np.zeros(3),
            torque=np.array(self.servos.torque(arm)) if felt else np.zeros(3),
            gripper=gripper.state() if gripper else None,
        )

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        motion = GuardedMotion(self.servos, self.kinematics, trajectory, guard, compliance)
        try:
            return motion.run()
        finally:
            self.servos.hold(self.servos.setpoints())

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        gripper = cast(SimGripper, self.grippers[arm])
        if not self.servos.stopped.is_set():
            for _ in gripper.moving(width, force):
                self._physics.tick()
        return gripper.state()

    def wait(self, seconds: float) -> None:
        for _ in range(math.ceil(seconds / CONTROL_PERIOD - 1e-9)):
            if self._physics.out_of_time:
                return
            self._physics.tick()

    def stop(self) -> None:
        self.servos.stopped.set()

    def capture(self, camera: str) -> Frame:
        return self._cameras.capture(camera)

    def picture(self, camera: str) -> Array:
        return self._cameras.picture(camera)
