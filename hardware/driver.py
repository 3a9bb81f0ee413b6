"""This module defines `Driver`, the base class that connects the bridge's server to one kind of arm.

The server runs beside the arm, takes commands from clients over the network, and does the safety checks and the timing.
A driver only reads the arm, and passes joint setpoints on to it, once in each control period of 10 ms. Units are
metres, radians, seconds and newtons. The "rig" is capgym's description of a robot's arms, cameras and workspace, which
is built from the "robot file", a TOML file. The "operator" is the person who watches over the arm.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capgym.hardware.cameras.camera import Shot
from capgym.hardware.rigs import real_rig
from capgym.hardware.robot_file import RobotFile
from capgym.robots.control import Tracking
from capgym.robots.pose import Array, floats
from capgym.robots.robot import CONTROL_PERIOD, GripperState


@dataclass(frozen=True, eq=False)
class Reading:
    """This is what the robot senses at one instant.

    Attributes:
        joints: The angles of all the joints of all the rig's arms, in one vector.
        velocities: The velocities of the same joints.
        grippers: The state of each arm's gripper, or None for an arm that has none.
        fingers_moving: True from a call of `Driver.grip` until the fingers have arrived or been stopped.
        wrenches: For each arm, the force and then the torque that the world exerts on the hand: six numbers in the
            base frame, about the tool point. It is None if the robot senses no force.
    """

    joints: Array
    velocities: Array
    grippers: Sequence[GripperState | None]
    fingers_moving: bool = False
    wrenches: Sequence[Array] | None = None

    def __post_init__(self) -> None:
        # The arrays are copied, since a vendor's library may write its next reading into the same ones.
        object.__setattr__(self, "joints", floats(self.joints))
        object.__setattr__(self, "velocities", floats(self.velocities))
        if self.wrenches is not None:
            object.__setattr__(self, "wrenches", [floats(wrench) for wrench in self.wrenches])


@dataclass(frozen=True, eq=False)
class Takeover:
    """This records how a driver took hold of the arm. From it the server learns how far the arm sags under gravity.

    Attributes:
        joints: The measured joint angles at that instant.
        goal: The position goal at which the driver has been holding the joints since.
    """

    joints: Array
    goal: Array


class Driver(ABC):
    """A driver gives position control of one kind of arm. The server has already checked every command that it gets.

    Only one thread at a time calls a driver. No method but `recover` may block for longer than a control period. Any
    exception is a fault, which stops the arm until the operator clears it.

    `simulated`, `period`, `picture` and the methods for trials are for capgym's own simulators, and are not public.

    Attributes:
        rig: The robot, as the robot file describes it.
        senses_force: Whether `read` gives wrenches.
        simulated: Whether the arm is a simulation.
        tracking: How closely the arm follows its setpoints. A robot file can override it.
        packages: The installed distributions whose versions are recorded with a run.
        least_grip_force: The gentlest squeeze that the fingers can give, in newtons. The server refuses a gentler
            grip, which they would turn into a harder one.
        takeover: How the driver last took hold of the arm, as it connected or recovered. Without it the arm may dip
            once, while the server measures its sag.
        period: The wall-clock seconds that one control period takes. Only a simulator may change it.
    """

    senses_force = False
    simulated = False
    # A motion has arrived within `arrived` rad of its goal, and a joint is at rest under `still` rad/s. The joints may
    # trail their setpoints by `delay` s. Beyond that, `max_lag` rad of error means blocked, and a hand that feels for a
    # surface without sensing force has touched it once it is held back by `touch_lag` m.
    tracking = Tracking(arrived=0.005, still=0.03, delay=0.1, max_lag=0.08, touch_lag=0.004)
    packages: tuple[str, ...] = ()
    least_grip_force = 0.0
    takeover: Takeover | None = None
    period = CONTROL_PERIOD

    def __init__(self, file: RobotFile) -> None:
        """Build the rig from the robot file. A subclass also connects to the arm, and holds it where it is."""
        self.rig = real_rig(file, self.senses_force, self.least_grip_force)

    @abstractmethod
    def read(self) -> Reading:
        """Return a new reading. The server calls this once in each control period.

        Raise an exception if a motor is off, or if there is only an earlier reading to give again.
        """

    @abstractmethod
    def command(self, joints: Array) -> None:
        """Move the arm so that it is at `joints` one control period from now."""

    def hold(self, joints: Array) -> None:
        """Stop now, and stand at `joints`, which are close by, with the motors on."""
        self.command(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move the fingers to `width`. If the width is 0, keep squeezing with `force`."""
        raise NotImplementedError("This driver has no gripper. Set gripper.present = false in the robot file.")

    def stop_fingers(self, arm: int, width: float, force: float, has_gripped: bool) -> None:
        """End the fingers' motion at `width`, without dropping anything.

        `has_gripped` is the server's guess, from their recent widths, at whether they have closed on an object.
        """
        if not has_gripped:
            self.grip(arm, width, force)

    def recover(self) -> None:  # noqa: B027
        """Make the arm ready again, without moving it. The server calls this when the operator clears a fault."""

    def begin_trial(self) -> None:  # noqa: B027
        """Note that a trial, which is one attempt at the simulated task, begins now."""

    def judge_trial(self, read: Callable[[], None]) -> str | None:
        """Return a verdict on the trial that has ended, for the server's log. Calling `read` waits for one period."""
        return None

    def picture(self, camera: str) -> Shot:
        """Render a picture. Only a simulator does this, and unlike the other methods it runs on a second thread."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Disconnect, and leave the arm holding its position."""
