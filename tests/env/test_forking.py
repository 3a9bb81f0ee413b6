import gymnasium
import pytest

from capgym.errors import FaultError
from capgym.primitives import primitive
from capgym.tasks import Cube, InOrder, Lifted, Never, Predicate
from tests.support import PICK_RED, play_turn, task_of, value


def test_a_fork_has_the_scene_and_the_variables_and_goes_its_own_way(make):
    env = make("tabletop/recover", images=True, image_size=256, depth_noise=1)
    play_turn(env, f"import random\nsecret, seen = random.random(), look().rgb\n{PICK_RED}")
    env.step("move_by([0, 0, 0.1]); kept = 1; 1 / 0")
    with env.fork() as fork:
        assert fork.turn == 2 and fork.world.digest() == env.world.digest()
        question = "[secret, random.random(), int(seen.sum()), kept, grip.holding]"
        assert value(fork, question) == value(env, question)
        before, steps = env.world.digest(), [fork.step("kept = 2; open_gripper()")]
        assert env.world.digest() == before and env.privileged_state()["red cube"].held_by
        with fork.fork() as second:
            assert value(second, "kept") == 2
        steps.append(env.step("open_gripper()"))
        assert fork.world.digest() == env.world.digest() and value(env, "kept") == 1
        assert (steps[0][0]["images"]["front"] == steps[1][0]["images"]["front"]).all()


class HandAbove(Predicate):
    def __init__(self, height):
        self.height = height

    def holds(self, state):
        return state.hands[0].pose.position[2] > self.height


def test_a_fork_has_the_goals_memory_as_its_own(make):
    def build(scene, rng):
        cube = scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0.0))
        return InOrder(HandAbove(0.45), Lifted(cube)) & Never(HandAbove(0.55))

    env, up_and_back = make(task_of(build)), "move_to([0.4, 0, {}]); move_to([0.4, 0, 0.3])"
    stages, rule = env.world.goal.goals
    assert stages.stage == 0
    play_turn(env, up_and_back.format(0.5))
    with env.fork() as fork:
        fork_stages, fork_rule = fork.world.goal.goals
        assert fork_stages.stage == 1 and not fork_rule.broken
        play_turn(fork, up_and_back.format(0.6))
        with fork.fork() as second:
            assert second.world.goal.goals[1].broken
        assert fork_rule.broken and not rule.broken


def test_a_fork_does_not_ask_an_outside_model_again_and_survives_a_time_limit(make):
    asked = []

    @primitive(external=True)
    def ask() -> int:
        """Differs each time."""
        asked.append(1)
        return len(asked)

    env, followed = make(primitives=[ask], cpu_seconds=0.3), []
    play_turn(env, "answer = ask(); print('asked')")
    assert env.step("move_by([0, 0, 0.02])\nwhile True: pass")[4]["error"] == "CpuLimit"
    with env.fork(lambda twin, text: followed.append((twin.turn, text))) as fork:
        assert value(fork, "answer") == 1 and asked == [1] and fork.world.digest() == env.world.digest()
    assert followed == [(0, env.world.instruction), (1, "asked\n")]


def test_what_cannot_be_forked_says_so(env):
    play_turn(env, "import time\nwait(0.01 + time.perf_counter() % 0.001)")
    with pytest.raises(FaultError, match="turn 1's code does not repeat"):
        env.fork()
    env.step("done()")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.fork()


def test_a_scene_that_was_changed_from_outside_cannot_be_forked(env):
    play_turn(env, "wait(0.1)")
    env.world.physics.data.qpos[-7] += 0.01
    with pytest.raises(FaultError, match="the same calls led to another state"):
        env.fork()
