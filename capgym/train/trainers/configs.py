"""This module defines the settings of supervised fine-tuning (SFT) and of reinforcement learning (RL).

`train_sft` and `train_rl` each build one config from their arguments. It checks itself when it is made, so the code
that is given it can rely on it. A LoRA (low-rank adaptation) is a small update to each linear layer, which can be
trained in place of all weights.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from capgym.env.config import EnvConfig
from capgym.errors import InputError
from capgym.tasks.loader import TaskLike
from capgym.workers.pools import PoolConfig

MAX_LORA_RANK = 1024
MAX_EPISODES_PER_STEP = 1024
"""All episodes of a step of RL are in flight at once, and a pool of workers takes no more than this."""
MIN_GROUP_SIZE = 2
"""An episode's outcome is compared with the others of its group, so there must be another."""
SEED_LIMIT = 2**63
"""A record holds only seeds below this."""

# These are the default learning rates. A LoRA begins at zero and has few weights, so it takes larger steps.
SFT_LORA_LEARNING_RATE = 2e-4
SFT_FULL_LEARNING_RATE = 1e-5
RL_LORA_LEARNING_RATE = 5e-5
RL_FULL_LEARNING_RATE = 1e-6


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """This holds the settings that SFT and RL have in common.

    Attributes:
        model: The model to begin from, as a folder or as a name on the Hugging Face Hub.
        out: The folder that holds the run, and that becomes the checkpoint.
        lora_rank: The rank of the LoRA that is trained, or 0 to train all weights.
        learning_rate: The optimizer's learning rate at its peak.
        micro_batch: The number of sequences that go through the model at once.
        save_every: The number of steps between the saved states from which a killed run can go on.
        seed: The seed of the training's randomness.
    """

    model: str | os.PathLike[str]
    out: Path
    lora_rank: int
    learning_rate: float
    micro_batch: int
    save_every: int
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.lora_rank <= MAX_LORA_RANK:
            raise InputError(
                f"LoRA's rank must be from 1 to {MAX_LORA_RANK}, or 0 to train all weights; got {self.lora_rank}."
            )


@dataclass(frozen=True, kw_only=True)
class SftConfig(TrainingConfig):
    """This is all that a run of SFT is asked to do.

    Attributes:
        data: The folders of `collect`, or `.jsonl` files of conversations.
        epochs: The number of passes over the data, which may be a fraction.
        batch: The number of sequences in one step, on each device.
    """

    data: tuple[Path, ...]
    epochs: float
    batch: int

    def __post_init__(self) -> None:
        divides_batch = 1 <= self.micro_batch <= self.batch and self.batch % self.micro_batch == 0
        if not (self.epochs > 0 and self.save_every >= 1 and divides_batch and 0 < self.learning_rate < 1):
            raise InputError(
                "epochs and save_every must be above 0, micro_batch a divisor of batch, and learning_rate under 1."
            )
        super().__post_init__()

    @staticmethod
    def default_learning_rate(lora_rank: int) -> float:
        """Return the learning rate that suits SFT of a LoRA, or of all weights if the rank is 0."""
        if lora_rank:
            return SFT_LORA_LEARNING_RATE
        return SFT_FULL_LEARNING_RATE


@dataclass(frozen=True, kw_only=True)
class RlConfig(TrainingConfig):
    """This is all that a run of RL is asked to do.

    Attributes:
        tasks: The suites or tasks to train on.
        scene_seeds: The seeds to play them on. A task with one seed is a scene.
        env: The settings of the envs in which the episodes are played.
        pool: Where the episodes are simulated. Its concurrency is not used, since a step plays all episodes at once.
        steps: The number of updates of the weights.
        scenes_per_step: The number of scenes that each step plays.
        group_size: The number of episodes that it plays from each of those scenes.
        outcome_weight: The share of a reply's advantage that comes from the episode's outcome. The rest is the reply's
            credit: the change that its code made in the chance of success, as a critic predicts that chance.
        critic: The file or folder of a critic that serves until a better one has been fitted to the rollouts, which are
            the episodes that RL plays.
        temperature: The sampling temperature of the rollouts.
        max_tokens: The most tokens in one reply.
        host: The address at which the workers reach this machine.
        vllm_url: The URL of TRL's vLLM server, to generate the replies there and not in this process.
    """

    tasks: tuple[TaskLike, ...]
    scene_seeds: tuple[int, ...]
    env: EnvConfig
    pool: PoolConfig
    steps: int
    scenes_per_step: int
    group_size: int
    outcome_weight: float
    critic: str | os.PathLike[str] | None
    temperature: float
    max_tokens: int
    host: str
    vllm_url: str | None

    def __post_init__(self) -> None:
        if not (0 <= self.outcome_weight <= 1 and self.temperature > 0 and 0 < self.learning_rate < 1):
            raise InputError("outcome_weight must be from 0 to 1, temperature above 0, and learning_rate under 1.")
        counts = (self.steps, self.scenes_per_step, self.max_tokens, self.micro_batch, self.save_every)
        if min(counts) < 1 or self.group_size < MIN_GROUP_SIZE or self.episodes_per_step > MAX_EPISODES_PER_STEP:
            raise InputError(
                f"group must be {MIN_GROUP_SIZE} or more, the other counts 1 or more, "
                f"and a step's episodes {MAX_EPISODES_PER_STEP} at most."
            )
        # With this option the model's code could read the simulator's true state.
        if self.env.options.privileged:
            raise InputError("A trained policy never has privileged state, so the option privileged is refused.")
        are_seeds_valid = all(isinstance(seed, int) and 0 <= seed < SEED_LIMIT for seed in self.scene_seeds)
        if not (self.scene_seeds and are_seeds_valid):
            raise InputError("Give at least one seed, each a whole number from 0.")
        super().__post_init__()

    @property
    def episodes_per_step(self) -> int:
        """Return the number of episodes that one step plays."""
        return self.scenes_per_step * self.group_size

    @property
    def uses_critic(self) -> bool:
        """Return whether the critic's credit has any share in the advantages."""
        return self.outcome_weight < 1

    @staticmethod
    def default_learning_rate(lora_rank: int) -> float:
        """Return the learning rate that suits RL of a LoRA, or of all weights if the rank is 0."""
        if lora_rank:
            return RL_LORA_LEARNING_RATE
        return RL_FULL_LEARNING_RATE
