"""What SFT and RL share: a folder that can be resumed, LoRA, the curves and the finished checkpoint."""

import fcntl
import io
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from capgym.errors import InputError, MissingExtraError
from capgym.records.setup import BINDING_VERSIONS
from capgym.runs.provenance import versions
from capgym.stored import read_versioned, to_json, write_atomically, writing_in
from capgym.train.card import CARD_FILE, Card
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.weights import best_dtype, load_adapter, load_weights, loading, torch, transformers
from capgym.train.trainers.divergence import DivergenceGuard
from capgym.train.trainers.export import export

try:
    import peft
    import trl
except ImportError as missing:
    raise MissingExtraError("train", missing) from missing

__all__ = ["Reporter", "TrainingRun", "model_to_train", "trl"]

FORMAT = 1
SETTINGS_FILE, STEPS, WHOLE = "training.json", "steps", "whole"


class _Settings(msgspec.Struct):
    format: int
    settings: dict[str, Any]


class TrainingRun(transformers.TrainerCallback):  # type: ignore[misc]
    """One stage's folder. The same settings go on from its last whole step, and others are refused."""

    def __init__(self, folder: str | os.PathLike[str], settings: dict[str, Any], curves: Sequence[str]) -> None:
        self.folder, self._curves = Path(folder).expanduser(), curves
        circumstances: dict[str, Any] = {name: versions()[name] for name in BINDING_VERSIONS}
        circumstances |= {"processes": int(os.environ.get("WORLD_SIZE", 1)), "hardware_dtype": str(best_dtype())}
        self.settings: dict[str, Any] = json.loads(msgspec.json.encode(settings | circumstances))

    @contextmanager
    def opened(self) -> Iterator[None]:
        if int(os.environ.get("RANK", 0)):
            yield
            return
        file = self.folder / SETTINGS_FILE
        with writing_in(self.folder):
            lock = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.folder} is in use by another training run.") from None
            if not file.exists() and any(self.folder.iterdir()):
                raise InputError(f"{self.folder} is not empty, and holds no training run. Choose another folder.")
            if file.exists() and (self.last_step or self.is_finished):
                old = read_versioned(file, _Settings, FORMAT).settings
                for name in (name for name, value in self.settings.items() if old.get(name) != value):
                    change = f"{name} is {self.settings[name]!s:.80} now, and was {old.get(name)!s:.80}"
                    raise InputError(f"{self.folder} holds a run with other settings: {change}. Choose another folder.")
            write_atomically(file, to_json(_Settings(FORMAT, self.settings)))
            yield
        finally:
            os.close(lock)

    @property
    def is_finished(self) -> bool:
        return (self.folder / CARD_FILE).exists()

    @property
    def last_step(self) -> Path | None:
        whole = (mark.parent for mark in self.folder.glob(f"{STEPS}/checkpoint-*/{WHOLE}"))
        return max(whole, key=lambda path: int(path.name.partition("-")[2]), default=None)

    def arguments(self, policy: ChatModel, learning_rate: float, save_every: int, seed: int) -> dict[str, Any]:
        """For either of TRL's configurations."""
        os.environ["TENSORBOARD_LOGGING_DIR"] = str(self.folder / "tensorboard")
        has_gpu = torch.cuda.is_available()
        return {
            "output_dir": str(self.folder / STEPS),
            "learning_rate": learning_rate,
            "seed": seed,
            "save_steps": save_every,
            # Two, since the older goes before the newer is marked as whole.
            "save_total_limit": 2,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "report_to": "tensorboard",
            "use_cpu": not has_gpu,
            # Mixed precision would round float32 weights, and train another policy than the one that is saved.
            "bf16": policy.model.dtype == torch.bfloat16,
            "activation_checkpointing": has_gpu,
            "dataloader_pin_memory": False,
            "remove_unused_columns": False,
            "disable_tqdm": True,
        }

    def train(self, trainer: Any) -> None:
        """Take the steps that are left."""
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(DivergenceGuard())
        trainer.add_callback(self)
        step = self.last_step
        if step:
            _restore(trainer.model, step)
        trainer.train(resume_from_checkpoint=step and str(step))

    def finish(self, trainer: Any, policy: ChatModel, card: Card, **counts: int) -> None:
        """Make the folder a checkpoint. The card's history gets this stage's settings, and its `counts`."""
        if not trainer.is_world_process_zero():
            return
        self._plot(trainer.state.log_history)
        export(trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False), policy, self.folder)
        card.history.append(self.settings | counts)
        # Last, so that a folder with a card holds a whole checkpoint.
        card.write(self.folder)
        shutil.rmtree(self.folder / STEPS, ignore_errors=True)

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if state.is_world_process_zero:
            (self.folder / STEPS / f"checkpoint-{state.global_step}" / WHOLE).touch()
            self._plot(state.log_history)

    def _plot(self, history: list[dict[str, Any]]) -> None:
        from matplotlib.figure import Figure

        curves = {name: [(row["step"], row[name]) for row in history if name in row] for name in self._curves}
        curves = {name: points for name, points in curves.items() if points}
        write_atomically(self.folder / "curves.json", to_json({"format": FORMAT, "curves": curves}))
        figure, picture = Figure(figsize=(3.6 * max(len(curves), 1), 2.8), layout="constrained"), io.BytesIO()
        for number, (name, points) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(1, len(curves), number, title=name.replace("_", " "), xlabel="step")
            axes.plot(*zip(*points, strict=True))
        figure.savefig(picture, format="png", dpi=110)
        write_atomically(self.folder / "curves.png", picture.getvalue())


def _restore(model: Any, step: Path) -> None:
    """Give the model a saved step's weights, or refuse.

    The trainer only warns of tensors that it cannot place, which are all of them for an architecture whose tensors
    are renamed on saving.
    """
    try:
        with loading(str(step)):
            if not (any(step.glob("optimizer*")) and any(step.glob("scheduler*"))):
                raise ValueError("the state of its optimizer is missing.")
            if isinstance(model, peft.PeftModel):
                load_adapter(model, str(step))
            else:
                model.load_state_dict(load_weights(str(step), model.dtype).state_dict())
    except InputError as error:
        raise InputError(f"{error} Delete that step's folder to go on from an earlier one.") from error


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    """Tells each step in a line."""

    def __init__(self, tell: Any, names: Sequence[str]) -> None:
        self._tell, self._names = tell, names

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        if not state.is_world_process_zero:
            return
        if figures := [f"{name.replace('_', ' ')} {logs[name]:.3g}" for name in self._names if name in logs]:
            self._tell(f"Step {state.global_step} of {state.max_steps}: {', '.join(figures)}")


def model_to_train(name: str | os.PathLike[str], rank: int) -> tuple[ChatModel, Any]:
    """With its LoRA settings. A rank of 0 trains all weights, which then have to be kept in float32."""
    if not 0 <= rank <= 1024:
        raise InputError(f"LoRA's rank must be from 1 to 1024, or 0 to train all weights; got {rank}.")
    if torch.cuda.device_count() > 1 and "LOCAL_RANK" not in os.environ:
        raise InputError(
            "Several GPUs are visible. Choose one with CUDA_VISIBLE_DEVICES, or for SFT use accelerate launch."
        )
    model = ChatModel(name, None if rank else torch.float32)
    # The vision tower stays as it is, which saves most of a step's time.
    tower = r".*(vision|visual).*" if model.sees else None
    settings = {"target_modules": "all-linear", "exclude_modules": tower, "task_type": "CAUSAL_LM"}
    return model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, **settings) if rank else None
