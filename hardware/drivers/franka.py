"""Franka's Panda and FR3 with the Franka Hand, through franky. It has never moved a physical arm."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Driver, Reading
from capgym.hardware.drivers.fingers import EMPTY_WIDTH
from capgym.hardware.drivers.freshness import SILENCE, Freshness
from capgym.hardware.plugins import vendor_library
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.kinematics import Kinematics
from capgym.robots.panda import HAND_LENGTH
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.robot import GripperState

STIFFNESS = np.array([600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0])
"""N·m/rad, as in libfranka's own example."""
LAG = 0.07
"""Seconds: damping over stiffness. With the same for every joint, the hand keeps to its path."""
REFLEX_TORQUES, REFLEX_MOMENT = [45.0, 45.0, 40.0, 40.0, 11.0, 11.0, 9.0], 25.0
"""N·m from outside, on each joint and on the hand."""
FLANGE_TO_TOOL = Pose.of((0.0, 0.0, HAND_LENGTH), (np.cos(3 * np.pi / 8), 0.0, 0.0, np.sin(3 * np.pi / 8)))


class Franka(Driver):
    senses_force = True
    tracking = Tracking(arrived=0.003, still=0.02, delay=0.12, max_lag=0.08, touch_lag=0.004)
    packages = ("franky-control",)

    class Settings(TomlTable):
        address: str
        realtime: bool = True
        """False lets it run on a kernel that is not real-time, which only a simulator tolerates well."""

    def __init__(self, file: RobotFile) -> None:
        super().__init__(file)
        settings = file.settings(self.Settings)
        self._franky = franky = vendor_library("franky", "franka")
        mode = franky.RealtimeConfig.Enforce if settings.realtime else franky.RealtimeConfig.Ignore
        self._arm = arm = franky.Robot(settings.address, realtime_config=mode)
        # The arm's own reflex is the second line, behind our guard.
        arm.set_collision_behavior(REFLEX_TORQUES, [max(2 * self.rig.max_force, 20.0)] * 3 + [REFLEX_MOMENT] * 3)
        # With no payload too, or an earlier program's would stay.
        payload, centre = (
            file.tool.payload,
            FLANGE_TO_TOOL.apply(floats(file.tool.offset) + file.tool.payload_center),
        )
        arm.set_load(payload, centre, (1e-3 * payload * np.eye(3)).ravel())
        gripper = self.rig.arms[0].model.hand.gripper
        self._hand = _Hand(franky.Gripper(settings.address), gripper.speed, gripper.max_width) if gripper else None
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
        joints, frame = floats(state.q), floats((state.O_T_EE * state.EE_T_K).matrix)
        # Franka gives what the arm exerts, in its own stiffness frame.
        force, torque = -floats(state.K_F_ext_hat_K).reshape(2, 3) @ frame[:3, :3].T
        torque += np.cross(frame[:3, 3] - self._kinematics.pose(0, joints).position, force)
        gripper, moving = self._hand.read() if self._hand else (None, False)
        return Reading(joints, floats(state.dq), [gripper], moving, [np.concatenate((force, torque))])

    def command(self, joints: Array) -> None:
        self._tracker.set_target(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        assert self._hand is not None
        self._hand.begin(width, force)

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
        if self._hand:
            self._hand.close()

    def _take_hold(self) -> None:
        # franky's JointMotion plans anew for each target, and overshoots a stream of them.
        self._tracker = self._franky.JointImpedanceTracker(self._arm, stiffness=STIFFNESS, damping=LAG * STIFFNESS)
        self._freshness = Freshness()

    def _let_go(self) -> None:
        # It raises whatever ended the control, which has been reported.
        with suppress(Exception):
            self._tracker.stop()


class _Hand:
    """Each of its calls waits for the network, so none is made on the control thread."""

    def __init__(self, gripper: Any, speed: float, max_width: float) -> None:
        self._gripper, self._speed, self._max_width = gripper, speed, max_width
        self._threads = ThreadPoolExecutor(3, "franka hand")
        self._state, self._state_at = gripper.state, time.monotonic()
        self._reading: Future[Any] = self._threads.submit(self._read_state)
        self._motion: Future[float] | None = None
        self._squeezing = bool(self._state.is_grasped)

    def begin(self, width: float, force: float) -> None:
        self._squeezing = width == 0
        self._motion = self._threads.submit(self._move, width, force, self._motion)

    def read(self) -> tuple[GripperState, bool]:
        if self._reading.done():
            self._state_at, self._state = self._reading.result()
            self._reading = self._threads.submit(self._read_state)
        elif time.monotonic() - self._state_at > 10 * SILENCE:
            raise DriverError("The hand has stopped sending its state.")
        if (motion := self._motion) and motion.done() and self._state_at > motion.result():
            self._motion = None
        width = max(float(self._state.width), 0.0)
        # Its own flag is also set by a grasp of air.
        holding = self._squeezing and not self._motion and width > EMPTY_WIDTH
        return GripperState(width, holding), self._motion is not None

    def recover(self) -> None:
        """Forget the call that failed."""
        self._motion, self._state_at = None, time.monotonic()
        self._reading = self._threads.submit(self._read_state)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _read_state(self) -> tuple[float, Any]:
        return time.monotonic(), self._gripper.state

    def _move(self, width: float, force: float, earlier: "Future[float] | None") -> float:
        if earlier:
            self._gripper.stop()
            earlier.exception()
        if width:
            self._gripper.move(width, self._speed)
        else:
            self._gripper.grasp(0.0, self._speed, force, epsilon_inner=0.0, epsilon_outer=self._max_width)
        return time.monotonic()
