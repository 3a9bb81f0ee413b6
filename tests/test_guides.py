"""The guides, as they are written. CAPGYM_VENV names another installation to follow them with."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from tests.guides import script
from tests.support import PICK_RED, ROOT, counts, plain_environment

BIN = Path(os.environ.get("CAPGYM_VENV", sys.prefix), "bin")
LIFT = f"```python{PICK_RED}move_by([0, 0, 0.15])\n```"


@pytest.fixture
def shell(tmp_path):
    def shell(text, **variables):
        environment = plain_environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables)
        ran = subprocess.run(["bash", "-c", text], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    return shell


@pytest.mark.slow
def test_a_model_is_benchmarked(shell, tmp_path, server):
    server.replies = [LIFT]
    shell(script("benchmark"), MODEL="scripted", URL=server.url)
    assert [counts(tmp_path / "runs" / run)["capbench/lift"][1] for run in ("expert", "high", "low")] == [3, 0, 3]
    assert (tmp_path / "comparison.html").exists()
    assert "0 at S2, and 3 at S3" in shell(f"python '{ROOT}/examples/compare_tiers.py' scripted {server.url}")


@pytest.mark.slow
def test_a_new_drawer_task_is_solved(shell, tmp_path):
    assert int(shell("capgym tasks new short.py >/dev/null && wc -l <short.py")) <= 30
    before, after = shell(script("task")).split("shut the drawer", 1)
    assert "Success" in before and "Success" in after
    assert cv2.imread(str(tmp_path / "my_task-seeds.png")).shape == (756, 1280, 3)


@pytest.mark.slow
def test_a_cube_is_lifted_across_the_bridge(shell, tmp_path):
    said = shell(script("arm"))
    assert said.count("holding=True") == 2 and "Cleared. It had been" in said
    assert ": success" in (tmp_path / "server.log").read_text()
    assert "reached" in shell(f"python '{ROOT}/examples/drive_arm.py'")
