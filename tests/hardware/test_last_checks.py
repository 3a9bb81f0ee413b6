"""The server's last lines of defence, which a test across the bridge never reaches because earlier checks act first."""

from types import SimpleNamespace

import numpy as np
import pytest

from capgym.hardware import GripperState, Reading, RobotFile, Tracking
from capgym.hardware.rigs import simulated_rig
from capgym.hardware.server.bounds import BoundsWatchdog
from capgym.hardware.server.control_loop import ControlLoop
from capgym.hardware.server.force_bias import ForceBias
from capgym.hardware.server.interlock import Interlock
from capgym.hardware.server.servos import CheckedServos
from capgym.hardware.server.setpoints import Setpoints
from capgym.robots import Guard, Rig
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.robot import CONTROL_PERIOD

RIG = simulated_rig(RobotFile(), Rig())
SHOULDER = np.eye(7)[1]
"""Turning this joint forwards lowers the hand."""
WRIST = np.eye(7)[6]


def arm_at_home(upward_force=0.0, width=0.08, fingers_moving=False):
    wrench = [0, 0, upward_force, 0, 0, 0]
    return Reading(RIG.home, np.zeros(7), [GripperState(width, False)], fingers_moving, [wrench])


def fake_paced_driver(reading):
    """Stand in for a PacedDriver, with no clock. `sent` collects the setpoints."""
    sent = []
    driver = SimpleNamespace(rig=RIG, simulated=True, takeover=None)
    return SimpleNamespace(
        driver=driver, tracking=Tracking(), reading=reading, tick=lambda: None, command=sent.append, sent=sent
    )


def send_step(step, upward_force=0.0, upward_bias=0.0):
    """Ask the servos for one step from home, and return their answer and what reached the driver."""
    paced_driver = fake_paced_driver(arm_at_home(upward_force))
    kinematics = Kinematics(RIG)
    force_bias = ForceBias(paced_driver)
    force_bias.wrenches[0, 2] = upward_bias
    servos = CheckedServos(
        paced_driver=paced_driver,
        setpoints=Setpoints(paced_driver, kinematics),
        force_bias=force_bias,
        kinematics=kinematics,
        collision_checker=WorkspaceCollisionChecker(RIG),
        watchdog=BoundsWatchdog(Kinematics(RIG), 0.005),
        arms=(0,),
        guard=Guard(),
        is_permitted=lambda: True,
    )
    (status,) = servos.advance(np.array([RIG.home + step]))
    return status, paced_driver.sent


def test_a_step_that_is_too_fast_is_scaled_down_to_the_joints_and_the_hands_limit():
    _, (setpoint,) = send_step(0.05 * WRIST)
    assert (setpoint - RIG.home) / CONTROL_PERIOD == pytest.approx(RIG.max_velocities[6] * WRIST)
    _, (setpoint,) = send_step(0.009 * SHOULDER)
    distance = Kinematics(RIG).pose(0, setpoint).distance(Kinematics(RIG).pose(0, RIG.home))
    assert distance / CONTROL_PERIOD == pytest.approx(RIG.max_speed, rel=0.01)


def test_a_bias_cannot_loosen_the_force_limit():
    forces = {"upward_force": RIG.max_force + 2, "upward_bias": 8}
    assert send_step(0.001 * SHOULDER, **forces) == ("contact", [])
    status, sent = send_step(-0.001 * SHOULDER, **forces)
    assert status is None and len(sent) == 1


def test_a_stop_that_comes_while_an_earlier_one_is_being_cleared_stays():
    interlock = Interlock(heartbeat=1.0, log=lambda line: None)
    interlock.stop("First.")
    interlock.request_clear(interlock.state().latch.id)
    interlock.stop("Second.")
    assert interlock.take_clear_request() is None

    interlock.request_clear(interlock.state().latch.id)
    being_cleared = interlock.take_clear_request()
    interlock.stop("Third.")
    interlock.clear(being_cleared)
    assert interlock.state().latch.reason == "Third."


@pytest.mark.parametrize(("ticks_against_object", "has_gripped"), [(0, False), (15, True)])
def test_a_stop_tells_the_driver_whether_closing_fingers_have_stalled_on_something(ticks_against_object, has_gripped):
    widths = [*np.linspace(0.08, 0.04, 20), *np.full(ticks_against_object, 0.04)]
    paced_driver = fake_paced_driver(arm_at_home())
    guesses = []

    def tick():
        paced_driver.reading = arm_at_home(width=widths.pop(0), fingers_moving=True)

    paced_driver.tick = tick
    paced_driver.driver.grip = lambda arm, width, force: None
    paced_driver.driver.stop_fingers = lambda arm, width, force, has_gripped: guesses.append(has_gripped)
    interlock = SimpleNamespace(permits=lambda job: bool(widths))
    outcome = ControlLoop(paced_driver, interlock, log=print).grip(0, width=0.0, force=10.0, job=None)
    assert outcome.status == "stopped" and guesses == [has_gripped]
