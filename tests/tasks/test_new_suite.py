"""A suite is added by one new module, here in a copy of the source."""

import json
import shutil

import pytest

from tests.support import ROOT, cli

SUITE = '''
from capgym.tasks import Predicate, Task
from capgym.tasks.success_rule import SuccessRule
from capgym.tasks.suite import Budget, Suite

RULE = SuccessRule(counts_first_moment=True, prompt="One moment is enough.", note="Demo counts the first moment.")


class IsEarly(Predicate):
    def holds(self, state):
        return 0 < state.time < 0.2 and state.hands[0].width > 0


class Dip(Task):
    """Hold for a moment."""

    instruction = "Move the hand."
    solution = "move_by([0, 0, -0.1])"

    def build(self, scene, rng):
        return IsEarly()


SUITES = [
    Suite(
        name="demo",
        tasks={"demo/dip": Dip},
        budget=Budget(max_turns=3, sim_seconds=17),
        success_rule=RULE,
        port_of="DemoBench",
        caveats={"demo/dip": "It asks for nothing."},
    )
]
'''


@pytest.mark.slow
def test_a_new_module_of_suites_brings_its_budget_success_rule_and_notes(tmp_path):
    for package in ("capgym", "robots", "primitives", "tasks", "hardware"):
        shutil.copytree(ROOT / package, tmp_path / package)
    (tmp_path / "tasks/suites/demo.py").write_text(SUITE)
    bench = ["bench", "demo", "--seeds", "0", "--workers", "1", "--no-images", "--no-video"]

    played = cli(*bench, "--out", "run", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert played.returncode == 0, played.stderr
    (record,) = (tmp_path / "run").rglob("episode.json")
    episode = json.loads(record.read_text())
    assert (episode["options"]["turns"], episode["options"]["sim_seconds"]) == (3, 17)
    assert "One moment is enough." in episode["prompt"]
    assert (episode["success"], episode["success_at_rest"]) == (True, False)
    report = (tmp_path / "run/report.html").read_text()
    for note in ("ports from DemoBench", "Demo counts the first moment.", "It asks for nothing."):
        assert note in report

    refused = cli(*bench, "--out", "longer", "--turns", "4", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert refused.returncode != 0 and "demo allows up to 3 turns" in refused.stderr
