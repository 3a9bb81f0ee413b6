"""The Robot interface across the bridge."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Self

import numpy as np

from capgym.errors import BridgeError, InputError
from capgym.hardware import protocol
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.link import Link
from capgym.hardware.protocol import RefusedError, State
from capgym.hardware.stop_client import send_stop
from capgym.robots.camera import Frame, table_depth
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.robot import CONTROL_PERIOD, ArmState, GripperState, Outcome, Trajectory

RESTING_BEAT = 0.25
SLOW_REPLY = 20.0
"""Seconds for a picture, or for a long trajectory to be checked."""


class RemoteRobot:
    """The robot behind a bridge. Without `control` it can only sense, and stop.

    Once the link has failed or control has been lost, every call is a BridgeError: it never connects anew by itself.
    """

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None, control: bool = True
    ) -> None:
        place = Address.of(address)
        self.time, self.time_limit = 0.0, math.inf
        """Seconds in motions and waits. The world does not pause in between, but that is not counted."""
        self.is_stopped = False
        self._lease, self._sequence, self._lost = "", 0, ""
        self._is_in_trial = False
        self._closing = threading.Event()
        self.camera_latencies: dict[str, float | None] = {}
        """For each camera, what the server knew of its latency at its last picture."""
        with ExitStack() as cleanup:
            # A stop has a connection to itself, so that it never waits behind another request.
            self._commands, self._beats, self._stops = (
                cleanup.enter_context(Link(each, keys)) for each in (place, place.for_stops, place.for_stops)
            )
            with self._talking():
                self.description = self._commands.ask(protocol.Describe(), protocol.Description)
                self.rig = self.description.rig
                self._kinematics, self._beats.boot = Kinematics(self.rig), self._commands.boot
                self._beats.token = self._stops.token = self._commands.token
                if control:
                    self._lease = self._acquire()
                    (keeper := threading.Thread(target=self._keep_lease, name="bridge lease", daemon=True)).start()
                    cleanup.callback(keeper.join)
            self._cleanup = cleanup.pop_all()

    def state(self, arm: int) -> ArmState:
        with self._talking():
            arms = self._commands.ask(protocol.Sense(), protocol.Sensed).arms
        if [len(each.joints) for each in arms] != [len(mount.model.links) for mount in self.rig.arms]:
            raise BridgeError("The bridge's state does not fit the robot that it described.")
        own, pose = arms[arm], self._kinematics.pose(arm, np.concatenate([each.joints for each in arms]))
        return ArmState(floats(own.joints), pose, floats(own.force), floats(own.torque), own.gripper)

    def force_bias(self, arm: int) -> Array:
        """The force and the torque that the arm reads with its hand free, and that `state` leaves out."""
        with self._talking():
            return floats(self._commands.ask(protocol.Sense(), protocol.Sensed).arms[arm].bias)

    def execute(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None = None) -> Outcome:
        rows, arms = np.asarray(trajectory.joints, "<f8"), tuple(map(int, trajectory.arms))
        if rows.ndim != 2 or rows.shape[1] != len(self.rig.home) or rows.nbytes > protocol.MAX_COMMAND_BYTES - 1024:
            raise InputError(f"A trajectory needs rows of {len(self.rig.home)} joint angles, and up to 4 MiB of them.")
        if self.time + trajectory.duration > self.time_limit:
            self.time, outcome = self.time_limit, Outcome("timeout", ())
        else:
            yielding = protocol.Yielding(**vars(compliance)) if compliance else None
            limits: dict[str, Any] = {"guard": protocol.Guarding(**vars(guard)), "compliance": yielding}
            outcome = self._run(partial(protocol.Execute, arms=arms, joints=rows.tobytes(), **limits))
        return Outcome(outcome.status, (*outcome.peak_forces, *[0.0] * len(arms))[: len(arms)], outcome.reason)

    def grip(self, arm: int, width: float, force: float) -> GripperState:
        outcome = self._run(partial(protocol.Grip, arm=int(arm), width=float(width), force=float(force)))
        if outcome.status == "out_of_bounds":
            raise InputError(f"{outcome.reason}.")
        return self.state(arm).gripper or GripperState(0.0, False)

    def wait(self, seconds: float) -> None:
        seconds = max(min(seconds, self.time_limit - self.time), 0.0)
        deadline = time.monotonic() + seconds
        with self._talking():
            while (left := deadline - time.monotonic()) > 0 and not self.is_stopped and not self._lost:
                time.sleep(min(left, RESTING_BEAT))
        self.time += seconds - max(left, 0.0)
        self.check()

    def stop(self) -> None:
        """It stays latched on the server until the operator clears it."""
        self.is_stopped = True
        send_stop(self._stops)

    def capture(self, camera: str, *, raw: bool = False) -> Frame:
        picture, rgb = self._picture(protocol.Capture(camera, raw=raw))
        pose, lens = Pose.of(picture.position, picture.quaternion), picture.intrinsics
        if picture.depth is None:
            return Frame(rgb, table_depth(lens, pose, self.rig.workspace.table or 0.0), lens, pose)
        return Frame(rgb, np.frombuffer(picture.depth, "<f4").reshape(rgb.shape[:2]), lens, pose)

    def picture(self, camera: str) -> Array:
        return self._picture(protocol.Capture(camera, depth=False))[1]

    def begin_trial(self) -> None:
        """End the trial that is running, and tell a simulated server that another begins."""
        if self._is_in_trial:
            self.end_trial()
        self._tell_of_trial(running=True)

    def end_trial(self) -> None:
        """Have a simulated server judge the trial as it stands. If none was begun, it then judges nothing."""
        self._tell_of_trial(running=False)

    def check(self) -> State:
        """Ask how the bridge is, which brings `is_stopped` up to date."""
        with self._talking():
            return self._beat(0)

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._release()
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _tell_of_trial(self, running: bool) -> None:
        self._is_in_trial = running
        if self.description.judges_trials:
            # If control has been lost, that has ended the trial, and the next call says so.
            with suppress(BridgeError), self._talking():
                self._beats.ask(protocol.Trial(self._lease, running), State)

    def _acquire(self) -> str:
        """A client that has died keeps its lease for a moment."""
        deadline = time.monotonic() + protocol.LEASE_LIFE + 0.5
        while True:
            try:
                return self._commands.ask(protocol.Acquire(), protocol.Lease).lease
            except RefusedError as refusal:
                if refusal.code != "busy" or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def _run(self, command: Any) -> Outcome:
        if not self._lease:
            raise InputError("This client was made with control=False, and cannot move the arm.")
        began = time.monotonic()
        with self._talking():
            self._beat(0)
            if self.is_stopped:
                return Outcome("stopped", ())
            try:
                self._submit(command)
            except RefusedError as refusal:
                if refusal.code not in ("bounds", "stopped"):
                    raise
                self.is_stopped |= refusal.code == "stopped"
                return (
                    Outcome("stopped", ())
                    if self.is_stopped
                    else Outcome("out_of_bounds", (), f"{refusal}. Nothing moved")
                )
            try:
                self._beat(0)
                # The beats come from the caller's own thread: if that hangs, the arm stops.
                while not (outcome := self._beat(self._sequence).outcome):
                    time.sleep(CONTROL_PERIOD)
            except (Exception, SystemExit):
                self._release()
                raise
        self.time += time.monotonic() - began
        return outcome

    def _submit(self, command: Any) -> None:
        """Once more if it came late, as it does behind another client's picture. Nothing has run then."""
        for is_last in (False, True):
            self._sequence += 1
            try:
                request = command(
                    lease=self._lease, sequence=self._sequence, seen=max(self._beats.seen, self._commands.seen)
                )
                self._commands.ask(request, State, SLOW_REPLY)
                return
            except RefusedError as refusal:
                if refusal.code != "stale" or is_last:
                    raise

    def _beat(self, sequence: int) -> State:
        beat = protocol.Beat(lease=self._lease, sequence=sequence, seen=self._beats.seen or self._commands.seen)
        state = self._beats.ask(beat if self._lease else protocol.Query(), State)
        if state.latch and state.latch.fault:
            raise RefusedError("fault", state.latch.reason)
        self.is_stopped |= state.latch is not None
        return state

    def _keep_lease(self) -> None:
        while not self._closing.wait(RESTING_BEAT) and not self._lost:
            try:
                self._beat(0)
            except (BridgeError, RefusedError) as error:
                self._lost = self._lost or str(error)

    def _release(self) -> None:
        if self._lease:
            with suppress(BridgeError, RefusedError):
                self._stops.ask(protocol.Release(self._lease), State, 0.5)

    def _picture(self, request: protocol.Capture) -> tuple[protocol.Picture, Array]:
        with self._talking():
            picture = self._commands.ask(request, protocol.Picture, SLOW_REPLY)
        self.camera_latencies[request.camera] = picture.latency
        height, width = picture.intrinsics.height, picture.intrinsics.width
        depth_fits = picture.depth is None or len(picture.depth) == 4 * height * width
        if min(height, width) < 1 or len(picture.rgb) != 3 * height * width or not depth_fits:
            raise BridgeError(f'The bridge\'s picture from "{request.camera}" has the wrong size.')
        return picture, np.frombuffer(picture.rgb, np.uint8).reshape(height, width, 3)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if self._lost:
            raise BridgeError(self._lost)
        try:
            yield
        except KeyboardInterrupt:
            if self._lease:
                self.stop()
            raise
        except RefusedError as refusal:
            if refusal.code == "lease":
                self._lost = str(refusal)
            raise (InputError if refusal.code in ("invalid", "malformed") else BridgeError)(str(refusal)) from None
        except BridgeError as error:
            self._lost = str(error)
            raise
