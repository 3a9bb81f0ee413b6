"""This module identifies a Hugging Face model by its files, and loads one strictly.

`transformers` only warns if a model's files lack a tensor, and then runs the model with random values in its place.
Here that is an error. A model's identity is stored with each run, so that the run is never resumed with another model.
An adapter is a set of PEFT weights, such as a LoRA, which is added to a base model.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capgym.errors import InputError

ADAPTER_FILE = "adapter_config.json"
DIGEST_LENGTH = 16
"""A digest keeps this many hexadecimal digits, which tell files apart and still fit in a message."""
MAX_CAUSE_CHARACTERS = 400
"""A library's error message is cut to this length, since it may run to pages."""
NAMES_SHOWN = 2
"""A message lists this many tensors by name, and only counts the others."""

_IRRELEVANT_FILE = re.compile(
    r"\..*|LICENSE.*|.*\.(md|log|png|jpg|csv|out)|(?!.*(vocab|merges|token)).*\.txt|"
    r"(capgym|training|curves|trainer_state)\.json|critic\.npz|training_args\.bin|(optimizer|scheduler|rng_state).*"
)
"""This matches the files that lie beside a model and are known not to change what it does. Any other file may."""
_COMPUTED_BUFFER = re.compile(r"\.(inv_freq|masked_bias|attn\.bias|attention\.bias|position_ids|num_batches_tracked)$")
"""This matches the constant tensors that older files hold, and that a model now computes for itself."""


def digest_files(files: Iterable[Path]) -> str:
    """Return one digest of the files' contents, which also depends on their order."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:DIGEST_LENGTH]


def model_identity(model: str | os.PathLike[str]) -> str:
    """Return a model's identity, which is a digest of its folder's files, or its name on the Hub with its commit.

    The identity covers the weights, the configuration, the tokenizer, the processor and the chat template. An adapter's
    identity also covers its base model.
    """
    folder = Path(model).expanduser()
    try:
        if folder.is_dir():
            identity = _digest_folder(folder)
            base = adapter_base(str(folder))
        else:
            identity = f"{model}@{_hub_commit(str(model))}"
            base = adapter_base(str(model))
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f'Cannot load the model "{model}": {cause[:MAX_CAUSE_CHARACTERS]}') from error
    if base:
        return f"{identity} on {model_identity(base)}"
    return identity


def adapter_base(name: str) -> str | None:
    """Return the model that an adapter is to be added to, or None if `name` is no adapter or holds its base itself."""
    from transformers.utils import find_adapter_config_file

    config_file = find_adapter_config_file(name)
    if config_file is None:
        return None
    folder = Path(name)
    if any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
        return None
    base = json.loads(Path(config_file).read_bytes()).get("base_model_name_or_path")
    if not base or Path(base).resolve() == folder.resolve():
        raise ValueError(f"its {ADAPTER_FILE} names no other model as its base")
    return str(base)


def load_strictly(model_class: Any, name: str, **keywords: Any) -> Any:
    """Load a model with `model_class.from_pretrained`, which is given the `keywords`, and check all of its tensors.

    Raises:
        ValueError: A tensor is unreadable, missing, of the wrong shape or not finite, or is left unused although it
            belongs to the model.
    """
    import transformers

    # The library would log a table of every tensor that does not fit, where our error names only a few.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        # With `ignore_mismatched_sizes`, a tensor of the wrong shape is put in the report, and refused below by name.
        model, report = model_class.from_pretrained(
            name, output_loading_info=True, ignore_mismatched_sizes=True, **keywords
        )
    except (ImportError, OSError, ValueError, MemoryError):
        # These already name their cause, which need not be the weights.
        raise
    except Exception as error:
        # The reader of each file format raises different classes of error.
        raise ValueError(f"its weights cannot be read. {type(error).__name__}: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    _check_loading_report(report, model)
    check_finite(model.named_parameters())
    return model


def check_finite(named_tensors: Iterable[tuple[str, Any]]) -> None:
    """Raise a ValueError that names the tensors which hold NaN or infinity, if there are any."""
    bad_names = [name for name, tensor in named_tensors if not tensor.isfinite().all()]
    if bad_names:
        raise ValueError(f"some weights are not finite (NaN or infinity): {abbreviate_names(bad_names)}.")


def abbreviate_names(names: Iterable[str]) -> str:
    """Return the first few names in alphabetical order and a count of the others, as in "a, b and 7 more"."""
    sorted_names = sorted(names)
    text = ", ".join(sorted_names[:NAMES_SHOWN])
    if len(sorted_names) > NAMES_SHOWN:
        text += f" and {len(sorted_names) - NAMES_SHOWN} more"
    return text


def _digest_folder(folder: Path) -> str:
    """Return a digest of the names and contents of the files that decide what the model in a folder does."""
    files = {path for path in folder.iterdir() if path.is_file() and not _IRRELEVANT_FILE.fullmatch(path.name)}
    files.update(folder.glob("additional_chat_templates/*"))
    # An index may name shards of weights that lie in a subfolder.
    for index_file in folder.glob("*.index.json"):
        shard_by_tensor = json.loads(index_file.read_bytes()).get("weight_map", {})
        shards = [folder / shard_name for shard_name in shard_by_tensor.values()]
        files.update(shard for shard in shards if shard.is_file())
    listing = [f"{os.path.relpath(path, folder)} {digest_files([path])}" for path in sorted(files)]
    return hashlib.sha256(os.fsencode("\n".join(listing))).hexdigest()[:DIGEST_LENGTH]


def _hub_commit(name: str) -> str:
    """Return the commit of a model on the Hub, which is the name of the cache's folder that holds its files."""
    from transformers.utils import cached_file, find_adapter_config_file

    config_file = find_adapter_config_file(name) or cached_file(name, "config.json")
    return Path(config_file).parent.name


def _check_loading_report(report: dict[str, Any], model: Any) -> None:
    """Raise a ValueError unless the report of `from_pretrained` shows that the files and the model fit each other."""
    if report["mismatched_keys"]:
        mismatches = [
            f"{name} is {list(stored_shape)} and not {list(expected_shape)}"
            for name, stored_shape, expected_shape in report["mismatched_keys"]
        ]
        listing = abbreviate_names(mismatches)
        raise ValueError(f"its files have tensors of the wrong shape for its config.json: {listing}.")
    extra_names = report["unexpected_keys"]
    if report["missing_keys"]:
        message = f"tensors are missing from its files: {abbreviate_names(report['missing_keys'])}."
        if extra_names:
            message += f" They have other names: {abbreviate_names(extra_names)}."
        raise ValueError(message)
    unused_names = _unused_weights(extra_names, model)
    if unused_names:
        raise ValueError(f"its config.json leaves weights of its files unused: {abbreviate_names(unused_names)}.")


def _unused_weights(extra_names: Iterable[str], model: Any) -> list[str]:
    """Return those of the files' extra tensors that belong to a LoRA, or lie within the model's modules.

    A tensor outside those modules, such as a value head's, does not change the model's output, and is harmless.
    """
    modules = [*model.named_children(), *model.base_model.named_children()]
    module_names = {name for name, _ in modules}
    unused_names = []
    for name in extra_names:
        top_module = name.partition(".")[0]
        is_part_of_model = ".lora_" in name or top_module in module_names
        if is_part_of_model and not _COMPUTED_BUFFER.search(name):
            unused_names.append(name)
    return unused_names
