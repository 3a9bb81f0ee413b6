import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgym.agents import Action, ChatAgent, Model
from capgym.errors import InputError, TaskError
from capgym.expert import Expert
from capgym.records.splits import with_episodes
from capgym.report.notes import overlap_note
from capgym.runs import load_results, play
from capgym.tasks import Cube, Near
from capgym.train import collect
from capgym.train.data.conversations import read_rows
from capgym.train.data.faults import _FAULTS, FATAL_FAULTS, FaultyTeacher
from tests.support import cli, play_turn, task_of


def rows_of(folder):
    return [json.loads(line) for line in (folder / "sft.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_the_command_writes_successes_only_and_keeps_held_out_tasks_apart(tmp_path):
    tasks = ("capbench/stack", "tabletop/ball-in-bowl")
    faults = ("--faults", "0.25", "--fatal-faults", "0.15")
    result = cli("collect", *tasks, "--seeds", "0-7", *faults, "--set", "image_size=256", "--out", tmp_path)
    assert result.returncode == 0 and "left out of the conversations: tabletop/ball-in-bowl" in result.stdout
    results, rows = load_results(tmp_path), rows_of(tmp_path)
    wins = [(s.task, s.seed) for s in results.scores if s.outcome == "success" and s.task == tasks[0]]
    assert [(row["task"], row["seed"]) for row in rows] == wins and 0 < len(wins) < 8
    assert len(list(tmp_path.glob("episodes/*/*/states.json"))) == 16
    untrained = 0
    for row in rows:
        turns, replies = results.episode(row["task"], row["seed"]).turns, row["messages"][2::2]
        assert all(turn.code in reply["content"][0]["text"] for turn, reply in zip(turns, replies, strict=True))
        assert [reply["weight"] for reply in replies] == [int(not (turn.injected or turn.error)) for turn in turns]
        assert len(row["images"]) == 2 * len(turns) and all((tmp_path / name).exists() for name in row["images"])
        untrained += sum(bool(turn.injected) for turn in turns)
    assert untrained


@pytest.mark.slow
@pytest.mark.parametrize("images", [False, True])
def test_a_row_gives_each_turn_the_very_messages_that_a_chat_agent_sends(tmp_path, server, images):
    first = "```python\nprint('é', robot_state().width); show(look().rgb)\n```"
    server.replies = ["No code.", first, "move_by([0, 0, 0.01])", "Finished.\n```python\ndone()\n```"]
    teacher = ChatAgent(Model("teacher", server.url, images=images))
    (tmp_path / "task.py").write_text(
        "from capgym.tasks import *\nclass Still(Task):\n    instruction = 'Stay.'\n"
        "    def build(self, scene, rng):\n        return Upright(scene.add(Cube('c', 0.04, 'red')))"
    )
    collect(str(tmp_path / "task.py"), [0], tmp_path / "out", teacher=teacher, images=images, image_size=64, workers=1)

    def flat(messages):
        parts = ([{"text": m["content"]}] if isinstance(m["content"], str) else m["content"] for m in messages)
        return ["".join(part.get("text") or "<picture>" for part in each) for each in parts]

    turns = list(read_rows(tmp_path / "out/sft.jsonl")[0].turns())
    assert [flat(turn.messages) for turn in turns] == [flat(each["messages"]) for each in server.requests]
    assert [turn.is_trained for turn in turns] == [False, True, True, True] and turns[1].reply == first
    assert [len(turn.image_files) for turn in turns] == ([2, 4, 5, 5] if images else [0] * 4)


@pytest.mark.slow
def test_nothing_privileged_gets_into_the_data(tmp_path):
    with pytest.raises(InputError, match="privileged"):
        collect("capbench/lift", [0], tmp_path / "a", tier="S1")
    with pytest.raises(TaskError, match="point at pixels"):
        collect("tabletop/open-drawer", [0], tmp_path / "b", images=False, workers=1)
    collect("capbench/stack", range(3), tmp_path / "c", images=False, workers=1)
    replies = [m["content"] for row in rows_of(tmp_path / "c") for m in row["messages"] if m["weight"]]
    assert "objects[" in replies[1] and not any("object_at" in reply for reply in replies)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(_FAULTS) - {"mix-up"}))
def test_each_fault_does_harm_and_only_the_fatal_ones_for_good(make, monkeypatch, name):
    spoil, used = _FAULTS[name], []
    monkeypatch.setattr("capgym.train.data.faults._FAULTS", {name: lambda *given: "" if used else spoil(*given)})
    env = make(images=True, image_size=256)
    teacher = FaultyTeacher(env, Expert, float(name not in FATAL_FAULTS), float(name in FATAL_FAULTS))
    episode = play(env, teacher, 0, watch=lambda episode, event: getattr(event, "injected", 0) and used.append(1))
    assert [turn.injected for turn in episode.turns if turn.injected] == [name]
    assert episode.success == (name not in FATAL_FAULTS) and (name in FATAL_FAULTS or len(episode.turns) > 3)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["capbench/restack", "tabletop/tower", "tabletop/move-near", "tabletop/recover"])
def test_the_expert_solves_tasks_briefly_and_undoes_a_mix_up(make, monkeypatch, task):
    env = make(task, level="brief")
    unspoiled = [play(env, Expert(env), seed) for seed in range(3)]
    assert all(episode.success for episode in unspoiled) and "move_to" not in env.prompt

    mix_up, spoiled = _FAULTS["mix-up"], []

    def mix_up_once(*given):
        code = "" if any(spoiled) else mix_up(*given)
        spoiled.append(code)
        return code

    monkeypatch.setattr("capgym.train.data.faults._FAULTS", {"mix-up": mix_up_once})
    episode = play(env, FaultyTeacher(env, Expert, 1.0), 0)
    ((number, turn),) = [(number, turn) for number, turn in enumerate(episode.turns) if turn.injected]
    assert turn.injected == "mix-up" and turn.code != unspoiled[0].turns[number].code and not turn.success
    # The wrong move is really made, except where it has become put(1, near=1), which is refused.
    assert bool(turn.error) == (task == "tabletop/move-near")
    assert episode.success and len(episode.turns) > len(unspoiled[0].turns)


def test_a_faulty_teacher_recalls_a_turn_without_asking_its_model_and_remembers_a_fatal_fault(env, server):
    server.replies = ["```python\nwait(0.1)\n```"]
    teacher = FaultyTeacher(env, ChatAgent(Model("m", server.url)), rate=0.0, fatal_rate=1.0)
    teacher.reset(env.prompt)
    teacher.recall("Begin.", {}, Action("wait(99)", reply="My earlier reply.", injected="stall"))
    assert server.requests == []
    action = teacher.act("Go on.", {})
    assert server.requests[0]["messages"][-2]["content"] == "My earlier reply."
    assert action.code.strip() == "wait(0.1)" and not action.injected


def test_a_mix_up_gives_the_brief_primitives_other_numbers():
    spoiled = [_FAULTS["mix-up"](code, None, Random()) for code in ("put(2, on=0)", "lift(3)", "put(0)", "see()")]
    assert spoiled == ["put(0, on=2)", "lift(2)", "put(1)", ""]


def test_collect_tells_its_watcher_of_each_episode_and_draws_no_video(tmp_path):
    heard = []
    collect("capbench/lift", range(2), tmp_path, level="brief", images=False, workers=1, watch=heard.append)
    assert [(progress.stage, progress.done) for progress in heard] == [("episodes", done) for done in range(3)]


def test_the_brief_set_says_what_it_sees_and_names_mistakes(make):
    env = make("capbench/restack", level="brief")
    assert "see() first" in env.step("lift(0)")[0]["text"]
    assert play_turn(env, "see()") == "[see] red=0, green=1 on 0\n"
    for number in (2, -1):
        assert f"no object has the number {number}" in env.step(f"put(0, on={number})")[0]["text"]
    assert play_turn(env, "lift(1)") == "[lift] holding green\n"


@given(st.lists(st.integers(0, 120)), st.lists(st.integers(0, 120)), st.sampled_from([None, 50]))
def test_a_split_holds_just_the_episodes_that_were_added(first, second, starts):
    split = with_episodes({}, (("a", seed) for seed in [0, *first]), {"a": starts})
    split = with_episodes(split, (("a", seed) for seed in second), {})
    seen = {seed % (starts or 1000) for seed in (0, *first, *second)}
    assert all((seed in split["a"]) == (seed % (starts or 1000) in seen) for seed in range(200))
    assert overlap_note(split, [("a", 0), ("b", 0)], "it").startswith("Overlap: it was trained on 1 of these 2")


def test_the_brief_expert_brings_each_of_two_things_near_another(make):
    def build(scene, rng):
        places = {"red": (0.42, -0.2), "green": (0.6, -0.12), "blue": (0.42, 0.2), "yellow": (0.6, 0.12)}
        a, b, c, d = (scene.add(Cube(f"{color} cube", 0.035, color), at=at) for color, at in places.items())
        return Near(a, b, within=0.09) & Near(c, d, within=0.09)

    env = make(task_of(build), level="brief")
    assert play(env, Expert(env), 0).success
