"""Franka's Panda and FR3 with the Franka Hand, through franky. It has never moved a physical arm."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Driver, Reading, Takeover
from capgym.hardware.drivers.franka_hand import LEAST_FORCE, FrankaHand
from capgym.hardware.drivers.freshness import Freshness
from capgym.hardware.plugins import vendor_library
from capgym.hardware.rigs import real_rig
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.kinematics import Kinematics
from capgym.robots.panda import HAND_LENGTH
from capgym.robots.pose import Array, Pose, floats

STIFFNESS = np.array([600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0])
"""N·m/rad, as in libfranka's own example."""
LAG = 0.07
"""Seconds: damping over stiffness. With the same for every joint, the hand keeps to its path."""
REFLEX_TORQUES, REFLEX_MOMENT = [45.0, 45.0, 40.0, 40.0, 11.0, 11.0, 9.0], 25.0
"""N·m from outside, on each joint and on the hand."""
LEAST_LEVER = 0.02
"""Metres, as a singular value of the Jacobian. Below this, the joints' noise would read as tens of newtons."""
HANDOVER = 0.01
"""Seconds in which the arm, which is at rest, is handed back to its own stiff controller."""
FLANGE_TO_TOOL = Pose.of((0.0, 0.0, HAND_LENGTH), (np.cos(3 * np.pi / 8), 0.0, 0.0, np.sin(3 * np.pi / 8)))


class Franka(Driver):
    senses_force = True
    tracking = Tracking(arrived=0.003, still=0.02, delay=0.12, max_lag=0.08, touch_lag=0.004)
    packages = ("franky-control",)
    least_grip_force = LEAST_FORCE

    class Settings(TomlTable):
        address: str
        realtime: bool = True
        """False lets it run on a kernel that is not real-time, which only a simulator tolerates well."""

    def __init__(self, file: RobotFile) -> None:
        super().__init__(file)
        settings = file.settings(self.Settings)
        self._franky = franky = vendor_library("franky", "franka")
        mode = franky.RealtimeConfig.Enforce if settings.realtime else franky.RealtimeConfig.Ignore
        # Connecting gives the calling thread the highest real-time priority, and each thread that it starts inherits
        # that. Only franky's 1 kHz loop should, so one thread connects and starts that loop, and does nothing else.
        self._realtime = ThreadPoolExecutor(1, "franka real time")
        self._arm = arm = self._realtime.submit(franky.Robot, settings.address, realtime_config=mode).result()
        if not _estimates_force(arm.state):
            self.rig = real_rig(file, senses_force=False, least_grip_force=LEAST_FORCE)
        # The arm's own reflex is the second line, behind our guard.
        arm.set_collision_behavior(REFLEX_TORQUES, [max(2 * self.rig.max_force, 20.0)] * 3 + [REFLEX_MOMENT] * 3)
        # With no payload too, or an earlier program's would stay.
        payload, centre = (
            file.tool.payload,
            FLANGE_TO_TOOL.apply(floats(file.tool.offset) + file.tool.payload_center),
        )
        arm.set_load(payload, centre, (1e-3 * payload * np.eye(3)).ravel())
        gripper = self.rig.arms[0].model.hand.gripper
        self._hand = FrankaHand(franky.Gripper(settings.address), gripper) if gripper else None
        self._kinematics = Kinematics(self.rig)
        self._take_hold()

    def read(self) -> Reading:
        arm = self._arm
        # Raises what ended a motion, such as a reflex.
        if arm.poll_motion():
            raise DriverError("The arm has left our control.")
        state = arm.state
        if state.robot_mode not in (self._franky.RobotMode.Idle, self._franky.RobotMode.Move):
            raise DriverError(f"The arm is in the mode {state.robot_mode.name}. {state.current_errors}")
        self._freshness.check(state.time.to_sec())
        joints = floats(state.q)
        gripper, moving = self._hand.read() if self._hand else (None, False)
        wrenches = [self._wrench(state, joints)] if self.rig.arms[0].senses_force else None
        return Reading(joints, floats(state.dq), [gripper], moving, wrenches)

    def command(self, joints: Array) -> None:
        self._tracker.set_target(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        assert self._hand is not None
        self._hand.begin(width, force)

    def stop_fingers(self, arm: int, width: float, force: float, has_gripped: bool) -> None:
        """Its widths come too seldom to guess from. A grasp that has gripped has ended, and is left alone."""
        assert self._hand is not None
        self._hand.stop()

    def recover(self) -> None:
        self._let_go()
        if not self._arm.recover_from_errors():
            raise DriverError("It still has errors. Look in Desk.")
        if self._hand:
            self._hand.recover()
        self._take_hold()

    def close(self) -> None:
        """The arm's own controller then holds it."""
        self._let_go()
        self._realtime.shutdown()

    def _wrench(self, state: Any, joints: Array) -> Array:
        """The world's on the hand. Franka gives what the arm exerts, in its own stiffness frame."""
        if not _estimates_force(state):
            raise DriverError("The arm has stopped estimating forces, so no guard can watch it.")
        exerted = floats(state.K_F_ext_hat_K)
        if not exerted.any():
            return -self._wrench_of_joint_torques(floats(state.tau_ext_hat_filtered), joints)
        frame = floats((state.O_T_EE * state.EE_T_K).matrix)
        force, torque = -exerted.reshape(2, 3) @ frame[:3, :3].T
        torque += np.cross(frame[:3, 3] - self._kinematics.pose(0, joints).position, force)
        return np.concatenate((force, torque))

    def _wrench_of_joint_torques(self, torques: Array, joints: Array) -> Array:
        """Well before a singularity the arm's own estimate becomes exactly zero. Its joints still feel a force."""
        directions, levers, joint_directions = np.linalg.svd(self._kinematics.jacobian(0, joints), full_matrices=False)
        wrench: Array = directions @ (joint_directions @ torques / np.maximum(levers, LEAST_LEVER))
        return wrench

    def _take_hold(self) -> None:
        # The tracker takes the measured position for its goal.
        joints = floats(self._arm.state.q)
        self.takeover = Takeover(joints, joints)
        # franky's JointMotion plans anew for each target, and overshoots a stream of them.
        start = self._franky.JointImpedanceTracker
        self._tracker = self._realtime.submit(start, self._arm, stiffness=STIFFNESS, damping=LAG * STIFFNESS).result()
        self._freshness = Freshness()

    def _let_go(self) -> None:
        # By default franky only damps the arm for up to 2 s, in which any load that it was not told of pulls it down.
        handover = self._franky.TorqueStopMotion(LAG * STIFFNESS, ramp_duration=HANDOVER, max_duration=HANDOVER)
        # It raises whatever ended the control, which has been reported.
        with suppress(Exception):
            self._tracker.stop(handover)


def _estimates_force(state: Any) -> bool:
    """A simulator may give no wrench, and for the external torques either nothing or the motors' own."""
    if np.any(state.K_F_ext_hat_K):
        return True
    return bool(np.any(state.tau_ext_hat_filtered)) and not np.array_equal(state.tau_ext_hat_filtered, state.tau_J)
