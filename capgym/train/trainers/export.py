"""This module writes a trained policy as an ordinary Hugging Face folder, which behaves as the policy did.

The policy is the language model that writes the robot's code.
"""

from pathlib import Path
from typing import Any

from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.torch_import import torch
from capgym.train.trainers.trl_import import peft


def export_policy(trained_model: Any, policy: ChatModel, folder: Path) -> None:
    """Save the weights, the processor, the chat template and plain sampling settings.

    Any LoRA is merged into the weights, and also saved alone in `adapter/`. The weights are saved in float32, since
    bfloat16 would round most of a LoRA's update away.

    Args:
        trained_model: The trainer's torch module, which this moves to the CPU and changes in place.
        policy: The chat model that was trained, which has the processor and the chat template.
    """
    has_adapter = isinstance(trained_model, peft.PeftModel)
    if has_adapter:
        trained_model.save_pretrained(folder / "adapter")
    # The base is not read again from its files. Loading may have rounded it, and the adapter was trained on that.
    model = trained_model.to("cpu", torch.float32)
    if has_adapter:
        model = model.merge_and_unload()
    # Each part of a vision-language model states its precision separately.
    for part_name in model.config.sub_configs:
        part_config = getattr(model.config, part_name, None)
        if part_config:
            part_config.dtype = torch.float32
    # The trainer has turned off the cache of keys and values, which generation needs to be fast.
    model.config.use_cache = True
    model.generation_config = policy.plain_generation_config()
    model.save_pretrained(folder)
    policy.processor.save_pretrained(folder)
