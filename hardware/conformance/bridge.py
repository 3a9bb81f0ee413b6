"""This module checks the safety rules of the bridge, which is the server between a robot and its clients.

A client needs a "lease" to move the arm, and keeps it by sending heartbeats. Anyone can send a stop, which "latches":
it stays in force until it is cleared. Stops and heartbeats go to a second socket, `Address.stop_address`. These checks
speak the protocol directly, so that they can break its rules and see that the server refuses.

Each check takes the server's address, and `keys`, which is the folder of the client's keys if the server needs them.
A server with no keys asks for a token instead: a secret that only the user who started it can read.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from capgym.hardware import protocol
from capgym.hardware.addresses import Address
from capgym.hardware.conformance import NonconformingError, expect
from capgym.hardware.conformance.motion import CRAWL_SPEED, plan_small_motion
from capgym.hardware.connection import Connection
from capgym.hardware.keys import is_server_key_folder
from capgym.hardware.protocol import Beat, GuardSettings, RefusedError, State
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.setup_motions import SETUP_GUARD, all_joints
from capgym.robots.robot import CONTROL_PERIOD, Trajectory

KeysFolder: TypeAlias = str | os.PathLike[str] | None
T = TypeVar("T")

MAX_WAIT_SECONDS = 20.0
"""A check fails if the server's state has not changed as it should within this time."""
TIMED_ROUND_TRIPS = 50
MIN_ROUND_TRIPS_PER_HEARTBEAT = 3
"""More than this many round trips must fit into the heartbeat's timeout, or a healthy client might lose its lease."""
REST_SECONDS = 0.3
"""A stopped arm is watched for this long, to see that it stays still."""


@dataclass(frozen=True)
class _SlowMotion:
    """This is a motion in progress, whose client sends no heartbeats unless the check does.

    Attributes:
        robot: A connection with no control, from which to read the joints.
        stop_connection: The connection for heartbeats and stops.
        lease: The lease under which the motion runs.
        trajectory: The motion's whole trajectory.
    """

    robot: RemoteRobot
    stop_connection: Connection
    lease: str
    trajectory: Trajectory

    def heartbeat(self) -> Beat:
        """Return a heartbeat message for this motion.

        The motion is command 1 of its lease. `seen` quotes the server's clock, which shows that the beat is fresh.
        """
        return Beat(lease=self.lease, sequence=1, seen=self.stop_connection.server_clock)


def check_round_trip(address: Address, keys: KeysFolder, heartbeat: float) -> str:
    """Check that the median round trip is fast enough for a heartbeat timeout of `heartbeat` seconds."""
    with Connection(address.stop_address, keys) as connection:
        # The first request is not timed, since it also makes the connection.
        connection.ask(protocol.Query(), State)
        durations = []
        for _ in range(TIMED_ROUND_TRIPS):
            sent_at = time.perf_counter()
            connection.ask(protocol.Query(), State)
            durations.append(time.perf_counter() - sent_at)
    median = statistics.median(durations)
    text = f"a round trip takes {1000 * median:.2f} ms, and at worst {1000 * max(durations):.1f} ms"
    is_fast_enough = MIN_ROUND_TRIPS_PER_HEARTBEAT * median < heartbeat
    expect(is_fast_enough, f"{text}, which is too slow for limits.heartbeat = {heartbeat:g}")
    return text


def check_no_latched_stop(address: Address, keys: KeysFolder) -> str:
    """Check that no earlier stop or fault is still in force."""
    with Connection(address.stop_address, keys) as connection:
        state = connection.ask(protocol.Query(), State)
    if state.latch:
        raise NonconformingError(f"{state.latch.reason} `capgym bridge stop --robot {address} --clear` clears that")
    return f"no stop is latched, and {'a' if state.controlled else 'no'} client has control"


def check_refusals(address: Address, keys: KeysFolder) -> str:
    """Check that the server refuses a command with no lease, and a message of another version of the protocol."""
    with Connection(address, keys) as connection:
        # This fetches the token and the server's clock, so that only the intended flaws are left in the requests.
        connection.ask(protocol.Sense(), protocol.Sensed)
        # The trajectory is empty, in case the server does run it.
        command = protocol.Execute(
            lease="none", sequence=1, seen=connection.server_clock, arms=(0,), joints=b"", guard=GuardSettings()
        )
        _expect_refusal(connection, command, "lease", "a command with no lease")
        _expect_refusal(connection, protocol.Sense(version=0), "version", "a message of another version")
    return "a command with no lease, and a message of another version, are refused"


def check_other_users(address: Address, keys: KeysFolder) -> str:
    """Check that a server without keys refuses requests that lack the token of the user who started it."""
    if keys is not None:
        return "it answers only clients that have a key"
    with Connection(address, keys) as connection:
        for request in (protocol.Sense(), protocol.Capture("")):
            # `ask` would read the token and try again after the refusal, which `exchange` does not.
            reply = connection.exchange(request)
            is_refused = isinstance(reply, protocol.Refused) and reply.code == "forbidden"
            expect(is_refused, "it answers a request with no token, so any user of this machine can move the arm")
    return "without the token of the user who started it, they can only stop the arm"


def check_lost_heartbeat(address: Address, keys: KeysFolder) -> str:
    """Check that the arm stops, and the lease ends, when the heartbeats cease during a motion."""
    with _slow_motion_in_progress(address, keys) as motion:
        time.sleep(motion.robot.description.heartbeat)
        radians_left = _expect_stopped_early(motion)
        _expect_refusal(motion.stop_connection, motion.heartbeat(), "lease", "a late beat")
    return f"without it the arm stopped, {radians_left:.3f} rad short of its goal, and the lease ended"


def check_stop(address: Address, keys: KeysFolder) -> str:
    """Check that a stop ends a motion and blocks further commands. Then clear it, if this client is allowed to."""
    with _slow_motion_in_progress(address, keys) as motion, Connection(address, keys) as command_connection:
        stop_connection = motion.stop_connection
        latch = stop_connection.ask(protocol.Stop(), State).latch
        outcome = _wait_for(lambda: stop_connection.ask(motion.heartbeat(), State).outcome)
        if not latch or outcome.status != "stopped":
            raise NonconformingError(f'the motion ended as "{outcome.status}"')
        # Any valid command would do. This one asks for a width of 1 cm, with 5 N.
        grip = protocol.MoveGripper(
            lease=motion.lease, sequence=2, seen=stop_connection.server_clock, arm=0, width=0.01, force=5
        )
        _expect_refusal(command_connection, grip, "stopped", "a command after the stop")
        radians_left = _expect_stopped_early(motion)
        text = f"the arm stopped, {radians_left:.3f} rad short of its goal, and stayed stopped"
        # Only the operator, who has the server's own key, may clear a stop on a server with keys.
        if keys is not None and not is_server_key_folder(keys):
            return f"{text}. It still is, until the operator clears that"
        # Clearing by id leaves alone any stop that someone else has sent meanwhile.
        stop_connection.ask(protocol.Clear(latch.id), State)
        _wait_for(lambda: stop_connection.ask(protocol.Query(), State).latch != latch)
    return f"{text} until it was cleared"


@contextmanager
def _slow_motion_in_progress(address: Address, keys: KeysFolder) -> Iterator[_SlowMotion]:
    """Take the lease, start a slow motion of the first arm, and send heartbeats only until a tenth of it is done."""
    with (
        RemoteRobot(str(address), keys=keys, control=False) as robot,
        Connection(address, keys) as command_connection,
        Connection(address.stop_address, keys) as stop_connection,
    ):
        trajectory = plan_small_motion(robot, 0, CRAWL_SPEED)
        # This makes the connection now, so that the first heartbeat is not held up by that.
        stop_connection.ask(protocol.Query(), State)
        lease = command_connection.ask(protocol.Acquire(), protocol.Lease).lease
        joint_bytes = trajectory.joints.astype("<f8").tobytes()
        if robot.description.judges_trials:
            # A simulated server would otherwise judge this motion as an attempt at its task.
            stop_connection.ask(protocol.AnnounceTrial(lease, running=False), State)
        guard = GuardSettings(SETUP_GUARD.max_force)
        command = protocol.Execute(
            lease=lease, sequence=1, seen=command_connection.server_clock, arms=(0,), joints=joint_bytes, guard=guard
        )
        command_connection.ask(command, State)
        start = trajectory.joints[0]
        tenth_of_motion = abs(trajectory.joints[-1] - start).max() / 10

        def beat_and_check_progress() -> bool:
            heartbeat = Beat(
                lease=lease, sequence=1, seen=max(command_connection.server_clock, stop_connection.server_clock)
            )
            state = stop_connection.ask(heartbeat, State)
            expect(not state.outcome, "a slow motion ended as soon as it began")
            return bool(abs(all_joints(robot) - start).max() > tenth_of_motion)

        _wait_for(beat_and_check_progress)
        yield _SlowMotion(robot, stop_connection, lease, trajectory)


def _expect_stopped_early(motion: _SlowMotion) -> float:
    """Check that the arm comes to rest before its goal, and return the most radians that any joint had left to go."""
    robot = motion.robot
    _wait_for(lambda: not robot.check().moving)
    joints_before = all_joints(robot)
    # `arrived` is the error of a joint, in radians, within which a motion has arrived.
    tolerance = 2 * robot.description.arrived
    time.sleep(REST_SECONDS)
    joints_after = all_joints(robot)
    radians_left = float(abs(joints_after - motion.trajectory.joints[-1]).max())
    is_still = abs(joints_after - joints_before).max() < tolerance
    expect(radians_left > tolerance and is_still, "the arm went on moving")
    return radians_left


def _wait_for(poll: Callable[[], T | None]) -> T:
    """Call `poll` once each control period until it gives a true value, and return that value."""
    for _ in range(round(MAX_WAIT_SECONDS / CONTROL_PERIOD)):
        result = poll()
        if result:
            return result
        time.sleep(CONTROL_PERIOD)
    raise NonconformingError(f"the bridge's state has not changed in {MAX_WAIT_SECONDS:g} s")


def _expect_refusal(connection: Connection, request: protocol.BridgeRequest, code: str, description: str) -> None:
    """Send a request, and fail the check unless the server refuses it with the given code."""
    try:
        connection.ask(request, protocol.Reply)
    except RefusedError as refusal:
        expect(refusal.code == code, f'{description} was refused as "{refusal.code}", and not as "{code}"')
    else:
        raise NonconformingError(f"{description} was not refused")
