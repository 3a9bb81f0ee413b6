"""This module runs supervised fine-tuning (SFT), which teaches a model to give a teacher's replies.

The data are the conversations that `capgym collect` writes, in which each reply, or turn, is code that the robot ran.
The loss is on the replies' tokens only, and not on the prompt or the observations. The trainer is that of TRL, Hugging
Face's training library.
"""

import math
import os
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from capgym.errors import InputError
from capgym.model_files import model_identity
from capgym.source_files import Paths, as_list
from capgym.tasks.catalogue import HELD_OUT
from capgym.train.card import Card
from capgym.train.data.dataset import SftDataset
from capgym.train.inference.chat_model import ChatModel
from capgym.train.trainers.configs import SftConfig
from capgym.train.trainers.curves import StepReporter
from capgym.train.trainers.sft_examples import SftCollator, SftExample, make_examples
from capgym.train.trainers.trainable_model import load_trainable_model, lora_config
from capgym.train.trainers.training_run import TrainingRun
from capgym.train.trainers.trl_import import trl

METRIC_NAMES = ("loss", "mean_token_accuracy")
WARMUP_SHARE = 0.05
"""The learning rate rises from zero over this share of the steps."""


class _SftBindingSettings(msgspec.Struct, frozen=True, kw_only=True):
    """These settings are stored in `training.json`, and must be the same for a run to be resumed.

    Attributes:
        model: The identity of the model that training began from.
        options: The env options that the data was collected with.
        data: A digest of the conversations and their pictures.
    """

    stage: str = "sft"
    model: str
    prompt: str
    options: dict[str, Any]
    data: str
    lora: int
    epochs: float
    learning_rate: float
    batch: int
    micro_batch: int
    seed: int


def train_sft(
    data: Paths,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    lora: int = 16,
    epochs: float = 1.0,
    learning_rate: float | None = None,
    batch: int = 8,
    micro_batch: int = 1,
    save_every: int = 50,
    seed: int = 0,
    tell: Callable[[str], None] = print,
) -> Path:
    """Fine-tune a model on a teacher's episodes, and return the checkpoint's folder.

    If the run is killed, the same call resumes it.

    Args:
        data: The folders of `collect`, or `.jsonl` files like the one that it writes.
        model: The model to begin from, as a folder or as a name on the Hugging Face Hub.
        out: The folder that becomes the checkpoint.
        lora: The rank of the LoRA to train, or 0 to train all weights.
        epochs: The number of passes over the data, which may be a fraction.
        learning_rate: The learning rate. The default suits a LoRA or all weights, whichever is trained.
        batch: The number of sequences in one step, on each device.
        micro_batch: How many of those go through the model at once. It must divide `batch`.
        save_every: The number of steps between the saved states from which a killed run can go on.
        seed: The seed of the training's randomness.
        tell: The function that is given each line of progress, and each notice.
    """
    config = SftConfig(
        data=tuple(Path(path).expanduser() for path in as_list(data)),
        model=model,
        out=Path(out).expanduser(),
        lora_rank=lora,
        epochs=epochs,
        learning_rate=learning_rate or SftConfig.default_learning_rate(lora),
        batch=batch,
        micro_batch=micro_batch,
        save_every=save_every,
        seed=seed,
    )
    dataset = SftDataset(config.data)
    # The card, `capgym.json`, gives a checkpoint's prompt and env options, and the episodes that it was trained on.
    card = dataset.checkpoint_card(Card.read(Path(config.model).expanduser()))
    _check_dataset(dataset, tell)
    run = TrainingRun(config, _binding_settings(config, dataset, card), METRIC_NAMES)
    with run.opened():
        if not run.is_finished:
            _train(config, run, dataset, card, tell)
    return run.folder


def _check_dataset(dataset: SftDataset, tell: Callable[[str], None]) -> None:
    """Refuse data that teaches nothing, and give notice if it has a task that is reserved for testing."""
    if not dataset.trained_turn_count:
        file_names = " and ".join(str(file) for file in dataset.files)
        raise InputError(f"{file_names} has no reply to learn from.")
    held_out_tasks = {row.task for row in dataset.rows} & HELD_OUT
    if held_out_tasks:
        tell(f"Overlap: the data has the held-out task {min(held_out_tasks)}.")


def _binding_settings(config: SftConfig, dataset: SftDataset, card: Card) -> _SftBindingSettings:
    return _SftBindingSettings(
        model=model_identity(config.model),
        prompt=card.prompt,
        options=card.options,
        data=dataset.digest(),
        lora=config.lora_rank,
        epochs=config.epochs,
        learning_rate=config.learning_rate,
        batch=config.batch,
        micro_batch=config.micro_batch,
        seed=config.seed,
    )


def _train(config: SftConfig, run: TrainingRun, dataset: SftDataset, card: Card, tell: Callable[[str], None]) -> None:
    """Load the model, take the steps that are left, and write the checkpoint with a card that says what it has seen."""
    policy = load_trainable_model(config)
    examples = make_examples(policy, dataset.rows)
    if not examples:
        raise InputError(f"No turn fits the model's {policy.max_context} tokens. Collect with a shorter prompt.")
    too_long_count = dataset.trained_turn_count - _count_turns(examples)
    if too_long_count:
        tell(
            f"{too_long_count} of {dataset.trained_turn_count} turns are left out, since they do not fit the model's "
            f"{policy.max_context} tokens. That leaves {len(_row_numbers(examples))} of {len(dataset.rows)} rows."
        )
    if config.epochs < 1:
        # The examples are chosen here and not by the trainer, so that the card can say which they were.
        chosen_count = math.ceil(config.epochs * len(examples))
        examples = Random(config.seed).sample(examples, chosen_count)
    row_numbers = _row_numbers(examples)
    card.trained_on = dataset.add_trained_episodes(card.trained_on, row_numbers)

    from datasets import Dataset

    trainer = trl.SFTTrainer(
        model=policy.model,
        args=_trl_config(config, run, policy),
        data_collator=SftCollator(policy, dataset.rows, examples),
        train_dataset=Dataset.from_dict({"item": range(len(examples))}),
        processing_class=policy.processor,
        peft_config=lora_config(policy, config.lora_rank),
        callbacks=[StepReporter(tell, METRIC_NAMES)],
    )
    run.train(trainer)
    turn_count = _count_turns(examples)
    run.finish(trainer, policy, card, rows=len(row_numbers), turns=turn_count, turns_too_long=too_long_count)


def _trl_config(config: SftConfig, run: TrainingRun, policy: ChatModel) -> Any:
    return trl.SFTConfig(
        **run.trainer_arguments(policy),
        # Less than one epoch is a full pass over a sample of the examples.
        num_train_epochs=max(config.epochs, 1),
        per_device_train_batch_size=config.micro_batch,
        gradient_accumulation_steps=config.batch // config.micro_batch,
        # A value under 1 is read as a share of all steps.
        warmup_steps=WARMUP_SHARE,
        # The collator supplies the tokens, so TRL must neither tokenize nor truncate.
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )


def _count_turns(examples: list[SftExample]) -> int:
    """Count the replies that the examples teach."""
    return sum(example.trained_turn_count for example in examples)


def _row_numbers(examples: list[SftExample]) -> set[int]:
    """Return the numbers of the dataset's rows that the examples come from."""
    return {example.row_number for example in examples}
