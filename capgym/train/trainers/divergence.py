"""Stopping a training run whose numbers are no longer finite, before that step is saved."""

import math
from typing import Any

from capgym.errors import InputError
from capgym.model_files import check_finite
from capgym.train.inference.weights import transformers


class DivergenceGuard(transformers.TrainerCallback):  # type: ignore[misc]
    """It needs each step logged, with `logging_nan_inf_filter` off. The trainer logs a step before it saves it."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, model: Any = None, **others: Any) -> None:
        for key, name in (("loss", "loss"), ("grad_norm", "gradient")):
            if not math.isfinite(float(logs.get(key, 0.0))):
                raise diverged(state.global_step, f"the {name} is not finite (NaN or infinity).")
        try:
            check_finite((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)
        except ValueError as error:
            raise diverged(state.global_step, str(error)) from None


def diverged(step: int, cause: str) -> InputError:
    return InputError(
        f"Training stopped at step {step}: {cause} That step was not saved. "
        "Check the model and the data, or lower the learning rate, and train into a new folder."
    )
