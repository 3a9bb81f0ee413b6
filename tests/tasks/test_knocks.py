"""Rules, presses and peak forces must not miss what lasts for less than a control period."""

from dataclasses import dataclass

import mujoco
import numpy as np
import pytest

from capgym.runs import play
from capgym.tasks import Box, Button, Cube, InOrder, Lifted, Never, On, Plate, Predicate, Pressed
from tests.support import PICK_RED, Scripted, task_of
from tests.tasks.staging import set_down


@dataclass(eq=False)
class When(Predicate):
    test: object

    def holds(self, state):
        return bool(self.test(state))


def with_rule(forbidden):
    def build(scene, rng):
        scene.add(Box("tile", (0.1, 0.1, 0.01), "white", fixed=True), at=(0.6, 0.2), yaw=0)
        cube = scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0), yaw=0)
        return Lifted(cube, 0.05) & Never(When(forbidden))

    return task_of(build)


@pytest.mark.parametrize("height", [0.1, 0.13, 0.17])
def test_a_peak_force_is_the_most_at_any_physics_step(make, height):
    env, twin = (make(with_rule(lambda state: False)) for _ in range(2))
    for each in (env, twin):
        set_down(each, "red cube", (0.6, 0.2, height))
    model, data, force, peak = twin.world.physics.model, twin.world.physics.data, np.empty(6), 0.0
    for _ in range(250):
        mujoco.mj_step(model, data)
        total = 0.0
        for contact in range(data.ncon):
            mujoco.mj_contactForce(model, data, contact, force)
            total += force[0]
        peak = max(peak, total)
    env.step("wait(0.5)")
    assert peak > 10 and env.privileged_state()["tile"].peak_force == pytest.approx(peak)


@pytest.mark.parametrize("height", [0.3, 0.33, 0.36])
def test_a_rule_is_broken_by_what_holds_for_a_few_milliseconds(make, height):
    env = make(with_rule(lambda state: 0.1 < state["red cube"].position[2] < 0.106))
    set_down(env, "red cube", (0.6, 0.2, height))
    env.step("wait(0.5)")
    assert env.world.goal.rules[0].broken


def test_so_is_a_stage_of_ones_own_passed(make):
    def build(scene, rng):
        scene.add(Cube("red cube", 0.04, "red"))
        return InOrder(When(lambda state: 0.011 < state.time < 0.015), When(lambda state: state.time > 0))

    assert make(task_of(build)).step("wait(0.1)")[4]["success"]


def test_a_button_is_pressed_by_a_blow_at_any_moment(make):
    def build(scene, rng):
        scene.add(Cube("weight", 0.03, "gray", mass=0.15), at=(0.4, 0))
        return Pressed(scene.add(Button("button"), at=(0.6, 0.2)))

    env = make(task_of(build))
    for delay in range(5):
        env.reset(seed=0)
        env.world.robot.wait(delay / 100)
        set_down(env, "weight", (0.6, 0.2, 0.11))
        assert env.step("wait(0.5)")[4]["success"]


def test_a_disturbance_cannot_be_dodged_by_ending_just_as_it_comes(make):
    def build(scene, rng):
        plate = scene.add(Plate("plate", 0.05, mass=1.0))
        cube = scene.add(Cube("cube", 0.04, "red"), on=plate)
        scene.disturb(cube, when=When(lambda state: state.time >= 0.1), force=(0, 1, 0))
        return On(cube, plate)

    assert not make(task_of(build)).step("wait(0.05); done()")[4]["success"]


def test_a_state_that_a_rule_keeps_does_not_change(make):
    kept = []
    env = make(with_rule(lambda state: kept.append(state)))
    set_down(env, "red cube", (0.6, 0.2, 0.2))
    env.step("wait(0.5)")
    falling = {state.time: state["red cube"].position[2] for state in kept if 0.01 < state.time < 0.1}
    assert len(falling) > 40 and (np.diff(list(falling.values())) < 0).all()
    assert {state["red cube"].peak_force for state in kept if state.time < 0.1} == {0}
    assert kept[-1]["red cube"].peak_force > 1


def test_the_diagnosis_knows_of_a_brief_knock(make):
    env = make(with_rule(lambda state: state["tile"].peak_force > 8))
    drop = PICK_RED + "move_by([0, 0, 0.2]); move_to([0.6, 0.2, 0.2]); open_gripper()"
    assert play(env, Scripted(drop, "done()"), 0).failure.detail == "it broke one of the task's rules"


def test_a_rule_leaves_the_physics_as_it_is(make):
    def build(scene, rng):
        return with_rule(None).build(scene, rng).goals[0]

    envs = [make(with_rule(lambda state: state.hands[0].width < 0)), make(task_of(build))]
    for env in envs:
        assert env.step(PICK_RED + "move_by([0, 0, 0.1])")[4]["success"]
    assert envs[0].world.digest() == envs[1].world.digest()
