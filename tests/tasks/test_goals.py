import math
from dataclasses import replace

import numpy as np
import pytest

from capgym.errors import TaskError
from capgym.robots import Pose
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
    Knob,
    Lifted,
    Near,
    Never,
    Nut,
    On,
    Open,
    Peg,
    Plate,
    Predicate,
    Pressed,
    Sphere,
    TurnedOn,
    Upright,
    Wiped,
)
from tests.support import PICK_RED, one_cube, play_turn, task_of


def cube(name="red cube"):
    return Cube(name, 0.04, "red")


def pair(goal, container, **place):
    def build(scene, rng):
        other = scene.add(container, at=(0.45, 0), yaw=0)
        return goal(
            scene.add(cube(), **{key: other if value is True else value for key, value in place.items()}), other
        )

    return build


def alone(goal, thing, **place):
    return lambda scene, rng: goal(scene.add(thing, at=(0.45, 0), **place))


def nut_at(x):
    return lambda scene, rng: Around(scene.add(Nut("nut"), at=(x, 0), yaw=0), scene.add(Peg("peg"), at=(0.5, 0), yaw=0))


CASES = {
    "in a bin": (pair(In, Bin("bin"), inside=True), pair(In, Bin("bin"), at=(0.45, 0.11), yaw=0)),
    "in a bowl": (pair(In, Bowl("bowl"), inside=True), pair(In, Bowl("bowl"), at=(0.45, 0.11))),
    "in a drawer, not on it": (pair(In, Drawer("drawer"), inside=True), pair(In, Drawer("drawer"), on=True)),
    "on a plate": (pair(On, Plate("plate"), on=True), pair(On, Plate("plate"), at=(0.45, 0.1))),
    "near": (pair(Near, cube("other"), at=(0.45, 0.09)), pair(Near, cube("other"), at=(0.45, 0.11))),
    "near, not on top": (pair(Near, cube("other"), at=(0.45, 0.06)), pair(Near, cube("other"), on=True)),
    "upright": (
        alone(Upright, Cylinder("can", 0.02, 0.1, "red")),
        alone(Upright, Cylinder("can", 0.02, 0.1, "red"), lying=True),
    ),
    "open": (alone(Open, Drawer("drawer"), opening=0.8), alone(Open, Drawer("drawer"), opening=0.6)),
    "closed": (alone(Closed, Door("door")), alone(Closed, Door("door"), opening=0.1)),
    "turned on": (alone(TurnedOn, Knob("knob"), opening=1), alone(TurnedOn, Knob("knob"), opening=0.5)),
    "around": (nut_at(0.5275), nut_at(0.4)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_predicate_gives_its_truth_and_a_distance_that_is_zero_only_then(make, case):
    for build, expected in zip(CASES[case], (True, False), strict=True):
        env = make(task_of(build))
        assert env.step("wait(0.2)")[4]["success"] == expected
        assert (env.world.goal.distance(env.privileged_state()) == 0) == expected


def test_a_predicate_names_the_thing_to_move_and_then_where_it_goes():
    cube, other, bowl = Cube("cube", 0.04, "red"), Cube("other", 0.04, "blue"), Bowl("bowl")
    nut, peg, button = Nut("nut"), Peg("peg"), Button("button")
    assert On(cube, other).named_things == Near(cube, other).named_things == (cube, other)
    assert In(cube, bowl).named_things == (cube, bowl)
    assert Around(nut, peg).named_things == (nut, peg)
    assert Lifted(cube).named_things == Held(cube).named_things == (cube,)
    assert Pressed(button).named_things == (button,)
    assert Wiped().named_things == ()


def test_a_predicate_of_ones_own_names_the_things_among_its_attributes(make):
    class Behind(Predicate):
        def __init__(self, thing, gap, other):
            self.thing, self.gap, self.other = thing, gap, other

        def holds(self, state):
            return state[self.thing].position[0] > state[self.other].position[0] + self.gap

    red, blue = Cube("red", 0.04, "red"), Cube("blue", 0.04, "blue")
    env = make(task_of(lambda scene, rng: Behind(scene.add(red, at=(0.4, 0)), 0.1, scene.add(blue, at=(0.5, 0.1)))))
    assert env.world.goal.named_things == (red, blue)
    assert env.world.goal.target_position(env.privileged_state())[:2] == pytest.approx((0.5, 0.1), abs=0.001)


def test_held_needs_both_fingers_and_the_right_part(make):
    env = make(task_of(alone(Held, cube())))
    assert [env.step(code)[4]["success"] for code in (PICK_RED, "open_gripper()")] == [True, False]
    env = make(task_of(alone(lambda nut: Held(nut, by="handle"), Nut("nut"), yaw=0)))
    grip = "open_gripper(0.04)\nmove_to([{0}, {1}, 0.1])\nmove_to([{0}, {1}, 0.012])\nclose_gripper()"
    assert not env.step(grip.format(0.4225, 0.032))[4]["success"] and env.privileged_state()["nut"].held_by
    assert env.step("open_gripper(0.04)\nmove_by([0, 0, 0.1])\n" + grip.format(0.495, 0))[4]["success"]


def press(y):
    return (
        f"close_gripper()\nmove_to([0.5, {y}, 0.07])\nmove_until_contact([0, 0, -1], force=10)\nmove_by([0, 0, 0.05])"
    )


@pytest.mark.parametrize(
    ("presses", "success", "progress"),
    [((-0.1, 0), True, 1), ((0, -0.1), False, 0.5), ((0, -0.1, 0), True, 1), ((0.1, -0.1, 0), False, 0)],
    ids=["in order", "out of order", "put right", "a rule broken"],
)
def test_stages_count_only_in_order_and_a_broken_rule_is_final(make, presses, success, progress):
    def build(scene, rng):
        first, second, wrong = (scene.add(Button(f"button {y}"), at=(0.5, y)) for y in (-0.1, 0, 0.1))
        return InOrder(Pressed(first), Pressed(second)) & Never(Pressed(wrong))

    env = make(task_of(build))
    info = env.step("\n".join(map(press, presses)) + "\nhome()")[4]
    assert (info["success"], info["progress"]) == (success, pytest.approx(progress, abs=0.02))
    assert all(button.opening < 0.05 for button in env.privileged_state().things.values())


@pytest.mark.parametrize(("force", "success"), [(10, True), (60, False)])
def test_a_predicate_of_ones_own_reads_peak_forces(make, force, success):
    class Crushed(Predicate):
        def holds(self, state):
            return state["red cube"].peak_force > 30

    env = make(task_of(lambda scene, rng: Lifted(scene.add(cube()), 0.05) & Never(Crushed())))
    env.step(PICK_RED.replace("close_gripper()", f"close_gripper({force})"))
    assert env.step("close_gripper(10)\nmove_by([0, 0, 0.1])")[4]["success"] == success


@pytest.mark.parametrize(("presses", "success"), [(1, False), (2, True)])
def test_one_press_serves_one_stage(make, presses, success):
    env = make(task_of(lambda scene, rng: InOrder(pressed := Pressed(scene.add(Button("b"), at=(0.5, 0))), pressed)))
    assert env.step("\n".join([press(0).replace("move_by", "wait(0.5); move_by")] * presses))[4]["success"] == success


def test_pressing_the_second_button_first_loses_the_task(make):
    env = make("tabletop/press-in-order")
    first, second, _ = (button.position.round(4).tolist() for button in env.privileged_state().things.values())
    turns = [press(y).replace("[0.5,", f"[{x},") for x, y, _ in (second, first, second)]
    assert not env.step("\n".join(turns))[4]["success"]
    env.reset(seed=0)
    assert env.step("\n".join(turns[1:]))[4]["success"]


def test_a_bowl_put_over_a_ball_does_not_hold_it(make):
    env = make("tabletop/ball-in-bowl")
    bowl, ball = env.privileged_state().things.values()
    over = Pose.of(ball.position, (0, 1, 0, 0))
    state = replace(
        env.privileged_state(), things={ball.thing.name: ball, "white bowl": replace(bowl, pose=over, moving_pose=over)}
    )
    assert not env.world.goal.holds(state)


def test_a_mistake_in_a_watching_predicate_is_reported_with_its_line(make):
    class Broken(Predicate):
        def holds(self, state):
            return state.time > 0.2 and 1 / 0

    with pytest.raises(TaskError, match="ZeroDivisionError"):
        make(task_of(lambda scene, rng: Never(Broken()))).step("wait(1)")


def test_a_disturbance_strikes_once(make):
    env = make("tabletop/recover")
    place = (
        "plate = next(o for o in find_objects() if o.color == 'white')"
        + PICK_RED
        + (
            "move_by([0, 0, 0.1])\nmove_to(plate.position + [0, 0, 0.05])\nmove_until_contact([0, 0, -1])\n"
            "open_gripper()\nmove_by([0, 0, 0.1])\nhome()"
        )
    )
    assert [env.step(place)[4]["success"] for _ in range(2)] == [False, True]
    env.reset(seed=0)
    assert not env.step(place.partition("open_gripper()\n")[0] + "open_gripper()")[4]["success"], "it cannot be dodged"


def test_marks_are_wiped_only_by_contact_and_vanish_from_the_picture(make):
    env = make("capbench/wipe", images=True, image_size=128)
    before, marks = env.world.robot.picture("front"), env.privileged_state().marks
    play_turn(env, f"follow({[[x, y, 0.004] for x, y in marks[::8].tolist()]})")
    assert len(env.privileged_state().marks) == 100
    observation, *_, info = env.step(
        f"follow({[[x, y, 0] for x, y in marks[:50:8].tolist()]}, press=5)\nmove_by([0, 0, 0.1])\nhome()"
    )
    assert 20 < len(env.privileged_state().marks) < 60 and 0.4 < info["progress"] < 0.8
    brown = [
        ((picture[..., 0] < 110) & (picture[..., 2] < 30)).sum() for picture in (before, observation["images"]["front"])
    ]
    assert 0 < brown[1] < 0.7 * brown[0]


def test_the_peg_does_not_go_in_where_the_socket_seems_to_be(make):
    env = make("tabletop/insert-peg")
    (hole, size), socket = env.privileged_state()["gray socket"].part("inside"), env.privileged_state()["gray socket"]
    assert math.dist(hole.position, socket.position) == pytest.approx(0.003) and size[0] == pytest.approx(0.031)
    code = """
found = {o.color: o for o in find_objects()}
peg, socket = found["red"], found["gray"]
move_to([*peg.position[:2], 0.15], gripper_down(peg.yaw))
move_to([*peg.position[:2], 0.065])
close_gripper()
move_by([0, 0, 0.08])
move_to([*socket.position[:2], 0.12], gripper_down(socket.yaw))
move_until_contact([0, 0, -1], force=15)
open_gripper()
"""
    assert not env.step(code)[4]["success"]
    assert env.privileged_state()["red peg"].position[2] == pytest.approx(0.07, abs=0.002)


@pytest.mark.parametrize(
    "goal",
    [
        lambda a: In(a, a),
        lambda a: On(a, "table"),
        lambda a: On(a, Bin("bin")),
        Open,
        Pressed,
        lambda a: Around(a, a),
        lambda a: Held(a, by="handle"),
    ],
)
def test_a_goal_that_makes_no_sense_for_its_object_is_refused(goal):
    with pytest.raises(TaskError, match="needs"):
        goal(cube())


def test_a_pushed_ball_comes_to_rest(make):
    env = make(task_of(lambda scene, rng: scene.add(Sphere("ball", 0.025, "red", friction=0.4), at=(0.5, 0))))
    play_turn(env, "close_gripper()\nmove_to([0.5, -0.1, 0.1])\nmove_to([0.5, -0.1, 0.02])\nmove_by([0, 0.12, 0])")
    assert env.world.at_rest and math.dist(env.privileged_state()["ball"].position[:2], (0.5, 0)) > 0.02


def test_randomisation_varies_what_it_is_asked_to_and_not_the_layout(make):
    def scene_with(**amounts):
        def build(scene, rng):
            scene.add(Box("box", (0.04, 0.05, 0.06), "red", mass=0.1, softness=0.01))
            scene.randomize(**amounts)
            scene.timestep = 0.001

        world = make(task_of(build), seed=3).world
        model = world.physics.model
        geom = model.geom(model.body("thing/box").geomadr[0])
        assert (model.opt.timestep, geom.solref[0]) == (0.001, 0.01)
        return world.scene.placements["box"].position, {
            "color": geom.rgba,
            "light": model.light_diffuse,
            "camera": world.robot.capture("front").pose.position,
            "mass": model.body("thing/box").mass,
            "friction": geom.friction,
        }

    place, plain = scene_with()
    for name in plain:
        same_place, varied = scene_with(**{name: 0.2})
        assert same_place == place and {key for key in plain if not np.allclose(plain[key], varied[key])} == {name}


def test_fingertips_that_rest_on_a_thing_do_not_hold_it(make):
    env = make(one_cube())
    env.step("open_gripper(0.01); move_to([0.5, 0, 0.1]); move_until_contact([0, 0, -1])")
    cube = env.privileged_state()["red cube"]
    assert cube.touched_by == {0} and not cube.held_by
