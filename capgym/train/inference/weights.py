"""A chat model's weights: loading all of them or none, with any adapter, and choosing their precision."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capgym.errors import InputError, MissingExtraError
from capgym.model_files import base_of, check_finite, load_whole, some

# Idle threads that spin would take the cores from the simulator's workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
try:
    import torch
    import transformers
except ImportError as missing:
    raise MissingExtraError("train", missing) from missing

__all__ = ["best_dtype", "load_adapter", "load_weights", "loading", "needs_float32", "sees", "torch", "transformers"]


def best_dtype() -> torch.dtype:
    """bfloat16 is several times as fast where the hardware has it, and far slower where it has not."""
    has_it = torch.cuda.is_bf16_supported(False) if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_it else torch.float32


def needs_float32(name: str) -> bool:
    """Whether bfloat16 would round the weights, and with them most of what fine-tuning has changed."""
    return _is_adapter(name) or _config(name).dtype == torch.float32


def sees(name: str) -> bool:
    """Whether the model takes pictures."""
    return type(_config(name)) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn what goes wrong in loading a model into an error that names it."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise MissingExtraError("train-vision", " ".join(str(error).split())[:200]) from error
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot load the model "{name}": {" ".join(str(error).split())[:500]}') from error


def load_weights(name: str, dtype: torch.dtype) -> Any:
    """The model, with any adapter merged in, and without the sampling settings of its generation_config.json."""
    with loading(name):
        if _is_adapter(name):
            return _with_adapter(name).to(dtype)
        return _load_plain(name, dtype)


def load_adapter(model: Any, folder: str) -> None:
    """Fill the adapter of a PEFT model from a folder. It raises a ValueError unless every tensor fits."""
    from safetensors import SafetensorError

    try:
        report = model.load_adapter(folder, "default", is_trainable=True, torch_device="cpu")
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise ValueError(f"the adapter's tensors do not fit: {error}") from error
    if report.missing_keys:
        raise ValueError(f"tensors are missing from the adapter: {some(report.missing_keys)}.")
    if report.unexpected_keys:
        raise ValueError(f"the adapter has tensors that the model has no place for: {some(report.unexpected_keys)}.")
    check_finite(model.named_parameters())


def _load_plain(name: str, dtype: torch.dtype) -> Any:
    kind = transformers.AutoModelForImageTextToText if sees(name) else transformers.AutoModelForCausalLM
    return load_whole(
        kind, name, dtype=dtype, generation_config=transformers.GenerationConfig(), trust_remote_code=False
    )


def _with_adapter(name: str) -> Any:
    """transformers would load both at once, and then report only on the adapter's tensors."""
    import peft

    if base := base_of(name):
        model = load_weights(base, torch.float32)
    else:
        with tempfile.TemporaryDirectory() as alone:
            for path in Path(name).iterdir():
                if not path.name.startswith("adapter_"):
                    Path(alone, path.name).symlink_to(path.resolve())
            model = _load_plain(alone, torch.float32)
    adapted = peft.PeftModel(model, peft.PeftConfig.from_pretrained(name))
    load_adapter(adapted, name)
    return adapted.merge_and_unload().requires_grad_().eval()


def _is_adapter(name: str) -> bool:
    return transformers.utils.find_adapter_config_file(name) is not None


def _config(name: str) -> Any:
    """No code from the folder or the hub is ever run."""
    base = base_of(name)
    return _config(base) if base else transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
