import pytest

import capgym
from capgym.errors import TaskError
from capgym.tasks.loader import load_task

SOURCE = """\
from capgym.tasks import Cube, Lifted, Task

class Mine(Task):
    instruction = "Lève le cube."

    def build(self, scene, rng):
        return Lifted(scene.add(Cube("cube", 0.04, "Grey")))
"""


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.encode(),
        SOURCE.encode("utf-8-sig").replace(b"\n", b"\r\n"),
        SOURCE.encode("utf-16"),
        SOURCE.encode("cp1252").replace(b"\n", b"\r"),
        ("# coding: latin-1\n" + SOURCE).encode("latin-1"),
    ],
    ids=["utf-8", "bom and crlf", "utf-16", "windows-1252", "latin-1"],
)
def test_a_task_file_loads_however_it_was_saved(tmp_path, data):
    (file := tmp_path / "ma tâche.py").write_bytes(data)
    with capgym.make(str(file), images=False) as env:
        assert env.task.id == "ma tâche" and env.reset(seed=0)[0]["text"] == "Lève le cube."


def test_a_file_named_tasks_with_a_module_beside_it_loads(tmp_path):
    (tmp_path / "my_sizes.py").write_text("SIZE = 0.04")
    (tmp_path / "tasks.py").write_text("from my_sizes import SIZE\n" + SOURCE)
    assert load_task(tmp_path / "tasks.py").id == "tasks"


def test_one_of_several_classes_is_chosen_by_name(tmp_path):
    (file := tmp_path / "two.py").write_text(SOURCE + "\nclass Other(Mine): pass\n")
    with pytest.raises(TaskError, match=r"several tasks.*two.py:Mine"):
        load_task(file)
    assert load_task(f"{file}:Other").id == "two:Other"
    with pytest.raises(TaskError, match='Did you mean "Other"'):
        load_task(f"{file}:Othr")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Mine(Task):", "class Mine(Task)", "line 3: SyntaxError"),
        ("import Cube,", "import Cub,", "line 1: ImportError"),
        ("0.04", "SIZE", "line 7: NameError"),
        ("0.04", "40", "line 7: cube: size must be"),
        ("return ", "", "must return a goal"),
        ("def build", "def biuld", "abstract"),
        ("instruction", "instrucion", "has no instruction"),
        ("    instruction", "    rig = 'ur5e'\n    instruction", "rig must be"),
        ("    instruction", "    solution = []\n    instruction", "solution must be"),
        ("(Task)", "", "defines no subclass"),
    ],
)
def test_a_mistake_in_a_task_file_is_reported_with_its_line(tmp_path, old, new, message):
    (file := tmp_path / "mine.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(TaskError, match=message), capgym.make(file, images=False) as env:
        env.reset(seed=0)


def test_an_unknown_id_gets_a_suggestion_and_letter_case_does_not_matter():
    assert load_task(" CaPBench/Stack ").id == "capbench/stack"
    with pytest.raises(TaskError, match=r'No task "capbench/stak"\. Did you mean "capbench/stack"'):
        load_task("capbench/stak")


def test_a_missing_huge_or_binary_file_is_named(tmp_path):
    (tmp_path / "huge.py").write_bytes(b"#" * (5 << 20))
    (tmp_path / "binary.py").write_bytes(b"\x89PNG\0\0")
    for name, message in (("none.py", "No such file"), ("huge.py", "larger than 4 MiB"), ("binary.py", "not text")):
        with pytest.raises(TaskError, match=message):
            load_task(tmp_path / name)


@pytest.mark.parametrize(("name", "words"), [("Lift", 'mean "capbench/lift"'), ("capbench", "is a suite")])
def test_half_an_id_is_told_the_other_half(name, words):
    with pytest.raises(TaskError, match=words):
        load_task(name)
