"""`pull` and `twist` follow a mechanism that they are told nothing about."""

import math

import numpy as np
import pytest

from capgym.tasks import Box, Door, Drawer, Knob
from tests.primitives.test_seen_scene import ROUGH
from tests.support import play_turn, task_of, value


def holding(make, fixture, at=(0.38, 0.1), yaw=0.0, opening=0.0, extra=None, **options):
    """An env whose hand holds the fixture's handle."""

    def build(scene, rng):
        scene.add(fixture, at=at, yaw=yaw, opening=opening)
        if extra:
            extra(scene)

    env = make(task_of(build), **options)
    pose, size = env.privileged_state()[fixture].part("handle")
    spot = (pose.position + size * (0, 0, 0.5)).round(3).tolist()
    play_turn(env, f"g = grasps({spot})[0]; open_gripper(g.opening); move_planned(g.position, g.quaternion)")
    assert value(env, "close_gripper().holding")
    return env


@pytest.mark.parametrize("options", [{}, ROUGH], ids=["clean", "rough"])
@pytest.mark.parametrize("yaw", [0, 0.45])
def test_a_drawer_is_followed_to_its_stop_from_a_rough_direction(make, yaw, options):
    env = holding(make, Drawer("drawer"), yaw=yaw, **options)
    travel, angle, at_stop, is_good = value(env, "(s := pull([1, 0, 0])).travel, s.angle, s.at_stop, bool(s)")
    assert env.privileged_state()["drawer"].opening > 0.97 and at_stop and is_good
    assert travel == pytest.approx(0.15, abs=0.012) and angle < 0.1


def test_a_pull_goes_only_as_far_as_it_is_asked(make):
    env = holding(make, Drawer("drawer"))
    assert value(env, "(s := pull([1, 0, 0], 0.06)).status, s.at_stop") == ["reached", False]
    assert env.privileged_state()["drawer"].opening == pytest.approx(0.4, abs=0.04)


def test_a_door_is_followed_round_its_hinge(make):
    env = holding(make, Door("door"), at=(0.42, 0.16))
    angle, at_stop = value(env, "(s := pull([1, 0, 0], 0.4)).angle, s.at_stop")
    assert env.privileged_state()["door"].opening > 0.95 and at_stop and angle == pytest.approx(1.6, abs=0.25)


def test_a_door_is_pushed_shut_with_closed_fingers(make):
    env = make(task_of(lambda scene, rng: scene.add(Door("door"), at=(0.42, 0.16), opening=0.7)))
    door = env.privileged_state()["door"]
    normal = door.moving_pose.rotation[:, 0]
    start = (door.moving_pose.apply(np.array([0.065, 0.01, 0.04])) + 0.035 * normal).round(3).tolist()
    play_turn(env, f"open_gripper(0.002); assert move_planned({start})")
    assert value(env, f"pull({(-normal).round(2).tolist()}, 0.4).at_stop")
    assert env.privileged_state()["door"].opening < 0.03


def test_a_palm_that_runs_into_something_is_not_taken_for_the_stop(make):
    def pole(scene):
        scene.add(Box("pole", (0.02, 0.02, 0.2), "blue", fixed=True), at=(0.62, 0.2), yaw=0)

    env = holding(make, Drawer("drawer"), extra=pole)
    at_stop, is_good, touched = value(env, "(s := pull([1, 0, 0])).at_stop, bool(s), s.touched")
    assert 0.2 < env.privileged_state()["drawer"].opening < 0.9
    assert (at_stop, is_good, touched) == (False, False, "palm")


@pytest.mark.parametrize(("asked", "turned", "at_stop"), [(0.8, 0.8, False), (2.2, math.pi / 2, True)])
def test_a_knob_turns_by_an_angle_or_to_its_stop(make, asked, turned, at_stop):
    env = holding(make, Knob("knob"), at=(0.5, -0.1))
    assert value(env, f"(s := twist([0, 0, 1], {asked})).angle, s.at_stop") == [
        pytest.approx(turned, abs=0.25),
        at_stop,
    ]
    assert env.privileged_state()["knob"].opening * math.pi / 2 == pytest.approx(turned, abs=0.08)


def test_the_table_is_no_mechanism(env):
    play_turn(env, "open_gripper(0.002); move_to([0.45, 0.25, 0.05])")
    assert value(env, "(s := pull([0, 0, -1])).at_stop, bool(s), s.touched") == [False, False, "fingers"]
    assert "holds nothing" in env.step("twist([1, 0, 0], 1.4)")[0]["text"]
