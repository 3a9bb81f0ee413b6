"""This module wraps a Hugging Face language or vision-language model, to turn a chat into token ids and sample replies.

Training and evaluation both go through it, so that a model is run on the very tokens that it was trained on. The chat
template is the model's Jinja program that renders a conversation as text. Some templates end the prompt with a mark
such as <think>, which opens the model's reasoning.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from capgym.errors import InputError
from capgym.model_files import adapter_base
from capgym.train.inference.chat_template import THINKING_MARKS, ChatMessage, ChatTemplate
from capgym.train.inference.prefix_cache import PrefixCache
from capgym.train.inference.torch_import import torch, transformers
from capgym.train.inference.weights import default_dtype, is_vision_model, load_weights, naming_load_errors

UNLIMITED_CONTEXT_TOKENS = 1 << 20
"""A model whose configuration states no limit is taken to read this many tokens."""

_PLACEHOLDER_TEXT = "capgym-reply"
_PLACEHOLDER_REPLY = {"role": "assistant", "content": _PLACEHOLDER_TEXT}
"""This reply is rendered to find out what the chat template puts before and after a reply."""
_ENCODING_KEYWORDS = {"add_special_tokens": False, "padding": True, "padding_side": "left", "return_tensors": "pt"}
"""The chat template has already added the special tokens. Padding goes on the left, since replies grow on the right."""


@dataclass(frozen=True)
class Context:
    """This is all that a model is given for one turn.

    Attributes:
        text: The conversation as the chat template renders it, up to where the reply begins.
        ids: The token ids of that text, including those that stand for pictures.
        images: The conversation's pictures in their order, as PIL images.
    """

    text: str
    ids: list[int]
    images: list[Any] = field(default_factory=list)


class ChatModel:
    """This is a loaded model with its tokenizer and its chat template.

    Attributes:
        name: The model's folder, or its name on the Hub.
        has_vision: Whether it takes pictures.
        processor: The object that encodes text and pictures. For a text model, this is the tokenizer.
        model: The torch module, which is on a GPU if there is one.
        prefix_cache: The attention keys and values of a text model's recent turns. Clear it when the weights change.
        max_context: The most tokens that a context and its reply may have together.
    """

    def __init__(self, name: str | os.PathLike[str], dtype: torch.dtype | None = None) -> None:
        """Load a model, which may be an adapter such as a LoRA.

        Without a `dtype`, float32 weights and adapters get float32, and others the hardware's fastest precision.
        """
        self.name = str(name)
        folder = Path(name).expanduser()
        if folder.is_dir():
            self.name = str(folder)
        with naming_load_errors(self.name):
            self.has_vision = is_vision_model(self.name)
            self.processor: Any = _load_processor(self.name, self.has_vision)
            dtype = dtype or default_dtype(self.name)
        self.tokenizer: Any = getattr(self.processor, "tokenizer", self.processor)
        self.template = ChatTemplate(self.processor, self.has_vision, self.name)
        self.processor.chat_template = self.template.source
        self.tokenizer.chat_template = self.template.source
        self.model = load_weights(self.name, dtype).to(_device_name())

        image_processor: Any = getattr(self.processor, "image_processor", None)
        if hasattr(image_processor, "do_image_splitting"):
            # SmolVLM would enlarge each picture and cut it into 17.
            image_processor.do_image_splitting = False
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.prefix_cache = PrefixCache()
        text_config = self.model.config.get_text_config()
        self.max_context = int(getattr(text_config, "max_position_embeddings", UNLIMITED_CONTEXT_TOKENS))

    @cached_property
    def end_of_turn_id(self) -> int:
        """Return the first special token that the template puts after a reply, or else the end-of-text token."""
        chat = [{"role": "user", "content": "."}, _PLACEHOLDER_REPLY]
        rendered = self.template.render(chat, add_generation_prompt=False)
        text_after_reply = rendered.rpartition(_PLACEHOLDER_TEXT)[2]
        for token_id in self._tokenize(text_after_reply):
            if token_id in self.tokenizer.added_tokens_decoder:
                return int(token_id)
        return int(self.tokenizer.eos_token_id)

    @property
    def stop_token_ids(self) -> list[int]:
        """Return the tokens that end a reply, which are the end of a turn and the end of text."""
        token_ids = [self.end_of_turn_id]
        if self.tokenizer.eos_token_id not in (None, self.end_of_turn_id):
            token_ids.append(self.tokenizer.eos_token_id)
        return token_ids

    @property
    def picture_token_ids(self) -> list[int]:
        """Return the tokens that stand for pictures. They must not be sampled, since no picture would go with them."""
        token_ids = [getattr(self.model.config, name, None) for name in ("image_token_id", "video_token_id")]
        return [token_id for token_id in token_ids if token_id is not None]

    def plain_generation_config(self) -> Any:
        """Return the settings that sample from the model's whole distribution. Left unset, `top_k` would be 50."""
        return transformers.GenerationConfig(
            do_sample=True, top_k=0, eos_token_id=self.stop_token_ids, pad_token_id=self.tokenizer.pad_token_id
        )

    def build_context(self, messages: Sequence[ChatMessage], images: Sequence[Any] = ()) -> Context:
        """Render and tokenize a conversation. It is refused if any part of it would not reach the model.

        Its length is not checked, so the caller has to compare that with `max_context`.
        """
        if images and not self.has_vision:
            raise InputError(f'The model "{self.name}" cannot see. Use --no-images.')
        self.template.check(messages)
        text = self.template.render(messages, add_generation_prompt=True)
        encoded = self._encode([text], [list(images)])
        return Context(text, encoded["input_ids"][0].tolist(), list(images))

    def encode_batch(self, contexts: Sequence[Context]) -> dict[str, Any]:
        """Return the model's input tensors for the contexts, padded on the left, with those of any pictures."""
        texts = [context.text for context in contexts]
        return self._encode(texts, [context.images for context in contexts])

    def encode_reply(self, messages: Sequence[ChatMessage], reply: str) -> list[int]:
        """Return the tokens that the model would have to sample after the messages, to give this reply and stop."""
        lead_in = self._reply_lead_in(messages)
        opening_mark = self.template.open_thinking_mark
        if opening_mark:
            # Unless the reply ends the thinking that the template began, its code would be taken for a mere draft.
            closing_mark = THINKING_MARKS[opening_mark]
            if closing_mark in reply:
                lead_in = ""
                reply = reply.removeprefix(opening_mark)
            elif closing_mark not in lead_in:
                lead_in = f"{closing_mark}\n\n"
        return [*self._tokenize(lead_in + reply), self.end_of_turn_id]

    def decode_reply(self, ids: Sequence[int]) -> str:
        """Return a sampled reply's text, with its marks of thinking and of tool calls.

        If the template opened the thinking, that mark is put in front, so that the text shows what is reasoning.
        """
        hidden_ids = {*self.stop_token_ids, self.tokenizer.pad_token_id, self.tokenizer.bos_token_id}
        shown_ids = [token_id for token_id in ids if token_id not in hidden_ids]
        text = self.tokenizer.decode(shown_ids, clean_up_tokenization_spaces=False)
        return f"{self.template.open_thinking_mark}{text}".strip()

    def sample(self, contexts: Sequence[Context], temperature: float, max_tokens: int) -> list[list[int]]:
        """Return the token ids of a reply to each context. Each ends with a stop token, unless it was cut off.

        They come from the model's whole distribution, whatever its files ask for, except that no picture's token is
        sampled. A temperature of 0 is greedy.
        """
        context_ids = [context.ids for context in contexts]
        inputs = self.prefix_cache.resumed_inputs(context_ids) or self.encode_batch(contexts)
        generation_config = self._generation_config(temperature, max_tokens)
        with torch.no_grad():
            output = self.model.generate(
                **self._on_model_device(inputs),
                generation_config=generation_config,
                logits_processor=transformers.LogitsProcessorList([self._check_scores]),
            )
        input_width = inputs["input_ids"].shape[1]
        padded_replies = output.sequences[:, input_width:].tolist()
        stop_token_ids = self.stop_token_ids
        replies = [_cut_after_stop(ids, stop_token_ids) for ids in padded_replies]
        # Different pictures have the same token ids, so a vision model's prefix cannot be recognised by its ids.
        if not self.has_vision:
            self.prefix_cache.add_batch(context_ids, replies, inputs["attention_mask"], output.cache)
        return replies

    def _generation_config(self, temperature: float, max_tokens: int) -> Any:
        config = self.plain_generation_config()
        config.max_new_tokens = max_tokens
        config.suppress_tokens = self.picture_token_ids or None
        config.use_cache = True
        config.return_dict_in_generate = True
        if temperature:
            config.temperature = float(temperature)
        else:
            config.do_sample = False
            config.top_k = None
        return config

    def _on_model_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Return the inputs with every tensor among them moved to the model's device."""
        moved_inputs = dict(inputs)
        for name, value in inputs.items():
            if torch.is_tensor(value):
                moved_inputs[name] = value.to(self.model.device)
        return moved_inputs

    def _check_scores(self, ids: Any, scores: Any) -> Any:
        """Refuse logits that are not finite. Greedy decoding would make a reply of them, which would then be scored."""
        # Only each row's largest is checked, since a suppressed token rightly has minus infinity.
        if not scores.amax(-1).isfinite().all():
            raise InputError(f'The output of "{self.name}" is not finite (NaN or infinity), so its weights are broken.')
        return scores

    def _reply_lead_in(self, messages: Sequence[ChatMessage]) -> str:
        """Return any text that the template puts before a finished reply, but not in its prompt for one."""
        prompt = self.template.render(messages, add_generation_prompt=True)
        answered = self.template.render([*messages, _PLACEHOLDER_REPLY], add_generation_prompt=False)
        if not answered.startswith(prompt):
            return ""
        text_before_reply = answered.rpartition(_PLACEHOLDER_TEXT)[0]
        return text_before_reply.removeprefix(prompt)

    def _encode(self, texts: list[str], images: list[list[Any]]) -> dict[str, Any]:
        """Return the input tensors for a batch of rendered texts, each of which has a list of pictures."""
        if any(images):
            return dict(self.processor(text=texts, images=images, **_ENCODING_KEYWORDS))
        encoded = self.tokenizer(texts, **_ENCODING_KEYWORDS)
        return {"input_ids": encoded["input_ids"], "attention_mask": encoded["attention_mask"]}

    def _tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])


def _load_processor(name: str, has_vision: bool) -> Any:
    """Load a vision model's processor, or a text model's tokenizer."""
    source = name
    if not Path(name, "tokenizer_config.json").is_file():
        # An adapter need not have a tokenizer, and then uses its base's.
        source = adapter_base(name) or name
    if has_vision:
        return transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
    return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def _device_name() -> str:
    """Return this process's GPU, which a launcher of several processes gives as LOCAL_RANK, or else the CPU."""
    if torch.cuda.is_available():
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    return "cpu"


def _cut_after_stop(ids: list[int], stop_token_ids: list[int]) -> list[int]:
    """Remove the padding that follows a reply's first stop token."""
    for index, token_id in enumerate(ids):
        if token_id in stop_token_ids:
            return ids[: index + 1]
    return ids
