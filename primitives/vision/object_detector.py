"""This module lets `locate` find things by any name, with an open-vocabulary detector: OWLv2, or the older OWL-ViT.

The weights load at first use, once a process. The picture is prepared here, since the models' own processors need
further libraries.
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
from capgym.robots.pose import Array

# The input is normalised by CLIP's statistics for red, green and blue.
CLIP_MEAN = np.array((0.48145466, 0.4578275, 0.40821073), np.float32)
CLIP_DEVIATION = np.array((0.26862954, 0.26130258, 0.27577711), np.float32)
MODEL_CLASSES = {"owlv2": "Owlv2ForObjectDetection", "owlvit": "OwlViTForObjectDetection"}
_LOCK = threading.Lock()
"""All the episodes of a process share a model and its last picture's features, so they take turns."""


@dataclass(frozen=True)
class ObjectDetector:
    """This is a grounder that finds what a noun phrase names, on the GPU if there is one.

    Attributes:
        name: A folder that holds an OWLv2 or OWL-ViT model, or its name on the Hugging Face Hub.
        threshold: The least score, from 0 to 1, at which something counts as found.
    """

    name: str = "google/owlv2-base-patch16-ensemble"
    threshold: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"The detector's threshold must be between 0 and 1; got {self.threshold!r}.")
        check_libraries()

    def settings(self) -> dict[str, object]:
        """Return what an episode's record should say about this detector, including which weights it has."""
        return {"name": self.name, "threshold": self.threshold, "weights": weights_identity("detector", self.name)}

    def boxes(self, rgb: Array, phrase: str) -> Array:
        """Return a row (left, top, right, bottom, score) for each box in which a phrase such as "red mug" is seen."""
        import torch

        with _LOCK, torch.inference_mode():
            centres_and_sizes, scores = _load(self.name).detect(rgb, f"a photo of a {phrase}")
        centres = centres_and_sizes[:, :2]
        sizes = centres_and_sizes[:, 2:]
        # The boxes are shares of the square to which the picture was padded.
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * max(rgb.shape[:2])
        return np.asarray(np.column_stack([corners, scores])[scores >= self.threshold])


class _LoadedModel:
    """This holds the model, and the features of the last picture, which are nearly all of the cost."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._last_rgb: Array | None = None
        self._feature_map: Any = None

    def detect(self, rgb: Array, text: str) -> tuple[Array, Array]:
        """Return the centre and size of each of the model's boxes, and each one's score for the text."""
        model = self._model
        if self._last_rgb is None or not np.array_equal(self._last_rgb, rgb):
            self._feature_map, _ = model.image_embedder(self._prepared(rgb))
            self._last_rgb = rgb
        features = self._feature_map.flatten(1, 2)
        length = model.config.text_config.max_position_embeddings
        tokens = self._tokenizer([text], truncation=True, max_length=length, return_tensors="pt").to(model.device)
        query = model.base_model.get_text_features(**tokens).pooler_output
        logits, _ = model.class_predictor(features, query[None])
        boxes = model.box_predictor(features, self._feature_map)
        return boxes[0].float().cpu().numpy(), logits[0, :, 0].sigmoid().float().cpu().numpy()

    def _prepared(self, rgb: Array) -> Any:
        import torch

        height, width, _ = rgb.shape
        square = np.full((max(height, width), max(height, width), 3), 0.5, np.float32)
        square[:height, :width] = rgb / np.float32(255)
        size = self._model.config.vision_config.image_size
        shrinks = len(square) > size
        resized = cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
        return torch.tensor((resized - CLIP_MEAN) / CLIP_DEVIATION).permute(2, 0, 1)[None].to(self._model.device)


@cache
def _load(name: str) -> _LoadedModel:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    name = os.path.expanduser(name)  # noqa: PTH111
    try:
        model_type = transformers.AutoConfig.from_pretrained(name).model_type
        if model_type not in MODEL_CLASSES:
            raise ValueError(f"it is a {model_type} model, and no OWLv2 or OWL-ViT")
        model = load_strictly(getattr(transformers, MODEL_CLASSES[model_type]), name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise setup_error("detector", name, error) from error
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return _LoadedModel(model.to(device).eval(), tokenizer)
