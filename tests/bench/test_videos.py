from capgym.bench.videos import episodes_to_film
from capgym.records.results import results_of
from capgym.runs import Failure, play
from tests.support import Scripted


def test_failures_of_different_causes_are_filmed_before_a_repeated_one(env, tmp_path):
    episode = play(env, Scripted("wait(0.2)"), 0)
    results = results_of(tmp_path, episode)
    for seed, cause in enumerate(["reach", "reach", "drop", "grasp"]):
        episode.seed = seed
        episode.failure = Failure(cause, 1, "")
        results.add(episode)
    assert [score.seed for score in episodes_to_film(results, [episode.task])] == [0, 2]
