"""The one interface through which primitives reach a robot, simulated or real."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from capgym.robots.camera import Frame
from capgym.robots.guards import Compliance, Guard
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig

CONTROL_PERIOD = 0.01
"""Seconds between a trajectory's setpoints, and between two checks of its guard."""

Status: TypeAlias = Literal["reached", "contact", "blocked", "unreachable", "out_of_bounds", "timeout", "stopped"]


@dataclass(frozen=True, eq=False)
class GripperState:
    width: float
    holding: bool


@dataclass(frozen=True, eq=False)
class ArmState:
    """What an arm senses. The wrench is the world's on the hand, in the base frame, about the tool point."""

    joints: Array
    pose: Pose
    force: Array
    torque: Array
    gripper: GripperState | None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Setpoints for all of a rig's joints, one row each control period. Only `arms` follow them."""

    arms: tuple[int, ...]
    joints: Array

    @property
    def duration(self) -> float:
        return (len(self.joints) - 1) * CONTROL_PERIOD


@dataclass(frozen=True)
class Outcome:
    """How a trajectory ended, with the largest force that each of its arms felt.

    With "reached", none is over the guard's limit, and a load from before that an arm backed away from is left out.
    """

    status: Status
    peak_forces: tuple[float, ...]
    reason: str = ""
    """In words, where the status alone would not tell."""


class Robot(Protocol):
    """One or more arms with their cameras. All that it reports, a real robot can sense."""

    @property
    def rig(self) -> Rig: ...

    @property
    def time(self) -> float:
        """Seconds since the episode began."""

    def state(self, arm: int) -> ArmState: ...

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        """Follow a trajectory that starts where the arms are, until it ends or its guard trips.

        One that starts elsewhere or breaks a joint's limits is an InputError, and moves nothing.
        """

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        """Move the fingers towards `width`, with at most `force`, and keep pressing if they are stopped."""

    def wait(self, seconds: float) -> None: ...

    def stop(self) -> None:
        """End the running motion, and every later one, as "stopped". Any thread may call this."""

    def capture(self, camera: str) -> Frame: ...

    def picture(self, camera: str) -> Array:
        """The colours of `capture` alone."""
