"""Playing episodes, and their records, results, videos, reports and replays."""

from capgym.runs.comparison import Comparison, Paired, compare
from capgym.runs.episode import Episode, Turn, load_episode
from capgym.runs.playing import play
from capgym.runs.replaying import Replay, film, replay
from capgym.runs.report import write_report
from capgym.runs.results import Results, Score, Tally, load_results
from capgym.runs.running import run
from capgym.runs.trials import Operator, run_trials

__all__ = [
    "Comparison",
    "Episode",
    "Operator",
    "Paired",
    "Replay",
    "Results",
    "Score",
    "Tally",
    "Turn",
    "compare",
    "film",
    "load_episode",
    "load_results",
    "play",
    "replay",
    "run",
    "run_trials",
    "write_report",
]
