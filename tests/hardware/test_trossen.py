"""What is particular to the WidowX AI: its gripper's force, and what an error does to its gripper."""

import pytest

from capgym.errors import BridgeError
from capgym.hardware import clear_stop
from tests.hardware.devices.benches import Bench, with_loopback_only
from tests.support import play_turn, until, value


@pytest.mark.slow
@with_loopback_only
def test_the_fingers_squeeze_with_the_force_that_was_asked_for(request, opened, tmp_path):
    bench = Bench("trossen", opened, tmp_path).serve()
    env = bench.connect()
    play_turn(env, "open_gripper()")
    bench.device.set(block=0.03)
    for asked, given in ((15, 15), (30, 30), (200, 40)):
        assert value(env, f"close_gripper({asked}).holding")
        assert bench.device.truth()["grip_force"] == pytest.approx(given)
    assert "at least 10 N" in env.step("close_gripper(5)")[0]["text"]
    bench.shut_down()
    assert bench.device.truth()["effort_limit"] == 100


@pytest.mark.slow
@with_loopback_only
def test_fingers_that_an_error_has_closed_are_not_flung_open_by_clearing_it(request, opened, tmp_path):
    bench = Bench("trossen", opened, tmp_path).serve()
    env = bench.connect()
    play_turn(env, "assert home() and open_gripper()")
    bench.device.set(block=0.02, overheated=True)
    with pytest.raises(BridgeError, match=r"(?i)close by themselves.*overheat"):
        env.step("move_by([0, 0, 0.05], speed=0.01)")
    until(lambda: bench.device.truth()["width"] < 0.021)
    assert clear_stop(bench.address)
    env = bench.connect()
    assert value(env, "[wait(0.5), (s := robot_state()).width, s.holding]")[1:] == [
        pytest.approx(0.02, abs=1e-3),
        False,
    ]
    assert value(env, "[home().status, open_gripper().width]") == ["reached", pytest.approx(0.08, abs=0.002)]
