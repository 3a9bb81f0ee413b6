"""Leases, heartbeats, stops and faults. How long each takes is for benchmarks/bridge.py to say."""

import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import capgym
from capgym.errors import BridgeError
from capgym.hardware import RemoteRobot, clear_stop, protocol, stop
from capgym.hardware.protocol import RefusedError
from capgym.hardware.setup_motions import all_joints
from capgym.robots import Guard
from tests.hardware.support import RawClient, Relay, client_process, robot_file, server_process, shift
from tests.support import until

BRISK = 1.0
"""A heartbeat that is soon missed, though not by accident."""


def refusal(client, request):
    with pytest.raises(RefusedError) as caught:
        client.send(request)
    return caught.value.code


def stays_held(server, connect):
    """After its first hold the driver was told nothing more, and a new client finds the arm short of its goal."""
    server.driver.until_held()
    robot = connect(server)
    robot.wait(0.5)
    kinds = server.driver.kinds()
    assert kinds[kinds.index("hold") :] == ["hold"]
    assert all_joints(robot) == pytest.approx(server.driver.told[-1][2], abs=1e-3)
    assert 0 < robot.state(0).pose.position[1] < 0.2
    assert robot.execute(shift(robot, [0, 0, 0.01]), Guard()).status == "reached"


@pytest.fixture
def in_motion(opened):
    def start(server, robot):
        motion = opened(ThreadPoolExecutor(1)).submit(robot.execute, shift(robot, [0, 0.3, 0], 0.01), Guard())
        server.driver.until_moving()
        return motion

    return start


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_arm_stops_when_its_client_is_gone(bridge, connect, blow):
    server = bridge(heartbeat=BRISK, pace=1)
    with client_process(server.address) as client:
        server.driver.until_moving()
        client.send_signal(blow)
        server.driver.until_held()
        client.send_signal(signal.SIGCONT)
        said = client.communicate(timeout=60)[0]
    assert blow == signal.SIGKILL or "BridgeError" in said
    stays_held(server, connect)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [math.inf, 0.8 * BRISK], ids=["cut", "delayed"])
def test_the_arm_stops_when_its_link_fails_and_what_was_on_the_way_does_nothing(
    bridge, connect, opened, in_motion, delay
):
    server = bridge(heartbeat=BRISK, pace=1)
    robot = connect(relay := opened(Relay(server.address)))
    motion = in_motion(server, robot)
    relay.delay = delay
    server.driver.until_held()
    relay.delay = 0
    with pytest.raises(BridgeError):
        motion.result()
    with pytest.raises(BridgeError):
        robot.state(0)
    stays_held(server, connect)


def test_a_restarted_server_runs_nothing_from_before(bridge, connect, opened, in_motion):
    first = bridge(pace=1)
    robot, watcher = connect(first), connect(first, control=False)
    motion = in_motion(first, robot)
    first.close()
    assert first.driver.kinds()[-1] == "hold"
    second = bridge(bind=first.address)
    with pytest.raises(BridgeError):
        motion.result()
    with pytest.raises(BridgeError, match="restarted"):
        watcher.state(0)
    with pytest.raises(BridgeError):
        robot.grip(0, 0, 10)
    connect(second).wait(0.3)
    assert not second.driver.told


def test_a_lease_from_a_killed_server_means_nothing_to_the_next(tmp_path, bridge, connect):
    with server_process(robot_file(tmp_path).path, "--driver", "sim", "--task", "capbench/lift") as first:
        client, watcher = RawClient(first.address), connect(first, control=False)
        command = client.execute(shift(watcher, [0, 0.1, 0]))
    second = bridge(bind=first.address)
    with client:
        client.commands.boot_id = ""
        assert refusal(client, command) == "lease"
    with pytest.raises(BridgeError, match="restarted"):
        watcher.state(0)
    assert not second.driver.told


@pytest.mark.slow
def test_one_client_has_control_and_others_may_watch(bridge, connect):
    server = bridge()
    first = connect(server)
    with pytest.raises(BridgeError, match="Another client"):
        connect(server)
    assert connect(server, control=False).state(0).gripper.width == pytest.approx(0.08, abs=1e-3)
    first.close()
    assert connect(server).grip(0, 0.02, 10).width == pytest.approx(0.02, abs=1e-3)


def test_no_command_is_run_twice_or_late_or_queued_or_without_its_beats(bridge, connect, opened):
    server = bridge(pace=1)
    watcher, client = connect(server, control=False), opened(RawClient(server.address))
    trajectory = shift(watcher, [0, 0.3, 0], 0.01)
    late = client.execute(trajectory)
    time.sleep(protocol.COMMAND_LIFE + 0.1)
    assert refusal(client, late) == "stale"
    assert refusal(client, client.execute(trajectory, seen=1e9)) == "stale"
    assert refusal(client, client.execute(trajectory, lease="another")) == "lease"

    client.send(command := client.execute(trajectory))
    assert refusal(client, msgspec.structs.replace(command, seen=client.commands.server_clock)) == "stale"
    client.beat(0)
    client.beat(command.sequence + 1)
    time.sleep(0.1)
    assert not server.driver.told
    client.beat(command.sequence)
    server.driver.until_moving()
    assert refusal(client, client.execute(trajectory)) == "busy"
    assert refusal(client, protocol.Capture("front")) == "busy"


def test_a_command_whose_first_beat_comes_late_is_dropped(bridge, connect, opened):
    server = bridge()
    watcher, client = connect(server, control=False), opened(RawClient(server.address))
    client.send(client.execute(shift(watcher, [0, 0.1, 0])))
    time.sleep(protocol.COMMAND_LIFE + 0.1)
    with pytest.raises(RefusedError, match="heartbeat"):
        client.finish()
    assert not server.driver.told


def test_a_stop_is_latched_and_clearing_it_lets_nothing_old_go_on(bridge, connect, in_motion):
    server = bridge(pace=1)
    motion = in_motion(server, robot := connect(server))
    stop(server.address)
    sent = server.driver.kinds().count("command")
    assert motion.result().status == "stopped"
    assert server.driver.kinds().count("command") <= sent + 1
    assert robot.execute(shift(robot, [0, 0, 0.01]), Guard()).status == "stopped"
    assert robot.grip(0, 0, 10).width == pytest.approx(0.08, abs=1e-3)
    with pytest.raises(BridgeError, match="--clear"):
        connect(server)
    assert clear_stop(server.address) and clear_stop(server.address) is None
    with pytest.raises(BridgeError, match="was stopped"):
        robot.grip(0, 0, 10)
    stays_held(server, connect)


def test_a_clear_is_for_one_stop_only(bridge, opened):
    client = opened(RawClient(bridge().address))
    first = client.signals.ask(protocol.Stop(), protocol.State).latch
    client.send(protocol.Stop(version=99))
    with pytest.raises(RefusedError, match="not the stop"):
        client.signals.ask(protocol.Clear(first.id), protocol.State)
    assert client.beat(0).latch


def test_a_stop_halts_the_fingers_and_ends_the_episode(bridge, opened):
    server = bridge(pace=0.2)
    env = opened(capgym.connect(server.address, "Squeeze.", images=False))
    env.reset()
    turn = opened(ThreadPoolExecutor(1)).submit(env.step, "while True:\n    close_gripper(); open_gripper()")
    until(lambda: server.driver.told)
    stop(server.address)
    observation, reward, _, truncated, info = turn.result()
    assert truncated and info["error"] == "Stopped" and info["success"] is None and not reward
    assert "operator" in observation["text"] and server.driver.kinds() == ["grip", "grip"]
    assert until(lambda: not server.driver._finger_motions) and env.robot.state(0).gripper.width > 0.01


def test_ctrl_c_in_a_client_latches_a_stop(bridge, connect):
    server = bridge(pace=1)
    with client_process(server.address) as client:
        server.driver.until_moving()
        client.send_signal(signal.SIGINT)
        client.communicate(timeout=60)
    assert clear_stop(server.address) == "The arm has been stopped."
    stays_held(server, connect)


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [False, True], ids=["raises", "hangs"])
def test_a_drivers_fault_is_an_error_until_the_operator_clears_it(bridge, connect, in_motion, hangs):
    server = bridge(heartbeat=BRISK, pace=1)
    motion, driver = in_motion(server, connect(server)), server.driver
    driver.failure, words = (None, "no reading") if hangs else (OSError("joint 3 is too hot"), "too hot")
    if hangs:
        driver.awake.clear()
    with pytest.raises(BridgeError, match=words):
        motion.result()
    watcher = connect(server, control=False)
    for look in (lambda: watcher.state(0), lambda: watcher.capture("front"), lambda: RemoteRobot(server.address)):
        with pytest.raises(BridgeError, match=words):
            look()
    if not hangs:
        with pytest.raises(BridgeError, match="not recovered"):
            clear_stop(server.address)
    driver.failure = None
    driver.awake.set()
    assert words in clear_stop(server.address)
    assert set(driver.kinds()[driver.kinds().index("hold") :]) == {"hold"}
    assert (robot := connect(server)).execute(shift(robot, [0, 0, 0.01]), Guard()).status == "reached"
