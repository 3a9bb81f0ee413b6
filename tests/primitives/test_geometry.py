import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgym.primitives import geometry
from capgym.robots import Pose
from capgym.tasks import Box, Cube
from tests.support import one_cube, play_turn, task_of, value

seeds = st.integers(0, 10_000)


def random_frame(rng, tilt=3.0):
    return Pose.of(rng.uniform(-1, 1, 3)).turned(rng.uniform((-tilt, -tilt, -3), (tilt, tilt, 3)))


def box_surface(rng, size, count=1500):
    points = rng.uniform(-0.5, 0.5, (count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.choice([-0.5, 0.5], count)
    return points * size


@given(seeds, st.booleans())
def test_fit_box_recovers_a_box(seed, upright):
    rng = np.random.default_rng(seed)
    frame, size = random_frame(rng, tilt=0 if upright else 3), rng.uniform(0.03, 0.2, 3)
    points = frame.apply(box_surface(rng, size))
    box = geometry.fit_box(points, upright)
    assert box.position == pytest.approx(frame.position, abs=0.002)
    assert sorted(box.size) == pytest.approx(sorted(size), abs=0.003)
    assert (abs(Pose.of(box.position, box.quaternion).inverse().apply(points)) <= box.size / 2 + 1e-4).all()


@given(seeds)
def test_fit_plane_ignores_outliers(seed):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng, tilt=0.5)
    points = rng.uniform(-0.2, 0.2, (600, 3))
    points[:350, 2] = rng.normal(0, 0.0005, 350)
    plane = geometry.fit_plane(frame.apply(points))
    assert plane.normal == pytest.approx(frame.rotation[:, 2], abs=0.005)
    assert plane.inliers[:350].all() and plane.inliers[350:].mean() < 0.06


@given(seeds, st.floats(1.5, 6.28))
def test_fit_circle_recovers_a_noisy_arc(seed, sweep):
    rng = np.random.default_rng(seed)
    frame, radius, angles = random_frame(rng, tilt=0.5), rng.uniform(0.03, 0.3), np.linspace(0, sweep, 300)
    points = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * radius + rng.normal(0, 3e-4, (300, 3))
    circle = geometry.fit_circle(frame.apply(points))
    assert [*circle.position, circle.radius] == pytest.approx([*frame.position, radius], abs=0.002)
    assert circle.normal == pytest.approx(frame.rotation[:, 2], abs=0.03)


@pytest.mark.parametrize("fit", ["fit_plane", "fit_circle"])
def test_points_on_a_line_define_nothing(env, fit):
    assert "lie on one line" in env.step(f"{fit}([[0, 0, 0], [1, 1, 1], [2, 2, 2], [3, 3, 3]])")[0]["text"]


def test_repeated_points_do_not_spoil_the_normals(env):
    floor = "np.repeat([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]], 30_000, axis=0)"
    assert value(env, f"normals({floor})[::30_000]") == [[0, 0, 1]] * 3


def test_normals_face_the_camera(make):
    env = make(one_cube())
    play_turn(env, "points = find_objects()[0].points\nfound = normals(points)")
    assert value(env, "np.median(found[points[:, 2] > 0.0399], axis=0)") == pytest.approx([0, 0, 1], abs=0.01)
    assert value(env, "np.median(found[points[:, 2] < 0.03], axis=0)") == pytest.approx([1, 0, 0], abs=0.01)


@given(st.floats(-6, 6), st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda v: np.linalg.norm(v) > 0.1))
def test_the_rotation_helpers_agree(angle, direction):
    direction, up = np.array(direction) / np.linalg.norm(direction), np.array([0, 0, 1.0])
    down = geometry.quaternion_to_matrix(geometry.gripper_down(angle))
    assert pytest.approx(np.array([[-np.sin(angle), np.cos(angle), 0], -up]), abs=1e-4) == down[:, 1:].T
    assert abs(
        geometry.rotate(geometry.gripper_down(), up, angle) @ geometry.matrix_to_quaternion(down)
    ) == pytest.approx(1, abs=1e-4)
    assert geometry.quaternion_to_matrix(geometry.gripper_towards(direction, angle))[:, 2] == pytest.approx(
        direction, abs=1e-4
    )
    assert geometry.quaternion_to_matrix(geometry.gripper_towards(direction))[2, 1] == pytest.approx(0, abs=2e-3)


def test_gripper_down_is_the_contracts_quaternion(env):
    assert value(env, "[gripper_down(), gripper_towards([0, 0, -1])]") == [[0, 0, 1, 0]] * 2


def test_register_finds_a_large_turn_and_shift(env):
    pytest.importorskip("open3d", reason="needs the extra open3d", exc_type=ImportError)
    rng = np.random.default_rng(0)
    shape = np.vstack(
        [box_surface(rng, (0.12, 0.03, 0.03)), box_surface(rng, (0.03, 0.08, 0.05)) + np.array([0.06, 0.03, 0.01])]
    )
    moved = Pose.of((0.2, -0.1, 0.05)).turned(np.array([0.1, 0, 2.2]))
    play_turn(env, f"shape = np.array({shape.round(4).tolist()})")
    play_turn(
        env, f"fit = register(shape[::2], shape @ np.array({moved.rotation.T.tolist()}) + {moved.position.tolist()})"
    )
    transform = np.array(value(env, "fit.transform"))
    assert transform[:3] == pytest.approx(np.column_stack([moved.rotation, moved.position]), abs=2e-3)
    assert value(env, "fit.fitness") == 1


def test_without_open3d_register_gives_the_install_command(env, monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert 'pip install ".[open3d]"' in env.step("register(np.eye(3), np.eye(3))")[0]["text"]


def closing_axis(env, grasp):
    return np.array(value(env, f"quaternion_to_matrix({grasp}.quaternion)[:, 1]"))


@pytest.mark.parametrize("yaw", [0, 0.4, 1.1, 2.0])
def test_a_bar_is_grasped_across_its_middle(make, yaw):
    env = make(task_of(lambda scene, rng: scene.add(Box("bar", (0.14, 0.03, 0.03), "red"), at=(0.5, 0), yaw=yaw)))
    play_turn(env, "found = grasps(find_objects()[0].points)")
    assert value(env, "[*found[0].position, found[0].width]") == pytest.approx([0.5, 0, 0.016, 0.03], abs=0.005)
    assert abs(closing_axis(env, "found[0]") @ [-np.sin(yaw), np.cos(yaw), 0]) > np.cos(np.radians(3))
    scores = value(env, "[grasp.score for grasp in found]")
    assert len(scores) > 1 and scores == sorted(scores, reverse=True)


def test_a_grasp_keeps_its_fingers_off_a_neighbour(make):
    def build(scene, rng):
        scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0), yaw=0)
        scene.add(Cube("blue cube", 0.04, "blue"), at=(0.5, 0.046), yaw=0)

    env = make(task_of(build))
    play_turn(env, "found = grasps(find_objects()[0])")
    assert all(abs(closing_axis(env, f"found[{index}]")[0]) > 0.99 for index in range(value(env, "len(found)")))
    code = "g = found[0]; open_gripper(g.opening); move_to(g.position + [0, 0, 0.1], g.quaternion); move_to(g.position)"
    assert play_turn(env, code + "\nclose_gripper().holding").endswith("True\n")
    assert env.privileged_state()["blue cube"].position == pytest.approx([0.5, 0.046, 0.02], abs=2e-4)


@pytest.mark.parametrize(
    ("thing", "at", "why"),
    [
        (Cube("wide", 0.1, "red"), (0.5, 0), "no two opposite sides"),
        (Cube("far", 0.04, "red"), (0.83, 0.15), "out of reach"),
    ],
)
def test_when_there_is_no_grasp_it_says_why(make, thing, at, why):
    env = make(task_of(lambda scene, rng: scene.add(thing, at=at, yaw=0)))
    text = play_turn(env, "grasps(find_objects()[0].points)")
    assert why in text and text.endswith("[]\n")


def test_a_tall_object_can_be_grasped_from_the_side(make):
    env = make(task_of(lambda scene, rng: scene.add(Box("post", (0.04, 0.04, 0.22), "red"), at=(0.75, 0.1), yaw=0)))
    code = """
g = grasps(find_objects()[0].points, approach=[1, 0, -0.5])[0]
move_to(g.position + [-0.1, 0, 0.05], g.quaternion)
move_to(g.position)
close_gripper()
move_by([0, 0, 0.05])
"""
    play_turn(env, code)
    assert env.privileged_state()["post"].position[2] == pytest.approx(0.16, abs=0.005)


@pytest.mark.parametrize("seed", range(6))
def test_a_slanted_grasp_off_a_pedestal_hits_nothing_that_the_camera_cannot_see(make, seed):
    def build(scene, rng):
        base = scene.add(Cube("base", 0.06, "blue"), at=(0.7, rng.uniform(-0.15, 0.15)))
        scene.add(Cube("cube", 0.035, "red"), on=base, yaw=rng.uniform(-0.4, 0.4))

    env = make(task_of(build), seed)
    code = """
cube = next(o for o in find_objects() if o.color == "red")
approach = np.array([math.cos(cube.yaw), math.sin(cube.yaw), -1])
g = grasps(cube, approach)[0]
move_to(g.position - 0.08 * approach, g.quaternion)
print(move_to(g.position).peak_force < 3, close_gripper().holding, move_by([0, 0, 0.05]).slipped)
"""
    assert play_turn(env, code) == "True True False\n"


def test_a_side_grasp_on_two_edges_is_not_offered(make):
    env = make(task_of(lambda scene, rng: scene.add(Box("post", (0.04, 0.04, 0.22), "red"), at=(0.62, 0.1), yaw=0.6)))
    assert value(env, "grasps(find_objects()[0], approach=[1, 0, 0])") == []
