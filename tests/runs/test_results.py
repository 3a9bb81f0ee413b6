import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from capgym.records.statistics import mcnemar, paired_interval, wilson
from capgym.runs import compare, load_results, write_report
from tests.support import cli, invented_run


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_the_interval_and_the_test_agree_with_scipys(one, other):
    if one + other:
        exact = stats.binomtest(one, one + other)
        assert wilson(one, one + other) == pytest.approx(tuple(exact.proportion_ci(method="wilson")), abs=1e-9)
        assert mcnemar(one, other) == pytest.approx(exact.pvalue, rel=1e-6, abs=1e-200)


def test_the_interval_of_a_difference_covers_the_truth_95_times_in_100():
    draws = np.random.default_rng(0).multinomial(100, [0.05, 0.15, 0.8], 4000)
    intervals = np.array([paired_interval(lost, gained, 100) for lost, gained, _ in draws])
    assert ((intervals[:, 0] < 0.1) & (intervals[:, 1] > 0.1)).mean() == pytest.approx(0.95, abs=0.015)


def test_errors_are_in_no_rate_and_text_is_no_formula(tmp_path):
    write_report(results := load_results(invented_run(tmp_path, {"=task": "++-!"})))
    tally = results.tasks["=task"]
    assert (tally.episodes, tally.successes, tally.failures, tally.errors) == (4, 2, 1, 1)
    assert tally.success_rate == pytest.approx(2 / 3) and tally.causes["grasp"] == 1 and tally.input_tokens == 40
    assert json.loads((tmp_path / "scores.json").read_text())["scores"][3]["detail"] == "@fault\n=1"
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert (rows[3]["task"], rows[3]["detail"]) == ("'=task", "'@fault =1")
    overall = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))[-1]
    assert (overall["task"], overall["success_low"], overall["cause_grasp"]) == ("overall", "0.20766", "1")


def test_a_comparison_pairs_the_seeds_that_both_have_judged(tmp_path):
    first = invented_run(tmp_path / "a", {"t": "+--------+!", "only here": "+"})
    second = invented_run(tmp_path / "b", {"t": "+++++++++-+++"}, turns=1)
    comparison = compare(load_results(first), load_results(second))
    paired = comparison.overall
    assert (paired.pairs, paired.first, paired.second, paired.only_first, paired.only_second) == (10, 2, 9, 1, 8)
    assert paired.p_value == pytest.approx(20 / 512) and paired.difference == pytest.approx(0.7)
    assert "2 episodes of the first and 3 of the second" in comparison.cautions[0] and not comparison.obstacles
    text = cli("report", first, second, "--out", tmp_path / "both.html").stdout
    assert "The second is better (p = 0.039" in text and "the option turns is 20 in the first, and 1" in text
    assert "+70.0" in (tmp_path / "both.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "change", "reason"),
    [
        ({"u": "++"}, {}, "no task on the same seed"),
        ({"t": "!!"}, {}, "no task on the same seed"),
        ({"t": "++"}, {"arm": "ur5e"}, "the arm is the task's own in one, and ur5e in the other"),
        ({"t": "++"}, {"state": "other"}, "gave other scenes"),
        ({"t": "++"}, {"versions": {"capgym": "9"}}, "capgym is 1 in one"),
    ],
)
def test_runs_that_are_not_comparable_get_no_p_value(tmp_path, tasks, change, reason):
    result = cli("report", invented_run(tmp_path / "a", {"t": "+-"}), invented_run(tmp_path / "b", tasks, **change))
    assert "Not comparable" in result.stdout and reason in result.stdout and "p =" not in result.stdout


def test_a_comparison_says_when_only_one_run_was_privileged(tmp_path):
    runs = [load_results(invented_run(tmp_path / str(used), {"t": "+"}, privileged=used)) for used in (False, True)]
    assert "no fair contest" in compare(*runs).cautions[0]
