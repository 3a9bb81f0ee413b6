"""The primitives that understand the scene work across the bridge, as they do in the simulator."""

import capgym
from capgym.tasks import Box, Cube, Drawer, On, Open, Plate
from tests.hardware.support import verdict
from tests.support import play_turn, task_of


def build(scene, rng):
    scene.add(Box("wall", (0.12, 0.02, 0.14), "green", fixed=True), at=(0.56, -0.1), yaw=0)
    cube = scene.add(Cube("cube", 0.035, "red"), at=(0.52, -0.28))
    plate = scene.add(Plate("plate", 0.05, "blue"), at=(0.56, 0.04))
    return On(cube, plate) & Open(scene.add(Drawer("drawer"), at=(0.34, 0.25)))


CARRY = """
cube, plate = (next(o for o in find_objects() if o.color == color) for color in ("red", "blue"))
grasp = grasps(cube, target=plate)[0]
open_gripper(grasp.opening)
assert move_planned(grasp.position, grasp.quaternion) and close_gripper()
move_by([0, 0, 0.04])
place = placements(plate)[0]
assert abs(held_object().size[2] - 0.035) < 0.006 and not check_move(place.position)
assert move_planned(place.position, place.quaternion) and move_until_contact([0, 0, -1], distance=0.03)
open_gripper(place.opening)
assert home(planned=True)
"""
PULL = """
grasp = grasps([0.455, 0.25, 0.06])[0]
open_gripper(grasp.opening)
assert move_planned(grasp.position, grasp.quaternion) and close_gripper()
assert pull([1, 0.2, 0]).at_stop
"""


def test_a_cube_is_carried_over_a_wall_and_a_drawer_is_pulled(bridge, renderer_with_gl):
    server = bridge(task=task_of(build), pace=4)
    with capgym.connect(server.address, "Tidy up.", images=False) as env:
        env.reset()
        play_turn(env, CARRY)
        play_turn(env, PULL)
    assert verdict(server).endswith("success.")


def test_each_check_takes_new_pictures_though_the_robot_has_not_moved(bridge, renderer_with_gl):
    server = bridge()
    with capgym.connect(server.address, "Look twice.", images=False) as env:
        env.reset()
        scene = env._episode.session.scene
        counts = []
        for _ in range(2):
            play_turn(env, "check_move([0.4, 0.2, 0.2])")
            counts.append(scene.event_count)
    assert counts[1] == 2 * counts[0] > 0
