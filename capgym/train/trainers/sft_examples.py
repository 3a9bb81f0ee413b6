"""This module tokenizes conversations into examples for supervised fine-tuning (SFT), and collates them into batches.

A turn is one reply of the assistant, and an example is one sequence of tokens. A text conversation usually makes a
single example that holds all of its turns. In a conversation with pictures, the older pictures drop out as it goes on,
so each turn is an example by itself. Such an example is tokenized again for each batch, so that the pictures need not
all be kept in memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from capgym.errors import InputError
from capgym.train.data.conversations import ConversationRow, ConversationTurn
from capgym.train.inference.chat_model import ChatModel
from capgym.train.trainers.sequences import TokenizedTurn, TrainingSequence, batch_tensors, pack_turns

IGNORED_LABEL = -100
"""torch's cross-entropy loss leaves out the tokens that have this label."""


@dataclass(frozen=True)
class SftExample:
    """This is one sequence to train on.

    Attributes:
        row_number: The index of its conversation among the dataset's rows.
        trained_turn_count: The number of replies that it teaches.
        sequence: Its tokens, or None if its conversation has pictures.
        turn_index: The index of its one turn in the conversation, if that has pictures.
    """

    row_number: int
    trained_turn_count: int
    sequence: TrainingSequence | None = None
    turn_index: int = 0


def make_examples(model: ChatModel, rows: Sequence[ConversationRow]) -> list[SftExample]:
    """Return the examples that the conversations make, without the turns that are too long for the model."""
    examples = []
    for row_number, row in enumerate(rows):
        if row.images:
            for turn_index, turn in enumerate(row.turns()):
                if turn.is_trained and tokenize_turns(model, [turn]):
                    examples.append(SftExample(row_number, trained_turn_count=1, turn_index=turn_index))
        else:
            for sequence in tokenize_turns(model, row.turns()):
                examples.append(SftExample(row_number, sequence.trained_turn_count, sequence))
    return examples


def tokenize_turns(model: ChatModel, turns: Iterable[ConversationTurn]) -> list[TrainingSequence]:
    """Tokenize turns of one conversation, and pack those that fit the model's context into sequences."""
    fitting_turns = []
    for turn in turns:
        pictures = [_read_picture(file) for file in turn.image_files]
        context = model.build_context(turn.messages, pictures)
        reply_ids = model.encode_reply(turn.messages, turn.reply)
        if len(context.ids) + len(reply_ids) <= model.max_context:
            weight = 1.0 if turn.is_trained else None
            fitting_turns.append(TokenizedTurn(context, reply_ids, weight))
    return pack_turns(fitting_turns)


class SftCollator:
    """This makes the trainer's batches. The trainer's dataset holds only each example's index, as {"item": index}."""

    def __init__(self, model: ChatModel, rows: Sequence[ConversationRow], examples: Sequence[SftExample]) -> None:
        self._model = model
        self._rows = rows
        self._examples = examples

    def __call__(self, items: list[dict[str, int]]) -> dict[str, Any]:
        """Return the model's inputs for some examples, with labels for only the tokens that are trained on."""
        sequences = [self._sequence_of(self._examples[item["item"]]) for item in items]
        inputs = batch_tensors(self._model, sequences)
        # In SFT, all trained tokens have the same weight.
        del inputs["weights"]
        loss_mask = inputs.pop("loss_mask")
        labels = inputs["input_ids"].masked_fill(~loss_mask, IGNORED_LABEL)
        return {"labels": labels, **inputs}

    def _sequence_of(self, example: SftExample) -> TrainingSequence:
        if example.sequence is not None:
            return example.sequence
        turns = list(self._rows[example.row_number].turns())
        (sequence,) = tokenize_turns(self._model, [turns[example.turn_index]])
        return sequence


def _read_picture(file: str) -> Any:
    from PIL import Image

    try:
        return Image.open(file).convert("RGB")
    except OSError as error:
        raise InputError(f"Cannot read the picture {file}: {error}") from error
