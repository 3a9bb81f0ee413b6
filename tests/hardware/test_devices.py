"""What real arms do, tried on every driver of one."""

import threading

import numpy as np
import pytest

from capgym.errors import BridgeError
from capgym.hardware import RemoteRobot, clear_stop, stop
from capgym.hardware.setup_motions import go_to_joints
from tests.hardware.devices.benches import Bench, with_loopback_only
from tests.hardware.support import failures
from tests.support import play_turn, until, value

pytestmark = pytest.mark.parametrize("name", ["own", "so101", "franka", "trossen"])
SQUARE = "[move_by(step).status for step in ([0.04, 0, 0], [0, -0.06, -0.02], [-0.04, 0.06, 0.02])]"


def hovering(bench):
    env = bench.connect()
    play_turn(env, f"assert home() and move_to({bench.hover}, gripper_down()) and open_gripper()")
    return env


def is_faulted(bench):
    with RemoteRobot(bench.address, control=False) as robot:
        try:
            robot.check()
        except BridgeError:
            return True
    return False


@pytest.mark.slow
@with_loopback_only
def test_it_conforms_and_keeps_off_its_hard_stops(request, opened, tmp_path, name):
    bench = Bench(name, opened, tmp_path).serve()
    assert not failures(bench.address, move=True)
    env = hovering(bench)
    assert value(env, SQUARE) == ["reached"] * 3
    hits, robot, ends = bench.device.truth()["hard_stop_hits"], env.remote, []
    for limit, inwards in zip(robot.rig.joint_limits[:, -1], (0.02, -0.02), strict=True):
        assert go_to_joints(robot, 0, np.append(robot.state(0).joints[:-1], limit + inwards)).status == "reached"
        ends.append(bench.device.truth()["joints"][-1])
    assert abs(ends[1] - ends[0]) > np.radians(315) and bench.device.truth()["hard_stop_hits"] == hits


@pytest.mark.slow
@with_loopback_only
def test_a_sagging_arm_does_not_sink(request, opened, tmp_path, name):
    """Not with stops, faults or restarts. One sinking would be at least 0.005 rad on each of these arms."""
    bench = Bench(name, opened, tmp_path).serve()
    hovering(bench).close()

    def stopped_in_motion():
        with bench.connect() as env:
            start = bench.device.truth()["joints"][0]

            def stop_it():
                until(lambda: abs(bench.device.truth()["joints"][0] - start) > 0.003)
                stop(bench.address)

            (stopping := threading.Thread(target=stop_it)).start()
            code = "joints = robot_state().joints.copy(); joints[0] += 0.25; move_joints(joints, speed=0.01)"
            assert "topped" in env.step(code)[0]["text"]
            stopping.join()
        clear_stop(bench.address)

    def fault_at_rest():
        bench.device.set(stale=True)
        until(lambda: is_faulted(bench))
        bench.device.set(stale=False)
        clear_stop(bench.address)

    def restart_and_stop():
        bench.serve()
        stopped_in_motion()

    events = (stopped_in_motion, bench.serve, restart_and_stop, *[fault_at_rest] * (name != "franka"))
    for event in events:
        before = bench.device.truth()["joints"]
        for _ in range(3):
            event()
        assert bench.device.truth()["joints"][1:] == pytest.approx(before[1:], abs=0.007), event.__name__


@pytest.mark.slow
@with_loopback_only
def test_a_probe_feels_a_surface_and_not_the_air(request, opened, tmp_path, name):
    bench = Bench(name, opened, tmp_path).serve()
    env = hovering(bench)
    for direction in ([0, 0, 1], [0, 0, -1], [0, 1, 0], [0, -1, 0]):
        assert value(env, f"move_until_contact({direction}, 0.015).status") == "reached", direction
    bench.device.set(floor=bench.floor)
    touch = value(env, "[(m := move_until_contact([0, 0, -1])).status, m.position[2]]")
    assert touch == ["contact", pytest.approx(bench.floor, abs=0.005)]
    assert value(env, "move_by([0, 0, 0.03]).status") == "reached"


@pytest.mark.slow
@with_loopback_only
def test_it_holds_a_hard_thing_for_long_and_no_harder_than_asked(request, opened, tmp_path, name):
    bench = Bench(name, opened, tmp_path).serve()
    env = hovering(bench)
    bench.device.set(block=0.03)
    for _ in range(2):
        assert value(env, "[(g := close_gripper(30)).holding, g.width]") == [True, pytest.approx(0.03, abs=0.003)]
    assert value(env, "[wait(3), robot_state().holding]")[1] and 3 < bench.device.truth()["grip_force"] <= 30
    stop(bench.address)
    env.close()
    clear_stop(bench.address)
    assert bench.device.truth()["grip_force"] > 3
    assert value(bench.connect(), "[robot_state().holding, open_gripper().holding]") == [True, False]


@pytest.mark.slow
@with_loopback_only
def test_a_limp_gripper_is_a_fault_and_holds_nothing(request, opened, tmp_path, name):
    bench = Bench(name, opened, tmp_path).serve()
    env = hovering(bench)
    bench.device.set(limp=True)
    with pytest.raises(BridgeError, match=r"no torque|lost its torque|gives no force|failed to grasp"):
        env.step("print(close_gripper())")
    bench.device.set(limp=False)
    assert clear_stop(bench.address)
    assert value(bench.connect(), "[robot_state().holding, (g := close_gripper()).holding, g.width < 0.003]") == [
        False,
        False,
        True,
    ]


@pytest.mark.slow
@with_loopback_only
def test_stale_readings_are_a_fault_and_no_contact(request, opened, tmp_path, name):
    bench = Bench(name, opened, tmp_path).serve()
    env = hovering(bench)
    threading.Timer(0.5, bench.device.set, kwargs={"stale": True}).start()
    with pytest.raises(BridgeError):
        env.step("print(move_until_contact([0, 0, 1], 0.05, speed=0.01))")
    assert is_faulted(bench)
