"""What the server does for any driver: it keeps an arm from sinking, takes out its force's bias, and notices wraps."""

import threading

import numpy as np
import pytest

from capgym.errors import BridgeError
from capgym.hardware import check_bridge, clear_stop, stop
from capgym.hardware.conformance.motion import check_halts
from capgym.hardware.server.setpoints import Setpoints
from tests.hardware.devices.benches import Bench
from tests.hardware.devices.soft_arm import DROOP
from tests.hardware.support import SLOW_MOTION, failures
from tests.support import play_turn, until, value


@pytest.fixture
def bench(opened, tmp_path):
    return Bench("own", opened, tmp_path)


@pytest.mark.slow
def test_an_arm_whose_driver_keeps_its_goal_sinks_neither(opened, tmp_path):
    bench = Bench("own", opened, tmp_path, "keeps its goal")
    arm, before = bench.device, bench.device.angles.copy()

    def stop_once_past(angle):
        until(lambda: arm.angles[0] > angle)
        stop(bench.address)

    for _ in range(3):
        goal = arm.goal.copy()
        env = bench.serve().connect()
        assert (arm.goal == goal).all()
        threading.Thread(target=stop_once_past, args=(goal[0] + 0.003,)).start()
        assert "topped" in env.step(SLOW_MOTION)[0]["text"]
        bench.serve()
        arm.stale = True
        until(lambda: any("fault" in line for line in list(bench.server.log)))
        arm.stale = False
        assert clear_stop(bench.address)
    assert arm.angles[[1, 3]] == pytest.approx(before[[1, 3]], abs=0.005)


def test_it_does_not_sink_with_each_yielding_motion(bench):
    env = bench.serve().connect()
    before = value(env, "robot_state().position")
    play_turn(env, "for step in (0.01, -0.01) * 3:\n    assert move_by([0, step, 0], compliance=0.002)")
    assert value(env, "robot_state().position") == pytest.approx(before, abs=0.004)


@pytest.mark.slow
def test_the_bias_is_taken_out_wherever_the_arm_is_and_the_check_still_shows_it(bench):
    (finding,) = (each for each in check_bridge(bench.serve().address) if each.subject == "resting wrench")
    assert finding.passed and "5.5] N" in finding.text
    env = bench.connect()
    assert value(env, "robot_state().force") == pytest.approx([0, 0, 0], abs=0.01)
    # There the bias is the opposite.
    play_turn(env, "joints = robot_state().joints.copy(); joints[0] = 1.5; assert move_joints(joints)")
    assert value(env, "[move_until_contact([0, 0, z], 0.02).status for z in (1, -1)]") == ["reached"] * 2


@pytest.mark.slow
def test_neither_a_touch_nor_a_weight_is_taken_for_a_bias(bench):
    env, arm = bench.serve().connect(), bench.device
    arm.set(floor=value(env, "robot_state().position[2]"), floor_stiffness=800)
    play_turn(env, "for _ in range(30):\n    if not move_by([0, 0, -0.001], max_force=4):\n        break")
    assert 3 < arm.peak_force < 5.5
    arm.set(floor=arm.floor - 0.2, floor_stiffness=3000)
    play_turn(env, f"assert move_to([*robot_state().position[:2], {arm.floor - 0.001}])")
    assert value(env, "robot_state().force[2]") == pytest.approx(arm.force[2] - 5.5, abs=0.5) and arm.force[2] > 7.5
    arm.set(floor=-1, block=0.03)
    play_turn(env, "move_by([0, 0, 0.02]); close_gripper()")
    arm.weight = 4
    play_turn(env, "move_by([0, 0, 0.02]); move_by([0, 0, 0.02])")
    assert value(env, "robot_state().force") == pytest.approx([0, 0, -4], abs=0.1)


def test_a_load_that_it_does_not_hold_does_not_make_it_sink_with_each_halt(bench):
    env, arm = bench.serve().connect(), bench.device
    arm.set(weight=12, droop=2 * arm.droop)
    play_turn(env, "move_by([0, 0.02, 0])")
    before = arm.angles.copy()
    check_halts(env.remote, 0, 0.004)
    assert arm.angles == pytest.approx(before, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("event", ["clear", "restart"])
def test_an_arm_that_something_pushes_back_is_not_driven_into_it_again(bench, event):
    env, arm = bench.serve().connect(), bench.device
    play_turn(env, "move_by([0, 0, -0.02])")
    arm.stale = True
    until(lambda: any("fault" in line for line in list(bench.server.log)))
    # Once it is no longer driven down, it springs back up from what it was pressed against.
    goal = arm.goal.copy()
    arm.set(stale=False, droop=-arm.droop)
    clear_stop(bench.address) if event == "clear" else bench.serve()
    bench.connect().step("wait(1)")
    assert arm.goal[1] <= goal[1] + DROOP[1] + 0.002


@pytest.mark.slow
def test_the_check_finds_a_server_that_lets_its_arm_sink_or_feel_the_air(bench, monkeypatch):
    with monkeypatch.context() as careless:
        careless.setattr(Setpoints, "_with_sag", lambda self, joints: joints)
        assert failures(bench.serve().address, move=True)[0].subject == "halts"
    bench.device.bias = np.array([3.4, 3.4, -3.4])
    monkeypatch.setattr("capgym.hardware.server.force_bias.MAX_BIAS_FORCE", 0)
    monkeypatch.setattr("capgym.hardware.conformance.motion.PROBE_FORCE", 1.0)
    assert failures(bench.serve().address, move=True)[0].subject == "probe"


def test_an_encoder_that_wraps_is_a_fault_and_never_becomes_a_goal(bench):
    env, arm = bench.serve().connect(), bench.device
    threading.Timer(0.5, arm.set, kwargs={"wrap": -2 * np.pi}).start()
    with pytest.raises(BridgeError, match=r"Joint 7 jumped .* encoder wraps"):
        env.step("move_until_contact([0, 0, -1], 0.1)")
    with pytest.raises(BridgeError, match="not recovered"):
        clear_stop(bench.address)
    assert arm.goal[6] == pytest.approx(0.785, abs=0.05)
    arm.wrap = 0
    assert clear_stop(bench.address)
