"""A Hugging Face model with its chat template: from messages to token ids, and from those to sampled ones."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from capgym.errors import InputError, MissingExtraError
from capgym.train.prefixes import Prefixes

# Idle threads that spin would take the cores from the simulator's workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
try:
    import torch
    import transformers
except ImportError as missing:
    raise MissingExtraError("train", missing) from missing

__all__ = ["ChatModel", "Context", "Message", "best_dtype", "load_weights", "torch", "transformers"]

Message = dict[str, Any]
"""Its content is text, or a list of parts in which each {"type": "image"} stands for the next picture."""
_MARK = "capgym-reply"


@dataclass(frozen=True)
class Context:
    """All that a model is given for one turn."""

    text: str
    ids: list[int]
    images: list[Any] = field(default_factory=list)


def best_dtype() -> torch.dtype:
    """bfloat16 is several times as fast where the hardware has it, and far slower where it has not."""
    has_it = torch.cuda.is_bf16_supported(False) if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_it else torch.float32


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except ImportError as error:
        raise MissingExtraError("train-vision", " ".join(str(error).split())[:200]) from error
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot load the model "{name}": {" ".join(str(error).split())[:400]}') from error


def _sees(name: str) -> bool:
    """No code from the folder or the hub is ever run."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_weights(name: str, dtype: torch.dtype) -> Any:
    with _loading(name):
        kind = transformers.AutoModelForImageTextToText if _sees(name) else transformers.AutoModelForCausalLM
        return kind.from_pretrained(name, dtype=dtype, trust_remote_code=False)


class ChatModel:
    def __init__(self, name: str | os.PathLike[str], dtype: torch.dtype | None = None) -> None:
        self.name = name = str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else str(name)
        with _loading(name):
            self.sees = _sees(name)
            kind = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
            self.processor: Any = kind.from_pretrained(name, trust_remote_code=False)
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
        self.model = load_weights(name, dtype or best_dtype()).to(device)
        self.tokenizer: Any = getattr(self.processor, "tokenizer", self.processor)
        if not self.processor.chat_template:
            raise InputError(f'The model "{name}" has no chat template. Choose an instruction-tuned one.')
        if hasattr(pictures := getattr(self.processor, "image_processor", None), "do_image_splitting"):
            # SmolVLM would enlarge each picture and cut it into 17.
            pictures.do_image_splitting = False  # type: ignore[union-attr]
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.prefixes = Prefixes()
        self.max_context = int(getattr(self.model.config.get_text_config(), "max_position_embeddings", 1 << 20))

    @cached_property
    def end_of_turn(self) -> int:
        """The token with which the template closes a reply."""
        after = self._render([{"role": "user", "content": "."}, {"role": "assistant", "content": _MARK}], False)
        closing = (
            each for each in self._ids(after.rpartition(_MARK)[2]) if each in self.tokenizer.added_tokens_decoder
        )
        return int(next(closing, self.tokenizer.eos_token_id))

    @property
    def banned(self) -> list[int]:
        """One of these in a reply would be taken for a picture."""
        tokens = (getattr(self.model.config, name, None) for name in ("image_token_id", "video_token_id"))
        return [each for each in tokens if each is not None]

    def context(self, messages: Sequence[Message], images: Sequence[Any] = ()) -> Context:
        if images and not self.sees:
            raise InputError(f'The model "{self.name}" cannot see. Use --no-images.')
        text = self._render(messages, True)
        return Context(text, self.inputs([Context(text, [], list(images))])["input_ids"][0].tolist(), list(images))

    def reply_ids(self, messages: Sequence[Message], reply: str) -> list[int]:
        """What it would have to sample to give that reply, with whatever its template puts before one."""
        asked, answered = (
            self._render(messages, True),
            self._render([*messages, {"role": "assistant", "content": _MARK}], False),
        )
        lead = answered.rpartition(_MARK)[0].removeprefix(asked) if answered.startswith(asked) else ""
        return [*self._ids(lead + reply), self.end_of_turn]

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
        inputs, stops = (
            self._resumed(contexts) or self.inputs(contexts),
            [self.end_of_turn, self.tokenizer.eos_token_id],
        )
        sampling = {"do_sample": True, "temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        settings = {
            "do_sample": False,
            "repetition_penalty": 1.0,
            "use_cache": True,
            "max_new_tokens": max_tokens,
        } | sampling
        with torch.no_grad():
            result = self.model.generate(
                **{
                    name: value.to(self.model.device) if torch.is_tensor(value) else value
                    for name, value in inputs.items()
                },
                **settings,
                eos_token_id=stops,
                pad_token_id=self.tokenizer.pad_token_id,
                suppress_tokens=self.banned or None,
                return_dict_in_generate=True,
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

    def _render(self, messages: Sequence[Message], for_reply: bool) -> str:
        def content(given: Any) -> Any:
            parts = [{"type": "text", "text": given}] if isinstance(given, str) else given
            # Text from a model or a policy must not turn into a turn's end or a picture.
            parts = [
                {"type": "text", "text": self._plain(p["text"])} if p["type"] == "text" else {"type": "image"}
                for p in parts
            ]
            return parts if self.sees else "".join(part.get("text", "") for part in parts)

        tidy = [{"role": each["role"], "content": content(each["content"])} for each in messages]
        settings = {"tokenize": False, "add_generation_prompt": for_reply, "enable_thinking": False}
        return str(self.tokenizer.apply_chat_template(tidy, chat_template=self.processor.chat_template, **settings))

    def _plain(self, text: str) -> str:
        for special in self._specials:
            text = text.replace(special, f"{special[0]} {special[1:]}")
        return text

    @cached_property
    def _specials(self) -> list[str]:
        return [each.content for each in self.tokenizer.added_tokens_decoder.values() if each.special]

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])
