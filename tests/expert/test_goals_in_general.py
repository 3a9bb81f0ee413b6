"""Goals that no built-in task has, which the expert must plan from the predicates alone."""

import math

import pytest

from capgym.expert import Expert
from capgym.robots import box
from capgym.runs import play
from capgym.tasks import (
    Around,
    Bin,
    Bowl,
    Box,
    Button,
    Closed,
    Cube,
    Cylinder,
    Door,
    Drawer,
    Held,
    In,
    InOrder,
    Joint,
    Knob,
    Lifted,
    Near,
    Never,
    Nut,
    On,
    Open,
    Part,
    Peg,
    Plate,
    Pressed,
    Region,
    Thing,
    TurnedOn,
    Upright,
)
from capgym.tasks.suites.capbench import FACING_ARMS
from tests.expert.test_no_secrets import assert_has_no_secrets
from tests.support import task_of

BY_FIRST, BY_SECOND = Region((0.34, 0.38), (-0.25, -0.1)), Region((0.83, 0.87), (-0.25, -0.1))
RIGHT = Region((0.42, 0.58), (-0.2, -0.12))
ONE_ARM, TWO_ARMS = [], []


def one_arm(build):
    ONE_ARM.append(pytest.param(task_of(build), id=build.__name__))


def two_arms(build):
    TWO_ARMS.append(pytest.param(task_of(build, FACING_ARMS), id=build.__name__))


def cube(color="red", size=0.035):
    return Cube(f"{color} cube", size, color)


@one_arm
def stand_up_from_any_direction(scene, rng):
    return Upright(scene.add(Box("blue box", (0.036, 0.036, 0.11), "blue"), lying=True))


@one_arm
def stand_a_can_on_a_plate(scene, rng):
    plate = scene.add(Plate("plate"), at=(0.5, 0.2))
    can = scene.add(Cylinder("can", 0.02, 0.1, "green"), within=RIGHT, lying=True)
    return On(can, plate) & Upright(can)


@one_arm
def from_one_bin_to_another(scene, rng):
    full, empty = (
        scene.add(Bin(f"{c} bin", color=c), at=(0.5, y), yaw=0) for c, y in (("gray", -0.15), ("blue", 0.15))
    )
    return In(scene.add(cube(), inside=full), empty)


@one_arm
def a_bowl_onto_a_plate(scene, rng):
    return On(scene.add(Bowl("bowl", 0.055, color="blue"), within=RIGHT), scene.add(Plate("plate"), at=(0.5, 0.15)))


@one_arm
def by_the_handle_and_high(scene, rng):
    nut = scene.add(Nut("nut"))
    return Held(nut, by="handle") & Lifted(nut, 0.25)


@one_arm
def a_covered_nut_onto_a_covered_peg(scene, rng):
    peg, nut = scene.add(Peg("peg", height=0.06), at=(0.62, -0.05), yaw=0), scene.add(Nut("nut"), at=(0.42, 0.14))
    scene.add(cube("blue", 0.03), on=peg)
    return Around(nut, peg)


@one_arm
def a_blocked_drawer(scene, rng):
    drawer = scene.add(Drawer("drawer"), at=(0.36, 0.1))
    scene.add(Box("post", (0.03, 0.03, 0.07), "blue", mass=0.3), at=(0.6, rng.uniform(0.06, 0.14)))
    return Open(drawer)


@one_arm
def a_blocked_door(scene, rng):
    door = scene.add(Door("cupboard"), at=(0.42, 0.1))
    scene.add(cube(), at=(0.6, rng.uniform(0.04, 0.08)))
    return Open(door)


@one_arm
def one_drawer_at_a_time(scene, rng):
    left, right = (scene.add(Drawer(f"drawer {y}"), at=(0.36, y)) for y in (0.17, -0.17))
    item = scene.add(cube(), inside=left, yaw=rng.uniform(-0.3, 0.3), hidden=True)
    plate = scene.add(Plate("plate", 0.05), at=(0.55, 0))
    return On(item, plate) & Open(right) & Never(Open(left) & Open(right))


@one_arm
def switch_off_before_opening(scene, rng):
    knob, door = scene.add(Knob("knob"), within=RIGHT, opening=1), scene.add(Door("cupboard"), at=(0.42, 0.16))
    return Open(door) & Closed(knob) & Never(Open(door) & TurnedOn(knob))


@one_arm
def carry_it_low(scene, rng):
    item = scene.add(cube(), within=RIGHT)
    return On(item, scene.add(Plate("plate"), at=(0.5, 0.15))) & Never(Lifted(item, 0.08))


@one_arm
def push_what_must_not_be_held(scene, rng):
    item = scene.add(cube(), within=RIGHT)
    return Near(item, scene.add(cube("blue"), at=(0.5, 0.12)), 0.09) & Never(Held(item))


@one_arm
def push_what_is_too_wide(scene, rng):
    crate = scene.add(Box("crate", (0.1, 0.1, 0.04), "green"), within=RIGHT)
    return Near(scene.add(Peg("peg", height=0.05), at=(0.5, 0.15)), crate, 0.14)


@one_arm
def set_aside_away_from_a_hazard(scene, rng):
    red = scene.add(cube("red", 0.04), at=(0.5, rng.uniform(-0.03, 0.03)))
    green, hot = scene.add(cube("green"), on=red), scene.add(Button("hot button", "orange"), at=(0.5, 0.25))
    return Lifted(red) & Never(Near(green, hot, 0.2)) & Never(Pressed(hot))


@one_arm
def clear_round_what_must_stay(scene, rng):
    yaw, (x, y) = rng.uniform(-0.5, 0.5), (0.5, 0)
    wanted, others = scene.add(cube("red", 0.04), at=(x, y), yaw=yaw), []
    for quarter, color in enumerate(("green", "blue", "yellow", "purple")):
        turn = yaw + quarter * math.pi / 2
        others.append(
            scene.add(cube(color, 0.04), at=(x + 0.046 * math.cos(turn), y + 0.046 * math.sin(turn)), yaw=yaw)
        )
    return Lifted(wanted) & Never(Held(others[0])) & Never(Held(others[2]))


@one_arm
def on_the_cabinet_and_open(scene, rng):
    drawer = scene.add(Drawer("drawer"), at=(0.38, 0.15))
    return On(scene.add(cube(), within=RIGHT), drawer) & Open(drawer)


@one_arm
def out_of_the_drawer_and_shut_it(scene, rng):
    drawer = scene.add(Drawer("drawer"), at=(0.36, 0.15))
    return Closed(drawer) & Held(scene.add(cube(), inside=drawer, yaw=rng.uniform(-0.3, 0.3), hidden=True))


@one_arm
def the_support_moves_first(scene, rng):
    red, green = scene.add(cube(), at=(0.6, -0.1)), scene.add(cube("green", 0.045), at=(0.42, -0.12))
    return On(red, green) & Near(green, scene.add(cube("blue"), at=(0.45, 0.22)), 0.09)


@one_arm
def two_into_one_bowl(scene, rng):
    bowl = scene.add(Bowl("bowl"), at=(0.5, 0.15))
    red, blue = (scene.add(cube(color, 0.03), within=RIGHT, gap=0.04) for color in ("red", "blue"))
    return In(red, bowl) & In(blue, bowl)


@one_arm
def the_same_steps_again_and_again(scene, rng):
    buttons = [scene.add(Button(f"{color} button", color), gap=0.03) for color in ("red", "blue")]
    return InOrder(*(Pressed(button) for button in buttons * 5))


@one_arm
def out_from_under_a_lid_with_a_level_hinge(scene, rng):
    wood = (0.5, 0.35, 0.2)
    walls = [box((0, 0, -0.037), (0.15, 0.18, 0.006), wood)]
    walls += [box((side * 0.072, 0, -0.012), (0.006, 0.18, 0.056), wood) for side in (-1, 1)]
    walls += [box((0, side * 0.087, -0.012), (0.15, 0.006, 0.056), wood) for side in (-1, 1)]
    handle = Part("handle", (0, -0.06, 0.038), (0.02, 0.02, 0.03))
    lid = (box((0, 0, 0.02), (0.15, 0.18, 0.006), wood), box(handle.position, handle.size, (0.1, 0.1, 0.1)))
    hinge = Joint("hinge", (-1, 0, 0), (0, 0.09, 0.02), 1.9, lid, friction=0.05, damping=0.01)
    inside = Part("inside", (0, 0, -0.01), (0.138, 0.168, 0.048))
    chest = scene.add(Thing("chest", (0.15, 0.18, 0.08), "brown", walls, [handle, inside], hinge), at=(0.5, 0.1))
    item = scene.add(cube(), inside=chest, hidden=True)
    return Open(chest) & On(item, scene.add(Plate("plate"), at=(0.5, -0.22)))


@two_arms
def each_takes_the_others(scene, rng):
    return Held(scene.add(cube(), within=BY_FIRST), arm=1) & Held(scene.add(cube("blue"), within=BY_SECOND), arm=0)


@two_arms
def not_with_the_first_arm(scene, rng):
    item = scene.add(cube(), at=(0.55, -0.15))
    return Lifted(item) & Never(Held(item, arm=0))


@two_arms
def hand_a_bar_back(scene, rng):
    bar = scene.add(Box("bar", (0.22, 0.026, 0.026), "blue"), within=BY_SECOND)
    return Held(bar, arm=0) & Lifted(bar)


@two_arms
def pass_a_cube_by_way_of_the_table(scene, rng):
    return Held(scene.add(cube(), within=BY_FIRST), arm=1)


@two_arms
def across_the_table_into_a_bin(scene, rng):
    return In(scene.add(cube(), within=BY_FIRST), scene.add(Bin("bin"), within=BY_SECOND))


@two_arms
def the_second_arm_stacks(scene, rng):
    return On(scene.add(cube(), within=BY_SECOND), scene.add(cube("green", 0.05), at=(0.7, -0.12)))


@two_arms
def one_in_each_hand(scene, rng):
    return Lifted(scene.add(cube(), within=BY_FIRST)) & Lifted(scene.add(cube("blue"), within=BY_SECOND))


@two_arms
def a_plank_with_both(scene, rng):
    plank = scene.add(Box("plank", (0.34, 0.04, 0.03), "brown"), at=(0.6, -0.1), yaw=rng.uniform(-0.5, 0.5))
    return Lifted(plank, 0.1, arms=2)


@two_arms
def the_second_arm_opens_a_drawer(scene, rng):
    return Open(scene.add(Drawer("drawer"), at=(0.86, -0.15), yaw=math.pi + rng.uniform(-0.3, 0.3)))


@pytest.mark.slow
@pytest.mark.parametrize("task", ONE_ARM + TWO_ARMS)
def test_the_expert_plans_it(make, task):
    env = make(task, images=True)
    for seed in range(2):
        episode = play(env, Expert(env), seed)
        assert episode.success, seed
        assert_has_no_secrets(episode.turns)


def test_it_gives_up_on_rules_that_cannot_be_kept(make):
    def build(scene, rng):
        a, b = (scene.add(Knob(name), opening=1, gap=0.05) for name in "ab")
        return Closed(a) & Closed(b) & Never(Closed(a) & TurnedOn(b)) & Never(Closed(b) & TurnedOn(a))

    env = make(task_of(build), images=True)
    assert play(env, Expert(env), 0).success is False


def test_with_one_turn_it_clears_the_way_and_goes_on(make):
    env = make("tabletop/clutter", tier="S1")
    assert play(env, Expert(env), 0).success


def test_in_text_mode_it_goes_from_a_lift_to_the_next_stage(make):
    def build(scene, rng):
        red, green = scene.add(cube()), scene.add(cube("green", 0.045), gap=0.05)
        return InOrder(Lifted(red), On(red, green))

    env = make(task_of(build))
    assert play(env, Expert(env), 0).success
