"""TRL's GRPO trainer, on multi-turn episodes with an advantage for each turn.

This is the one file that leans on TRL's private parts, which is why its version is pinned.
"""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from capgym.errors import FaultError, InputError
from capgym.records.setup import Setup
from capgym.records.splits import Seeds
from capgym.stored import read_arrays, read_versioned
from capgym.train.critic.forest import CRITIC_FILE, FORMAT, Critic, Trace
from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.policy_server import PolicyServer, Sample
from capgym.train.inference.weights import torch
from capgym.train.trainers.advantages import advantages
from capgym.train.trainers.divergence import diverged
from capgym.train.trainers.rollout_collector import Rollout, RolloutCollector
from capgym.train.trainers.sequences import Packed, pack, tensors
from capgym.train.trainers.training_run import trl

MEMORY_FILE, PLAYED_FILE = "recent.npz", "played.json"
MEMORY = 600
"""The latest episodes, to which the critic is refitted."""
REFIT_FROM = 64
NEGLIGIBLE = 1e-4


class _Played(msgspec.Struct):
    """What has been played up to a saved step, and under which conditions."""

    format: int
    episodes: list[tuple[str, int]]
    setup: Setup
    data_files: dict[str, str]
    scenes: dict[str, dict[int, str]]


class TurnTrainer(trl.GRPOTrainer):  # type: ignore[misc]
    """One batch of TRL's is one step's starts. The sequences that come of them are as many as the episodes make."""

    def prepare(self, policy: ChatModel, critic: Critic | None, outcome_weight: float, micro_batch: int) -> None:
        self._policy, self._outcome_weight, self._micro_batch = policy, outcome_weight, micro_batch
        self.critic = self._given_critic = critic
        self._recent: deque[Trace] = deque(maxlen=MEMORY)
        self.played: list[tuple[str, int]] = []
        """The task and seed of each scene that has been trained on."""
        policy.model = self.accelerator.unwrap_model(self.model)

    def attach(
        self,
        server: PolicyServer,
        roller: RolloutCollector,
        last_step: Path | None,
        split: dict[str, Seeds],
        tell: Callable[[str], None],
    ) -> None:
        self._server, self._roller, self._split, self._tell = server, roller, split, tell
        if last_step:
            record = read_versioned(last_step / PLAYED_FILE, _Played, FORMAT)
            if changes := roller.go_on_from(record.setup, record.data_files, record.scenes):
                raise InputError(f"{last_step} was played with other settings: {changes[0]}. Choose another folder.")
            self.played = record.episodes
            rows, turns, successes = read_arrays(last_step / MEMORY_FILE, FORMAT, "features", "turns", "successes")
            self._recent.extend(map(Trace, np.split(rows, np.cumsum(turns)[:-1]), successes.tolist()))
            self._refit()

    def sample(self, contexts: Sequence[Context]) -> list[list[int]]:
        if not self.use_vllm:
            return self._policy.sample(contexts, self.temperature, self.max_completion_length)
        images = [each.images or None for each in contexts]
        return list(
            self.vllm_generation.generate([each.ids for each in contexts], images if any(images) else None, 1)[1]
        )

    def training_step(self, model: Any, inputs: list[dict[str, Any]], num_items_in_batch: Any = None) -> Any:
        if self.use_vllm:
            self.vllm_generation.sync_weights()
        model.eval()
        self._policy.prefixes.clear()
        samples: dict[str, Sample] = {}
        self._server.samples, self._server.failure = samples, None
        groups, errors = self._roller.play([(each["task"], each["seed"]) for each in inputs])
        model.train()
        if errors and self._server.failure:
            # The model fails on the longest episodes first, and leaving those out would reward or excuse them.
            raise FaultError(f"The model could not answer an episode, even alone: {self._server.failure}")
        if errors:
            self._tell(f"{len(errors)} episodes ended in an error, and are left out. The first: {errors[0]}")

        rollouts, sequences = [rollout for group in groups for rollout in group], list[Packed]()
        # By a critic that has not seen these outcomes.
        weights = advantages([[each.trace for each in group] for group in groups], self.critic, self._outcome_weight)
        for rollout, own in zip(rollouts, (each for group in weights for each in group), strict=True):
            if not np.isfinite(own).all():
                raise diverged(self.state.global_step + 1, "an advantage is not finite (NaN or infinity).")
            # An episode with no turn has one advantage all the same, since it counts in its group's mean.
            turns = zip(rollout.episode.turns, own, strict=False)
            replies = [(samples[turn.reply_id], weight) for turn, weight in turns if turn.reply_id is not None]
            sequences += pack([(reply.context, reply.ids, weight) for reply, weight in replies])
        self.played += [(group[0].episode.task, group[0].episode.seed) for group in groups]
        self._note(rollouts, len(errors))
        self._recent.extend(rollout.trace for rollout in rollouts)
        self._refit()

        loss, tokens = torch.zeros((), device=self.accelerator.device), sum(sum(each.own) for each in sequences)
        useful = sorted(
            (each for each in sequences if max(map(abs, each.weights)) > NEGLIGIBLE), key=lambda each: len(each.ids)
        )
        for at in range(0, len(useful), self._micro_batch):
            part = self._compute_loss(model, self._for_loss(useful[at : at + self._micro_batch], tokens))
            self.accelerator.backward(part)
            loss += part.detach()
        return loss

    def _for_loss(self, batch: list[Packed], tokens: int) -> dict[str, Any]:
        inputs = {name: value.to(self.accelerator.device) for name, value in tensors(self._policy, batch).items()}
        ids, mask, own, weights = (inputs.pop(name) for name in ("input_ids", "attention_mask", "own", "weights"))
        self._own, cut = own, min(each.own.index(True) for each in batch)
        return inputs | {
            "prompt_ids": ids[:, :cut],
            "prompt_mask": mask[:, :cut],
            "completion_ids": ids[:, cut:],
            "completion_mask": mask[:, cut:],
            "tool_mask": own[:, cut:].long(),
            "advantages": weights[:, cut:],
            "num_items_in_batch": torch.tensor(float(tokens), device=ids.device),
            "num_images": [len(each.context.images) for each in batch] if "pixel_values" in inputs else None,
        }

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Any, mask: Any, kept: int, *rest: Any, **more: Any
    ) -> tuple[Any, Any, Any]:
        """On a CPU, TRL's own scores the whole vocabulary at every token, which takes half of a step."""
        if ids.device.type != "cpu" or self._policy.sees or self.aux_loss_enabled:
            return tuple(super()._get_per_token_logps_and_entropies(model, ids, mask, kept, *rest, **more))
        own, head = self._own, self._policy.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: given[0][:, :-1][own[:, 1:]]), self.accelerator.autocast():
            logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        logs, blank = (logits.float() / self.temperature).log_softmax(-1), torch.zeros(ids.shape)
        chosen, entropies = logs.gather(1, ids[own][:, None]), torch.special.entr(logs.detach().exp()).sum(-1)
        return blank.masked_scatter(own, chosen)[:, -kept:], blank.masked_scatter(own, entropies)[:, -kept:], None

    def _note(self, rollouts: list[Rollout], errors: int) -> None:
        figures: dict[str, Any] = {
            "success": np.mean([each.trace.success for each in rollouts]),
            "turns": np.mean([len(each.episode.turns) for each in rollouts]),
            "errors": errors,
        }
        if self.critic:
            figures["critic_error"] = _squared_error(self.critic, [each.trace for each in rollouts])
        for name, value in figures.items():
            self._metrics["train"][name].append(float(value))

    def _refit(self) -> None:
        """The critic that was given serves until one that is fitted here has foreseen a step's outcomes better."""
        recent, step = list(self._recent), self.args.per_device_train_batch_size
        if self._outcome_weight == 1 or len(recent) < REFIT_FROM:
            return
        if self._given_critic and recent[:-step]:
            rival, latest = Critic.fit(recent[:-step]), recent[-step:]
            if _squared_error(rival, latest) < _squared_error(self._given_critic, latest):
                self._given_critic = None
        self.critic = self._given_critic or Critic.fit(recent, self._split)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super()._save_checkpoint(model, trial)
        folder = Path(self.args.output_dir)
        step = folder / f"checkpoint-{self.state.global_step}"
        roller = self._roller
        played = _Played(FORMAT, self.played, roller.setup, roller.data_files, roller.scenes)
        (step / PLAYED_FILE).write_bytes(msgspec.json.encode(played))
        np.savez(
            step / MEMORY_FILE,
            format=FORMAT,
            features=np.concatenate([trace.features for trace in self._recent]),
            turns=[len(trace.features) for trace in self._recent],
            successes=[trace.success for trace in self._recent],
        )
        if self.critic:
            self.critic.save(folder.parent / CRITIC_FILE)


def _squared_error(critic: Critic, traces: Sequence[Trace]) -> float:
    misses = [np.subtract(critic.credit(trace).chances[:-1], trace.success) for trace in traces]
    return float(np.mean(np.concatenate(misses) ** 2))
