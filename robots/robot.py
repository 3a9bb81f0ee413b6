"""This module defines `Robot`, the one interface through which primitives reach a robot, simulated or real.

Primitives are the functions, such as `move_to`, with which a language model's code controls the robot. The rig
describes the arms, cameras and workspace, and an arm is named by its index in it. A guard is the set of limits on force
and on tracking error that may stop a motion early. Poses and wrenches are in the base frame of the first arm.
"""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from capgym.robots.camera import Frame
from capgym.robots.guards import Compliance, Guard
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig

CONTROL_PERIOD = 0.01
"""This many seconds lie between two setpoints of a trajectory, and between two checks of its guard."""

Status: TypeAlias = Literal["reached", "contact", "blocked", "unreachable", "out_of_bounds", "timeout", "stopped"]
"""A status says how a motion ended, or why it was refused.

- "reached": The arm arrived at the end.
- "contact": The hand felt more force than its guard allows, or the touch that it was feeling for.
- "blocked": The arm was held back from its setpoints, or pushed too far off its path.
- "unreachable": The arm cannot take a pose on the way, or the robot would hit itself.
- "out_of_bounds": The motion would leave the workspace, or enter the table or a keep-out box.
- "timeout": The episode's time ran out, or the motion would be too long.
- "stopped": The robot was told to stop.
"""


@dataclass(frozen=True, eq=False)
class GripperState:
    """This is the gap between a gripper's fingers, in metres, and whether they are squeezing something."""

    width: float
    holding: bool


@dataclass(frozen=True, eq=False)
class ArmState:
    """This is what one arm senses at one time.

    Attributes:
        joints: The angles of this arm's joints, in radians.
        pose: The pose of the tool frame, which lies between the fingertips.
        force: The force that the world exerts on the hand, in newtons.
        torque: The torque that the world exerts on the hand about the tool point, in N·m.
        gripper: The gripper's state, or None if the hand has no gripper.
    """

    joints: Array
    pose: Pose
    force: Array
    torque: Array
    gripper: GripperState | None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """This is a timed sequence of joint setpoints.

    Attributes:
        arms: The arms that follow the setpoints. Any other arm stands still.
        joints: The angles of ALL the rig's joints in radians, with one row for each control period.
    """

    arms: tuple[int, ...]
    joints: Array

    @property
    def duration(self) -> float:
        """Return the seconds from the first setpoint to the last."""
        return (len(self.joints) - 1) * CONTROL_PERIOD


@dataclass(frozen=True)
class Outcome:
    """This says how the execution of a trajectory ended.

    Attributes:
        peak_forces: The largest force that each of the trajectory's arms felt, in newtons. With "reached", none is
            over the guard's limit, and an initial load that an arm backed away from is left out.
        reason: An explanation in words, where the status alone does not say enough.
    """

    status: Status
    peak_forces: tuple[float, ...]
    reason: str = ""


class Robot(Protocol):
    """This is one or more arms with their cameras. It reports only what a real robot can sense.

    One thread at a time uses it, except for `stop`.
    """

    @property
    def rig(self) -> Rig:
        """Return the description of the arms, the cameras and the workspace."""

    @property
    def time(self) -> float:
        """Return the seconds since the episode began."""

    @property
    def is_live(self) -> bool:
        """Return whether the world goes on between calls, as a real room does, though `time` does not count that."""

    def state(self, arm: int) -> ArmState:
        """Return what an arm senses now."""

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        """Follow a trajectory that starts where the arms are, until it ends or its guard trips.

        With `compliance`, the hand yields to the forces on it along the way.

        A trajectory that starts elsewhere or breaks a joint's limits raises an InputError, and nothing moves.
        """

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        """Move the fingers towards a gap of `width` metres with at most `force` newtons, and wait until they rest.

        Fingers that meet an object keep pressing on it afterwards.
        """

    def wait(self, seconds: float) -> None:
        """Let time pass while the arms hold their positions."""

    def stop(self) -> None:
        """End the running motion, and every later one, as "stopped". Any thread may call this."""

    def capture(self, camera: str) -> Frame:
        """Return an RGB-D frame from the camera that has this name."""

    def picture(self, camera: str) -> Array:
        """Return only the colour image that `capture` would give."""


def hand_poses(robot: Robot) -> list[Pose]:
    """Return the present pose of each arm's tool."""
    return [robot.state(arm).pose for arm in range(len(robot.rig.arms))]
