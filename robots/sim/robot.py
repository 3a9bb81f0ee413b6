"""This module implements the `Robot` interface on a MuJoCo simulation.

Simulated time passes only inside `execute`, `grip` and `wait`, so the world stands still while the code that controls
the robot computes.

A rig describes the arms, cameras and workspace, and `arm` is an index into its arms. A guard is the set of limits on
force and on tracking error that may stop a motion early. A tick is one control period.
"""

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
    """This is a simulated rig, in a model that has the servos and sensors which `actuation.add_controller` adds.

    Attributes:
        grippers: Each arm's gripper, or None for an arm that has none.
        cameras: The simulated cameras.
    """

    STATE_ATTRIBUTES = ("_cached_tick", "_cached_states")
    is_live = False

    def __init__(self, physics: Physics, rig: Rig, cameras: CameraSettings, joints: Array | None = None) -> None:
        """Put the arms at the angles `joints`, or else at home, with their grippers open."""
        self.rig = rig
        self._physics = physics
        self.kinematics = Kinematics(rig)
        if joints is None:
            joints = rig.home
        self.servos = SimServos(physics, rig, joints)
        self.grippers = [self._new_gripper(arm) for arm in range(len(rig.arms))]
        self.cameras = SimCameras(physics, rig, cameras)
        self._cached_tick = -1
        self._cached_states: list[ArmState] = []
        mujoco.mj_forward(physics.model, physics.data)

    @property
    def time(self) -> float:
        """Return the simulated seconds since the episode began."""
        return self._physics.time

    def state(self, arm: int) -> ArmState:
        """Return what an arm senses now. All arms are read at most once in a control period."""
        if self._cached_tick != self._physics.ticks:
            self._cached_states = [self._read_state(index) for index in range(len(self.rig.arms))]
            self._cached_tick = self._physics.ticks
        return self._cached_states[arm]

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        """Follow a trajectory that starts where the arms are, until it ends or its guard trips."""
        motion = GuardedMotion(self.servos, self.kinematics, trajectory, guard, compliance)
        try:
            return motion.run()
        finally:
            # The servos are commanded by rates, so their setpoints would otherwise keep moving.
            self.servos.hold(self.servos.setpoints())

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        """Move an arm's fingers towards a gap of `width` metres with at most `force` newtons, until they are still.

        The arm must have a gripper. After `stop`, the fingers are left as they are.
        """
        gripper = cast(SimGripper, self.grippers[arm])
        if not self.servos.stopped.is_set():
            for _ in gripper.move_ticks(width, force):
                self._physics.tick()
        return gripper.state()

    def wait(self, seconds: float) -> None:
        """Simulate this long, rounded up to whole control periods, or until the episode's time runs out."""
        # The tolerance keeps a whole number of periods from being rounded up to the next.
        for _ in range(math.ceil(seconds / CONTROL_PERIOD - 1e-9)):
            if self._physics.out_of_time:
                return
            self._physics.tick()

    def stop(self) -> None:
        """End the running trajectory, and every later one, as "stopped". Only this may be called from another thread.

        A `grip` or a `wait` that is under way runs to its end.
        """
        self.servos.stopped.set()

    def capture(self, camera: str) -> Frame:
        """Return an RGB-D frame from the camera that has this name."""
        return self.cameras.capture(camera)

    def picture(self, camera: str) -> Array:
        """Return only the colour image that `capture` would give."""
        return self.cameras.picture(camera)

    def _new_gripper(self, arm: int) -> SimGripper | None:
        gripper_model = self.rig.arms[arm].model.hand.gripper
        if gripper_model is None:
            return None
        return SimGripper(self._physics, arm, gripper_model, mjcf.finger_joint_names(self.rig, arm))

    def _read_state(self, arm: int) -> ArmState:
        """Read one arm's sensors. The pose is computed from the joint angles, as it would be on a real arm."""
        joints = np.array(self.servos.joints())
        pose = self.kinematics.pose(arm, joints)
        if self.rig.arms[arm].senses_force:
            force = np.array(self.servos.force(arm))
            torque = np.array(self.servos.torque(arm))
        else:
            force = np.zeros(3)
            torque = np.zeros(3)
        gripper = self.grippers[arm]
        gripper_state = gripper.state() if gripper else None
        return ArmState(joints[self.rig.joint_slices[arm]], pose, force, torque, gripper_state)
