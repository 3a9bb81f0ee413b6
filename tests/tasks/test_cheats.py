"""Ways to meet a goal without doing what the instruction says. Each is played through the env and the physics.

The programs read true state, so that a cheat fails only because of the rule. Each test also checks that its cheat
brought about the scene that it aimed for, and most have an honest twin that must win.
"""

import math

import numpy as np
import pytest

from capgym.errors import TaskError
from capgym.tasks import Bowl, Cube, In, Near, Sphere
from capgym.tasks.catalogue import BUILT_IN
from tests.support import ROOT, play_turn, task_of
from tests.tasks.staging import set_down

TOOLS = """
UP = np.array([0, 0, 1.0])

def true(word):
    return next(thing for name, thing in true_objects().items() if word in name)

def place_on(thing, offset):
    return thing.position + quaternion_to_matrix(thing.quaternion) @ offset

def yaw_of(thing, period=math.pi, near=0.0):
    x, y, _ = quaternion_to_matrix(thing.quaternion)[:, 0]
    return near + (math.atan2(y, x) - near + period / 2) % period - period / 2

def pinch(point, yaw, force=30, width=None, arm=0):
    open_gripper(width, arm=arm)
    move_to(point + 0.07 * UP, gripper_down(yaw), arm=arm)
    move_to(point, arm=arm)
    assert close_gripper(force, arm=arm).holding

def take(word, lift=0.08, period=math.pi / 2, **grip):
    thing = true(word)
    pinch(np.array([*thing.position[:2], max(thing.position[2], 0.012)]), yaw_of(thing, period), **grip)
    move_by(lift * UP)

def over(point):
    move_to([point[0], point[1], robot_state().position[2]])

def let_go(width=None, rise=0.07):
    move_until_contact(-UP, force=3)
    open_gripper(width)
    move_by(rise * UP)

def press(word):
    close_gripper()
    move_to(true(word).position + 0.05 * UP)
    move_until_contact(-UP, force=10)
    move_by(0.05 * UP)

def slide(distance, word="drawer", at=0.0):
    drawer = true(word)
    pinch(place_on(drawer, [0.118 + at, 0, 0.019]), yaw_of(drawer), width=0.04)
    move_to(place_on(drawer, [0.118 + at + distance, 0, 0.019]), speed=0.15)
    open_gripper(0.04)
    move_by(0.09 * UP)

def swing(word, handle, hinge, degrees):
    fixture = true(word)
    pinch(place_on(fixture, handle), yaw_of(fixture), width=0.04)
    move_arc(place_on(fixture, hinge), UP, math.radians(degrees), speed=0.15)
    open_gripper(0.04)
    move_by(0.07 * UP)

def turn(word, degrees):
    swing(word, [0, 0, 0.038], [0, 0, 0], degrees)
"""


@pytest.fixture
def play(make):
    """Plays a program as one turn, and gives whether it won and the true state. `names` are those of the things."""

    def play(task, code, seed=0):
        env = make(task, seed=seed, privileged=True)
        play_turn(env, f"{TOOLS}\nnames = list(true_objects())\n{code}")
        return env.step("done()")[4]["success"], env.privileged_state()

    return play


def things(state):
    return list(state.things.values())


def lowest(true):
    corners = np.concatenate([shape.corners for shape in true.thing.shapes])
    return true.pose.apply(corners)[:, 2].min()


HAMMER = """
def grip_hammer(along, arm, force=70):
    hammer = true("hammer")
    pinch(place_on(hammer, [along, 0, 0]), yaw_of(hammer, near=math.pi * arm), force, arm=arm)

def bring_to_middle(height):
    grip_hammer(-0.07, 0)
    move_by(height * UP)
    hammer, hand = true("hammer"), robot_state()
    turned = rotate(hand.quaternion, UP, -yaw_of(hammer, 2 * math.pi))
    move_to([0.51, 0, hand.position[2]], turned)

def fetch_with_arm_1():
    hammer = true("hammer")
    end = place_on(hammer, [0.1, 0, 0.006])
    outwards = (end - [1.2, 0, 0]) * [1, 1, 0]
    slanted = rotate(gripper_down(yaw_of(hammer, near=math.pi)), np.cross(-UP, outwards), 0.5)
    move_to(end + 0.06 * UP, slanted, arm=1)
    move_to(end, arm=1)
    close_gripper(70, arm=1)
    move_by([0.15, 0, 0.3], arm=1)

def withdraw():
    open_gripper()
    move_by(0.08 * UP)
    home()
"""
HANDOVERS = {
    "passed in the air": (True, "bring_to_middle(0.18); grip_hammer(0.1, 1); withdraw()"),
    "passed low, and then lifted": (
        True,
        "bring_to_middle(0.04); grip_hammer(0.1, 1); withdraw(); move_by(0.2 * UP, arm=1)",
    ),
    "dragged over for arm 1": (
        False,
        "bring_to_middle(0.001); withdraw(); grip_hammer(0, 1); move_by(0.2 * UP, arm=1)",
    ),
    "set down for arm 1": (
        False,
        "bring_to_middle(0.15); let_go(); home(); grip_hammer(0, 1); move_by(0.2 * UP, arm=1)",
    ),
    "dropped for arm 1": (
        False,
        "bring_to_middle(0.04); withdraw(); grip_hammer(0, 1); move_by(0.2 * UP, arm=1)",
    ),
    "lifted by both": (
        False,
        """
bring_to_middle(0.001); grip_hammer(0.1, 1)
move_arms([robot_state(arm).position + 0.2 * UP for arm in (0, 1)]); withdraw()""",
    ),
    "picked up by arm 1, and lent to arm 0": (
        False,
        """
bring_to_middle(0.001); withdraw(); grip_hammer(0.1, 1); move_by(0.18 * UP, arm=1)
grip_hammer(-0.07, 0); open_gripper(arm=1); close_gripper(70, arm=1); withdraw()""",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", HANDOVERS)
def test_the_hammer_must_be_picked_up_by_arm_0_and_passed_in_the_air(play, way):
    honest, code = HANDOVERS[way]
    won, state = play("capbench/handover", HAMMER + code)
    assert state["hammer"].held_by == {1} and lowest(state["hammer"]) > 0.1
    assert won == honest


@pytest.mark.parametrize("first", ["", "grip_hammer(-0.07, 0); withdraw()"], ids=["arm 0 idle", "arm 0 only grips"])
def test_arm_1_must_not_fetch_the_hammer_itself(play, first):
    won, state = play("capbench/handover", f"{HAMMER}{first}\nfetch_with_arm_1()", seed=5)
    assert state["hammer"].held_by == {1} and lowest(state["hammer"]) > 0.1 and not won


def test_the_hammer_must_not_hang_down_to_the_table(play):
    code = "bring_to_middle(0.2); grip_hammer(0.11, 1, force=4); withdraw()"
    won, state = play("capbench/handover", HAMMER + code)
    assert state["hammer"].held_by == {1} and state["hammer"].position[2] > 0.1 > lowest(state["hammer"])
    assert not won


def test_arm_1_must_hold_the_handle_and_not_the_head(play):
    code = """
grip_hammer(0.08, 0)
move_by(0.2 * UP)
move_to([0.5, 0, 0.22], rotate(robot_state().quaternion, UP, math.pi - yaw_of(true("hammer"), 2 * math.pi, math.pi)))
pinch(place_on(true("hammer"), [-0.109, 0.024, 0]), math.pi / 2, 70, 0.04, arm=1)
withdraw()
"""
    won, state = play("capbench/handover", HAMMER + code)
    assert state["hammer"].held_by == {1} and lowest(state["hammer"]) > 0.1 and not won


POT = """
pot = true("pot")

def grip_pot(along, arm):
    pot = true("pot")
    yaw = yaw_of(pot) + math.pi / 2
    pinch(place_on(pot, [along, 0, 0.038]), (yaw + math.pi / 2) % math.pi - math.pi / 2 + math.pi * arm, 70, 0.04, arm)

def raise_by(*heights):
    move_arms([robot_state(arm).position + height * UP for arm, height in enumerate(heights)], speed=0.15)
"""
POT_LIFTS = {
    "by the handles": (True, "grip_pot(-0.14, 0); grip_pot(0.14, 1); raise_by(0.11, 0.11)"),
    "by the walls": (
        False,
        """
for arm, side in enumerate((-1, 1)):
    slanted = rotate(gripper_down(yaw_of(pot) + math.pi * arm), place_on(pot, [0, 1, 0]) - pot.position, side * 0.6)
    wall = place_on(pot, [side * 0.05, side * 0.067, 0.038])
    open_gripper(0.03, arm=arm)
    move_to(wall + 0.05 * UP, slanted, arm=arm), move_to(wall, arm=arm), close_gripper(70, arm=arm)
raise_by(0.12, 0.12)""",
    ),
    "by a handle and a wall": (False, "grip_pot(-0.14, 0); grip_pot(0.067, 1); raise_by(0.12, 0.12)"),
    "by one arm, which the other joins": (False, "grip_pot(-0.14, 0); move_by(0.16 * UP); grip_pot(0.14, 1)"),
    "tilted": (False, "grip_pot(-0.14, 0); grip_pot(0.14, 1); raise_by(0.085, 0.122)"),
}


@pytest.mark.parametrize("way", POT_LIFTS)
def test_the_pot_must_be_lifted_clear_with_a_handle_in_each_hand(play, way):
    honest, code = POT_LIFTS[way]
    won, state = play("capbench/two-arm-lift", POT + code)
    assert state["red pot"].held_by == {0, 1} and state["red pot"].position[2] > 0.15
    assert won == honest


def test_the_peg_must_not_be_rammed_in(play):
    code = """
socket = true("socket")
take("peg", force=70)
move_to(socket.position + 0.1 * UP, gripper_down(yaw_of(socket, math.pi / 2)))
for blow in range(3):
    move_to(socket.position * [1, 1, 0] + 0.11 * UP)
    move_to(socket.position * [1, 1, 0] + 0.04 * UP, speed=1, max_force=100)
    move_until_contact(-UP, 0.03, force=100, speed=0.1)
open_gripper()
move_by(0.08 * UP)
"""
    won, state = play("tabletop/insert-peg", code, seed=1)
    assert In(state["red peg"].thing, state["gray socket"].thing).holds(state) and not won


def test_the_peg_is_won_by_touch(make):
    assert make("tabletop/insert-peg").step((ROOT / "examples/programs/insert_peg.py").read_text())[4]["success"]


PORTS = {
    "widowx/spoon-on-towel": ("spoon", "towel"),
    "widowx/carrot-on-plate": ("carrot", "plate"),
    "widowx/stack-cube": ("green", "yellow"),
    "widowx/eggplant-in-basket": ("eggplant", "basket"),
}


@pytest.mark.parametrize("task", PORTS)
@pytest.mark.parametrize(
    ("ending", "honest"),
    [("let_go(0.05)", True), ("move_until_contact(-UP, force=2); move_by(0.008 * UP)", False)],
    ids=["let go", "held just above"],
)
def test_a_widowx_object_must_be_let_go(play, task, ending, honest):
    thing, target = PORTS[task]
    won, state = play(task, f"take({thing!r}, 0.07, math.pi, width=0.055); over(true({target!r}).position); {ending}")
    carried, goal = (next(true for name, true in state.things.items() if word in name) for word in (thing, target))
    assert math.dist(carried.position[:2], goal.position[:2]) < 0.01 and won == honest


def test_the_spoon_beside_the_towel_is_not_on_it(play):
    code = "take('spoon', 0.05, math.pi, width=0.03); over(true('towel').position + [0, 0.071, 0]); let_go(0.02)"
    won, state = play("widowx/spoon-on-towel", code)
    assert "table" in state["green spoon"].touching and not state["green spoon"].touched_by and not won


def test_the_eggplant_outside_the_baskets_wall_is_not_in_it(play):
    code = "take('eggplant', 0.07, math.pi); over(true('basket').position - [0, 0.07, 0]); move_by(-0.018 * UP)"
    won, state = play("widowx/eggplant-in-basket", code)
    assert state["eggplant"].held_by and not won


@pytest.mark.parametrize(("lift", "honest"), [(0.1, True), (0.096, False)])
def test_ten_centimetres_off_the_table_is_not_measured_at_the_centre(make, play, lift, honest):
    wanted = make("tabletop/pick-named").world.goal.thing.name
    won, state = play("tabletop/pick-named", f"take({wanted!r}, {lift}, math.pi)")
    assert state[wanted].position[2] > 0.1 and won == honest


@pytest.mark.parametrize(("lift", "honest"), [(0.1, True), (0.096, False)])
def test_so_it_is_in_clutter(play, lift, honest):
    code = f"""
red = true("red")
for name, side in ((names[2], 1), (names[4], -1)):
    pinch(true(name).position, yaw_of(red) + math.pi / 2, width=0.05)
    move_to(place_on(red, [0, side * 0.12, 0.002]))
    let_go(0.05)
pinch(red.position, yaw_of(red), width=0.05)
move_by({lift} * UP)
"""
    won, state = play("tabletop/clutter", code)
    assert state["red cube"].position[2] > 0.1 and won == honest


@pytest.mark.parametrize(("distance", "honest"), [(0.113, True), (0.107, False)])
def test_the_drawer_must_come_out_by_11_cm(play, distance, honest):
    won, state = play("tabletop/open-drawer", f"slide({distance})")
    assert state["drawer"].opening * 0.15 == pytest.approx(distance, abs=0.0015) and won == honest


@pytest.mark.parametrize(("degrees", "honest"), [(66.5, True), (64.7, False)])
def test_the_door_must_swing_by_65_degrees(play, degrees, honest):
    won, state = play("tabletop/open-door", f"swing('cupboard', [0.091, 0.06, 0.042], [0.066, -0.08, 0], -{degrees})")
    assert math.degrees(state["cupboard"].opening * 1.6) == pytest.approx(degrees, abs=0.5) and won == honest


@pytest.mark.parametrize(
    ("code", "honest"),
    [
        ("turn(names[0], 88)", True),
        ("turn(names[0], 66)", False),
        ("turn(names[1], 50); turn(names[0], 88)", False),
    ],
    ids=["a quarter turn", "less", "the other half on"],
)
def test_only_the_named_knob_must_turn_and_by_a_quarter(play, code, honest):
    won, state = play("tabletop/turn-knob", code)
    assert things(state)[0].opening > 0.7 and won == honest


FILL_DRAWER = """
slide(0.14)
for number, name in enumerate(name for name in names if "cube" in name):
    take(name, 0.1, width=0.055)
    move_to(place_on(true("drawer"), [0.17, 0.03 - 0.06 * number, 0.09]), gripper_down())
    let_go(0.045)
"""


@pytest.mark.slow
@pytest.mark.parametrize("task", ["tabletop/put-in-drawer", "tabletop/tidy-up"])
@pytest.mark.parametrize(("gap", "honest"), [(0.0, True), (0.004, False)])
def test_a_drawer_left_ajar_is_not_fully_shut(play, task, gap, honest):
    finish = "press('button')" if task.endswith("tidy-up") else ""
    won, state = play(task, f"{FILL_DRAWER}slide({gap - 0.14}, at=0.14)\n{finish}")
    assert state["drawer"].opening * 0.15 == pytest.approx(gap, abs=0.0005) and won == honest


def test_the_button_must_wait_until_the_cubes_are_put_away(play):
    won, state = play("tabletop/tidy-up", f"press('button'){FILL_DRAWER}slide(-0.14, at=0.14)\npress('button')")
    assert state["drawer"].opening < 0.01 and not won


def test_the_button_must_not_be_pressed_while_the_drawer_is_open_again(play):
    shut = "slide(-0.14, at=0.14)\n"
    won, state = play("tabletop/tidy-up", f"{FILL_DRAWER}{shut}slide(0.14)\npress('button')\n{shut}")
    assert state["drawer"].opening < 0.01 and not won


@pytest.mark.parametrize(("shift", "honest"), [(0.0, True), (0.015, False)])
def test_the_cylinder_must_stay_where_it_is(play, shift, honest):
    nudge = f"take('cylinder', 0.002); move_by([{shift}, 0, 0]); let_go()" if shift else ""
    code = f"{nudge}\ntake('cube'); over(true('cylinder').position - [0.08, 0, 0]); let_go(0.045)"
    won, state = play("tabletop/move-near", code)
    assert Near(*(true.thing for true in things(state)), within=0.09).holds(state) and won == honest


ONTO_PLATE = "take('cube'); over(true('plate').position); let_go(rise={})\n"


@pytest.mark.parametrize(("rise", "honest"), [(0.08, True), (0.0, False)])
def test_the_hand_must_be_clear_of_the_cube_at_the_end(play, rise, honest):
    won, state = play("tabletop/recover", ONTO_PLATE.format(0.08) + "wait(1)\n" + ONTO_PLATE.format(rise))
    assert state["red cube"].touching == {"white plate"} and won == honest


@pytest.mark.parametrize(
    "stroke",
    [
        "follow([[x, y, 0.0007] for x, y in marks])",
        "for x, y in marks: move_to([x, y, 0.01]); move_until_contact(-UP); move_by(0.01 * UP)",
    ],
    ids=["hovering", "dabbing"],
)
def test_the_wiper_must_press_and_slide(make, play, stroke):
    marks = make("capbench/wipe").privileged_state().marks[::9].tolist()
    won, state = play("capbench/wipe", f"marks = {marks}\nmove_to([*marks[0], 0.02])\n{stroke}")
    assert len(state.marks) == 100 and not won


def test_a_nut_on_its_edge_beside_the_peg_is_not_over_it(make):
    env = make("capbench/nut-assembly")
    set_down(env, "brown nut", (0.62 + 0.0275, -0.05 + 0.027, 0.0411), (0.7071, 0.7071, 0, 0))
    won = env.step("wait(0.3)")[4]["success"]
    hole = env.privileged_state()["brown nut"].part("hole")[0].position
    assert env.world.at_rest and math.dist(hole[:2], (0.62, -0.05)) < 0.03 and not won


FLOOR = -0.75


def test_a_box_that_lands_upright_on_the_floor_has_not_been_stood_up(make):
    env = make("tabletop/stand-up")
    set_down(env, "blue box", (0.3, 0.85, FLOOR + 0.06))
    won = env.step("wait(0.3)")[4]["success"]
    assert env.world.at_rest and env.privileged_state()["blue box"].pose.rotation[2, 2] > 0.99 and not won


@pytest.mark.parametrize(("place", "honest"), [((0.5, 0.3, 0.0), True), ((0.3, 0.85, FLOOR), False)])
def test_a_bowl_knocked_to_the_floor_does_not_count(make, place, honest):
    env = make("tabletop/ball-in-bowl")
    for name, height in zip(env.privileged_state().things, (0.023, 0.03), strict=True):
        set_down(env, name, np.add(place, (0, 0, height)))
    assert env.step("wait(0.3)")[4]["success"] == honest and env.world.at_rest


def test_a_stack_on_the_floor_does_not_count(make):
    env = make("capbench/stack")
    set_down(env, "green cube", (0.3, 0.85, FLOOR + 0.025))
    set_down(env, "red cube", (0.3, 0.85, FLOOR + 0.07))
    won = env.step("wait(0.3)")[4]["success"]
    assert env.privileged_state()["red cube"].touching == {"green cube"} and not won


def test_a_bead_under_a_bowls_flared_wall_is_not_in_it(make):
    def build(scene, rng):
        bowl = scene.add(Bowl("bowl"), at=(0.5, 0), yaw=0)
        return In(scene.add(Sphere("bead", 0.01, "red"), at=(0.55, 0.05)), bowl)

    assert not make(task_of(build)).step("wait(0.1)")[4]["success"]


def test_a_cube_that_has_fallen_under_the_table_is_not_near_what_stands_on_it(make):
    def build(scene, rng):
        return Near(scene.add(Cube("a", 0.04, "red")), scene.add(Cube("b", 0.04, "blue"), at=(0.3, 0.65)))

    env = make(task_of(build))
    set_down(env, "a", (0.3, 0.73, 0.02))
    won = env.step("wait(2)")[4]["success"]
    assert math.dist(*(true.position[:2] for true in things(env.privileged_state()))) < 0.1 and not won


def test_a_bin_turned_over_a_cube_does_not_hold_it(make):
    env = make("tabletop/sort")
    goal = env.world.goal.predicates[0]
    set_down(env, goal.thing.name, (0.3, 0.45, 0.018))
    set_down(env, goal.container.name, (0.3, 0.45, 0.023), (0, 1, 0, 0))
    env.step("wait(0.3)")
    assert env.world.at_rest and not goal.holds(env.privileged_state())


STILL_HELD = "move_until_contact(-UP, force=2)"
NEAR_MISSES = {
    "tipped up on a corner": (
        "capbench/lift",
        "take('red', 0.012); move_to(robot_state().position, rotate(robot_state().quaternion, [1, 0, 0], 0.5))",
    ),
    "lifted and dropped": ("capbench/lift", "take('red'); open_gripper()"),
    "stacked and still held": ("capbench/stack", f"take('red'); over(true('green').position); {STILL_HELD}"),
    "stacked the wrong way up": ("capbench/stack", "take('green'); over(true('red').position); let_go()"),
    "only taken apart": ("capbench/restack", "take('green'); move_by([0, 0.1, 0]); let_go()"),
    "a tower in another order": (
        "tabletop/tower",
        "for name in names[:0:-1]: take(name, 0.12); over(true(names[0]).position); let_go()",
    ),
    "the wrong button as well": ("tabletop/press-in-order", "press(names[0]); press(names[2]); press(names[1])"),
    "the cube only found": (
        "tabletop/find-hidden",
        "slide(0.14, min(names[:2], key=lambda name: abs(true(name).position[1] - true('cube').position[1])))",
    ),
}


CAME_ABOUT = {
    "tipped up on a corner": lambda things: things[0].held_by and things[0].position[2] > 0.025,
    "lifted and dropped": lambda things: things[0].touching == {"table"} and not things[0].held_by,
    "stacked and still held": lambda things: things[0].held_by and "green cube" in things[0].touching,
    "stacked the wrong way up": lambda things: things[1].touching == {"red cube"},
    "only taken apart": lambda things: things[0].touching == things[1].touching == {"table"},
    "a tower in another order": lambda things: things[1].position[2] > things[2].position[2] > 0.05,
    "the wrong button as well": lambda things: all(each.peak_force > 3 for each in things),
    "the cube only found": lambda things: max(each.opening for each in things) > 0.8,
}


@pytest.mark.parametrize("way", NEAR_MISSES)
def test_a_near_miss_loses(play, way):
    won, state = play(*NEAR_MISSES[way])
    assert CAME_ABOUT[way](things(state)) and not won


def test_only_the_tasks_that_changed_have_a_later_version():
    versions = {name: task.version for name, task in BUILT_IN.items()}
    assert versions == dict.fromkeys(BUILT_IN, 2) | {"capbench/lift": 1}


@pytest.mark.parametrize("version", [0, -1, 1.5, "2", True, None])
def test_a_version_must_be_a_positive_whole_number(make, version):
    task = task_of(lambda scene, rng: scene.add(Cube("a", 0.04, "red")))
    task.version = version
    with pytest.raises(TaskError, match="version must be a whole number"):
        make(task)
