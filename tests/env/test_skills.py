import pytest

from capgym.agents import ChatAgent, Model
from capgym.bench import bench
from capgym.env import Skills
from capgym.errors import InputError
from capgym.runs import load_results, replay, run
from capgym.skills import gather_skills
from capgym.skills.extraction import EpisodeCode
from capgym.skills.library import SkillLibrary
from tests.support import Scripted, cli, counts, play_turn, value

GOOD = '''
import math as m
HEIGHT = 0.15

def find(color):
    return next(o for o in find_objects() if o.color == color)

def pick(color):
    """Lift the object of that colour."""
    grasp = grasps(find(color).points)[0]  # the best
    move_to(grasp.position + [0, 0, 0.1], grasp.quaternion)
    move_to(grasp.position)
    close_gripper()
    move_by([0, 0, m.fabs(HEIGHT)])

def unused():
    return 1

seen = find_objects()
def leaning():
    return seen[0]
'''
MUTABLE = "OFF = {'z': 0}; OFF['z'] = 1; max = 3\ndef i(): return OFF\ndef j(): return max"


def lucky(env):
    """A function that has this very scene's position written into it."""
    place, turn = value(env, "[(g := grasps(find_objects()[0].points)[0]).position, g.quaternion]")
    moves = f"move_to(np.add({place}, [0, 0, 0.1]), {turn}); move_to({place}); close_gripper(); move_by([0, 0, 0.15])"
    return f"def grab():\n    {moves}\n    return robot_state().holding, 1.0\nok, far = grab(); print(f'{{far:.1f}}')"


@pytest.mark.slow
def test_what_works_again_is_kept_and_lets_a_model_succeed(server, tmp_path):
    server.replies = [f"```python\n{GOOD}\n```", "```python\nleaning(); pick('red'); done()\n```"]
    bench("capbench/lift", [0], tmp_path / "first", agent=ChatAgent(Model("m", server.url)), video=False, images=False)
    said = cli("skills", tmp_path / "first", "--out", file := tmp_path / "skills.py", "--fresh-seeds", 3).stdout
    assert "with: find, pick." in said and "unused, of capbench/lift, seed 0: the code succeeds without it" in said
    assert "leaning, of capbench/lift, seed 0: it needs the episode's variable seen" in said
    assert "# From: capbench/lift\ndef pick(color):" in file.read_text() and "# the best" in file.read_text()
    assert cli("skills", tmp_path / "first", "--out", file).returncode == 2

    server.replies = ["```python\npick('red'); done()\n```"]
    flags = (
        "bench",
        "capbench/lift",
        "--seeds",
        7,
        "--model",
        "m",
        "--base-url",
        server.url,
        "--no-video",
        "--turns",
        1,
    )
    cli(*flags, "--out", tmp_path / "without")
    assert (
        "The skills came from capbench/lift"
        in cli(*flags, "--out", second := tmp_path / "with", "--skills", file).stdout
    )
    assert [counts(tmp_path / name)["capbench/lift"] for name in ("without", "with")] == [(1, 0, 0), (1, 1, 0)]
    prompt = server.requests[-1]["messages"][0]["content"]
    assert "pick(color)\n    Lift the object of that colour." in prompt and "Called as: find(color)" in prompt

    file.write_text(file.read_text().replace("0.15", "0.0"))
    assert "sha256" in cli(*flags, "--out", second, "--skills", file).stderr
    assert replay(second / "episodes/capbench-lift/7").matches
    assert load_results(second).setup.aids["skills"]["tasks"] == ["capbench/lift"]
    assert {each.function for each in gather_skills([second], tmp_path / "again.py", fresh_seeds=2) if each.kept} == {
        "find",
        "pick",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("rescue", "reason"), [(False, "of 5 fresh seeds"), (True, "succeeds without it")])
def test_a_skill_that_works_on_one_seed_only_is_rejected(make, tmp_path, rescue, reason):
    env = make("capbench/lift")
    turns = [lucky(env), *[f"{GOOD}\nif not ok: open_gripper(); home(); pick('red')"] * rescue]
    assert run(env, Scripted(*turns), 0, tmp_path / "run", video=False).success
    verdict = gather_skills([tmp_path / "run"], file := tmp_path / "skills.py")
    (grab,) = (each for each in verdict if each.function == "grab")
    assert not grab.kept and reason in grab.reason and file.exists() == rescue
    assert not rescue or "grab" not in file.read_text()


def test_a_rejected_helper_stays_out_of_the_prompt(make, tmp_path):
    code = f"{GOOD}\nUP = np.array([0, 0, 0.01])\ndef where(): return [0.5, 0]\n"
    code += "def go(): print(where()[0], UP); pick('red')\ngo()"
    run(make("capbench/lift"), Scripted(code), 0, tmp_path / "run", video=False)
    kept = {each.function for each in gather_skills([tmp_path / "run"], tmp_path / "s.py", fresh_seeds=2) if each.kept}
    env = make("capbench/lift", skills=tmp_path / "s.py")
    assert kept == {"go", "pick", "find"} and "\nwhere()" not in env.prompt and play_turn(env, "go()").startswith("0.5")


def test_the_experts_episodes_give_no_skills(tmp_path):
    bench("capbench/lift", [0], tmp_path / "run", video=False, workers=1)
    with pytest.raises(InputError, match="true state"):
        gather_skills([tmp_path / "run"], tmp_path / "skills.py")


def test_skills_run_only_in_the_sandbox_and_outlast_its_restart(make, tmp_path):
    source = (
        f"import os\nPID = os.getpid()\ndef leak():\n    open({str(tmp_path / 'mark')!r}, 'w')\ndef _pid(): return PID"
    )
    (file := tmp_path / "my skills.py").write_text(source, "utf-8-sig", newline="\r\n")
    env = make(skills=file)
    assert 'File "<my skills.py>", line 4' in env.step("leak()")[0]["text"] and not (tmp_path / "mark").exists()
    first = play_turn(env, "_pid()")
    assert "restarted" in env.step("os._exit(1)")[0]["text"] and play_turn(env, "_pid()") != first
    assert "leak()" in env.prompt and "_pid" not in env.prompt


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:\n", "s, line 1"),
        ("def f(): pass\nf()", "line 2: skills are only definitions"),
        ("X = 1", "no function"),
        ("# Format: [x, y]\n# level: of a shelf\n#FORMAT : 2\ndef f(): pass", "format 2"),
        ("# level: High\ndef f(): pass", "level=high"),
        ("def move_to(): pass", "name of a primitive"),
        ("def f(): pass\nimport torch", "line 2"),
        ("def f(): pass\nX = move_by([0, 0, -0.1])", "calls a primitive"),
        ("def f(): pass\n" + "#" * 300_000, "256 KiB"),
        ("def f(): return " + "-" * 100_000 + "1", "nested|line 1"),
    ],
    ids=range(10),
)
def test_a_bad_library_is_named(make, source, words):
    with pytest.raises(InputError, match=words):
        make(skills=Skills("s", source)).step("pass")


def test_extraction_takes_the_last_version_and_no_scenes_numbers():
    turns = [
        "def f(): return 1",
        "def f(:",
        "x = 0.41\r\ndef f():\r\n# From: nowhere\r\n  return 2\r\ndef g(): return x\r\nf()",
    ]
    program = EpisodeCode([*turns, "def home(): pass\ndef h(): home()", MUTABLE], ["home"])
    assert program.closure("f")["f"].source == "def f():\n  'Called as: f()'\n # From: nowhere\n  return 2"
    for name, words in (("g", "variable x"), ("h", "primitive home"), ("i", "variable OFF"), ("j", "variable max")):
        with pytest.raises(ValueError, match=words):
            program.closure(name)
    assert program.turns_without(["f", "g", "h", "home"])[0] == "x = 0.41\nf()"


def test_a_function_that_needs_a_relative_import_cannot_stand_alone():
    with pytest.raises(ValueError, match="variable x"):
        EpisodeCode(["from . import x", "def f(): return x"], []).closure("f")


def test_of_two_functions_with_one_name_the_first_stays():
    first, reworded, different = (
        EpisodeCode([code], []).closure("f")
        for code in ("def f(): return 1", "def f():\n  'Doc.'\n  return 1  # one", "def f(): return 2")
    )
    library = SkillLibrary("low")
    library.add("f", first, ["a"])
    assert library.conflicting_name(different) == "f" and library.conflicting_name(reworded) is None
    library.add("f", reworded, ["b"])
    assert library.source().endswith("# From: a, b\ndef f(): return 1\n")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_source_given_as_text_may_end_its_lines_in_any_way(end):
    lines = ["\ufeff# Level: low", "# Helper: hidden", "def inner(): pass", "", "def outer(x=1): pass"]
    skills = Skills("s", end.join(lines))
    assert skills.level == "low" and skills.manual().splitlines()[2:] == ["outer(x=1)"]
