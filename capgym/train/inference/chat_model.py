"""A Hugging Face model with its chat template: from messages to token ids, and from those to sampled ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from capgym.errors import InputError
from capgym.model_files import base_of
from capgym.train.inference.chat_template import THINKING_MARKS, ChatTemplate, Message
from capgym.train.inference.prefix_cache import Prefixes
from capgym.train.inference.weights import best_dtype, load_weights, loading, needs_float32, sees, torch, transformers

_MARK = "capgym-reply"


@dataclass(frozen=True)
class Context:
    """All that a model is given for one turn."""

    text: str
    ids: list[int]
    images: list[Any] = field(default_factory=list)


class ChatModel:
    """Unless a `dtype` is given, weights that are stored in float32 stay so, and others get the hardware's best."""

    def __init__(self, name: str | os.PathLike[str], dtype: torch.dtype | None = None) -> None:
        self.name = name = str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else str(name)
        with loading(name):
            self.sees = sees(name)
            kind = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
            # An adapter need not have a tokenizer of its own.
            source = name if Path(name, "tokenizer_config.json").is_file() else base_of(name) or name
            self.processor: Any = kind.from_pretrained(source, trust_remote_code=False)
            dtype = dtype or (torch.float32 if needs_float32(name) else best_dtype())
        self.tokenizer: Any = getattr(self.processor, "tokenizer", self.processor)
        self.template = ChatTemplate(self.processor, self.sees, name)
        self.processor.chat_template = self.tokenizer.chat_template = self.template.source
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
        self.model = load_weights(name, dtype).to(device)
        if hasattr(pictures := getattr(self.processor, "image_processor", None), "do_image_splitting"):
            # SmolVLM would enlarge each picture and cut it into 17.
            pictures.do_image_splitting = False  # type: ignore[union-attr]
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.prefixes = Prefixes()
        self.max_context = int(getattr(self.model.config.get_text_config(), "max_position_embeddings", 1 << 20))

    @cached_property
    def end_of_turn(self) -> int:
        """The token with which the template closes a reply."""
        after = self.template.render([{"role": "user", "content": "."}, {"role": "assistant", "content": _MARK}], False)
        closing = (
            each for each in self._ids(after.rpartition(_MARK)[2]) if each in self.tokenizer.added_tokens_decoder
        )
        return int(next(closing, self.tokenizer.eos_token_id))

    @property
    def stops(self) -> list[int]:
        """The tokens that end a reply."""
        return [each for each in dict.fromkeys([self.end_of_turn, self.tokenizer.eos_token_id]) if each is not None]

    def plain_sampling(self) -> Any:
        """The generation config of the model's whole distribution. Left unset, top_k would be 50."""
        return transformers.GenerationConfig(
            do_sample=True, top_k=0, eos_token_id=self.stops, pad_token_id=self.tokenizer.pad_token_id
        )

    @property
    def banned(self) -> list[int]:
        """One of these in a reply would be taken for a picture."""
        tokens = (getattr(self.model.config, name, None) for name in ("image_token_id", "video_token_id"))
        return [each for each in tokens if each is not None]

    def context(self, messages: Sequence[Message], images: Sequence[Any] = ()) -> Context:
        if images and not self.sees:
            raise InputError(f'The model "{self.name}" cannot see. Use --no-images.')
        self.template.check(messages)
        text = self.template.render(messages, True)
        return Context(text, self.inputs([Context(text, [], list(images))])["input_ids"][0].tolist(), list(images))

    def reply_ids(self, messages: Sequence[Message], reply: str) -> list[int]:
        """What it would have to sample to give that reply, with whatever its template puts before one."""
        asked = self.template.render(messages, True)
        answered = self.template.render([*messages, {"role": "assistant", "content": _MARK}], False)
        lead = answered.rpartition(_MARK)[0].removeprefix(asked) if answered.startswith(asked) else ""
        if opening := self.template.open_thinking:
            # Unless the reply ends the thinking that the template began, its code would be only a draft.
            closing = THINKING_MARKS[opening]
            if closing in reply:
                lead, reply = "", reply.removeprefix(opening)
            elif closing not in lead:
                lead = f"{closing}\n\n"
        return [*self._ids(lead + reply), self.end_of_turn]

    def reply_text(self, ids: Sequence[int]) -> str:
        """A sampled reply, with its marks of thinking and of tool calls, even one that the template gave it."""
        silent = {*self.stops, self.tokenizer.pad_token_id, self.tokenizer.bos_token_id}
        text = self.tokenizer.decode([each for each in ids if each not in silent], clean_up_tokenization_spaces=False)
        return f"{self.template.open_thinking}{text}".strip()

    def inputs(self, contexts: Sequence[Context]) -> dict[str, Any]:
        """Padded on the left, with the pictures' tensors."""
        settings = {"add_special_tokens": False, "padding": True, "padding_side": "left", "return_tensors": "pt"}
        if any(each.images for each in contexts):
            return dict(
                self.processor(text=[c.text for c in contexts], images=[c.images for c in contexts], **settings)
            )
        encoded = self.tokenizer([each.text for each in contexts], **settings)
        return {name: encoded[name] for name in ("input_ids", "attention_mask")}

    def sample(self, contexts: Sequence[Context], temperature: float, max_tokens: int) -> list[list[int]]:
        """From the model's whole distribution, whatever its own settings say. A temperature of 0 is greedy."""
        inputs, stops, settings = self._resumed(contexts) or self.inputs(contexts), self.stops, self.plain_sampling()
        settings.max_new_tokens, settings.suppress_tokens = max_tokens, self.banned or None
        settings.use_cache = settings.return_dict_in_generate = True
        if temperature:
            settings.temperature = float(temperature)
        else:
            settings.do_sample, settings.top_k = False, None
        with torch.no_grad():
            result = self.model.generate(
                **{
                    name: value.to(self.model.device) if torch.is_tensor(value) else value
                    for name, value in inputs.items()
                },
                generation_config=settings,
                logits_processor=transformers.LogitsProcessorList([self._checked_scores]),
            )
        rows = result.sequences[:, inputs["input_ids"].shape[1] :].tolist()
        replies = [row[: next((at + 1 for at, token in enumerate(row) if token in stops), len(row))] for row in rows]
        layers = getattr(result.cache, "layers", ())
        # Other kinds of layer forget or sum up their past, and a picture's tokens say nothing of the picture.
        if layers and not self.sees and all(type(layer) is transformers.DynamicLayer for layer in layers):
            for row, (context, reply, mask) in enumerate(zip(contexts, replies, inputs["attention_mask"], strict=True)):
                places = [*mask.nonzero()[:, 0].tolist(), *range(len(mask), len(mask) + len(reply) - 1)]
                states = torch.stack([torch.stack([each.keys[row], each.values[row]]) for each in layers])
                self.prefixes.add(context.ids + reply[:-1], states[..., places, :])
        return replies

    def _checked_scores(self, ids: Any, scores: Any) -> Any:
        """Greedy decoding would make tokens even of NaN, and those would be scored as the policy's reply."""
        if not scores.amax(-1).isfinite().all():
            raise InputError(f'The output of "{self.name}" is not finite (NaN or infinity), so its weights are broken.')
        return scores

    def _resumed(self, contexts: Sequence[Context]) -> dict[str, Any] | None:
        """Each row as what is known of it and then the rest, with both parts padded on the left."""
        known = [self.prefixes.longest(each.ids) for each in contexts]
        if not any(lengths := [0 if each is None else each.shape[-2] for each in known]):
            return None
        first, second = max(lengths), max(len(each.ids) - n for each, n in zip(contexts, lengths, strict=True))
        ids, mask = torch.zeros((2, len(contexts), first + second), dtype=torch.long)
        widest = known[lengths.index(first)]
        states = widest.new_zeros((len(contexts), *widest.shape))
        for row, (context, length) in enumerate(zip(contexts, lengths, strict=True)):
            places = [*range(first - length, first), *range(first + second - len(context.ids) + length, first + second)]
            ids[row, places], mask[row, places] = torch.tensor(context.ids), 1
            if length:
                states[row, ..., first - length :, :] = known[row]
        cache = transformers.DynamicCache([(layer[:, 0], layer[:, 1]) for layer in states.unbind(1)])
        return {"input_ids": ids, "attention_mask": mask, "cache": cache}

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])
