"""This module translates capgym's settings for reinforcement learning into those of TRL's GRPO trainer.

GRPO (group relative policy optimisation) trains on groups of episodes from the same scene, and TRL is Hugging Face's
training library. The loss takes the replies to be samples from the model's whole distribution. So everything that would
bend that distribution is turned off, whether the replies are generated in this process or by a vLLM server.
"""

from typing import Any

from capgym.train.inference.chat_model import ChatModel
from capgym.train.trainers.configs import RlConfig
from capgym.train.trainers.training_run import TrainingRun
from capgym.train.trainers.trl_import import trl

VLLM_START_SECONDS = 1800.0
"""The trainer waits this long for the vLLM server, which may still be loading a large model."""
FORBIDDEN_TOKEN_BIAS = -100.0
"""vLLM adds this to a token's logit, so that the token is never sampled."""


def make_grpo_config(config: RlConfig, run: TrainingRun, policy: ChatModel) -> Any:
    """Return TRL's `GRPOConfig` for a run."""
    return trl.GRPOConfig(
        **run.trainer_arguments(policy),
        **_vllm_arguments(config, policy),
        max_steps=config.steps,
        per_device_train_batch_size=config.episodes_per_step,
        num_generations=config.group_size,
        # The scenes are already in the order in which they are to be played.
        shuffle_dataset=False,
        temperature=config.temperature,
        top_p=1.0,
        top_k=0,
        min_p=0.0,
        repetition_penalty=1.0,
        # The rollouts are sampled without dropout, so the loss must be computed without it too.
        disable_dropout=True,
        max_completion_length=config.max_tokens,
        # DAPO's loss is a mean over all tokens of a step, so that a token counts the same in a long and a short reply.
        loss_type="dapo",
        # There is no penalty for the KL divergence from the first model, so no copy of that model is needed.
        beta=0.0,
    )


def _vllm_arguments(config: RlConfig, policy: ChatModel) -> dict[str, Any]:
    """Return the keyword arguments that make TRL generate on a vLLM server, or none if the run has no such server."""
    if not config.vllm_url:
        return {}
    # vLLM takes whatever a request leaves out from the model's generation_config.json, its stop tokens included.
    sampling_parameters = {
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "ignore_eos": True,
        "stop_token_ids": policy.stop_token_ids,
        "logit_bias": dict.fromkeys(policy.picture_token_ids, FORBIDDEN_TOKEN_BIAS),
    }
    return {
        "use_vllm": True,
        "vllm_mode": "server",
        "vllm_server_base_url": config.vllm_url,
        # This correction needs vLLM's log-probabilities of the replies, and only their token ids are kept.
        "vllm_importance_sampling_correction": False,
        "vllm_server_timeout": VLLM_START_SECONDS,
        "generation_kwargs": sampling_parameters,
    }
