"""This module has what the learned vision models share: their libraries' check, their identity, and their errors.

A role is what a model is called in a message: "segmenter" or "detector".
"""

from functools import cache
from importlib.util import find_spec

from capgym.errors import InputError, MissingExtraError, ModelSetupError
from capgym.model_files import model_identity

MAX_CAUSE_LENGTH = 400
"""An error quotes at most this many characters of the one that caused it."""


def check_libraries() -> None:
    """Raise a MissingExtraError, with the command that installs them, if PyTorch or Transformers is missing."""
    for module in ("torch", "transformers"):
        if not find_spec(module):
            raise MissingExtraError("sam", f"No module named {module!r}")


@cache
def weights_identity(role: str, name: str) -> str:
    """Return what identifies a model's weights. It is found once in a process, as the weights are loaded once."""
    try:
        return model_identity(name)
    except InputError as error:
        raise setup_error(role, name, error.__cause__) from error


def setup_error(role: str, name: str, cause: BaseException | None) -> ModelSetupError:
    """Return the error for a model that cannot be loaded, with its cause on one line."""
    one_line = " ".join(str(cause).split())
    return ModelSetupError(f'Cannot load the {role} "{name}": {one_line[:MAX_CAUSE_LENGTH]}')
