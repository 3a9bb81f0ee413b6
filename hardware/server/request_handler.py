"""What the server does about each request."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from capgym.errors import DriverError, unknown_name
from capgym.hardware import protocol
from capgym.hardware.driver import Driver, Reading
from capgym.hardware.plugins import versions
from capgym.hardware.protocol import RefusedError, Reply
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.server.command_checks import vet_grip, vet_motion
from capgym.hardware.server.control_loop import ControlLoop
from capgym.hardware.server.interlock import HOW_TO_CLEAR, Interlock
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.hardware.server.views import Views
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.guards import Compliance
from capgym.robots.kinematics import Kinematics

STALL_BEATS = 2.5
"""A driver that gives no reading for this many times the heartbeat's limit has a fault."""


class BridgeRequestHandler:
    """One thread calls `command`, another `signal`, and a third runs the `loop`."""

    def __init__(self, robot: RobotFile, driver: Driver, tell: Callable[[str], None], cleanup: ExitStack) -> None:
        given = {key: value for key, value in msgspec.structs.asdict(robot.tracking).items() if value is not None}
        # A real arm's slowness is no fact about its simulation.
        tracking = driver.tracking if driver.simulated else replace(driver.tracking, **given)
        heartbeat = robot.limits.heartbeat
        self.interlock = Interlock(heartbeat, tell)
        # Before anything slow, so that the arm is read before it can have sunk.
        self._paced = PacedDriver(driver, tracking, max(STALL_BEATS * heartbeat, 0.5))
        self.loop = ControlLoop(self._paced, self.interlock, tell)
        self._views = Views(robot, driver, tell, cleanup)
        self._kinematics, self._fence = Kinematics(driver.rig), WorkspaceCollisionChecker(driver.rig)
        self.description = protocol.Description(
            driver=str(robot.driver.values.get("name", type(driver).__name__)).strip(),
            simulated=driver.simulated,
            versions=versions(["capgym", *driver.packages, *self._views.packages]),
            rig=self._views.rig,
            uncalibrated=self._views.uncalibrated,
            unknown_lenses=self._views.unknown_lenses,
            heartbeat=heartbeat,
            arrived=tracking.arrived,
            devices=self._views.devices,
            judges_trials=driver.simulated,
        )
        self._paced.tick()

    def command(self, request: protocol.Command) -> Reply:
        match request:
            case protocol.Describe():
                return self.description
            case protocol.Sense():
                return self._sense()
            case protocol.Capture():
                return self._capture(request)
            case protocol.Acquire():
                return protocol.Lease(self.interlock.acquire())
            case protocol.Execute():
                self.interlock.admit(request)
                trajectory, guard = vet_motion(request, self._kinematics, self._fence, self._now())
                compliance = Compliance(**msgspec.structs.asdict(request.compliance)) if request.compliance else None
                self.interlock.arm(request, partial(self.loop.move, trajectory, guard, compliance))
            case protocol.Grip():
                self.interlock.admit(request)
                width, force = vet_grip(request, self._kinematics, self._fence, self._now())
                self.interlock.arm(request, partial(self.loop.grip, request.arm, width, force))
        return self.interlock.state()

    def signal(self, request: protocol.Signal, from_operator: bool) -> Reply:
        self._notice_stall()
        match request:
            case protocol.Beat():
                return self.interlock.beat(request)
            case protocol.Release():
                self.interlock.release(request.lease)
            case protocol.Trial():
                self.interlock.trial(request.lease, request.running)
            case protocol.Stop():
                self.interlock.stop("The arm has been stopped.")
            case protocol.Clear() if from_operator:
                self.interlock.ask_to_clear(request.latch)
            case protocol.Clear():
                raise RefusedError("forbidden", "Only the operator clears a stop, with the server's own keys folder.")
        return self.interlock.state()

    def _notice_stall(self) -> None:
        if (stall := self._paced.stall) and not ((latch := self.interlock.state().latch) and latch.fault):
            self.interlock.stop(f"The arm has a fault. {stall}", fault=True)

    def _now(self) -> Reading:
        try:
            self._refuse_after_fault()
            return self._paced.fresh()
        except DriverError:
            self._notice_stall()
            self._refuse_after_fault()
            raise

    def _refuse_after_fault(self) -> None:
        if (latch := self.interlock.state().latch) and latch.fault:
            raise RefusedError("fault", f"{latch.reason} {HOW_TO_CLEAR}")

    def _sense(self) -> protocol.Sensed:
        now, rig, arms = self._now(), self._views.rig, []
        for arm in range(len(rig.arms)):
            force, torque = map(tuple, self.loop.bias.felt(now, arm).reshape(2, 3).tolist())
            gripper = now.grippers[arm]
            gripper = gripper and replace(gripper, width=float(gripper.width), holding=bool(gripper.holding))
            joints, bias = now.joints[rig.joint_slices[arm]].tolist(), tuple(self.loop.bias.wrenches[arm].tolist())
            arms.append(protocol.SensedArm(joints, force, torque, gripper, bias))
        return protocol.Sensed(arms)

    def _capture(self, request: protocol.Capture) -> protocol.Picture:
        rig, name = self._views.rig, request.camera
        if name not in rig.camera_names:
            raise RefusedError("invalid", unknown_name("camera", name, rig.camera_names))
        self._now()
        if self.interlock.has_job:
            raise RefusedError("busy", "The arm is moving, and pictures are taken only when it has settled.")
        movements = self._paced.settled()
        shot, pose = self._views.take(name, movements, request.raw), rig.camera(name).pose
        if name in rig.wrist_cameras:
            pose = self._kinematics.pose(rig.wrist_cameras[name], self._now().joints) @ pose
        depth = shot.depth if request.depth and rig.camera(name).senses_depth else None
        return protocol.Picture(
            intrinsics=rig.intrinsics(name, 0),
            position=tuple(pose.position.tolist()),
            quaternion=tuple(pose.quaternion.tolist()),
            rgb=shot.rgb.astype(np.uint8, copy=False).tobytes(),
            depth=None if depth is None else depth.astype("<f4", copy=False).tobytes(),
            latency=self._views.latency(name, movements),
        )
