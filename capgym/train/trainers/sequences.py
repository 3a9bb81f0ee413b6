"""An episode's turns as sequences to train on, each turn on the very context that it had."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.weights import torch

LENGTH_STEP = 8
"""Tokens. On a CPU, each new shape of a product is compiled anew."""


@dataclass
class Packed:
    ids: list[int]
    own: list[bool]
    """Which tokens are the policy's, and are trained on."""
    weights: list[float]
    context: Context
    """Of its last turn, with the pictures."""
    turns: int = 0
    """How many of its turns are trained on."""


def pack(turns: Sequence[tuple[Context, list[int], float | None]]) -> list[Packed]:
    """Each turn is its context, its reply's ids and their weight, or None to leave it untrained.

    Turns share a sequence only while each context begins with all that came before, token for token and picture for
    picture. A template that rewrites earlier turns, or a picture that is dropped, begins another.
    """
    packed: list[Packed] = []
    for context, reply, weight in turns:
        last = packed[-1] if packed else None
        goes_on = (
            last
            and context.ids[: len(last.ids)] == last.ids
            and context.images[: len(last.context.images)] == last.context.images
        )
        if last is None or not goes_on:
            packed.append(last := Packed([], [], [], context))
        given = len(context.ids) - len(last.ids)
        last.ids, last.context = context.ids + reply, context
        last.own += [False] * given + [weight is not None] * len(reply)
        last.weights += [0.0] * given + [weight or 0.0] * len(reply)
        last.turns += weight is not None
    return [each for each in packed if any(each.own)]


def tensors(model: ChatModel, batch: Sequence[Packed]) -> dict[str, Any]:
    """The model's inputs, padded on the right, with `own` and `weights` beside them."""
    length = -(-max(len(each.ids) for each in batch) // LENGTH_STEP) * LENGTH_STEP

    def padded(rows: Sequence[Sequence[float]], value: float) -> Any:
        return torch.tensor([[*row, *[value] * (length - len(row))] for row in rows])

    inputs = model.inputs([each.context for each in batch]) if any(each.context.images for each in batch) else {}
    for name in {"token_type_ids", "mm_token_type_ids"} & set(inputs):
        inputs[name] = padded(
            [row[-len(each.context.ids) :].tolist() for row, each in zip(inputs[name], batch, strict=True)], 0
        )
    return inputs | {
        "input_ids": padded([each.ids for each in batch], model.tokenizer.pad_token_id),
        "attention_mask": padded([[1] * len(each.ids) for each in batch], 0),
        "own": padded([each.own for each in batch], False),
        "weights": padded([each.weights for each in batch], 0.0),
    }
