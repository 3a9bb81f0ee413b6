"""The files of a Hugging Face model: telling one model from another, and loading one with nothing left out."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capgym.errors import InputError

ADAPTER_FILE = "adapter_config.json"
_BYSTANDERS = re.compile(
    r"\..*|LICENSE.*|.*\.(md|log|png|jpg|csv|out)|(?!.*(vocab|merges|token)).*\.txt|"
    r"(capgym|training|curves|trainer_state)\.json|critic\.npz|training_args\.bin|(optimizer|scheduler|rng_state).*"
)
"""Files that lie beside a model and are known not to change what it does. Any other file may."""
_COMPUTED_BUFFER = re.compile(r"\.(inv_freq|masked_bias|attn\.bias|attention\.bias|position_ids|num_batches_tracked)$")
"""Older files hold these constants, which a model now works out for itself."""


def digest_of(files: Iterable[Path]) -> str:
    """One digest of the files' contents, in their order."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def weights_of(model: str | os.PathLike[str]) -> str:
    """What tells one model from another: a digest of a folder's files, or a name on the Hub with its commit.

    It covers the weights, configuration, tokenizer, processor and chat template, and the base of an adapter.
    """
    folder = Path(model).expanduser()
    try:
        identity = _folder_digest(folder) if folder.is_dir() else f"{model}@{_commit(str(model))}"
        base = base_of(str(folder) if folder.is_dir() else str(model))
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot load the model "{model}": {" ".join(str(error).split())[:400]}') from error
    return f"{identity} on {weights_of(base)}" if base else identity


def base_of(name: str) -> str | None:
    """The model that an adapter is to be added to. None if `name` is no adapter, or holds its own base."""
    from transformers.utils import find_adapter_config_file

    file = find_adapter_config_file(name)
    if file is None or any(Path(name).glob("model*.safetensors")) or any(Path(name).glob("pytorch_model*.bin")):
        return None
    base = json.loads(Path(file).read_bytes()).get("base_model_name_or_path")
    if not base or Path(base).resolve() == Path(name).resolve():
        raise ValueError(f"its {ADAPTER_FILE} names no other model as its base")
    return str(base)


def _folder_digest(folder: Path) -> str:
    files = {path for path in folder.iterdir() if path.is_file() and not _BYSTANDERS.fullmatch(path.name)}
    files |= set(folder.glob("additional_chat_templates/*"))
    for index in folder.glob("*.index.json"):
        shards = json.loads(index.read_bytes()).get("weight_map", {}).values()
        files |= {folder / shard for shard in shards if (folder / shard).is_file()}
    listing = [f"{os.path.relpath(path, folder)} {digest_of([path])}" for path in sorted(files)]
    return hashlib.sha256(os.fsencode("\n".join(listing))).hexdigest()[:16]


def _commit(name: str) -> str:
    """The cache keeps a model's files in a folder that is named for their commit."""
    from transformers.utils import cached_file, find_adapter_config_file

    return Path(find_adapter_config_file(name) or cached_file(name, "config.json")).parent.name


def load_whole(kind: Any, name: str, **settings: Any) -> Any:
    """`kind.from_pretrained`, which raises a ValueError where that would leave a tensor random, or not use one."""
    import transformers

    # Its own report would be a table of every tensor, and then the model would run all the same.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = kind.from_pretrained(name, output_loading_info=True, ignore_mismatched_sizes=True, **settings)
    except (ImportError, OSError, ValueError, MemoryError):
        raise
    except Exception as error:
        # Each file format's reader has errors of its own.
        raise ValueError(f"its weights cannot be read. {type(error).__name__}: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)

    if report["mismatched_keys"]:
        shapes = [f"{key} is {list(found)} and not {list(wanted)}" for key, found, wanted in report["mismatched_keys"]]
        raise ValueError(f"its files have tensors of the wrong shape for its config.json: {some(shapes)}.")
    if report["missing_keys"]:
        instead = f" They have other names: {some(report['unexpected_keys'])}." if report["unexpected_keys"] else ""
        raise ValueError(f"tensors are missing from its files: {some(report['missing_keys'])}.{instead}")
    if unused := _of_the_model(report["unexpected_keys"], model):
        raise ValueError(f"its config.json leaves weights of its files unused: {some(unused)}.")
    check_finite(model.named_parameters())
    return model


def _of_the_model(extra: Iterable[str], model: Any) -> list[str]:
    """The extra tensors that lie within the model's own modules. A value head beside them, say, is harmless."""
    modules = {name for name, _ in (*model.named_children(), *model.base_model.named_children())}
    within = (name for name in extra if ".lora_" in name or name.partition(".")[0] in modules)
    return [name for name in within if not _COMPUTED_BUFFER.search(name)]


def check_finite(tensors: Iterable[tuple[str, Any]]) -> None:
    """Raise a ValueError that names the tensors which hold NaN or infinity."""
    if spoilt := [name for name, tensor in tensors if not tensor.isfinite().all()]:
        raise ValueError(f"some weights are not finite (NaN or infinity): {some(spoilt)}.")


def some(names: Iterable[str]) -> str:
    """The first two names, and how many more there are."""
    ordered = sorted(names)
    return ", ".join(ordered[:2]) + (f" and {len(ordered) - 2} more" if len(ordered) > 2 else "")
