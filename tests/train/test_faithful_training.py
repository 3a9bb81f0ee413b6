"""Training says what it left out, stops when it diverges, and saves the very policy that it trained."""

import json
import math

import pytest

from capgym.errors import FaultError, InputError
from tests.train import tiny
from tests.train.tiny import END, QUIET, data, edit_json, rewrite, stop_at, template, text_model, torch, transformers

ONE_STEP = {"steps": 1, "scenes": 1, "group": 3, "max_tokens": 4, "workers": 1, "images": False, "turns": 2} | QUIET


def sft(*arguments, **settings):
    from capgym.train import train_sft

    return train_sft(*arguments, **QUIET | settings)


def rl(model, out, seeds=(0,), task="capbench/lift", **settings):
    from capgym.train import train_rl

    (model / "capgym.json").write_text('{"format": 1, "prompt": "Go."}')
    return train_rl(task, seeds, model, out, **ONE_STEP | settings)


def card(folder):
    return json.loads((folder / "capgym.json").read_text())


def spans(folder):
    return [each["spans"] for each in card(folder)["trained_on"].values()]


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 2])
def test_a_step_whose_loss_is_not_finite_stops_sft_and_is_not_saved(tmp_path, lora):
    """Every weight is finite, and the scores overflow."""
    model = text_model(tmp_path / "model")
    rewrite(model / "model.safetensors", lambda old: old | {"model.norm.weight": torch.full((16,), 3e38)})
    with pytest.raises(InputError, match="step 1: the loss is not finite"):
        sft(data(tmp_path / "data.jsonl"), model, out := tmp_path / "out", lora=lora, save_every=1)
    assert not (out / "capgym.json").exists() and not list(out.glob("steps/*/whole"))


@pytest.mark.slow
def test_so_does_a_gradient_that_is_not_finite_in_rl(tmp_path, monkeypatch):
    from capgym.train.trainers import grpo

    connect = grpo.TurnTrainer.connect

    def with_overflow(trainer, *given):
        connect(trainer, *given)
        next(each for each in trainer.model.parameters() if each.requires_grad).register_hook(lambda g: g * math.inf)

    monkeypatch.setattr(grpo.TurnTrainer, "connect", with_overflow)
    monkeypatch.setattr(grpo, "turn_advantages", lambda groups, *rest: [[[1.0, 1.0]] * 3])
    with pytest.raises(InputError, match="the gradient is not finite"):
        rl(text_model(tmp_path / "model"), out := tmp_path / "out", save_every=1)
    assert not (out / "capgym.json").exists() and not list(out.glob("steps/*/whole"))


@pytest.mark.slow
@pytest.mark.parametrize("picture", [None, "a.png"])
def test_turns_that_are_too_long_are_counted_and_left_off_the_card(tmp_path, picture):
    from PIL import Image

    file = data(tmp_path / "data/sft.jsonl", "x" * 200, "Lift.", ["Lift.", "x" * 200], "x" * 200, picture=picture)
    Image.new("RGB", (8, 8)).save(file.parent / "a.png")
    collected = {"trained_on": {"capbench/lift": {"spans": [[0, 3]]}}, "history": [{"stage": "collect"}]}
    (file.parent / "capgym.json").write_text(json.dumps({"format": 1} | collected))
    model, said = (tiny.vision_model if picture else text_model)(tmp_path / "model", max_position_embeddings=128), []
    out = sft(file, model, tmp_path / "out", tell=said.append)
    assert said[0].startswith("3 of 5 turns are left out") and spans(out) == [[[1, 2]]]
    assert [card(out)["history"][-1][name] for name in ("rows", "turns", "turns_too_long")] == [2, 2, 3]


def test_part_of_an_epoch_lists_only_its_own_rows(tmp_path):
    out = sft(data(tmp_path / "data.jsonl"), text_model(tmp_path / "model"), tmp_path / "out", epochs=0.25, batch=1)
    (((first, last),),) = spans(out)
    assert first == last and card(out)["history"][-1]["rows"] == 1


def test_a_lora_trained_in_bfloat16_is_saved_and_loaded_without_rounding(tmp_path, monkeypatch):
    import peft

    from capgym.train.inference.chat_model import ChatModel

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    # Loading rounds float16 to bfloat16, and the adapter is trained on those weights.
    model = text_model(tmp_path / "model", dtype=torch.float16)
    out, ids = sft(data(tmp_path / "data.jsonl"), model, tmp_path / "out", batch=1), torch.arange(40)[None]
    base = ChatModel(model).model
    assert base.dtype == torch.bfloat16
    untrained = base.float()(ids).logits
    trained = peft.PeftModel.from_pretrained(base, out / "adapter")(ids).logits
    for loaded in (ChatModel(out).model, transformers.AutoModelForCausalLM.from_pretrained(out)):
        assert (loaded(ids).logits - trained).abs().max() < (untrained - trained).abs().max() / 20


def test_a_checkpoint_needs_no_arguments_to_render_sample_and_stop_as_it_was_trained(tmp_path):
    from capgym.train.inference.chat_model import ChatModel

    switch = "{{ '<think></think>' if enable_thinking is false else '<think>' }}"
    model = text_model(tmp_path / "model", template(opening=switch))
    edit_json(model / "generation_config.json", do_sample=True, temperature=0.6, top_p=0.8, repetition_penalty=1.3)
    out = sft(data(tmp_path / "data.jsonl"), model, tmp_path / "out")
    chat = [{"role": "user", "content": f"A program printed {END}."}]
    saved = transformers.AutoTokenizer.from_pretrained(out)
    text = saved.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert text == ChatModel(model).build_context(chat).text and text.endswith("<think></think>")
    sampling = json.loads((out / "generation_config.json").read_text())
    assert not {"temperature", "top_p", "repetition_penalty"} & set(sampling) and sampling["top_k"] == 0
    assert saved.convert_tokens_to_ids(END) in sampling["eos_token_id"]


@pytest.mark.slow
@pytest.mark.parametrize("lora", [0, 2])
def test_a_resumed_run_has_all_of_its_saved_weights_or_refuses(tmp_path, lora):
    """LLaVA's tensors are renamed when they are saved."""
    given = data(tmp_path / "data.jsonl"), tiny.vision_model(tmp_path / "model")
    settings = {"lora": lora, "batch": 1, "save_every": 2, "learning_rate": 0.01}
    transformers.set_seed(0)
    straight = tiny.load_file(sft(*given, tmp_path / "straight", **settings) / "model.safetensors")
    transformers.set_seed(0)
    with pytest.raises(KeyboardInterrupt):
        sft(*given, out := tmp_path / "out", **settings, tell=stop_at(3))

    (file,) = out.glob("steps/checkpoint-2/*.safetensors")
    whole = file.read_bytes()
    rewrite(file, lambda old: dict(list(old.items())[1:]))
    with pytest.raises(InputError, match=r"checkpoint-2.*missing"):
        sft(*given, out, **settings)
    file.write_bytes(whole)
    resumed = tiny.load_file(sft(*given, out, **settings) / "model.safetensors")
    assert all(torch.allclose(resumed[name], straight[name], atol=1e-5) for name in straight)


def test_sft_does_not_go_on_with_other_pictures_or_another_template(tmp_path):
    from PIL import Image

    given = data(tmp_path / "data.jsonl", picture="a.png"), tiny.vision_model(tmp_path / "model"), tmp_path / "out"
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    with pytest.raises(KeyboardInterrupt):
        sft(*given, batch=1, save_every=1, tell=stop_at(2))
    Image.new("RGB", (8, 8), "blue").save(tmp_path / "a.png")
    with pytest.raises(InputError, match="other settings: data is"):
        sft(*given, batch=1, save_every=1)
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    (file := tmp_path / "model/chat_template.jinja").write_text(f"Be brief.{file.read_text()}")
    with pytest.raises(InputError, match="other settings: model is"):
        sft(*given, batch=1, save_every=1)


@pytest.mark.slow
def test_rl_lists_only_the_scenes_that_it_played_and_keeps_to_their_order(tmp_path):
    (task := tmp_path / "task.py").write_text(
        "from capgym.tasks import *\nclass Flaky(Task):\n    instruction = 'Lift.'\n"
        "    def build(self, scene, rng):\n        assert scene.seed != 5\n"
        "        return Lifted(scene.add(Cube('c', 0.04, 'red')))"
    )
    given = text_model(tmp_path / "model"), tmp_path / "out"
    assert spans(rl(*given, [4, 5], str(task), scenes=2)) == [[[4, 4]]]
    with pytest.raises(InputError, match="order"):
        rl(*given, [5, 4], str(task), scenes=2)


@pytest.mark.slow
def test_rl_does_not_go_on_after_a_tasks_data_file_has_changed(tmp_path):
    (height := tmp_path / "height.txt").write_text("0.1")
    (task := tmp_path / "task.py").write_text(
        "from capgym.tasks import *\nclass Mine(Task):\n    instruction = 'Lift.'\n"
        "    def build(self, scene, rng):\n"
        f"        return Lifted(scene.add(Cube('c', 0.04, 'red')), float(open({str(height)!r}).read()))"
    )
    given = text_model(tmp_path / "model"), tmp_path / "out", [0], str(task)
    with pytest.raises(KeyboardInterrupt):
        rl(*given, steps=2, save_every=1, tell=stop_at(2))
    height.write_text("0.2")
    with pytest.raises(InputError, match=r"other settings.*height\.txt"):
        rl(*given, steps=2, save_every=1)
    height.write_text("0.1")
    assert spans(rl(*given, steps=2, save_every=1)) == [[[0, 0]]]


@pytest.mark.slow
def test_an_episode_that_is_judged_with_no_turn_counts_in_its_group(tmp_path, monkeypatch):
    from capgym.train.trainers import grpo, rollout_collector

    in_flight, advantages, sizes = rollout_collector.in_flight, grpo.turn_advantages, []

    def first_without_turns(*given):
        for number, (request, answer) in enumerate(in_flight(*given)):
            if number == 0:
                answer.result().episode.turns.clear()
            yield request, answer

    monkeypatch.setattr(rollout_collector, "in_flight", first_without_turns)
    monkeypatch.setattr(grpo, "turn_advantages", lambda *given: sizes.append(len(given[0][0])) or advantages(*given))
    rl(text_model(tmp_path / "model"), tmp_path / "out")
    assert sizes == [3]


@pytest.mark.slow
def test_rl_stops_and_does_not_leave_out_an_episode_that_the_model_fails_on(tmp_path, monkeypatch):
    from capgym.train.trainers import grpo

    sample, longer = grpo.TurnTrainer.sample, []

    def out_of_memory_for_one(trainer, contexts):
        longer.extend(each.text for each in contexts if each.text.count("assistant") > 1)
        if any(each.text in longer[:1] for each in contexts):
            raise MemoryError("too long")
        return sample(trainer, contexts)

    monkeypatch.setattr(grpo.TurnTrainer, "sample", out_of_memory_for_one)
    with pytest.raises(FaultError, match="even alone: MemoryError"):
        rl(text_model(tmp_path / "model"), tmp_path / "out")
