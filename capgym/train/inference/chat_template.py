"""A model's chat template, made to deliver every message, and to render the same text here and under any server.

All that we change in a conversation is done by a preamble to the template itself, which a checkpoint then saves.
"""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capgym.errors import InputError

Message = dict[str, Any]
"""Its content is text, or a list of parts in which each {"type": "image"} stands for the next picture."""

PREAMBLE = Path(__file__).with_name("template_preamble.jinja").read_text()
PROBE_TURNS, PROBE_CHARACTERS = 50, 50_000
"""More turns, and a longer message, than an episode usually has. A template may keep only so many."""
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
"""The mark that opens each model family's thinking, and what ends it. A test holds the reply's parser to these."""
_REPLY_MARK = re.compile(r"think|thought|reasoning|tool.?call", re.IGNORECASE)
_OURS = "{#- Added by capgym"


class ChatTemplate:
    """`source` is the template to save. A template that cannot be made to deliver every message is refused."""

    def __init__(self, processor: Any, sees: bool, model_name: str) -> None:
        self._tokenizer, self._name = getattr(processor, "tokenizer", processor), model_name
        own = processor.chat_template or self._tokenizer.chat_template
        own = own.get("default") if isinstance(own, dict) else own
        if not own:
            raise InputError(f'The model "{model_name}" has no chat template. Choose an instruction-tuned one.')
        sources = [own] if own.startswith(_OURS) else _variants(own, processor, sees)
        self.source = self._first_that_delivers(sources, sees)
        self.open_thinking = self._open_thinking()
        """The mark of a thinking block that the template opens before each reply, or nothing."""

    def render(self, messages: Sequence[Message], for_reply: bool) -> str:
        return self._render(self.source, messages, for_reply)

    def check(self, messages: Sequence[Message]) -> None:
        """Refuse a conversation of which the template would lose a part."""
        if loss := self._loss(self.source, messages):
            raise self._refusal(loss)

    def _first_that_delivers(self, sources: list[str], sees: bool) -> str:
        """One that loses only pictures still serves without them."""
        for with_pictures in (True, False) if sees else (False,):
            for source in sources:
                losses = [self._loss(source, _probe(turns, with_pictures)) for turns in (1, 2, PROBE_TURNS)]
                if not any(losses):
                    return source
        losses = [self._loss(sources[-1], _probe(turns, False)) for turns in (1, 2, PROBE_TURNS)]
        raise self._refusal(next(filter(None, losses)))

    def _refusal(self, loss: str) -> InputError:
        return InputError(f'The chat template of "{self._name}" {loss}. Mend its chat_template.jinja.')

    def _loss(self, source: str, messages: Sequence[Message]) -> str:
        """What the template does wrong with such a conversation, in words, or nothing.

        Its texts are replaced by stand-ins, since a template may rightly trim a text, or cut the thinking from it.
        """
        stand_ins = [_stand_in(message, number) for number, message in enumerate(messages)]
        try:
            rendered = self._render(source, stand_ins, True)
            words = " ".join(rendered.split())
            for number, message in enumerate(stand_ins):
                for part in message["content"]:
                    if part["type"] == "text" and " ".join(part["text"].split()) not in words:
                        return f"drops or garbles a message of the role {message['role']}"
                # A picture has no text to look for, so one more of them has to make the prompt longer.
                if {"type": "image"} in message["content"]:
                    more = message | {"content": [*message["content"], {"type": "image"}]}
                    longer = self._render(source, [*stand_ins[:number], more, *stand_ins[number + 1 :]], True)
                    if len(longer) <= len(rendered):
                        return "drops a picture, so that it works only with --no-images"
        except Exception as error:
            # A template is a program, and may raise anything.
            return f"refuses the conversation ({type(error).__name__}: {error})"
        return ""

    def _render(self, source: str, messages: Sequence[Message], for_reply: bool) -> str:
        text = self._tokenizer.apply_chat_template(
            list(messages), chat_template=source, tokenize=False, add_generation_prompt=for_reply
        )
        # JSON can carry half a surrogate pair, which no tokenizer takes.
        return str(text).encode(errors="replace").decode()

    def _open_thinking(self) -> str:
        question = "capgym-question"
        tail = self.render([{"role": "user", "content": question}], True).rpartition(question)[2]
        for opening, closing in THINKING_MARKS.items():
            if opening in tail and closing not in tail.rpartition(opening)[2]:
                return opening
        return ""


def _variants(own: str, processor: Any, sees: bool) -> list[str]:
    """The template after each form of the preamble, with those first that change least."""
    tokenizer = getattr(processor, "tokenizer", processor)
    special = [each.content for each in tokenizer.added_tokens_decoder.values() if each.special]
    for name in ("image_token", "video_token"):
        token = str(getattr(processor, name, None) or "")
        if token and token not in special:
            special.append(token)
    sources = []
    for fold_system, as_parts in itertools.product((False, True), (sees, not sees)):
        settings = {
            "fold_system": fold_system,
            "as_parts": as_parts,
            "special": special,
            "reply_marks": list(filter(_REPLY_MARK.search, special)),
        }
        arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
        sources.append(PREAMBLE.replace("SETTINGS", arguments) + own)
    return sources


def _probe(turns: int, with_pictures: bool) -> list[Message]:
    """A conversation such as an agent has at that turn."""
    messages: list[Message] = [{"role": "system", "content": "x" * PROBE_CHARACTERS}]
    for turn in range(turns):
        parts = [{"type": "text", "text": "x" * (PROBE_CHARACTERS if turn == 0 else 1)}]
        if with_pictures and turn >= turns - 2:
            parts += [{"type": "text", "text": "x"}, {"type": "image"}]
        messages += [{"role": "user", "content": parts}, {"role": "assistant", "content": "x"}]
    return messages[:-1]


def _stand_in(message: Message, number: int) -> Message:
    """The quotes and the line break show whether a template prints a list of parts in place of their text.

    Its many words, lines and paragraphs show whether a template keeps only so many of those.
    """
    content = message["content"]
    parts = []
    for place, part in enumerate([{"type": "text", "text": content}] if isinstance(content, str) else content):
        if part["type"] == "text":
            filler = "x x\n\n" * (len(part["text"]) // 5 + 1)
            parts.append({"type": "text", "text": f'Part "{number}.{place}"\n{filler}ends.'})
        else:
            parts.append({"type": "image"})
    return {"role": message["role"], "content": parts}
