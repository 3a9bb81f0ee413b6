"""This module keeps a language model's attention keys and values (its KV cache) from one turn to the next.

A turn is one reply in a conversation, and its context is all the tokens before it. Each turn's context begins with the
previous turn's context and reply, and reading the context is most of the cost of a turn. With the keys and values of
that prefix at hand, the model has to read only the new tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from capgym.robots.pose import Array
from capgym.train.inference.torch_import import torch, transformers

MAX_BYTES = 1 << 30
"""The oldest sequences are forgotten once the keys and values take more memory than this."""
MAX_SEQUENCES = 256
"""They are also forgotten once there are more than this many, since each look-up goes through all of them."""


@dataclass(frozen=True, eq=False)
class _CachedSequence:
    """This is a sequence that the model has read.

    Attributes:
        ids: Its token ids.
        states: Its keys and values, in one tensor of the shape (layers, 2, heads, tokens, head width). On the axis of
            length 2, the keys come first.
    """

    ids: Array
    states: Any


class PrefixCache:
    """This holds the keys and values of recent sequences. It must be cleared whenever the model's weights change."""

    def __init__(self) -> None:
        self._sequences: list[_CachedSequence] = []

    def clear(self) -> None:
        """Forget every sequence."""
        self._sequences.clear()

    def resumed_inputs(self, contexts: Sequence[list[int]]) -> dict[str, Any] | None:
        """Return the arguments of `generate` for a batch of token ids, or None if no context has a cached prefix.

        The cache must have one length for the whole batch. So each row has two blocks of columns, one for its cached
        prefix (P) and one for its new tokens (N), and both are padded (.) on the left:

            . . P P P | . N N
            P P P P P | N N N
        """
        prefixes = [self._longest_prefix(ids) for ids in contexts]
        prefix_lengths = [_token_count(states) for states in prefixes]
        prefix_width = max(prefix_lengths)
        if prefix_width == 0:
            return None
        new_lengths = [len(ids) - length for ids, length in zip(contexts, prefix_lengths, strict=True)]
        total_width = prefix_width + max(new_lengths)

        input_ids = torch.zeros((len(contexts), total_width), dtype=torch.long)
        attention_mask = torch.zeros_like(input_ids)
        longest_prefix = prefixes[prefix_lengths.index(prefix_width)]
        batch_states = longest_prefix.new_zeros((len(contexts), *longest_prefix.shape))
        for row, ids in enumerate(contexts):
            prefix_start = prefix_width - prefix_lengths[row]
            new_start = total_width - new_lengths[row]
            columns = [*range(prefix_start, prefix_width), *range(new_start, total_width)]
            input_ids[row, columns] = torch.tensor(ids)
            attention_mask[row, columns] = 1
            if prefix_lengths[row]:
                batch_states[row, ..., prefix_start:, :] = prefixes[row]
        keys_and_values = [(layer[:, 0], layer[:, 1]) for layer in batch_states.unbind(1)]
        cache = transformers.DynamicCache(keys_and_values)
        return {"input_ids": input_ids, "attention_mask": attention_mask, "cache": cache}

    def add_batch(
        self, contexts: Sequence[list[int]], replies: Sequence[list[int]], attention_mask: Any, model_cache: Any
    ) -> None:
        """Keep the keys and values of a batch that has just been generated, without those of its padding.

        Args:
            contexts: The token ids that the model was given in each row.
            replies: The token ids that it generated in each row.
            attention_mask: The mask that `generate` was given.
            model_cache: The cache that `generate` returned.
        """
        layers = getattr(model_cache, "layers", ())
        # Other kinds of layer forget or sum up their past, so a prefix cannot be cut out of them.
        if not layers or not all(type(layer) is transformers.DynamicLayer for layer in layers):
            return
        for row, (context, reply, mask) in enumerate(zip(contexts, replies, attention_mask, strict=True)):
            # The model has not read the reply's last token.
            read_reply = reply[:-1]
            context_columns = mask.nonzero()[:, 0].tolist()
            reply_columns = range(len(mask), len(mask) + len(read_reply))
            columns = [*context_columns, *reply_columns]
            states = torch.stack([torch.stack([layer.keys[row], layer.values[row]]) for layer in layers])
            self._add(_CachedSequence(np.array(context + read_reply), states[..., columns, :]))

    def _add(self, new: _CachedSequence) -> None:
        """Keep a sequence in place of any that it continues, and forget the oldest if the cache is then too large."""
        self._sequences = [old for old in self._sequences if _common_prefix_length(old.ids, new.ids) < len(old.ids)]
        self._sequences.append(new)
        while len(self._sequences) > MAX_SEQUENCES or self._total_bytes() > MAX_BYTES:
            del self._sequences[0]

    def _total_bytes(self) -> int:
        return sum(sequence.states.nbytes for sequence in self._sequences)

    def _longest_prefix(self, ids: list[int]) -> Any:
        """Return the keys and values of the longest cached prefix of the token ids, or None if there is none."""
        # The model has to read at least the last token, to predict the next.
        cacheable_ids = np.array(ids[:-1])
        lengths = [_common_prefix_length(sequence.ids, cacheable_ids) for sequence in self._sequences]
        if not any(lengths):
            return None
        best_match = self._sequences[int(np.argmax(lengths))]
        return best_match.states[..., : max(lengths), :]


def _token_count(states: Any) -> int:
    """Return how many tokens a tensor of keys and values covers, which is 0 for None."""
    if states is None:
        return 0
    return int(states.shape[-2])


def _common_prefix_length(first: Array, second: Array) -> int:
    length = min(len(first), len(second))
    is_equal = first[:length] == second[:length]
    # `argmin` finds the first False, and the one that is appended ends the search if all are equal.
    return int(np.append(is_equal, False).argmin())
