"""This module loads a chat model's weights, and chooses their precision.

A model is loaded either whole or not at all. Its `name` is a folder or a name on the Hugging Face Hub. It may be that
of an adapter, which is a set of PEFT weights such as a LoRA, and then the adapter is merged into its base model. No
code from the folder or from the Hub is ever run.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capgym.errors import InputError, MissingExtraError
from capgym.model_files import abbreviate_names, adapter_base, check_finite, load_strictly
from capgym.train.inference.torch_import import torch, transformers

# A library's error message may run to pages, so it is cut to these many characters.
MAX_IMPORT_ERROR_CHARACTERS = 200
MAX_LOADING_ERROR_CHARACTERS = 500


def fastest_dtype() -> torch.dtype:
    """Return bfloat16 if the hardware has it, where it is several times as fast. Elsewhere float32 is far faster."""
    if torch.cuda.is_available():
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    if has_bfloat16:
        return torch.bfloat16
    return torch.float32


def default_dtype(name: str) -> torch.dtype:
    """Return float32 for an adapter and for weights that are stored in float32, and otherwise the fastest precision.

    bfloat16 would round such weights, and with them most of what fine-tuning has changed.
    """
    if _is_adapter(name) or _read_config(name).dtype == torch.float32:
        return torch.float32
    return fastest_dtype()


def is_vision_model(name: str) -> bool:
    """Return whether the model takes pictures as well as text."""
    return type(_read_config(name)) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


@contextmanager
def naming_load_errors(name: str) -> Iterator[None]:
    """Turn a failure in the block into an error that names the model. This also turns off the progress bars."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        # This is a ValueError too, but is already worded for the user, and must not be wrapped below.
        raise
    except ImportError as error:
        # Any missing library is taken to be one that vision models need, which that pip extra installs.
        raise MissingExtraError("train-vision", _one_line(error)[:MAX_IMPORT_ERROR_CHARACTERS]) from error
    except (OSError, ValueError) as error:
        cause = _one_line(error)[:MAX_LOADING_ERROR_CHARACTERS]
        raise InputError(f'Cannot load the model "{name}": {cause}') from error


def load_weights(name: str, dtype: torch.dtype) -> Any:
    """Load the model with any adapter merged in, and without the sampling settings of its generation_config.json."""
    with naming_load_errors(name):
        if _is_adapter(name):
            return _load_with_adapter(name).to(dtype)
        return _load_without_adapter(name, dtype)


def load_adapter(peft_model: Any, folder: str) -> None:
    """Fill the adapter of a PEFT model from a folder, and raise a ValueError unless every tensor fits and is finite."""
    from safetensors import SafetensorError

    try:
        report = peft_model.load_adapter(folder, "default", is_trainable=True, torch_device="cpu")
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise ValueError(f"the adapter's tensors do not fit: {error}") from error
    if report.missing_keys:
        raise ValueError(f"tensors are missing from the adapter: {abbreviate_names(report.missing_keys)}.")
    if report.unexpected_keys:
        extra_names = abbreviate_names(report.unexpected_keys)
        raise ValueError(f"the adapter has tensors that the model has no place for: {extra_names}.")
    check_finite(peft_model.named_parameters())


def _load_without_adapter(name: str, dtype: torch.dtype) -> Any:
    model_class = transformers.AutoModelForCausalLM
    if is_vision_model(name):
        model_class = transformers.AutoModelForImageTextToText
    blank_sampling = transformers.GenerationConfig()
    return load_strictly(model_class, name, dtype=dtype, generation_config=blank_sampling, trust_remote_code=False)


def _load_with_adapter(name: str) -> Any:
    """Load the base model and then the adapter, in float32, and merge them.

    transformers would load both at once, but would then report only on the adapter's tensors.
    """
    import peft

    adapted_model = peft.PeftModel(_load_base_of_adapter(name), peft.PeftConfig.from_pretrained(name))
    load_adapter(adapted_model, name)
    merged_model = adapted_model.merge_and_unload()
    # PEFT has frozen the base's weights, which may be about to be trained.
    return merged_model.requires_grad_().eval()


def _load_base_of_adapter(name: str) -> Any:
    """Load an adapter's base model alone, in float32."""
    base_name = adapter_base(name)
    if base_name:
        return load_weights(base_name, torch.float32)
    # The base lies in the adapter's folder. A folder of links to only its files hides the adapter from transformers.
    with tempfile.TemporaryDirectory() as base_folder:
        for path in Path(name).iterdir():
            if not path.name.startswith("adapter_"):
                Path(base_folder, path.name).symlink_to(path.resolve())
        return _load_without_adapter(base_folder, torch.float32)


def _is_adapter(name: str) -> bool:
    return transformers.utils.find_adapter_config_file(name) is not None


def _read_config(name: str) -> Any:
    """Return a model's configuration, which for an adapter is that of its base."""
    base_name = adapter_base(name)
    if base_name:
        return _read_config(base_name)
    return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
