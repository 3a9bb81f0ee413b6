"""This module adapts TRL's GRPO trainer to episodes of many turns, with a separate advantage for each turn.

GRPO (group relative policy optimisation) is a policy gradient method for language models. The trainer of TRL, Hugging
Face's training library, samples single replies to prompts and scores each with a reward function. Here a step instead
plays whole episodes in the simulator, and hands their tokens and advantages to TRL's loss. TRL still runs the
optimizer, the logging and the saving.

This is the one file that leans on TRL's private parts, which is why TRL's version is pinned.

The policy is the model, and a turn is one of its replies, whose code the robot runs. An episode that is played for
training is a rollout. A critic predicts success from the simulator's true state, and so tells which turns helped.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capgym.errors import FaultError
from capgym.train.critic.forest import CRITIC_FILE
from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.policy_server import PolicyServer, SampledReply
from capgym.train.inference.torch_import import torch
from capgym.train.trainers.advantages import turn_advantages
from capgym.train.trainers.configs import RlConfig
from capgym.train.trainers.curves import StepReporter
from capgym.train.trainers.divergence import divergence_error
from capgym.train.trainers.online_critic import OnlineCritic, mean_squared_error
from capgym.train.trainers.rollout_collector import RolloutCollector, StepRollouts
from capgym.train.trainers.sequences import TokenizedTurn, TrainingSequence, batch_tensors, pack_turns
from capgym.train.trainers.trainable_model import lora_config
from capgym.train.trainers.trl_import import trl

METRIC_NAMES = ("success", "turns", "critic_error", "entropy", "errors")
"""These are reported for each step. TRL logs the entropy, and this module the others."""
NEGLIGIBLE_ADVANTAGE = 1e-4
"""A sequence with no larger advantage is not run through the model, since it would add nearly no gradient."""


class TurnTrainer(trl.GRPOTrainer):  # type: ignore[misc]
    """This trainer plays a step's episodes with the current weights, and then updates the weights once.

    TRL's dataset lists scenes, each a task with a seed, in place of prompts. TRL repeats each scene to make a group, so
    one of its batches has one item for each episode of a step. Call `connect` before training.
    """

    def __init__(
        self,
        policy: ChatModel,
        config: RlConfig,
        trl_config: Any,
        scenes: Sequence[tuple[str, int]],
        tell: Callable[[str], None],
    ) -> None:
        """Prepare to train the policy on the `scenes`, in their order. `tell` is given each line of progress."""
        from datasets import Dataset

        super().__init__(
            model=policy.model,
            reward_funcs=_unused_reward,
            args=trl_config,
            train_dataset=Dataset.from_list([{"prompt": "", "task": task, "seed": seed} for task, seed in scenes]),
            processing_class=policy.processor,
            peft_config=lora_config(policy, config.lora_rank),
            callbacks=[StepReporter(tell, METRIC_NAMES)],
        )
        self._policy = policy
        self._rl_config = config
        self._tell = tell
        # TRL may have wrapped the model in a LoRA, and the rollouts must come from the model that is being trained.
        policy.model = self.accelerator.unwrap_model(self.model)

    def connect(self, server: PolicyServer, collector: RolloutCollector, online_critic: OnlineCritic) -> None:
        """Give the trainer its means of playing and crediting episodes. The server must sample with `self.sample`."""
        self._server = server
        self._collector = collector
        self._online_critic = online_critic

    def sample(self, contexts: Sequence[Context]) -> list[list[int]]:
        """Return the token ids of a reply to each context, from the model in this process or from vLLM.

        The server's thread calls this while `training_step` waits for the episodes, so the weights do not change.
        """
        if not self.use_vllm:
            return self._policy.sample(contexts, self.temperature, self.max_completion_length)
        images = None
        if any(context.images for context in contexts):
            images = [context.images or None for context in contexts]
        prompt_ids = [context.ids for context in contexts]
        replies_per_prompt = 1
        _, reply_ids, *_ = self.vllm_generation.generate(prompt_ids, images, replies_per_prompt)
        return list(reply_ids)

    def training_step(self, model: Any, inputs: list[dict[str, Any]], num_items_in_batch: Any = None) -> Any:
        """Play an episode for each item of TRL's batch, accumulate the gradient, and return the loss."""
        scenes = [(item["task"], item["seed"]) for item in inputs]
        step, replies_by_id = self._play_episodes(model, scenes)
        sequences = self._weighted_sequences(step, replies_by_id)
        self._log_rollout_metrics(step)
        # The critic is refitted only now, so that the advantages come from one that has not seen these outcomes.
        self._online_critic.update(rollout.features for rollout in step.rollouts)
        return self._accumulate_gradient(model, sequences)

    def _play_episodes(self, model: Any, scenes: list[tuple[str, int]]) -> tuple[StepRollouts, dict[str, SampledReply]]:
        """Play with the current weights, and return the rollouts, and their replies' tokens by each turn's reply id."""
        if self.use_vllm:
            self.vllm_generation.sync_weights()
        model.eval()
        self._policy.prefix_cache.clear()
        replies_by_id: dict[str, SampledReply] = {}
        self._server.sampled_replies = replies_by_id
        self._server.last_failure = None
        step = self._collector.play(scenes)
        model.train()
        if step.errors and self._server.last_failure:
            # The model fails on the longest episodes first, and leaving those out would reward or excuse them.
            raise FaultError(f"The model could not answer an episode, even alone: {self._server.last_failure}")
        if step.errors:
            self._tell(f"{len(step.errors)} episodes ended in an error, and are left out. The first: {step.errors[0]}")
        return step, replies_by_id

    def _weighted_sequences(self, step: StepRollouts, replies_by_id: dict[str, SampledReply]) -> list[TrainingSequence]:
        """Return the rollouts as sequences of tokens, in which each reply is weighted by its turn's advantage."""
        features_by_group = [[rollout.features for rollout in group] for group in step.groups]
        critic = self._online_critic.current
        advantages_by_group = turn_advantages(features_by_group, critic, self._rl_config.outcome_weight)
        advantages_by_rollout = [advantages for group in advantages_by_group for advantages in group]
        sequences = []
        for rollout, advantages in zip(step.rollouts, advantages_by_rollout, strict=True):
            if not np.isfinite(advantages).all():
                raise divergence_error(self.state.global_step + 1, "an advantage is not finite (NaN or infinity).")
            tokenized_turns = []
            # An episode with no turn has one advantage all the same, since it counts in its group's mean.
            for turn, advantage in zip(rollout.episode.turns, advantages, strict=False):
                # The server kept each reply's tokens under this id. A turn without one has no tokens to train on.
                if turn.reply_id is not None:
                    reply = replies_by_id[turn.reply_id]
                    tokenized_turns.append(TokenizedTurn(reply.context, reply.ids, advantage))
            sequences += pack_turns(tokenized_turns)
        return sequences

    def _log_rollout_metrics(self, step: StepRollouts) -> None:
        """Add the step's success rate, mean number of turns, count of errors and critic's error to TRL's log."""
        episodes = [rollout.features for rollout in step.rollouts]
        turn_counts = [len(rollout.episode.turns) for rollout in step.rollouts]
        metrics = self._metrics["train"]
        metrics["success"].append(float(np.mean([episode.success for episode in episodes])))
        metrics["turns"].append(float(np.mean(turn_counts)))
        metrics["errors"].append(float(len(step.errors)))
        critic = self._online_critic.current
        if critic:
            metrics["critic_error"].append(mean_squared_error(critic, episodes))

    def _accumulate_gradient(self, model: Any, sequences: list[TrainingSequence]) -> Any:
        """Back-propagate TRL's loss, one micro-batch at a time, and return its total."""
        # The loss is a mean over all of the step's sampled tokens, including those of sequences that are skipped.
        token_count = sum(sum(sequence.loss_mask) for sequence in sequences)
        useful_sequences = [sequence for sequence in sequences if _has_advantage(sequence)]
        # Sequences of like length share a micro-batch, which then needs little padding.
        useful_sequences.sort(key=lambda sequence: len(sequence.ids))
        total_loss = torch.zeros((), device=self.accelerator.device)
        batch_size = self._rl_config.micro_batch
        for start in range(0, len(useful_sequences), batch_size):
            batch = useful_sequences[start : start + batch_size]
            loss = self._compute_loss(model, self._loss_inputs(batch, token_count))
            self.accelerator.backward(loss)
            total_loss += loss.detach()
        return total_loss

    def _loss_inputs(self, batch: list[TrainingSequence], token_count: int) -> dict[str, Any]:
        """Return a micro-batch in the form that TRL's loss takes, which is a prompt and a completion.

        The prompt is the columns before the batch's first trained token. Within the completion, TRL's mask for the
        output of tools keeps the observations out of the loss.
        """
        device = self.accelerator.device
        inputs = {name: tensor.to(device) for name, tensor in batch_tensors(self._policy, batch).items()}
        ids = inputs.pop("input_ids")
        attention_mask = inputs.pop("attention_mask")
        loss_mask = inputs.pop("loss_mask")
        advantages = inputs.pop("weights")
        # TRL does not pass this mask on to `_get_per_token_logps_and_entropies`, which needs it.
        self._current_loss_mask = loss_mask
        prompt_length = min(sequence.loss_mask.index(True) for sequence in batch)
        image_counts = None
        if "pixel_values" in inputs:
            image_counts = [len(sequence.context.images) for sequence in batch]
        return {
            **inputs,
            "prompt_ids": ids[:, :prompt_length],
            "prompt_mask": attention_mask[:, :prompt_length],
            "completion_ids": ids[:, prompt_length:],
            "completion_mask": attention_mask[:, prompt_length:],
            "tool_mask": loss_mask[:, prompt_length:].long(),
            "advantages": advantages[:, prompt_length:],
            "num_items_in_batch": torch.tensor(float(token_count), device=ids.device),
            "num_images": image_counts,
        }

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Any, attention_mask: Any, completion_length: int, *args: Any, **kwargs: Any
    ) -> tuple[Any, Any, Any]:
        """Return the log-probability and the entropy at each token of the completion, and any auxiliary loss.

        On a CPU, TRL's method scores the whole vocabulary at every token, which takes half of a step. For a text model
        this one scores only the tokens that are trained on, and gives 0 for the others.
        """
        if ids.device.type != "cpu" or self._policy.has_vision or self.aux_loss_enabled:
            trl_method = super()._get_per_token_logps_and_entropies
            return tuple(trl_method(model, ids, attention_mask, completion_length, *args, **kwargs))
        loss_mask = self._current_loss_mask

        def keep_trained_positions(output_layer: Any, layer_inputs: tuple[Any, ...]) -> Any:
            # The hidden state at each position predicts the token at the next.
            hidden_states = layer_inputs[0]
            return hidden_states[:, :-1][loss_mask[:, 1:]]

        output_layer = self._policy.model.get_output_embeddings()
        with output_layer.register_forward_pre_hook(keep_trained_positions), self.accelerator.autocast():
            logits = model(input_ids=ids, attention_mask=attention_mask, use_cache=False).logits
        # This has a row for each trained token of the batch, and a column for each token of the vocabulary.
        log_distributions = (logits.float() / self.temperature).log_softmax(-1)
        sampled_ids = ids[loss_mask]
        trained_log_probabilities = log_distributions.gather(1, sampled_ids[:, None])
        trained_entropies = torch.special.entr(log_distributions.detach().exp()).sum(-1)
        zeros = torch.zeros(ids.shape)
        log_probabilities = zeros.masked_scatter(loss_mask, trained_log_probabilities)
        entropies = zeros.masked_scatter(loss_mask, trained_entropies)
        return log_probabilities[:, -completion_length:], entropies[:, -completion_length:], None

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Save a step as TRL does, with what has been played, and write the current critic into the run's folder."""
        super()._save_checkpoint(model, trial)
        step_folder = Path(self.args.output_dir) / f"checkpoint-{self.state.global_step}"
        self._collector.save(step_folder)
        self._online_critic.save(step_folder)
        critic = self._online_critic.current
        if critic:
            critic.save(self._rl_config.out / CRITIC_FILE)


def _has_advantage(sequence: TrainingSequence) -> bool:
    """Return whether any of a sequence's advantages is large enough to matter."""
    return max(abs(weight) for weight in sequence.weights) > NEGLIGIBLE_ADVANTAGE


def _unused_reward(**columns: Any) -> list[float]:
    """Stand in for the reward function that TRL insists on, and that is never called."""
    raise AssertionError("The trainer takes its rewards from the episodes.")
