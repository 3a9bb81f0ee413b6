"""What a run asks of its workers, and what they answer."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from capgym.errors import FaultError
from capgym.records.episode import Episode
from capgym.records.motion import RecordedMotion
from capgym.records.setup import Setup
from capgym.runs.journal import Journal

VERIFIED_SCENES = 20
"""Of each task, how many judged seeds are built again when a run goes on, to see that they come out the same."""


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
    journal: Journal | None = None
    """What to go on from. If one is given, even an empty one, the worker sends an Update at each turn."""
    retries: int = 0
    """How often an agent that raises may be asked again."""
    answered_by: dict[str, str] = field(default_factory=dict)
    """The models that have answered in the run so far, and that have to answer again."""


@dataclass(frozen=True)
class Verify:
    """Answered with a list of what has changed, in words, since the run's earlier episodes."""

    renderer: str
    data_files: dict[str, str]
    scenes: dict[tuple[str, int], str]
    """The scene's digest for some tasks and seeds."""


@dataclass(frozen=True)
class Film:
    """Answered with the bytes of the video."""

    episode: Episode
    motion: RecordedMotion


Request: TypeAlias = Describe | Play | Verify | Film


@dataclass(frozen=True)
class Update:
    """What a worker knows of an episode that it is playing."""

    journal: Journal | None
    """None for an agent that would play the same turns again at no cost."""
    data_files: dict[str, str]
    """The digests of the files that the worker has read since its last update."""


Listener: TypeAlias = Callable[[Update], None]


@dataclass(frozen=True)
class Played:
    episode: Episode
    files: dict[str, bytes]
    problem: Exception | None = None
    """The bad input that ended it, if that is its fault."""
    update: Update = field(default_factory=lambda: Update(None, {}))


class WorkerLostError(FaultError):
    """The process that had the request ended before it answered."""


class Pool(Protocol):
    @property
    def capacity(self) -> int:
        """How many requests to keep in flight."""

    def submit(self, request: Request, listener: Listener) -> Future[Any]:
        """Hand a request to a worker. Another thread calls the `listener` with each update."""

    def close(self) -> None:
        """End all its processes, at once."""
