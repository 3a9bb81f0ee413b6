"""This module controls the Franka Hand, the parallel gripper of a Panda or an FR3.

Every call to the hand waits for the network, so the calls of each control period are made on background threads. A
"command" is one blocking `move` or `grasp` call to the hand. A "job" is the background work round one command: it waits
for the job before it, sends the command, watches it, and stops it if need be. Widths are in metres.

The jobs work round three faults of the firmware, which libfranka's users have reported. `stop` works about half the
time, and lets go of a grasp. A `grasp` that is sent during a grasp fails or hangs. A command that was stopped may never
return.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from capgym.errors import DriverError
from capgym.hardware.drivers.fingers import EMPTY_WIDTH, STILL_WIDTH
from capgym.hardware.drivers.watchdog import StaleStateWatchdog
from capgym.robots.arm_model import Gripper
from capgym.robots.robot import GripperState

MIN_GRASP_FORCE = 30.0
"""The hand grasps with at least this many newtons, however little is asked for."""
STATE_TIMEOUT = 2.0
"""Its state is stale after this many seconds. It sends only about ten states a second, and fewer while it moves."""
WIDTH_TOLERANCE = 0.005
"""The width of a grasp that is to count, or the stroke that homing finds, may be off by this many metres."""
STOP_ATTEMPTS = 6
"""A command is told to stop up to this many times. With the waits between, that is longer than a whole stroke takes."""
STOP_WAIT_SECONDS = 0.15
"""After each stop, the command gets this long to end."""
STALL_SECONDS = 2.0
"""A move in which the fingers stand still for this long has met an obstacle."""
POLL_SECONDS = 0.01

T = TypeVar("T")


class FrankaHand:
    """This runs the hand's jobs one at a time in the background, and keeps its latest state for the control thread.

    Only that one thread calls it. It has to keep calling `read`, since nothing else renews the state that jobs watch.
    """

    def __init__(self, connection: Any, model: Gripper) -> None:
        """Home the hand if it has not been homed, and begin to read its state.

        Args:
            connection: The `franky.Gripper` that is connected to the hand.
            model: The gripper's model, which gives its speed and the stroke to expect.
        """
        self._connection = connection
        self._model = model
        # Until the hand has been homed, it reads its stroke as 0 and takes no other command.
        if not connection.state.max_width:
            self._home()
        self._state = connection.state
        self._job: Future[float] | None = None
        """This is the latest job, whose result is the `time.monotonic` at which it ended."""
        self._cancelled = threading.Event()
        self._state_request = _in_background(self._request_state)
        self._watchdog = StaleStateWatchdog("hand", STATE_TIMEOUT)

    def begin(self, width: float, force: float) -> None:
        """Cancel any running job, and start one that moves to `width`, or at 0 grasps with `force` newtons."""
        previous_job = self._job
        self.stop()
        self._cancelled = threading.Event()
        self._job = _in_background(partial(self._run_job, previous_job, self._cancelled, width, force))

    def stop(self) -> None:
        """Cancel the running job. If the hand ignores every stop it ends its stroke, and `read` gives the result."""
        self._cancelled.set()

    def read(self) -> tuple[GripperState, bool]:
        """Return the latest state of the fingers and whether they are moving, without waiting.

        This also raises the error of a job that has failed.
        """
        if self._state_request.done():
            requested_at, self._state = self._state_request.result()
            self._state_request = _in_background(self._request_state)
            # A job counts as running until a state from after its end has come.
            if self._job and self._job.done() and requested_at > self._job.result():
                self._job = None
        self._watchdog.check(self._state.time.to_sec())
        width = max(float(self._state.width), 0.0)
        is_moving = self._job is not None
        # The hand also sets its flag when it has closed on nothing.
        is_holding = bool(self._state.is_grasped) and width > EMPTY_WIDTH
        return GripperState(width, is_holding), is_moving

    def recover(self) -> None:
        """Forget the job or the read that failed, and begin to read the state again."""
        self.stop()
        if self._job:
            wait([self._job], STATE_TIMEOUT)
        self._job = None
        self._state_request = _in_background(self._request_state)
        self._watchdog = StaleStateWatchdog("hand", STATE_TIMEOUT)

    def _request_state(self) -> tuple[float, Any]:
        """Ask the hand for its state, and return the `time.monotonic` of the request with the answer."""
        requested_at = time.monotonic()
        return requested_at, self._connection.state

    def _home(self) -> None:
        """Let the hand measure its stroke, and raise if that fails or the stroke is shorter than the model's."""
        if not self._connection.homing():
            raise DriverError("The hand has not been homed, and homing it failed. Look in Desk.")
        stroke = self._connection.state.max_width
        if stroke < self._model.max_width - WIDTH_TOLERANCE:
            raise DriverError(
                f"Homing found the hand's stroke to be {stroke:.3f} m, and not {self._model.max_width:g}. "
                "Empty the fingers and home them in Desk, or set gripper.max_width."
            )

    def _run_job(
        self, previous_job: Future[float] | None, cancelled: threading.Event, width: float, force: float
    ) -> float:
        """Carry out one command after the previous job has ended, and return the `time.monotonic` at the end."""
        if previous_job:
            wait([previous_job])
            self._wait_for_new_state()
        state_before = self._state
        if not state_before.max_width:
            raise DriverError("The hand has lost its homing. Empty the fingers, and restart the server.")
        # To grasp anew the hand would have to let go first, so it keeps the force that it has.
        if cancelled.is_set() or (width == 0 and state_before.is_grasped):
            return time.monotonic()
        command = self._send_command(width, force, stroke=state_before.max_width)
        self._wait_for_command(command, cancelled, can_stall=width > 0)
        has_succeeded = command.done() and not command.exception() and command.result()
        error = command.exception() if command.done() else None
        self._stop_command(command)
        if not has_succeeded and not cancelled.is_set():
            self._raise_unless_harmless(width, state_before, error)
        return time.monotonic()

    def _send_command(self, width: float, force: float, stroke: float) -> Future[bool]:
        """Start a move, or a grasp if `width` is 0. The future gives whether the hand reports success."""
        speed = self._model.speed
        if width == 0:
            # The hand lets go if a grasp ends outside its inner and outer tolerance, so these admit every width.
            outer_tolerance = stroke + WIDTH_TOLERANCE
            return _in_background(partial(self._connection.grasp, 0.0, speed, force, WIDTH_TOLERANCE, outer_tolerance))
        return _in_background(partial(self._connection.move, min(width, stroke), speed))

    def _wait_for_command(self, command: Future[bool], cancelled: threading.Event, can_stall: bool) -> None:
        """Wait until the command ends, is cancelled, or has stalled. A stalled move would go on for minutes.

        `can_stall` is False for a grasp, whose fingers are meant to be stopped by an object.
        """
        last_width = self._state.width
        moved_at = time.monotonic()
        while not wait([command], POLL_SECONDS).done and not cancelled.is_set():
            if abs(self._state.width - last_width) > STILL_WIDTH:
                last_width = self._state.width
                moved_at = time.monotonic()
            elif can_stall and time.monotonic() - moved_at > STALL_SECONDS:
                return

    def _stop_command(self, command: Future[bool]) -> None:
        """Tell the hand to stop until the command has ended. One that has ended gets no stop, which would let go."""
        for _ in range(STOP_ATTEMPTS):
            if command.done():
                return
            # A stop that fails raises, and is then tried again.
            with suppress(Exception):
                self._connection.stop()
            wait([command], STOP_WAIT_SECONDS)

    def _wait_for_new_state(self) -> Any:
        """Return a state that was requested after this call began, or the last state if the hand has gone silent.

        The hand allows one request at a time, so this waits for those that `read` starts. It waits for two, since the
        first may already be under way.
        """
        for _ in range(2):
            old_state = self._state
            deadline = time.monotonic() + STATE_TIMEOUT
            while self._state is old_state and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        return self._state

    def _raise_unless_harmless(self, width: float, state_before: Any, error: BaseException | None) -> None:
        """Raise for a command that failed, unless the fingers closed on nothing or were stopped by an obstacle."""
        state_after = self._wait_for_new_state()
        has_arrived = abs(state_after.width - width) <= EMPTY_WIDTH
        has_moved = abs(state_after.width - state_before.width) > EMPTY_WIDTH
        was_closing_on_held_object = state_before.is_grasped and width < state_before.width
        was_obstructed = width > 0 and (has_moved or was_closing_on_held_object)
        if not has_arrived and not was_obstructed:
            action = f"move to {width:g} m" if width else "grasp"
            raise DriverError(f"The hand failed to {action}, and stands at {state_after.width:.3f} m. {error or ''}")


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. An executor's thread would keep the process alive if the hand never answered."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="franka hand", daemon=True).start()
    return future
