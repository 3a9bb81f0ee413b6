"""Agents that users write, from a file and from Python."""

import pytest

from capgym.agents import FileAgent
from capgym.bench import bench
from capgym.errors import InputError
from capgym.runs import compare, play, replay, run
from tests.support import PICK_RED, ROOT, cli, counts


class Lifter:
    def __init__(self, height=0.15):
        self.code = f"{PICK_RED}move_by([0, 0, {height}])\ndone()"

    def reset(self, prompt):
        pass

    def act(self, text, images):
        return self.code


@pytest.mark.slow
def test_an_agent_from_a_file_plays_a_run_and_a_benchmark(tmp_path):
    agent = ("--agent", f"{ROOT}/examples/own_agent.py:Lifter", "--no-video")
    assert "Success" in cli("run", "capbench/lift", *agent, "--out", tmp_path / "one").stdout
    cli("bench", "capbench/lift", "--seeds", "3-4", *agent, "--out", tmp_path / "many")
    assert counts(tmp_path / "many") == {"capbench/lift": (2, 2, 0)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "name", "status", "words"),
    [
        ("return 1 / 0", "", 1, "line 5: ZeroDivisionError"),
        ("return 3", "", 2, "must return code"),
        ("from capgym.agents import Action; return Action('1', usage=3)", "", 2, "$.usage"),
        ("return (", "", 2, "line 5: SyntaxError"),
        ("pass", ":Min", 2, "Choose from: Mine"),
    ],
)
def test_a_mistake_in_an_agent_is_named_with_its_line(tmp_path, body, name, status, words):
    source = f"class Mine:\n  def reset(self, prompt): pass\n\n  def act(self, text, images):\n    {body}\n"
    (file := tmp_path / "my agent.py").write_text(source, "utf-8-sig", newline="\r\n")
    result = cli("run", "capbench/lift", "--agent", f"{file}{name}", "--out", tmp_path / "run", "--no-video")
    assert result.returncode == status and words in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_plain_object_or_class_plays_and_is_privileged_only_if_it_got_the_env(tmp_path):
    sources = {"object": Lifter(), "class": Lifter, "with the env": lambda env: Lifter()}
    for name, source in sources.items():
        results = bench("capbench/lift", [0], tmp_path / name, agent=source, video=False)
        assert results.overall.successes == 1
        assert (results.setup.agent.name, results.setup.agent.privileged) == ("Lifter", name == "with the env")
    assert compare(tmp_path / "object", str(tmp_path / "class")).overall.pairs == 1
    with pytest.raises(InputError, match='Did you mean "capbench/lift"'):
        results.episode("capbench-lift", 0)
    with pytest.raises(InputError, match=r"whole run.*capbench-lift/0"):
        replay(results.folder)


def test_what_only_the_command_line_takes_is_refused_in_words(make, tmp_path):
    with pytest.raises(InputError, match="use FileAgent"):
        bench("capbench/lift", [0], tmp_path, agent="mine.py:Mine")
    with pytest.raises(InputError, match=r"such as range\(100\)"):
        bench("capbench/lift", "0-1", tmp_path)
    with pytest.raises(InputError, match=r"env from capgym\.make"):
        run("capbench/lift", Lifter(), 0, tmp_path)
    (agent := Lifter()).describe = dict
    with pytest.raises(InputError, match="describe must return"):
        play(make(), agent, 0)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_changed_import_of_the_agent_stops_a_run_from_going_on(tmp_path):
    source = "import its_helper\nclass Mine:\n  def reset(self, prompt): pass\n  def act(self, text, images): pass\n"
    (file := tmp_path / "mine.py").write_text(source)
    (helper := tmp_path / "its_helper.py").write_text("A = 1")
    bench("capbench/lift", [0], tmp_path / "run", agent=FileAgent(str(file)), video=False)
    helper.write_text("A = 2")
    with pytest.raises(InputError, match=r"mine\.py, with what it imports, is"):
        bench("capbench/lift", [0], tmp_path / "run", agent=FileAgent(str(file)), video=False)
