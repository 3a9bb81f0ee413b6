"""Writing a trained policy as a Hugging Face folder that behaves as the policy did."""

from pathlib import Path
from typing import Any

from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.weights import torch


def export(trained: Any, policy: ChatModel, folder: Path) -> None:
    """Save the weights, with any LoRA merged in, the processor, the chat template and plain sampling settings.

    The weights are float32, since bfloat16 would round most of a LoRA's update away.
    """
    import peft

    has_adapter = isinstance(trained, peft.PeftModel)
    if has_adapter:
        trained.save_pretrained(folder / "adapter")
    # The very weights that the adapter was trained on, which loading may have rounded.
    trained = trained.to("cpu", torch.float32)
    if has_adapter:
        trained = trained.merge_and_unload()
    for name in trained.config.sub_configs:
        if part := getattr(trained.config, name, None):
            part.dtype = torch.float32
    trained.config.use_cache = True
    trained.generation_config = policy.plain_sampling()
    trained.save_pretrained(folder)
    policy.processor.save_pretrained(folder)
