import os
import shutil
import subprocess
import sys

import pytest

from capgym.cli.flags import parse_seeds
from capgym.errors import InputError
from capgym.runs import load_episode
from tests.support import ROOT, cli


@pytest.mark.slow
def test_new_never_overwrites_and_check_exits_with_1_on_a_fault(tmp_path):
    assert cli("tasks", "new", "t.py", cwd=tmp_path).returncode == 0
    (tmp_path / "t.py").write_text(
        mine := (tmp_path / "t.py").read_text().replace('bowl"), within=NEAR', 'bowl"), at=(0.9, 0)')
    )
    assert cli("tasks", "new", "t.py", cwd=tmp_path).returncode == 2 and (tmp_path / "t.py").read_text() == mine
    result = cli("tasks", "check", "t.py", "--seeds", "0-1", cwd=tmp_path)
    assert result.returncode == 1 and "FAILED   in reach" in result.stdout and "ok       at rest" in result.stdout


@pytest.mark.slow
def test_an_installed_packages_task_is_listed_played_and_replayed(tmp_path):
    shutil.copy(ROOT / "examples/tower.py", tmp_path / "my_lab.py")
    (info := tmp_path / "my_lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[capgym.tasks]\nlab/tower = my_lab:Tower\nlab/broken = my_lab:Missing\n")
    listing = cli("tasks", "list", cwd=tmp_path).stdout
    assert "lab/tower" in listing and "(a port)" in listing and listing.count("(held out)") == 6
    assert "Success" in cli("run", "lab/tower", "--no-video", "--out", "out", cwd=tmp_path).stdout
    assert cli("replay", "out", cwd=tmp_path).returncode == 0
    broken = cli("run", "lab/broken", cwd=tmp_path)
    assert broken.returncode == 2 and "Missing" in broken.stderr


@pytest.mark.slow
def test_the_shell_plays_what_is_typed_and_records_it(tmp_path):
    typed = "?\nx = [1,\n 2]\nfor each in x:\n    print(each * 21)\n\nnonsense(\n)\nmove_by([0, 0, -0.05]).status\n"
    command = [sys.executable, "-m", "capgym", "shell", "capbench/lift", "--no-video", "--out", tmp_path]
    result = subprocess.run(command, input=typed, capture_output=True, text=True)
    assert result.returncode == 0 and "find_objects(" in result.stdout and "21\n42\n" in result.stdout
    assert "NameError" in result.stdout and "'reached'" in result.stdout and (tmp_path / "latest-front.png").exists()
    assert len(load_episode(tmp_path / "episodes/capbench-lift/0").turns) == 4


@pytest.mark.slow
def test_watching_opens_a_window_and_changes_nothing(tmp_path):
    if not shutil.which("xvfb-run"):
        pytest.skip("needs xvfb-run")
    command = ["xvfb-run", "-a", sys.executable, "-m", "capgym", "run", "capbench/lift", "--watch", "--no-video"]
    environment = {name: text for name, text in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    result = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0 and "Success" in result.stdout, result.stderr
    assert cli("replay", tmp_path).returncode == 0


@pytest.mark.slow
def test_watching_with_no_display_says_so(tmp_path):
    for arguments in (("run", "capbench/lift", "--watch"), ("tasks", "show", "capbench/lift", "--viewer")):
        result = cli(*arguments, cwd=tmp_path, DISPLAY="", WAYLAND_DISPLAY="")
        assert result.returncode == 2 and "needs a display" in result.stderr


def test_seeds_are_numbers_and_ranges():
    assert parse_seeds(" 3, 0\u20132,3 ", 10) == [3, 0, 1, 2]
    for text in ("", "5-1", "a", "-1", "0-99999999999"):
        with pytest.raises(InputError, match="--seeds"):
            parse_seeds(text, 10)
