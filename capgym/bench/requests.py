"""What a run asks of its workers, and what they answer."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from capgym.errors import FaultError
from capgym.runs.episode import Episode
from capgym.runs.motion import Motion
from capgym.runs.setup import Setup


@dataclass(frozen=True)
class Describe:
    """Answered with the worker's Setup. `renderer` is the one to prefer."""

    renderer: str | None


@dataclass(frozen=True)
class Play:
    """Answered with Played, by a worker that can match the setup."""

    setup: Setup
    task: str
    seed: int


@dataclass(frozen=True)
class Film:
    """Answered with the bytes of the video."""

    episode: Episode
    motion: Motion


Request: TypeAlias = Describe | Play | Film


@dataclass(frozen=True)
class Played:
    episode: Episode
    files: dict[str, bytes]
    problem: Exception | None = None
    """The bad input that ended it, if that is its fault."""


class WorkerLostError(FaultError):
    """The process that had the request ended before it answered."""


class Pool(Protocol):
    @property
    def capacity(self) -> int:
        """How many requests to keep in flight."""

    def submit(self, request: Request) -> Future[Any]: ...

    def close(self) -> None:
        """End all its processes, at once."""
