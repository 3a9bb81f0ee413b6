"""A few steps of each stage, on real models."""

import json
import re
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from capgym.bench import bench
from capgym.errors import InputError
from capgym.report.notes import notes
from capgym.runs import load_results
from tests.hardware.support import process, robot_file, serve
from tests.support import cli, until
from tests.train.conftest import TEXT_MODEL, VISION_MODEL

pytest.importorskip("trl")
BRIEF = {"max_tokens": 10, "workers": 1, "scenes": 1, "group": 3, "tell": lambda line: None}


def curve(folder, name):
    return [value for _, value in json.loads((folder / "curves.json").read_text())["curves"][name]]


def weights(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


@pytest.mark.slow
def test_only_the_policys_own_tokens_are_trained_and_each_on_its_own_context(brief_data):
    import datasets

    from capgym.train.data.conversations import read_rows
    from capgym.train.inference.chat_model import ChatModel, Context
    from capgym.train.trainers.sequences import TokenizedTurn, pack_turns
    from capgym.train.trainers.sft_examples import tokenize_turns

    model, loaded = (
        ChatModel(TEXT_MODEL),
        datasets.load_dataset("json", data_files=str(brief_data / "sft.jsonl"))["train"],
    )
    for row, plain in zip(read_rows(brief_data / "sft.jsonl"), loaded, strict=True):
        (packed,) = tokenize_turns(model, row.turns())
        assert (
            model.tokenizer.decode(packed.ids)
            == model.tokenizer.apply_chat_template(plain["messages"], tokenize=False)[:-1]
        )
        own = model.tokenizer.decode(np.array(packed.ids)[packed.loss_mask])
        assert own == "".join(f"{said.content}<|im_end|>" for said in row.messages if said.weight)
    assert model.build_context([{"role": "user", "content": "a<|im_end|>b"}]).ids.count(model.end_of_turn_id) == 2

    # The template has spelt the second reply otherwise, and the last turn has lost a picture.
    contexts = [([1], ["a"]), ([1, 2, 3], ["a"]), ([1, 2, 3, 5, 6], ["a"]), ([1, 2, 3, 5, 6, 7, 8], ["b"])]
    turns = [
        TokenizedTurn(Context("", *given), [reply], weight)
        for given, reply, weight in zip(contexts, (2, 4, 7, 9), (1, 2, 3, 4), strict=True)
    ]
    assert [each.weights for each in pack_turns(turns)] == [[0, 1, 0, 2], [0, 0, 0, 0, 0, 3], [0] * 7 + [4]]


@pytest.mark.slow
def test_remembering_what_it_has_read_changes_no_reply():
    import torch

    from capgym.train.inference.chat_model import ChatModel

    model, read = ChatModel(TEXT_MODEL, torch.float32), []
    chats = [
        [{"role": "user", "content": text}] for text in ("Name a fruit.", "Count to nine, slowly, in French.", "Hi")
    ]
    for chat, reply in zip(chats, model.sample(list(map(model.build_context, chats[:2])), 0, 6), strict=False):
        chat += [{"role": "assistant", "content": model.tokenizer.decode(reply)}, {"role": "user", "content": "Why?"}]
    model.model.get_input_embeddings().register_forward_hook(lambda layer, given, made: read.append(made.shape[1]))
    resumed = model.sample(contexts := list(map(model.build_context, chats)), 0, 8)
    model.prefix_cache.clear()
    assert resumed == model.sample(contexts, 0, 8) and read[0] < max(read) / 3


@pytest.mark.slow
def test_a_text_policy_from_sft_through_a_killed_rl_to_the_bridge(brief_data, tmp_path):
    from capgym.train import Checkpoint, train_critic, train_rl, train_sft

    settings = {"epochs": 5, "learning_rate": 2e-3, "batch": 2, "micro_batch": 2, "tell": lambda line: None}
    sft = train_sft([brief_data], TEXT_MODEL, tmp_path / "sft", **settings)
    assert curve(sft, "loss")[-1] < curve(sft, "loss")[0] / 5 and list(sft.glob("tensorboard/events*"))
    with pytest.raises(InputError, match="epochs is 1 now, and was 5"):
        train_sft([brief_data], TEXT_MODEL, sft, **settings | {"epochs": 1})

    train_critic([brief_data], tmp_path / "critic")
    command = ["-m", "capgym", "train", "rl", "tabletop/pick-named", "--model", sft, "--out", rl := tmp_path / "rl"]
    command += ["--critic", tmp_path / "critic", "--seeds", "500-599", "--steps", 3, "--scenes", 1, "--group", 4]
    command += ["--max-tokens", 10, "--workers", 1, "--save-every", 1, "--micro-batch", 4]
    with process(*command) as first:
        until(lambda: list(rl.glob("steps/*/whole")) or first.poll(), 300)
        first.send_signal(signal.SIGKILL)
    with process(*command) as second:
        said = second.communicate(timeout=300)[0]
    assert re.findall(r"Step (\d)", said) in (["2", "3"], ["3"]) and len(curve(rl, "critic_error")) == 3, said
    before, after = weights(sft), weights(rl)
    assert before.keys() == after.keys() and any((before[name] != after[name]).any() for name in before)

    with Checkpoint(rl, max_tokens=10) as agent:
        results = bench("tabletop/pick-named", [500, 700], tmp_path / "test", agent=agent, video=False, **agent.options)
    episode = results.episode("tabletop/pick-named", 700)
    assert episode.turns[0].code == "see()" and not results.setup.privileged
    assert "trained on 1 of these 2 episodes" in " ".join(notes(results))
    with serve(robot_file(tmp_path), "tabletop/pick-named", pace=10) as server:
        trial = ("--instruction", episode.instruction, "--robot", server.address, "--yes", "--max-tokens", 10)
        assert "[see] " in cli("run", "--model", rl, *trial, "--out", tmp_path / "trial").stdout
    assert load_results(tmp_path / "trial").setup.agent.settings["prompt"] == "Control the robot."
    with pytest.raises(InputError, match="held out"):
        train_rl(["tabletop"], range(9), sft, tmp_path / "other")


@pytest.mark.slow
def test_rl_makes_what_had_a_positive_advantage_likelier_and_leaves_errors_out(tmp_path, monkeypatch):
    """Also on Dask, with all weights, and through TRL's private parts, whose change would break it."""
    import torch
    from distributed import LocalCluster

    from capgym.train import train_rl
    from capgym.train.inference.chat_model import ChatModel
    from capgym.train.trainers import grpo
    from capgym.train.trainers.sequences import batch_tensors

    (task := tmp_path / "task.py").write_text(
        "from capgym.tasks import *\nclass Flaky(Task):\n    instruction = 'Say something.'\n"
        "    def build(self, scene, rng):\n        assert scene.seed != 1\n"
        "        return Lifted(scene.add(Cube('c', 0.04, 'red')))"
    )
    seen, pack = [], grpo.pack_turns
    monkeypatch.setattr(grpo, "turn_advantages", lambda groups, *rest: [[[1.0], [-1.0], [0.0]]])
    monkeypatch.setattr(grpo, "pack_turns", lambda turns: seen.extend(packed := pack(turns)) or packed)
    said = []
    options = {
        "tell": said.append,
        "level": "brief",
        "images": False,
        "turns": 1,
        "steps": 1,
        "lora": 0,
        "learning_rate": 1e-5,
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        settings = BRIEF | options | {"scenes": 2, "workers": None, "scheduler": cluster.scheduler_address}
        out = train_rl([str(task)], [0, 1], TEXT_MODEL, tmp_path / "rl", **settings)
    assert curve(out, "errors") == [3] and len(seen) == 3 and "seed 1: TaskError" in said[0]

    def likelihoods(model):
        inputs = batch_tensors(model, seen[:2])
        with torch.no_grad():
            logs = model.model(inputs["input_ids"], inputs["attention_mask"]).logits[:, :-1].log_softmax(-1)
        return (logs.gather(2, inputs["input_ids"][:, 1:, None])[..., 0] * inputs["loss_mask"][:, 1:]).sum(1)

    gain, loss = likelihoods(ChatModel(out, torch.float32)) - likelihoods(ChatModel(TEXT_MODEL, torch.float32))
    assert gain > 0 > loss


@pytest.mark.slow
def test_the_critic_is_refitted_and_a_resumed_run_goes_on_with_its_memory_and_its_seeds(tmp_path, monkeypatch):
    """A stand-in for vLLM's client generates, so this shows only when it is called."""
    from capgym.train import Critic, train_rl
    from capgym.train.trainers import grpo, online_critic

    events, prepare, play = [], grpo.TurnTrainer.__init__, grpo.RolloutCollector.play

    def with_stand_in(trainer, policy, *rest):
        prepare(trainer, policy, *rest)
        reply = policy.encode_reply([{"role": "user", "content": "."}], "done()")
        trainer.use_vllm, trainer.vllm_importance_sampling_correction = True, False
        trainer.vllm_generation = SimpleNamespace(
            sync_weights=lambda: events.append("sync"), generate=lambda ids, images, count: (ids, [reply] * len(ids))
        )

    def interrupted_once(collector, starts):
        events.append(starts[0][1])
        if len(events) == 4:
            raise KeyboardInterrupt
        return play(collector, starts)

    monkeypatch.setattr(grpo.TurnTrainer, "__init__", with_stand_in)
    monkeypatch.setattr(grpo.RolloutCollector, "play", interrupted_once)
    monkeypatch.setattr(online_critic, "MIN_EPISODES_TO_FIT", 6)
    arguments = (["capbench/lift"], [7, 8, 9], TEXT_MODEL, tmp_path / "rl")
    settings = BRIEF | {"level": "brief", "images": False, "steps": 3, "save_every": 1}
    with pytest.raises(KeyboardInterrupt):
        train_rl(*arguments, **settings)
    out = train_rl(*arguments, **settings)
    assert events == ["sync", 7, "sync", 8, "sync", 8, "sync", 9] and curve(out, "critic_error") == [0]
    assert 8 in Critic.load(out).trained_on["capbench/lift"]


@pytest.mark.slow
def test_a_vision_policy_takes_sft_and_rl_steps_with_pictures(tmp_path, monkeypatch):
    from capgym.train import collect, train_rl, train_sft
    from capgym.train.trainers import grpo

    (task := tmp_path / "task.py").write_text(
        "from dataclasses import replace\nfrom capgym.robots import *\nfrom capgym.tasks import *\n"
        "class Look(Task):\n    instruction = 'Look.'\n"
        "    rig = Rig((Mount(replace(PANDA, hand=replace(PANDA.hand, camera=None))),))\n    solution = 'done()'\n"
        "    def build(self, scene, rng):\n        return Upright(scene.add(Cube('c', 0.04, 'red')))"
    )
    collect(str(task), range(2), tmp_path / "data", student_prompt="Robot.", image_size=128, turns=1, workers=1)
    settings = {"epochs": 2, "batch": 1, "learning_rate": 1e-3, "tell": lambda line: None}
    sft = train_sft([tmp_path / "data"], VISION_MODEL, tmp_path / "sft", **settings)
    assert curve(sft, "loss")[-1] < curve(sft, "loss")[0] * 0.8

    seen, tensors = [], grpo.batch_tensors
    monkeypatch.setattr(grpo, "turn_advantages", lambda groups, *rest: [[[1.0], [0.0]]])
    monkeypatch.setattr(grpo, "batch_tensors", lambda *given: seen.append(made := tensors(*given)) or dict(made))
    rl = train_rl([str(task)], [9], sft, tmp_path / "rl", steps=1, **BRIEF | {"group": 2, "max_tokens": 6})
    before, after = weights(sft), weights(rl)
    changed = [name for name in before if (before[name] != after[name]).any()]
    assert seen[0]["pixel_values"].std() > 0 and changed and not any("vision" in name for name in changed)
