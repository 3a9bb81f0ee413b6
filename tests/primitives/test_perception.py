import math
from dataclasses import replace

import numpy as np
import pytest

from capgym.tasks import COLORS, Bin, Box, Cube
from capgym.tasks.suites.capbench import STACK_REGION
from tests.support import CUBE_TASKS, PICK_RED, TWO_ARMS, one_cube, play_turn, task_of, value


def touching(color, size, shift=0.0):
    def build(scene, rng):
        x, y, yaw = rng.uniform(0.4, 0.6), rng.uniform(-0.1, 0.1), rng.uniform(-3, 3)
        gap, cos, sin = 0.0201 + size / 2, math.cos(yaw), math.sin(yaw)
        scene.add(Cube("one", 0.04, "red"), at=(x, y), yaw=yaw)
        scene.add(Cube("other", size, color), at=(x + gap * cos - shift * sin, y + gap * sin + shift * cos), yaw=yaw)

    return task_of(build)


def tower(*cubes):
    def build(scene, rng):
        below = None
        for number, (color, size) in enumerate(cubes):
            below = scene.add(Cube(f"cube {number}", size, color), on=below)

    return task_of(build)


def assert_finds_all(env, within, camera="front"):
    found = value(env, f"[(o.color, o.position, o.size, o.pixel) for o in find_objects('{camera}')]")
    things = env.privileged_state().things.values()
    assert len(found) == len(things)
    for true in things:
        color, position, size, pixel = min(found, key=lambda each: math.dist(each[1], true.position))
        assert color == true.thing.color
        assert math.dist(position, true.position) < within
        assert sorted(size) == pytest.approx(sorted(true.thing.size), abs=2 * within)
        assert value(env, f"object_at(*{pixel}, '{camera}').position") == position


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("task", CUBE_TASKS)
def test_find_objects_is_within_3_mm(make, task, noise):
    env = make(task, depth_noise=noise)
    for seed in range(6):
        env.reset(seed=seed)
        assert_finds_all(env, 0.003)


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_find_objects_works_with_every_camera_and_renderer(make, renderer, camera):
    assert_finds_all(make(one_cube(at=(0.48, 0.06)), renderer=renderer), 0.002, camera)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("task", "within"),
    [
        (touching("green", 0.04), 0.003),
        (tower(("green", 0.05), ("red", 0.04), ("blue", 0.04)), 0.003),
        (touching("red", 0.04, shift=0.022), 0.005),
        (touching("red", 0.055), 0.008),
        (tower(("red", 0.07), ("red", 0.04)), 0.005),
    ],
    ids=["touching", "stacked", "one colour, offset", "one colour, two heights", "one colour, stacked"],
)
def test_touching_and_stacked_objects_are_told_apart(make, task, within, noise):
    env = make(task, depth_noise=noise)
    for seed in range(5):
        env.reset(seed=seed)
        assert_finds_all(env, within)


@pytest.mark.parametrize("seed", [1085, 1110, 1175, 1274])
def test_a_side_seen_edge_on_under_an_overhang_is_no_object_of_its_own(make, seed):
    def build(scene, rng):
        scene.add(Cube("upper", 0.04, "green"), on=scene.add(Cube("lower", 0.04, "red"), within=STACK_REGION))

    assert_finds_all(make(task_of(build), seed), 0.003)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_cube_that_shows_only_its_top_among_others_is_no_handle_of_theirs(make, noise):
    env = make("tabletop/clutter", depth_noise=noise)
    for seed in (3, 100, 101, 107, 111, 117):
        env.reset(seed=seed)
        assert_finds_all(env, 0.006)


def test_every_colour_of_a_task_gets_its_own_word(make):
    def build(scene, rng):
        for number, color in enumerate(COLORS):
            scene.add(Cube(color, 0.04, color), at=(0.35 + 0.12 * (number // 4), -0.18 + 0.12 * (number % 4)))

    assert_finds_all(make(task_of(build)), 0.003)


def test_yaw_and_size_describe_an_oblong_object(make):
    env = make(task_of(lambda scene, rng: scene.add(Box("bar", (0.12, 0.03, 0.02), "blue"), at=(0.5, 0), yaw=0.5)))
    assert value(env, "[(*o.size, o.yaw) for o in find_objects()]") == [
        pytest.approx([0.12, 0.03, 0.02, 0.5], abs=0.006)
    ]


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("rig", [None, TWO_ARMS], ids=["one arm", "two arms"])
def test_the_robot_is_never_taken_for_an_object(make, rig, noise):
    env, rng = make(one_cube(rig, at=(0.9, 0.6)), depth_noise=noise, turns=40), np.random.default_rng(0)
    for _ in range(8):
        position = rng.uniform((0.3, -0.3, 0.06), (0.5, 0.3, 0.3)).tolist()
        play_turn(
            env, f"move_to({position}, rotate(gripper_down({rng.uniform(-2, 2)}), [1, 1, 0], {rng.uniform(-0.4, 0.4)}))"
        )
        play_turn(env, f"open_gripper({rng.uniform(0.01, 0.08)})")
        assert value(env, "[repr(o) for c in ('front', 'wrist') for o in find_objects(c) if o.color != 'red']") == []


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("lower", "upper"), [((0.04, 0.04, 0.04), (0.04, 0.04, 0.04)), ((0.1, 0.12, 0.06), (0.025, 0.16, 0.02))]
)
def test_a_covered_object_stays_one_object_of_its_own_size(make, lower, upper, noise):
    def build(scene, rng):
        below = scene.add(Box("lower", lower, "green"), yaw=(yaw := rng.uniform(-0.3, 0.3)))
        scene.add(Box("upper", upper, "red"), on=below, yaw=yaw + rng.uniform(-0.1, 0.1))
        placed = scene.placements["upper"]
        scene.placements["upper"] = replace(
            placed, position=placed.position + rng.uniform(-0.004, 0.004, 3) * (1, 1, 0)
        )

    env = make(task_of(build), depth_noise=noise)
    for seed in range(12):
        env.reset(seed=seed)
        assert_finds_all(env, 0.003)


def test_pointing_at_the_background_is_remarked_on(env):
    assert "outside the workspace" in play_turn(env, "point = deproject(0.55, 0.56)")
    assert "may be the table" in play_turn(env, "part = segment(100, 480)")


def test_what_the_hand_holds_does_not_stand_on_the_table(env):
    play_turn(env, PICK_RED + "move_by([0, 0, 0.15])")
    assert value(env, "[o.color for o in find_objects()]") == ["green"]


def test_look_gives_all_that_deprojecting_by_hand_needs(env):
    play_turn(env, "view = look()\nray = np.linalg.solve(view.intrinsics, [300, 400, 1]) * view.depth[400, 300]")
    assert value(env, "(view.pose @ [*ray, 1])[:3]") == pytest.approx(value(env, "deproject(300, 400)"), abs=1e-4)
    assert value(env, "[view.rgb.shape, str(view.rgb.dtype), view.depth.shape]") == [[512, 512, 3], "uint8", [512, 512]]
    # The policy's copy is its own.
    assert value(env, "[view.rgb.fill(0), look().rgb.any()]") == [None, True]


def test_deproject_bridges_a_hole_in_the_depth(make):
    env = make(depth_noise=1)
    play_turn(env, "v, u = np.argwhere(np.isnan(look().depth[400:]))[20] + [400, 0]")
    assert value(env, "deproject(u, v)[2]") == pytest.approx(0, abs=0.006)


@pytest.mark.parametrize(
    "prompt", ["u, v", "box=[u - 30, v - 30, u + 30, v + 30]", "box=[u + 30, v + 30, u - 30, v - 30]"]
)
def test_segment_gives_the_pixels_of_what_was_pointed_at(make, prompt):
    env = make(one_cube())
    play_turn(env, f"u, v = project([0.5, 0, 0.02])\npart = segment({prompt})\nred = look().rgb[..., 1] < 50")
    assert value(env, "(part.mask & red).sum() / part.mask.sum()") == 1
    assert value(env, "fit_box(point_cloud(part.mask)).size") == pytest.approx([0.04, 0.04, 0.038], abs=0.003)


def test_segment_finds_a_mark_too_flat_for_find_objects(make):
    env = make(task_of(lambda scene, rng: scene.add(Box("mark", (0.08, 0.05, 0.002), "blue"), at=(0.5, 0), yaw=0)))
    assert value(env, "len(find_objects())") == 0
    for prompt in ("*project([0.5, 0, 0])", "box=[*project([0.42, -0.06, 0]), *project([0.58, 0.06, 0])]"):
        assert value(env, f"fit_box(segment({prompt}).points).size[:2]") == pytest.approx([0.08, 0.05], abs=0.003)


def test_the_point_cloud_holds_the_workspace_without_the_robot(env):
    assert value(env, "point_cloud()[:, 2].max()") == pytest.approx(0.05, abs=0.001)


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("uv", (100, 400)), ("vu", (400, 100)), ("uv1000", (196.29, 782.23)), ("vu1000", (782.23, 196.29))],
)
def test_one_option_sets_the_pixel_convention_everywhere(make, convention, expected):
    point = value(make(), "deproject(100, 400)")
    env = make(pixels=convention)
    assert value(env, f"project({point})") == pytest.approx(expected, abs=0.02)
    assert value(env, f"deproject{expected}") == pytest.approx(point, abs=1e-4)
    play_turn(env, "thing = find_objects()[0]\nbox = segment(*thing.pixel).box")
    assert value(env, "deproject(*thing.pixel)") == pytest.approx(value(env, "thing.position"), abs=0.03)
    assert value(env, "segment(box=box).box == box")
    assert ("deproject(v, u" in env.prompt) == convention.startswith("vu") == ("(u, v)" not in env.prompt)
    assert ("0 to 1000" in env.prompt) == convention.endswith("1000")


def test_show_passes_pictures_to_the_agent_and_not_to_the_observation(env):
    observation, *_, info = env.step(
        "view = look()\nshow(view)\nshow(view.depth)\nshow(view.rgb[:9, :5] / 255)\nshow(view.depth > 1)"
    )
    rgb, depth, crop, mask = info["shown"]
    assert (rgb == env.world.robot.picture("front")).all() and (crop == rgb[:9, :5]).all()
    assert (depth.min(), depth.max()) == (0, 255) and set(np.unique(mask)) == {0, 255}
    assert observation["images"] == {} and env.step("pass")[4]["shown"] == []
    assert "at most 8 pictures" in env.step("for _ in range(9): show(view)")[0]["text"]


@pytest.mark.parametrize("noise", [0, 1])
def test_a_cube_in_a_bin_of_its_own_colour_is_an_object_of_its_own(make, noise):
    def build(scene, rng):
        scene.add(Cube("cube", 0.03, "yellow"), inside=scene.add(Bin("bin", color="yellow"), at=(0.5, 0.1), yaw=0))

    sizes = value(make(task_of(build), depth_noise=noise), "sorted(max(o.size[:2]) for o in find_objects())")
    assert sizes == pytest.approx([0.03, 0.16], abs=0.012 if noise else 0.003)
