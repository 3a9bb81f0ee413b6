"""This module imports TRL, Hugging Face's library of trainers, and PEFT, its library of LoRA, for the trainers.

They are optional dependencies, so a missing one becomes an error that names the extra to install.
"""

# This sets how torch's idle threads wait, which has to happen before either library imports torch.
import capgym.train.inference.torch_import  # noqa: F401
from capgym.errors import MissingExtraError

try:
    import peft
    import trl
except ImportError as missing:
    raise MissingExtraError("train", missing) from missing

__all__ = ["peft", "trl"]
