import math
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from capgym.errors import CalibrationError, InputError
from capgym.hardware import RobotFile, calibrate
from capgym.hardware.calibration.board import Board
from capgym.hardware.calibration.hand_eye import Sighting, solve
from capgym.hardware.rigs import simulated_rig
from capgym.robots import Intrinsics, Pose, Rig
from tests.hardware.boards import misplaced_camera
from tests.support import cli

LENS = Intrinsics(640, 480, 610, 605, 330, 232)
DISTORTION = np.array([-0.25, 0.1, 0.002, -0.001])
CAMERA = Pose.looking_at((0.9, 0.1, 0.5), (0.5, 0, 0.3))


@pytest.mark.slow
@pytest.mark.parametrize(("camera", "depth"), [("front", True), ("wrist", True), ("front", False)])
def test_rendered_pictures_of_the_board_give_the_camera(tmp_path, opened, connect, renderer_with_gl, camera, depth):
    server, file, truth = misplaced_camera(tmp_path, camera, seed=0, depth=depth)
    robot = connect(opened(server))
    assert robot.description.unknown_lenses == ([] if depth else [camera])
    found = calibrate(robot, file, camera, tell=lambda text: None)
    stored = simulated_rig(RobotFile.read(file.path), Rig()).camera(camera)
    assert stored.pose.distance(truth) < 0.003 and stored.pose.angle(truth) < math.radians(0.5)
    assert stored.intrinsics.fx == pytest.approx(robot.rig.camera(camera).intrinsics.fx, rel=0.005)
    assert len(RobotFile.read(file.path).cameras[0].calibration.view) == (192 if camera == "front" else 0)
    assert 0 < found.position_error < 0.003 and 0 < found.pixel_error < 1
    assert robot.state(0).joints == pytest.approx(robot.rig.home, abs=1e-3)


@pytest.mark.slow
def test_the_command_asks_first_and_catches_a_board_printed_too_small(tmp_path, opened, renderer_with_gl):
    server, file, _ = misplaced_camera(tmp_path, "wrist", seed=1)
    command = ("bridge", "calibrate", file.path, "--robot", opened(server).address)
    assert cli(*command, typed="n\n").returncode == 0 and not server.driver.told
    result = cli(*command, "--square", "0.032", typed="y\n")
    assert result.returncode == 1 and "--square" in result.stderr and not list(tmp_path.glob("*.json"))
    result = cli(*command, "--yes")
    assert re.search(r"z = 0\.00[345].*\n.*robot.calibration.json.*\n.*mm and .*pixels", result.stdout)

    # A longer tool moves the tool's frame, and not the camera.
    before = simulated_rig(RobotFile.read(file.path), Rig()).camera("wrist").pose
    file.path.write_text(file.path.read_text() + "\n[tool]\noffset = [0, 0, 0.05]")
    after = simulated_rig(RobotFile.read(file.path), Rig()).camera("wrist").pose
    assert after.position - before.position == pytest.approx([0, 0, -0.05])


def test_with_no_board_in_view_nothing_moves(bridge, connect, tmp_path):
    server = bridge("[cameras.wrist]")
    robot, file = connect(server), RobotFile.read(tmp_path / "robot.toml")
    with pytest.raises(CalibrationError, match="does not see the board"):
        calibrate(robot, file, "Wrist")
    with pytest.raises(InputError, match="No camera"):
        calibrate(robot, file, "front")
    assert not server.driver.told


def sightings(rng):
    corners = np.array([(x, y, 0) for x in range(1, 7) for y in range(1, 5)]) * 0.03
    for _ in range(24):
        held = (
            (CAMERA @ Pose.of((-0.1, -0.07, 0.45)))
            .shifted(rng.uniform(-0.08, 0.08, 3))
            .turned(rng.uniform(-0.4, 0.4, 3))
        )
        pixels = cv2.projectPoints(
            (CAMERA.inverse() @ held).apply(corners), (0, 0, 0), (0, 0, 0), LENS.matrix, DISTORTION
        )
        yield Sighting(
            corners, pixels[0].reshape(-1, 2) + rng.normal(0, 0.2, (24, 2)), held @ Pose.of((0.02, 0.05, -0.1))
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_distorting_lens_is_found_from_a_poor_guess(seed):
    guess = Intrinsics.from_field_of_view(640, 480, 1.2)
    found, _ = solve(list(sightings(np.random.default_rng(seed))), guess, fit_lens=True)
    error = Pose.of(found.position, found.quaternion).distance(CAMERA)
    assert error < min(0.002, 4 * found.position_error) and found.pixel_error == pytest.approx(0.28, abs=0.05)
    assert found.intrinsics.matrix == pytest.approx(LENS.matrix, abs=3)
    assert found.distortion[0] == pytest.approx(DISTORTION[0], abs=0.03)


@pytest.mark.slow
def test_pictures_that_disagree_or_are_few_give_no_calibration():
    seen = list(sightings(rng := np.random.default_rng(0)))
    slipping = [replace(each, board_mount=each.board_mount.shifted(rng.normal(0, 0.03, 3))) for each in seen]
    with pytest.raises(CalibrationError, match="do not agree on where the camera is"):
        solve(slipping, LENS, fit_lens=False)
    with pytest.raises(CalibrationError, match="seen in 5 pictures"):
        solve(seen[:5], LENS, fit_lens=False)
    for pictures in ([replace(seen[0], board_mount=each.board_mount) for each in seen], seen[:1] * 10):
        with pytest.raises(CalibrationError):
            solve(pictures, LENS, fit_lens=False)


def test_the_printed_board_is_the_one_that_is_looked_for(tmp_path):
    assert cli("bridge", "calibrate", "--board", tmp_path / "board.svg", "--square", "0.025").returncode == 0
    svg, page = (tmp_path / "board.svg").read_text(), np.full((600, 800, 3), 255, np.uint8)
    assert 'width="200mm" height="150mm" viewBox="-12.5 -12.5 200 150"' in svg
    for x, y, width, height in np.array(re.findall(r"M(\S+) (\S+?)h(\S+?)v(\S+?)h", svg), float) * 4:
        page[round(y + 50) : round(y + height + 50), round(x + 50) : round(x + width + 50)] = 0
    corners, pixels = Board(0.025).detect(page)
    assert len(corners) == 24 and pixels == pytest.approx(corners[:, :2] * 4000 + 49.5, abs=0.1)
