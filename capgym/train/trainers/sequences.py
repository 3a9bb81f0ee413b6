"""This module turns an episode's turns into sequences of tokens to train on, and those into batches of tensors.

A turn is one reply of the model, and its context is all that the model was given for it. Each reply must be trained on
the very context that it had. Usually a turn's context is the previous context and reply followed by a new observation.
Then the turns can share one sequence, with the loss only on the replies' tokens:

    tokens      prompt, observation 1 | reply 1 | observation 2 | reply 2
    loss mask   no                    | yes     | no            | yes
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.torch_import import torch

LENGTH_MULTIPLE = 8
"""A batch is padded to a multiple of this many tokens, since a CPU compiles each new shape of a matrix product anew."""

_TOKEN_TYPE_INPUTS = ("token_type_ids", "mm_token_type_ids")
"""Some vision models take one of these inputs, which says of each token whether it is text (0) or part of a picture."""


@dataclass(frozen=True)
class TokenizedTurn:
    """This is one reply as token ids, with the context that the model had for it.

    Attributes:
        weight: The weight of the reply's tokens in the loss, such as the turn's advantage. With None, the reply is not
            trained on, and serves only as context for later turns.
    """

    context: Context
    reply_ids: list[int]
    weight: float | None


@dataclass
class TrainingSequence:
    """This is one or more consecutive turns as a single sequence of tokens.

    Attributes:
        context: The context of its last turn, which has all of its pictures.
        ids: Its token ids, which are those of that context and of the last reply.
        loss_mask: Whether each token belongs to a reply that is trained on.
        weights: The weight of each token in the loss.
        trained_turn_count: The number of its replies that are trained on.
    """

    context: Context
    ids: list[int] = field(default_factory=list)
    loss_mask: list[bool] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    trained_turn_count: int = 0

    def is_prefix_of(self, context: Context) -> bool:
        """Return whether a context begins with this whole sequence, token for token and picture for picture."""
        images = self.context.images
        return context.ids[: len(self.ids)] == self.ids and context.images[: len(images)] == images

    def append(self, turn: TokenizedTurn) -> None:
        """Add a turn whose context begins with this sequence."""
        new_context_length = len(turn.context.ids) - len(self.ids)
        reply_length = len(turn.reply_ids)
        is_trained = turn.weight is not None
        self.context = turn.context
        self.ids = turn.context.ids + turn.reply_ids
        self.loss_mask += [False] * new_context_length
        self.loss_mask += [is_trained] * reply_length
        self.weights += [0.0] * new_context_length
        self.weights += [turn.weight or 0.0] * reply_length
        if is_trained:
            self.trained_turn_count += 1


def pack_turns(turns: Sequence[TokenizedTurn]) -> list[TrainingSequence]:
    """Join an episode's consecutive turns into sequences, and leave out any sequence with nothing to train on.

    A new sequence begins where the chat template has rewritten an earlier turn, or where an old picture was dropped.
    """
    sequences: list[TrainingSequence] = []
    for turn in turns:
        if not (sequences and sequences[-1].is_prefix_of(turn.context)):
            sequences.append(TrainingSequence(turn.context))
        sequences[-1].append(turn)
    return [sequence for sequence in sequences if any(sequence.loss_mask)]


def batch_tensors(model: ChatModel, batch: Sequence[TrainingSequence]) -> dict[str, Any]:
    """Return the model's input tensors by name, padded on the right, with "loss_mask" and "weights" beside them."""
    longest = max(len(sequence.ids) for sequence in batch)
    length = math.ceil(longest / LENGTH_MULTIPLE) * LENGTH_MULTIPLE
    tensors = _picture_tensors(model, batch, length)
    tensors["input_ids"] = _pad([sequence.ids for sequence in batch], length, model.tokenizer.pad_token_id)
    tensors["attention_mask"] = _pad([[1] * len(sequence.ids) for sequence in batch], length, 0)
    tensors["loss_mask"] = _pad([sequence.loss_mask for sequence in batch], length, False)
    tensors["weights"] = _pad([sequence.weights for sequence in batch], length, 0.0)
    return tensors


def _picture_tensors(model: ChatModel, batch: Sequence[TrainingSequence], length: int) -> dict[str, Any]:
    """Return the tensors that the processor makes of the batch's contexts, or none if they have no pictures."""
    contexts = [sequence.context for sequence in batch]
    if not any(context.images for context in contexts):
        return {}
    tensors = model.encode_batch(contexts)
    for name in _TOKEN_TYPE_INPUTS:
        if name not in tensors:
            continue
        # The processor has padded these on the left, and has not seen the last reply, which is all text.
        padded_rows = zip(tensors[name], contexts, strict=True)
        rows = [row[-len(context.ids) :].tolist() for row, context in padded_rows]
        tensors[name] = _pad(rows, length, 0)
    return tensors


def _pad(rows: Sequence[Sequence[float]], length: int, fill_value: float) -> Any:
    """Return the rows as one tensor, with each filled up to `length` on the right."""
    padded_rows = []
    for row in rows:
        padding = [fill_value] * (length - len(row))
        padded_rows.append([*row, *padding])
    return torch.tensor(padded_rows)
