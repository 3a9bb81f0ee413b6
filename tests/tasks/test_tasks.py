import math

import numpy as np
import pytest

import capgym
from capgym.errors import TaskError
from capgym.tasks import All, Box, Cube, Held, InOrder, Lifted, Never, On, Predicate, Region, Task
from capgym.tasks.catalogue import BUILT_IN
from tests.support import PICK_RED, play_turn, task_of


@pytest.mark.parametrize("task", BUILT_IN)
def test_every_task_starts_at_rest_unsolved_and_differently_for_each_seed(make, task):
    env, starts = make(task), set()
    for seed in range(5):
        _, info = env.reset(seed=seed)
        before = env.privileged_state()
        starts.add(env.world.digest())
        _, reward, *_, idle = env.step("wait(0.5)\ndone()")
        assert (info["success"], idle["success"], reward) == (False, False, 0) and idle["progress"] < 0.01
        for name, thing in env.privileged_state().things.items():
            assert thing.pose.distance(before[name].pose) < 1e-4
    assert len(starts) == 5


def test_the_ports_have_cap_benchs_sizes_and_ranges(make):
    def placements(task):
        env = make(task)
        return [(env.reset(seed=seed), list(env.world.scene.placements.values()))[1] for seed in range(60)]

    lift, stack, restack = map(placements, ("capbench/lift", "capbench/stack", "capbench/restack"))
    assert 0.04 <= min(sizes := [cube.thing.size[0] for (cube,) in lift]) < 0.041 and 0.043 < max(sizes) <= 0.044
    assert np.ptp([cube.position[:2] for (cube,) in lift], axis=0) == pytest.approx([0.056, 0.056], abs=0.004)
    assert np.ptp([cube.yaw for (cube,) in lift]) > 5.5
    assert {(red.thing.size[0], green.thing.size[0]) for red, green in stack} == {(0.04, 0.05)}
    assert np.ptp([cube.position[:2] for pair in stack for cube in pair], axis=0) == pytest.approx(
        [0.35, 0.23], abs=0.01
    )
    assert all(green.position == (*red.position[:2], pytest.approx(0.06)) for red, green in restack)


def test_on_needs_the_cube_released_on_top_and_progress_rises_on_the_way(env):
    steps = [
        "green = next(o for o in find_objects() if o.color == 'green')" + PICK_RED,
        "move_by([0, 0, 0.1])\nmove_to(green.position + [0, 0, 0.07])",
        "move_until_contact([0, 0, -1])",
        "open_gripper()",
    ]
    infos = [env.step(code)[4] for code in steps]
    assert [info["success"] for info in infos] == [False, False, False, True]
    progress = [info["progress"] for info in infos]
    assert progress[0] > 0.2 and progress == sorted(set(progress)) and progress[-1] == 1


def test_on_does_not_hold_for_a_cube_beside_or_beneath(make):
    def beside(scene, rng):
        return On(
            scene.add(Cube("a", 0.06, "red"), at=(0.5, 0), yaw=0),
            scene.add(Cube("b", 0.02, "blue"), at=(0.54, 0), yaw=0),
        )

    def beneath(scene, rng):
        lower = scene.add(Cube("a", 0.04, "red"))
        return On(lower, scene.add(Cube("b", 0.04, "blue"), on=lower))

    assert [make(task_of(build)).step("pass")[4]["success"] for build in (beside, beneath)] == [False, False]


def test_lift_needs_four_centimetres(make):
    env = make("capbench/lift")
    play_turn(env, PICK_RED)
    assert [env.step(f"move_by([0, 0, {rise}])")[4]["success"] for rise in (0.015, 0.01)] == [False, True]


def test_a_conjunction_holds_when_all_parts_do_and_averages_their_progress(make):
    class HandIsLow(Predicate):
        def holds(self, state):
            return state.hands[0].pose.position[2] < 0.2

    env = make(task_of(lambda scene, rng: HandIsLow() & Lifted(scene.add(Cube("red cube", 0.04, "red")), 0.25)))
    info = env.step(PICK_RED)[4]
    assert not info["success"] and 0.5 < info["progress"] < 1
    info = env.step("move_by([0, 0, 0.3])")[4]
    assert not info["success"] and info["progress"] == 0.5


def test_build_may_set_the_instruction_and_leaves_nothing_for_the_next_episode():
    class Varied(Task):
        def __init__(self):
            self.builds = []

        def build(self, scene, rng):
            self.builds.append(1)
            color = rng.choice(["red", "blue"])
            self.instruction = f"Lift the {color} cube, number {len(self.builds)}."
            return Lifted(scene.add(Cube("cube", 0.04, color)))

    with capgym.make(Varied, images=False) as env:
        said = {env.reset(seed=seed)[0]["text"] for seed in range(8)}
    assert said == {"Lift the red cube, number 1.", "Lift the blue cube, number 1."}


def cube(name="a"):
    return Cube(name, 0.04, "red")


@pytest.mark.parametrize("crowded_tries", [19, 20])
def test_a_scene_with_no_room_is_drawn_again_up_to_twenty_times(make, crowded_tries):
    draws = []

    def build(scene, rng):
        draws.append(rng.random())
        scene.add(cube("a"), at=(0.5, 0 if len(draws) <= crowded_tries else 0.2))
        scene.add(cube("b"), within=Region((0.5, 0.51), (0, 0.01)))

    if crowded_tries < 20:
        assert set(make(task_of(build)).privileged_state().things) == {"a", "b"}
    else:
        with pytest.raises(TaskError, match="no free place"):
            make(task_of(build))
    assert len(set(draws)) == 20


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda scene, rng: Cube("a", 40, "red"), "a: size must be from 0.002 to 2 m, got 40"),
        (lambda scene, rng: Box("a", 0.04, "red"), "size must be 3 side lengths"),
        (lambda scene, rng: Cube("a", 0.04, "rde"), 'Did you mean "red"'),
        (lambda scene, rng: [scene.add(cube()), scene.add(cube())], "already has"),
        (lambda scene, rng: scene.add(cube(), on=cube("b")), "not in the scene"),
        (lambda scene, rng: scene.add(cube(), at=(math.nan, 0)), "finite"),
        (lambda scene, rng: [scene.add(cube(n), within=Region((0.5, 0.51), (0, 0.01))) for n in "ab"], "no free place"),
        (lambda scene, rng: [scene.add(cube(n), at=(0.5, 0)) for n in "ab"], '"a" and "b" overlap'),
        (lambda scene, rng: On(scene.add(cube()), cube("b")), "never added"),
        (lambda scene, rng: Lifted(a := scene.add(cube())) and Lifted(a), "Combine goals with &"),
        (lambda scene, rng: Lifted(a := scene.add(cube())) | Lifted(a), "a Predicate of your own"),
        (lambda scene, rng: ~Lifted(scene.add(cube())), "Use Never"),
        (lambda scene, rng: Region((0.55, 0.45), (0, 0.1)), "x must be (lowest, highest)"),
        (lambda scene, rng: Region((0.45, 0.55), 0.1), "y must be (lowest, highest)"),
        (lambda scene, rng: InOrder(Lifted(scene.add(cube())), Never(Lifted(cube("b")))), "never added"),
        (lambda scene, rng: Held(scene.add(cube()), arm=1), "an arm that the rig has"),
        (lambda scene, rng: scene.disturb(scene.add(cube()), when=1.0, force=(1, 0, 0)), "when must be a goal"),
        (lambda scene, rng: All(), "one or more goals"),
    ],
)
def test_a_mistake_in_a_task_is_named(make, build, message):
    with pytest.raises(TaskError) as caught:
        make(task_of(build))
    assert message in str(caught.value)
