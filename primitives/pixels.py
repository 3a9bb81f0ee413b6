"""This module converts between an image's pixels and the convention in which a policy writes them.

A pixel is (u, v): its column from the left and its row from the top, with whole numbers at the pixels' centres. The
policy is the model that writes the robot's code. Models are trained on other conventions too, which put v first, or run
from 0 to 1000 between the image's edges.
"""

from dataclasses import dataclass

from capgym.errors import InputError, unknown_name
from capgym.primitives.reasons import CallError
from capgym.robots.camera import Intrinsics

CONVENTIONS = ("uv", "vu", "uv1000", "vu1000")
SCALED_RANGE = 1000
"""In a scaled convention, this is the coordinate of the image's right edge and of its bottom edge."""


@dataclass(frozen=True)
class PixelConvention:
    """This is one convention for writing a pixel.

    Attributes:
        v_first: Whether v comes before u.
        scaled: Whether both run from 0 to 1000 instead of counting pixels.
    """

    v_first: bool = False
    scaled: bool = False

    @classmethod
    def named(cls, name: str) -> "PixelConvention":
        """Return the convention that has one of the names in `CONVENTIONS`."""
        if name not in CONVENTIONS:
            raise InputError(unknown_name("pixel convention", name, CONVENTIONS))
        return cls(v_first=name.startswith("vu"), scaled=name.endswith(str(SCALED_RANGE)))

    def ordered(self, u: float, v: float) -> tuple[float, float]:
        """Put (u, v) into the policy's order. The same call puts a pair in the policy's order back into (u, v)."""
        if self.v_first:
            return v, u
        return u, v

    def to_pixels(self, u: float, v: float, image: Intrinsics) -> tuple[float, float]:
        """Return the column and row for a u and v in the policy's units, or raise CallError if it is off the image.

        `v_first` plays no part here. The result is clamped to the centres of the outermost pixels.
        """
        if self.scaled:
            _check_on_image("u", u, SCALED_RANGE, slack=0.0)
            _check_on_image("v", v, SCALED_RANGE, slack=0.0)
            # A scaled value counts from the image's edge, which is half a pixel before the centre of pixel 0.
            u = u * image.width / SCALED_RANGE - 0.5
            v = v * image.height / SCALED_RANGE - 0.5
        else:
            # The image reaches half a pixel beyond the centres of its outermost pixels.
            _check_on_image("u", u, image.width - 1, slack=0.5)
            _check_on_image("v", v, image.height - 1, slack=0.5)
        column = min(max(u, 0.0), image.width - 1.0)
        row = min(max(v, 0.0), image.height - 1.0)
        return column, row

    def from_pixels(self, u: float, v: float, image: Intrinsics) -> tuple[float, float]:
        """Return a column and row in the policy's units and order, rounded to two decimals."""
        if self.scaled:
            u = (u + 0.5) * SCALED_RANGE / image.width
            v = (v + 0.5) * SCALED_RANGE / image.height
        return self.ordered(round(float(u), 2), round(float(v), 2))

    def from_pixels_rounded(self, u: float, v: float, image: Intrinsics) -> tuple[int, int]:
        """Return a column and row in the policy's units and order, rounded to whole numbers."""
        first, second = self.from_pixels(u, v, image)
        return round(first), round(second)

    def reword(self, text: str) -> str:
        """Return a text that was written for (u, v) with its pixels and boxes in this convention's order."""
        if not self.v_first:
            return text
        return text.replace("(u, v)", "(v, u)").replace("[u0, v0, u1, v1]", "[v0, u0, v1, u1]")


def _check_on_image(name: str, value: float, highest: int, slack: float) -> None:
    """Raise CallError unless the coordinate lies from 0 to `highest`, give or take the slack."""
    if not -slack <= value <= highest + slack:
        raise CallError(f"{name} must be on the image, from 0 to {highest}, got {value:g}.")
