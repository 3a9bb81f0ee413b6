"""Noticing that a server has silently dropped part of a conversation, as Ollama does when its context is full.

The only sign is the server's count of the tokens that it read. Where that count is doubtful, a probe settles it: the
same request is sent with a few more words in its oldest message. A server that has cut that message counts no more.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from capgym.agents.messages import Message, picture_urls, text_of, text_part
from capgym.agents.response import Completion
from capgym.agents.think_tags import UnfinishedThinkingError, without_thinking

PADDING = "Ignore this line, which only tests whether all of the conversation is read.\n"
USUAL_DENSITY, LOWEST_DENSITY = 4.0, 8.0
"""Characters to a token: about what tokenizers reach on prose and code, and more than any reaches on our manual."""
DOUBTFUL_GROWTH = 0.8
"""A count that has grown by less than this share of what was expected is doubtful."""
MOST_PICTURE_TOKENS = 4096
PICTURE_HEADER = 54
"""Characters of a PNG's data URL that reach past its width and height."""
SMALLEST_LIMIT, LIMIT_STEP, LIMIT_SLACK = 1024, 256, 8
"""A prompt is cut to the context or to half of it, give or take a few tokens, and contexts are round numbers."""


@dataclass(frozen=True)
class _Request:
    """A request by its lines of text and the sizes of its pictures, with the server's count of its tokens."""

    lines: Counter[str]
    pictures: Counter[str]
    tokens: int

    @classmethod
    def of(cls, messages: list[Message], tokens: int) -> "_Request":
        lines = Counter(line for message in messages for line in _rendered_text(message).splitlines())
        return cls(lines, Counter(url[:PICTURE_HEADER] for url in picture_urls(messages)), tokens)

    def holds(self, earlier: "_Request") -> bool:
        return earlier.lines <= self.lines and earlier.pictures <= self.pictures

    def characters(self, beyond: "_Request | None" = None) -> int:
        lines = self.lines - beyond.lines if beyond else self.lines
        return sum(len(line) * count for line, count in lines.items())


class TruncationCheck:
    """Follows the requests to one model. `probe` sends messages, and returns the server's count of their tokens."""

    def __init__(self, probe: Callable[[list[Message]], int | None]) -> None:
        self._probe = probe
        self._most_tokens = 0
        """The highest count so far, which the server's context is known to hold."""
        self.reset()

    def reset(self) -> None:
        """Begin another conversation."""
        self.server_may_cut = False
        """Whether the server is known to cut conversations, or could do so unnoticed."""
        self._is_known_to_cut = False
        self._counts_are_useless = False
        self._whole: list[_Request] = []

    def note_whole(self, messages: list[Message], tokens: int) -> None:
        self._whole.append(_Request.of(messages, tokens))

    def was_cut(self, messages: list[Message], completion: Completion) -> bool:
        """Whether the server read less than these messages hold."""
        tokens = completion.usage.input_tokens if completion.usage else 0
        self._is_known_to_cut |= completion.is_from_ollama
        self.server_may_cut |= self._is_known_to_cut or not (tokens or completion.cut_off)
        if not tokens or self._counts_are_useless:
            return False
        now = _Request.of(messages, tokens)
        earlier = [each for each in self._whole if now.holds(each)]
        self._most_tokens = max(self._most_tokens, tokens)
        if self._is_doubtful(now, earlier):
            padded = self._probe(_padded(messages))
            if padded is not None and padded <= tokens:
                self.server_may_cut = self._is_known_to_cut = True
                return True
            # A whole conversation that counts less than a part of it: the server leaves out what it has cached.
            if any(tokens < each.tokens for each in earlier):
                self.server_may_cut = self._counts_are_useless = True
        self._whole.append(now)
        return False

    def _is_doubtful(self, now: _Request, earlier: list[_Request]) -> bool:
        is_round = now.tokens >= SMALLEST_LIMIT and (now.tokens + LIMIT_SLACK) % LIMIT_STEP <= 2 * LIMIT_SLACK
        if not self._whole:
            return self._is_known_to_cut and (is_round or _is_far_too_low(now))
        if self._is_known_to_cut:
            return not any(self._surely_fits(now, each) for each in earlier)
        # Some proxies report a number that is fixed, or far too small for any tokenizer.
        first = self._whole[0]
        is_fixed = all(each.tokens == now.tokens for each in self._whole)
        if _is_far_too_low(first) or (is_fixed and not is_round):
            return False
        density = max(first.characters() / first.tokens, USUAL_DENSITY)
        return any(now.tokens - each.tokens < DOUBTFUL_GROWTH * now.characters(each) / density for each in earlier)

    def _surely_fits(self, now: _Request, earlier: _Request) -> bool:
        """Whether it would fit even if each new character were a token."""
        new_pictures, new_lines = (now.pictures - earlier.pictures).total(), (now.lines - earlier.lines).total()
        added = now.characters(earlier) + LIMIT_SLACK * new_lines + MOST_PICTURE_TOKENS * new_pictures
        return earlier.tokens + added <= self._most_tokens


def _is_far_too_low(request: _Request) -> bool:
    return request.characters() > LOWEST_DENSITY * request.tokens


def _rendered_text(message: Message) -> str:
    """The text that reaches the model. Chat templates leave earlier reasoning out."""
    if message["role"] != "assistant":
        return text_of(message)
    calls = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
    with suppress(UnfinishedThinkingError):
        return "\n".join([without_thinking(text_of(message)), *calls])
    return ""


def _padded(messages: list[Message]) -> list[Message]:
    """The messages with a few more words in the first one that a server would drop."""
    place = next(place for place, message in enumerate(messages) if message["role"] == "user")
    content = messages[place]["content"]
    longer = PADDING + content if isinstance(content, str) else [text_part(PADDING), *content]
    return [*messages[:place], {"role": "user", "content": longer}, *messages[place + 1 :]]
