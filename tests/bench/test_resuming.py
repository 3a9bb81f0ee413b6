"""An episode goes on from where it stopped, and a run goes on only with the very same things."""

import json
import random
import shutil
import signal
import threading

import pytest

from capgym.agents import AgentInfo, ChatAgent, FileAgent, Model, ProgramAgent
from capgym.bench import bench
from capgym.errors import InputError, ModelSetupError
from capgym.primitives import primitive
from capgym.report.notes import notes
from capgym.runs import compare, load_results, replay
from capgym.tasks import Cube, Lifted, Task
from tests import unruly_model
from tests.support import PICK_RED, ROOT, Scripted, block, cli, delta, error, python, stored, streamed, until

QUICK = {"video": False, "images": False, "workers": 1}
TURNS = [block(f"import random; secret = random.random(){PICK_RED}"), block("move_by([0, 0, 0.15]); print(secret)")]
LAST = block("assert grip.holding and secret; done()")
TASK = """
import json, os
from pathlib import Path
from capgym.tasks import *
HERE = Path(__file__).parent

class High(Predicate):
    def holds(self, state):
        return state["it"].position[2] > {judged}

class Mine(Task):
    instruction = "Lift it."
    version = {version}

    def build(self, scene, rng):
        return Lifted(scene.add({thing}), height={height}) & High()
"""
USUAL = {"thing": "Cube('it', 0.04, 'red')", "height": 0.1, "judged": 0.1, "version": 1}


def write_task(folder, **parts):
    folder.mkdir(exist_ok=True)
    (file := folder / "mine.py").write_text(TASK.format(**USUAL | parts))
    return file


def cuboid(half):
    corners = [f"v {x * half} {y * half} {z * 0.02}" for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]
    return "\n".join([*corners, *(f"f {' '.join(face)}" for face in ("1243", "5786", "1562", "3487", "1375", "2684"))])


def assert_whole(results, server):
    """The episode succeeded with its variables, and each of its three turns was paid for once."""
    episode = results.episode("capbench/lift", 0)
    assert episode.success and [turn.error for turn in episode.turns] == [None] * 3
    assert [len(request["messages"]) for request in server.requests if len(request["messages"]) < 6] == [2, 4]
    assert server.requests[-1]["messages"] == server.requests[2]["messages"] and results.overall.input_tokens == 300
    assert replay(results.folder / "episodes/capbench-lift/0").matches and not (results.folder / "unfinished").exists()


@pytest.mark.slow
def test_an_unruly_model_scores_what_its_coins_say_through_outages_with_32_in_flight(tmp_path):
    tally, model = unruly_model.score(unruly_model.FAILURES, 0.2, 32, 40, tmp_path)
    coin = random.Random(1)
    assert tally.successes == sum(coin.random() < 0.5 for _ in range(40)) and model.lost >= len(unruly_model.FAILURES)
    assert (tally.errors, model.first_turns) == (0, 40) and tally.retries >= model.outages > 5
    assert json.loads((tmp_path / "summary.json").read_text())["overall"]["retries"] == tally.retries


@pytest.mark.slow
@pytest.mark.parametrize("fault", [error(503, "down"), error(402, "no credit")], ids=("outage", "empty account"))
def test_a_later_command_goes_on_from_the_request_that_failed(tmp_path, server, fault):
    server.replies = [*TURNS, fault]
    flags = ("--model", "m", "--base-url", server.url, "--retries", 0, "--no-video", "--set", "image_size=128")
    assert cli("bench", "capbench/lift", "--seeds", 0, *flags, "--out", tmp_path).returncode
    server.replies = [LAST]
    assert cli("bench", "capbench/lift", "--seeds", 0, *flags, "--out", tmp_path).returncode == 0
    assert_whole(load_results(tmp_path), server)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["run", "worker"])
def test_an_episode_outlives_a_kill(start, tmp_path, server, victim):
    killed = threading.Event()
    server.replies = [*TURNS, lambda request: killed.wait(120) and "drop", LAST]
    command = ("bench", "capbench/lift", "--seeds", 0, "--model", "m", "--base-url", server.url, "--no-video")
    command += ("--no-images", "--out", tmp_path)
    run = start("capgym", *command)
    journal = tmp_path / "unfinished/capbench-lift/0.json"
    until(lambda: len(server.requests) == 3 and len(json.loads(journal.read_text())["turns"]) == 2)
    for process in [run] if victim == "run" else run.children():
        process.send_signal(signal.SIGKILL)
    if victim == "run":
        run.wait()
        run = start("capgym", *command)
    assert run.wait() == 0
    killed.set()
    assert_whole(load_results(tmp_path), server)


def test_an_own_agent_that_raises_is_asked_for_the_same_turn(tmp_path):
    class Flaky:
        def reset(self, prompt):
            self.asked = 0

        def act(self, text, images):
            self.asked += 1
            if self.asked == 2:
                raise ConnectionError("down")
            return "wait(0.1)" if self.asked == 1 else "done()"

    (score,) = bench("capbench/lift", [0], tmp_path, agent=Flaky, **QUICK).scores
    assert (score.outcome, score.turns, score.retries) == ("failure", 2, 1)


@pytest.mark.slow
def test_a_fault_within_a_turn_runs_the_same_code_again(tmp_path, server):
    marker = tmp_path / "failed once"

    @primitive
    def flaky() -> None:
        """Fails the first time."""
        if not marker.exists():
            marker.touch()
            raise OSError("no camera")

    server.replies = [TURNS[0], TURNS[1].replace("print", "flaky(); print"), LAST]
    agent = ChatAgent(Model("m", server.url))
    results = bench("capbench/lift", [0], tmp_path / "run", agent=agent, primitives=[flaky], **QUICK)
    assert (results.overall.successes, results.overall.retries, len(server.requests)) == (1, 1, 3)


@pytest.mark.slow
def test_a_journal_of_other_settings_is_not_gone_on_with(tmp_path, server):
    server.replies = [TURNS[0], error(402, "no credit"), "done()"]
    with pytest.raises(ModelSetupError):
        bench("capbench/lift", [0], tmp_path, agent=ChatAgent(Model("one", server.url)), **QUICK)
    results = bench("capbench/lift", [0], tmp_path, agent=ChatAgent(Model("other", server.url)), **QUICK)
    assert [turn.code for turn in results.episode("capbench/lift", 0).turns] == ["done()"]


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 4])
def test_two_models_behind_one_name_are_not_pooled(tmp_path, server, concurrency):
    dated, other = (streamed("done()", model=name) for name in ("m-2026-01-01", "cheaper"))
    server.replies = [dated, dated, other]
    settings = QUICK | {"agent": ChatAgent(Model("m", server.url)), "concurrency": concurrency}
    with pytest.raises(ModelSetupError, match="Two models are not scored as one"):
        bench("capbench/lift", range(6), tmp_path, **settings)
    (kept,) = json.loads((tmp_path / "summary.json").read_text())["answered_by"].values()
    server.replies = [other if kept == "m-2026-01-01" else dated]
    with pytest.raises(ModelSetupError, match=f'earlier with "{kept}"'):
        bench("capbench/lift", range(6), tmp_path, **settings)
    server.replies = [streamed("done()", model=kept)]
    results = bench("capbench/lift", range(6), tmp_path, **settings)
    assert [results.episode("capbench/lift", seed).answered_by for seed in range(6)] == [{"m": kept}] * 6


@pytest.mark.slow
def test_a_timeout_that_has_cut_a_reply_off_may_not_change(tmp_path, server):
    server.replies = [[delta("Well")] + [0.05, delta(" then")] * 400, "done()"]
    short, long = (ChatAgent(Model("m", server.url, timeout=seconds)) for seconds in (1, 60))
    assert "ran past the timeout" in " ".join(notes(bench("capbench/lift", [0], tmp_path, agent=short, **QUICK)))
    with pytest.raises(InputError, match="the timeout is 60 s now, and was 1 s"):
        bench("capbench/lift", [0, 1], tmp_path, agent=long, **QUICK)


@pytest.mark.slow
def test_a_turn_that_read_a_clock_keeps_its_motion_and_its_variables(tmp_path, server):
    server.replies = [
        block("import time; wait(0.1 + time.time() % 0.5); kept = 1"),
        error(402, "no credit"),
        "kept; done()",
    ]
    settings = QUICK | {"agent": ChatAgent(Model("m", server.url))}
    with pytest.raises(ModelSetupError):
        bench("capbench/lift", [0], tmp_path, **settings)
    (before,) = json.loads((tmp_path / "unfinished/capbench-lift/0.json").read_text())["turns"]
    first, second = bench("capbench/lift", [0], tmp_path, **settings).episode("capbench/lift", 0).turns
    assert first.calls[0].time == before["calls"][0]["time"] and second.error is None


@pytest.mark.slow
def test_weights_that_an_agent_names_are_part_of_the_run(tmp_path):
    (weights := tmp_path / "head.safetensors").write_text("1")
    (agent := Scripted()).weights = weights
    bench("capbench/lift", [0], tmp_path / "run", agent=agent, **QUICK)
    weights.write_text("2")
    with pytest.raises(InputError, match="the agent's code and arguments"):
        bench("capbench/lift", [0, 1], tmp_path / "run", agent=agent, **QUICK)


@pytest.mark.slow
def test_a_moderated_first_request_spoils_only_its_episode(tmp_path, server):
    server.replies = [error(403, "Your input was flagged by moderation."), "done()"]
    results = bench("capbench/lift", range(2), tmp_path, agent=ChatAgent(Model("m", server.url)), **QUICK)
    assert [score.outcome for score in results.scores] == ["error", "failure"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "file", "before", "after"),
    [
        ({"thing": "FromFile('it', HERE / 'it.obj', 'red')"}, "it.obj", cuboid(0.02), cuboid(0.03)),
        ({"height": "json.loads((HERE / 'goal.json').read_text())"}, "goal.json", "0.1", "0.5"),
        ({"judged": "float((HERE / '../bar.txt').read_text())"}, "../bar.txt", "0.1", "0.5"),
        # Another program reads it, so only the scene that comes of it can show the change.
        ({"height": "float(os.popen(f'cat {HERE}/goal.txt').read())"}, "goal.txt", "0.1", "0.5"),
    ],
    ids=("mesh", "json", "read in judging", "read by another program"),
)
def test_a_changed_data_file_is_refused(tmp_path, parts, file, before, after):
    task, out = write_task(tmp_path / "task", **parts), tmp_path / "run"
    (task.parent / file).write_text(before)
    bench(task, [0], out, agent=Scripted(), **QUICK)
    (task.parent / file).write_text(after)
    with pytest.raises(InputError, match=r"which its episodes read, has changed|seed 0 of mine now gives other"):
        bench(task, [0, 1], out, agent=Scripted(), **QUICK)
    (task.parent / file).write_text(before)
    moved = task.parent.rename(tmp_path / "moved") if file.endswith(("obj", "json")) else task.parent
    assert bench(moved / task.name, [0, 1], out, agent=Scripted(), **QUICK).overall.episodes == 2


def test_a_file_that_changes_in_mid_run_stops_it(tmp_path):
    task = write_task(tmp_path, height="float((HERE / 'goal.txt').read_text())")
    (goal := tmp_path / "goal.txt").write_text("0.1")

    def meddle(progress):
        if progress.score:
            goal.write_text("0.55")

    with pytest.raises(InputError, match=r"goal\.txt has changed since the run began"):
        bench(task, range(30), tmp_path / "run", agent=Scripted(), watch=meddle, **QUICK)
    assert len(stored(tmp_path / "run")) <= 2


class Modest(Scripted):
    def describe(self):
        return AgentInfo("test", "says nothing of its arguments")


def closure(code):
    return lambda: Scripted(code)


def own_primitive(seconds):
    @primitive
    def pause() -> float:
        """Gives a time."""
        return seconds

    return pause


class Sized(Task):
    instruction = "Lift it."

    def __init__(self, sizes):
        self.sizes = sizes

    def build(self, scene, rng):
        return Lifted(scene.add(Cube("it", self.sizes[0], "red")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        lambda n: {"agent": Modest(f"wait({n})")},
        lambda n: {"agent": closure(f"wait({n})")},
        lambda n: {"primitives": [own_primitive(n)]},
        lambda n: {"tasks": Sized([0.04, n])},
    ],
    ids=("agent", "closure", "primitive", "task"),
)
def test_an_objects_arguments_are_part_of_the_run(tmp_path, settings):
    usual = QUICK | {"tasks": "capbench/lift", "agent": Scripted(), "out": tmp_path}
    bench(seeds=[0], **usual | settings(1))
    with pytest.raises(InputError, match="other settings"):
        bench(seeds=[0, 1], **usual | settings(2))
    assert bench(seeds=[0, 1], **usual | settings(1)).overall.episodes == 2


@pytest.mark.slow
def test_a_scene_is_the_same_whatever_its_worker_played_before(tmp_path):
    task = write_task(tmp_path / "task")
    (program := tmp_path / "move.py").write_text("move_by([0, 0, 0.01]); done()")
    bench(task, range(3), tmp_path / "run", agent=ProgramAgent(program), **QUICK)
    assert bench(task, range(4), tmp_path / "run", agent=ProgramAgent(program), **QUICK).overall.episodes == 4


@pytest.mark.slow
def test_a_scripts_agent_is_the_same_in_another_process_until_its_code_changes(tmp_path):
    script = """
import dataclasses, enum, logging, random, re, sys
from capgym.bench import bench
LOG, WORDS, Mood = logging.getLogger("mine"), {"a", "b", "c", "d"}, enum.Enum("Mood", "CALM")

def code(): return "done()"

@dataclasses.dataclass
class Mine:
    rng: random.Random
    def reset(self, prompt): LOG.debug(WORDS, Mood.CALM, re.compile("x"))
    def act(self, text, images): return code()

bench("capbench/lift", range(int(sys.argv[1])), "run", agent=Mine(random.Random(1)), video=False, images=False)
"""
    (tmp_path / "play.py").write_text(script)
    assert [python("play.py", count, cwd=tmp_path).stderr for count in (1, 2)] == ["", ""]
    (tmp_path / "play.py").write_text(script.replace("done()", "wait(1)"))
    assert "the agent's code and arguments" in python("play.py", 3, cwd=tmp_path).stderr


@pytest.mark.slow
def test_what_an_agents_file_reads_is_part_of_the_run_and_what_it_writes_is_not(tmp_path, monkeypatch):
    (tmp_path / "agent.py").write_text(
        "import os, pathlib\nHERE = pathlib.Path(__file__).parent\nclass Mine:\n"
        "    def reset(self, prompt):\n"
        "        (HERE / 'new').write_text((HERE / 'log').read_text() + os.environ['MAX_TOKENS'])\n"
        "        os.replace(HERE / 'new', HERE / 'log')\n"
        "    def act(self, text, images): return (HERE / 'code.txt').read_text()\n"
    )

    def go_on(count, mood, code):
        monkeypatch.setenv("MAX_TOKENS", mood)
        (tmp_path / "code.txt").write_text(code)
        bench("capbench/lift", range(count), tmp_path / "run", agent=FileAgent(str(tmp_path / "agent.py")), **QUICK)

    (tmp_path / "log").touch()
    go_on(1, "calm", "done()")
    go_on(3, "calm", "done()")
    with pytest.raises(InputError, match=r"code\.txt, which its episodes read, has changed"):
        go_on(4, "calm", "wait(1); done()")
    with pytest.raises(InputError, match=r"the digest of agent\.py"):
        go_on(4, "wild", "done()")


@pytest.mark.slow
def test_a_change_of_capgyms_own_source_is_refused(tmp_path):
    for folder in ("capgym", "robots", "primitives", "tasks", "hardware"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    command = ("bench", "capbench/lift", "--no-video", "--no-images", "--out", "run", "--seeds")
    assert cli(*command, 0, cwd=tmp_path, PYTHONPATH=str(tmp_path)).returncode == 0
    with (tmp_path / "primitives/motion.py").open("a") as module:
        module.write("SPEED = 0.1\n")
    result = cli(*command, "0-1", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert result.returncode == 2 and "capgym's source" in result.stderr


def test_a_run_that_does_not_say_which_source_played_it_opens_and_is_not_gone_on_with(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run")
    with pytest.raises(InputError, match=r"capgym's source is .* now, and was not set"):
        bench("tabletop/pick-named", [41], run, **QUICK)
    assert load_results(run).overall.successes == 1


@pytest.mark.slow
def test_a_tasks_version_is_recorded_and_respected(tmp_path):
    first, second = (
        bench(write_task(tmp_path, version=version), [0], tmp_path / str(version), agent=Scripted(), **QUICK)
        for version in (1, 2)
    )
    assert second.episode("mine", 0).task_version == 2
    assert json.loads((tmp_path / "2/summary.json").read_text())["task_versions"] == {"mine": 2}
    assert compare(first, second).obstacles == ["mine is version 1 in one, and version 2 in the other"]
    with pytest.raises(InputError, match="mine is version 2 now, and was version 1"):
        bench(tmp_path / "mine.py", [1], tmp_path / "1", agent=Scripted(), **QUICK)


@pytest.mark.slow
def test_runs_of_a_task_whose_data_differ_are_not_compared(tmp_path):
    task = write_task(tmp_path, height="float((HERE / 'goal.txt').read_text())")
    for height in ("0.1", "0.5"):
        (tmp_path / "goal.txt").write_text(height)
        bench(task, [0], tmp_path / height, agent=Scripted(), **QUICK)
    assert "other objects, instructions or goals" in compare(tmp_path / "0.1", tmp_path / "0.5").obstacles[0]
