"""This module defines the options of an env, with the default and the range of each.

The policy, usually a language model, acts by writing Python, and a turn is one run of its code. The code runs in a
sandbox and calls primitives, which are the functions that see and move. A tier is a named preset of options.
"""

from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from msgspec import Meta

from capgym.errors import InputError, unknown_name
from capgym.primitives.pixels import PixelConvention
from capgym.records.tiers import TIERS
from capgym.sandbox.turn import SandboxLimits

LEVELS = ("low", "high", "brief")
_TYPE_NAMES: dict[Any, str] = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """These are the options of an env. `capgym.make` takes each as a keyword, and the command line as `--set`.

    Attributes:
        arm: The arm of a one-armed task: a built-in arm's name, a robot file (.toml), or "FILE:BODY" or "FILE:SITE" for
            an MJCF or URDF file and the hand in it. The word "task" keeps the task's own.
        level: Which primitives the policy has: the "low"-level set, the "high"-level set of the CaP-X framework, which
            takes objects' names, or the "brief" set for tiny models.
        turns: The most turns in an episode.
        sim_seconds: The most seconds of robot time in an episode. Time spent computing does not count.
        images: Whether each observation has a picture from every camera.
        image_size: The side of each picture, in pixels.
        depth_noise: The scale of the noise and the holes in depth pictures, where 1 is a stereo depth camera's.
        calibration_error: How wrong the cameras' calibrations are. At 1, each fixed camera is off by 10 mm and 2
            degrees, and a wrist camera by 3 mm and 1 degree.
        pixels: How a pixel is named: "uv" (column, then row), "vu" (row first), or "uv1000" and "vu1000" (both from 0
            to 1000 across the picture).
        examples: Whether the prompt has an example of usage.
        trace: Whether a turn's text lists the calls that ran, with each motion's outcome.
        marks: Whether the pictures have pixel axes, and the main one has its objects numbered.
        changes: Whether a turn's text says what has moved.
        privileged: Whether the policy may read the simulator's true state, through `true_objects` or the high-level
            primitives.
        renderer: How pictures are drawn: "auto", "egl", "osmesa", "glfw", "cgl" or "raycast".
        cpu_seconds: The CPU time that the policy's code may use in a turn.
        memory_bytes: The memory that the policy's code may hold, beyond that of the preloaded modules.
        source_bytes: The size of the code that a turn may have.
        output_bytes: The size of the text that is kept from a turn. A longer text loses its middle.
        calls: The most calls of primitives in a turn.
        unconfined: Whether the policy's code runs as a plain subprocess, with the user's own rights.
    """

    arm: str = "task"
    level: str = "low"
    turns: Annotated[int, Meta(ge=1, le=10_000)] = 20
    sim_seconds: Annotated[float, Meta(ge=0.01, le=36_000)] = 120.0
    images: bool = True
    image_size: Annotated[int, Meta(ge=32, le=2048)] = 512
    depth_noise: Annotated[float, Meta(ge=0, le=10)] = 0.0
    calibration_error: Annotated[float, Meta(ge=0, le=10)] = 0.0
    pixels: str = "uv"
    examples: bool = True
    trace: bool = False
    marks: bool = False
    changes: bool = False
    privileged: bool = False
    renderer: str = "auto"
    cpu_seconds: Annotated[float, Meta(ge=0.01, le=3600)] = 5.0
    memory_bytes: Annotated[int, Meta(ge=16 << 20, le=1 << 40)] = 1 << 30
    source_bytes: Annotated[int, Meta(ge=1, le=16 << 20)] = 256 << 10
    output_bytes: Annotated[int, Meta(ge=256, le=16 << 20)] = 16 << 10
    calls: Annotated[int, Meta(ge=1, le=1_000_000)] = 5000
    unconfined: bool = False

    @classmethod
    def of(cls, tier: str | None = None, /, **options: Any) -> "Options":
        """Return a tier's preset, or else the defaults, with the given `options` taking precedence."""
        known_names = [field.name for field in fields(cls)]
        for name in options:
            if name not in known_names:
                raise InputError(unknown_name("option", name, known_names))
        if tier is None:
            return cls(**options)
        preset = TIERS.get(str(tier).strip().upper())
        if preset is None:
            raise InputError(unknown_name("tier", tier, TIERS))
        return cls(**(preset | options))

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _checked(field.name, getattr(self, field.name), field.type)
            # This is the only way to set a field of a frozen dataclass.
            object.__setattr__(self, field.name, value)
        # This refuses an unknown convention.
        PixelConvention.named(self.pixels)
        if self.marks and not self.images:
            raise InputError("The option marks draws on pictures, so it needs images.")
        if self.level not in LEVELS:
            raise InputError(unknown_name("level", self.level, LEVELS))

    @property
    def limits(self) -> SandboxLimits:
        """Return the options that the sandbox enforces."""
        return SandboxLimits(self.cpu_seconds, self.memory_bytes, self.source_bytes, self.output_bytes, self.calls)


def _checked(name: str, given: object, annotation: Any) -> object:
    """Return an option's value as a plain Python value of its annotated type, or raise an InputError."""
    plain_type, bounds = get_args(annotation) or (annotation, None)
    value = given.item() if isinstance(given, np.generic) else given
    if plain_type is float and isinstance(value, bool | Fraction):
        value = float(value)
    try:
        value = msgspec.convert(value, plain_type)
    except msgspec.ValidationError:
        raise InputError(f"The option {name} must be {_TYPE_NAMES[plain_type]}, got {given!r}.") from None
    if isinstance(value, str):
        return _normalized(value)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        assert isinstance(bounds, Meta)
        raise InputError(f"The option {name} must be from {bounds.ge} to {bounds.le}, got {given!r}.") from None


def _normalized(text: str) -> str:
    """Strip a text option, and put it in lower case unless it names a file."""
    text = text.strip()
    names_file = ":" in text or text.lower().endswith(".toml")
    return text if names_file else text.lower()
