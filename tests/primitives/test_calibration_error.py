import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import capgym
from capgym.agents import ProgramAgent
from capgym.errors import InputError
from capgym.robots import box, capsule, cylinder, sphere
from capgym.robots.camera_registration import FIXED_PLAY, correct_pose
from capgym.robots.kinematics import Kinematics, read_joints
from capgym.robots.pose import Pose
from capgym.robots.shapes import CORNERS, hull
from capgym.robots.solid_distances import nearest_surface
from capgym.runs import play, replay
from capgym.tasks import Thing
from tests.support import ROOT, Scripted, play_turn, task_of, value

GRAY = (0.5, 0.5, 0.5)
POSITIONS = "[o.position for o in find_objects()]"


def worst_error(env, camera="front"):
    found = value(env, f"[o.position for o in find_objects({camera!r}) if not o.cut_off]")
    things = env.privileged_state().things.values()
    return max(min(math.dist(position, thing.position) for thing in things) for position in found)


def solids_of(robot):
    kinematics = Kinematics(robot.rig)
    return kinematics.solids(read_joints(robot, kinematics))


@pytest.mark.parametrize("level", [0.5, 1])
@pytest.mark.parametrize(("camera", "distance", "degrees"), [("front", 0.01, 2), ("wrist", 0.003, 1)])
def test_the_picture_is_true_and_its_pose_is_wrong_by_the_stated_amount(make, camera, distance, degrees, level):
    true, told, again = (make(calibration_error=each).robot.capture(camera) for each in (0, level, level))
    assert np.array_equal(true.rgb, told.rgb) and np.array_equal(true.depth, told.depth, equal_nan=True)
    assert told.pose.distance(true.pose) == pytest.approx(level * distance)
    assert math.degrees(told.pose.angle(true.pose)) == pytest.approx(level * degrees)
    assert told.pose.distance(again.pose) == 0
    assert told.pose.distance(make(seed=1, calibration_error=level).robot.capture(camera).pose) > 1e-4


def test_the_prompt_does_not_give_the_true_pose_away(make):
    assert "[1.1, 0, 0.68]" in make().prompt and "0.68]" not in make(calibration_error=1).prompt


@pytest.mark.parametrize(("noise", "within"), [(0, 0.002), (1, 0.004)])
def test_the_primitives_register_a_camera_to_the_table_and_the_robot(make, noise, within):
    env = make(calibration_error=1, depth_noise=noise)
    for seed in range(8):
        env.reset(seed=seed)
        assert worst_error(env) < within
        # `look` gives the pose that the other primitives use.
        assert value(env, "look().pose[:3, 3]") == pytest.approx([1.1, 0, 0.68], abs=0.006)


def test_a_wrist_camera_is_levelled(make):
    env = make(calibration_error=1)
    for seed in range(4):
        env.reset(seed=seed)
        assert value(env, "fit_plane(point_cloud(camera='wrist')).normal[2]") > math.cos(math.radians(0.55))


def test_what_was_learnt_still_serves_when_the_robot_is_out_of_view(make):
    env = make(calibration_error=1, seed=3)
    play_turn(env, "find_objects(); move_to([0.05, 0.55, 0.6])")
    assert worst_error(env) < 0.002


@pytest.mark.parametrize("noise", [0, 1])
def test_a_right_calibration_is_left_exactly_as_it_is(make, noise):
    env = make(depth_noise=noise)
    for move in ("pass", "move_to([0.5, 0.1, 0.12])", "move_to([0.4, -0.2, 0.3], gripper_down(1))"):
        play_turn(env, move)
        for camera in ("front", "wrist"):
            assert value(env, f"look({camera!r}).pose[:3, 3]") == pytest.approx(
                env.robot.capture(camera).pose.position, abs=1e-5
            )


def test_a_ramp_under_the_wrist_camera_is_not_taken_for_a_tilted_table(make):
    tilt = tuple(Pose.of().turned(np.array([0, math.radians(2), 0])).quaternion)
    ramp = Thing(
        "ramp", (0.3, 0.3, 0.016), "gray", [box((0, 0, 0), (0.3, 0.3, 0.004), GRAY, quaternion=tilt)], fixed=True
    )
    env = make(task_of(lambda scene, rng: scene.add(ramp, at=(0.55, 0), yaw=0)))
    play_turn(env, "move_to([0.5, 0, 0.1])")
    normal = value(env, "fit_plane(point_cloud(camera='wrist'), 0.0005).normal")
    assert math.degrees(math.asin(normal[0])) == pytest.approx(2, abs=0.1)


def test_a_camera_with_no_depth_leaves_the_robot_out_and_owns_up_to_its_error(make):
    env = make(arm=str(ROOT / "examples/robots/so101.toml"), calibration_error=1)
    for seed in range(6):
        env.reset(seed=seed)
        found = value(env, "[(o.color, o.position, o.uncertainty) for o in find_objects()]")
        assert sorted(color for color, *_ in found) == ["green", "red"]
        for color, position, uncertainty in found:
            assert math.dist(position, env.privileged_state()[f"{color} cube"].position) < uncertainty


def test_a_table_that_is_not_at_its_stated_height_does_not_move_the_camera(env):
    frame, solids = env.robot.capture("front"), solids_of(env.robot)
    workspace = replace(env.robot.rig.workspace, table=0.015)
    assert correct_pose(frame, solids, workspace, FIXED_PLAY) is None
    knocked = replace(frame, pose=frame.pose.turned(np.array([0.02, 0.02, 0.01])))
    points = frame.points(stride=40)[-50:]
    seen = replace(frame, pose=correct_pose(knocked, solids, workspace, FIXED_PLAY).pose).points(stride=40)[-50:]
    assert abs(seen - points).max() < 0.004


def test_the_feedbacks_looks_change_nothing_and_a_fork_keeps_what_was_learnt(make, tmp_path):
    turns = ["move_to([0.05, 0.55, 0.6])", f"print({POSITIONS})", "home()", f"print({POSITIONS})"]
    outputs = []
    for name, options in (("plain", {}), ("marked", {"marks": True, "images": True})):
        episode = play(make(calibration_error=1, depth_noise=1, **options), Scripted(*turns), 2, tmp_path / name)
        outputs.append([turn.output for turn in episode.turns])
        assert replay(tmp_path / name).matches
    assert outputs[0] == outputs[1] and outputs[0][1] != outputs[0][3]

    env = make(calibration_error=1, depth_noise=1)
    for code in ("find_objects()", turns[0]):
        play_turn(env, code)
        with env.fork() as fork:
            assert value(fork, POSITIONS) == value(env, POSITIONS)


def test_the_stack_example_survives_a_rough_camera(make):
    env = make(calibration_error=1, depth_noise=1)
    assert all(play(env, ProgramAgent(ROOT / "examples/programs/stack.py"), seed).success for seed in range(3))


def test_the_option_is_not_for_a_real_robot():
    with pytest.raises(InputError, match="calibration_error is for simulated tasks"):
        capgym.connect("tcp://127.0.0.1:1", "Look.", calibration_error=1)


@given(
    st.sampled_from(
        [
            box((0, 0, 0), (0.1, 0.06, 0.04), GRAY),
            cylinder((0, 0, -0.05), (0, 0, 0.05), 0.03, GRAY),
            capsule((0, 0, -0.05), (0, 0, 0.05), 0.03, GRAY),
            sphere((0, 0, 0), 0.04, GRAY),
            hull(CORNERS * (0.05, 0.03, 0.02), GRAY),
        ]
    ),
    st.integers(0, 10_000),
)
def test_a_point_that_steps_back_by_its_distance_lands_on_the_solid(shape, seed):
    rng = np.random.default_rng(seed)
    pose = Pose.of(rng.normal(size=3)).turned(rng.normal(size=3))
    solids = [(shape, pose.position, pose.rotation)]
    local = rng.uniform(-0.07, 0.07, (50, 3))
    distances, normals = nearest_surface(pose.apply(local), solids, reach=1.0)
    assert np.array_equal(distances < 0, shape.contains(*local.T, margin=0.0))
    landed = pose.apply(local) - normals * distances[:, None]
    # Beyond a hull's edge, the distance is that from the nearest face's plane.
    if not shape.vertices:
        assert abs(nearest_surface(landed, solids, reach=1.0).distances).max() < 1e-6
