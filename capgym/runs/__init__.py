"""Playing episodes, and their records, videos, reports and replays."""

from capgym.runs.episode import Episode, Turn, load_episode
from capgym.runs.playing import play
from capgym.runs.replaying import Replay, replay
from capgym.runs.running import run

__all__ = ["Episode", "Replay", "Turn", "load_episode", "play", "replay", "run"]
