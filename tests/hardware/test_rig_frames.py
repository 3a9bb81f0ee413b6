"""The table's height across the bridge, and cameras that were calibrated in an arm's old frames."""

import json

import numpy as np
import pytest

from capgym.hardware import RobotFile
from capgym.hardware.rigs import real_rig, simulated_rig
from capgym.robots.pose import Pose, about_z
from capgym.robots.rig import Rig
from tests.hardware.support import read_until, robot_file, server_process
from tests.robots.arm_files import GRIPPER_LENGTH, tool_pose, ur_mjcf
from tests.support import ROOT, cli

CAMERA = Pose.looking_at((0.9, 0.2, 0.5), (0.4, 0, 0))
ON_HAND = Pose.looking_at((-0.05, 0.01, -0.04), (0, 0, 0.1), (-1, 0, 0))


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "table"), [("sim", -0.15), ("pybullet", 0.09)])
def test_a_simulated_server_has_the_files_table(tmp_path, driver, table):
    if driver == "pybullet":
        pytest.importorskip("pybullet", reason="needs the extra test-extras (pybullet)")
    file = robot_file(tmp_path, f'[limits]\ntable = {table}\n[arm]\nmodel = "ur5e"')
    with server_process(file.path, "--driver", driver, "--task", "capbench/stack") as server:
        program = ("--program", ROOT / "examples/programs/stack.py", "--out", tmp_path / "out")
        assert cli("run", "--instruction", "Stack.", "--robot", server.address, *program, "--yes").returncode == 0
        assert "success" in read_until(server, "Judged (.*)")[1]
    episode = json.loads(next(tmp_path.glob("out/episodes/*/*/episode.json")).read_text())
    assert f"The table's top is z = {table}." in episode["prompt"]


def test_a_rehearsal_has_the_real_rigs_workspace_and_reach(tmp_path):
    file = robot_file(tmp_path, '[limits]\ntable = -0.4\n[arm]\nmodel = "ur5e"')
    real, rehearsed = real_rig(file, senses_force=True), simulated_rig(file, Rig())
    assert str(real.workspace) == str(rehearsed.workspace) and rehearsed.workspace.table == -0.4
    assert real.arms[0].model.reach == rehearsed.arms[0].model.reach


def first_calibration(folder, model):
    """The rig of a robot file whose two cameras have a calibration of format 1."""
    cameras = "".join(f'[cameras.{name}]\ndriver = "opencv"\nsource = 0\n' for name in ("front", "wrist"))
    (path := folder / "robot.toml").write_text(f'[arm]\nmodel = "{model}"\n[tool]\noffset = [0, 0, 0.02]\n{cameras}')
    sample = json.loads((ROOT / "tests/formats/1/robot.calibration.json").read_text())["cameras"]["front"]
    stored = {
        name: sample | {"position": pose.position.tolist(), "quaternion": pose.quaternion.tolist()}
        for name, pose in (("front", CAMERA), ("wrist", ON_HAND))
    }
    path.with_suffix(".calibration.json").write_text(json.dumps({"format": 1, "cameras": stored}))
    return real_rig(RobotFile.read(path), senses_force=False)


def assert_same(one, other):
    assert one.distance(other) < 1e-6 and one.angle(other) < 1e-6


@pytest.mark.parametrize(("model", "turn"), [("ur5e", np.pi), ("UR-5e", np.pi), ("panda", 0)])
def test_a_fixed_camera_turns_with_the_ur5es_base_frame(tmp_path, model, turn):
    rig = first_calibration(tmp_path, model)
    assert_same(rig.camera("front").pose, Pose.of(quaternion=about_z(turn)) @ CAMERA)
    assert_same(rig.camera("wrist").pose, ON_HAND.shifted((0, 0, -0.02)))


def test_cameras_stay_where_they_are_on_an_arm_whose_base_and_flange_were_wrong(tmp_path):
    (tmp_path / "arm.xml").write_text(ur_mjcf('pos=".05 -.1 .02" euler="0 0 30"'))
    rig, base = first_calibration(tmp_path, "arm.xml:wrist_3"), Pose.of((0.05, -0.1, 0.02), about_z(np.radians(210)))
    assert_same(base @ rig.camera("front").pose, CAMERA)
    # The gripper stood on the last body's origin, along its z axis, and either finger may have been the left one.
    old_tool = (-0.8172, -0.1333, 0.0628 + GRIPPER_LENGTH)
    camera = tool_pose(rig.arms[0].model) @ rig.camera("wrist").pose
    places = (Pose.of(old_tool, about_z(turn)) @ ON_HAND for turn in (0, np.pi))
    assert_same(camera, min(places, key=camera.distance))
