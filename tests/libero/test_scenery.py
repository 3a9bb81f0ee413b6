import ctypes.util
import itertools
import shutil
from unittest.mock import patch

import mujoco
import numpy as np
import pytest
import trimesh

from capgym.errors import FaultError
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Pose
from capgym.robots.sim.renderers import choose_renderer, render
from capgym.robots.sim.scenery import mesh_files
from capgym.robots.sim.scenery.detail import Detail
from capgym.robots.sim.scenery.mesh_files import MeshFile
from capgym.robots.sim.view import View
from capgym.tasks.goals import All
from capgym.tasks.loader import load_task
from capgym.tasks.scene_builder import build_scene
from capgym.tasks.suites.libero import scene_model
from capgym.tasks.suites.libero.object_kinds import MECHANISMS
from tests.support import ROOT, play_turn, python

CARRY_CHEESE = """
move_to(thing + [0, 0, 0.15], gripper_down()); move_to(thing + [0, 0, 0.004]); close_gripper(); move_by([0, 0, 0.2])
"""


@pytest.fixture
def opengl():
    if (chosen := choose_renderer("auto")) == "raycast":
        pytest.skip("needs OpenGL (EGL or OSMesa)")
    return chosen


def lift_cheese(env):
    goal = env.world.goal.predicates[0]
    state = env.world.state()
    places = f"thing, place = np.array({state[goal.thing].position.tolist()}), {goal.place.at(state).position.tolist()}"
    play_turn(env, places + CARRY_CHEESE)


def drawn_by_mujoco(world, renderer, view):
    model = world.compiled.detailed_model()
    data = mujoco.MjData(model)
    data.qpos[:] = world.physics.data.qpos
    world.compiled.update_visuals(model, data.qpos)
    mujoco.mj_forward(model, data)
    return render(renderer, model, data, None, view)


@pytest.mark.slow
def test_a_sample_of_pictures_agrees_with_those_of_the_whole_meshes(data, opengl):
    result = python(ROOT / "benchmarks/libero/pictures.py", "libero-goal/7", "libero-10/9", "libero-90/80")
    assert result.returncode == 0, result.stdout + result.stderr
    errors = [float(line.rsplit(" ", 1)[1]) for line in result.stdout.splitlines() if "at worst" in line]
    assert len(errors) == 2 and max(errors) < 3


@pytest.mark.slow
def test_an_object_that_has_moved_leaves_the_backdrop_and_pictures_do_not_depend_on_earlier_ones(data, make, opengl):
    watched, blind = (make("libero-goal/6", images=images, image_size=256) for images in (True, False))
    for env in (watched, blind):
        lift_cheese(env)
    frame = watched.robot.capture("front")
    rgb, depth = drawn_by_mujoco(watched.world, opengl, View(frame.pose, frame.intrinsics))
    assert (abs(frame.depth - depth) > 0.005).sum() < 100 and abs(frame.rgb.astype(int) - rgb).mean() < 3
    # Pictures of another size and of another task push nothing of this one's out of place.
    make("libero-object/1", images=True, image_size=128)
    other = blind.robot.capture("front")
    assert (other.rgb == frame.rgb).all() and np.array_equal(other.depth, frame.depth, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("target", [(0.6, 0, 0), (0.2, 0.1, -0.5), (2, 2, 0.4), (0.5, 0.1, 3)])
def test_any_view_with_any_lens_agrees_with_mujocos_even_of_the_sky(data, make, opengl, target):
    world = make("libero-goal/7").world
    view = View(Pose.looking_at((0.5, -0.2, 0.4), target), Intrinsics(201, 150, fx=180, fy=160, cx=80, cy=90))
    rgb, depth = render(opengl, world.physics.model, world.physics.data, world.physics.scenery, view)
    true_rgb, true_depth = drawn_by_mujoco(world, opengl, view)
    is_sky = np.isnan(depth)
    # MuJoCo's sky is a wall, far away.
    assert (true_depth[is_sky] > 5).all() and (abs(depth - true_depth) > 0.002).mean() < 0.03
    assert abs(rgb.astype(int) - true_rgb).mean() < 6


@pytest.mark.slow
def test_rays_meet_what_opengl_draws(data, make, opengl):
    drawn, cast = (make("libero-goal/7", renderer=name, image_size=96) for name in (opengl, "raycast"))
    for camera in ("front", "wrist"):
        difference = abs(drawn.robot.capture(camera).depth - cast.robot.capture(camera).depth)
        assert (difference < 0.001).mean() > 0.98
    bowl = cast.world.start["akita black bowl"].position
    assert cast.world.truth.hits(np.add(bowl, [0, 0, 0.15]), np.array([[0, 0, -1.0]]))[0] == ["akita black bowl"]


@pytest.mark.slow
def test_osmesa_draws_a_scenery_too(data):
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    code = """
import capgym
env = capgym.make("libero-goal/7", renderer="osmesa", image_size=96)
print(env.reset(seed=0)[0]["images"]["front"].std() > 30)
"""
    result = python("-c", code, CAPGYM_DATA=str(data), PYOPENGL_PLATFORM="")
    assert result.stdout == "True\n", result.stderr


def test_episodes_share_their_scenery_and_load_none_of_it_until_something_looks(data, make):
    task = load_task("libero-goal/7")
    with patch.object(MeshFile, "load", side_effect=AssertionError):
        first, second = (make(task.task, seed=seed).world.physics for seed in (0, 1))
    assert first.scenery is second.scenery and first.model is not second.model and first.model.nbuffer < 5e6


@pytest.mark.slow
def test_the_physics_is_bit_for_bit_that_of_the_whole_scene_with_every_pair_tested(data, make):
    def compile_whole(*arguments):
        with patch.object(scene_model, "separate_bodies", return_value=[]):
            return scene_model.compile_in_detail(*arguments), None

    light = make("libero-goal/6")
    with patch("capgym.tasks.suites.libero.compiled_scene.compile_problem", compile_whole):
        whole = make("libero-goal/6")
    whole.world.physics._skips_sensors = False
    assert whole.world.physics.model.nbuffer > 5e7 and whole.world.physics.model.nexclude == 0
    for env in (light, whole):
        lift_cheese(env)
    assert light.world.digest() == whole.world.digest()
    assert (light.robot.state(0).force == whole.robot.state(0).force).all()


@pytest.mark.parametrize("kind", MECHANISMS)
def test_the_bodies_that_are_not_tested_for_contact_never_touch(data, tmp_path, kind):
    file = tmp_path / "fixture.bddl"
    example = (ROOT / "examples/bowl_on_plate.bddl").read_text()
    file.write_text(example.replace("- flat_stove", f"- {kind}").replace("(TurnOn flat_stove_1)", ""))
    _, scene, _ = build_scene(load_task(file).task, 0)
    model = scene.compiled.model
    state = mujoco.MjData(model)
    limited = np.flatnonzero(model.jnt_limited)
    low, high = model.jnt_range[limited].T
    rng = np.random.default_rng(0)
    can_collide = (model.geom_contype | model.geom_conaffinity) > 0
    assert model.nexclude >= len(scene_model.SEPARATE_ARM_BODIES) + 3 * (kind == "wooden_cabinet")
    for _ in range(150):
        # Limits are soft, so the joints also go a little past them.
        state.qpos[model.jnt_qposadr[limited]] = low + (high - low) * rng.uniform(-0.3, 1.3, len(low)).clip(-0.02, 1.02)
        mujoco.mj_kinematics(model, state)
        for signature in model.exclude_signature:
            geoms = (np.flatnonzero((model.geom_bodyid == body) & can_collide) for body in divmod(signature, 1 << 16))
            for pair in itertools.product(*geoms):
                assert mujoco.mj_geomDistance(model, state, *pair, 0.01, None) > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("task", ["libero-goal/6", "libero-object/1"])
def test_the_official_rule_is_met_at_the_same_moment_as_if_it_were_always_checked(data, make, task):
    env = make(task)
    world = env.world
    moments = []
    world.physics.watchers.append(lambda: moments.append((world.goal.goal.holds(world.state()), world.goal._has_held)))
    with patch.object(All, "observe", autospec=True) as observe:
        lift_cheese(env)
        play_turn(
            env, "move_to([*place[:2], robot_state().position[2]]); move_by([0, 0, -0.08]); open_gripper(); wait(1)"
        )
    holds, has_held = zip(*moments, strict=True)
    assert holds.index(True) == has_held.index(True) and observe.call_count < len(moments) / 2


@pytest.mark.slow
def test_a_fork_has_the_smoothed_wrench_and_the_official_rules_memory(data, make):
    env = make("libero-goal/6")
    lift_cheese(env)
    with env.fork() as fork:
        for each in (fork, env):
            play_turn(each, "move_to([*place[:2], robot_state().position[2]])")
            each.robot.wait(0.01)
        assert (fork.robot.state(0).torque == env.robot.state(0).torque).all()
        assert fork.step("move_by([0, 0, -0.08]); open_gripper()")[4]["success"] and not env.step("pass")[4]["success"]
    with env.fork() as fork:
        for each in (fork, env):
            each.robot.wait(0.01)
        assert (fork.robot.state(0).force == env.robot.state(0).force).all()


@pytest.fixture
def ball(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPGYM_DATA", str(tmp_path / "cache"))
    trimesh.creation.icosphere(3, radius=50).export(tmp_path / "ball.stl")
    return MeshFile(tmp_path / "ball.stl", (0.001, 0.001, 0.001), Detail(1e-3), None)


def load_afresh(file):
    mesh_files._simplified_mesh.cache_clear()
    return file.load()


def test_a_simplified_mesh_is_cached_by_its_files_content(ball, tmp_path):
    first = load_afresh(ball)
    assert len(first.triangles) < 640 and np.linalg.norm(first.positions, axis=1) == pytest.approx(0.05, abs=1e-6)
    moved = MeshFile(shutil.copy(ball.path, tmp_path / "moved.stl"), ball.scale, ball.detail, None)
    with patch.object(Detail, "simplify", side_effect=AssertionError):
        assert load_afresh(moved).digest == first.digest
    trimesh.creation.icosphere(2, radius=80).export(ball.path)
    assert np.linalg.norm(ball.load().positions, axis=1) == pytest.approx(0.08, abs=1e-6)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:999], lambda data: data.replace(b"=", b">")])
def test_a_damaged_or_unwritable_cache_gives_the_same_mesh(ball, tmp_path, monkeypatch, damage):
    first = load_afresh(ball)
    (entry,) = (tmp_path / "cache/meshes").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert load_afresh(ball).digest == first.digest
    monkeypatch.setenv("CAPGYM_DATA", str(ball.path / "not a folder"))
    assert load_afresh(ball).digest == first.digest


def test_a_damaged_mesh_is_named_and_is_not_the_policys_fault(ball):
    ball.path.write_bytes(b"no mesh")
    with pytest.raises(FaultError, match=r"Cannot read .*ball\.stl"):
        ball.load()
