"""What can be set about an env, and the tiers that are presets of it."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from capgym.errors import InputError, unknown_name
from capgym.primitives.pixels import PixelConvention
from capgym.records.tiers import TIERS
from capgym.sandbox.sandbox import SandboxLimits

LEVELS = ("low", "high", "brief")

_RANGES: dict[str, tuple[float, float]] = {
    "turns": (1, 10_000),
    "sim_seconds": (0.01, 36_000),
    "image_size": (32, 2048),
    "depth_noise": (0, 10),
    "cpu_seconds": (0.01, 3600),
    "memory_bytes": (16 << 20, 1 << 40),
    "source_bytes": (1, 16 << 20),
    "output_bytes": (256, 16 << 20),
    "calls": (1, 1_000_000),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    arm: str = "task"
    """A built-in arm, "FILE:BODY", "FILE:SITE" or a robot file, for a one-armed task. "task" keeps the task's own."""
    level: str = "low"
    """Which primitives the policy has: "low", CaP-X's "high"-level set, or the "brief" set for tiny models."""
    turns: int = 20
    """Turns in an episode."""
    sim_seconds: float = 120.0
    """Simulated seconds in an episode."""
    images: bool = True
    """Whether each observation has a picture from every camera."""
    image_size: int = 512
    """The side of each picture, in pixels."""
    depth_noise: float = 0.0
    """1 gives a stereo depth camera's noise and holes; other levels scale both."""
    pixels: str = "uv"
    """How pixels are named: "uv", "vu" (v first), "uv1000" or "vu1000" (both from 0 to 1000)."""
    examples: bool = True
    """Whether the prompt has a usage example."""
    trace: bool = False
    """Whether a turn's text lists the calls that ran, with each motion's outcome."""
    marks: bool = False
    """Whether pictures have pixel axes, and the main one numbered objects."""
    changes: bool = False
    """Whether a turn's text says what has moved."""
    privileged: bool = False
    """Whether the policy may read true state, through `true_objects` or the high-level set."""
    renderer: str = "auto"
    """One of "auto", "egl", "osmesa", "glfw", "cgl" or "raycast"."""
    cpu_seconds: float = 5.0
    """CPU time of policy code in a turn."""
    memory_bytes: int = 1 << 30
    """Memory that policy code may hold."""
    source_bytes: int = 256 << 10
    """Code in a turn."""
    output_bytes: int = 16 << 10
    """Text kept from a turn: its head and its tail."""
    calls: int = 5000
    """Calls of primitives in a turn."""
    unconfined: bool = False
    """Run policy code as a plain subprocess, with your own rights."""

    @classmethod
    def of(cls, tier: str | None = None, /, **options: Any) -> "Options":
        """A tier's preset, with `options` taking precedence."""
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in names]:
            raise InputError(unknown_name("option", unknown[0], names))
        if tier is not None and str(tier).strip().upper() not in TIERS:
            raise InputError(unknown_name("tier", tier, TIERS))
        return cls(**(TIERS[tier.strip().upper()] if tier else {}) | options)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kind: type = type(field.default)
            accepted, expected = _KINDS[kind]
            if not isinstance(value, accepted) or (kind is int and isinstance(value, bool)):
                raise InputError(f"The option {field.name} must be {expected}, got {value!r}.")
            low, high = _RANGES.get(field.name, (None, None))
            if low is not None and high is not None and not low <= value <= high:  # type: ignore[operator]
                raise InputError(f"The option {field.name} must be from {low} to {high}, got {value!r}.")
            object.__setattr__(self, field.name, _tidy(value) if isinstance(value, str) else kind(value))
        PixelConvention.named(self.pixels)
        if self.marks and not self.images:
            raise InputError("The option marks draws on pictures, so it needs images.")
        if self.level not in LEVELS:
            raise InputError(unknown_name("level", self.level, LEVELS))

    @property
    def limits(self) -> SandboxLimits:
        return SandboxLimits(self.cpu_seconds, self.memory_bytes, self.source_bytes, self.output_bytes, self.calls)


def _tidy(text: str) -> str:
    """Letter case matters only in a file's name."""
    return text.strip() if ":" in text or text.strip().lower().endswith(".toml") else text.strip().lower()


_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
}
