"""Playing episodes, and their records, results, videos, reports and replays."""

from capgym.runs.comparison import Comparison, Paired, compare
from capgym.runs.episode import Call, Episode, Failure, Turn, load_episode
from capgym.runs.playing import play
from capgym.runs.replaying import Replay, film, replay
from capgym.runs.report import write_comparison, write_report
from capgym.runs.results import Results, Score, Tally, load_results
from capgym.runs.running import run
from capgym.runs.setup import Setup
from capgym.runs.task_check import TaskReport, check_task
from capgym.runs.trials import Operator, run_trials

__all__ = [
    "Call",
    "Comparison",
    "Episode",
    "Failure",
    "Operator",
    "Paired",
    "Replay",
    "Results",
    "Score",
    "Setup",
    "Tally",
    "TaskReport",
    "Turn",
    "check_task",
    "compare",
    "film",
    "load_episode",
    "load_results",
    "play",
    "replay",
    "run",
    "run_trials",
    "write_comparison",
    "write_report",
]
