"""How a policy names a pixel. Models are trained on different conventions."""

from dataclasses import dataclass

from capgym.errors import InputError, unknown_name
from capgym.primitives.reasons import CallError
from capgym.robots.camera import Intrinsics

CONVENTIONS = ("uv", "vu", "uv1000", "vu1000")
SCALE = 1000


@dataclass(frozen=True)
class PixelConvention:
    """Whether v comes before u, and whether both run from 0 to 1000 instead of counting pixels."""

    v_first: bool = False
    scaled: bool = False

    @classmethod
    def named(cls, name: str) -> "PixelConvention":
        if name not in CONVENTIONS:
            raise InputError(unknown_name("pixel convention", name, CONVENTIONS))
        return cls(name.startswith("vu"), name.endswith(str(SCALE)))

    def ordered(self, u: float, v: float) -> tuple[float, float]:
        """Between (u, v) and the policy's order, in either direction."""
        return (v, u) if self.v_first else (u, v)

    def to_pixels(self, u: float, v: float, image: Intrinsics) -> tuple[float, float]:
        width, height = (SCALE, SCALE) if self.scaled else (image.width - 1, image.height - 1)
        slack = 0.0 if self.scaled else 0.5
        for name, value, last in (("u", u, width), ("v", v, height)):
            if not -slack <= value <= last + slack:
                raise CallError(f"{name} must be on the image, from 0 to {last}, got {value:g}.")
        if self.scaled:
            u, v = u * image.width / SCALE - 0.5, v * image.height / SCALE - 0.5
        return min(max(u, 0.0), image.width - 1.0), min(max(v, 0.0), image.height - 1.0)

    def from_pixels(self, u: float, v: float, image: Intrinsics) -> tuple[float, float]:
        """The pair as the policy writes it, in its order."""
        if self.scaled:
            u, v = (u + 0.5) * SCALE / image.width, (v + 0.5) * SCALE / image.height
        return self.ordered(round(float(u), 2), round(float(v), 2))

    def whole(self, u: float, v: float, image: Intrinsics) -> tuple[int, int]:
        first, second = self.from_pixels(u, v, image)
        return round(first), round(second)

    def reword(self, text: str) -> str:
        """A text written for (u, v), in this convention's order."""
        if not self.v_first:
            return text
        return text.replace("(u, v)", "(v, u)").replace("[u0, v0, u1, v1]", "[v0, u0, v1, u1]")
