"""This module stops a training run whose loss, gradient or weights are no longer finite, before that step is saved."""

import math
from typing import Any

from capgym.errors import InputError
from capgym.model_files import check_finite
from capgym.train.inference.torch_import import transformers

_QUANTITY_BY_LOG_KEY = {"loss": "loss", "grad_norm": "gradient"}


class DivergenceGuard(transformers.TrainerCallback):  # type: ignore[misc]
    """This callback of a Hugging Face trainer checks each step when it is logged, which is before it is saved.

    The trainer must log every step, and have `logging_nan_inf_filter` off, since that would hide a loss of NaN.
    """

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, model: Any = None, **others: Any) -> None:
        """Raise an InputError if the step's loss, its gradient or a trained weight is NaN or infinite."""
        for log_key, quantity in _QUANTITY_BY_LOG_KEY.items():
            if not math.isfinite(float(logs.get(log_key, 0.0))):
                raise divergence_error(state.global_step, f"the {quantity} is not finite (NaN or infinity).")
        trained_weights = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
        try:
            check_finite(trained_weights)
        except ValueError as error:
            raise divergence_error(state.global_step, str(error)) from None


def divergence_error(step: int, cause: str) -> InputError:
    """Return the error that tells the user at which step training diverged, why, and what to try."""
    return InputError(
        f"Training stopped at step {step}: {cause} That step was not saved. "
        "Check the model and the data, or lower the learning rate, and train into a new folder."
    )
