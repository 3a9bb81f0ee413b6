"""Supervised fine-tuning on a teacher's episodes, with the loss on the policy's own tokens."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from capgym.errors import InputError
from capgym.model_files import digest_of, weights_of
from capgym.records.splits import Seeds, with_episodes
from capgym.source_files import Paths, as_list
from capgym.tasks.catalogue import HELD_OUT
from capgym.train.card import Card
from capgym.train.data.collection import SFT_FILE
from capgym.train.data.conversations import Row, read_rows
from capgym.train.inference.chat_model import ChatModel
from capgym.train.trainers.sequences import Packed, pack, tensors
from capgym.train.trainers.training_run import Reporter, TrainingRun, model_to_train, trl

CURVES = ("loss", "mean_token_accuracy")
IGNORED = -100


@dataclass(frozen=True)
class _Example:
    """One sequence to train on, from the row that has this number."""

    row: int
    turns: int
    """How many replies it teaches."""
    packed: Packed | None = None
    turn: int | None = None
    """With pictures, each turn is a sequence of its own, and is packed only when its batch is."""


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
    """Train on folders of `collect`, or on such files. `out` becomes a checkpoint; the same call goes on after a kill.

    `lora` is the rank, and 0 trains all weights. A step has `batch` sequences on each device, `micro_batch` at a time.
    """
    if not (
        epochs > 0
        and 1 <= micro_batch <= batch
        and not batch % micro_batch
        and save_every >= 1
        and 0 < (learning_rate or 0.5) < 1
    ):
        raise InputError(
            "epochs and save_every must be above 0, micro_batch a divisor of batch, and learning_rate under 1."
        )
    files = [path / SFT_FILE if path.is_dir() else path for path in (Path(each).expanduser() for each in as_list(data))]
    tables = [read_rows(file) for file in files]
    rows, card = [row for table in tables for row in table], _card(files, Card.read(Path(model).expanduser()))
    turns = sum(is_trained for row in rows for *_, is_trained in row.turns())
    if not turns:
        raise InputError(f"{' and '.join(map(str, files))} has no reply to learn from.")
    if held_out := sorted({row.task for row in rows} & HELD_OUT):
        tell(f"Overlap: the data has the held-out task {held_out[0]}.")
    rate = learning_rate or (2e-4 if lora else 1e-5)
    settings = {
        "stage": "sft",
        "model": weights_of(model),
        "prompt": card.prompt,
        "options": card.options,
        "data": digest_of([*files, *(Path(name) for row in rows for name in row.images or ())]),
        "lora": lora,
    }
    settings |= {"epochs": epochs, "learning_rate": rate, "batch": batch, "micro_batch": micro_batch, "seed": seed}

    shop = TrainingRun(out, settings, CURVES)
    with shop.opened():
        if shop.is_finished:
            return shop.folder
        policy, adapter = model_to_train(model, lora)
        examples = [example for number, row in enumerate(rows) for example in _examples(policy, row, number)]
        if not examples:
            raise InputError(f"No turn fits the model's {policy.max_context} tokens. Collect with a shorter prompt.")
        too_long = turns - sum(example.turns for example in examples)
        if too_long:
            tell(
                f"{too_long} of {turns} turns are left out, since they do not fit the model's {policy.max_context} "
                f"tokens. That leaves {len({example.row for example in examples})} of {len(rows)} rows."
            )
        if epochs < 1:
            # Chosen here and not by the trainer, so that the card can say which they were.
            examples = Random(seed).sample(examples, math.ceil(epochs * len(examples)))
        trained_rows = {example.row for example in examples}
        card.trained_on = _trained_on(card.trained_on, files, tables, trained_rows)

        def collate(chosen: list[dict[str, int]]) -> dict[str, Any]:
            picked = (examples[each["item"]] for each in chosen)
            inputs = tensors(policy, [each.packed or _packed(policy, rows[each.row], each.turn)[0] for each in picked])
            del inputs["weights"]
            return {"labels": inputs["input_ids"].masked_fill(~inputs.pop("own"), IGNORED), **inputs}

        from datasets import Dataset

        config = trl.SFTConfig(
            **shop.arguments(policy, rate, save_every, seed),
            num_train_epochs=max(epochs, 1),
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=batch // micro_batch,
            warmup_steps=0.05,
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        trainer = trl.SFTTrainer(
            policy.model,
            config,
            collate,
            Dataset.from_dict({"item": range(len(examples))}),
            processing_class=policy.processor,
            peft_config=adapter,
            callbacks=[Reporter(tell, CURVES)],
        )
        shop.train(trainer)
        taught = sum(example.turns for example in examples)
        shop.finish(trainer, policy, card, rows=len(trained_rows), turns=taught, turns_too_long=too_long)
    return shop.folder


def _examples(model: ChatModel, row: Row, number: int) -> list[_Example]:
    """The sequences that a row's turns make, without those that are too long for the model."""
    if not row.images:
        return [_Example(number, packed.turns, packed) for packed in _packed(model, row)]
    trained = [at for at, (*_, is_trained) in enumerate(row.turns()) if is_trained]
    return [_Example(number, 1, turn=at) for at in trained if _packed(model, row, at)]


def _packed(model: ChatModel, row: Row, only: int | None = None) -> list[Packed]:
    """The sequences of those of a row's turns that fit the model, or `only` of the one with that number."""
    turns = []
    for at, (messages, files, reply, is_trained) in enumerate(row.turns()):
        if only in (None, at):
            context = model.context(messages, [_picture(file) for file in files])
            if len(context.ids) + len(ids := model.reply_ids(messages, reply)) <= model.max_context:
                turns.append((context, ids, 1.0 if is_trained else None))
    return pack(turns)


def _picture(file: str) -> Any:
    from PIL import Image

    try:
        return Image.open(file).convert("RGB")
    except OSError as error:
        raise InputError(f"Cannot read the picture {file}: {error}") from error


def _card(files: list[Path], base: Card) -> Card:
    """What the model has seen before stays on it. A file with no card takes the model's own prompt."""
    cards = [card for file in files if (card := Card.read(file.parent)).history] or [
        Card(prompt=base.prompt, options=base.options)
    ]
    if any((card.prompt, card.options) != (cards[0].prompt, cards[0].options) for card in cards):
        raise InputError(
            "These data were collected with different prompts or options, and a checkpoint has one of each."
        )
    history = [stage for card in (base, *cards) for stage in card.history]
    return Card(prompt=cards[0].prompt, options=cards[0].options, trained_on=base.trained_on, history=history)


def _trained_on(
    before: dict[str, Seeds], files: list[Path], tables: list[list[Row]], trained_rows: set[int]
) -> dict[str, Seeds]:
    """The episodes that the model had seen before, and those of the rows that are trained on now."""
    split, first = before, 0
    for file, table in zip(files, tables, strict=True):
        collected = Card.read(file.parent).trained_on
        rows = [row for number, row in enumerate(table, first) if number in trained_rows]
        episodes = [(row.task, row.seed) for row in rows if row.task]
        if len(episodes) < len(rows):
            # A row that names no episode may be any that the data's card lists.
            spans = ((task, span) for task, seeds in collected.items() for span in seeds.spans)
            episodes += [(task, seed) for task, (low, high) in spans for seed in range(low, high + 1)]
        split = with_episodes(split, episodes, {task: seeds.starts for task, seeds in collected.items()})
        first += len(table)
    return split
