"""This module shows how training is going, as a line of text for each step and as plotted curves.

Both are made from the metrics that a Hugging Face trainer logs, such as "loss".
"""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from capgym.stored import to_json, write_atomically
from capgym.train.inference.torch_import import transformers

FORMAT = 1
PLOT_WIDTH_INCHES = 3.6
PLOT_HEIGHT_INCHES = 2.8
PLOT_DOTS_PER_INCH = 110


class StepReporter(transformers.TrainerCallback):  # type: ignore[misc]
    """This callback gives `tell` a line for each step, such as "Step 3 of 10: loss 0.52"."""

    def __init__(self, tell: Callable[[str], None], metric_names: Sequence[str]) -> None:
        self._tell = tell
        self._metric_names = metric_names

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        """Report the step's metrics. Of several processes, only the first does so."""
        if not state.is_world_process_zero:
            return
        figures = [f"{_label(name)} {logs[name]:.3g}" for name in self._metric_names if name in logs]
        if figures:
            self._tell(f"Step {state.global_step} of {state.max_steps}: {', '.join(figures)}")


def write_curves(folder: Path, log_history: list[dict[str, Any]], metric_names: Sequence[str]) -> None:
    """Write `curves.json` and `curves.png`, with a curve for each of the metrics that the trainer has logged."""
    curves = {}
    for name in metric_names:
        points = [(entry["step"], entry[name]) for entry in log_history if name in entry]
        if points:
            curves[name] = points
    write_atomically(folder / "curves.json", to_json({"format": FORMAT, "curves": curves}))
    write_atomically(folder / "curves.png", _plot(curves))


def _plot(curves: dict[str, list[tuple[int, float]]]) -> bytes:
    """Return a PNG in which the curves, which are lists of (step, value), are plotted side by side."""
    from matplotlib.figure import Figure

    width = PLOT_WIDTH_INCHES * max(len(curves), 1)
    figure = Figure(figsize=(width, PLOT_HEIGHT_INCHES), layout="constrained")
    for column, (name, points) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), column, title=_label(name), xlabel="step")
        steps, values = zip(*points, strict=True)
        axes.plot(steps, values)
    png_file = io.BytesIO()
    figure.savefig(png_file, format="png", dpi=PLOT_DOTS_PER_INCH)
    return png_file.getvalue()


def _label(metric_name: str) -> str:
    return metric_name.replace("_", " ")
