"""This module carries out the requests that the bridge's server has decoded and authenticated.

*Commands* come from the command port, and may take long, as a picture or the check of a trajectory does. *Signals*,
such as stops and heartbeats, come from the stop port, and never wait. Neither moves the arm here: a motion that passes
its checks is left with the interlock, and the control loop runs it once its client's heartbeat has started it.

The server runs beside a real arm. Its *interlock* decides which client may move the arm, and keeps a stop or a fault in
force (*latched*) until the operator clears it. The operator is a client with the server's own key, or on a server
without keys the user who started it.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from capgym.errors import DriverError, unknown_name
from capgym.hardware import protocol
from capgym.hardware.driver import Driver, Reading
from capgym.hardware.plugins import installed_versions
from capgym.hardware.protocol import Latch, RefusedError, Reply
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.server.bounds import gripper_widths
from capgym.hardware.server.calibrated_cameras import CalibratedCameras
from capgym.hardware.server.command_checks import check_grip_command, check_motion_command
from capgym.hardware.server.control_loop import ControlLoop
from capgym.hardware.server.interlock import HOW_TO_CLEAR, Interlock
from capgym.hardware.server.knock_watch import KnockWatch
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.robots.camera import Frame
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.control import Tracking
from capgym.robots.guards import Compliance
from capgym.robots.kinematics import Kinematics

STALL_HEARTBEATS = 2.5
"""A driver has a fault if it gives no reading for this many times the robot file's `limits.heartbeat`."""
MIN_STALL_SECONDS = 0.5
"""However short the heartbeat is, a driver gets at least this many seconds."""


class BridgeRequestHandler:
    """This answers requests. One thread calls `handle_command`, another `handle_signal`, and a third runs the loop.

    A stop that comes to the command port is the exception: the first thread passes it to `handle_signal`.

    Attributes:
        interlock: What decides which client may move the arm, and keeps a stop or a fault latched.
        control_loop: The loop that reads and commands the driver. The caller has to run it.
        description: The reply that describes this robot.
    """

    def __init__(self, robot: RobotFile, driver: Driver, log: Callable[[str], None], cleanup: ExitStack) -> None:
        """Take hold of the arm, and open the cameras, which `cleanup` closes. `log` takes a line of text."""
        tracking = _tracking_for(robot, driver)
        heartbeat = robot.limits.heartbeat
        self.interlock = Interlock(heartbeat, log)
        reading_timeout = max(STALL_HEARTBEATS * heartbeat, MIN_STALL_SECONDS)
        # This comes before anything slow, so that the arm is read before it can have sunk.
        self._paced_driver = PacedDriver(driver, tracking, reading_timeout)
        self.control_loop = ControlLoop(self._paced_driver, self.interlock, log)
        self._cameras = CalibratedCameras(robot, driver, log, cleanup)
        self._knock_watch = KnockWatch(driver.rig, log)
        # These two are not thread-safe, so the command thread has its own, apart from the control loop's.
        self._kinematics = Kinematics(driver.rig)
        self._collision_checker = WorkspaceCollisionChecker(driver.rig)
        self.description = protocol.Description(
            driver=str(robot.driver.values.get("name", type(driver).__name__)).strip(),
            simulated=driver.simulated,
            versions=installed_versions(["capgym", *driver.packages, *self._cameras.packages]),
            rig=self._cameras.rig,
            uncalibrated=self._cameras.uncalibrated,
            unknown_lenses=self._cameras.unknown_lenses,
            heartbeat=heartbeat,
            arrived=tracking.arrived,
            devices=self._cameras.devices,
            judges_trials=driver.simulated,
        )
        # Opening the cameras took time, and an old reading would look like a stalled driver.
        self._paced_driver.tick()

    def handle_command(self, request: protocol.Command) -> Reply:
        """Answer a request from the command port, or raise a RefusedError."""
        match request:
            case protocol.DescribeRobot():
                return self.description
            case protocol.Sense():
                return self._sense()
            case protocol.Capture():
                return self._capture(request)
            case protocol.Acquire():
                return protocol.Lease(self.interlock.acquire())
            case protocol.Execute():
                self._accept_motion(request)
            case protocol.MoveGripper():
                self._accept_grip(request)
        return self.interlock.state()

    def handle_signal(self, request: protocol.Signal, from_operator: bool) -> Reply:
        """Answer a request from the stop port, or raise a RefusedError. Only the operator may clear a stop."""
        self._latch_if_stalled()
        match request:
            case protocol.Beat():
                return self.interlock.beat(request)
            case protocol.Release():
                self.interlock.release(request.lease)
            case protocol.AnnounceTrial():
                self.interlock.announce_trial(request.lease, request.running)
            case protocol.Stop():
                self.interlock.stop("The arm has been stopped.")
            case protocol.Clear() if from_operator:
                self.interlock.request_clear(request.latch)
            case protocol.Clear():
                raise RefusedError("forbidden", "Only the operator clears a stop, with the server's own keys folder.")
        return self.interlock.state()

    def _accept_motion(self, request: protocol.Execute) -> None:
        """Check a trajectory, and leave it with the interlock to wait for its first heartbeat."""
        self.interlock.admit(request)
        reading = self._fresh_reading()
        trajectory, guard = check_motion_command(request, self._kinematics, self._collision_checker, reading)
        compliance = None
        if request.compliance:
            settings = request.compliance
            compliance = Compliance(linear=settings.linear, angular=settings.angular, press=settings.press)
        self.interlock.create_job(request, partial(self.control_loop.move, trajectory, guard, compliance))

    def _accept_grip(self, request: protocol.MoveGripper) -> None:
        """Check a motion of the fingers, and leave it with the interlock to wait for its first heartbeat."""
        self.interlock.admit(request)
        reading = self._fresh_reading()
        width, force = check_grip_command(request, self._kinematics, self._collision_checker, reading)
        self.interlock.create_job(request, partial(self.control_loop.grip, request.arm, width, force))

    def _latch_if_stalled(self) -> None:
        """Latch a fault if the driver hangs. The control thread cannot notice that, since it is the one that hangs."""
        stall = self._paced_driver.describe_stall()
        if stall and not self._latched_fault():
            self.interlock.stop(f"The arm has a fault. {stall}", fault=True)

    def _fresh_reading(self) -> Reading:
        """Return what the arm senses now, or refuse the request if the arm has a fault."""
        try:
            self._refuse_after_fault()
            return self._paced_driver.fresh_reading()
        except DriverError:
            self._latch_if_stalled()
            self._refuse_after_fault()
            raise

    def _refuse_after_fault(self) -> None:
        fault = self._latched_fault()
        if fault:
            raise RefusedError("fault", f"{fault.reason} {HOW_TO_CLEAR}")

    def _latched_fault(self) -> Latch | None:
        """Return the latch if it is a fault, and None if there is none or it is a plain stop."""
        latch = self.interlock.state().latch
        if latch and latch.fault:
            return latch
        return None

    def _sense(self) -> protocol.Sensed:
        """Return each arm's state, with the bias, which it reads while it touches nothing, taken out of its wrench."""
        reading = self._fresh_reading()
        rig = self._cameras.rig
        force_bias = self.control_loop.force_bias
        sensed_arms = []
        for arm in range(len(rig.arms)):
            wrench = force_bias.corrected_wrench(reading, arm)
            gripper = reading.grippers[arm]
            if gripper:
                # A driver may give numpy's types, or an integer for a flag.
                gripper = replace(gripper, width=float(gripper.width), holding=bool(gripper.holding))
            sensed_arm = protocol.SensedArm(
                joints=reading.joints[rig.joint_slices[arm]].tolist(),
                force=tuple(wrench[:3].tolist()),
                torque=tuple(wrench[3:].tolist()),
                gripper=gripper,
                bias=tuple(force_bias.wrenches[arm].tolist()),
            )
            sensed_arms.append(sensed_arm)
        return protocol.Sensed(sensed_arms)

    def _capture(self, request: protocol.Capture) -> protocol.Picture:
        """Take a picture once the arm has settled, and return it with the camera's pose in the base frame."""
        rig = self._cameras.rig
        name = request.camera
        if name not in rig.camera_names:
            raise RefusedError("invalid", unknown_name("camera", name, rig.camera_names))
        # This refuses the picture if the arm has a fault.
        self._fresh_reading()
        if self.interlock.has_job:
            raise RefusedError("busy", "The arm is moving, and pictures are taken only when it has settled.")
        movements = self._paced_driver.wait_until_settled()
        shot = self._cameras.take_picture(name, movements, request.raw)
        camera = rig.camera(name)
        pose = camera.pose
        if name in rig.wrist_cameras:
            tool_pose = self._kinematics.pose(rig.wrist_cameras[name], self._fresh_reading().joints)
            pose = tool_pose @ pose
        depth = None
        if request.depth and camera.senses_depth and shot.depth is not None:
            depth = shot.depth.astype("<f4", copy=False).tobytes()
            if not request.raw and name not in self._cameras.uncalibrated:
                self._check_for_knock(name, Frame(shot.rgb, shot.depth, self._cameras.intrinsics(name), pose))
        return protocol.Picture(
            intrinsics=self._cameras.intrinsics(name),
            position=tuple(pose.position.tolist()),
            quaternion=tuple(pose.quaternion.tolist()),
            rgb=shot.rgb.astype(np.uint8, copy=False).tobytes(),
            depth=depth,
            latency=self._cameras.latency(name, movements),
        )

    def _check_for_knock(self, name: str, frame: Frame) -> None:
        reading = self._fresh_reading()
        self._kinematics.set_widths(gripper_widths(reading))
        self._knock_watch.check(name, frame, self._kinematics.solids(reading.joints))


def _tracking_for(robot: RobotFile, driver: Driver) -> Tracking:
    """Return how closely the arm follows its setpoints: as the driver says, unless the robot file overrides that."""
    if driver.simulated:
        # A real arm's slowness is no fact about its simulation.
        return driver.tracking
    overrides = {key: value for key, value in msgspec.structs.asdict(robot.tracking).items() if value is not None}
    return replace(driver.tracking, **overrides)
