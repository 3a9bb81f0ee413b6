"""This module lets perception use the Segment Anything Model, SAM 2.1. Its weights load at first use, once a process.

It outlines what is at a pixel or in a box, for the primitives `segment` and `find_objects`.
"""

import os
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.model_files import load_strictly
from capgym.primitives.vision.learned_models import check_libraries, setup_error, weights_identity
from capgym.primitives.vision.prompted import BACKGROUND_SHARE
from capgym.robots.pose import Array

# SAM's input is normalised by ImageNet's statistics for red, green and blue.
IMAGENET_MEAN = np.array((0.485, 0.456, 0.406), np.float32)
IMAGENET_DEVIATION = np.array((0.229, 0.224, 0.225), np.float32)
FEATURE_STRIDES = (4, 8, 16)
"""The image encoder gives feature maps that are smaller than its input by these factors."""
_LOCK = threading.Lock()
"""All the episodes of a process share a model and its last embedding, so they take turns."""


@dataclass(frozen=True)
class SamSegmenter:
    """This is a `Segmenter` that asks SAM 2.1, on the GPU if there is one.

    Attributes:
        name: A folder that holds the model, or its name on the Hugging Face Hub.
        size: A picture is resized to this many pixels a side. SAM was trained at 1024, and 512 takes a fifth as long.
    """

    name: str = "facebook/sam2.1-hiera-tiny"
    size: int = 512

    def __post_init__(self) -> None:
        if self.size not in (256, 512, 1024):
            raise InputError(f"SAM's size must be 256, 512 or 1024; got {self.size!r}.")
        check_libraries()

    def settings(self) -> dict[str, object]:
        """Return what an episode's record should say about this segmenter, including which weights it has."""
        return {"name": self.name, "size": self.size, "weights": weights_identity("segmenter", self.name)}

    def mask(self, rgb: Array, corners: Array) -> Array:
        """Return the object's mask. `corners` has one pixel (u, v) on it, or the top left and bottom right of a box."""
        import torch

        height, width, _ = rgb.shape
        with _LOCK, torch.inference_mode():
            sam = _load(self.name, self.size)
            # The half moves each point to its pixel's centre, as measured from the picture's edge.
            resized_corners = (corners + 0.5) * self.size / (width, height)
            prompt = torch.tensor(resized_corners, dtype=torch.float32).to(sam.device)
            embeddings = sam.embed(rgb)
            if len(corners) == 2:
                box = prompt.reshape(1, 1, 4)
                output = sam.model(image_embeddings=embeddings, multimask_output=False, input_boxes=box)
            else:
                output = sam.model(image_embeddings=embeddings, multimask_output=True, input_points=prompt[None, None])
            logits = output.pred_masks[0, 0].float().cpu().numpy()
        masks: list[Array] = [cv2.resize(mask_logits, (width, height)) > 0 for mask_logits in logits]
        return max(masks, key=_mask_preference)


def _mask_preference(mask: Array) -> float:
    """Rank the masks that SAM offers: the largest first, but any that is large enough to be the background last.

    A point gives three masks. The one that SAM is surest of often covers only a label printed on the object, and the
    largest is the whole object.
    """
    share = float(mask.mean())
    return share if share < BACKGROUND_SHARE else -share


class _LoadedModel:
    """This holds the model, and the embeddings of the last picture, which are nearly all of the cost.

    Use it only while holding `_LOCK`. The last picture is kept without a copy, so it must not be changed in place.
    """

    def __init__(self, model: Any, size: int) -> None:
        self.model = model
        self.device = model.device
        self._size = size
        self._last_rgb: Array | None = None
        self._last_embeddings: Any = None

    def embed(self, rgb: Array) -> Any:
        """Return the image encoder's output for a picture."""
        import torch

        if self._last_rgb is None or not np.array_equal(self._last_rgb, rgb):
            # The picture is prepared here, since SAM's own processor needs torchvision.
            resized = cv2.resize(rgb, (self._size, self._size))
            normalised = (resized / np.float32(255) - IMAGENET_MEAN) / IMAGENET_DEVIATION
            batch = torch.tensor(normalised).permute(2, 0, 1)[None].to(self.device)
            self._last_embeddings = self.model.get_image_embeddings(batch)
            self._last_rgb = rgb
        return self._last_embeddings


@cache
def _load(name: str, size: int) -> _LoadedModel:
    """Load the model, set up for pictures of `size` pixels a side."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    name = os.path.expanduser(name)  # noqa: PTH111
    try:
        stored_config, _ = transformers.Sam2Config.get_config_dict(name)
        if not str(stored_config.pop("model_type", "")).startswith("sam2"):
            raise ValueError("it is no SAM 2 model")
        config = transformers.Sam2Config.from_dict(stored_config)
        config.prompt_encoder_config.image_size = size
        config.vision_config.backbone_feature_sizes = [[size // stride, size // stride] for stride in FEATURE_STRIDES]
        model = load_strictly(transformers.Sam2Model, name, config=config, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise setup_error("segmenter", name, error) from error
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return _LoadedModel(model.to(device).eval(), size)
