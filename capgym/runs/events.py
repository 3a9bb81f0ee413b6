"""This module defines the events that a recorder emits while an episode is played.

They come in this order: `EpisodeBegan`; for each turn a `TurnBegan`, any number of `MotionPlanned` and `CallEnded`, and
a `TurnEnded`; and last `EpisodeEnded`. A fault leaves out the rest of its turn's events, but never `EpisodeEnded`.

A turn is one piece of code that the agent writes and the env runs. A primitive is a function that this code calls, such
as one that moves the arm. A fault is an exception from outside that code, such as a lost connection, which ends the
episode with no verdict. Each event's `episode` is the recorder's own record, which keeps changing, and not a copy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from capgym.agents.agent import Action
from capgym.records.episode import Call, Episode, Turn
from capgym.robots.robot import Trajectory


@dataclass(frozen=True)
class EpisodeBegan:
    """The scene has been built, and the record holds the instruction and the first pictures."""

    episode: Episode


@dataclass(frozen=True)
class TurnBegan:
    """The code of an action is about to run."""

    episode: Episode
    action: Action


@dataclass(frozen=True)
class MotionPlanned:
    """A primitive has planned a trajectory, and the robot is about to follow it."""

    episode: Episode
    trajectory: Trajectory


@dataclass(frozen=True)
class CallEnded:
    """A primitive that the policy's code called has returned, or has raised."""

    episode: Episode
    call: Call


@dataclass(frozen=True)
class TurnEnded:
    """A turn has been played and judged, and is now the last of the episode's turns."""

    episode: Episode
    turn: Turn


@dataclass(frozen=True)
class EpisodeEnded:
    """The record is complete. It holds either the verdict, or the fault that ended the episode."""

    episode: Episode


Event: TypeAlias = EpisodeBegan | TurnBegan | MotionPlanned | CallEnded | TurnEnded | EpisodeEnded
EventListener: TypeAlias = Callable[[Event], None]
"""A listener is called on the thread that plays the episode, which waits for it."""
Watcher: TypeAlias = Callable[[Episode, Action | Turn | None], None]
"""The public argument `watch` is called with None at the start, and then with each turn's action and its record."""


def watcher_as_listener(watch: Watcher) -> EventListener:
    """Return a listener that passes the start of the episode, and the start and end of each turn, on to `watch`."""

    def listen(event: Event) -> None:
        if isinstance(event, EpisodeBegan):
            watch(event.episode, None)
        elif isinstance(event, TurnBegan):
            watch(event.episode, event.action)
        elif isinstance(event, TurnEnded):
            watch(event.episode, event.turn)

    return listen
