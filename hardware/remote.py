"""This module implements the `Robot` interface for a robot behind a bridge, the server that runs beside a real arm.

It turns each call into the messages of `capgym.hardware.protocol`, and checks the replies. `ClientSession` takes care
of the connections, of the lease that gives this client control, and of the heartbeats.
"""

import math
import os
import time
from contextlib import ExitStack
from functools import partial
from typing import Self

import numpy as np

from capgym.errors import BridgeError, InputError
from capgym.hardware import protocol
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.client_session import IDLE_BEAT_INTERVAL, SLOW_REPLY_TIMEOUT, ClientSession, CommandFactory
from capgym.robots.camera import Frame, table_depth
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.robot import ArmState, GripperState, Outcome, Trajectory

MAX_TRAJECTORY_BYTES = protocol.MAX_COMMAND_BYTES - 1024
"""This leaves 1 KiB of a command for its other fields."""
RGB_BYTES_PER_PIXEL = 3
DEPTH_BYTES_PER_PIXEL = 4


class RemoteRobot:
    """This is the robot behind a bridge.

    Once the connection has failed or control has been lost, every call that senses, waits or moves is a BridgeError. It
    never reconnects by itself. `stop` and `close` can still be called. One thread at a time may move the robot, and any
    thread may `stop` it meanwhile.

    Attributes:
        description: What the server says about itself and its robot.
        rig: The robot's arms, cameras and workspace.
        time: The seconds spent in motions and waits. The world does not pause in between, but that is not counted.
        time_limit: The `time` at which a wait ends, and past which no trajectory may be planned to go. A `grip`, or an
            arm that is slow to settle, can overrun it.
        camera_latencies: For each camera, the latency in seconds that the server gave with its last picture.
    """

    is_live = True

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None, control: bool = True
    ) -> None:
        """Connect to a bridge.

        Args:
            address: The bridge's command port.
            keys: This client's key folder, if the server uses keys.
            control: Whether to take control of the arm. Without it this client can only sense, and stop the arm.
        """
        command_address = Address.of(address)
        self.time = 0.0
        self.time_limit = math.inf
        self.camera_latencies: dict[str, float | None] = {}
        self._is_in_trial = False
        with ExitStack() as cleanup:
            self._session = ClientSession(command_address, keys, cleanup)
            self.description = self._session.describe_robot()
            self.rig = self.description.rig
            self._kinematics = Kinematics(self.rig)
            if control:
                self._session.take_control(cleanup)
            self._cleanup = cleanup.pop_all()

    @property
    def is_stopped(self) -> bool:
        """Return whether this client has stopped the arm, or has learned that someone else did."""
        return self._session.is_stopped

    def state(self, arm: int) -> ArmState:
        """Return what an arm senses now, with the tool's pose computed from its joints."""
        sensed_arms = self._session.ask(protocol.Sense(), protocol.Sensed).arms
        joint_counts = [len(sensed.joints) for sensed in sensed_arms]
        if joint_counts != [len(mount.model.links) for mount in self.rig.arms]:
            raise BridgeError("The bridge's state does not fit the robot that it described.")
        rig_joints = np.concatenate([sensed.joints for sensed in sensed_arms])
        sensed = sensed_arms[arm]
        pose = self._kinematics.pose(arm, rig_joints)
        return ArmState(floats(sensed.joints), pose, floats(sensed.force), floats(sensed.torque), sensed.gripper)

    def force_bias(self, arm: int) -> Array:
        """Return the force and the torque that the arm reads with its hand free, which `state` leaves out."""
        return floats(self._session.ask(protocol.Sense(), protocol.Sensed).arms[arm].bias)

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        """Follow a trajectory until it ends or its guard trips.

        The guard has the forces and the tracking error at which the motion ends early. With `compliance` the hand
        yields to the forces on it. A trajectory that would pass the time limit is not begun, and uses up the time left.
        """
        setpoints = np.asarray(trajectory.joints, "<f8")
        arms = tuple(map(int, trajectory.arms))
        joint_count = len(self.rig.home)
        if setpoints.ndim != 2 or setpoints.shape[1] != joint_count or setpoints.nbytes > MAX_TRAJECTORY_BYTES:
            raise InputError(f"A trajectory needs rows of {joint_count} joint angles, and up to 4 MiB of them.")
        if self.time + trajectory.duration > self.time_limit:
            self.time = self.time_limit
            outcome = Outcome("timeout", ())
        else:
            outcome = self._run_command(_execute_command(arms, setpoints, guard, compliance))
        # A motion that never began has no peak forces, and callers expect one for each arm.
        padded_forces = outcome.peak_forces + (0.0,) * len(arms)
        return Outcome(outcome.status, padded_forces[: len(arms)], outcome.reason)

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        """Move the fingers towards `width` metres with `force` newtons, and return how they end up.

        The server lowers the force to the gripper's limit. A gripper with no force control ignores it.
        """
        outcome = self._run_command(partial(protocol.MoveGripper, arm=int(arm), width=float(width), force=float(force)))
        if outcome.status == "out_of_bounds":
            raise InputError(f"{outcome.reason}.")
        return self.state(arm).gripper or GripperState(0.0, False)

    def wait(self, seconds: float) -> None:
        """Let real time pass. The wait ends early at the time limit, on a stop, or if the connection fails."""
        seconds = max(min(seconds, self.time_limit - self.time), 0.0)
        deadline = time.monotonic() + seconds
        with self._session.handling_errors():
            seconds_left = deadline - time.monotonic()
            while seconds_left > 0 and not self.is_stopped and not self._session.failure:
                time.sleep(min(seconds_left, IDLE_BEAT_INTERVAL))
                seconds_left = deadline - time.monotonic()
        self.time += seconds - max(seconds_left, 0.0)
        self.check()

    def stop(self) -> None:
        """Stop the arm, from any thread. It stays stopped until its operator clears the stop on the server."""
        self._session.stop()

    def capture(self, camera: str, *, raw: bool = False) -> Frame:
        """Take a picture with its depth and the camera's pose. `raw` leaves the lens's distortion in.

        If the camera senses no depth, each pixel is taken to lie on the table.
        """
        picture, rgb = self._request_picture(protocol.Capture(camera, raw=raw))
        pose = Pose.of(picture.position, picture.quaternion)
        if picture.depth is None:
            depth = table_depth(picture.intrinsics, pose, self.rig.workspace.table or 0.0)
        else:
            depth = np.frombuffer(picture.depth, "<f4").reshape(rgb.shape[:2])
        return Frame(rgb, depth, picture.intrinsics, pose)

    def picture(self, camera: str) -> Array:
        """Take a picture, and return only its colours."""
        _, rgb = self._request_picture(protocol.Capture(camera, depth=False))
        return rgb

    def begin_trial(self) -> None:
        """End the running trial, which is one attempt at the task, and tell a simulated server that another begins."""
        if self._is_in_trial:
            self.end_trial()
        self._announce_trial(running=True)

    def end_trial(self) -> None:
        """Have a simulated server judge the trial as it stands. If none was begun, the server judges nothing."""
        self._announce_trial(running=False)

    def check(self) -> protocol.State:
        """Ask for the server's state, which brings `is_stopped` up to date. A fault is a BridgeError."""
        return self._session.poll()

    def close(self) -> None:
        """Give up control, and disconnect. A second call does nothing."""
        if not self._session.has_ended:
            self._session.end()
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _announce_trial(self, running: bool) -> None:
        self._is_in_trial = running
        if self.description.judges_trials:
            self._session.announce_trial(running)

    def _run_command(self, make_command: CommandFactory) -> Outcome:
        """Run a motion of the arm or the fingers, and count its time."""
        outcome, seconds = self._session.run_command(make_command)
        self.time += seconds
        return outcome

    def _request_picture(self, request: protocol.Capture) -> tuple[protocol.Picture, Array]:
        """Return the server's reply, whose sizes have been checked, and its colours as an array."""
        picture = self._session.ask(request, protocol.Picture, SLOW_REPLY_TIMEOUT)
        self.camera_latencies[request.camera] = picture.latency
        height = picture.intrinsics.height
        width = picture.intrinsics.width
        rgb_fits = len(picture.rgb) == RGB_BYTES_PER_PIXEL * height * width
        depth_fits = picture.depth is None or len(picture.depth) == DEPTH_BYTES_PER_PIXEL * height * width
        if min(height, width) < 1 or not rgb_fits or not depth_fits:
            raise BridgeError(f'The bridge\'s picture from "{request.camera}" has the wrong size.')
        return picture, np.frombuffer(picture.rgb, np.uint8).reshape(height, width, 3)


def _execute_command(
    arms: tuple[int, ...], setpoints: Array, guard: Guard, compliance: Compliance | None
) -> CommandFactory:
    """Return a factory for the command that follows these setpoints."""
    wire_guard = protocol.GuardSettings(guard.max_force, guard.touch, guard.max_lag)
    wire_compliance = None
    if compliance:
        wire_compliance = protocol.ComplianceSettings(compliance.linear, compliance.angular, compliance.press)
    return partial(
        protocol.Execute, arms=arms, joints=setpoints.tobytes(), guard=wire_guard, compliance=wire_compliance
    )
