"""Training refuses bad settings and strangers, and keeps its cache and its critic up to date."""

import json
import urllib.error
import urllib.request
from types import SimpleNamespace

import numpy as np
import pytest

from capgym.errors import InputError
from capgym.train.card import Card
from capgym.train.critic.features import EpisodeFeatures
from capgym.train.critic.forest import Critic
from capgym.train.trainers.online_critic import MIN_EPISODES_TO_FIT, OnlineCritic
from tests.train.tiny import QUIET, ask, data, text_model


def test_a_card_gives_only_the_options_of_the_interface(tmp_path):
    (tmp_path / "capgym.json").write_text(json.dumps({"format": 1, "options": {"turns": 3, "unconfined": True}}))
    assert Card.read(tmp_path).options == {"turns": 3}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"privileged": True}, "privileged"),
        ({"tier": "S1"}, "privileged"),
        ({"outcome_weight": 1.5}, "outcome_weight must"),
        ({"group": 1}, "group must"),
        ({"scenes": 300}, "1024 at most"),
        ({"lora": -1}, "rank must"),
        ({"seeds": []}, "at least one seed"),
        ({"workers": -1}, "workers must be"),
    ],
)
def test_rl_refuses_bad_settings_before_it_touches_the_folder(tmp_path, settings, words):
    from capgym.train import train_rl

    with pytest.raises(InputError, match=words):
        train_rl("capbench/lift", model=tmp_path, out=tmp_path / "out", **{"seeds": [0]} | settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("settings", [{"epochs": 0}, {"micro_batch": 3}, {"micro_batch": 0}, {"learning_rate": 2}])
def test_sft_refuses_bad_settings(tmp_path, settings):
    from capgym.train import train_sft

    with pytest.raises(InputError, match="divisor of batch"):
        train_sft(tmp_path, tmp_path, tmp_path / "out", **settings)


@pytest.mark.slow
def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(tmp_path):
    from capgym.train import train_sft

    given = data(tmp_path / "data.jsonl"), text_model(tmp_path / "model")
    with pytest.raises(InputError, match="holds no training run"):
        train_sft(*given, tmp_path, **QUIET)
    with pytest.raises(InputError, match="in use by another training run"):
        train_sft(*given, tmp_path / "out", tell=lambda line: train_sft(*given, tmp_path / "out", **QUIET))


def test_the_server_answers_only_at_its_secret_path(tmp_path):
    from capgym.train import Checkpoint

    message = {"role": "user", "content": "Hello."}
    with Checkpoint(text_model(tmp_path), max_tokens=2) as agent:
        assert ask(agent, message)[0] == 200
        address = agent._server.url.rpartition("/")[0]
        with pytest.raises(urllib.error.HTTPError, match="404") as caught:
            urllib.request.urlopen(f"{address}/wrong/chat/completions", b"")
        caught.value.close()


@pytest.mark.slow
def test_each_step_of_rl_forgets_what_the_earlier_weights_have_read(tmp_path, monkeypatch):
    from capgym.train import train_rl
    from capgym.train.trainers.grpo import TurnTrainer

    sample, cached_by_step = TurnTrainer.sample, {}

    def noting_the_cache(trainer, contexts):
        cached = trainer._policy.prefix_cache.resumed_inputs([context.ids for context in contexts])
        cached_by_step.setdefault(trainer.state.global_step, []).append(cached is not None)
        return sample(trainer, contexts)

    monkeypatch.setattr(TurnTrainer, "sample", noting_the_cache)
    Card(prompt="Go.").write(model := text_model(tmp_path / "model"))
    settings = {"steps": 2, "scenes": 1, "group": 2, "max_tokens": 2, "workers": 1, "images": False, "turns": 2}
    train_rl("capbench/lift", [0], model, tmp_path / "out", **settings, **QUIET)
    assert [(cached[0], cached[-1]) for cached in cached_by_step.values()] == [(False, True)] * 2


def test_a_resumed_run_does_not_go_back_to_a_given_critic_that_was_beaten(tmp_path):
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(0)

    def episodes(count, is_inverted):
        rows = rng.uniform(0, 1, (count, 1, 3)).astype(np.float32)
        return [EpisodeFeatures(row, bool(row[0, 0] > 0.5) != is_inverted) for row in rows]

    config = SimpleNamespace(uses_critic=True, episodes_per_step=32)
    given = Critic.fit(episodes(200, is_inverted=True))
    online = OnlineCritic(config, given, {})
    online.update(episodes(MIN_EPISODES_TO_FIT, is_inverted=False))
    # In the last step before the kill, the given critic happens to be the better one.
    online.update(episodes(32, is_inverted=True))
    online.save(tmp_path)
    resumed = OnlineCritic(config, given, {})
    resumed.restore(tmp_path)
    assert online.current is not given and resumed.current is not given


@pytest.mark.parametrize("is_good", [False, True])
def test_a_given_critic_serves_until_a_refitted_one_predicts_better(is_good):
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(0)

    def episodes(count, is_inverted=False):
        rows = rng.uniform(0, 1, (count, 1, 3)).astype(np.float32)
        return [EpisodeFeatures(row, bool(row[0, 0] > 0.5) != is_inverted) for row in rows]

    given = Critic.fit(episodes(2000, is_inverted=not is_good))
    online = OnlineCritic(SimpleNamespace(uses_critic=True, episodes_per_step=32), given, {})
    online.update(episodes(MIN_EPISODES_TO_FIT - 1))
    assert online.current is given
    online.update(episodes(1))
    assert (online.current is given) == is_good
