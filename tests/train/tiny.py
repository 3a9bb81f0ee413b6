"""Random chat models that load in milliseconds, and data to train them on."""

import json
import string
import urllib.error
import urllib.request

import pytest

pytest.importorskip("trl")
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

BEGIN, END, EOS, PICTURE = "<begin>", "<end>", "<eos>", "<picture>"
SPECIAL = [BEGIN, END, EOS, PICTURE, "[THINK]", "[/THINK]", "[TOOL_CALLS]"]
QUIET = {"tell": lambda line: None}


def template(content="{{ m.content }}", messages="messages", before="", opening=""):
    turns = f"{{% for m in {messages} %}}{BEGIN}{{{{ m.role }}}}:{content}{END}{{% endfor %}}"
    return f"{before}{turns}{{% if add_generation_prompt %}}{BEGIN}assistant:{opening}{{% endif %}}"


def tokenizer_of(chat_template):
    """One token for each character."""
    vocabulary = {token: number for number, token in enumerate([*SPECIAL, *string.printable])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    core.decoder = tokenizers.decoders.Fuse()
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=EOS, chat_template=chat_template)


def sizes(**changes):
    plain = {"vocab_size": len(SPECIAL) + len(string.printable), "hidden_size": 16, "intermediate_size": 16}
    plain |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    return plain | {"max_position_embeddings": 4096} | changes


def text_model(folder, chat_template=None, kind="llama", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes(**changes))
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    tokenizer_of(chat_template or template()).save_pretrained(folder)
    return folder


def vision_model(folder, picture=PICTURE, **changes):
    parts = f"{{% for p in m.content %}}{{{{ p.text if p.type == 'text' else '{picture}' }}}}{{% endfor %}}"
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **tower),
        text_config=transformers.LlamaConfig(**sizes(**changes)),
        image_token_id=SPECIAL.index(PICTURE),
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 8}, crop_size=8),
        tokenizer_of(None),
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        image_token=PICTURE,
        chat_template=template(parts),
    ).save_pretrained(folder)
    return folder


def rewrite(file, change):
    """Replace the tensors of a safetensors file by `change` of them."""
    save_file(change({name: tensor.clone() for name, tensor in load_file(file).items()}), file, {"format": "pt"})


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def data(file, *questions, picture=None):
    """A row for each question, whose seed is its number. A question is one text, or a list with one for each turn."""
    rows = []
    for seed, turns in enumerate(questions or ["Lift."] * 4):
        messages = []
        for text in [turns] if isinstance(turns, str) else turns:
            parts = [{"type": "text", "text": text}, *[{"type": "image"}] * bool(picture)]
            messages += [{"role": "user", "content": parts}, {"role": "assistant", "content": "done()"}]
        images = [picture] * (len(messages) // 2) if picture else []
        rows.append(json.dumps({"task": "capbench/lift", "seed": seed, "messages": messages, "images": images}))
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join(rows))
    return file


def ask(checkpoint, *messages):
    """The status and the body with which a checkpoint's own server answers."""
    body = json.dumps({"messages": messages, "stream": True}).encode()
    try:
        response = urllib.request.urlopen(f"{checkpoint._server.url}/chat/completions", body)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def stop_at(step):
    """A `tell` that interrupts training once that step has been taken."""

    def tell(line):
        if line.startswith(f"Step {step} "):
            raise KeyboardInterrupt

    return tell
