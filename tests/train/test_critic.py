import numpy as np
import pytest

from capgym.errors import InputError
from capgym.records.credit import read_credit
from capgym.records.layout import episode_folder
from capgym.runs import load_results
from capgym.runs.true_state import take_snapshot
from capgym.train import Critic, collect, credit_run, train_critic
from capgym.train.critic.features import EpisodeFeatures, snapshot_features
from capgym.train.critic.forest import MAX_DEPTH, MIN_STATES_PER_LEAF, TREE_COUNT
from capgym.train.trainers.advantages import turn_advantages
from tests.support import cli, python

sklearn = pytest.importorskip("sklearn.ensemble")


def random_episodes(rng, count):
    rows = rng.uniform(0, 1, (count, 3, 4)).astype(np.float32)
    return [EpisodeFeatures(each, bool(rng.random() < each[0, 0])) for each in rows]


def test_scoring_in_numpy_is_the_fitted_forests_also_from_its_file(tmp_path):
    known, new = random_episodes(rng := np.random.default_rng(0), 200), random_episodes(rng, 1)[0]
    Critic.fit(known).save(tmp_path / "critic.npz")
    forest = sklearn.ExtraTreesRegressor(
        TREE_COUNT, min_samples_leaf=MIN_STATES_PER_LEAF, max_depth=MAX_DEPTH, max_features=0.7, random_state=0
    )
    forest.fit(np.concatenate([each.features for each in known]), np.repeat([float(each.success) for each in known], 3))
    credit = Critic.load(tmp_path).credit(new)
    assert credit.chances == pytest.approx([*forest.predict(new.features), float(new.success)])
    assert sum(credit.credits) == pytest.approx(new.success - credit.chances[0])

    whole = (tmp_path / "critic.npz").read_bytes()
    np.savez(tmp_path / "later.npz", format=2)
    np.savez(tmp_path / "pickle.npz", format=np.array([print], object))
    (tmp_path / "cut.npz").write_bytes(whole[: len(whole) // 2])
    for name, words in (("later", "format 2"), ("pickle", "damaged"), ("cut", "damaged"), ("none", "Cannot read")):
        with pytest.raises(InputError, match=words):
            Critic.load(tmp_path / f"{name}.npz")


def test_one_vector_serves_every_kind_of_task(make):
    tasks = ("capbench/wipe", "capbench/handover", "tabletop/press-in-order", "tabletop/tidy-up", "widowx/stack-cube")
    rows = np.array([snapshot_features(take_snapshot(make(task), False, 0.0)) for task in tasks])
    assert np.isfinite(rows).all() and len(np.unique(rows, axis=0)) == len(tasks)


@pytest.mark.slow
def test_it_blames_the_fatal_turn_of_another_task_and_the_report_shows_that(tmp_path):
    settings = {"images": False, "faults": 0.05, "fatal_faults": 0.15, "turns": 10}
    collect("capbench/stack", range(200), tmp_path / "data", **settings)
    collect("tabletop/move-near", range(100, 125), tmp_path / "test", **settings)
    assert "fatal turn" in cli("train", "critic", tmp_path / "data", "--out", tmp_path / "critic").stdout

    script = f"from capgym.train import Critic, credit_run; import sys; Critic.load('{tmp_path}/critic')"
    assert python("-c", f"{script}; print({{'torch', 'sklearn'}} & set(sys.modules))").stdout == "set()\n"
    assessment = credit_run(Critic.load(tmp_path / "critic"), tmp_path / "test")
    assert assessment.overlap.startswith("Held out") and assessment.error < assessment.baseline
    assert assessment.delayed[0] >= 0.8 * assessment.delayed[1] > 2
    assert "Overlap" in cli("report", tmp_path / "data", "--critic", tmp_path / "critic").stdout
    lost = next(score for score in load_results(tmp_path / "test").scores if score.outcome == "failure")
    page = ((folder := episode_folder(tmp_path / "test", lost.task, lost.seed)) / "episode.html").read_text()
    assert f"Turn {read_credit(folder).losing_turn}</a> lost the most" in page and page.count('class="lost"') == 1


def test_a_critic_needs_failures(tmp_path):
    collect("capbench/lift", range(2), tmp_path / "data", images=False, workers=1)
    with pytest.raises(InputError, match="--fatal-faults"):
        train_critic([tmp_path / "data"], tmp_path / "critic")


def test_one_weight_runs_from_the_critics_credit_to_plain_grpo():
    critic = Critic.fit(random_episodes(np.random.default_rng(0), 300))
    rows = np.float32([[0.9] * 4, [0.1] * 4, [0.1] * 4])
    groups = [[EpisodeFeatures(rows, False), EpisodeFeatures(rows[:1], True)], [EpisodeFeatures(rows, False)] * 2]
    for given in (critic, None):
        (lost, won), same = turn_advantages(groups, given, 1.0)
        assert lost == pytest.approx([-won[0]] * 3) and won[0] > 0 and not np.any(same)
    credits = np.array(critic.credit(groups[0][0]).credits)
    (lost, _), same = turn_advantages(groups, critic, 0.0)
    assert np.corrcoef(lost, credits)[0, 1] == pytest.approx(1) and same[0] == lost
