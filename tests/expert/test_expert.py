import numpy as np
import pytest

from capgym.agents import Action
from capgym.errors import TaskError
from capgym.expert import Expert
from capgym.runs import play
from capgym.tasks import Closed, Cube, Door, InOrder, Knob, Lifted, On, Plate, Predicate
from tests.support import CUBE_TASKS, task_of

MODES = {"pointing": {"images": True}, "text": {"images": False}}


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("task", CUBE_TASKS)
def test_the_expert_solves_every_task(make, task, mode, noise):
    env = make(task, depth_noise=noise, **MODES[mode])
    for seed in range(500, 503):
        episode = play(env, Expert(env), seed)
        assert episode.success and episode.ending == "done"
        assert all(turn.error is None and len(turn.code.splitlines()) < 15 for turn in episode.turns)


@pytest.mark.parametrize(
    "options", [{"tier": "S4"}, {"pixels": "vu1000"}, {"renderer": "raycast"}, {"image_size": 256}], ids=str
)
def test_it_solves_restack_under_other_options(make, options):
    env = make("capbench/restack", images=True, **options)
    assert play(env, Expert(env), 1).success


class Restricted:
    """Stands for `target`, and lets only the dotted paths in `allowed` be read. It lists any other in `refused`."""

    def __init__(self, target, allowed, refused, path=""):
        self._target, self._allowed, self._refused, self._path = target, allowed, refused, path

    def __getattr__(self, name):
        path = self._path + name
        if path in self._allowed:
            return getattr(self._target, name)
        if any(each.startswith(f"{path}.") for each in self._allowed):
            return Restricted(getattr(self._target, name), self._allowed, self._refused, f"{path}.")
        self._refused.append(path)
        raise AssertionError(f"The expert read env.{path}")

    def values(self):
        return [Restricted(each, self._allowed, self._refused, self._path) for each in self._target.values()]


def test_in_text_mode_it_never_reads_true_state(make):
    env = make("capbench/restack")
    # The goal is the instruction's meaning, and the prompt states the rig and the options.
    allowed = {"options", "turn", "world.goal", "world.task", "world.scene.rig"}
    # These are read only to decline a task at once.
    allowed |= {"world.scene.placements.hidden", "world.scene.placements.thing.color"}
    refused = []
    assert play(env, Expert(Restricted(env, allowed, refused)), 0).success
    assert refused == []


class Sabotaged(Expert):
    """Spoils the first turn that contains `old`."""

    def __init__(self, env, old, new):
        super().__init__(env)
        self.old, self.new = old, new

    def act(self, text, images):
        action = super().act(text, images)
        if self.old and self.old in action.code:
            action, self.old = Action(action.code.replace(self.old, self.new)), None
        return action


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("move_planned(grasp.position,", "move_planned(grasp.position + [0, 0, 0.08],"),
        ("print(close_gripper())", "print(close_gripper()); move_by([0, 0, 0.05]); open_gripper(); close_gripper()"),
        ("move_planned(place.position,", "move_planned(place.position + [0, 0.07, 0],"),
        ("move_planned(place.position,", "move_planned(place.position + [0.7, 0, 0],"),
        ("options = grasps", "1 / 0; options = grasps"),
    ],
    ids=["missed grasp", "dropped", "misplaced", "unreachable", "exception"],
)
def test_it_notices_a_failed_step_and_tries_again(make, mode, old, new):
    env = make(**MODES[mode])
    clean = play(env, Expert(env), 2)
    episode = play(env, Sabotaged(env, old, new), 2)
    assert episode.success and len(episode.turns) > len(clean.turns)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_it_plans_a_new_task_from_its_goal_alone(make, mode):
    def build(scene, rng):
        red, blue, green = (
            scene.add(Cube(f"{c} cube", size, c)) for c, size in (("red", 0.035), ("blue", 0.04), ("green", 0.05))
        )
        scene.add(Cube("in the way", 0.03, "yellow"), on=green)
        return On(red, blue) & On(blue, green)

    env = make(task_of(build), **MODES[mode])
    for seed in range(3):
        assert play(env, Expert(env), seed).success
        assert env.privileged_state()["red cube"].position[2] == pytest.approx(0.1075, abs=0.001)


def test_it_gives_up_on_what_it_cannot_grasp(make):
    env = make(
        task_of(lambda scene, rng: On(scene.add(Cube("big", 0.12, "red")), scene.add(Cube("small", 0.04, "blue"))))
    )
    episode = play(env, Expert(env), 0)
    assert episode.success is False and episode.ending == "done"


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["UR5e", "widowx250", "SO-101"])
@pytest.mark.parametrize("task", ["capbench/lift", "capbench/stack"])
def test_the_same_expert_and_tasks_work_on_every_arm(make, task, arm):
    env = make(task, images=True, arm=arm)
    assert all(play(env, Expert(env), seed).success for seed in range(3))


def test_it_shares_a_support_and_starts_a_stage_with_its_hand_full(make):
    def build(scene, rng):
        plate = scene.add(Plate("plate"), at=(0.5, 0.15))
        red, blue = (scene.add(Cube(f"{color} cube", 0.035, color), gap=0.04) for color in ("red", "blue"))
        return InOrder(Lifted(red, 0.2), On(red, plate) & On(blue, plate))

    env = make(task_of(build), images=True)
    episode = play(env, Expert(env), 0)
    assert episode.success and not any(turn.error for turn in episode.turns)


def test_it_shuts_a_door_and_turns_a_knob_back(make):
    def build(scene, rng):
        door = scene.add(Door("cupboard"), at=(0.42, 0.16), opening=0.8)
        return Closed(door) & Closed(scene.add(Knob("knob"), at=(0.5, -0.2), opening=1.0))

    env = make(task_of(build), images=True)
    assert play(env, Expert(env), 0).success


def test_a_task_can_bring_a_solution_or_turns_of_its_own(make):
    class HandIsLow(Predicate):
        def holds(self, state):
            return state.hands[0].pose.position[2] < 0.2

    solved = task_of(lambda scene, rng: HandIsLow())
    solved.solution = "move_by([0, 0, -0.15])"
    guided = task_of(lambda scene, rng: HandIsLow())
    type(guided).expert_turn = lambda self, state: None if HandIsLow().holds(state) else "move_by([0, 0, -0.05])"
    episodes = [play(env := make(task, images=True), Expert(env), 0) for task in (solved, guided)]
    assert [(episode.success, len(episode.turns)) for episode in episodes] == [(True, 1), (True, 4)]


def test_with_no_images_it_declines_what_needs_pointing(make):
    env = make("tabletop/open-drawer")
    with pytest.raises(TaskError, match="needs images"):
        play(env, Expert(env), 0)


def test_in_text_mode_it_declines_two_objects_of_one_colour(make):
    def build(scene, rng):
        return On(scene.add(Cube("small cube", 0.03, "red")), scene.add(Cube("large cube", 0.05, "red"), gap=0.05))

    env = make(task_of(build))
    with pytest.raises(TaskError, match='cannot tell "small cube" from another red object'):
        Expert(env).reset(env.prompt)
    assert play(env, Expert(env, text_mode=False), 0).success


def test_it_says_when_a_goal_is_beyond_it(make):
    class Odd(Predicate):
        def holds(self, state):
            return bool(np.isnan(state.time))

    env = make(task_of(lambda scene, rng: Odd()))
    with pytest.raises(TaskError, match="cannot plan for Odd"):
        play(env, Expert(env), 0)
