"""Supervised fine-tuning on a teacher's episodes, with the loss on the policy's own tokens."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capgym.errors import InputError
from capgym.runs.splits import with_episodes
from capgym.source_files import Paths, listed
from capgym.tasks.catalogue import HELD_OUT
from capgym.train.cards import Card, digest_of, weights_of
from capgym.train.chatting import ChatModel
from capgym.train.collecting import SFT_FILE
from capgym.train.conversations import Row, read_rows
from capgym.train.sequences import Packed, pack, tensors
from capgym.train.workshop import Reporter, Workshop, model_to_train, trl

CURVES = ("loss", "mean_token_accuracy")
IGNORED = -100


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
    files = [path / SFT_FILE if path.is_dir() else path for path in (Path(each).expanduser() for each in listed(data))]
    rows, card = [row for file in files for row in read_rows(file)], _card(files, Card.read(Path(model).expanduser()))
    if not (turns := [(row, at) for row in rows for at, turn in enumerate(row.turns()) if turn[3]]):
        raise InputError(f"{' and '.join(map(str, files))} has no reply to learn from.")
    if held_out := sorted({row.task for row in rows} & HELD_OUT):
        tell(f"Overlap: the data has the held-out task {held_out[0]}.")
    card.trained_on = with_episodes(card.trained_on, ((row.task, row.seed) for row in rows if row.task), {})
    rate = learning_rate or (2e-4 if lora else 1e-5)
    settings = {
        "stage": "sft",
        "model": weights_of(model),
        "prompt": card.prompt,
        "data": digest_of(files),
        "rows": len(rows),
        "lora": lora,
    }
    settings |= {"epochs": epochs, "learning_rate": rate, "batch": batch, "micro_batch": micro_batch, "seed": seed}

    shop = Workshop(out, settings, CURVES)
    with shop.opened():
        if shop.is_finished:
            return shop.folder
        policy, adapter = model_to_train(model, lora)
        # With pictures, each turn is a sequence of its own, and is made only when its batch is.
        items: list[Any] = [(row, at) for row, at in turns if row.images and _packed(policy, row, at)]
        items += [each for row in rows if not row.images for each in _packed(policy, row)]
        if not items:
            raise InputError(f"No turn fits the model's {policy.max_context} tokens. Collect with a shorter prompt.")
        if left_out := sum(bool(row.images) for row, _ in turns) - sum(isinstance(each, tuple) for each in items):
            tell(f"{left_out} turns are left out, since they do not fit the model's {policy.max_context} tokens.")

        def collate(chosen: list[dict[str, int]]) -> dict[str, Any]:
            picked = (items[each["item"]] for each in chosen)
            inputs = tensors(
                policy, [each if isinstance(each, Packed) else _packed(policy, *each)[0] for each in picked]
            )
            del inputs["weights"]
            return {"labels": inputs["input_ids"].masked_fill(~inputs.pop("own"), IGNORED), **inputs}

        from datasets import Dataset

        config = trl.SFTConfig(
            **shop.arguments(rate, save_every, seed),
            num_train_epochs=epochs,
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
            Dataset.from_dict({"item": range(len(items))}),
            processing_class=policy.processor,
            peft_config=adapter,
            callbacks=[Reporter(tell, CURVES)],
        )
        shop.train(trainer, policy, card)
    return shop.folder


def _packed(model: ChatModel, row: Row, only: int | None = None) -> list[Packed]:
    """Of its turns that fit the model."""
    from PIL import Image

    turns = []
    for at, (messages, files, reply, is_trained) in enumerate(row.turns()):
        if only in (None, at):
            context = model.context(messages, [Image.open(file).convert("RGB") for file in files])
            if len(context.ids) + len(ids := model.reply_ids(messages, reply)) <= model.max_context:
                turns.append((context, ids, 1.0 if is_trained else None))
    return pack(turns)


def _card(files: list[Path], base: Card) -> Card:
    """What the model has seen before stays on it. A file with no card takes the model's own prompt."""
    cards = [card for file in files if (card := Card.read(file.parent)).history] or [
        Card(prompt=base.prompt, options=base.options)
    ]
    if any((card.prompt, card.options) != (cards[0].prompt, cards[0].options) for card in cards):
        raise InputError(
            "These data were collected with different prompts or options, and a checkpoint has one of each."
        )
    split = {task: seeds for card in cards for task, seeds in with_episodes(card.trained_on, (), {}).items()}
    for task, seeds in base.trained_on.items():
        split[task] = type(seeds)([*seeds.spans, *(split[task].spans if task in split else ())], seeds.starts)
    history = [stage for card in (base, *cards) for stage in card.history]
    return Card(prompt=cards[0].prompt, options=cards[0].options, trained_on=split, history=history)
