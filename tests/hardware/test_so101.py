"""What is particular to the SO-101: LeRobot's calibration, and the servos' bus."""

import os
import threading
from contextlib import closing

import numpy as np
import pytest

from capgym.errors import BridgeError, DriverError, InputError
from capgym.hardware import Server, clear_stop
from capgym.hardware.drivers.so101 import SO101
from capgym.robots import SO_101, Guard, line
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import plan_paths
from tests.hardware.devices import servo_bus
from tests.hardware.devices.benches import Bench
from tests.hardware.support import ANYWHERE, failures
from tests.support import play_turn, until, value


@pytest.fixture
def bench(opened, tmp_path):
    return Bench("so101", opened, tmp_path)


@pytest.fixture
def bus(bench):
    return bench.device


@pytest.mark.slow
def test_it_conforms_on_a_noisy_bus_and_never_lets_go(bench, bus):
    bus.garbled_every = 100
    bench.serve()
    assert bus.counts == pytest.approx(servo_bus.FOLDED, abs=20)
    assert not failures(bench.address, move=True)
    bench.shut_down()
    assert {setting for _, setting in bus.torque_writes} == {1}
    assert all(servo_bus.RANGES[servo][0] <= goal <= servo_bus.RANGES[servo][1] for servo, goal in bus.goals)


@pytest.mark.slow
def test_it_goes_where_the_makers_model_says_and_recovers_with_its_grip(bench, bus, connect):
    env = bench.serve().connect()
    play_turn(env, f"assert home() and move_to({bench.hover}, gripper_down()) and open_gripper()")
    assert bus.place(bus.counts, Kinematics(env.robot.rig)) == pytest.approx(bench.hover, abs=0.005)
    bus.set(block=0.03)
    assert value(env, "close_gripper().holding")
    squeeze = bus.truth()["grip_force"]
    bus.alarms[1] = 4
    with pytest.raises(BridgeError, match="shoulder_lift reports overheating"):
        env.step("wait(30)")
    bus.alarms[1], bus.silent = 0, {3}
    with pytest.raises(BridgeError, match="wrist_flex does not answer"):
        clear_stop(bench.address)
    bus.silent = set()
    assert clear_stop(bench.address)
    robot = connect(bench)
    assert robot.state(0).gripper.holding
    threading.Timer(0.1, robot.stop).start()
    robot.grip(0, 0, 30)
    until(lambda: robot.check().latch and robot.state(0).gripper.holding)
    robot.close()
    assert connect(bench.serve()).state(0).gripper.holding
    assert bus.truth()["grip_force"] == pytest.approx(squeeze, rel=0.1)


@pytest.mark.slow
def test_it_does_not_sink_when_it_is_halted(bench):
    env = bench.serve().connect()
    play_turn(env, "assert home() and move_to([0.28, 0, 0.15])")
    before, kinematics = env.robot.state(0).pose, Kinematics(env.robot.rig)
    for _ in range(6):
        pose, joints = env.robot.state(0).pose, env.robot.state(0).joints
        plan = plan_paths(kinematics, joints, {0: line(pose, pose.shifted([0, 0.05, 0]))}, 0.02)
        assert env.robot.execute(plan.trajectory, Guard(max_lag=1e-6)).status == "blocked"
    assert env.robot.state(0).pose.position[2] == pytest.approx(before.position[2], abs=0.005)


@pytest.mark.slow
def test_a_joint_that_lost_its_torque_is_a_fault_and_no_contact(bench, bus):
    env = bench.serve().connect()
    play_turn(env, "assert home()")
    bus.brown_out(1)
    with pytest.raises(BridgeError, match="shoulder_lift has lost its torque"):
        env.step("print(move_until_contact([0, 0, -1]))")
    assert clear_stop(bench.address) and value(bench.connect(), "move_by([0, 0, -0.02]).status") == "reached"


@pytest.mark.slow
@pytest.mark.parametrize(("servo", "count"), [(0, 3300), (4, 3900), (5, 2900)], ids=["pan", "roll", "gripper"])
def test_an_encoder_that_wraps_is_a_fault_and_never_becomes_a_goal(bench, bus, servo, count):
    bus.counts[servo] = count
    env = bench.serve().connect()
    bus.slips[servo], bus.jammed = 4096 + 5 - count, True
    with pytest.raises(BridgeError, match="wrap"):
        env.step("wait(30)")
    with pytest.raises(BridgeError, match=r"not recovered.*wrap"):
        clear_stop(bench.address)
    assert all(goal > 500 for _, goal in bus.goals)


def test_its_simulation_has_the_same_roll_as_the_arm(bench):
    with Server(bench.file, ANYWHERE) as server:
        assert server.description.rig.joint_limits[:, 4] == pytest.approx(SO_101.links[4].limits)


@pytest.mark.parametrize(
    ("joint", "change", "words"),
    [
        ("elbow_flex", {"homing_offset": 5}, "the servo's is -77"),
        ("elbow_flex", {"range_min": 4000}, "range_min under"),
        ("elbow_flex", {"id": "x"}, "id"),
        ("shoulder_pan", {"range_min": 2047}, "not swept in full: it is 119°"),
        ("wrist_flex", {"range_min": 2047, "range_max": 2047}, "not swept in full: it is 0°"),
        ("wrist_roll", {"range_min": 1200, "range_max": 3000}, "not swept"),
        ("gripper", {"range_max": 2500}, "not swept"),
        ("shoulder_lift", {"range_min": 2, "range_max": 4093}, "encoder wraps"),
        ("shoulder_lift", {"range_min": 1750, "range_max": 4095}, "encoder wraps"),
        ("elbow_flex", {"range_min": 200}, "at most"),
        ("shoulder_lift", {"range_min": 1300, "range_max": 3680}, "is at count 885, outside its calibrated range"),
    ],
)
def test_a_flawed_calibration_is_refused_by_joint_and_switches_nothing_on(bench, bus, tmp_path, joint, change, words):
    servo_bus.write_calibration(tmp_path / "arm.json", **{joint: change})
    with pytest.raises(InputError, match=f"arm.json: {joint}.*{words}"):
        Server(bench.file, ANYWHERE)
    assert not bus.torque_writes and not bus.goals


def test_each_servo_is_given_a_goal_where_it_stands_before_its_torque_goes_on(bench, bus):
    # With one list for both logs, the writes are in the order in which they came.
    bus.goals = bus.torque_writes
    with closing(SO101(bench.file)) as driver:
        # The servos answer a read only after the writes before it.
        driver.read()
    assert bus.goals == [*enumerate(servo_bus.FOLDED), *((servo, 1) for servo in range(6))]


def test_a_goal_beyond_a_joints_range_is_cut_to_that_range(bench, bus):
    with closing(SO101(bench.file)) as driver:
        driver.command(np.array([2.5, 0, 0, -2.5, 0]))
        driver.read()
    last_goals = dict(bus.goals)
    assert (last_goals[0], last_goals[3]) == (servo_bus.RANGES[0][0], servo_bus.RANGES[3][0])


def test_a_roll_that_was_swept_is_taken_too(bench, tmp_path):
    servo_bus.write_calibration(tmp_path / "arm.json", wrist_roll={"range_min": 70, "range_max": 3946})
    Server(bench.file, ANYWHERE).close()


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["so_follower", "so101_follower"])
@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HOME", ".cache/huggingface/lerobot/calibration"),
        ("XDG_CACHE_HOME", "huggingface/lerobot/calibration"),
        ("HF_HOME", "lerobot/calibration"),
        ("HF_LEROBOT_HOME", "calibration"),
        ("HF_LEROBOT_CALIBRATION", ""),
    ],
)
def test_a_calibration_is_found_wherever_lerobot_stores_it(bench, tmp_path, monkeypatch, variable, below, robot):
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))
    robots = tmp_path / "elsewhere" / below / "robots"
    stale = servo_bus.write_calibration(robots / "so100_follower/mine.json", gripper={"homing_offset": 0})
    os.utime(stale, (0, 0))
    servo_bus.write_calibration(robots / robot / "mine.json")
    Server(bench.file.with_driver(calibration="mine"), ANYWHERE).close()
    with pytest.raises(InputError, match=r'driver.calibration: LeRobot has no "mien" in .*elsewhere.* It has: mine'):
        Server(bench.file.with_driver(calibration="mien"), ANYWHERE)


def test_a_missing_port_is_named(bench):
    with pytest.raises(DriverError, match="/dev/ttyNONE"):
        Server(bench.file.with_driver(port="/dev/ttyNONE"), ANYWHERE)


def test_a_yaw_that_its_wrist_cannot_reach_is_explained(make):
    env = make("capbench/lift", arm="so101")
    assert "wrist can turn no further" in play_turn(env, "move_to([0.22, 0, 0.08], gripper_down(1.57))")
    assert "rad off" not in play_turn(env, "move_to([0.22, 0, 0.08], gripper_down(1.57 - np.pi))")
