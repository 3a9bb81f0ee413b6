"""This module manages the output folder of a training run, so that the run can be killed and resumed.

Supervised fine-tuning and reinforcement learning both use it. The folder holds:

    training.json         the settings, which must be the same for the run to be resumed
    steps/checkpoint-N/   the trainer's state after step N, with an empty file `whole` once all of it has been written
    curves.*              the metrics of each step, which are also in tensorboard/

When training ends, the model's files and its card are added, and `steps/` is removed. The card, `capgym.json`, gives
the prompt and the env options that the model was trained for. The folder is then a checkpoint, which can be run as an
agent or trained further.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from capgym.errors import InputError
from capgym.records.setup import BINDING_VERSIONS
from capgym.runs.provenance import versions
from capgym.stored import read_versioned, to_json, write_atomically, writing_in
from capgym.train.card import CARD_FILE, Card
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.torch_import import torch, transformers
from capgym.train.inference.weights import fastest_dtype, load_adapter, load_weights, naming_load_errors
from capgym.train.trainers.configs import TrainingConfig
from capgym.train.trainers.curves import write_curves
from capgym.train.trainers.divergence import DivergenceGuard
from capgym.train.trainers.export import export_policy
from capgym.train.trainers.trl_import import peft

FORMAT = 1
SETTINGS_FILE = "training.json"
STEPS_FOLDER = "steps"
COMPLETE_MARKER_FILE = "whole"
SAVED_STEPS_KEPT = 2
"""The trainer deletes old steps before the new one is marked as complete, so keeping one could leave none to resume."""
MAX_SHOWN_CHARACTERS = 80
"""An error shows this much of a setting that has changed, which may be as long as a prompt."""


class _SettingsFile(msgspec.Struct):
    """This is the whole of `training.json`."""

    format: int
    settings: dict[str, Any]


def process_count() -> int:
    """Return the number of training processes, which a launcher such as `accelerate` gives as WORLD_SIZE."""
    return int(os.environ.get("WORLD_SIZE", 1))


class TrainingRun(transformers.TrainerCallback):  # type: ignore[misc]
    """This is one training run's folder. With the same settings the run resumes there, and others are refused.

    It is also a callback of the Hugging Face trainer, through which it learns of each saved step. It is used so:

        with run.opened():
            if not run.is_finished:
                run.train(trainer)
                run.finish(trainer, policy, card)
    """

    def __init__(self, config: TrainingConfig, binding_settings: msgspec.Struct, metric_names: Sequence[str]) -> None:
        """Prepare a run, without touching its folder yet.

        Args:
            binding_settings: All that decides the result of the training, and so must not change when it is resumed.
                The versions of the software, the number of processes and the hardware's precision are added here.
            metric_names: The logged metrics to plot.
        """
        self.folder = config.out
        self._config = config
        self._metric_names = metric_names
        # They are kept as they will read back from JSON, so that they can be compared with the stored ones.
        self._settings: dict[str, Any] = json.loads(msgspec.json.encode(binding_settings))
        for package in BINDING_VERSIONS:
            self._settings[package] = versions()[package]
        self._settings["processes"] = process_count()
        self._settings["hardware_dtype"] = str(fastest_dtype())

    @property
    def is_finished(self) -> bool:
        """Return whether the folder has already become a checkpoint."""
        return (self.folder / CARD_FILE).exists()

    @property
    def last_saved_step(self) -> Path | None:
        """Return the folder of the latest step that was saved completely, or None if there is none."""
        markers = self.folder.glob(f"{STEPS_FOLDER}/checkpoint-*/{COMPLETE_MARKER_FILE}")
        step_folders = [marker.parent for marker in markers]
        return max(step_folders, key=_step_number, default=None)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Lock the folder for the block, check that it is new or holds this same run, and write the settings."""
        is_first_process = int(os.environ.get("RANK", 0)) == 0
        # A launcher may start one process for each GPU. The first takes the lock and writes for them all.
        if not is_first_process:
            yield
            return
        with writing_in(self.folder):
            folder_descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(folder_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.folder} is in use by another training run.") from None
            self._check_folder()
            write_atomically(self.folder / SETTINGS_FILE, to_json(_SettingsFile(FORMAT, self._settings)))
            yield
        finally:
            os.close(folder_descriptor)

    def trainer_arguments(self, policy: ChatModel) -> dict[str, Any]:
        """Return the keyword arguments that TRL's `SFTConfig` and `GRPOConfig` both need for this run.

        This also points TensorBoard at the folder, for which there is only an environment variable.
        """
        os.environ["TENSORBOARD_LOGGING_DIR"] = str(self.folder / "tensorboard")
        has_gpu = torch.cuda.is_available()
        return {
            "output_dir": str(self.folder / STEPS_FOLDER),
            "learning_rate": self._config.learning_rate,
            "seed": self._config.seed,
            "save_steps": self._config.save_every,
            "save_total_limit": SAVED_STEPS_KEPT,
            # The DivergenceGuard needs to see every step's loss as it is.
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
        """Have the trainer take the steps that are left."""
        # The trainer would otherwise print each step's metrics itself.
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(DivergenceGuard())
        trainer.add_callback(self)
        step_folder = self.last_saved_step
        if step_folder is None:
            trainer.train()
        else:
            _restore_weights(trainer.model, step_folder)
            trainer.train(resume_from_checkpoint=str(step_folder))

    def finish(self, trainer: Any, policy: ChatModel, card: Card, **counts: int) -> None:
        """Make the folder a checkpoint. The card's history gets this run's settings, and any `counts` of its data."""
        if not trainer.is_world_process_zero():
            return
        write_curves(self.folder, trainer.state.log_history, self._metric_names)
        trained_model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        export_policy(trained_model, policy, self.folder)
        card.history.append(self._settings | counts)
        # The card is written last, so that a folder with a card holds a complete checkpoint.
        card.write(self.folder)
        shutil.rmtree(self.folder / STEPS_FOLDER, ignore_errors=True)

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Mark the step that the trainer has just saved as complete, and bring the curves up to date."""
        if state.is_world_process_zero:
            step_folder = self.folder / STEPS_FOLDER / f"checkpoint-{state.global_step}"
            (step_folder / COMPLETE_MARKER_FILE).touch()
            write_curves(self.folder, state.log_history, self._metric_names)

    def _check_folder(self) -> None:
        """Raise an InputError if the folder holds anything other than a run that these settings may go on with."""
        settings_path = self.folder / SETTINGS_FILE
        if not settings_path.exists():
            if any(self.folder.iterdir()):
                raise InputError(f"{self.folder} is not empty, and holds no training run. Choose another folder.")
            return
        if not (self.last_saved_step or self.is_finished):
            # The earlier run saved nothing, so this one may begin afresh with any settings.
            return
        stored_settings = read_versioned(settings_path, _SettingsFile, FORMAT).settings
        for name, value in self._settings.items():
            stored_value = stored_settings.get(name)
            if stored_value != value:
                change = f"{name} is {_shorten(value)} now, and was {_shorten(stored_value)}"
                raise InputError(f"{self.folder} holds a run with other settings: {change}. Choose another folder.")


def _step_number(step_folder: Path) -> int:
    return int(step_folder.name.removeprefix("checkpoint-"))


def _shorten(value: object) -> str:
    return str(value)[:MAX_SHOWN_CHARACTERS]


def _restore_weights(model: Any, step_folder: Path) -> None:
    """Give the model all of a saved step's weights, or raise an InputError.

    The trainer loads them too, but only warns of tensors that it cannot place. For an architecture whose tensors are
    renamed on saving, those are all of them.
    """
    try:
        with naming_load_errors(str(step_folder)):
            if not (any(step_folder.glob("optimizer*")) and any(step_folder.glob("scheduler*"))):
                raise ValueError("the state of its optimizer is missing.")
            if isinstance(model, peft.PeftModel):
                load_adapter(model, str(step_folder))
            else:
                saved_model = load_weights(str(step_folder), model.dtype)
                model.load_state_dict(saved_model.state_dict())
    except InputError as error:
        raise InputError(f"{error} Delete that step's folder to go on from an earlier one.") from error
