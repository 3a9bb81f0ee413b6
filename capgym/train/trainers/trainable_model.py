"""This module loads the model that is to be trained, and chooses which of its weights training may change.

Either all weights are trained, or a LoRA (low-rank adaptation), which adds a small update to each linear layer.
"""

import os
from typing import Any

from capgym.errors import InputError
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.torch_import import torch
from capgym.train.trainers.configs import TrainingConfig
from capgym.train.trainers.trl_import import peft

LORA_SCALE = 2
"""A LoRA's update is multiplied by this, whatever its rank. It is the ratio of PEFT's `lora_alpha` to the rank."""
VISION_TOWER_PATTERN = r".*(vision|visual).*"
"""This matches the names of the modules that encode pictures."""


def load_trainable_model(config: TrainingConfig) -> ChatModel:
    """Load the model that training begins from. If all of its weights are trained, they have to be in float32."""
    # A launcher of several processes sets LOCAL_RANK, which gives each one its GPU.
    if torch.cuda.device_count() > 1 and "LOCAL_RANK" not in os.environ:
        raise InputError(
            "Several GPUs are visible. Choose one with CUDA_VISIBLE_DEVICES, or for SFT use accelerate launch."
        )
    if config.lora_rank:
        return ChatModel(config.model)
    return ChatModel(config.model, torch.float32)


def lora_config(policy: ChatModel, rank: int) -> Any:
    """Return PEFT's settings for a LoRA of this rank, or None if the rank is 0, so that all weights are trained."""
    if not rank:
        return None
    # The vision tower stays as it is, which saves most of a step's time.
    excluded_modules = VISION_TOWER_PATTERN if policy.has_vision else None
    return peft.LoraConfig(
        r=rank,
        lora_alpha=LORA_SCALE * rank,
        target_modules="all-linear",
        exclude_modules=excluded_modules,
        task_type="CAUSAL_LM",
    )
