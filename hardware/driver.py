"""What an arm's driver is."""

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
    """What the robot senses now. The vectors cover all the rig's joints, and the sequences its arms."""

    joints: Array
    velocities: Array
    grippers: Sequence[GripperState | None]
    fingers_moving: bool = False
    """From `Driver.grip` until the fingers have arrived or been stopped."""
    wrenches: Sequence[Array] | None = None
    """Six numbers each: the world's force and torque on the hand, in the base frame, about the tool point."""

    def __post_init__(self) -> None:
        # Copies, since a library may write its next reading into the same array.
        object.__setattr__(self, "joints", floats(self.joints))
        object.__setattr__(self, "velocities", floats(self.velocities))
        object.__setattr__(self, "wrenches", None if self.wrenches is None else list(map(floats, self.wrenches)))


@dataclass(frozen=True, eq=False)
class Takeover:
    """Where the joints were when a driver took hold of them, and the goal that it has been holding them at since."""

    joints: Array
    goal: Array


class Driver(ABC):
    """Position control of one kind of arm. The server has checked all that it is asked to do.

    One thread at a time calls it. No method but `recover` may block for longer than a control period. Any exception is
    a fault, which stops the arm until the operator clears it. `simulated`, `period`, `picture` and the
    methods for trials are for capgym's own simulators, and are not public.
    """

    senses_force = False
    simulated = False
    tracking = Tracking(arrived=0.005, still=0.03, delay=0.1, max_lag=0.08, touch_lag=0.004)
    packages: tuple[str, ...] = ()
    """The installed distributions whose versions matter."""
    least_grip_force = 0.0
    """Newtons. The server refuses a gentler grip, which these fingers would turn into a harder one."""
    takeover: Takeover | None = None
    """How it last took hold of the arm, as it connected or recovered. Without it the arm may dip, once."""
    period = CONTROL_PERIOD
    """Seconds on the wall that a control period takes. Only a simulator may differ."""

    def __init__(self, file: RobotFile) -> None:
        """Connect, and hold the arm where it is."""
        self.rig = real_rig(file, self.senses_force, self.least_grip_force)

    @abstractmethod
    def read(self) -> Reading:
        """Called once each control period. Raise if a motor is off, and rather than give an earlier reading again."""

    @abstractmethod
    def command(self, joints: Array) -> None:
        """Be at `joints` one control period from now."""

    def hold(self, joints: Array) -> None:
        """Stop now, and stand at `joints`, which are close by, with the motors on."""
        self.command(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move the fingers to `width`. At 0, keep squeezing with `force`."""
        raise NotImplementedError("This driver has no gripper. Set gripper.present = false in the robot file.")

    def stop_fingers(self, arm: int, width: float, force: float, has_gripped: bool) -> None:
        """End the fingers' motion at `width`, without dropping anything. `has_gripped` is guessed from their widths."""
        if not has_gripped:
            self.grip(arm, width, force)

    def recover(self) -> None:  # noqa: B027
        """The operator clears a fault. Do not move."""

    def begin_trial(self) -> None:  # noqa: B027
        pass

    def judge_trial(self, read: Callable[[], None]) -> str | None:
        """The verdict on the trial that has ended, for the server's log. `read` lets a control period pass."""
        return None

    def picture(self, camera: str) -> Shot:
        """Only a simulator has cameras of its own. Another thread calls this."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Leave the arm holding its place."""
