"""Apart from pixels, every number in the expert's code comes from one small set, whatever the scene."""

import ast

import pytest

from capgym.expert import Expert
from capgym.runs import play
from capgym.tasks.catalogue import BUILT_IN

POINTING = ("object_at", "segment", "deproject")
NUMBERS = {
    *(0, 1, 2, 3, 4),
    *(0.001, 0.002, 0.004, 0.005, 0.01, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.08),
    *(0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6),
    # These are forces in newtons, and the three constants of the spiral in which a peg is tapped.
    *(5, 10, 60, 70),
    *(150, 0.00037, 2.4),
}


def numbers_in(code):
    """The numbers that are not the two literal coordinates of a pointing call. Those must be literal."""
    tree = ast.parse(code)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") in POINTING]
    pixels = [argument for call in calls for argument in call.args[:2]]
    assert all(isinstance(pixel, ast.Constant) and isinstance(pixel.value, int) for pixel in pixels), code
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in pixels]
    return {node.value for node in constants if type(node.value) in (int, float)}


def assert_has_no_secrets(turns):
    for turn in turns:
        assert numbers_in(turn.code) <= NUMBERS, turn.code
        # Choosing among the results of `grasps` or `placements` would be a secret too.
        indices = [node.slice for node in ast.walk(ast.parse(turn.code)) if _indexes_choices(node)]
        assert {ast.unparse(index) for index in indices} <= {"0", "-1", ":1"}, turn.code


def _indexes_choices(node):
    return isinstance(node, ast.Subscript) and ast.unparse(node.value).startswith(("grasps(", "placements(", "options"))


def test_the_check_finds_an_offset_from_true_state():
    assert numbers_in("move_to(deproject(140, 312) + [-0.005, 0, 0.035], gripper_down(1.1))") - NUMBERS == {0.035, 1.1}


@pytest.mark.slow
@pytest.mark.parametrize("task", BUILT_IN)
def test_in_our_own_tasks(make, task):
    env = make(task)
    episode = play(env, Expert(env, text_mode=False), 700)
    assert_has_no_secrets(episode.turns)
