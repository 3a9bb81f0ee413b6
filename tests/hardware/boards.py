"""A simulated robot with the calibration board in its scene, and a camera that is not where its file says."""

from dataclasses import replace

import numpy as np

from capgym.hardware.calibration.board import COLUMNS, ROWS, Board
from capgym.robots import PANDA, Mount, Pose, Rig, box
from capgym.robots.pose import DOWN
from capgym.tasks import Thing
from tests.hardware.support import robot_file, serve
from tests.support import one_cube, task_of

NOMINAL = {
    "front": Pose.looking_at((1.0, 0.0, 0.55), (0.5, 0.0, 0.22)),
    "wrist": PANDA.hand.camera.pose,
}


def board_shapes(place, square=0.03):
    """Centred on `place`, whose z points into the paper."""

    def patch(x, y, width, height, lift, color):
        centre = place.apply(np.array([x + (width - COLUMNS * square) / 2, y + (height - ROWS * square) / 2, -lift]))
        turn = tuple(place.quaternion.tolist())
        return box(tuple(centre.tolist()), (width, height, 2e-5), color, solid=False, quaternion=turn)

    paper = patch(-square / 2, -square / 2, (COLUMNS + 1) * square, (ROWS + 1) * square, 0, (0.9, 0.9, 0.9))
    return [paper, *(patch(*each, 5e-5, (0.05, 0.05, 0.05)) for each in Board(square).dark_patches())]


def board_task(camera):
    if camera == "wrist":
        lying = board_shapes(Pose.of((0, 0, 0.0021), DOWN).turned(np.array([0, 0, 1.5])))
        card = Thing(
            "board", (0.2, 0.24, 0.004), "white", [box((0, 0, 0), (0.1, 0.1, 0.004), (1, 1, 1)), *lying], fixed=True
        )
        return task_of(lambda scene, rng: scene.add(card, at=(0.46, 0), yaw=0))
    # In the tool's frame, it stands out ahead of the fingers and leans back to face the camera.
    held = board_shapes(Pose.looking_at((-0.12, 0, 0.07), (0.88, 0, 0.57), (0, 0, -1)))
    hand = replace(PANDA.hand, shapes=(*PANDA.hand.shapes, *held))
    return one_cube(Rig((Mount(replace(PANDA, hand=hand)),)), at=(0.5, 0.5))


def misplaced_camera(folder, camera, seed, depth=True, pace=50):
    """A server, the robot file that its user would have, and the camera's true pose."""
    rng, reach = np.random.default_rng(seed), 0.05 if camera == "front" else 0.005
    truth = NOMINAL[camera].shifted(rng.uniform(-reach, reach, 3)).turned(rng.uniform(-0.08, 0.08, 3))
    field_of_view = 0.75 if camera == "front" else 1.2
    entry = f"[cameras.{camera}]\nsenses_depth = {str(depth).lower()}\nfield_of_view = {field_of_view}\n"
    place = f"position = {truth.position.tolist()}\nquaternion = {truth.quaternion.tolist()}"
    server = serve(robot_file(folder, entry + place), board_task(camera), pace=pace)
    return server, robot_file(folder, entry), truth
