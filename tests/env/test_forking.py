from weakref import WeakKeyDictionary

import gymnasium
import pytest

from capgym.errors import FaultError
from capgym.expert import Expert
from capgym.primitives import Session, primitive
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


def test_a_fork_runs_no_code_and_no_primitive_again(make):
    calls = []

    @primitive
    def count(session: Session) -> int:
        """Counts this episode's calls."""
        calls.append(1)
        session.count = getattr(session, "count", 0) + 1
        return session.count

    env = make(primitives=[count])
    play_turn(
        env,
        "import time\ncount(); count(); wait(0.01 + time.perf_counter() % 0.01)\nnow = time.time_ns()\n"
        "numbers = (n for n in range(9)); next(numbers)\nwhole = np.zeros(4); part = whole[2:]",
    )
    with env.fork() as fork:
        assert len(calls) == 2 and value(fork, "now") == value(env, "now")
        assert value(fork, "part.fill(7) or [next(numbers), whole.tolist(), count()]") == [1, [0, 0, 7, 7], 3]
    assert value(env, "[next(numbers), whole.tolist(), count()]") == [1, [0, 0, 0, 0], 3]


@pytest.mark.parametrize("place", ["arm", "camera", "weak dictionary"])
def test_a_users_primitive_remembers_for_each_fork_apart(make, place):
    by_session = WeakKeyDictionary()

    @primitive
    def count(session: Session) -> int:
        """Counts this episode's calls."""
        if place == "weak dictionary":
            memory = by_session.setdefault(session, {})
        else:
            memory = vars(session.arm(0) if place == "arm" else session.camera())
        memory["count"] = memory.get("count", 0) + 1
        return memory["count"]

    env = make(primitives=[count])
    play_turn(env, "count()")
    with env.fork() as fork:
        assert value(fork, "[count(), count()]") == [2, 3] and value(env, "count()") == 2


def outcome(env, code):
    observation, reward, terminated, truncated, info = env.step(code)
    pictures = {name: picture.tobytes() for name, picture in observation["images"].items()}
    peaks = {name: thing.peak_force for name, thing in env.privileged_state().things.items()}
    world = env.world
    verdict = [reward, terminated, truncated, info["success"], info["progress"], info["error"]]
    return [observation["text"], pictures, verdict, peaks, world.digest(), world.motion().tobytes(), world.robot.time]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("tabletop/press-in-order", {}),
        ("tabletop/recover", {"changes": True, "marks": True, "trace": True, "depth_noise": 1}),
        ("capbench/wipe", {}),
        ("capbench/handover", {}),
        ("capbench/restack", {"level": "brief"}),
        ("capbench/stack", {"tier": "S1"}),
    ],
)
def test_a_fork_from_any_turn_plays_the_rest_bit_for_bit_like_its_parent(make, task, options):
    env = make(task, seed=5, **{"images": True, "image_size": 256} | options)
    expert = Expert(env)
    expert.reset(env.prompt)
    forks = []
    text = env.world.instruction
    is_over = False
    while not is_over:
        forks.append(env.fork())
        code = expert.act(text, {}).code
        expected = outcome(env, code)
        for fork in forks:
            assert outcome(fork, code) == expected
        text, _, (_, terminated, truncated, success, *_), *_ = expected
        is_over = terminated or truncated
    assert success
    for fork in forks:
        fork.close()


def test_a_fork_knows_the_brief_sets_list_and_what_the_hand_holds(make):
    env = make(level="brief", image_size=256)
    play_turn(env, "see(); lift(0)")
    with env.fork() as fork:
        for each in (fork, env):
            # The fingers are made to lose the cube, which only an arm that remembers its grip reports.
            each.robot.grip(0, 0.08, 10)
        assert outcome(fork, "put(1)") == (expected := outcome(env, "put(1)"))
    assert "call see() first" not in expected[0] and expected[2][5] is None


def test_a_fork_reports_an_object_that_it_loses(env):
    play_turn(env, PICK_RED)
    with env.fork() as fork:
        fork.robot.grip(0, 0.08, 10)
        assert "slipped out of the hand" in play_turn(fork, "pass")


def test_a_restored_world_has_forgotten_what_came_after_its_snapshot(make):
    def build(scene, rng):
        cube = scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0.0))
        return InOrder(HandAbove(0.45), Lifted(cube)) & Never(HandAbove(0.55))

    env = make(task_of(build))
    snapshot = env.world.snapshot()
    code = f"move_to([0.4, 0, 0.6]); home()\n{PICK_RED}\nprint(grip)"
    first = outcome(env, code)
    for _ in range(2):
        env.world.restore(snapshot)
        stages, rule = env.world.goal.goals
        assert (stages.stage, rule.broken, env.robot.time) == (0, False, 0)
        assert outcome(env, code) == first and env.world.goal.goals[1].broken


def remembering_in_a_list(scene, rng):
    seen = []

    class HasBeenHigh(Predicate):
        def observe(self, state):
            seen.append(state.hands[0].pose.position[2] > 0.45)

        def holds(self, state):
            return any(seen)

    return HasBeenHigh()


def remembering_in_a_nonlocal(scene, rng):
    has_been_high = False

    def check(state):
        nonlocal has_been_high
        has_been_high = has_been_high or state.hands[0].pose.position[2] > 0.45
        return has_been_high

    predicate = HandAbove(0)
    predicate.holds = predicate.observe = check
    return predicate


class HasRisen(Predicate):
    highest = None

    def observe(self, state):
        if self.highest is None or state.hands[0].pose.position[2] > self.highest.hands[0].pose.position[2]:
            self.highest = state

    def holds(self, state):
        return self.highest is not None and self.highest.hands[0].pose.position[2] > 0.45


def remembering_in_a_class(scene, rng):
    class HasBeenHigh(Predicate):
        seen = []  # noqa: RUF012

        def observe(self, state):
            self.seen.append(state.hands[0].pose.position[2] > 0.45)

        def holds(self, state):
            return any(self.seen)

    return HasBeenHigh()


def remembering_in_a_default(scene, rng):
    def check(state, seen=[]):  # noqa: B006
        seen.append(state.hands[0].pose.position[2] > 0.45)
        return any(seen)

    predicate = HandAbove(0)
    predicate.holds = predicate.observe = check
    return predicate


class HasRisenBesideACube(HasRisen):
    def __init__(self, cube):
        self.cube = cube
        self.last = None

    def observe(self, state):
        assert self.last is None or self.last.touching == {"table"}
        self.last = state[self.cube]
        super().observe(state)


@pytest.mark.parametrize(
    "build",
    [
        remembering_in_a_list,
        remembering_in_a_nonlocal,
        remembering_in_a_class,
        remembering_in_a_default,
        lambda scene, rng: HasRisenBesideACube(scene.add(Cube("red cube", 0.04, "red"))),
    ],
)
def test_a_users_goal_remembers_for_each_fork_apart_however_it_does_so(make, build):
    env = make(task_of(build))
    play_turn(env, "wait(0.1)")
    with env.fork() as fork:
        assert fork.step("move_to([0.4, 0, 0.5]); home()")[4]["success"]
        with fork.fork() as second:
            assert second.step("pass")[4]["success"]
    assert not env.step("pass")[4]["success"]


def test_code_that_cannot_be_copied_is_played_again_and_must_then_repeat(make):
    env = make(unconfined=True)
    play_turn(env, "kept = 1; move_by([0, 0, 0.02])")
    with env.fork() as fork:
        assert value(fork, "kept") == 1 and fork.world.digest() == env.world.digest()
    env.world.physics.data.qpos[-7] += 0.01
    with pytest.raises(FaultError, match="the same calls led to another state"):
        env.fork()
    env.reset(seed=0)
    play_turn(env, "import time\nwait(0.01 + time.perf_counter() % 0.001)")
    with pytest.raises(FaultError, match="turn 1's code does not repeat"):
        env.fork()


def test_an_episode_that_is_over_cannot_be_forked(env):
    env.step("done()")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.fork()


def test_a_fork_outlives_its_parent_and_shares_its_limits(make):
    env = make(turns=3, sim_seconds=1)
    play_turn(env, "kept = 1; wait(0.6)")
    with env.fork() as fork:
        env.close()
        observation, _, _, truncated, info = fork.step("print(kept); wait(0.6)")
    assert observation["text"].startswith("1") and truncated and info["error"] == "SimTimeLimit"
