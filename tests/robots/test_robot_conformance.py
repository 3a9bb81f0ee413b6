"""The simulated Robot: the suite that every driver passes, and the closer tolerances that only it can meet."""

import numpy as np
import pytest

from capgym.errors import InputError
from capgym.hardware.conformance.suite import check_cameras, check_motion, check_senses
from capgym.hardware.setup_motions import all_joints
from capgym.robots import Guard, Rig, line
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import plan_paths
from capgym.robots.robot import CONTROL_PERIOD, Trajectory
from capgym.robots.sim.cameras import CameraSettings
from capgym.tasks.world import World
from tests.support import TWO_ARMS, one_cube


@pytest.fixture(params=[Rig(), TWO_ARMS], ids=["one simulated arm", "two simulated arms"])
def robot(request):
    return World(one_cube(request.param, at=(0.55, 0.25)), 0, CameraSettings("raycast", 64), time_limit=60).robot


def arms(robot):
    return range(len(robot.rig.arms))


def shift(robot, offsets, speed=0.3, partial=False):
    paths = {arm: line(pose := robot.state(arm).pose, pose.shifted(offset)) for arm, offset in offsets.items()}
    return plan_paths(Kinematics(robot.rig), all_joints(robot), paths, speed, partial=partial).trajectory


def test_it_passes_the_bridges_conformance_suite():
    robot = World(one_cube(TWO_ARMS, at=(0.55, 0)), 0, CameraSettings("raycast", 512), time_limit=60).robot
    findings = [
        *check_senses(robot, 4e-4, lambda arm: np.zeros(6)),
        *check_cameras(robot, [], None),
        *check_motion(robot, 4e-4),
    ]
    assert len(findings) == 18 and not [finding for finding in findings if not finding.passed]


def test_at_rest_it_is_at_home_and_feels_nothing(robot):
    robot.wait(1.0)
    assert robot.time == pytest.approx(1.0)
    assert all_joints(robot) == pytest.approx(robot.rig.home, abs=1e-4)
    for arm in arms(robot):
        assert [*robot.state(arm).force, *robot.state(arm).torque] == pytest.approx([0] * 6, abs=0.01)


def test_all_arms_arrive_on_one_clock(robot):
    offsets = {arm: np.array([0, 0.1, -0.05]) * (arm + 1) for arm in arms(robot)}
    targets = {arm: robot.state(arm).pose.shifted(offset) for arm, offset in offsets.items()}
    trajectory = shift(robot, offsets)
    assert robot.execute(trajectory, Guard()).status == "reached"
    assert trajectory.duration <= robot.time < trajectory.duration + 0.3
    for arm, target in targets.items():
        assert robot.state(arm).pose.distance(target) < 0.001


def test_the_other_arms_stand_still(robot):
    moving = arms(robot)[-1]
    robot.execute(shift(robot, {moving: [0, 0.1, 0]}), Guard())
    moved = abs(all_joints(robot) - robot.rig.home) > 1e-4
    assert moved[robot.rig.joint_slices[moving]].any() and not moved[: robot.rig.joint_slices[moving].start].any()


def test_each_arm_feels_the_table_and_stops(robot):
    for arm in arms(robot):
        outcome = robot.execute(shift(robot, {arm: [0, 0, -0.5]}, 0.04, partial=True), Guard(touch=(0, 0, -5)))
        assert outcome.status == "contact" and 5 < outcome.peak_forces[0] < 50
        assert robot.state(arm).force[2] > 1
        assert robot.state(arm).pose.position[2] == pytest.approx(0.009, abs=0.001)


def test_each_gripper_goes_to_its_width_and_holds_no_air(robot):
    for arm in arms(robot):
        assert robot.grip(arm, 0.03, 20).width == pytest.approx(0.03, abs=5e-4)
        closed = robot.grip(arm, 0, 20)
        assert closed.width < 5e-4 and not closed.holding


@pytest.mark.parametrize("fault", ["elsewhere", "too fast", "past a limit", "NaN", "too few joints"])
def test_a_bad_trajectory_moves_nothing(robot, fault):
    rows = np.tile(robot.rig.home, (400, 1))
    if fault == "elsewhere":
        rows[:, 0] += 0.1
    elif fault == "too fast":
        rows[200:, 0] += 0.1
    elif fault == "past a limit":
        rows[:, 3] -= (1 - np.cos(np.linspace(0, np.pi, 400))) * 0.5
    elif fault == "NaN":
        rows[200, 0] = np.nan
    else:
        rows = rows[:, 1:]
    with pytest.raises(InputError):
        robot.execute(Trajectory((0,), rows), Guard())
    assert robot.time == 0


def test_a_stop_is_latched(robot):
    robot.stop()
    for _ in range(2):
        assert robot.execute(shift(robot, {0: [0, 0.1, 0]}), Guard()).status == "stopped"
    assert robot.grip(0, 0, 20).width == pytest.approx(0.08, abs=1e-3)
    assert all_joints(robot) == pytest.approx(robot.rig.home, abs=1e-4)


def test_every_camera_gives_a_calibrated_picture(robot):
    assert len(robot.rig.camera_names) == 1 + len(robot.rig.arms)
    for name in robot.rig.camera_names:
        frame = robot.capture(name)
        assert frame.rgb.shape == (64, 64, 3) and frame.rgb.dtype == np.uint8
        assert np.median(frame.points()[:, 2]) == pytest.approx(0, abs=1e-3)
        assert (robot.picture(name) == frame.rgb).all()


def test_the_real_joints_keep_to_their_limits_at_full_speed():
    world = World(one_cube(), 0, CameraSettings("raycast", 64), time_limit=60)
    samples, tick = [], world.physics.tick
    world.physics.tick = lambda: (tick(), samples.append(all_joints(world.robot)))
    for offset in ([0, 0.45, 0], [0, -0.9, 0.1], [0, 0.4, -0.3]):
        assert world.robot.execute(shift(world.robot, {0: offset}, speed=1.0), Guard()).status == "reached"
    velocities = np.diff(samples, axis=0) / CONTROL_PERIOD
    assert 0.5 < (abs(velocities) / Rig().max_velocities).max() <= 1
    assert (abs(np.diff(velocities, axis=0)) / CONTROL_PERIOD <= Rig().max_accelerations).all()
