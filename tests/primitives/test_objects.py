"""What `find_objects` says of things that are not plain cubes on a clean table."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from capgym.primitives.vision.colors import color_word
from capgym.primitives.vision.segmentation import RobotBody, segment_frame
from capgym.robots import FixedCamera, Rig, Workspace, box, cylinder
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.pose import Pose
from capgym.robots.sim.depth_noise import add_depth_noise
from capgym.tasks import COLORS, Bin, Bowl, Box, Cube, Cylinder, Plate, Sphere, Thing
from tests.primitives.things import bottle, mug, shelf, standing
from tests.support import PICK_RED, ROOT, one_cube, play_turn, task_of, value

NOISES = pytest.mark.parametrize("noise", [0, 1])
SO101 = str(ROOT / "examples/robots/so101.toml")
THREE_CAMERAS = Rig(
    cameras=(
        FixedCamera("front", (1.1, 0.0, 0.68), (0.46, 0.0, 0.08)),
        FixedCamera("side", (0.5, 0.8, 0.6), (0.5, 0.0, 0.05)),
    )
)


def listed(env, names, call="find_objects()"):
    return value(env, f"[{{name: getattr(o, name) for name in {names.split()}}} for o in {call}]")


@NOISES
@pytest.mark.parametrize("yaw", [0.4, 1.6, 2.4, -1.2])
def test_a_mug_is_one_object_on_its_own_axis_with_a_handle_and_a_rim(make, yaw, noise):
    env = make(standing(mug("red"), yaw=yaw), depth_noise=noise)
    (found,) = listed(env, "color position radius")
    assert found["color"] == "red" and found["radius"] == pytest.approx(0.04, abs=0.004)
    assert found["position"] == pytest.approx([0.5, 0, 0.045], abs=0.004)
    parts = value(env, "{name: part.position for name, part in find_objects()[0].parts.items()}")
    assert set(parts) == {"handle", "rim"}
    assert parts["handle"][:2] == pytest.approx([0.5 + 0.058 * math.cos(yaw), 0.058 * math.sin(yaw)], abs=0.012)
    assert parts["rim"][2] == pytest.approx(0.087, abs=0.005)


@NOISES
def test_a_bottle_and_its_cap_of_another_colour_are_one_object(make, noise):
    env = make(standing(bottle("green", "white")), depth_noise=noise)
    (found,) = listed(env, "color size")
    assert found["color"] == "green" and found["size"] == pytest.approx([0.06, 0.06, 0.16], abs=0.007)
    assert value(env, "find_objects()[0].parts['cap'].position") == pytest.approx([0.5, 0, 0.15], abs=0.008)


@pytest.mark.parametrize(
    ("task", "parts"), [("two-arm-lift", ["handle", "handle2", "rim"]), ("handover", ["handle"])], ids=["pot", "hammer"]
)
def test_handles_of_other_colours_are_parts(make, task, parts):
    env = make(f"capbench/{task}")
    for seed in range(4):
        env.reset(seed=seed)
        assert value(env, "[sorted(o.parts) for o in find_objects()]") == [parts]


@NOISES
@pytest.mark.parametrize("contents", [Cube("cube", 0.03, "red"), Sphere("ball", 0.02, "red")], ids=["cube", "ball"])
@pytest.mark.parametrize("container", [Bowl("bowl"), Bin("bin"), Plate("plate")], ids=["bowl", "bin", "plate"])
def test_what_lies_in_a_container_is_no_part_of_it(make, container, contents, noise):
    place = "on" if container.name == "plate" else "inside"
    task = task_of(lambda scene, rng: scene.add(contents, **{place: scene.add(container)}))
    env = make(task, depth_noise=noise)
    for seed in range(3):
        env.reset(seed=seed)
        assert sorted(each["color"] for each in listed(env, "color")) == sorted([container.color, "red"])


def test_a_plate_at_the_pictures_edge_says_so_and_keeps_its_axis(make):
    def build(scene, rng):
        scene.add(Plate("plate"), at=(0.6, 0.35))
        scene.add(Box("box", (0.05, 0.14, 0.04), "blue"), at=(0.6, -0.35), yaw=0)
        scene.add(Cube("cube", 0.04, "red"), at=(0.5, 0))

    cut_box, cube, plate = listed(make(task_of(build)), "position cut_off uncertainty radius")
    assert (cut_box["cut_off"], cube["cut_off"], plate["cut_off"]) == (True, False, True)
    assert plate["position"][:2] == pytest.approx([0.6, 0.35], abs=0.002) and cube["radius"] is None
    assert 0.01 < math.dist(cut_box["position"][:2], (0.6, -0.35)) < cut_box["uncertainty"]
    assert cube["uncertainty"] < 0.003


@NOISES
def test_a_box_behind_a_post_is_listed_once_and_says_that_it_is_hidden(make, noise):
    def build(scene, rng):
        scene.add(Box("behind", (0.06, 0.2, 0.04), "blue"), at=(0.45, 0), yaw=0)
        scene.add(Box("post", (0.04, 0.04, 0.25), "yellow"), at=(0.58, 0), yaw=0)

    env = make(task_of(build), depth_noise=noise)
    found = {each["color"]: each for each in listed(env, "color hidden size")}
    assert value(env, "len(find_objects())") == 2 and found["blue"]["hidden"] and not found["yellow"]["hidden"]
    assert found["blue"]["size"] == pytest.approx([0.06, 0.2, 0.04], abs=0.005)


def test_an_object_prints_only_what_is_unusual(make):
    assert play_turn(make(one_cube()), "print(find_objects()[0])").rstrip().endswith("camera='front')")
    text = play_turn(make(standing(mug("red"), yaw=1.5)), "print(find_objects()[0])")
    assert "radius=0.04" in text and "parts=['handle', 'rim']" in text and len(text) < 220


@NOISES
def test_things_on_a_shelf_stand_on_its_boards_which_are_supports(make, noise):
    def build(scene, rng):
        scene.add(shelf(), at=(0.55, 0.1), yaw=0)
        for color, at, height in (("red", (0.6, 0.05), 0.06), ("green", (0.52, 0.15), 0.22)):
            scene.add(Cube(color, 0.04, color), at=(0.3, -0.3 + height), yaw=0)
            scene.placements[color] = replace(scene.placements[color], position=np.array([*at, height + 0.02]))

    env = make(task_of(build), depth_noise=noise)
    found = {each["color"]: each for each in listed(env, "color position size")}
    for color in ("red", "green"):
        assert found[color]["position"] == pytest.approx(env.privileged_state()[color].position, abs=0.004)
    assert value(env, "[s.position[2] for s in find_supports()]")[-3:] == pytest.approx([0, 0.06, 0.22], abs=0.004)


def test_a_supports_box_is_square_to_its_edges(make):
    env = make(task_of(lambda scene, rng: scene.add(Box("top", (0.2, 0.12, 0.05), "blue"), at=(0.55, 0), yaw=1.2)))
    table, top = value(env, "[(*s.position, *s.size, s.yaw) for s in find_supports()][-2:]")
    assert top == pytest.approx([0.55, 0, 0.05, 0.12, 0.2, 1.2 - math.pi / 2], abs=0.015)
    assert (table[1], table[5]) == pytest.approx((0, 0), abs=0.02)


def drawn_boxes(boxes, pose, intrinsics):
    """A frame of boxes that are square to the axes, each given as (low, high, colour), and which each pixel shows."""
    v, u = np.indices((intrinsics.height, intrinsics.width))
    rays = intrinsics.rays(u, v) @ pose.rotation.T + 1e-12
    depths = []
    for low, high, _ in boxes:
        ends = np.stack([(np.array(corner) - pose.position) / rays for corner in (low, high)])
        enters, leaves = ends.min(axis=0).max(axis=-1), ends.max(axis=0).min(axis=-1)
        depths.append(np.where(enters < leaves, enters, np.inf))
    labels = np.argmin(depths, axis=0)
    depth = np.min(depths, axis=0).astype(np.float32)
    rgb = np.array([color for *_, color in boxes], np.uint8)[labels]
    return Frame(rgb, np.where(np.isfinite(depth), depth, np.nan), intrinsics, pose), labels


TABLE = ((-0.2, -0.6, -0.03), (0.9, 0.2, 0), (190, 160, 130))
FLOOR = ((-3, -3, -0.6), (3, 3, -0.5), (110, 110, 110))
LENS = Intrinsics.from_field_of_view(640, 480, 0.85)


def test_what_stands_on_the_floor_is_found_if_the_workspace_reaches_down_there():
    leg = ((0.82, 0.12, -0.5), (0.87, 0.17, -0.03), TABLE[2])
    boxes = [TABLE, FLOOR, leg, ((0.5, 0.5, -0.5), (0.6, 0.6, -0.4), (200, 30, 30))]
    boxes.append(((0.5, 0, 0), (0.55, 0.05, 0.05), (30, 30, 200)))
    frame, _ = drawn_boxes(boxes, Pose.looking_at((1.5, 0.6, 0.6), (0.5, 0.3, -0.2), (0, 0, 1)), LENS)
    deep = segment_frame(frame, Workspace((-0.4, -0.8, -0.55), (1.1, 0.9, 1)), RobotBody([]))
    assert {each.color: each.box.centre.tolist() for each in deep.objects} == {
        "blue": pytest.approx([0.525, 0.025, 0.025], abs=0.003),
        "red": pytest.approx([0.55, 0.55, -0.45], abs=0.003),
    }
    assert deep.level_surfaces()[0].height == pytest.approx(-0.5, abs=0.002)
    assert [each.color for each in segment_frame(frame, Workspace(), RobotBody([])).objects] == ["blue"]


@pytest.mark.parametrize("seed", range(4))
def test_printed_boxes_in_a_pile_on_a_warped_table_are_told_apart(seed):
    rng = np.random.default_rng(seed)
    corners = [((0.4, -0.35, 0), (0.6, -0.1, 0.05)), ((0.43, -0.3, 0.05), (0.54, -0.17, 0.09))]
    corners += [((0.42, -0.1, 0), (0.48, 0.04, 0.2)), ((0.48, -0.06, 0), (0.55, 0.01, 0.07))]
    pose = Pose.looking_at((1.05, rng.uniform(-0.4, 0.1), 0.55), (0.5, -0.15, 0), (0, 0, 1))
    frame, labels = drawn_boxes([TABLE, FLOOR, *((low, high, (0, 0, 0)) for low, high in corners)], pose, LENS)
    printing = cv2.resize(rng.integers(0, 255, (60, 80, 3), np.uint8), (640, 480), interpolation=cv2.INTER_NEAREST)
    # The colours lie two pixels beside the depths, and the table sags by 4 mm.
    rgb = np.roll(np.where(labels[..., None] > 1, printing, frame.rgb), 2, axis=1)
    sag = 0.004 * np.sin(np.linspace(0, np.pi, 640, dtype=np.float32))
    depth = add_depth_noise(frame.depth + sag, LENS.fx, 1.5, rng)

    objects = segment_frame(Frame(rgb, depth, LENS, pose), Workspace(), RobotBody([])).objects
    owners = [np.bincount(labels[each.region.v, each.region.u], minlength=6) for each in objects]
    assert sorted(counts.argmax() for counts in owners) == [2, 3, 4, 5]
    for counts in owners:
        assert counts.max() > 0.85 * max(counts.sum(), np.isfinite(depth[labels == counts.argmax()]).sum())


@pytest.mark.parametrize("kind", ["nothing", "noise", "wall", "tiny"])
def test_a_picture_with_no_table_in_it_is_no_fault(kind):
    rng = np.random.default_rng(0)
    lens = Intrinsics.from_field_of_view(*((32, 32) if kind == "tiny" else (320, 240)), 0.85)
    shape = (lens.height, lens.width)
    depth = {"nothing": np.full(shape, np.nan), "wall": rng.normal(0.3, 0.001, shape)}.get(kind)
    depth = rng.uniform(0.2, 1.0, shape) if depth is None else depth
    pose = Pose.looking_at((1.1, 0, 0.7), (0.4, 0, 0.1), (0, 0, 1))
    frame = Frame(rng.integers(0, 255, (*shape, 3), np.uint8), depth.astype(np.float32), lens, pose)
    segmentation = segment_frame(frame, Workspace(), RobotBody([]))
    assert len(segmentation.objects) <= (0 if kind == "nothing" else 3) and segmentation.level_surfaces() == []


@pytest.mark.parametrize(
    ("word", "shares"),
    [
        ("red", {(170, 35, 45): 35, (225, 225, 220): 65}),
        ("white", {(235, 235, 230): 90, (30, 60, 200): 10}),
        ("white", {(205, 225, 245): 100}),
        ("red", {(150, 20, 55): 100}),
        ("brown", {(195, 160, 115): 100}),
        ("green", {(110, 115, 35): 100}),
        ("black", {(25, 25, 28): 75, (240, 240, 240): 25}),
        ("yellow", {(235, 205, 40): 55, (200, 30, 30): 25, (20, 40, 160): 20}),
    ],
)
def test_a_colour_word_is_the_one_that_a_person_would_use(word, shares):
    assert color_word(np.repeat(np.array(list(shares), np.uint8), list(shares.values()), axis=0)) == word


@pytest.mark.parametrize("error", [0, 1])
def test_several_cameras_give_one_list_and_each_pixel_is_in_its_own_camera(make, error):
    def build(scene, rng):
        scene.add(Box("wall", (0.03, 0.14, 0.25), "gray"), at=(0.62, 0.1), yaw=0)
        scene.add(Cube("hidden", 0.04, "red"), at=(0.5, 0.12))
        scene.add(Cube("contents", 0.03, "blue"), inside=scene.add(Bin("bin", color="blue"), at=(0.5, -0.15)))

    env = make(task_of(build, THREE_CAMERAS), calibration_error=error, depth_noise=error)
    assert sorted(each["color"] for each in listed(env, "color")) == ["blue", "blue", "gray"]
    found = listed(env, "color position camera pixel", "find_objects(['front', 'side', 'wrist', 'Front'])")
    assert sorted(each["color"] for each in found) == ["blue", "blue", "gray", "red"]
    for true in env.privileged_state().things.values():
        assert min(math.dist(each["position"], true.position) for each in found) < 0.006
    for each in found:
        assert value(env, f"object_at(*{each['pixel']}, {each['camera']!r}).color") == each["color"]
    assert next(each["camera"] for each in found if each["color"] == "red") != "front"


@pytest.mark.parametrize("error", [0, 1, 2])
@pytest.mark.parametrize("height", [0, 0.01, 0.15])
def test_neither_the_robot_nor_what_it_holds_is_listed_whatever_the_calibration(make, height, error):
    env = make(calibration_error=error, depth_noise=min(error, 1))
    for seed in range(2):
        env.reset(seed=seed)
        play_turn(env, PICK_RED + f"move_by([0, 0, {height}])")
        assert {each["color"] for each in listed(env, "color", "find_objects(['front', 'wrist'])")} <= {"green"}


def test_a_cube_on_a_tower_is_listed_between_open_fingers(make):
    env = make(task_of(lambda scene, rng: scene.add(Cube("a", 0.04, "red"), on=scene.add(Cube("b", 0.05, "green")))))
    play_turn(env, "g = grasps(locate('red cube').points)[0]; move_to(g.position + [0, 0, 0.1], g.quaternion)")
    play_turn(env, "move_to(g.position)")
    assert "red" in {each["color"] for each in listed(env, "color", "find_objects(['front', 'wrist'])")}


@pytest.mark.parametrize(
    "thing",
    [
        Cube("cube", 0.04, "red"),
        Box("box", (0.07, 0.03, 0.02), "white"),
        Box("tower", (0.025, 0.025, 0.07), "black"),
        Cylinder("can", 0.02, 0.06, "blue"),
        Sphere("ball", 0.02, "green"),
        Bowl("bowl", 0.05, 0.035, "blue"),
        Thing("odd", (0.06, 0.06, 0.04), "purple", [
            box((0, 0, -0.015), (0.06, 0.06, 0.01), COLORS["purple"]),
            cylinder((0, 0, -0.01), (0, 0, 0.02), 0.008, COLORS["purple"]),
        ]),
    ],
    ids=lambda thing: thing.name,
)  # fmt: skip
def test_a_camera_with_no_depth_finds_an_object_to_within_the_uncertainty_that_it_gives(make, thing):
    env = make(task_of(lambda scene, rng: scene.add(thing)), arm=SO101)
    for seed in range(3):
        env.reset(seed=seed)
        (found,) = listed(env, "color position uncertainty")
        error = math.dist(found["position"], env.privileged_state()[thing.name].position)
        assert found["color"] == thing.color and error < found["uncertainty"]
        assert thing.name == "odd" or (error < 0.008 and found["uncertainty"] < 0.05)


def test_a_camera_with_no_depth_admits_that_a_stacked_cube_may_be_elsewhere(make):
    env = make("capbench/restack", arm=SO101)
    found = {each["color"]: each for each in listed(env, "color position uncertainty hidden")}
    for true in env.privileged_state().things.values():
        seen = found[true.thing.color]
        assert seen["hidden"] and math.dist(seen["position"], true.position) < seen["uncertainty"]


@pytest.mark.parametrize(
    ("task", "program", "level"),
    [("stack", "stack.py", "low"), ("stack", "capbench/stack.py", "high"), ("lift", "capbench/lift.py", "high")],
)
def test_the_shipped_so101_file_runs_the_example_programs(make, task, program, level):
    env = make(f"capbench/{task}", arm=SO101, level=level)
    info = env.step((ROOT / "examples/programs" / program).read_text())[4]
    assert info["error"] is None and info["success"]
