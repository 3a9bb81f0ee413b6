import dataclasses

import numpy as np
import pytest

from capgym.robots import PANDA, Mount, Pose, Rig
from capgym.tasks import Box, Cube
from tests.support import PICK_RED, TWO_ARMS, hand, one_cube, play_turn, task_of, value

TIP = PANDA.hand.gripper.tip_reach


def anvil(size=(0.1, 0.3, 0.1), at=(0.6, 0)):
    return task_of(lambda scene, rng: scene.add(Box("anvil", size, "gray", mass=200, friction=0.1), at=at, yaw=0))


@pytest.mark.parametrize("seed", range(5))
def test_move_to_arrives_within_a_millimetre_and_a_degree(env, seed):
    rng = np.random.default_rng(seed)
    target = Pose.of(rng.uniform((0.35, -0.3, 0.15), (0.6, 0.3, 0.45)), (0, 0, 1, 0)).turned(rng.uniform(-0.5, 0.5, 3))
    assert play_turn(env, f"move_to({target.position.tolist()}, {target.quaternion.tolist()}).status") == "'reached'\n"
    assert hand(env).distance(target) < 0.001 and hand(env).angle(target) < np.radians(1)


def test_moving_to_the_pose_that_robot_state_gives_moves_nothing(env):
    play_turn(env, "move_to([0.5, 0.1, 0.3], rotate(gripper_down(0.7), [0, 1, 0], 0.3))")
    before = env.world.robot.state(0).joints
    assert value(env, "move_to(robot_state().position, robot_state().quaternion).status") == "reached"
    assert env.world.robot.state(0).joints == pytest.approx(before, abs=2e-4)


@pytest.mark.parametrize("quaternion", [(0, 1, 0, 0), (0, -1, 0, 0), (0, 0, -1, 0)])
def test_every_way_of_writing_down_can_be_reached(env, quaternion):
    assert value(env, f"move_to([0.5, -0.1, 0.2], {quaternion}).status") == "reached"
    assert hand(env).angle(Pose.of(quaternion=quaternion)) < 0.01


def test_a_turn_that_meets_the_wrists_limit_goes_the_other_way_round(env):
    assert value(env, "[move_to([0.5, 0, 0.3], gripper_down(yaw)).status for yaw in (-1.6, 2.2)]") == ["reached"] * 2


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        ("move_to([1.05, 0, 0.3])", "unreachable", "out of reach"),
        ("move_to([450, 0, 100])", "out_of_bounds", "position [450, 0, 100] is outside the workspace"),
        ("move_by([0, 0, -100])", "out_of_bounds", "in metres"),
        ("follow([[0.5, 0, 0.3], [1.05, 0, 0.3], [0.5, 0, 0.2]])", "unreachable", "out of reach"),
        ("follow([[0.5, 0, 0.01], [1.05, 0, 0.01]], press=5)", "unreachable", "out of reach"),
        ("move_arc([0, 0, 0], [0, 1, 0], 3)", "out_of_bounds", "outside the workspace"),
        ("move_joints([0, 0, 0, 0, 0, 0, 0])", "unreachable", "joint 4 turns from"),
        ("move_joints([0, 0.3, 0, -3.0, 0, 1.0, 0])", "unreachable", "would collide"),
        ("move_by([0, 0.5, 0], speed=0.001)", "timeout", "at this speed"),
    ],
)
def test_an_impossible_motion_is_refused_aloud_before_the_arm_moves(env, call, status, words):
    before = env.world.digest()
    text = play_turn(env, f"result = {call}")
    assert f"] {status}: " in text and words in text and "Nothing moved" in text
    assert env.world.digest() == before
    assert value(env, "result.status") == status
    assert value(env, "result.position") == pytest.approx(hand(env).position, abs=1e-5)


@pytest.mark.parametrize("call", ["move_until_contact([0, 0, -1], distance=0.6)", "move_to([0.4, 0.25, -0.04])"])
def test_pressing_into_the_table_stops_gently_at_its_surface(env, call):
    play_turn(env, f"move_to([0.4, 0.25, 0.2])\nresult = {call}")
    assert value(env, "result.status") == "contact"
    assert 5 < value(env, "result.peak_force") < 50
    assert hand(env).position[2] - TIP == pytest.approx(0, abs=0.002)
    assert value(env, "move_by([0, 0, 0.1]).status") == "reached"


def test_a_probe_that_touches_nothing_says_so(env):
    assert "reached: it went the whole way and touched nothing" in play_turn(
        env, "move_until_contact([0, 0, -1], 0.05)"
    )
    assert "unreachable: it touched nothing, and the arm runs out of reach" in play_turn(
        env, "move_until_contact([1, 0, 0], 1.0, speed=0.1)"
    )


def test_a_probe_can_leave_what_it_touched_and_does_not_press_harder_each_time(env):
    play_turn(env, "move_to([0.4, 0.25, 0.03])\nfor _ in range(6): move_until_contact([0, 0, -1])")
    assert value(env, "robot_state().force[2]") < 10
    assert value(env, "move_until_contact([0, 0, 1], 0.03).status") == "reached"


def test_a_result_is_true_only_if_it_went_as_asked(env):
    results = "move_by([0, 0, -0.01]), move_to([1.05, 0, 0.3]), close_gripper(), move_until_contact([0, 0, -1], 0.01)"
    assert value(env, f"[bool(result) for result in ({results})]") == [True, False, False, False]


def test_a_collision_stops_the_motion_and_is_never_silent(make):
    env = make(anvil())
    text = play_turn(env, "move_to([0.45, 0, 0.03])\nresult = move_to([0.65, 0, 0.03], speed=0.1, max_force=15)")
    assert "[move_to] contact: stopped on feeling" in text
    assert hand(env).position[0] < 0.5
    assert value(env, "robot_state().force")[0] > -15


def test_an_obstacle_that_the_hand_cannot_feel_blocks_the_arm(make):
    """A low hand passes the end of the wall, and the forearm meets it."""
    env = make(
        task_of(lambda scene, rng: scene.add(Box("wall", (0.1, 0.2, 1.0), "gray", mass=5000), at=(0.17, 0.3), yaw=0))
    )
    play_turn(env, "move_to([0.6, 0, 0.3])")
    text = play_turn(env, "result = move_arc([0, 0, 0], [0, 0, 1], 1.2, speed=0.2)")
    assert "[move_arc] blocked" in text
    assert value(env, "result.peak_force") < 20


def test_the_wrench_is_the_worlds_on_the_hand(make):
    env = make(one_cube(mass=1.0))
    play_turn(env, PICK_RED + "move_by([0, 0, 0.1])\nwait(0.3)")
    assert value(env, "robot_state().force") == pytest.approx([0, 0, -9.81], abs=0.1)
    play_turn(env, "move_to([0.55, 0, 0.3], gripper_towards([1, 0, -1]))\nwait(0.3)")
    assert value(env, "robot_state().force") == pytest.approx([0, 0, -9.81], abs=0.1)
    lever = env.privileged_state()["red cube"].position - hand(env).position
    assert value(env, "robot_state().torque") == pytest.approx(np.cross(lever, [0, 0, -9.81]), abs=0.01)


def test_a_payload_does_not_spoil_the_arrival(make):
    env = make(one_cube(mass=2.5))
    play_turn(env, PICK_RED.replace("close_gripper()", "close_gripper(70)") + "move_by([0, 0, 0.1], speed=0.1)")
    assert value(env, "move_to([0.65, 0, 0.2]).status") == "reached"
    assert np.linalg.norm(hand(env).position - [0.65, 0, 0.2]) < 0.001


def test_a_grasp_holds_by_friction_through_fast_motion_and_a_long_wait(make):
    env = make(one_cube())
    assert env.world.physics.model.neq == 1, "only the two fingers are coupled"
    play_turn(env, PICK_RED + "move_by([0, 0, 0.2])")
    assert value(env, "[grip.holding, grip.width]") == [True, pytest.approx(0.04, abs=0.001)]
    offset = env.privileged_state()["red cube"].position - hand(env).position
    assert play_turn(env, "for y in (0.3, -0.6, 0.3): move_by([0, y, 0], speed=1)\nwait(20)") == ""
    assert env.privileged_state()["red cube"].position - hand(env).position == pytest.approx(offset, abs=0.001)


def test_an_object_too_heavy_for_the_grip_slips_and_that_is_reported(make):
    env = make(one_cube(mass=2.0))
    text = play_turn(env, PICK_RED.replace("close_gripper()", "close_gripper(3)") + "lift = move_by([0, 0, 0.15])")
    assert text == "[move_by] the object slipped out of the hand\n"
    assert value(env, "[grip.holding, lift.slipped, robot_state().holding]") == [True, True, False]
    assert env.privileged_state()["red cube"].position[2] < 0.021


def test_closing_on_nothing_is_reported(env):
    assert (
        play_turn(env, "close_gripper()")
        == "[close_gripper] nothing is between the fingers\nGrip(holding=False, width=0)\n"
    )
    assert value(env, "open_gripper(0.05).width") == pytest.approx(0.05, abs=3e-4)


def test_a_compliant_axis_gives_way_as_a_spring_and_the_others_stay_stiff(make):
    env = make(anvil())
    play_turn(env, "close_gripper()\nmove_to([0.6, 0, 0.115])")
    text = play_turn(env, "result = move_to([0.6, 0, 0.089], speed=0.02, compliance=[0, 0, 0.002])")
    assert "gave way" in text and value(env, "result.status") == "reached"
    assert value(env, "robot_state().force[2]") == pytest.approx(0.02 / 0.002, rel=0.15)
    assert hand(env).position == pytest.approx([0.6, 0, 0.1 + TIP], abs=0.001)


def test_a_compliant_hand_still_stops_at_its_force_limit(make):
    env = make(anvil())
    play_turn(env, "close_gripper()\nmove_to([0.6, 0, 0.115])")
    assert value(env, "move_by([0, 0, -0.1], speed=0.02, compliance=0.0005).status") == "contact"


def test_follow_presses_on_the_surface_even_where_the_path_leaves_it(make):
    env = make(anvil())
    forces, tick, robot = [], env.world.physics.tick, env.world.robot
    play_turn(env, "close_gripper()")
    env.world.physics.tick = lambda: (tick(), forces.append((robot.state(0).pose.position[1], robot.state(0).force[2])))
    assert value(env, "follow([[0.6, -0.1, 0.13], [0.6, 0.1, 0.135]], press=10, speed=0.04).status") == "reached"
    pressing = np.array([force for y, force in forces[-400:] if y > -0.05])
    assert len(pressing) > 200 and pressing.mean() == pytest.approx(10, abs=1) and pressing.min() > 5
    assert hand(env).position == pytest.approx([0.6, 0.1, 0.1 + TIP], abs=0.002)


def test_follow_says_when_there_is_nothing_to_press_on(env):
    text = play_turn(env, "bool(follow([[0.5, 0, 0.3], [0.5, 0.1, 0.3]], press=5))")
    assert "unreachable: it touched nothing, and so did not follow the path" in text and text.endswith("False\n")


def test_move_arc_follows_the_right_hand_rule(env):
    start = hand(env)
    play_turn(env, "move_arc(robot_state().position + [0.1, 0, 0], [0, 0, 1], math.pi / 2)")
    assert hand(env).position == pytest.approx(start.position + np.array([0.1, -0.1, 0]), abs=0.001)
    assert hand(env).angle(start.turned(np.array([0, 0, np.pi / 2]))) < 0.01


def test_home_and_move_joints(env):
    play_turn(env, "move_joints(robot_state().joints + 0.2)")
    assert env.world.robot.state(0).joints == pytest.approx(np.array(PANDA.home) + 0.2, abs=1e-3)
    play_turn(env, "home()")
    assert env.world.robot.state(0).joints == pytest.approx(PANDA.home, abs=1e-3)


def test_a_stop_in_mid_motion_holds_the_arm(env):
    robot = env.world.robot
    env.world.physics.watchers.append(lambda: robot.time > 0.5 and robot.stop())
    assert "stopped: the operator" in play_turn(env, "move_by([0, 0.4, 0])\nwait(1)")
    assert 0.05 < hand(env).position[1] < 0.2


def test_two_arms_carry_one_bar_together(make):
    bar = task_of(lambda scene, rng: scene.add(Box("bar", (0.4, 0.03, 0.04), "blue"), at=(0.55, 0), yaw=0), TWO_ARMS)
    env = make(bar)
    code = """
move_arms([[0.39, 0, 0.15], [0.71, 0, 0.15]])
move_arms([[0.39, 0, 0.02], [0.71, 0, 0.02]])
print([close_gripper(arm=arm).holding for arm in (0, 1)])
print([motion.status for motion in move_arms([[0.39, 0.1, 0.2], [0.71, 0.1, 0.2]])])
"""
    assert play_turn(env, code) == "[True, True]\n['reached', 'reached']\n"
    state = env.privileged_state()["bar"]
    assert state.held_by == {0, 1} and state.position == pytest.approx([0.55, 0.1, 0.2], abs=0.003)


def test_two_arms_are_not_planned_into_each_other(make):
    env = make(one_cube(TWO_ARMS))
    text = play_turn(env, "move_to([0.45, 0, 0.33], arm=1)")
    assert "arm 1: unreachable" in text and "arm0/" in text and "would collide" in text
    assert "arm must be 0 or 1, got 2" in env.step("home(arm=2)")[0]["text"]


def test_an_arm_of_six_joints_and_no_gripper_works_too(make):
    wrist = PANDA.links[5]
    tool = dataclasses.replace(
        PANDA.hand, position=(0.088, -0.2, 0), quaternion=(1, 1, 0, 0), gripper=None, camera=None
    )
    model = dataclasses.replace(PANDA, links=(*PANDA.links[:5], wrist), hand=tool, home=PANDA.home[:6])
    env = make(one_cube(Rig(arms=[Mount(model)])))
    assert value(env, "[move_by([0.05, 0, -0.1]).status, len(robot_state().joints)]") == ["reached", 6]
    assert "close_gripper" not in env.prompt and env.step("close_gripper()")[4]["error"] == "NameError"


def test_a_cube_pushed_off_the_table_lands_on_the_floor(make):
    env = make(task_of(lambda scene, rng: scene.add(Cube("cube", 0.04, "red"), at=(0.2, 0.66), yaw=0)))
    play_turn(
        env, "close_gripper()\nfollow([[0.2, 0.58, 0.2], [0.2, 0.58, 0.02], [0.2, 0.7, 0.02]], speed=0.2)\nwait(2)"
    )
    assert env.privileged_state()["cube"].position[2] == pytest.approx(-0.73, abs=0.002)


def test_an_arc_that_is_stopped_says_how_far_it_turned(env):
    play_turn(env, "move_to([0.35, 0.3, 0.109], gripper_down())")
    text = play_turn(env, "move_arc([0.35, 0.1, 0.109], [-1, 0, 0], 0.8, turn_hand=False)")
    assert "contact" in text and "it had turned by about 0.5" in text


def test_a_grip_is_true_when_it_did_what_was_asked(make):
    assert value(make(), "[bool(close_gripper()), bool(open_gripper())]") == [False, True]
