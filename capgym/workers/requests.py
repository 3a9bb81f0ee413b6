"""This module defines the requests that a run sends to its worker processes, and what they send back.

A setup is the agent, the options and the software with which a run is played. A journal holds the turns that an episode
has played, each a piece of the agent's code with what came of it. The episode can go on from there after a fault, which
is a failure of the infrastructure.
"""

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
"""When a run goes on, up to this many of each task's earlier seeds are built again, to check that they are the same."""


@dataclass(frozen=True)
class DescribeSetup:
    """This asks for the `Setup` with which the worker would play.

    Attributes:
        renderer: The preferred back end for drawing the cameras' pictures, such as "egl" or "raycast". If it is None
            or does not work there, the worker picks the best that does. One named in the run's options overrides it.
    """

    renderer: str | None


@dataclass(frozen=True)
class Play:
    """This asks for one episode, and is answered with `Played`.

    Attributes:
        setup: The run's setup. A worker that cannot match it refuses the request.
        task: The task's id.
        seed: The scene's seed.
        journal: The turns to go on from. If one is given, even an empty one, the worker sends an update at each turn,
            unless the agent would play the same turns again at no cost.
        retries: How many times in the episode an agent that raises may be asked again.
        answered_by: For each model that was asked for, the name under which its server has answered in the run so far.
            Another name is an error, so that two models are not scored as one.
        is_rollout: Whether the episode is only for training. The snapshots of its true state are then its only file,
            and the cause of a failure is not worked out.
    """

    setup: Setup
    task: str
    seed: int
    journal: Journal | None = None
    retries: int = 0
    answered_by: dict[str, str] = field(default_factory=dict)
    is_rollout: bool = False


@dataclass(frozen=True)
class Verify:
    """This asks whether a run's inputs are still as they were, and is answered with a sentence for each change.

    Attributes:
        renderer: The run's renderer.
        data_files: The digest of each file that the user's code read in the run's earlier episodes.
        scenes: The digest that the scene had in some of those episodes, by task and seed.
    """

    renderer: str
    data_files: dict[str, str]
    scenes: dict[tuple[str, int], str]


@dataclass(frozen=True)
class Film:
    """This asks for the video of an episode's recorded positions, and is answered with the bytes of an MP4 file."""

    episode: Episode
    motion: RecordedMotion


Request: TypeAlias = DescribeSetup | Play | Verify | Film


@dataclass(frozen=True)
class Update:
    """This is a worker's news of an episode that it is playing.

    Attributes:
        journal: The turns so far. It is None for an agent that would play the same turns again at no cost, and in the
            last update of an episode that is not to go on.
        data_files: The digest of each of the user's files that the worker has first read, or that has changed, since
            its last update.
    """

    journal: Journal | None
    data_files: dict[str, str]


UpdateListener: TypeAlias = Callable[[Update], None]


@dataclass(frozen=True)
class Played:
    """This is an episode that a worker has played to its end, or to a fault.

    Attributes:
        episode: The record.
        files: The contents of each file that belongs beside the record, by name.
        problem: The `capgym.errors.InputError` that ended the episode, if one did. It means that something the user
            gave is wrong, such as a task that cannot be built. That may spoil every episode, so the receiver decides
            whether to stop the run. Any other failure is only named in the record.
        update: The worker's last update, which comes only here and not through the listener.
    """

    episode: Episode
    files: dict[str, bytes]
    problem: Exception | None = None
    update: Update = field(default_factory=lambda: Update(None, {}))


class WorkerLostError(FaultError):
    """The process that had the request ended before it answered."""


class Pool(Protocol):
    """This is a set of workers, on this machine or on a cluster, that answer requests."""

    @property
    def capacity(self) -> int:
        """Return how many requests should be kept in flight."""

    def submit(self, request: Request, listener: UpdateListener) -> Future[Any]:
        """Hand a request to a worker, and return its answer's future. Another thread passes updates to `listener`."""

    def close(self) -> None:
        """End all the pool's processes at once."""
