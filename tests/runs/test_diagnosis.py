import pytest

from capgym.runs import play
from capgym.tasks import Cube, Predicate
from tests.support import PICK_RED, Scripted, one_cube, task_of

CARRY = f"{PICK_RED}move_by([0, 0, 0.1])"
MISS = PICK_RED.replace("move_to(grasp.position)", "move_to(grasp.position + [0, 0, 0.045])")
BESIDE = "move_to([0.5, 0.3, 0.1]); move_until_contact([0, 0, -1]); open_gripper(); move_by([0, 0, 0.1])"


@pytest.mark.parametrize(
    ("turns", "cause", "turn"),
    [
        (["look()", "1 / 0", "look()"], "code_error", 2),
        (["find_objects()[5]"], "code_error", 1),
        (["close_gripper()", "1 / 0"], "code_error", 2),
        (["1 / 0", MISS], "grasp", 2),
        (["deproject('a', 1)"], "code_error", 1),
        (["next(o for o in find_objects() if o.color == 'blue')"], "perception", 1),
        (["object_at(5, 500)"], "perception", 1),
        (["move_to([0.5, 0.3, 0.02]); close_gripper()"], "perception", 1),
        ([PICK_RED.replace('"red"', '"green"')], "perception", 1),
        (["move_to([1.05, 0, 0.1])"], "reach", 1),
        (["move_by([0, 0.2, -0.4])"], "reach", 1),
        ([MISS, "1 / 0"], "grasp", 1),
        ([CARRY, BESIDE], "placement", 2),
        (["1 / 0", MISS, "open_gripper(); home()", CARRY, BESIDE], "placement", 5),
        ([CARRY], "placement", 1),
        (["while True: robot_state()"], "limit", 1),
        (["look()"] * 6, "limit", 6),
        (["move_by([0, 0.1, 0]); home()"], "reach", 1),
        (["done()"], "other", 1),
    ],
)
def test_a_failure_begins_at_the_first_mishap_that_was_not_made_good(make, turns, cause, turn):
    failure = play(make(turns=6, calls=50), Scripted(*turns), 3).failure
    assert (failure.cause, failure.turn) == (cause, turn), failure.detail


def test_moving_only_another_object_is_not_doing_nothing(make):
    failure = play(make("capbench/restack", level="brief"), Scripted("see()", "put(0)", "done()"), 6000).failure
    assert failure.cause == "placement" and "moved the green cube" in failure.detail


def test_an_object_that_slips_out_is_a_drop(make):
    failure = play(make(one_cube(mass=3.0)), Scripted(PICK_RED, "close_gripper(5); move_by([0, 0, 0.1])"), 0).failure
    assert (failure.cause, failure.turn) == ("drop", 2) and "red cube left the hand during move_by" in failure.detail


def test_a_broken_rule_outweighs_what_follows(make):
    env = make("tabletop/press-in-order")
    spots = [placement.position[:2] for placement in env.world.scene.placements.values()]
    presses = [
        f"open_gripper(0.005); move_to([{x}, {y}, 0.1]); move_until_contact([0, 0, -1], force=10); home()"
        for x, y in spots
    ]
    failure = play(env, Scripted(presses[2], presses[0], presses[1]), 0).failure
    assert (failure.cause, failure.turn, failure.detail) == ("other", 1, "it broke one of the task's rules")


def test_a_users_predicate_is_about_its_thing_whichever_object_it_names_first(make):
    class Over(Predicate):
        def __init__(self, anchor, thing):
            self.anchor, self.thing = anchor, thing

        def holds(self, state):
            return False

    def build(scene, rng):
        anchor = scene.add(Cube("blue cube", 0.04, "blue"), at=(0.5, 0.2))
        return Over(anchor, scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0.0), yaw=0))

    assert play(make(task_of(build)), Scripted(CARRY), 0).failure.cause == "placement"
