"""What an earlier capgym stored must open whole. The samples are never rewritten: a new format gets a new folder."""

import shutil

import msgspec
import pytest

from capgym.bench.journals import Journals
from capgym.env import Skills
from capgym.env.call_description import describe_call
from capgym.hardware import RobotFile, protocol
from capgym.records.credit import read_credit
from capgym.records.motion import RecordedMotion
from capgym.records.snapshots import read_snapshots
from capgym.runs import load_results, replay, write_report
from capgym.runs.call_files import read_calls
from capgym.train import Critic
from capgym.train.card import Card
from capgym.train.data.conversations import read_rows
from tests.support import ROOT

FIRST, SECOND = ROOT / "tests/formats/1", ROOT / "tests/formats/2"
TASK, EPISODE = "tabletop/pick-named", FIRST / "run/episodes/tabletop-pick-named/40"


def test_a_run(tmp_path):
    results = load_results(shutil.copytree(FIRST / "run", tmp_path / "run"))
    episode = results.episode(TASK, 40)
    assert (results.overall.successes, results.planned, results.unreadable) == (1, 1, {})
    assert [turn.code.splitlines()[-1][:4] for turn in episode.turns] == ["see(", "lift", "done"]
    (call,), (exchange,) = episode.turns[1].calls, read_calls(EPISODE / "turn-02-calls.gz", episode.turns[1].calls)
    description = describe_call(exchange.request, exchange.reply)
    assert (description.arguments, description.result) == (call.arguments, call.result)
    assert RecordedMotion.read(EPISODE).qpos.shape[1] == 31
    assert replay(EPISODE).episode == episode
    write_report(results)
    assert "chance of success" in (results.folder / EPISODE.relative_to(FIRST / "run") / "episode.html").read_text()


def test_a_run_of_the_second_format_with_an_unfinished_episode(tmp_path):
    results = load_results(shutil.copytree(SECOND / "run", tmp_path / "run"))
    episode = results.episode(TASK, 40)
    assert (results.planned, results.overall.retries, results.unreadable) == (2, 1, {})
    assert (episode.task_version, episode.answered_by) == (2, {"mock": "mock-2026-12-01"})
    assert replay(results.folder / "episodes/tabletop-pick-named/40").episode == episode

    (turn,) = Journals(results.folder).read(TASK, 41).turns
    assert turn.code == "move_by([0, 0, 0.01])" and [call.name for call in turn.calls] == ["move_by"]


def test_a_critic_gives_what_it_gave():
    critic = Critic.load(FIRST)
    assert critic.predict(read_snapshots(EPISODE)[:-1]) == pytest.approx(read_credit(EPISODE).chances[:-1])
    assert 29 in critic.trained_on[TASK] and 40 not in critic.trained_on[TASK]


def test_a_dataset_and_the_card_that_a_checkpoint_has_too():
    (row,), card = read_rows(FIRST / "run/sft.jsonl"), Card.read(FIRST / "run")
    assert (row.task, row.seed, len(row.images), len(list(row.turns()))) == (TASK, 40, 6, 3)
    assert card.prompt == "Control the robot." and card.options["level"] == "brief" and 40 in card.trained_on[TASK]


def test_skills():
    skills = Skills.read(FIRST / "skills.txt")
    assert (skills.level, skills.tasks) == ("brief", ["capbench/lift"]) and "Lift the leftmost." in skills.manual()


def test_a_robot_file_keeps_its_calibration():
    file = RobotFile.read(FIRST / "robot.toml")
    assert file.limits.speed == 0.1 and file.cameras[0].calibration.intrinsics.fx == 500


def test_a_calibration_of_the_second_format_knows_its_camera(tmp_path):
    shutil.copy(SECOND / "robot.calibration.json", tmp_path)
    known = RobotFile.read(shutil.copy(FIRST / "robot.toml", tmp_path)).cameras[0].calibration
    assert (known.format, known.device, known.view[:3]) == (2, "0123456789abcdef", bytes([0, 1, 2]))


def test_a_bridges_description():
    told = msgspec.msgpack.decode((FIRST / "description.msgpack").read_bytes(), type=protocol.AnyReply)
    assert len(told.rig.arms[0].model.links) == 7 and told.rig.camera_names == ("front", "wrist")
