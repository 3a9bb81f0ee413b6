"""This package plays, records and replays single episodes, in simulation or as trials on a robot.

It is also the public home of the names that `capgym.records`, `capgym.report` and `capgym.checks` define. Each name is
imported when it is first used, so that reading results loads no simulator.
"""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.checks.task_check import TaskReport as TaskReport
    from capgym.checks.task_check import check_task as check_task
    from capgym.records.comparison import Comparison as Comparison
    from capgym.records.comparison import Paired as Paired
    from capgym.records.episode import Call as Call
    from capgym.records.episode import Episode as Episode
    from capgym.records.episode import Failure as Failure
    from capgym.records.episode import Turn as Turn
    from capgym.records.episode import load_episode as load_episode
    from capgym.records.results import Results as Results
    from capgym.records.results import load_results as load_results
    from capgym.records.scores import Score as Score
    from capgym.records.scores import Tally as Tally
    from capgym.records.setup import Setup as Setup
    from capgym.report.comparison import compare as compare
    from capgym.report.pages import write_comparison as write_comparison
    from capgym.report.run_report import write_report as write_report
    from capgym.runs.replays import Replay as Replay
    from capgym.runs.replays import film as film
    from capgym.runs.replays import replay as replay
    from capgym.runs.single_run import play as play
    from capgym.runs.single_run import run as run
    from capgym.runs.trials import Operator as Operator
    from capgym.runs.trials import run_trials as run_trials
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.checks.task_check": ("TaskReport", "check_task"),
            "capgym.records.comparison": ("Comparison", "Paired"),
            "capgym.records.episode": ("Call", "Episode", "Failure", "Turn", "load_episode"),
            "capgym.records.results": ("Results", "load_results"),
            "capgym.records.scores": ("Score", "Tally"),
            "capgym.records.setup": ("Setup",),
            "capgym.report.comparison": ("compare",),
            "capgym.report.pages": ("write_comparison",),
            "capgym.report.run_report": ("write_report",),
            "capgym.runs.replays": ("Replay", "film", "replay"),
            "capgym.runs.single_run": ("play", "run"),
            "capgym.runs.trials": ("Operator", "run_trials"),
        },
    )
