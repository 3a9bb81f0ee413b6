"""What is particular to a Franka: its force estimate, its real-time thread and its hand."""

import os
import threading

import psutil
import pytest

from capgym.errors import BridgeError, InputError
from capgym.hardware import RobotFile, Server, clear_stop, stop
from tests.hardware.devices.benches import Bench, with_loopback_only
from tests.hardware.support import ANYWHERE, failures
from tests.support import play_turn, until, value


@pytest.mark.slow
@with_loopback_only
def test_the_force_guard_watches_near_a_singularity_too(request, opened, tmp_path):
    bench = Bench("franka", opened, tmp_path).serve()
    env = bench.connect()
    play_turn(env, "assert move_joints([0, 0.9, 0, -0.9, 0, 1.8, 0.785])")
    bench.device.set(floor=value(env, "robot_state().position[2]") - 0.01)
    assert value(env, "move_by([0, 0, -0.04], speed=0.01, max_force=15).status") == "contact"
    truth = bench.device.truth()
    assert truth["blind_at_peak"] and 10 < truth["peak_force"] < 22


@pytest.mark.slow
@with_loopback_only
def test_only_the_vendors_loop_runs_in_real_time(request, opened, tmp_path):
    bench = Bench("franka", opened, tmp_path).serve()
    ids = [thread.id for thread in psutil.Process(bench.server.pid).threads()]
    in_real_time = []
    for thread in ids:
        # The hand's threads come and go.
        if os.path.exists(f"/proc/{thread}") and os.sched_getscheduler(thread) == os.SCHED_FIFO:  # noqa: PTH110
            in_real_time.append(thread)
    # The one that connected and franky's own, where this user may have any.
    assert len(in_real_time) == (2 if may_run_in_real_time() else 0) and bench.server.pid not in in_real_time


def may_run_in_real_time():
    found = []

    def attempt():
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(os.sched_get_priority_max(os.SCHED_FIFO)))
        except PermissionError:
            return
        found.append(True)

    (thread := threading.Thread(target=attempt)).start()
    thread.join()
    return bool(found)


@pytest.mark.slow
@with_loopback_only
def test_the_hand_is_homed_once_and_never_asked_for_what_it_cannot_do(request, opened, tmp_path):
    bench = Bench("franka", opened, tmp_path).serve().serve()
    assert bench.device.truth()["homings"] == 1
    env = bench.connect()
    assert "from 30 to 40 N" in env.prompt
    bench.device.set(block=0.04)
    assert "at least 30 N" in env.step("close_gripper(force=10)")[0]["text"] and not bench.device.truth()["grasps"]
    assert value(env, "[close_gripper().holding, close_gripper(40).holding]") == [True, True]
    assert bench.device.truth()["grasps"] == [30] and not bench.device.truth()["stops"]
    bench.device.set(hand_stale=True)
    with pytest.raises(BridgeError, match="fault"):
        env.step("wait(30)")
    bench.device.set(hand_stale=False)
    bench.shut_down()
    bench.file.path.write_text(bench.file.path.read_text() + "\n[gripper]\nmax_force = 20")
    with pytest.raises(InputError, match=r"gripper.max_force: .* under 30 N"):
        Server(RobotFile.read(bench.file.path), ANYWHERE)


@pytest.mark.slow
@with_loopback_only
def test_fingers_that_ignore_a_stop_are_told_again_and_never_let_go_for_it(request, opened, tmp_path, connect):
    bench = Bench("franka", opened, tmp_path).serve()

    def stopped_while_closing():
        with bench.connect() as env:
            play_turn(env, "open_gripper()")

            def stop_them():
                until(lambda: bench.device.truth()["width"] < 0.075)
                stop(bench.address)

            threading.Thread(target=stop_them).start()
            env.step("close_gripper()")
        clear_stop(bench.address)
        with connect(bench) as robot:
            robot.wait(2)
            return robot.state(0).gripper

    bench.device.set(block=0.01)
    fingers = stopped_while_closing()
    assert not fingers.holding and fingers.width > 0.015 and bench.device.truth()["stops"] >= 2
    bench.device.set(deaf_to_stops=True)
    fingers = stopped_while_closing()
    assert fingers.holding and fingers.width == pytest.approx(0.01, abs=0.003)


@pytest.mark.slow
@with_loopback_only
def test_a_simulator_that_estimates_no_force_is_not_said_to_sense_any(request, opened, tmp_path):
    bench = Bench("franka", opened, tmp_path, "plain").serve()
    assert not failures(bench.address, move=True)
    env = bench.connect()
    assert "senses no force" in env.prompt
    bench.device.process.kill()
    with pytest.raises(BridgeError, match="fault"):
        env.step("move_by([0, 0, 0.1])")
