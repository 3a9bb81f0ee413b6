"""Checks of the bridge itself: its link, its lease, its heartbeat and its stop."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from capgym.hardware import protocol
from capgym.hardware.addresses import Address
from capgym.hardware.conformance import NonconformingError, expect
from capgym.hardware.conformance.motion import CRAWL, excursion
from capgym.hardware.keys import is_operators
from capgym.hardware.link import Link
from capgym.hardware.protocol import Beat, Guarding, RefusedError, State
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.setup_motions import GUARD, all_joints
from capgym.robots.robot import CONTROL_PERIOD, Trajectory

Keys: TypeAlias = str | os.PathLike[str] | None
T = TypeVar("T")
PATIENCE = 20.0
ROUND_TRIPS = 50


def latency(address: Address, keys: Keys, heartbeat: float) -> str:
    with Link(address.for_stops, keys) as link:
        link.ask(protocol.Query(), State)
        times = []
        for _ in range(ROUND_TRIPS):
            began = time.perf_counter()
            link.ask(protocol.Query(), State)
            times.append(time.perf_counter() - began)
    text = f"a round trip takes {1000 * statistics.median(times):.2f} ms, and at worst {1000 * max(times):.1f} ms"
    expect(3 * statistics.median(times) < heartbeat, f"{text}, which is too slow for limits.heartbeat = {heartbeat:g}")
    return text


def latch(address: Address, keys: Keys) -> str:
    with Link(address.for_stops, keys) as link:
        state = link.ask(protocol.Query(), State)
    expect(
        not state.latch,
        f"{state.latch and state.latch.reason} `capgym bridge stop --robot {address} --clear` clears that",
    )
    return f"no stop is latched, and {'a' if state.controlled else 'no'} client has control"


def strangers(address: Address, keys: Keys) -> str:
    with Link(address, keys) as link:
        link.ask(protocol.Sense(), protocol.Sensed)
        # Of no length, in case that it is run.
        command = protocol.Execute(lease="none", sequence=1, seen=link.seen, arms=(0,), joints=b"", guard=Guarding())
        _expect_refusal(link, command, "lease", "a command with no lease")
        _expect_refusal(link, protocol.Sense(version=0), "version", "a message of another version")
    return "a command with no lease, and a message of another version, are refused"


def other_users(address: Address, keys: Keys) -> str:
    if keys is not None:
        return "it answers only clients that have a key"
    with Link(address, keys) as link:
        for request in (protocol.Sense(), protocol.Capture("")):
            reply = link.exchange(request)
            is_refused = isinstance(reply, protocol.Refused) and reply.code == "forbidden"
            expect(is_refused, "it answers a request with no token, so any user of this machine can move the arm")
    return "without the token of the user who started it, they can only stop the arm"


def lost_heartbeat(address: Address, keys: Keys) -> str:
    with _under_way(address, keys) as (robot, beats, lease, trajectory):
        time.sleep(robot.description.heartbeat)
        left = _expect_rest(robot, trajectory)
        _expect_refusal(beats, Beat(lease=lease, sequence=1, seen=beats.seen), "lease", "a late beat")
    return f"without it the arm stopped, {left:.3f} rad short of its goal, and the lease ended"


def stop(address: Address, keys: Keys) -> str:
    with _under_way(address, keys) as (robot, beats, lease, trajectory), Link(address, keys) as commands:
        own = beats.ask(protocol.Stop(), State).latch
        outcome = _wait_for(lambda: beats.ask(Beat(lease=lease, sequence=1, seen=beats.seen), State).outcome)
        expect(own and outcome.status == "stopped", f'the motion ended as "{outcome.status}"')
        grip = protocol.Grip(lease=lease, sequence=2, seen=beats.seen, arm=0, width=0.01, force=5)
        _expect_refusal(commands, grip, "stopped", "a command after the stop")
        text = f"the arm stopped, {_expect_rest(robot, trajectory):.3f} rad short of its goal, and stayed stopped"
        if keys is not None and not is_operators(keys):
            return f"{text}. It still is, until the operator clears that"
        # By its id, which leaves alone a stop that someone has sent meanwhile.
        beats.ask(protocol.Clear(own.id if own else ""), State)
        _wait_for(lambda: beats.ask(protocol.Query(), State).latch != own)
    return f"{text} until it was cleared"


@contextmanager
def _under_way(address: Address, keys: Keys) -> Iterator[tuple[RemoteRobot, Link, str, Trajectory]]:
    """A slow motion that is a tenth done, by a client that does nothing by itself."""
    with (
        RemoteRobot(str(address), keys=keys, control=False) as robot,
        Link(address, keys) as commands,
        Link(address.for_stops, keys) as beats,
    ):
        trajectory = excursion(robot, 0, CRAWL)
        beats.ask(protocol.Query(), State)
        lease, rows = commands.ask(protocol.Acquire(), protocol.Lease).lease, trajectory.joints.astype("<f8").tobytes()
        if robot.description.judges_trials:
            beats.ask(protocol.Trial(lease, running=False), State)
        command = protocol.Execute(
            lease=lease, sequence=1, seen=commands.seen, arms=(0,), joints=rows, guard=Guarding(GUARD.max_force)
        )
        commands.ask(command, State)
        start, tenth = trajectory.joints[0], abs(trajectory.joints[-1] - trajectory.joints[0]).max() / 10

        def has_begun() -> bool:
            state = beats.ask(Beat(lease=lease, sequence=1, seen=max(commands.seen, beats.seen)), State)
            expect(not state.outcome, "a slow motion ended as soon as it began")
            return bool(abs(all_joints(robot) - start).max() > tenth)

        _wait_for(has_begun)
        yield robot, beats, lease, trajectory


def _expect_rest(robot: RemoteRobot, trajectory: Trajectory) -> float:
    """Radians that were left to go."""
    _wait_for(lambda: not robot.check().moving)
    before, arrived = all_joints(robot), robot.description.arrived
    time.sleep(0.3)
    left = float(abs((after := all_joints(robot)) - trajectory.joints[-1]).max())
    expect(left > 2 * arrived and abs(after - before).max() < 2 * arrived, "the arm went on moving")
    return left


def _wait_for(event: Callable[[], T | None]) -> T:
    for _ in range(round(PATIENCE / CONTROL_PERIOD)):
        if result := event():
            return result
        time.sleep(CONTROL_PERIOD)
    raise NonconformingError(f"the bridge's state has not changed in {PATIENCE:g} s")


def _expect_refusal(link: Link, request: protocol.Request, code: str, what: str) -> None:
    try:
        link.ask(request, protocol.Reply)
    except RefusedError as refusal:
        expect(refusal.code == code, f'{what} was refused as "{refusal.code}", and not as "{code}"')
    else:
        raise NonconformingError(f"{what} was not refused")
