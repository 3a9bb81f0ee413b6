"""SAM 2.1 as the segmenter. Its weights are loaded at the first use, once in a process."""

import os
import threading
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np

from capgym.errors import InputError, MissingExtraError, ModelSetupError
from capgym.model_files import load_whole, weights_of
from capgym.primitives.vision.prompted import BACKGROUND
from capgym.robots.pose import Array

MEAN, DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)
_LOCK = threading.Lock()


@dataclass(frozen=True)
class SamSegmenter:
    """`name` is a folder, or a model on the Hub. SAM was trained at a `size` of 1024, and 512 takes a fifth as long."""

    name: str = "facebook/sam2.1-hiera-tiny"
    size: int = 512

    def __post_init__(self) -> None:
        if self.size not in (256, 512, 1024):
            raise InputError(f"SAM's size must be 256, 512 or 1024; got {self.size!r}.")
        for module in ("torch", "transformers"):
            if not find_spec(module):
                raise MissingExtraError("sam", f"No module named {module!r}")

    def settings(self) -> dict[str, object]:
        return {"name": self.name, "size": self.size, "weights": _identity(self.name)}

    def mask(self, rgb: Array, corners: Array) -> Array:
        import torch

        with _LOCK, torch.inference_mode():
            sam, (height, width, _) = _load(self.name, self.size), rgb.shape
            scaled = torch.tensor((corners + 0.5) * self.size / (width, height), dtype=torch.float32).to(sam.device)
            prompt = (
                {"input_boxes": scaled.reshape(1, 1, 4)} if len(corners) == 2 else {"input_points": scaled[None, None]}
            )
            found = sam.model(image_embeddings=sam.embed(rgb), multimask_output=len(corners) == 1, **prompt)
            logits = found.pred_masks[0, 0].float().cpu().numpy()
        masks: list[Array] = [cv2.resize(each, (width, height)) > 0 for each in logits]
        # A point has three readings. The surest is often a label, and the largest is the whole thing.
        return max(masks, key=lambda mask: mask.mean() * (1 if mask.mean() < BACKGROUND else -1))


class _Loaded:
    def __init__(self, model: Any, size: int) -> None:
        self.model, self.device, self._size = model, model.device, size
        self._last: tuple[Array, Any] | None = None

    def embed(self, rgb: Array) -> Any:
        """The last picture's is kept, since it is nearly all of the cost."""
        import torch

        if self._last is None or not np.array_equal(self._last[0], rgb):
            # By hand, since SAM's own processor needs torchvision.
            pixels = (cv2.resize(rgb, (self._size, self._size)) / np.float32(255) - MEAN) / DEVIATION
            self._last = (
                rgb,
                self.model.get_image_embeddings(torch.tensor(pixels).permute(2, 0, 1)[None].to(self.device)),
            )
        return self._last[1]


@cache
def _identity(name: str) -> str:
    """Found once in a process, as the weights are loaded once."""
    try:
        return weights_of(name)
    except InputError as error:
        raise ModelSetupError(
            f'Cannot load the segmenter "{name}": {" ".join(str(error.__cause__).split())[:400]}'
        ) from error


@cache
def _load(name: str, size: int) -> _Loaded:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    name = os.path.expanduser(name)  # noqa: PTH111
    try:
        stored, _ = transformers.Sam2Config.get_config_dict(name)
        if not str(stored.pop("model_type", "")).startswith("sam2"):
            raise ValueError("it is no SAM 2 model")
        config = transformers.Sam2Config.from_dict(stored)
        config.prompt_encoder_config.image_size = size
        config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
        model = load_whole(transformers.Sam2Model, name, config=config, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise ModelSetupError(f'Cannot load the segmenter "{name}": {" ".join(str(error).split())[:400]}') from error
    return _Loaded(model.to("cuda" if torch.cuda.is_available() else "cpu").eval(), size)
