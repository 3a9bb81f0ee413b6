"""This module joins several files of conversations into one dataset for supervised fine-tuning (SFT).

A file may have a card beside it, `capgym.json`, which gives the prompt and the env options that it was collected with,
and the episodes that it holds. The trained checkpoint's card is put together from those and from the base model's.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from capgym.errors import InputError
from capgym.model_files import digest_files
from capgym.records.splits import Seeds, with_episodes
from capgym.train.card import Card
from capgym.train.data.conversations import SFT_FILE, ConversationRow, read_rows


class SftDataset:
    """This holds the conversations of one or more files.

    Attributes:
        files: The `.jsonl` files.
        rows: The rows of all files, one file after another. A row's number is its index here.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        """Read the data. Each path is a `.jsonl` file, or a folder that holds an `sft.jsonl`."""
        self.files = [_conversations_file(path) for path in paths]
        self.rows: list[ConversationRow] = []
        self._row_numbers_by_file: list[range] = []
        for file in self.files:
            first_number = len(self.rows)
            self.rows += read_rows(file)
            self._row_numbers_by_file.append(range(first_number, len(self.rows)))

    @cached_property
    def trained_turn_count(self) -> int:
        """Return the number of replies that the model is to learn."""
        return sum(turn.is_trained for row in self.rows for turn in row.turns())

    def digest(self) -> str:
        """Return a digest of the files and of their pictures."""
        pictures = [Path(path) for row in self.rows for path in row.images or ()]
        return digest_files([*self.files, *pictures])

    def checkpoint_card(self, model_card: Card) -> Card:
        """Begin the card of the checkpoint that results from training the model with `model_card` on this data.

        It has the data's prompt and options, on which the files' cards must agree, or the model's if no file has a
        card. Its `trained_on` is as yet only what the model had seen before. Its `history`, which lists the settings of
        each stage of collection or training so far, is the model's followed by each file's.
        """
        cards = [Card.read(file.parent) for file in self.files]
        # A folder without a card reads as the default one, which has no history.
        data_cards = [card for card in cards if card.history]
        leading_card = data_cards[0] if data_cards else model_card
        history = list(model_card.history)
        for card in data_cards:
            if card.prompt != leading_card.prompt or card.options != leading_card.options:
                raise InputError(
                    "These data were collected with different prompts or options, and a checkpoint has one of each."
                )
            history += card.history
        return Card(
            prompt=leading_card.prompt, options=leading_card.options, trained_on=model_card.trained_on, history=history
        )

    def add_trained_episodes(self, trained_on: dict[str, Seeds], trained_row_numbers: set[int]) -> dict[str, Seeds]:
        """Return a copy of each task's seeds in `trained_on`, with the episodes of the given rows added.

        Some tasks have a fixed list of initial states, which their seeds wrap round. `Seeds.starts` is its length.
        """
        for file, row_numbers in zip(self.files, self._row_numbers_by_file, strict=True):
            collected_seeds = Card.read(file.parent).trained_on
            rows = [self.rows[number] for number in row_numbers if number in trained_row_numbers]
            start_counts = {task: seeds.starts for task, seeds in collected_seeds.items()}
            trained_on = with_episodes(trained_on, _episodes_of(rows, collected_seeds), start_counts)
        return trained_on


def _conversations_file(path: Path) -> Path:
    """Return the `sft.jsonl` in a folder, or the path itself if it is no folder."""
    if path.is_dir():
        return path / SFT_FILE
    return path


def _episodes_of(rows: Sequence[ConversationRow], collected_seeds: dict[str, Seeds]) -> list[tuple[str, int]]:
    """Return the task and seed of each episode that the rows may hold, given those that their file's card lists."""
    episodes = [(row.task, row.seed) for row in rows if row.task]
    if len(episodes) < len(rows):
        # A row that names no episode may be any of those that were collected.
        for task, seeds in collected_seeds.items():
            for first, last in seeds.spans:
                episodes += [(task, seed) for seed in range(first, last + 1)]
    return episodes
