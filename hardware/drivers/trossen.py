"""This module drives Trossen's WidowX AI, through the trossen-arm library. It has never moved a physical arm.

The library talks to the arm's controller over the network, and all the joints run in position mode. It treats the
gripper as one more joint, whose position is the travel of one finger, and so half the width between the two. "Effort"
is its word for a joint's torque, or for the gripper's force in newtons. The robot file is the TOML file that describes
the robot, and "the server" is the program beside the arm that calls this driver.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from capgym.errors import DriverError
from capgym.hardware.driver import Driver, Reading, Takeover
from capgym.hardware.drivers.fingers import ServoFingers
from capgym.hardware.drivers.watchdog import StaleStateWatchdog
from capgym.hardware.plugins import vendor_library
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.robot import CONTROL_PERIOD, GripperState

FINGER_LEAD = 0.008
"""The fingers aim at most this many metres past where they are.

This sets their speed, and not their force: with the default gains, the motor gives all that it may once a finger is
0.4 mm short of its target. So the force of a grip is set as the gripper's effort limit.
"""
DEFAULT_EFFORT_LIMIT = 100.0
"""The controller starts with the gripper's effort limit at this many newtons."""
IDLE_EFFORT = 1.0
"""Fingers that are short of their target, and yet under this many newtons and `IDLE_SPEED`, have lost their torque."""
IDLE_SPEED = 0.002
"""A finger that moves at less than this many m/s stands still."""
CONNECT_TIMEOUT_SECONDS = 5.0


class Trossen(Driver):
    """This driver sends joint positions to a WidowX AI.

    It reports no force. The arm's efforts come from motor currents and include the gears' friction, so they are not
    good enough to stop a motion by.
    """

    # A motion has arrived within `arrived` rad of its goal, and a joint is at rest under `still` rad/s. The joints may
    # trail their setpoints by `delay` s. Beyond that, `max_lag` rad of error means blocked, and a hand that feels for a
    # surface without sensing force has touched it once it is held back by `touch_lag` m.
    tracking = Tracking(arrived=0.004, still=0.04, delay=0.15, max_lag=0.06, touch_lag=0.003)
    packages = ("trossen-arm",)
    # The maker puts the fingers' friction at 7 N. With less they would stop in the air, as if they held something.
    least_grip_force = 10.0

    class Settings(TomlTable):
        """The `[driver]` table of a robot file gives this driver the network address of the arm's controller."""

        address: str

    def __init__(self, file: RobotFile) -> None:
        """Connect to the controller, and hold the arm where it is."""
        super().__init__(file)
        self._address = file.settings(self.Settings).address
        self._tool = file.tool
        self._library = vendor_library("trossen_arm", "trossen")
        self._gripper = self.rig.arms[0].model.hand.gripper
        self._fingers: ServoFingers | None = None
        self._grip_force = self._gripper.max_force if self._gripper else 0.0
        self._is_holding = False
        self._connect(clear_error=False)

    def read(self) -> Reading:
        """Read the joints, raise if they are stale, and send the fingers their next target."""
        with _reporting_controller_errors():
            output = self._arm.get_robot_output()
            self._watchdog.check(output.header.id)
            joints = output.joint.arm
            gripper = self._update_fingers(output.joint.gripper)
        fingers_moving = bool(self._fingers and self._fingers.is_moving)
        return Reading(floats(joints.positions), floats(joints.velocities), [gripper], fingers_moving)

    def command(self, joints: Array) -> None:
        """Tell the controller to reach `joints`, in radians, within one control period."""
        with _reporting_controller_errors():
            # The last argument tells the library not to block.
            self._arm.set_arm_positions(joints.tolist(), CONTROL_PERIOD, False)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move the fingers to `width` metres, with `force` newtons but no less than `least_grip_force`."""
        assert self._fingers is not None
        force = max(force, self.least_grip_force)
        if force != self._grip_force:
            with _reporting_controller_errors():
                self._limit_gripper_effort(force)
            self._grip_force = force
        self._fingers.begin(width)

    def recover(self) -> None:
        """Connect again and clear the controller's error. After an error the library takes no command until then."""
        self._arm.cleanup()
        self._connect(clear_error=True)

    def close(self) -> None:
        """Put the gripper's effort limit back, and disconnect."""
        if self._gripper:
            # The limit would otherwise last until the controller restarts, and weaken the next program's grip.
            with suppress(RuntimeError):
                # All the joints go idle together, since any change of mode makes the measured position the goal of
                # those that stay on.
                self._arm.set_all_modes(self._library.Mode.idle)
                self._limit_gripper_effort(DEFAULT_EFFORT_LIMIT)
        self._arm.cleanup()

    def _update_fingers(self, gripper_joint: Any) -> GripperState | None:
        """Send the fingers their next target and return their state, given the library's reading of their joint."""
        fingers = self._fingers
        if fingers is None:
            return None
        width = 2 * gripper_joint.position
        previous_target = fingers.target
        state = fingers.update(width)
        if fingers.target != previous_target:
            self._send_width(fingers.target)
        is_idle = abs(gripper_joint.effort) < IDLE_EFFORT and abs(gripper_joint.velocity) < IDLE_SPEED
        is_short_of_target = abs(width - fingers.target) > FINGER_LEAD / 2
        if is_idle and not fingers.is_moving and is_short_of_target:
            self._is_holding = False
            raise DriverError("The gripper's motor gives no force, though it has not reached its goal.")
        self._is_holding = state.holding
        return state

    def _send_width(self, width: float) -> None:
        """Tell the controller to bring the fingers to `width` metres within one control period, without blocking."""
        self._arm.set_gripper_position(max(width, 0.0) / 2, CONTROL_PERIOD, False)

    def _limit_gripper_effort(self, force: float) -> None:
        """Set the effort limit of the last joint, which is the gripper, to `force` newtons."""
        limits = self._arm.get_joint_limits()
        limits[-1].effort_max = force
        self._arm.set_joint_limits(limits)

    def _connect(self, clear_error: bool) -> None:
        """Open a new connection, set the payload and the grip force, and hold the arm and the fingers as they are."""
        library = self._library
        end_effector = library.StandardEndEffector.wxai_v0_follower
        self._arm = library.TrossenArmDriver()
        self._arm.configure(library.Model.wxai_v0, end_effector, self._address, clear_error, CONNECT_TIMEOUT_SECONDS)
        if self._tool.payload:
            self._add_payload()
        if self._gripper:
            self._limit_gripper_effort(self._grip_force)
        joints = floats(self._arm.get_arm_positions())
        # The library takes the measured position for its first goal.
        self._arm.set_all_modes(library.Mode.position)
        # This gives the measured angles and the goal, which are equal for now. However far the arm then sinks below
        # that goal under gravity is its "sag", which the server measures and makes up for.
        self.takeover = Takeover(joints, joints)
        self._watchdog = StaleStateWatchdog()
        if self._gripper:
            # An error may have closed the fingers. They stay as they are, and squeeze again only what they held before.
            width = 2 * self._arm.get_gripper_position()
            target = width - FINGER_LEAD if self._is_holding else width
            self._fingers = ServoFingers(self._gripper, FINGER_LEAD, width, target)
            self._send_width(target)

    def _add_payload(self) -> None:
        """Add the payload to the mass and the centre of mass of the palm, in the controller's model of the hand."""
        hand = self.rig.arms[0].model.hand
        # The file gives the centre in the tool frame, and the hand's pose takes it to the frame of the last link.
        payload_center = Pose.of(hand.position, hand.quaternion).apply(floats(self._tool.payload_center))
        end_effector = self._arm.get_end_effector()
        palm = end_effector.palm
        mass_moment = palm.mass * floats(palm.origin_xyz) + self._tool.payload * payload_center
        palm.mass += self._tool.payload
        palm.origin_xyz = (mass_moment / palm.mass).tolist()
        self._arm.set_end_effector(end_effector)


@contextmanager
def _reporting_controller_errors() -> Iterator[None]:
    """Turn an error of the controller into a DriverError that warns of what the fingers do next."""
    try:
        yield
    except RuntimeError as error:
        raise DriverError(f"Keep clear of the fingers: after an error they close by themselves. {error}") from error
