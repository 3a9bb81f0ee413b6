"""This module is the client's half of the safety protocol of the bridge, the server that runs beside a real arm.

A client needs the *lease* to move the arm, and keeps it with heartbeats (*beats*). The server only checks a command
that is submitted. The command starts with the first beat that names it, and the arm stops if those beats stop. A stop
or a fault *latches*: it stays in force until the operator, who watches over the arm, clears it. `RemoteRobot` is built
on this module.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from capgym.errors import BridgeError, InputError
from capgym.hardware import protocol
from capgym.hardware.addresses import Address
from capgym.hardware.connection import REPLY_TIMEOUT, Connection, ReplyT
from capgym.hardware.protocol import RefusedError, State
from capgym.hardware.stop_client import send_stop
from capgym.robots.robot import CONTROL_PERIOD, Outcome

IDLE_BEAT_INTERVAL = 0.25
"""A background thread sends a beat after this many seconds, to keep the lease while nothing moves."""
SLOW_REPLY_TIMEOUT = 20.0
"""The server has this many seconds to take a picture, or to check a long trajectory."""
RELEASE_TIMEOUT = 0.5
"""The server has this many seconds to confirm a release. Without one the lease soon expires anyway."""
ACQUIRE_TIMEOUT = protocol.LEASE_LIFE + 0.5
"""A client asks for the lease for this many seconds, which outlasts the lease of a client that has died."""
ACQUIRE_INTERVAL = 0.1
"""It waits this many seconds between two of those requests."""
NO_COMMAND = 0
"""A beat with this sequence number keeps the lease, and names no command."""


class CommandFactory(Protocol):
    """This makes an `Execute` or a `MoveGripper` from the fields that only the session knows."""

    def __call__(self, *, lease: str, sequence: int, seen: float) -> protocol.LeasedRequest: ...


class ClientSession:
    """This holds one client's connections to a bridge, and its lease if it has taken control.

    Only one thread at a time may call `run_command`. Any thread may call `stop` meanwhile.

    Attributes:
        is_stopped: Whether this client has sent a stop, or has seen one latched.
        failure: Why the connection or the lease was lost, or "". Once it is set, nothing more can be sensed or moved,
            and trying is a BridgeError. A stop can still be sent.
    """

    def __init__(self, address: Address, keys: str | os.PathLike[str] | None, cleanup: ExitStack) -> None:
        """Open the connections, and leave it to `cleanup` to close them."""
        self.is_stopped = False
        self.failure = ""
        self._lease = ""
        self._sequence = 0
        self._closing = threading.Event()
        self._command_connection = cleanup.enter_context(Connection(address, keys))
        self._beat_connection = cleanup.enter_context(Connection(address.stop_address, keys))
        # A stop has a connection to itself, so that it never waits behind another request.
        self._stop_connection = cleanup.enter_context(Connection(address.stop_address, keys))

    @property
    def has_ended(self) -> bool:
        """Return whether `end` has been called."""
        return self._closing.is_set()

    def describe_robot(self) -> protocol.Description:
        """Make the session's first request, and share what it learns of the server among the connections."""
        description = self.ask(protocol.DescribeRobot(), protocol.Description)
        # The boot id shows when the server has been restarted. The token is the secret that one without keys asks for.
        self._beat_connection.boot_id = self._command_connection.boot_id
        self._beat_connection.token = self._command_connection.token
        # The stop connection gets no boot id, so that it accepts the confirmation of a restarted server too.
        self._stop_connection.token = self._command_connection.token
        return description

    def take_control(self, cleanup: ExitStack) -> None:
        """Acquire the lease, and start the thread that keeps it. After `end`, `cleanup` joins that thread."""
        with self.handling_errors():
            self._lease = self._acquire_lease()
            keeper = threading.Thread(target=self._keep_lease, name="bridge lease", daemon=True)
            keeper.start()
            cleanup.callback(keeper.join)

    def ask(self, request: protocol.Command, reply_type: type[ReplyT], timeout: float = REPLY_TIMEOUT) -> ReplyT:
        """Send a command that needs no lease, and return its reply."""
        with self.handling_errors():
            return self._command_connection.ask(request, reply_type, timeout)

    def poll(self) -> State:
        """Return the server's state, and bring `is_stopped` up to date."""
        with self.handling_errors():
            return self._beat(NO_COMMAND)

    def run_command(self, make_command: CommandFactory) -> tuple[Outcome, float]:
        """Run a motion to its end, and return its outcome and the seconds that it took, which are 0 if it never ran.

        An outcome that is made here has `()` for its peak forces, since nothing moved.
        """
        if not self._lease:
            raise InputError("This client was made with control=False, and cannot move the arm.")
        start_time = time.monotonic()
        with self.handling_errors():
            # This learns of any stop, and fetches a fresh clock for the command to quote.
            self._beat(NO_COMMAND)
            if self.is_stopped:
                return Outcome("stopped", ()), 0.0
            try:
                self._submit(make_command)
            except RefusedError as refusal:
                if refusal.code not in ("bounds", "stopped"):
                    raise
                if refusal.code == "stopped":
                    self.is_stopped = True
                if self.is_stopped:
                    return Outcome("stopped", ()), 0.0
                return Outcome("out_of_bounds", (), f"{refusal}. Nothing moved"), 0.0
            try:
                outcome = self._beat_until_done()
            except (Exception, SystemExit):
                # Giving up the lease halts the arm. Ctrl-C is left to `handling_errors`, which latches a stop.
                self._release_lease()
                raise
        return outcome, time.monotonic() - start_time

    def announce_trial(self, running: bool) -> None:
        """Tell a simulated server that a trial, which is one attempt at its task, begins or has ended."""
        # If control has been lost, that has ended the trial, and the next call raises the error.
        with suppress(BridgeError), self.handling_errors():
            self._beat_connection.ask(protocol.AnnounceTrial(self._lease, running), State)

    def stop(self) -> None:
        """Stop the arm. Any thread may call this, even after a failure."""
        self.is_stopped = True
        send_stop(self._stop_connection)

    def end(self) -> None:
        """Stop the background beats, and give up the lease."""
        self._closing.set()
        self._release_lease()

    @contextmanager
    def handling_errors(self) -> Iterator[None]:
        """Stop the arm on Ctrl-C, turn refusals into capgym's errors, and remember a failure that ends the session."""
        if self.failure:
            raise BridgeError(self.failure)
        try:
            yield
        except KeyboardInterrupt:
            if self._lease:
                self.stop()
            raise
        except RefusedError as refusal:
            if refusal.code == "lease":
                self.failure = str(refusal)
            if refusal.code in ("invalid", "malformed"):
                raise InputError(str(refusal)) from None
            raise BridgeError(str(refusal)) from None
        except BridgeError as error:
            self.failure = str(error)
            raise

    def _acquire_lease(self) -> str:
        """Ask for the lease until it is granted, since a client that has died keeps its own for a moment."""
        deadline = time.monotonic() + ACQUIRE_TIMEOUT
        while True:
            try:
                return self._command_connection.ask(protocol.Acquire(), protocol.Lease).lease
            except RefusedError as refusal:
                if refusal.code != "busy" or time.monotonic() > deadline:
                    raise
            time.sleep(ACQUIRE_INTERVAL)

    def _submit(self, make_command: CommandFactory) -> None:
        """Have the server accept a command, with a second try if it arrives too late. Nothing has run in that case."""
        try:
            self._submit_once(make_command)
            return
        except RefusedError as refusal:
            # A command is late if it has had to wait behind another client's picture.
            if refusal.code != "stale":
                raise
        self._submit_once(make_command)

    def _submit_once(self, make_command: CommandFactory) -> None:
        self._sequence += 1
        # A command quotes the latest clock that the server has sent, which tells the server how old it is.
        server_clock = max(self._beat_connection.server_clock, self._command_connection.server_clock)
        command = make_command(lease=self._lease, sequence=self._sequence, seen=server_clock)
        self._command_connection.ask(command, State, SLOW_REPLY_TIMEOUT)

    def _beat_until_done(self) -> Outcome:
        """Start the submitted command and keep it running, from the caller's thread: if that hangs, the arm stops."""
        # The check may have taken long, and the beat that starts the command has to quote a fresh clock.
        self._beat(NO_COMMAND)
        while True:
            outcome = self._beat(self._sequence).outcome
            if outcome:
                return outcome
            time.sleep(CONTROL_PERIOD)

    def _beat(self, sequence: int) -> State:
        """Send a beat for that command, or a query if there is no lease, and raise if a fault is latched."""
        request: protocol.BridgeRequest = protocol.Query()
        if self._lease:
            server_clock = self._beat_connection.server_clock or self._command_connection.server_clock
            request = protocol.Beat(lease=self._lease, sequence=sequence, seen=server_clock)
        state = self._beat_connection.ask(request, State)
        if state.latch and state.latch.fault:
            raise RefusedError("fault", state.latch.reason)
        if state.latch:
            self.is_stopped = True
        return state

    def _keep_lease(self) -> None:
        """Send idle beats until the session ends or fails. The background thread runs this."""
        while not self._closing.wait(IDLE_BEAT_INTERVAL) and not self.failure:
            try:
                self._beat(NO_COMMAND)
            except (BridgeError, RefusedError) as error:
                self.failure = self.failure or str(error)

    def _release_lease(self) -> None:
        if self._lease:
            with suppress(BridgeError, RefusedError):
                self._stop_connection.ask(protocol.Release(self._lease), State, RELEASE_TIMEOUT)
