"""What the server refuses, whatever a client sends."""

import itertools
import math
import re
import shutil
import stat
from collections import Counter

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

import capgym
from capgym.errors import BridgeError, InputError
from capgym.hardware import Reading, RemoteRobot, RobotFile, Server, clear_stop, make_keys, protocol, stop
from capgym.hardware.addresses import Address
from capgym.hardware.keys import KeyPair
from capgym.hardware.rigs import simulated_rig
from capgym.hardware.server.command_checks import check_motion_command
from capgym.hardware.setup_motions import all_joints
from capgym.robots import Compliance, Guard, Pose, Rig
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import plan_joints, plan_lines
from capgym.robots.robot import CONTROL_PERIOD, GripperState, Trajectory
from capgym.tasks import Box
from tests.hardware.abuse import FENCED, abuse
from tests.hardware.support import shift
from tests.support import play_turn, task_of, value

WALL = task_of(lambda scene, rng: scene.add(Box("block", (0.2, 0.2, 0.2), "blue", fixed=True), at=(0.47, 0), yaw=0))
RIG = simulated_rig(RobotFile(), Rig())


@pytest.fixture
def policy(opened):
    def policy(server):
        (env := opened(capgym.connect(server.address, "Try.", images=False))).reset()
        return env

    return policy


def test_bad_messages_and_trajectories_move_nothing_and_crash_nothing(bridge, connect):
    server = bridge(FENCED, pace=1)
    codes = Counter(abuse(server, connect(server, control=False), 1500, seed=0))
    assert set(codes) == {"malformed", "version", "invalid", "bounds", "lease", "stale"}
    assert not server.driver.told
    assert (robot := connect(server)).execute(shift(robot, [0, -0.02, 0.01]), Guard()).status == "reached"


def test_a_huge_message_costs_only_its_connection(bridge, connect):
    server = bridge()
    robot = connect(server)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            socket.connect(server.address)
            socket.send(bytes(5 * protocol.MAX_COMMAND_BYTES))
            assert monitor.poll(30_000)
    assert robot.grip(0, 0.02, 10).width == pytest.approx(0.02, abs=1e-3)


@pytest.mark.parametrize(
    ("offset", "words"),
    [([0, 0.3, 0], 'link. would be in the keep-out box "beside the elbow"'), ([0, 0, -0.35], "finger .* table")],
)
def test_every_link_is_fenced_in_for_a_careless_client_and_for_a_policy(bridge, connect, policy, offset, words):
    server = bridge(FENCED)
    with RemoteRobot(server.address) as robot:
        outcome = robot.execute(shift(robot, offset), Guard())
    env = policy(server)
    for text in (f"{outcome.status}: {outcome.reason}", play_turn(env, f"move_by({offset})")):
        assert "out_of_bounds" in text and "Nothing moved" in text and re.search(words, text)
    assert not server.driver.told and "beside the elbow" in env.prompt


def test_the_fingers_do_not_open_into_a_box(bridge, policy):
    server = bridge("[[keep_out]]\nlow = [0.4, 0.03, 0.2]\nhigh = [0.5, 0.1, 0.24]")
    env = policy(server)
    assert value(env, "[close_gripper().width, move_by([0, 0, -0.1]).status]") == [
        pytest.approx(0, abs=1e-3),
        "reached",
    ]
    assert "keep-out" in env.step("open_gripper()")[0]["text"]
    assert value(env, "open_gripper(0.02).width") == pytest.approx(0.02, abs=1e-3)


def test_an_arm_that_starts_in_a_box_can_only_come_out(bridge, connect):
    robot = connect(bridge("[[keep_out]]\nlow = [0.3, -0.2, 0]\nhigh = [0.6, 0.2, 0.33]"))
    for offset, status in (
        ([0, 0, -0.0008], "out_of_bounds"),
        ([0.02, 0, 0], "out_of_bounds"),
        ([0, 0, 0.03], "reached"),
    ):
        assert robot.execute(shift(robot, offset), Guard()).status == status


def test_a_probe_still_finds_the_table_and_stops_at_the_fence_if_it_is_not_there(bridge, policy):
    env = policy(bridge())
    assert value(env, "move_until_contact([0, 0, -1], 0.6, speed=0.1).status") == "contact"
    assert value(env, "robot_state().position[2]") == pytest.approx(0.009, abs=0.001)
    env = policy(bridge("[[keep_out]]\nlow = [0.3, -0.2, 0]\nhigh = [0.6, 0.2, 0.2]"))
    assert value(env, "move_until_contact([0, 0, -1], 0.6, speed=0.1).status") == "out_of_bounds"
    assert value(env, "robot_state().position[2]") == pytest.approx(0.212, abs=0.002)


def test_yielding_cannot_carry_the_hand_into_a_box(bridge, connect):
    robot = connect(bridge("[[keep_out]]\nlow = [0.3, -0.2, 0]\nhigh = [0.6, 0.2, 0.29]"))
    still = Trajectory((0,), np.tile(all_joints(robot), (300, 1)))
    outcome = robot.execute(still, Guard(), Compliance(press=(0, 0, -25)))
    assert outcome.status == "out_of_bounds" and "keep-out" in outcome.reason
    assert 0.296 < robot.state(0).pose.position[2] < 0.3


def test_no_run_of_motions_creeps_into_a_box(bridge, connect):
    robot = connect(server := bridge("[[keep_out]]\nlow = [0.3, -0.2, 0]\nhigh = [0.6, 0.2, 0.3]"))
    for _ in range(12):
        robot.execute(shift(robot, [0, 0, 0.002]), Guard(), Compliance(press=(0, 0, -25)))
    assert robot.state(0).pose.position[2] > 0.305

    robot.execute(shift(robot, [0, 0, 0.01]), Guard())
    height = robot.state(0).pose.position[2]
    descent = shift(robot, [0, 0, -0.002]).joints
    dip = descent[-1] - descent[0]
    hold = server.driver.hold
    # Any lag at all trips this guard, so each motion is halted as it begins and the driver is told to hold.
    halt_at_once = Guard(max_lag=1e-9)

    # The server makes up for a driver that sinks by the same 2 mm at every hold.
    server.driver.hold = lambda joints: hold(joints + dip)
    for _ in range(10):
        robot.execute(shift(robot, [0, 0, 0.02]), halt_at_once)
    assert robot.state(0).pose.position[2] > height - 0.003

    # A driver that sinks further at every hold reaches the box, and its motions are then refused.
    multiples = itertools.count(2)
    server.driver.hold = lambda joints: hold(joints + next(multiples) * dip)
    with pytest.raises(BridgeError, match="mm inside a keep-out box"):
        for _ in range(30):
            robot.execute(shift(robot, [0, 0, 0.02]), halt_at_once)


def test_no_guard_and_no_run_of_motions_presses_past_the_force_limit(bridge, connect):
    robot = connect(bridge("force = 12", WALL))
    for _ in range(12):
        outcome = robot.execute(shift(robot, [0, 0, 0.195 - robot.state(0).pose.position[2]], 0.02), Guard(math.inf))
        assert outcome.status == "contact" and outcome.peak_forces[0] < 20 and robot.state(0).force[2] < 13
    assert robot.execute(shift(robot, [0, 0, 0.03]), Guard()).status == "reached"


def test_speeds_and_the_grip_are_held_to_the_limits(bridge, policy):
    server = bridge("speed = 0.1\njoint_speed = 0.4\n[gripper]\nmax_force = 15")
    env = policy(server)
    play_turn(env, "assert move_by([0.1, 0.2, 0], speed=1) and move_to([.5, .2, .3], gripper_down(1), 1) and home()")
    play_turn(env, "close_gripper(200)")
    rows = np.array([joints for kind, _, joints in server.driver.told if kind == "command"])
    places = [Kinematics(RIG).pose(0, row).position for row in rows]
    assert 0.09 < np.linalg.norm(np.diff(places, axis=0), axis=1).max() / CONTROL_PERIOD <= 0.1001
    assert 0.3 < abs(np.diff(rows, axis=0)).max() / CONTROL_PERIOD <= 0.4001
    assert server.driver.told[-1][2] == (0, 15)


@given(st.integers(0, 2**32 - 1))
def test_the_server_takes_whatever_the_planner_gives(seed):
    rng, kinematics = np.random.default_rng(seed), Kinematics(RIG)
    kinematics.set_widths([0.08])
    start, end = RIG.home + rng.uniform(-0.3, 0.3, (2, 7))
    target = Pose.of(rng.uniform((0.3, -0.4, -0.01), (0.7, 0.4, 0.4)), kinematics.pose(0, end).quaternion)
    lines = plan_lines(kinematics, start, {0: (kinematics.pose(0, start), target)}, 1.0)
    now = Reading(start, np.zeros(7), [GripperState(0.08, False)])
    for plan in filter(lambda plan: plan.trajectory, (lines, plan_joints(kinematics, start, 0, end, 1.0))):
        rows = plan.trajectory.joints
        command = protocol.Execute(
            lease="", sequence=1, seen=0, arms=(0,), joints=rows.tobytes(), guard=protocol.GuardSettings()
        )
        trajectory, guard = check_motion_command(command, kinematics, WorkspaceCollisionChecker(RIG), now)
        assert (trajectory.joints[: len(rows)] == rows).all() and guard.max_force == 30


@pytest.mark.parametrize(
    "address", ["tcp://0.0.0.0:5570", "tcp://*:5570", "tcp://robot.invalid:5570", "tcp://[::]:5570"]
)
def test_any_address_but_loopback_needs_keys(address):
    assert not Address.of(address).is_loopback
    for start in (lambda: Server(RobotFile(), address), lambda: RemoteRobot(address)):
        with pytest.raises(InputError, match="--keys"):
            start()


@pytest.mark.slow
def test_only_listed_keys_get_anything_and_only_the_operator_clears(tmp_path, bridge, connect):
    listed, revoked = make_keys(keys := tmp_path / "keys", "laptop"), make_keys(keys, "old")
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in keys.rglob("*.key_secret"))
    assert (
        zmq.auth.load_certificate(listed / "client.key_secret")[0] == KeyPair.read(listed / "client.key_secret").public
    )
    with pytest.raises(InputError, match="already"):
        make_keys(keys, "laptop")
    shutil.copy(listed / "server.key", stranger := make_keys(tmp_path / "other"))
    server = bridge(keys=keys)
    connect(server, keys=revoked, control=False)
    (keys / "allowed/old.key").unlink()
    for folder in (None, stranger, revoked):
        with pytest.raises(BridgeError, match="not answered"):
            connect(server, keys=folder)
    with pytest.raises(BridgeError, match="NOT confirmed"):
        stop(server.address, keys=stranger)
    assert not server.log

    assert connect(server, keys=listed).grip(0, 0.02, 10).width == pytest.approx(0.02, abs=1e-3)
    stop(server.address, keys=listed)
    with pytest.raises(BridgeError, match="Only the operator"):
        clear_stop(server.address, keys=listed)
    assert clear_stop(server.address, keys=keys)
