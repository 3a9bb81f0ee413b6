import hashlib
import json
import shutil

import av
import cv2
import numpy as np
import pytest

from capgym.agents import Action, AgentInfo
from capgym.errors import InputError
from capgym.expert import Expert
from capgym.primitives import primitive
from capgym.runs import load_episode, play, replay, run
from capgym.runs.call_files import read_calls
from capgym.sandbox.inside import messages
from tests.support import ROOT, Scripted, cli, counts, one_cube


def edit(folder, change):
    record = json.loads((folder / "episode.json").read_text())
    change(record)
    (folder / "episode.json").write_text(json.dumps(record))


@pytest.fixture
def record(make, tmp_path):
    play(
        make(),
        Scripted("x = find_objects()[0]", "move_to(x.position + [0, 0, 0.1])", "done()"),
        4,
        tmp_path / "episode",
    )
    return tmp_path / "episode"


def test_the_record_holds_the_whole_episode(make, tmp_path):
    env = make("capbench/lift", images=True, image_size=64, turns=5)
    played = play(env, Scripted("view = look()\nshow(view.rgb[:8])\nmove_by([0, 0, -0.1])\nmove_to('up')"), 7, tmp_path)
    episode = load_episode(tmp_path)
    assert episode == played
    assert (episode.format, episode.task, episode.seed, episode.options["turns"]) == (2, "capbench/lift", 7, 5)
    assert episode.options["privileged"] is False and "seccomp" in episode.confinement
    assert {"capgym", "mujoco", "python", "cpu"} <= set(episode.versions) and episode.prompt == env.prompt

    (turn,) = episode.turns
    assert [call.name for call in turn.calls] == ["look", "show", "move_by", "move_to"]
    assert turn.calls[2].arguments == "[0, 0, -0.1]" and turn.calls[2].result.startswith("Motion(status='reached'")
    assert turn.calls[3].result.startswith("ValueError") and turn.error == "ValueError"
    assert list(turn.images) == ["front", "wrist", "shown-1"]
    assert (cv2.imread(str(tmp_path / turn.images["wrist"]))[..., ::-1] == env.world.robot.picture("wrist")).all()

    reply, unpacker = messages.decode_from_host(read_calls(tmp_path / turn.calls_file, turn.calls)[0].reply)
    assert (unpacker.unpack(reply.value).rgb == cv2.imread(str(tmp_path / episode.images["front"]))[..., ::-1]).all()
    motion = np.load(tmp_path / "motion.npz")["qpos"]
    assert len(motion) == pytest.approx(turn.time / 0.05 + 1, abs=1)
    assert motion[-1] == pytest.approx(env.world.physics.data.qpos, abs=1e-3)


def test_the_video_shows_the_motion(make, renderer, tmp_path):
    episode = run(make(renderer=renderer), Scripted("move_by([0, 0, -0.15])"), 0, tmp_path)
    with av.open(tmp_path / "episodes/capbench-stack/0/video.mp4") as video:
        assert video.streams.video[0].codec_context.name == "h264"
        frames = [frame.to_ndarray(format="rgb24")[40:].astype(int) for frame in video.decode(video=0)]
    assert len(frames) == pytest.approx(episode.turns[-1].time * 20 + 11, abs=1)
    assert (abs(frames[0] - frames[-1]).max(axis=2) > 40).mean() > 0.02
    assert ((frames[0][..., 0] > 140) & (frames[0][..., 1] < 60)).sum() > 100


@pytest.mark.slow
def test_records_replay_bit_for_bit_in_another_process(make, tmp_path):
    for seed, task in enumerate(["capbench/lift", "capbench/stack", "capbench/restack"]):
        env = make(task, images=True, depth_noise=seed % 2)
        play(env, Expert(env), seed, tmp_path / str(seed))
    result = cli("replay", tmp_path)
    assert result.returncode == 0 and "3 of 3 episodes match" in result.stdout


@pytest.mark.parametrize(
    ("change", "mismatch"),
    [
        (lambda record: record.update(seed=5), "the scene differs from the start"),
        (lambda record: record["turns"][1].update(code="move_to(x.position + [0, 0, 0.100001])"), "after turn 2"),
        (lambda record: record.update(success=True), "success is False"),
        (lambda record: record["options"].update(turns=1), "ended before turn 2"),
    ],
)
def test_a_replay_says_where_it_differs(record, change, mismatch):
    assert replay(record).matches
    edit(record, change)
    assert mismatch in replay(record).mismatch


def test_a_mismatch_exits_with_1_and_names_what_has_changed(record):
    edit(record, lambda record: (record.update(seed=5), record["versions"].update(mujoco="3.0")))
    result = cli("replay", record)
    assert result.returncode == 1 and "mujoco was 3.0" in result.stdout


def test_a_turn_cut_by_a_time_limit_replays(make, tmp_path):
    busy = "steps = 0\nwhile True:\n    steps += 1\n    if steps % 100_000 == 0: wait(0.01)"
    episode = play(make(cpu_seconds=0.2), Scripted(busy, "move_by([0, 0, steps % 1000 * 1e-5])"), 0, tmp_path)
    assert episode.turns[0].timed_out and episode.turns[0].calls
    assert replay(tmp_path).matches


def test_an_outside_answer_is_replayed_from_the_record(make, tmp_path):
    answers = iter([0.01, 0.02])

    @primitive(external=True)
    def ask_a_model() -> float:
        """Never says the same thing twice."""
        return next(answers)

    play(make(primitives=[ask_a_model]), Scripted("move_by([0, 0, ask_a_model()])"), 0, tmp_path)
    assert replay(tmp_path, primitives=[ask_a_model]).matches
    with pytest.raises(InputError, match="ask_a_model"):
        replay(tmp_path)


def test_a_replay_runs_a_users_file_only_if_it_is_unchanged_or_named(make, tmp_path):
    file, folder = shutil.copy(ROOT / "examples/tower.py", tmp_path), tmp_path / "episode"
    play(
        make(file, primitives=[ROOT / "examples/own_primitive.py"]),
        Scripted("height_below([0.3, 0.3, 0.03])"),
        0,
        folder,
    )
    assert replay(folder).matches
    (tmp_path / "tower.py").write_text((ROOT / "examples/tower.py").read_text() + "# edited\n")
    with pytest.raises(InputError, match=r"has changed.*--task"):
        replay(folder)
    assert replay(folder, task=file).matches


def test_a_shared_record_cannot_have_a_file_of_its_own_run(record, tmp_path):
    (planted := tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    entry = {"path": str(planted), "sha256": hashlib.sha256(planted.read_bytes()).hexdigest()}
    edit(record, lambda record: record.update(primitive_files=[str(planted)], source_files=[entry]))
    with pytest.raises(InputError, match="If you trust it"):
        replay(record)
    assert not (tmp_path / "ran").exists()


def test_code_that_does_not_repeat_is_named_as_the_cause(env, tmp_path):
    play(env, Scripted("import time\nmove_by([0, 0, time.time() % 0.05])"), 0, tmp_path)
    assert "made another call 1" in replay(tmp_path).mismatch


def test_an_episode_that_cannot_be_put_in_its_place_is_kept(env, tmp_path):
    (tmp_path / "episodes").write_text("in the way")
    with pytest.raises(InputError, match="The episode is in") as caught:
        run(env, Scripted("print(1)"), 0, tmp_path, video=False)
    assert load_episode(str(caught.value).split("The episode is in ")[1]).turns[0].output == "1\n"


def test_a_task_from_no_file_must_be_given_again(make, tmp_path):
    play(make(one_cube()), Scripted("wait(0.1)"), 0, tmp_path)
    with pytest.raises(InputError, match="--task"):
        replay(tmp_path)
    assert replay(tmp_path, task=one_cube()).matches


def test_a_record_cannot_turn_its_own_confinement_off(record, tmp_path):
    marker = tmp_path / "written"
    edit(
        record,
        lambda r: (r["options"].update(unconfined=True), r["turns"][0].update(code=f"open({str(marker)!r}, 'w')")),
    )
    assert not replay(record).matches and not marker.exists()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("episode.json", lambda data: data[:200], "damaged"),
        ("episode.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "format 3.*Upgrade"),
        ("episode.json", lambda data: data.replace(b'"seed": 4', b'"seed": "4"'), r"damaged.*\$.seed"),
        ("turn-01-calls.gz", lambda data: data[:50], "turn-01-calls.gz is missing or damaged"),
    ],
)
def test_a_damaged_record_is_named(record, file, damage, message):
    (record / file).write_bytes(damage((record / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        replay(record)


def test_one_damaged_record_does_not_sink_the_rest(record):
    shutil.copytree(record, broken := record.parent / "broken")
    (broken / "episode.json").write_text("{")
    result = cli("replay", record.parent)
    assert result.returncode == 1 and "1 of 2 episodes match" in result.stdout and "damaged" in result.stderr


def test_a_fault_is_counted_as_an_error_and_its_turns_are_kept(make, tmp_path):
    @primitive
    def broken() -> None:
        """Fails."""
        raise OSError("no camera")

    episode = run(make(primitives=[broken]), Scripted("wait(0.1)", "broken()"), 0, tmp_path, video=False)
    assert episode.success is None and "no camera" in episode.fault
    assert [turn.code for turn in episode.turns] == ["wait(0.1)", "broken()"]
    assert counts(tmp_path) == {"capbench/stack": (1, 0, 1)}
    assert replay(tmp_path / "episodes/capbench-stack/0", primitives=[broken]).matches


def test_ctrl_c_keeps_what_was_played(env, tmp_path):
    class Interrupted:
        turns = iter(["wait(0.1)"])

        def describe(self):
            return AgentInfo("test", "interrupted")

        def reset(self, prompt):
            pass

        def act(self, text, images):
            for code in self.turns:
                return Action(code)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(env, Interrupted(), 0, tmp_path)
    episode = load_episode(tmp_path / "episodes/capbench-stack/0")
    assert len(episode.turns) == 1 and episode.fault == "KeyboardInterrupt"


def test_running_into_the_same_folder_again_loses_nothing(env, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for number in range(3):
        run(env, Scripted(f"print({number})"), 0, tmp_path, video=False)
    folders = [tmp_path / "earlier/1", tmp_path / "earlier/2", tmp_path]
    assert [load_episode(folder / "episodes/capbench-stack/0").turns[0].output for folder in folders] == [
        "0\n",
        "1\n",
        "2\n",
    ]
    assert {path.name for path in tmp_path.iterdir()} == {
        "notes.txt",
        "earlier",
        "episodes",
        "report.html",
        "summary.json",
        "summary.csv",
        "scores.json",
        "scores.csv",
    }
