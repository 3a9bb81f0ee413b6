"""This module defines a grounder: a vision model that points at the pixel which a phrase describes.

The policy, which is the model under test, writes code that calls the robot's functions, or primitives. The high-level
ones, such as `get_object_pose("red cube")`, can use a grounder to find an object by its description.
"""

import re

from capgym.agents.completion import ChatClient
from capgym.agents.messages import data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.agents.replies import final_answer
from capgym.errors import InputError, ModerationError
from capgym.primitives.pixels import PixelConvention
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

_COORDINATE_PAIR = re.compile(r"(\d{1,4}(?:\.\d{1,6})?)\s{0,3},\s{0,3}(\d{1,4}(?:\.\d{1,6})?)")
"""This matches two numbers with a comma between them, such as "512, 300.5"."""


class ModelGrounder:
    """This asks a vision model to point at an object in a picture.

    Args:
        model: The vision model.
        pixels: The name of the convention that the model was trained to point in, which sets the order of the two
            coordinates and their scale. "uv1000" is [x, y], each from 0 to 1000.
    """

    def __init__(self, model: Model, pixels: str = "uv1000") -> None:
        self._model = model
        self._convention_name = pixels
        self._convention = PixelConvention.named(pixels)
        self._client = ChatClient(model, role="grounder")

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the settings, so that a worker process opens a connection of its own."""
        return type(self), (self._model, self._convention_name)

    def settings(self) -> dict[str, object]:
        """Return the model's settings, without secrets, and the pixel convention, for the episode's record."""
        return self._model.settings() | {"pixels": self._convention_name}

    def point(self, rgb: Array, description: str) -> tuple[float, float] | None:
        """Return a pixel (u, v) on the described object, as column and row, or None if the model cannot tell.

        Any answer but exactly one point within the image counts as "cannot tell".
        """
        height, width, _ = rgb.shape
        parts = [image_part(data_url(rgb)), text_part(self._question(description, width, height))]
        try:
            completion = self._client.complete([{"role": "user", "content": parts}])
        except ModerationError:
            # The server's content filter has refused the request. Raising would leave the episode unscored, and the
            # policy, which chose the words, must not be able to escape a failure that way.
            return None
        answer = final_answer(completion.content, cut_off=completion.cut_off)
        points = set(_COORDINATE_PAIR.findall(answer))
        if len(points) != 1:
            return None
        first, second = points.pop()
        try:
            u, v = self._convention.ordered(float(first), float(second))
            # The conversion uses only the image's size, so any field of view will do.
            return self._convention.to_pixels(u, v, Intrinsics.from_field_of_view(width, height, 1.0))
        except InputError:
            # The point lies outside the image.
            return None

    def _question(self, description: str, width: int, height: int) -> str:
        """Return the request to point, worded in the model's pixel convention."""
        order = "[y, x]" if self._convention.v_first else "[x, y]"
        units = f"in pixels of this {width} x {height} image"
        if self._convention.scaled:
            units = "each from 0 to 1000"
        return (
            f'Point at "{description}". Answer with one point on it as {order}, {units}, from the top left. '
            "If it is not there, or several things fit, answer NONE."
        )
