"""A local model is run whole and as it is: all of its weights, its plain distribution, and every message."""

import json
import math
import shutil

import pytest

from capgym.errors import InputError
from tests.train import tiny
from tests.train.tiny import BEGIN, END, QUIET, ask, edit_json, rewrite, template, text_model, torch, transformers

UP = "model.layers.1.mlp.up_proj.weight"
HELLO = {"role": "user", "content": "Hello."}


def checkpoint(*arguments, **settings):
    from capgym.train import Checkpoint

    return Checkpoint(*arguments, **settings)


def chat_model(*arguments):
    from capgym.train.inference.chat_model import ChatModel

    return ChatModel(*arguments)


def tensors(change):
    return lambda folder: rewrite(folder / "model.safetensors", change)


def lose_a_shard(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.save_pretrained(folder, max_shard_size="8KB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    min(folder.glob("model-*.safetensors")).unlink()


DAMAGE = {
    "other names": tensors(lambda old: {f"module.{name}": each for name, each in old.items()}),
    f"missing from its files: {UP}": tensors(lambda old: {name: each for name, each in old.items() if name != UP}),
    f"wrong shape.*{UP}": tensors(lambda old: old | {UP: old[UP][:8]}),
    f"not finite.*{UP}": tensors(lambda old: old | {UP: old[UP] * math.nan}),
    "unused: model.layers.1": lambda folder: edit_json(folder / "config.json", num_hidden_layers=1),
    "unused.*up_proj.bias": tensors(lambda old: old | {UP.replace("weight", "bias"): torch.ones(16)}),
    "unused.*weight_scale": tensors(lambda old: old | {f"{UP}_scale": torch.ones(1)}),
    "cannot be read": lambda folder: (folder / "model.safetensors").write_bytes(b"\0" * 100),
    "model-00001": lose_a_shard,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_weights_that_do_not_fit_are_refused_at_every_stage(tmp_path, cause):
    from capgym.train import train_rl, train_sft

    DAMAGE[cause](model := text_model(tmp_path / "model"))
    with pytest.raises(InputError, match=cause):
        checkpoint(model).close()
    with pytest.raises(InputError, match=cause):
        train_sft(tiny.data(tmp_path / "data.jsonl"), model, tmp_path / "sft", **QUIET)
    with pytest.raises(InputError, match=cause):
        train_rl("capbench/lift", [0], model, tmp_path / "rl", steps=1, **QUIET)


def test_tied_weights_and_idle_tensors_load(tmp_path):
    folder = text_model(tmp_path, tie_word_embeddings=True)
    extra = {"v_head.summary.weight": torch.ones(3), "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}
    tensors(lambda old: old | extra)(folder)
    model = chat_model(folder).model
    assert model.lm_head.weight is model.get_input_embeddings().weight


def test_a_segmenter_with_weights_missing_is_refused_and_its_weights_are_in_its_settings(tmp_path):
    from capgym.primitives import SamSegmenter

    settings = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        transformers.Sam2Config().save_pretrained(folder)
        tiny.save_file({folder.name: torch.ones(1)}, folder / "model.safetensors")
        settings.append(SamSegmenter(str(folder)).settings() | {"name": ""})
    with pytest.raises(InputError, match="tensors are missing"):
        SamSegmenter(str(folder), 256).mask(torch.zeros(8, 8, 3).numpy(), torch.ones(1, 2).numpy())
    assert settings[0] != settings[1]


def adapter_on(base, folder):
    import peft

    settings = peft.LoraConfig(r=2, target_modules=["up_proj"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), settings)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("is_inside", [False, True], ids=["beside its base", "in its base's folder"])
def test_an_adapter_and_its_base_are_both_loaded_whole(tmp_path, is_inside):
    base = text_model(tmp_path / "base")
    folder, ids = base if is_inside else tmp_path / "adapter", torch.arange(9)[None]
    expected = adapter_on(base, folder)(ids).logits
    assert torch.allclose(chat_model(folder).model(ids).logits, expected, atol=1e-5)

    whole = (folder / "adapter_model.safetensors").read_bytes()
    for cause, change in {
        "missing from the adapter": lambda old: dict(list(old.items())[1:]),
        "no place for": lambda old: old | {name.replace("up_", "no_"): each.clone() for name, each in old.items()},
        "do not fit": lambda old: {name: each[:1] for name, each in old.items()},
        "not finite": lambda old: {name: each * math.inf for name, each in old.items()},
    }.items():
        rewrite(folder / "adapter_model.safetensors", change)
        with pytest.raises(InputError, match=cause):
            chat_model(folder)
        (folder / "adapter_model.safetensors").write_bytes(whole)
    tensors(lambda old: {name: each for name, each in old.items() if name != UP})(base)
    with pytest.raises(InputError, match="missing from its files"):
        chat_model(folder)


def test_a_model_whose_output_overflows_gives_no_reply(tmp_path):
    tensors(lambda old: old | {"model.norm.weight": torch.full((16,), 3e38)})(text_model(tmp_path))
    with checkpoint(tmp_path, max_tokens=2) as agent:
        status, body = ask(agent, HELLO)
    assert status == 400 and "not finite" in body["error"]["message"]


def identity(name):
    with checkpoint(name) as agent:
        return agent.describe().settings


def as_bin(folder, factor):
    weights = tiny.load_file(folder.parent / "first/model.safetensors")
    torch.save({name: each * factor for name, each in weights.items()}, folder / "pytorch_model.bin")


@pytest.mark.slow
def test_identity_covers_every_file_that_decides_what_a_model_does(tmp_path):
    shutil.copytree(text_model(tmp_path / "first"), folder := tmp_path / "model")
    seen = [identity(folder)]
    (folder / "README.md").write_text("Notes.")
    assert identity(folder) == seen[0] == identity(tmp_path / "first")
    for change in (
        lambda: (folder / "chat_template.jinja").write_text(template(before="Be brief.")),
        lambda: edit_json(folder / "config.json", rms_norm_eps=0.1),
        lambda: edit_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"}),
        lambda: edit_json(folder / "tokenizer_config.json", eos_token=END),
        lambda: (as_bin(folder, 1), (folder / "model.safetensors").unlink()),
        lambda: as_bin(folder, 2),
    ):
        change()
        assert identity(folder) not in seen
        seen.append(identity(folder))

    adapter_on(folder, tmp_path / "adapter")
    before = identity(tmp_path / "adapter")
    as_bin(folder, 3)
    assert identity(tmp_path / "adapter") != before


def test_a_name_on_the_hub_is_known_by_its_commit(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (refs := tmp_path / "models--lab--model/refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        text_model(refs.parent / "snapshots" / commit)
        (refs / "main").write_text(commit)
        assert identity("lab/model")["weights"] == f"lab/model@{commit}"


BENDS = [
    {"do_sample": True, "min_p": 0.9, "typical_p": 0.1, "epsilon_cutoff": 0.02, "eta_cutoff": 0.02},
    {"no_repeat_ngram_size": 1, "encoder_repetition_penalty": 9.0, "exponential_decay_length_penalty": [2, 3.0]},
    {"bad_words_ids": [[each] for each in range(10, 60)], "begin_suppress_tokens": list(range(60, 100))},
    {"forced_eos_token_id": 9, "sequence_bias": [[[20], 9.0]], "min_new_tokens": 24, "stop_strings": ["a"]},
    {"num_beams": 3, "num_return_sequences": 2},
]


@pytest.mark.slow
@pytest.mark.parametrize("bend", BENDS, ids=lambda bend: list(bend)[-1])
def test_replies_come_from_the_plain_distribution_whatever_the_generation_config(tmp_path, bend):
    edit_json(text_model(tmp_path) / "generation_config.json", **bend)
    model = chat_model(tmp_path, torch.float32)
    context = model.build_context([HELLO])
    for temperature in (0, 0.7):
        torch.manual_seed(1)
        (reply,) = model.sample([context], temperature, 24)
        torch.manual_seed(1)
        expected = []
        while len(expected) < 24 and not {*expected} & {tiny.SPECIAL.index(END), tiny.SPECIAL.index(tiny.EOS)}:
            logits = model.model(torch.tensor([context.ids + expected])).logits[:, -1]
            expected.append(int((logits / temperature).softmax(-1).multinomial(1) if temperature else logits.argmax()))
        assert reply == expected


CHAT = [
    {"role": "system", "content": "The manual."},
    {"role": "user", "content": [{"type": "text", "text": "Task:"}, {"type": "text", "text": " lift."}]},
    {"role": "assistant", "content": "look()"},
    {"role": "user", "content": "Output."},
]
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role.') }}{% endif %}"
MENDABLE = {
    "drops the system message": template(messages="messages if m.role != 'system'"),
    "refuses the system message": template(before=NO_SYSTEM),
    "reads only lists": template("{% for part in m.content %}{{ part.text }}{% endfor %}"),
    "reads only the first part": template("{{ m.content[0].text }}"),
    "reads only text": template("{% if m.content is string %}{{ m.content }}{% endif %}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", MENDABLE)
def test_every_message_is_delivered_here_and_by_the_saved_template(tmp_path, fault):
    from capgym.train import train_sft

    model = text_model(tmp_path / "model", MENDABLE[fault])
    text = chat_model(model).build_context(CHAT).text
    assert all(text.count(each) == 1 for each in ("The manual.", "Task: lift.", "look()", "Output."))
    out = train_sft(tiny.data(tmp_path / "data.jsonl"), model, tmp_path / "out", **QUIET)
    saved = transformers.AutoTokenizer.from_pretrained(out)
    assert saved.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True) == text
    assert chat_model(out).build_context(CHAT).text == text


@pytest.mark.parametrize(
    "source",
    [
        template(messages="messages[-1:]"),
        template(messages="messages[-12:]"),
        template(messages="messages if m.role != 'assistant'"),
        template("{{ m.content[:2000] }}"),
        template("{{ m.content.split(' ')[:200] | join(' ') }}"),
        template("{{ m.content.split('\\n\\n')[0] }}"),
        template(before="{{ raise_exception('One turn only.') if messages | length > 2 }}"),
    ],
    ids=["the last", "a window", "no replies", "cut short", "so many words", "one paragraph", "one turn"],
)
def test_a_template_that_loses_turns_is_refused(tmp_path, source):
    with pytest.raises(InputError, match="chat template"):
        chat_model(text_model(tmp_path, source))


def test_a_template_that_drops_pictures_serves_only_without_them(tmp_path):
    from PIL import Image

    model = chat_model(tiny.vision_model(tmp_path, picture=""))
    assert "The manual." in model.build_context(CHAT).text
    with pytest.raises(InputError, match="drops a picture"):
        model.build_context([{"role": "user", "content": [{"type": "image"}]}], [Image.new("RGB", (8, 8))])


def test_a_prompt_does_not_depend_on_the_day(tmp_path):
    model = chat_model(text_model(tmp_path, template(before="{{ strftime_now('%d %b %Y') }}")))
    assert model.build_context([HELLO]).text.startswith("01 Jan 2025")


@pytest.mark.parametrize(
    ("opening", "sampled", "shown"),
    [
        ("", f"[THINK]a()[/THINK][TOOL_CALLS]b(){END}", "[THINK]a()[/THINK][TOOL_CALLS]b()"),
        ("<think>\n", "a()", "<think>a()"),
        ("<think></think>", f"a(){END}", "a()"),
    ],
)
def test_a_reply_keeps_its_marks_and_shows_thinking_that_the_template_opened(
    tmp_path, monkeypatch, opening, sampled, shown
):
    from capgym.train.inference.chat_model import ChatModel

    monkeypatch.setattr(ChatModel, "sample", lambda model, *_, **__: [model.tokenizer.encode(sampled)])
    with checkpoint(text_model(tmp_path, template(opening=opening))) as agent:
        assert ask(agent, HELLO)[1]["choices"][0]["message"]["content"] == shown


def test_a_reply_to_train_on_ends_the_thinking_that_the_template_opens(tmp_path):
    model = chat_model(text_model(tmp_path, template(opening="<think>")))
    assert model.tokenizer.decode(model.encode_reply([HELLO], "done()")) == f"</think>\n\ndone(){END}"


def test_the_server_takes_any_text_and_says_by_how_much_a_request_is_too_long(tmp_path):
    with checkpoint(text_model(tmp_path, max_position_embeddings=64), max_tokens=4) as agent:
        assert ask(agent, {"role": "user", "content": json.loads('"\\ud800"') + BEGIN})[0] == 200
        status, body = ask(agent, {"role": "user", "content": "x" * 50})
    assert (status, body["error"]["message"]) == (
        400,
        "This model's maximum context length is 64 tokens. However, you requested 72 tokens "
        "(68 in the messages, 4 in the completion).",
    )


def test_no_draft_runs_from_any_thinking_that_a_template_may_open():
    from capgym.agents.replies import extract_code
    from capgym.train.inference.chat_template import THINKING_MARKS

    for opening, closing in THINKING_MARKS.items():
        assert extract_code(f"{opening}\n```python\ndraft()\n```{closing}```python\nhome()\n```") == "home()"


def test_thinking_is_off_under_its_other_name_too(tmp_path):
    source = template(opening="{{ '<think>' if thinking | default(true) }}")
    assert (
        "<think>"
        not in chat_model(text_model(tmp_path, source)).build_context([{"role": "user", "content": "Go."}]).text
    )
