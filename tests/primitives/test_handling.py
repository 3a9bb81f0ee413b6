"""Grasps, placements and openings, tried on real physics."""

import numpy as np
import pytest

from capgym.robots import box, cylinder
from capgym.tasks import Bin, Bowl, Box, Cube, Cylinder, In, On, Plate, Thing
from tests.primitives.test_seen_scene import ROUGH
from tests.support import play_turn, task_of, value

RED = (0.8, 0.1, 0.1)
GRAY = (0.5, 0.5, 0.5)
FIND = "things = {o.color: o for o in reversed(find_objects())}"
TAKE = """
open_gripper(grasp.opening)
assert move_planned(grasp.position, grasp.quaternion) and close_gripper()
"""
PUT = """
move_by([0, 0, 0.03])
place = placements({})[0]
assert move_planned(place.position, place.quaternion)
move_until_contact([0, 0, -1], distance=0.025)
open_gripper(place.opening)
assert home(planned=True)
wait(1)
"""


def bottle():
    shapes = [cylinder((0, 0, -0.08), (0, 0, 0.02), 0.045, RED), cylinder((0, 0, 0.02), (0, 0, 0.08), 0.0075, RED)]
    return Thing("bottle", (0.09, 0.09, 0.16), "red", shapes, mass=0.15)


def rail():
    """A bar along x, with free space under it, between two posts."""
    posts = [box((side * 0.09, 0, 0), (0.02, 0.02, 0.2), GRAY) for side in (-1, 1)]
    return Thing("rail", (0.2, 0.02, 0.2), "gray", [*posts, box((0, 0, 0.09), (0.2, 0.016, 0.016), RED)], fixed=True)


def shelf():
    """A cavity 0.2 wide, 0.12 high and 0.14 deep, which opens towards +x. Its floor is 0.06 up."""
    shapes = [box((0, 0, -0.065), (0.15, 0.22, 0.06), GRAY), box((0, 0, 0.09), (0.15, 0.22, 0.01), GRAY)]
    shapes += [box((0, side * 0.105, 0.025), (0.15, 0.01, 0.12), GRAY) for side in (-1, 1)]
    shapes.append(box((-0.07, 0, 0.025), (0.01, 0.2, 0.12), GRAY))
    return Thing("shelf", (0.15, 0.22, 0.19), "gray", shapes, fixed=True)


def alone(thing, at=(0.5, 0), yaw=0):
    return task_of(lambda scene, rng: scene.add(thing, at=at, yaw=yaw))


@pytest.mark.parametrize(
    ("thing", "width"),
    [(bottle(), 0.015), (Box("tile", (0.04, 0.06, 0.01), "red"), 0.04), (Bowl("bowl", color="red"), None)],
    ids=["neck", "tile", "rim"],
)
def test_the_best_grasp_lifts_it_and_its_width_is_true(make, thing, width):
    env = make(alone(thing))
    play_turn(env, f"{FIND}\ngrasp = grasps(things['red'])[0]{TAKE}move_by([0, 0, 0.15])")
    assert env.privileged_state()[thing].bottom > 0.05
    if width:
        assert value(env, "grasp.width") == pytest.approx(width, abs=0.003)


@pytest.mark.parametrize("approach", [[0, 0, -1], [0, 1, -0.5], "'any'"], ids=str)
def test_a_bar_that_stands_free_is_grasped(make, approach):
    env = make(alone(rail(), at=(0.55, 0.1)))
    play_turn(env, f"grasp = grasps([0.55, 0.1, 0.198], {approach})[0]{TAKE}")
    assert hand_is_near(env, (0.55, 0.1, 0.19)) and env.privileged_state()["rail"].held_by
    assert value(env, "grasp.width") == pytest.approx(0.018, abs=0.006)


def hand_is_near(env, point):
    return np.linalg.norm(env.privileged_state().hands[0].pose.position - point) < 0.03


@pytest.mark.parametrize("options", [{}, ROUGH], ids=["clean", "rough"])
@pytest.mark.parametrize(
    ("support", "goal"),
    [(Plate("plate", color="blue"), On), (Cube("base", 0.05, "blue"), On), (Bin("bin", color="blue"), In)],
    ids=["plate", "cube", "bin"],
)
def test_a_placement_sets_it_on_or_in_an_object(make, support, goal, options):
    def build(scene, rng):
        return goal(scene.add(Cube("cube", 0.035, "red"), at=(0.5, -0.15)), scene.add(support, at=(0.5, 0.15)))

    env = make(task_of(build), **options)
    play_turn(
        env, f"{FIND}\ngrasp = grasps(things['red'], target=things['blue'])[0]{TAKE}" + PUT.format("things['blue']")
    )
    assert env.step("done()")[4]["success"]


def test_a_placement_keeps_off_what_already_stands_at_the_spot(make):
    def build(scene, rng):
        scene.add(Cube("cube", 0.035, "red"), at=(0.5, -0.15))
        scene.add(Cylinder("can", 0.03, 0.06, "blue"), at=(0.5, 0.15))

    env = make(task_of(build))
    play_turn(env, f"{FIND}\ngrasp = grasps(things['red'])[0]{TAKE}" + PUT.format("[0.5, 0.15, 0]"))
    state = env.privileged_state()
    assert state["cube"].touching == {"table"} and state["cube"].pose.distance(state["can"].pose) < 0.1
    assert state["can"].position[:2] == pytest.approx([0.5, 0.15], abs=0.001)


def test_a_book_is_turned_to_fit_a_slot(make):
    def build(scene, rng):
        book = scene.add(Box("book", (0.1, 0.02, 0.1), "red"), at=(0.5, -0.15), yaw=0.9)
        return In(book, scene.add(Bin("slot", (0.13, 0.05, 0.05), "blue"), at=(0.5, 0.15), yaw=0))

    env = make(task_of(build))
    play_turn(env, f"{FIND}\ngrasp = grasps(things['red'])[0]{TAKE}" + PUT.format("things['blue']"))
    book = env.privileged_state()["book"]
    assert book.bottom < 0.01 and abs(book.pose.rotation[0, 0]) > 0.98


def test_a_tall_thing_can_be_laid_down(make):
    env = make(alone(Box("post", (0.03, 0.03, 0.14), "red"), at=(0.55, -0.15)))
    aim = "[0.55, 0.15, 0], lying=True"
    play_turn(env, f"{FIND}\ngrasp = grasps(things['red'], 'any', target={aim})[0]{TAKE}" + PUT.format(aim))
    assert env.privileged_state()["post"].position == pytest.approx([0.55, 0.15, 0.015], abs=0.015)


def cavity_scene(scene, rng):
    scene.add(shelf(), at=(0.55, 0.33), yaw=-np.pi / 2)
    scene.add(Box("post", (0.035, 0.035, 0.08), "red"), at=(0.55, -0.1), yaw=0)


LOOK_IN = "assert move_planned([0.55, 0, 0.2], gripper_towards([0, 1, -0.5])); cloud = point_cloud(camera='wrist')\n"


def test_a_grasp_for_a_cavity_comes_from_the_side_and_gets_in(make):
    env = make(task_of(cavity_scene))
    play_turn(env, f"{FIND}\n{LOOK_IN}spot = [0.55, 0.3, 0.06]")
    assert "does it fit at the target" in play_turn(env, "assert not grasps(things['red'], target=spot)")
    play_turn(env, f"grasp = grasps(things['red'], 'any', target=spot)[0]{TAKE}" + PUT.format("spot"))
    post = env.privileged_state()["post"]
    assert post.position == pytest.approx([0.55, 0.3, 0.1], abs=0.025) and post.touching == {"shelf"}


def test_the_mouth_of_a_cavity_is_measured(make):
    env = make(task_of(cavity_scene))
    play_turn(env, f"{LOOK_IN}mouth = find_opening(cloud[(cloud[:, 1] > 0.2) & (cloud[:, 2] > 0.01)])")
    assert value(env, "mouth.direction") == pytest.approx([0, 1, 0], abs=0.03)
    assert value(env, "[*mouth.position, *mouth.size, mouth.depth]") == pytest.approx(
        [0.55, 0.255, 0.12, 0.2, 0.12, 0.14], abs=0.012
    )


def test_a_bin_has_a_mouth_and_a_block_has_none(make):
    def build(scene, rng):
        scene.add(Bin("bin", (0.14, 0.1, 0.05), "blue"), at=(0.5, 0.15), yaw=0.4)
        scene.add(Cube("cube", 0.07, "red"), at=(0.5, -0.15))

    env = make(task_of(build))
    play_turn(env, f"{FIND}\nmouth = find_opening(things['blue'])")
    assert value(env, "[*mouth.position, *mouth.size, mouth.direction[2]]") == pytest.approx(
        [0.5, 0.15, 0.05, 0.13, 0.09, -1], abs=0.008
    )
    assert value(env, "find_opening(things['red'])") is None


def test_with_no_place_or_nothing_held_placements_says_why(make):
    env = make(alone(Cube("cube", 0.04, "red")))
    assert "holds nothing" in env.step("placements([0.5, 0.2, 0])")[0]["text"]
    play_turn(env, f"{FIND}\ngrasp = grasps(things['red'])[0]{TAKE}")
    text = play_turn(env, "placements([1.05, 0.5, 0])")
    assert "out of reach" in text and text.endswith("[]\n")


@pytest.mark.parametrize(
    "points", ["[[1e6, 0, 0], [-1e6, 0, 0]]", "np.random.rand(100_000, 3) * 2.9", "np.zeros((20, 3))", "[0, 0, -5]"]
)
def test_points_that_are_no_object_make_no_fault(env, points):
    for call in (f"grasps({points}, [1, 0, 0])", f"grasps({points}, target=find_objects()[0])"):
        assert value(env, f"len({call})") <= 5 * ("rand" in points)


def test_a_spot_that_has_since_been_taken_offers_the_room_round_it(make):
    def build(scene, rng):
        scene.add(Cube("first", 0.035, "red"), at=(0.45, -0.2))
        scene.add(Cube("second", 0.035, "blue"), at=(0.45, 0.2))

    env = make(task_of(build))
    play_turn(env, FIND)
    for color in ("red", "blue"):
        play_turn(env, f"grasp = grasps(things['{color}'])[0]{TAKE}{PUT.format([0.55, 0, 0])}")
    first, second = (env.privileged_state()[name].position for name in ("first", "second"))
    assert first == pytest.approx([0.55, 0, 0.0175], abs=0.003)
    assert 0.035 < np.linalg.norm(second - first) < 0.1 and second[2] < 0.02


def test_a_cube_in_a_small_picture_is_pinched_by_its_faces(make):
    env = make(task_of(lambda scene, rng: scene.add(Cube("cube", 0.04, "red"))), image_size=128)
    squareness = []
    for seed in range(10):
        env.reset(seed=seed)
        closing = value(env, "quaternion_to_matrix(grasps(find_objects()[0])[0].quaternion)[:, 1]")
        squareness.append(abs(closing @ env.privileged_state()["cube"].pose.rotation).max())
    assert np.arccos(np.clip(squareness, 0, 1)).mean() < np.radians(6)


def test_a_spot_chooses_one_of_several_mouths(make):
    def build(scene, rng):
        scene.add(Bin("large", (0.14, 0.12, 0.05), "blue"), at=(0.5, 0.1), yaw=0)
        scene.add(Bin("small", (0.09, 0.07, 0.05), "green"), at=(0.5, -0.05), yaw=0)

    env = make(task_of(build))
    measures = value(env, "[[*(m := find_opening([0.5, y, 0.005])).position, *m.size] for y in (0.1, -0.05)]")
    assert measures[0] == pytest.approx([0.5, 0.1, 0.05, 0.13, 0.11], abs=0.008)
    assert measures[1] == pytest.approx([0.5, -0.05, 0.05, 0.08, 0.06], abs=0.008)
    assert value(env, "[find_opening(spot) for spot in ([0.35, -0.2, 0], [0, 0, 3])]") == [None, None]
