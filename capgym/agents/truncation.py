"""This module detects that a server has silently truncated a conversation, as Ollama does when its context is full.

The only sign is the server's count of the tokens that it read, which should grow with the conversation. Where that
count is suspicious, a probe settles the matter: the same request is sent with a few more words in its oldest message.
A server that has dropped that message counts no more tokens than before.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from capgym.agents.messages import Message, picture_urls, text_of, text_part
from capgym.agents.response import Completion
from capgym.agents.think_tags import UnfinishedThinkingError, without_thinking

PROBE_TEXT = "Ignore this line, which only tests whether all of the conversation is read.\n"
USUAL_CHARACTERS_PER_TOKEN = 4.0
"""Tokenizers reach about this on prose and code."""
MAX_CHARACTERS_PER_TOKEN = 8.0
"""No tokenizer reaches this on capgym's prompts, so a count that implies more is not a count of the whole prompt."""
MIN_GROWTH_FRACTION = 0.8
"""A count that has grown by less than this fraction of what the added text should cost is suspicious."""
MAX_TOKENS_PER_PICTURE = 4096
"""This is taken as the most that a picture can cost."""
MAX_TOKENS_PER_LINE_BREAK = 8
"""This is taken as the most that a line costs beyond its characters, with any markers of the chat template."""
PICTURE_HEADER_LENGTH = 54
"""This many characters of a PNG's data URL reach past its width and height, on which its tokens depend."""

# A server truncates a prompt to its context or to half of that, and the sizes of contexts are round numbers.
MIN_CONTEXT_TOKENS = 1024
"""No prompt is truncated to fewer tokens than this."""
CONTEXT_TOKENS_MULTIPLE = 256
"""The length to which a prompt is truncated is a multiple of this many tokens."""
CONTEXT_TOKENS_TOLERANCE = 8
"""The count of a truncated prompt is within this many tokens of that multiple."""


@dataclass(frozen=True)
class _CountedPrompt:
    """This sums up the messages of one request, so that they can be compared with another's.

    Attributes:
        lines: How often each line of text occurs.
        pictures: How often each size of picture occurs, by the header of its data URL.
        tokens: The server's count of the tokens that it read.
    """

    lines: Counter[str]
    pictures: Counter[str]
    tokens: int

    @classmethod
    def from_messages(cls, messages: list[Message], tokens: int) -> Self:
        lines: Counter[str] = Counter()
        for message in messages:
            lines.update(_text_seen_by_model(message).splitlines())
        pictures = Counter(url[:PICTURE_HEADER_LENGTH] for url in picture_urls(messages))
        return cls(lines, pictures, tokens)

    def contains(self, other: Self) -> bool:
        """Return whether this prompt has all of the other's text and pictures."""
        return other.lines <= self.lines and other.pictures <= self.pictures

    def characters(self) -> int:
        return _total_characters(self.lines)

    def characters_added_since(self, earlier: Self) -> int:
        return _total_characters(self.lines - earlier.lines)

    def has_implausibly_few_tokens(self) -> bool:
        return self.characters() > MAX_CHARACTERS_PER_TOKEN * self.tokens

    def has_round_token_count(self) -> bool:
        """Return whether the count is about the size of a context, as that of a truncated prompt is."""
        remainder = (self.tokens + CONTEXT_TOKENS_TOLERANCE) % CONTEXT_TOKENS_MULTIPLE
        return self.tokens >= MIN_CONTEXT_TOKENS and remainder <= 2 * CONTEXT_TOKENS_TOLERANCE


class TruncationDetector:
    """This follows the requests to one model, and tells when its server has read only a part of one.

    Args:
        count_tokens: A function that sends messages to the server, and returns its count of their tokens, or None.

    Attributes:
        server_may_truncate: Whether the server is known to truncate conversations, or could do so unnoticed. The agent
            then repeats the task in the system prompt, which such a server keeps.
    """

    def __init__(self, count_tokens: Callable[[list[Message]], int | None]) -> None:
        self._count_tokens = count_tokens
        # The server's context is known to hold this many tokens. That stays true from one conversation to the next.
        self._highest_count = 0
        self.reset()

    def reset(self) -> None:
        """Begin another conversation."""
        self.server_may_truncate = False
        # Unlike the flag above, this one needs evidence: the server is Ollama, or a probe has caught it.
        self._is_known_to_truncate = False
        self._counts_are_useless = False
        # These are the conversation's earlier requests that are taken to have been read whole, with the oldest first.
        self._untruncated: list[_CountedPrompt] = []

    def add_untruncated(self, messages: list[Message], tokens: int) -> None:
        """Note that the server once read these messages whole, and counted so many tokens in them."""
        self._untruncated.append(_CountedPrompt.from_messages(messages, tokens))

    def was_truncated(self, messages: list[Message], completion: Completion) -> bool:
        """Return whether the server read only a part of the messages that it has answered. This may send a probe.

        Call it for every reply, since each request is judged against the earlier ones. With no usable count of tokens,
        the answer is False.
        """
        tokens = completion.usage.input_tokens if completion.usage else 0
        if completion.is_from_ollama:
            self._is_known_to_truncate = True
        # A reply that was cut off may lack its count even if the server does give counts.
        gives_no_counts = not tokens and not completion.cut_off
        if self._is_known_to_truncate or gives_no_counts:
            self.server_may_truncate = True
        if not tokens or self._counts_are_useless:
            return False

        prompt = _CountedPrompt.from_messages(messages, tokens)
        contained_prompts = [earlier for earlier in self._untruncated if prompt.contains(earlier)]
        self._highest_count = max(self._highest_count, tokens)
        if self._is_suspicious(prompt, contained_prompts):
            probe_tokens = self._count_tokens(_with_probe_text(messages))
            if probe_tokens is not None and probe_tokens <= tokens:
                self.server_may_truncate = True
                self._is_known_to_truncate = True
                return True
            # If a whole conversation counts less than a part of it did, the server does not count what it has cached.
            if any(tokens < earlier.tokens for earlier in contained_prompts):
                self.server_may_truncate = True
                self._counts_are_useless = True
        self._untruncated.append(prompt)
        return False

    def _is_suspicious(self, prompt: _CountedPrompt, contained_prompts: list[_CountedPrompt]) -> bool:
        """Return whether a prompt's count is worth a probe, given the untruncated earlier prompts that it contains."""
        # A first request has nothing to be compared with, so only its own count can give it away.
        if not self._untruncated:
            looks_truncated = prompt.has_round_token_count() or prompt.has_implausibly_few_tokens()
            return self._is_known_to_truncate and looks_truncated
        if self._is_known_to_truncate:
            return not any(self._surely_fits(prompt, earlier) for earlier in contained_prompts)

        # Some proxies report a count that is fixed, or far too small for any tokenizer, and that proves nothing.
        first = self._untruncated[0]
        is_count_fixed = all(earlier.tokens == prompt.tokens for earlier in self._untruncated)
        if first.has_implausibly_few_tokens() or (is_count_fixed and not prompt.has_round_token_count()):
            return False
        characters_per_token = max(first.characters() / first.tokens, USUAL_CHARACTERS_PER_TOKEN)
        for earlier in contained_prompts:
            min_growth = MIN_GROWTH_FRACTION * prompt.characters_added_since(earlier) / characters_per_token
            if prompt.tokens - earlier.tokens < min_growth:
                return True
        return False

    def _surely_fits(self, prompt: _CountedPrompt, earlier: _CountedPrompt) -> bool:
        """Return whether the prompt fits the context even if each character added since `earlier` is a token."""
        new_line_count = (prompt.lines - earlier.lines).total()
        new_picture_count = (prompt.pictures - earlier.pictures).total()
        max_added_tokens = prompt.characters_added_since(earlier)
        max_added_tokens += MAX_TOKENS_PER_LINE_BREAK * new_line_count
        max_added_tokens += MAX_TOKENS_PER_PICTURE * new_picture_count
        return earlier.tokens + max_added_tokens <= self._highest_count


def _total_characters(lines: Counter[str]) -> int:
    return sum(len(line) * count for line, count in lines.items())


def _text_seen_by_model(message: Message) -> str:
    """Return the text of a message that reaches the model. Chat templates leave earlier reasoning out."""
    if message["role"] != "assistant":
        return text_of(message)
    call_arguments = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
    try:
        answer = without_thinking(text_of(message))
    except UnfinishedThinkingError:
        return ""
    return "\n".join([answer, *call_arguments])


def _with_probe_text(messages: list[Message]) -> list[Message]:
    """Return the messages with a few more words in the oldest user's message, which a server would drop first."""
    index = [message["role"] for message in messages].index("user")
    content = messages[index]["content"]
    probe_messages = list(messages)
    if isinstance(content, str):
        probe_messages[index] = {"role": "user", "content": PROBE_TEXT + content}
    else:
        probe_messages[index] = {"role": "user", "content": [text_part(PROBE_TEXT), *content]}
    return probe_messages
