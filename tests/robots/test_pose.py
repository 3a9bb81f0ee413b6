import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from capgym.robots import pose
from capgym.robots.pose import Pose

vectors = st.tuples(*[st.floats(-3, 3)] * 3).map(np.array)
poses = st.builds(lambda position, turn: Pose(position, pose.from_rotation_vector(turn)), vectors, vectors)


@given(vectors)
def test_quaternions_are_wxyz_and_agree_with_scipy(turn):
    assert pose.to_matrix(pose.from_rotation_vector(turn)) == pytest.approx(
        Rotation.from_rotvec(turn).as_matrix(), abs=1e-9
    )


@given(poses)
def test_a_matrix_gives_back_its_quaternion(frame):
    assert abs(pose.from_matrix(frame.rotation) @ frame.quaternion) == pytest.approx(1)


@given(poses, poses, vectors)
def test_composing_and_inverting_poses(first, second, point):
    assert (first @ second).apply(point) == pytest.approx(first.apply(second.apply(point)), abs=1e-9)
    assert first.inverse().apply(first.apply(point)) == pytest.approx(point, abs=1e-9)


@given(poses, poses)
def test_the_rotation_between_two_poses_is_the_short_way_from_one_to_the_other(start, end):
    turn = pose.rotation_between(start.quaternion, end.quaternion)
    assert np.linalg.norm(turn) <= np.pi + 1e-9
    assert start.turned(turn).rotation == pytest.approx(end.rotation, abs=1e-7)


def test_a_camera_that_looks_straight_down_still_has_a_pose():
    assert Pose.looking_at((0, 0, 1), (0, 0, 0)).rotation[:, 2] == pytest.approx([0, 0, -1])
