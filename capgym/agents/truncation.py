"""Noticing that a server has silently dropped part of a conversation, as Ollama does when its context is full.

The only sign is the server's count of the tokens that it read. A conversation that holds all of an earlier one must
count at least as many as that did, plus some for what was added.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from capgym.agents.messages import Message, picture_urls, text_of
from capgym.agents.response import Completion
from capgym.agents.thinking import UnfinishedThinkingError, without_thinking

MOST_CHARACTERS_A_TOKEN = 6
"""Tokenizers get 3 to 5 characters of prose or code into a token, and fewer of numbers."""
LEAST_PICTURE_TOKENS = 32
PICTURE_HEADER = 54
"""Characters of a PNG's data URL that reach past its width and height."""
CONTEXT_STEP, CONTEXT_SLACK = 256, 8
"""Ollama cuts a prompt to its context or to half of it, give or take a few tokens. Contexts are multiples of a step."""
_PICTURE = "\0"


@dataclass(frozen=True)
class _Counted:
    pieces: Counter[str]
    """The request's lines of text, and its pictures by their size."""
    tokens: int


class TruncationCheck:
    """Follows the requests of one conversation with one model."""

    def __init__(self) -> None:
        self.server_may_cut = False
        """Whether the server is known to cut conversations, or could do so unnoticed because it counts nothing."""
        self._whole: list[_Counted] = []

    def was_cut(self, messages: list[Message], completion: Completion) -> bool:
        """Whether the server read less than these messages hold."""
        tokens = completion.usage.input_tokens if completion.usage else 0
        if completion.is_from_ollama or not (tokens or completion.cut_off):
            self.server_may_cut = True
        if not tokens:
            return False
        now = _Counted(_pieces(messages), tokens)
        if self._counts_mean_something(now, completion) and self._falls_short(now, completion):
            self.server_may_cut = True
            return True
        self._whole.append(now)
        return False

    def _counts_mean_something(self, now: _Counted, completion: Completion) -> bool:
        """Some proxies report a number that is fixed, or far too small for any tokenizer."""
        if completion.is_from_ollama or not self._whole:
            return completion.is_from_ollama
        first = self._whole[0]
        varies = any(each.tokens != now.tokens for each in self._whole)
        return varies and first.tokens >= _least_tokens(first.pieces, 0)

    def _falls_short(self, now: _Counted, completion: Completion) -> bool:
        picture_tokens = LEAST_PICTURE_TOKENS if completion.is_from_ollama else 0
        return any(
            now.tokens < earlier.tokens + _least_tokens(now.pieces - earlier.pieces, picture_tokens)
            for earlier in self._whole
            if earlier.pieces <= now.pieces
        )


def may_be_cut_at_first(messages: list[Message], completion: Completion) -> bool:
    """Whether Ollama's count of a first request looks like a limit. There is no earlier count to hold it against."""
    if not (completion.is_from_ollama and completion.usage):
        return False
    tokens = completion.usage.input_tokens
    is_round = (tokens + CONTEXT_SLACK) % CONTEXT_STEP <= 2 * CONTEXT_SLACK
    return is_round or tokens < _least_tokens(_pieces(messages), 0)


def _pieces(messages: list[Message]) -> Counter[str]:
    pieces = Counter(_PICTURE + url[:PICTURE_HEADER] for url in picture_urls(messages))
    for message in messages:
        text = text_of(message)
        if message["role"] == "assistant":
            # Chat templates leave earlier reasoning out.
            reply, text = text, ""
            with suppress(UnfinishedThinkingError):
                text = without_thinking(reply)
        pieces.update(text.splitlines())
    return pieces


def _least_tokens(pieces: Counter[str], picture_tokens: int) -> int:
    """A lower bound. A line of dashes or of blanks may be one token, so no line counts more than its words."""
    total = 0
    for piece, count in pieces.items():
        in_line = min(len(piece.split()), len(" ".join(piece.split())) // MOST_CHARACTERS_A_TOKEN)
        total += count * (picture_tokens if piece.startswith(_PICTURE) else in_line)
    return total
