"""A vision model that points: a grounder for the high-level set."""

import re

from capgym.agents.completion import Completer
from capgym.agents.messages import data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.agents.replies import answer_in
from capgym.errors import InputError, ModerationError
from capgym.primitives.pixels import PixelConvention
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

_PAIR = re.compile(r"(\d{1,4}(?:\.\d{1,6})?)\s{0,3},\s{0,3}(\d{1,4}(?:\.\d{1,6})?)")


class ModelGrounder:
    """`pixels` is the convention that the model was trained to point in."""

    def __init__(self, model: Model, pixels: str = "uv1000") -> None:
        self._model, self._name, self._pixels = model, pixels, PixelConvention.named(pixels)
        self._completer = Completer(model, role="grounder")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._model, self._name)

    def settings(self) -> dict[str, object]:
        return self._model.settings() | {"pixels": self._name}

    def point(self, rgb: Array, description: str) -> tuple[float, float] | None:
        height, width, _ = rgb.shape
        order = "[y, x]" if self._pixels.v_first else "[x, y]"
        units = "each from 0 to 1000" if self._pixels.scaled else f"in pixels of this {width} x {height} image"
        question = (
            f'Point at "{description}". Answer with one point on it as {order}, {units}, from the top left. '
            "If it is not there, or several things fit, answer NONE."
        )
        content = [image_part(data_url(rgb)), text_part(question)]
        try:
            completion = self._completer.complete([{"role": "user", "content": content}])
        except ModerationError:
            # The words are the policy's, which must not be able to make an error with them.
            return None
        pairs = set(_PAIR.findall(answer_in(completion.content, cut_off=completion.cut_off)))
        # Any answer but exactly one point on the image is "cannot tell".
        if len(pairs) != 1:
            return None
        try:
            u, v = self._pixels.ordered(*map(float, pairs.pop()))
            return self._pixels.to_pixels(u, v, Intrinsics.from_field_of_view(width, height, 1.0))
        except InputError:
            return None
