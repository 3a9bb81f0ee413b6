import json
from contextlib import suppress
from dataclasses import dataclass

import pytest

from capgym.agents import Action, AgentInfo
from capgym.errors import FaultError
from capgym.primitives import Result, primitive
from capgym.records.episode_writer import EpisodeWriter
from capgym.records.motion import FRAME_RATE
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS
from capgym.runs import events, load_episode, play
from capgym.runs.recorded_env import recorded_env
from capgym.runs.recorder import Recorder
from capgym.runs.run_folder import recording_into
from tests.support import PICK_RED, ROOT, Scripted, python

BY_HAND = AgentInfo("test", "stepped by hand")


def test_a_recorder_stepped_from_outside_stores_what_an_agents_episode_stores(make, tmp_path):
    env, turns = make("capbench/lift", images=True, image_size=128), [PICK_RED, "move_by([0, 0, 0.2]); done()"]
    played = play(env, Scripted(*turns), 4, tmp_path / "agent")
    with recording_into(tmp_path / "run", env, BY_HAND, 4) as recorder:
        assert recorder.begin().text == played.instruction
        assert list(recorder.step(Action(turns[0])).images) == list(played.turns[0].images)
        assert recorder.ending is None
        recorder.step(Action(turns[1]))
        assert recorder.ending == "done" and recorder.finish().success
    folder = tmp_path / "run/episodes/capbench-lift/4"
    assert [(turn.state, turn.calls) for turn in load_episode(folder).turns] == [
        (t.state, t.calls) for t in played.turns
    ]
    for file in (tmp_path / "agent").iterdir():
        assert file.name == "episode.json" or (folder / file.name).read_bytes() == file.read_bytes()


def test_events_come_in_order_and_a_planned_motion_comes_before_the_robot_moves(env):
    heard = []
    with Recorder(env, BY_HAND, 0) as recorder:
        recorder.listeners.append(lambda event: heard.append((event, env.robot.time)))
        recorder.begin()
        recorder.step(Action("robot_state(); move_by([0, 0, 0.05]); move_to([2, 0, 0.1])"))
        recorder.finish()
    assert [type(event) for event, _ in heard] == [
        events.EpisodeBegan,
        events.TurnBegan,
        events.CallEnded,
        events.MotionPlanned,
        events.CallEnded,
        events.CallEnded,
        events.TurnEnded,
        events.EpisodeEnded,
    ]
    (planned, planned_at), (moved, moved_at) = heard[3:5]
    assert planned_at == 0 and moved_at >= planned.trajectory.duration > 0 and moved.call.name == "move_by"
    assert [event.call for event, _ in heard if isinstance(event, events.CallEnded)] == recorder.episode.turns[0].calls
    assert recorder.episode.ending == "agent_stopped" and recorder.episode.success is False

    env.step("move_by([0, 0, 0.01])")
    assert len(heard) == 8


def test_a_fault_keeps_the_turn_so_far_and_still_ends_the_events(make):
    @primitive
    def broken() -> None:
        """Fails."""
        raise KeyError("oops")

    heard, recorder = [], Recorder(make(primitives=[broken]), BY_HAND, 0)
    recorder.listeners.append(heard.append)
    with suppress(FaultError), recorder:
        recorder.begin()
        recorder.step(Action("print('before'); broken()"))
    episode = recorder.episode
    assert (episode.outcome, episode.turns[0].output, episode.turns[0].state) == ("error", "before\n", None)
    assert [type(event) for event in heard] == [events.EpisodeBegan, events.TurnBegan, events.EpisodeEnded]


@pytest.mark.parametrize(
    ("code", "status", "reason"),
    [
        ("move_by([0, 0, 0.02])", "reached", None),
        ("move_to([1.05, 0, 0.1])", "unreachable", "refused"),
        ("move_until_contact([0, 0, 1], 0.02)", "reached", "no_contact"),
        ("robot_state()", "ok", None),
        ("deproject('a', 1)", "raised", "bad_argument"),
        ("deproject(9000, 1)", "raised", "bad_argument"),
        ("object_at(5, 500)", "raised", None),
        ("grasps(find_objects()[0].points + [1.0, 0, 0])", "empty", "out_of_reach"),
        ("grasps([0.4, 0.3, 0.2])", "empty", "no_grasp"),
    ],
)
def test_a_call_has_its_status_and_reason_as_fields(env, code, status, reason):
    call = play(env, Scripted(code), 0).turns[0].calls[-1]
    assert (call.status, call.reason) == (status, reason), call.result


def test_a_result_that_only_reads_like_a_motion_is_not_taken_for_one(make):
    @primitive
    def quote() -> str:
        """Returns a text."""
        return "status='unreachable'"

    episode = play(make(primitives=[quote], trace=True), Scripted("quote(); done()"), 0)
    assert episode.turns[0].calls[0].status == "ok" and episode.failure.cause == "other"


def test_the_recorded_frame_rate_is_the_simulators():
    assert pytest.approx(1 / FRAME_RATE) == WATCH_TICKS * CONTROL_PERIOD


@pytest.mark.parametrize(
    "statement",
    [
        "from capgym.runs import load_results; load_results('tests/formats/1/run').overall",
        "import capgym.records, importlib, pkgutil\n"
        "for module in pkgutil.iter_modules(capgym.records.__path__):\n"
        "    importlib.import_module(f'capgym.records.{module.name}')",
    ],
    ids=["load_results", "records"],
)
def test_reading_results_loads_no_simulator(statement):
    result = python("-c", f"{statement}\nimport json, sys; print(json.dumps(list(sys.modules)))", cwd=ROOT)
    loaded = set(json.loads(result.stdout))
    assert "capgym.records.results" in loaded and not loaded & {"mujoco", "cv2", "capgym.expert", "capgym.env"}


@pytest.mark.parametrize("fields", [("reached", ""), (200, 0)])
def test_a_users_own_result_named_motion_is_only_a_result(make, tmp_path, fields):
    @dataclass(frozen=True)
    class Motion(Result):
        status: object
        reason: object

    @primitive
    def nudge() -> Motion:
        """Returns a result of the user's own."""
        return Motion(*fields)

    play(make(primitives=[nudge], trace=True), Scripted("nudge()"), 0, tmp_path)
    assert load_episode(tmp_path).turns[0].calls[0].status == "ok"


def test_a_record_that_cannot_be_written_leaves_no_folder(env, tmp_path):
    unstorable = AgentInfo("test", "odd", settings={"rate": object()})
    with pytest.raises(TypeError), recording_into(tmp_path / "run", env, unstorable, 0) as recorder:
        recorder.begin()
        recorder.finish()
    assert not (tmp_path / "run").exists()


def test_a_record_of_an_unconfined_episode_is_replayed_in_the_sandbox(make, tmp_path):
    episode = play(make(unconfined=True), Scripted("done()"), 0, tmp_path)
    with recorded_env(episode, tmp_path, None, (), unconfined=False) as env:
        env.reset(seed=0)
        assert episode.confinement == "none" and "seccomp" in env.confinement


def test_a_files_name_cannot_lead_out_of_its_record(tmp_path):
    EpisodeWriter(tmp_path / "record").add_file("../outside.png", b"picture")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png")] == ["record/outside.png"]
