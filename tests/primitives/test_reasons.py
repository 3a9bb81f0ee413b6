"""A motion or a grasp that does not go as asked gives a fixed word for why, so that nobody has to read its message."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from capgym.errors import InputError
from capgym.primitives import Motion, Session
from capgym.primitives.locators import locate_by_sight
from capgym.robots import PANDA, Mount, Rig
from capgym.runs import play
from capgym.tasks import Box, Cube
from tests.support import Scripted, play_turn, task_of, value

ABOVE_TABLE = "move_to([0.4, 0.25, 0.03])"


def outcome(env, call):
    play_turn(env, f"result = {call}")
    return tuple(value(env, "[result.status, result.reason, bool(result)]"))


@pytest.mark.parametrize(
    ("setup", "call", "status", "reason"),
    [
        ("pass", "move_by([0, 0, -0.01])", "reached", None),
        (ABOVE_TABLE, "move_until_contact([0, 0, -1])", "contact", None),
        ("pass", "move_to([1.05, 0, 0.3])", "unreachable", "refused"),
        ("pass", "move_by([0, 0, -100])", "out_of_bounds", "refused"),
        ("pass", "move_by([0, 0.5, 0], speed=0.001)", "timeout", "refused"),
        (ABOVE_TABLE, "move_by([0, 0, -0.04])", "contact", "force_limit"),
        ("pass", "move_until_contact([0, 0, -1], 0.01)", "reached", "no_contact"),
        ("pass", "follow([[0.5, 0, 0.3], [0.5, 0.1, 0.3]], press=5)", "unreachable", "no_contact"),
        (ABOVE_TABLE, "move_by([0, 0, -0.04], speed=0.02, compliance=0.002)", "reached", "deflected"),
    ],
)
def test_a_motion_gives_the_reason_why_it_did_not_go_as_asked(env, setup, call, status, reason):
    play_turn(env, setup)
    assert outcome(env, call) == (status, reason, reason is None)


def test_an_arm_whose_forearm_meets_a_wall_is_held_back(make):
    wall = Box("wall", (0.1, 0.2, 1.0), "gray", mass=5000)
    env = make(task_of(lambda scene, rng: scene.add(wall, at=(0.17, 0.3), yaw=0)))
    play_turn(env, "move_to([0.6, 0, 0.3])")
    assert outcome(env, "move_arc([0, 0, 0], [0, 0, 1], 1.2, speed=0.2)") == ("blocked", "held_back", False)


def test_a_motion_that_the_operator_stops_is_interrupted(env):
    robot = env.world.robot
    env.world.physics.watchers.append(lambda: robot.time > 0.2 and robot.stop())
    arm = Session(robot).arm(0)
    motion = arm.move_to(arm.state().pose.shifted(np.array([0, 0.3, 0])))
    assert (motion.status, motion.reason, bool(motion)) == ("stopped", "interrupted", False)


@pytest.mark.parametrize("message", ["", "something went wrong"])
@pytest.mark.parametrize(
    ("status", "reason", "slipped", "expected"),
    [
        ("reached", None, False, True),
        ("contact", None, False, True),
        ("blocked", None, False, False),
        ("reached", "no_contact", False, False),
        ("contact", "force_limit", False, False),
        ("reached", None, True, False),
    ],
)
def test_a_motions_truth_follows_its_fields_and_not_its_message(status, reason, slipped, expected, message):
    motion = Motion(status, np.zeros(3), np.array([1.0, 0, 0, 0]), 0.0, slipped, message, reason)
    assert bool(motion) is expected


@pytest.mark.parametrize(
    ("size", "at", "reason"),
    [(0.04, (0.5, 0), None), (0.1, (0.5, 0), "no_grasp"), (0.04, (0.83, 0.15), "out_of_reach")],
)
def test_there_are_either_grasps_or_a_reason(make, size, at, reason):
    env = make(task_of(lambda scene, rng: scene.add(Cube("cube", size, "red"), at=at, yaw=0)))
    call = play(env, Scripted("grasps(find_objects()[0])"), 0).turns[0].calls[-1]
    assert (call.status, call.reason) == ("empty" if reason else "ok", reason)


def test_a_robot_with_no_camera_says_so_when_an_object_is_looked_for():
    blind = SimpleNamespace(rig=Rig((Mount(replace(PANDA, hand=replace(PANDA.hand, camera=None))),), cameras=()))
    with pytest.raises(InputError, match="no camera"):
        locate_by_sight(Session(blind), "red cube")
