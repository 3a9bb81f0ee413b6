"""This module adapts a model's chat template, so that every message reaches the model, in the same way on any server.

A chat template is the Jinja program that renders a conversation as the model's input text. Many templates silently drop
a system message, or read content only as plain text or only as a list of parts. capgym makes up for that in a preamble,
`template_preamble.jinja`, which it puts before the template. A checkpoint saves the two together, so another server
renders the very text that the model was trained on.

The preamble has a few variants. Sample conversations, the probes, are rendered with each, and the first that loses
nothing is used.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capgym.errors import InputError

ChatMessage = dict[str, Any]
"""This has a "role" and a "content", which is text or a list of parts. A part {"type": "image"} is the next picture."""

PREAMBLE = Path(__file__).with_name("template_preamble.jinja").read_text()
PROBE_TURN_COUNTS = (1, 2, 50)
"""The sample conversations have these many turns. The last is more than an episode usually has."""
PROBE_CHARACTERS = 50_000
"""Their first messages are this long, which is longer than usual, since a template may keep only so much text."""
PROBE_TURNS_WITH_PICTURES = 2
"""Like a chat agent's conversation, they have pictures in only this many of the latest turns."""

THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<longcat_think>": "</longcat_think>",
    "<ifm|think>": "</ifm|think>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|><|open|>response<|sep|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "<|plamo:begin_think:plamo|>": "<|plamo:end_think:plamo|>",
    "<unused94>": "<unused95>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
"""This maps the mark that opens each model family's thinking to the mark that ends it.

A test checks that the parser of replies knows all of these.
"""

_REPLY_TOKEN = re.compile(r"think|thought|reasoning|tool.?call", re.IGNORECASE)
"""This matches the special tokens that a reply may rightly hold.

The preamble puts a space into any other that stands in a message, so that it is read as plain text.
"""
_PREAMBLE_START = "{#- Added by capgym"
_IMAGE_PART = {"type": "image"}
_FILLER = "x x\n\n"
"""Repeated, this makes many words, lines and paragraphs, of which a template may keep only so many."""


class ChatTemplate:
    """This is a model's chat template, with the preamble that makes it deliver every message.

    Attributes:
        source: The Jinja source of both, which is what a checkpoint saves.
        open_thinking_mark: The mark of a thinking block that the template opens before each reply, or an empty string.
    """

    def __init__(self, processor: Any, has_vision: bool, model_name: str) -> None:
        """Adapt the template of a processor or a tokenizer, or raise an InputError if no preamble can mend it."""
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._model_name = model_name
        original = processor.chat_template or self._tokenizer.chat_template
        if isinstance(original, dict):
            original = original.get("default")
        if not original:
            raise InputError(f'The model "{model_name}" has no chat template. Choose an instruction-tuned one.')
        if original.startswith(_PREAMBLE_START):
            # This is a checkpoint that capgym saved, whose template has its preamble already.
            candidates = [original]
        else:
            candidates = [preamble + original for preamble in _preamble_variants(processor, has_vision)]
        self.source = self._choose_source(candidates, has_vision)
        self.open_thinking_mark = self._find_open_thinking_mark()

    def render(self, messages: Sequence[ChatMessage], *, add_generation_prompt: bool) -> str:
        """Return the conversation as text. With `add_generation_prompt`, it ends where the next reply begins."""
        return self._render_with(self.source, messages, add_generation_prompt)

    def check(self, messages: Sequence[ChatMessage]) -> None:
        """Raise an InputError if the template would lose a part of this conversation."""
        defect = self._find_defect(self.source, messages)
        if defect:
            raise self._defect_error(defect)

    def _choose_source(self, candidates: list[str], has_vision: bool) -> str:
        """Return the first candidate that loses nothing. One that loses only pictures still serves without them."""
        if has_vision:
            for source in candidates:
                if not self._probe(source, with_pictures=True):
                    return source
        defect = ""
        for source in candidates:
            defect = self._probe(source, with_pictures=False)
            if not defect:
                return source
        raise self._defect_error(defect)

    def _probe(self, source: str, with_pictures: bool) -> str:
        """Return the first defect that a template shows on the sample conversations, or an empty string."""
        for turn_count in PROBE_TURN_COUNTS:
            defect = self._find_defect(source, _sample_conversation(turn_count, with_pictures))
            if defect:
                return defect
        return ""

    def _find_defect(self, source: str, messages: Sequence[ChatMessage]) -> str:
        """Return a phrase that says what a template does wrong with such a conversation, or an empty string.

        The texts are replaced by stand-ins, since a template may rightly trim a text, or cut the thinking from it.
        """
        stand_ins = [_stand_in_for(message, index) for index, message in enumerate(messages)]
        try:
            rendered = self._render_with(source, stand_ins, add_generation_prompt=True)
            rendered_words = _collapse_whitespace(rendered)
            for index, message in enumerate(stand_ins):
                texts = [part["text"] for part in message["content"] if part["type"] == "text"]
                if not all(_collapse_whitespace(text) in rendered_words for text in texts):
                    return f"drops or garbles a message of the role {message['role']}"
                if _IMAGE_PART in message["content"]:
                    # A picture has no text to look for, so one more of them has to make the prompt longer.
                    extended = _with_extra_picture(stand_ins, index)
                    if len(self._render_with(source, extended, add_generation_prompt=True)) <= len(rendered):
                        return "drops a picture, so that it works only with --no-images"
        except Exception as error:
            # A template is a program, and may raise anything.
            return f"refuses the conversation ({type(error).__name__}: {error})"
        return ""

    def _defect_error(self, defect: str) -> InputError:
        return InputError(f'The chat template of "{self._model_name}" {defect}. Mend its chat_template.jinja.')

    def _render_with(self, source: str, messages: Sequence[ChatMessage], add_generation_prompt: bool) -> str:
        text = self._tokenizer.apply_chat_template(
            list(messages), chat_template=source, tokenize=False, add_generation_prompt=add_generation_prompt
        )
        # JSON can carry half a surrogate pair, which no tokenizer takes.
        return str(text).encode(errors="replace").decode()

    def _find_open_thinking_mark(self) -> str:
        """Return the mark of a thinking block that the prompt for a reply leaves open, or an empty string."""
        question = "capgym-question"
        rendered = self.render([{"role": "user", "content": question}], add_generation_prompt=True)
        generation_prompt = rendered.rpartition(question)[2]
        for opening, closing in THINKING_MARKS.items():
            if opening in generation_prompt and closing not in generation_prompt.rpartition(opening)[2]:
                return opening
        return ""


def _preamble_variants(processor: Any, has_vision: bool) -> list[str]:
    """Return each variant of the preamble, with those first that change the conversation least.

    With `fold_system`, the system message becomes the start of the first user message. With `as_parts`, the template
    gets text as a list of parts, as vision models' templates usually expect.
    """
    special_tokens = _special_tokens(processor)
    reply_tokens = [token for token in special_tokens if _REPLY_TOKEN.search(token)]
    preambles = []
    for fold_system in (False, True):
        for as_parts in (has_vision, not has_vision):
            arguments = [
                f"fold_system={_jinja_literal(fold_system)}",
                f"as_parts={_jinja_literal(as_parts)}",
                f"special={_jinja_literal(special_tokens)}",
                f"reply_marks={_jinja_literal(reply_tokens)}",
            ]
            preambles.append(PREAMBLE.replace("SETTINGS", ", ".join(arguments)))
    return preambles


def _special_tokens(processor: Any) -> list[str]:
    """Return the text of the tokenizer's special tokens, and of those that stand for pictures and videos."""
    tokenizer = getattr(processor, "tokenizer", processor)
    tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    for attribute in ("image_token", "video_token"):
        token = str(getattr(processor, attribute, None) or "")
        if token and token not in tokens:
            tokens.append(token)
    return tokens


def _jinja_literal(value: bool | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _sample_conversation(turn_count: int, with_pictures: bool) -> list[ChatMessage]:
    """Return a conversation of the shape that a chat agent sends at that turn."""
    long_text = "x" * PROBE_CHARACTERS
    messages: list[ChatMessage] = [{"role": "system", "content": long_text}]
    for turn in range(turn_count):
        if turn == 0:
            parts = [{"type": "text", "text": long_text}]
        else:
            messages.append({"role": "assistant", "content": "x"})
            parts = [{"type": "text", "text": "x"}]
        if with_pictures and turn >= turn_count - PROBE_TURNS_WITH_PICTURES:
            parts += [{"type": "text", "text": "x"}, _IMAGE_PART]
        messages.append({"role": "user", "content": parts})
    return messages


def _stand_in_for(message: ChatMessage, message_index: int) -> ChatMessage:
    """Return a message of the same shape, in which each text is replaced by a unique one that is no shorter.

    Its quotes and its line break show whether a template prints a list of parts in place of their text.
    """
    parts = message["content"]
    if isinstance(parts, str):
        parts = [{"type": "text", "text": parts}]
    stand_in_parts = []
    for part_index, part in enumerate(parts):
        if part["type"] == "text":
            filler = _FILLER * (len(part["text"]) // len(_FILLER) + 1)
            stand_in_parts.append({"type": "text", "text": f'Part "{message_index}.{part_index}"\n{filler}ends.'})
        else:
            stand_in_parts.append(_IMAGE_PART)
    return {"role": message["role"], "content": stand_in_parts}


def _with_extra_picture(messages: list[ChatMessage], index: int) -> list[ChatMessage]:
    """Return a copy of the conversation in which the message at `index` ends with one more picture."""
    message = messages[index]
    extended = list(messages)
    extended[index] = {"role": message["role"], "content": [*message["content"], _IMAGE_PART]}
    return extended


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
