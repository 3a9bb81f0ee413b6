"""This module drives Franka's Panda and FR3 with the Franka Hand, through franky. It has never moved a physical arm.

franky is a Python wrapper of libfranka. It runs a joint impedance controller in a 1 kHz loop of its own, and this
driver only updates that controller's target. A "reflex" is the stop that the arm makes by itself when it detects a
collision, and Desk is its web interface. The robot file is the TOML file that describes the robot, and "the server" is
the program beside the arm that calls this driver.

It is tested only against the simulator franky-sim. The payload, the reflexes and recovery from them are untested, and
no number here has been tuned on an arm.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Driver, Reading, Takeover
from capgym.hardware.drivers.franka_hand import MIN_GRASP_FORCE, FrankaHand
from capgym.hardware.drivers.watchdog import StaleStateWatchdog
from capgym.hardware.plugins import vendor_library
from capgym.hardware.rigs import real_rig
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.kinematics import Kinematics
from capgym.robots.panda import HAND_LENGTH
from capgym.robots.pose import Array, Pose, floats

STIFFNESS = np.array([600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0])
"""The joints have this stiffness in N·m/rad, as in libfranka's own example."""
TRACKING_LAG = 0.07
"""Damping over stiffness is this many seconds. Every joint then lags alike, so the hand keeps to its path."""
REFLEX_JOINT_TORQUES = [45.0, 45.0, 40.0, 40.0, 11.0, 11.0, 9.0]
"""An external torque of this many N·m on a joint sets off the reflex."""
REFLEX_HAND_TORQUE = 25.0
"""An external torque of this many N·m on the hand sets off the reflex."""
MIN_REFLEX_FORCE = 20.0
"""The reflex is set to twice the robot file's force limit, but never to less than this many newtons."""
PAYLOAD_INERTIA_PER_KG = 1e-3
"""A robot file gives no inertia for a payload, so it gets this many kg·m² about each axis for each kilogram."""
MIN_SINGULAR_VALUE = 0.02
"""The Jacobian's singular values are raised to this many metres. Below it, joint noise reads as tens of newtons."""
HANDOVER_SECONDS = 0.01
"""The arm, which is at rest, is handed back to its built-in stiff controller in this time."""
FLANGE_TO_TOOL = Pose.of((0.0, 0.0, HAND_LENGTH), (np.cos(3 * np.pi / 8), 0.0, 0.0, np.sin(3 * np.pi / 8)))
"""This is the pose of capgym's tool frame in the frame of the arm's flange. It is turned by 135° about z."""


class Franka(Driver):
    """This driver holds a Panda or an FR3 under joint impedance control, and reads the external wrench on its hand."""

    senses_force = True
    # A motion has arrived within `arrived` rad of its goal, and a joint is at rest under `still` rad/s. The joints may
    # trail their setpoints by `delay` s. Beyond that, `max_lag` rad of error means blocked, and a hand that feels for a
    # surface without sensing force has touched it once it is held back by `touch_lag` m.
    # These do not tune the controller. `delay` has to cover the `TRACKING_LAG` that the controller causes.
    tracking = Tracking(arrived=0.003, still=0.02, delay=0.12, max_lag=0.08, touch_lag=0.004)
    packages = ("franky-control",)
    least_grip_force = MIN_GRASP_FORCE

    class Settings(TomlTable):
        """These are this driver's keys in the `[driver]` table of a robot file.

        Attributes:
            address: The network address of the arm's control box.
            realtime: False lets it run on a kernel that is not real-time, which only a simulator tolerates well.
        """

        address: str
        realtime: bool = True

    def __init__(self, file: RobotFile) -> None:
        """Connect to the arm and its hand, set the reflex and the payload, and hold the arm where it is."""
        super().__init__(file)
        settings = file.settings(self.Settings)
        franky = vendor_library("franky", "franka")
        self._franky = franky
        mode = franky.RealtimeConfig.Enforce if settings.realtime else franky.RealtimeConfig.Ignore
        # Connecting gives the calling thread the highest real-time priority, and each thread that it starts inherits
        # that. Only franky's 1 kHz loop should, so one thread connects and starts that loop, and does nothing else.
        self._realtime_thread = ThreadPoolExecutor(1, "franka real time")
        self._arm = self._realtime_thread.submit(franky.Robot, settings.address, realtime_config=mode).result()
        # A simulator may estimate no forces. The rig, which describes the robot to clients, must then promise none.
        if not _estimates_force(self._arm.state):
            self.rig = real_rig(file, senses_force=False, least_grip_force=MIN_GRASP_FORCE)
        self._set_reflex_thresholds()
        self._set_payload(file)
        self._hand: FrankaHand | None = None
        gripper = self.rig.arms[0].model.hand.gripper
        if gripper:
            self._hand = FrankaHand(franky.Gripper(settings.address), gripper)
        self._kinematics = Kinematics(self.rig)
        self._start_control()

    def read(self) -> Reading:
        """Return the latest state, or raise if the arm has left this driver's control or the state is stale."""
        # This call raises whatever ended the control, such as a reflex.
        if self._arm.poll_motion():
            raise DriverError("The arm has left our control.")
        state = self._arm.state
        if state.robot_mode not in (self._franky.RobotMode.Idle, self._franky.RobotMode.Move):
            raise DriverError(f"The arm is in the mode {state.robot_mode.name}. {state.current_errors}")
        self._watchdog.check(state.time.to_sec())
        joints = floats(state.q)
        gripper = None
        fingers_moving = False
        if self._hand:
            gripper, fingers_moving = self._hand.read()
        wrenches = None
        if self.rig.arms[0].senses_force:
            wrenches = [self._external_wrench(state, joints)]
        return Reading(joints, floats(state.dq), [gripper], fingers_moving, wrenches)

    def command(self, joints: Array) -> None:
        """Give the impedance controller its next target, in radians."""
        self._tracker.set_target(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move the fingers to `width` metres. At 0, grasp with `force` newtons."""
        assert self._hand is not None
        self._hand.begin(width, force)

    def stop_fingers(self, arm: int, width: float, force: float, has_gripped: bool) -> None:
        """Cancel the hand's command, if it is still running.

        `has_gripped` is ignored, since this hand reports its width too seldom for the server to guess from. A grasp
        that has gripped something has already ended, and so is left alone.
        """
        assert self._hand is not None
        self._hand.stop()

    def recover(self) -> None:
        """Clear the errors of the arm and the hand, and hold the arm where it now is."""
        self._stop_control()
        if not self._arm.recover_from_errors():
            raise DriverError("It still has errors. Look in Desk.")
        if self._hand:
            self._hand.recover()
        self._start_control()

    def close(self) -> None:
        """End the control loop. The arm's built-in controller then holds it."""
        self._stop_control()
        self._realtime_thread.shutdown()

    def _set_reflex_thresholds(self) -> None:
        """Set the reflex above the force at which the server ends a motion, so that it is a second line of defence."""
        force = max(2 * self.rig.max_force, MIN_REFLEX_FORCE)
        self._arm.set_collision_behavior(REFLEX_JOINT_TORQUES, [force] * 3 + [REFLEX_HAND_TORQUE] * 3)

    def _set_payload(self, file: RobotFile) -> None:
        """Tell the arm its payload. This is done for no payload too, or an earlier program's would stay."""
        tool = file.tool
        # Both vectors have the tool frame's axes. `offset` moves the tool point from where `FLANGE_TO_TOOL` has it, and
        # `payload_center` is measured from that moved point.
        center_in_flange = FLANGE_TO_TOOL.apply(floats(tool.offset) + tool.payload_center)
        inertia = PAYLOAD_INERTIA_PER_KG * tool.payload * np.eye(3)
        self._arm.set_load(tool.payload, center_in_flange, inertia.ravel())

    def _external_wrench(self, state: Any, joints: Array) -> Array:
        """Return the force and torque that the world exerts on the hand, in the base frame and about the tool point."""
        if not _estimates_force(state):
            raise DriverError("The arm has stopped estimating forces, so no guard can watch it.")
        # Franka gives the opposite wrench, which the arm exerts, and gives it in its "stiffness frame" K.
        exerted = floats(state.K_F_ext_hat_K)
        if not exerted.any():
            # Well before a singularity that estimate becomes exactly zero, but the joints still feel a force.
            return -self._wrench_from_joint_torques(floats(state.tau_ext_hat_filtered), joints)
        stiffness_frame = floats((state.O_T_EE * state.EE_T_K).matrix)
        force, torque = -exerted.reshape(2, 3) @ stiffness_frame[:3, :3].T
        lever = stiffness_frame[:3, 3] - self._kinematics.pose(0, joints).position
        torque += np.cross(lever, force)
        return np.concatenate((force, torque))

    def _wrench_from_joint_torques(self, torques: Array, joints: Array) -> Array:
        """Solve `jacobian.T @ wrench = torques` for the wrench, by a pseudo-inverse whose gain is limited."""
        jacobian = self._kinematics.jacobian(0, joints)
        wrench_directions, singular_values, joint_directions = np.linalg.svd(jacobian, full_matrices=False)
        magnitudes = joint_directions @ torques / np.maximum(singular_values, MIN_SINGULAR_VALUE)
        wrench: Array = wrench_directions @ magnitudes
        return wrench

    def _start_control(self) -> None:
        """Start franky's impedance controller, which takes the measured position for its first target."""
        joints = floats(self._arm.state.q)
        # This gives the measured angles and the goal, which are equal for now. However far the arm then sinks below
        # that goal under gravity is its "sag", which the server measures and makes up for.
        self.takeover = Takeover(joints, joints)
        # franky's JointMotion would not do: it plans anew for each target, and overshoots a stream of them.
        starting = self._realtime_thread.submit(
            self._franky.JointImpedanceTracker, self._arm, stiffness=STIFFNESS, damping=TRACKING_LAG * STIFFNESS
        )
        self._tracker = starting.result()
        self._watchdog = StaleStateWatchdog()

    def _stop_control(self) -> None:
        """Stop the impedance controller, and hand the arm back to its built-in one at once."""
        # By default franky only damps the arm for up to 2 s, in which any load that it was not told of pulls it down.
        handover = self._franky.TorqueStopMotion(
            TRACKING_LAG * STIFFNESS, ramp_duration=HANDOVER_SECONDS, max_duration=HANDOVER_SECONDS
        )
        # This call raises whatever ended the control, which has already been reported.
        with suppress(Exception):
            self._tracker.stop(handover)


def _estimates_force(state: Any) -> bool:
    """Return whether one of franky's robot states holds an estimate of the external forces.

    A simulator may give a wrench of zeros. For the external joint torques it then gives either zeros or the motors'
    whole torques, `tau_J`.
    """
    if np.any(state.K_F_ext_hat_K):
        return True
    return bool(np.any(state.tau_ext_hat_filtered)) and not np.array_equal(state.tau_ext_hat_filtered, state.tau_J)
