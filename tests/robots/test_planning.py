import numpy as np
import pytest

from capgym.robots import Pose, Rig, arc, line, polyline
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import plan_joints, plan_paths
from capgym.robots.pose import DOWN
from capgym.robots.robot import CONTROL_PERIOD

RIG = Rig()
KINEMATICS = Kinematics(RIG)
HOME = KINEMATICS.pose(0, RIG.home)


def random_pose(rng):
    return Pose.of(rng.uniform((0.35, -0.3, 0.1), (0.62, 0.3, 0.45)), DOWN).turned(
        rng.uniform((-0.3, -0.3, -1.2), (0.3, 0.3, 1.2))
    )


def positions(trajectory):
    return np.array([KINEMATICS.pose(0, joints).position for joints in trajectory.joints])


def assert_within_limits(trajectory):
    rows = np.vstack([trajectory.joints[:1], trajectory.joints, trajectory.joints[-1:]])
    assert (rows >= RIG.joint_limits[0]).all() and (rows <= RIG.joint_limits[1]).all()
    assert (abs(np.diff(rows, axis=0)) / CONTROL_PERIOD <= RIG.max_velocities + 1e-9).all()
    assert (abs(np.diff(rows, 2, axis=0)) / CONTROL_PERIOD**2 <= RIG.max_accelerations + 1e-9).all()


@pytest.mark.parametrize("seed", range(25))
def test_a_line_is_straight_no_faster_than_asked_and_within_the_limits(seed):
    rng = np.random.default_rng(seed)
    target, speed = random_pose(rng), rng.choice([0.1, 0.3, 1.0])
    trajectory = plan_paths(KINEMATICS, RIG.home, {0: line(HOME, target)}, speed).trajectory
    assert_within_limits(trajectory)
    points, direction = positions(trajectory), (target.position - HOME.position) / HOME.distance(target)
    assert np.linalg.norm(np.cross(points - HOME.position, direction), axis=1).max() < 5e-4
    assert np.linalg.norm(np.diff(points, axis=0), axis=1).max() / CONTROL_PERIOD < speed * 1.03
    assert KINEMATICS.pose(0, trajectory.joints[-1]).distance(target) < 1e-4


def test_whatever_is_planned_anywhere_keeps_to_the_limits():
    """From and to awkward places, where joints run into their limits and singularities are near."""
    path_plans = []
    joint_plans = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        start = rng.uniform(*RIG.joint_limits)
        here = KINEMATICS.pose(0, start)
        there = here.shifted(rng.uniform(-0.3, 0.3, 3)).turned(rng.uniform(-1, 1, 3))
        path_plans.append(plan_paths(KINEMATICS, start, {0: line(here, there)}, 1.0, partial=True))
        joint_plans.append(plan_joints(KINEMATICS, start, 0, rng.uniform(*RIG.joint_limits), 1.0))
    for plan in path_plans + joint_plans:
        assert plan.trajectory or plan.refusal
        if plan.trajectory:
            assert_within_limits(plan.trajectory)
    # A planner that refused everything would keep to the limits too.
    whole_paths = [plan for plan in path_plans if not plan.refusal]
    partial_paths = [plan for plan in path_plans if plan.trajectory and plan.refusal]
    joint_motions = [plan for plan in joint_plans if plan.trajectory]
    assert len(whole_paths) >= 10 and len(partial_paths) >= 10 and len(joint_motions) >= 10


def test_a_polyline_passes_through_its_corners():
    corners = [HOME.shifted(offset) for offset in ([0.1, 0, 0], [0.1, 0.1, 0], [0.1, 0.1, 0], [0, 0.1, -0.1])]
    trajectory = plan_paths(KINEMATICS, RIG.home, {0: polyline([HOME, *corners])}, 0.5).trajectory
    assert_within_limits(trajectory)
    for corner in corners:
        assert np.linalg.norm(positions(trajectory) - corner.position, axis=1).min() < 2e-4


def test_a_finely_sampled_curve_is_run_without_stopping():
    angles = np.linspace(0, 2 * np.pi, 60)
    circle = [HOME.shifted([0.08 * np.sin(angle), 0.08 - 0.08 * np.cos(angle), 0]) for angle in angles]
    trajectory = plan_paths(KINEMATICS, RIG.home, {0: polyline(circle)}, 0.2).trajectory
    assert trajectory.duration < 1.2 * 2 * np.pi * 0.08 / 0.2


def test_an_arc_keeps_its_radius_and_turns_the_hand():
    centre = HOME.position + np.array([0.1, 0, 0])
    trajectory = plan_paths(KINEMATICS, RIG.home, {0: arc(HOME, centre, np.array([0, 0, 1.0]), 1.5)}, 0.3).trajectory
    assert np.linalg.norm(positions(trajectory) - centre, axis=1) == pytest.approx(0.1, abs=3e-4)
    assert KINEMATICS.pose(0, trajectory.joints[-1]).angle(HOME) == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize(
    ("position", "status", "cause"),
    [
        ((1.0, 0, 0.3), "unreachable", "out of reach"),
        ((0.5, 0, -0.3), "out_of_bounds", "outside the workspace"),
        ((0.12, 0, 0.15), "unreachable", "would collide|meets its limit"),
        ((-0.35, 0.02, 0.3), "unreachable", "would collide|meets its limit"),
    ],
)
def test_a_path_that_cannot_be_done_is_refused_whole(position, status, cause):
    plan = plan_paths(KINEMATICS, RIG.home, {0: line(HOME, Pose.of(position, DOWN))}, 0.3)
    assert plan.trajectory is None and plan.refusal.status == status
    assert any(words in plan.refusal.reason for words in cause.split("|"))


def test_a_motion_that_folds_the_arm_into_itself_is_refused():
    plan = plan_joints(KINEMATICS, RIG.home, 0, np.array([0, 0.3, 0, -3.0, 0, 1.0, 0]), 0.3)
    assert plan.trajectory is None and plan.refusal.status == "unreachable"
    assert "would collide" in plan.refusal.reason


def test_spare_joints_do_not_wind_up_over_many_motions():
    rng, joints = np.random.default_rng(0), RIG.home
    for target in [*(random_pose(rng) for _ in range(60)), HOME.shifted([0, 0.3, 0]), HOME]:
        joints = plan_paths(KINEMATICS, joints, {0: line(KINEMATICS.pose(0, joints), target)}, 1.0).trajectory.joints[
            -1
        ]
    assert abs(joints - RIG.home).max() < 0.2
