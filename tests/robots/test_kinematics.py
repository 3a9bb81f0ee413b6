import numpy as np
import pytest

from capgym.errors import InputError
from capgym.robots import Mount, Rig
from capgym.robots.kinematics import Kinematics

RIG = Rig()
HALF = np.pi / 2
# Franka's published modified Denavit-Hartenberg parameters: a, d, alpha.
PUBLISHED = [
    (0, 0.333, 0),
    (0, 0, -HALF),
    (0, 0.316, HALF),
    (0.0825, 0, HALF),
    (-0.0825, 0.384, -HALF),
    (0, 0, HALF),
    (0.088, 0, HALF),
]


def random_joints(seed):
    return np.random.default_rng(seed).uniform(RIG.joint_limits[0] + 0.2, RIG.joint_limits[1] - 0.2)


@pytest.mark.parametrize("seed", range(10))
def test_the_panda_has_its_published_kinematics(seed):
    joints, flange = random_joints(seed), np.eye(4)
    for (a, d, alpha), angle in zip(PUBLISHED, joints, strict=True):
        c, s, ca, sa = np.cos(angle), np.sin(angle), np.cos(alpha), np.sin(alpha)
        flange = flange @ [[c, -s, 0, a], [s * ca, c * ca, -sa, -d * sa], [s * sa, c * sa, ca, d * ca], [0, 0, 0, 1]]
    tool = Kinematics(RIG).pose(0, joints)
    assert tool.position == pytest.approx((flange @ [0, 0, 0.107 + 0.1034, 1])[:3], abs=1e-9)
    assert tool.rotation[:, 2] == pytest.approx(flange[:3, 2], abs=1e-9)


def test_at_home_the_gripper_points_down_as_0_0_1_0():
    assert abs(Kinematics(RIG).pose(0, RIG.home).quaternion) == pytest.approx([0, 0, 1, 0], abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_inverse_kinematics_finds_a_nearby_pose_within_the_limits(seed):
    kinematics, joints = Kinematics(RIG), random_joints(seed)
    target = kinematics.pose(0, joints)
    solved = kinematics.solve(0, target, joints + 0.1, iterations=30)
    assert kinematics.pose(0, solved).distance(target) < 1e-4
    assert kinematics.pose(0, solved).angle(target) < 1e-3
    assert (RIG.joint_limits[0] < solved).all() and (solved < RIG.joint_limits[1]).all()


@pytest.mark.parametrize(("side", "overshoot"), [(0, -0.1), (1, 0.1)], ids=["low", "high"])
def test_inverse_kinematics_stops_a_joint_at_its_limit_and_the_others_make_up_for_it(side, overshoot):
    kinematics = Kinematics(RIG)
    beyond = RIG.home.copy()
    beyond[0] = RIG.joint_limits[side, 0] + overshoot
    target = kinematics.pose(0, beyond)
    solved = kinematics.solve(0, target, beyond.clip(*RIG.joint_limits), iterations=30)
    assert kinematics.pose(0, solved).distance(target) < 1e-4
    assert (RIG.joint_limits[0] < solved).all() and (solved < RIG.joint_limits[1]).all()


def test_a_folded_arm_collides_with_itself_and_one_at_home_does_not():
    kinematics = Kinematics(RIG)
    assert kinematics.self_collision(RIG.home) is None
    gap, parts = kinematics.self_collision(np.array([0, 0.3, 0, -3.0, 0, 1.0, 0]))
    assert gap < 0 and "arm0/" in parts


def test_a_rig_names_what_is_wrong_with_it():
    with pytest.raises(InputError, match="first arm"):
        Rig(arms=[Mount(position=[1, 0, 0])])
    with pytest.raises(InputError, match="position must be 3 finite"):
        Mount(position=(0, float("nan"), 0))
