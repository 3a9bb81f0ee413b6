"""A record from before arms had their own base frames, and a simulation its table, is shown as it was played."""

import json
import math
from dataclasses import replace

import pytest

from capgym.agents import ProgramAgent
from capgym.hardware import RobotFile
from capgym.hardware.rigs import simulated_rig
from capgym.robots.arms import UR5E
from capgym.robots.pose import IDENTITY
from capgym.robots.rig import Rig
from capgym.runs import film, replay, run
from capgym.runs.old_rigs import with_old_rig
from capgym.tasks.suites.capbench import Lift
from tests.robots.arm_files import GRIPPER_LENGTH, tool_pose, ur_mjcf

OLD_UR5E = replace(
    UR5E,
    links=(replace(UR5E.links[0], quaternion=IDENTITY), *UR5E.links[1:]),
    home=(-0.3, -1.75, 1.75, -math.pi / 2, -math.pi / 2, -0.3 - math.pi / 2),
)


def record(env, folder):
    (folder / "program.py").write_text("move_by([0, 0.03, 0])")
    run(env, ProgramAgent(folder / "program.py"), 0, folder / "run", video=False)
    return next(folder.glob("run/episodes/*/0"))


def make_old(folder, arm):
    episode = json.loads((folder / "episode.json").read_text())
    episode.pop("rig_version", None)
    episode |= {"format": 1, "task_source": "capbench/lift", "options": episode["options"] | {"arm": arm}}
    (folder / "episode.json").write_text(json.dumps(episode))


@pytest.mark.parametrize("has_file", [False, True])
def test_an_old_record_has_its_ur5e_the_right_way_round_and_its_table_at_zero(make, tmp_path, has_file):
    (riser := tmp_path / "riser.toml").write_text('[arm]\nmodel = "ur5e"\n[limits]\ntable = -0.15\n')
    task = Lift()
    task.rig = Rig().with_arm(OLD_UR5E)
    if has_file:
        task.rig = simulated_rig(RobotFile(), task.rig)
    folder = record(make(task), tmp_path)
    as_played = film(folder, task=task).read_bytes()
    make_old(folder, str(riser) if has_file else "ur5e")
    assert film(folder).read_bytes() == as_played and replay(folder).matches


def test_a_new_record_has_the_present_rig(make, tmp_path):
    (riser := tmp_path / "riser.toml").write_text('[arm]\nmodel = "ur5e"\n[limits]\ntable = -0.15\n')
    assert replay(record(make("capbench/lift", arm=str(riser)), tmp_path)).matches


def test_an_old_record_has_a_files_arm_where_the_file_put_it_with_its_gripper_as_it_was(make, tmp_path):
    (tmp_path / "arm.xml").write_text(ur_mjcf('pos="0 .1 0"'))
    task = with_old_rig("capbench/lift", f"{tmp_path}/arm.xml:wrist_3")
    assert tool_pose(task.rig.arms[0].model).position == pytest.approx((0.8172, 0.2333, 0.0628 + GRIPPER_LENGTH))
    folder = record(make(task), tmp_path)
    make_old(folder, f"{tmp_path}/arm.xml:wrist_3")
    assert replay(folder).matches
