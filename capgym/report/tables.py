"""This module writes a run's results as JSON and CSV: a summary by task, and a row for each episode.

A score is one episode's row, and a tally sums up many. A caveat is a sentence on a task whose score does not mean what
its instruction suggests.
"""

import csv
from collections.abc import Iterable, Sequence
from io import StringIO

import msgspec

from capgym.records.episode import CAUSES
from capgym.records.results import Results
from capgym.records.scores import Score, Tally
from capgym.report.notes import caveats
from capgym.stored import to_json, write_atomically

FORMAT = 1
SUMMARY_FILE = "summary.json"
SUMMARY_CSV = "summary.csv"
SCORES_FILE = "scores.json"
SCORES_CSV = "scores.csv"
TABLE_FILES = (SUMMARY_FILE, SUMMARY_CSV, SCORES_FILE, SCORES_CSV)
CSV_DECIMALS = 6
FORMULA_STARTS = ("=", "+", "-", "@")
"""A spreadsheet would run a cell that starts with one of these as a formula."""


def write_tables(results: Results) -> None:
    """Write the four table files into the run's folder."""
    folder = results.folder
    scores = results.scores
    tasks = results.tasks
    overall = results.overall
    task_caveats = caveats(results)
    summary = {
        "format": FORMAT,
        "tasks": tasks,
        "overall": overall,
        "missing": results.missing,
        "tier": results.setup.tier,
        "task_versions": results.task_versions,
        "answered_by": results.answered_by,
        "caveats": task_caveats,
        "unreadable": list(results.unreadable.values()),
        **msgspec.structs.asdict(results.setup),
    }
    write_atomically(folder / SUMMARY_FILE, to_json(summary))
    write_atomically(folder / SCORES_FILE, msgspec.json.encode({"format": FORMAT, "scores": scores}))
    write_atomically(folder / SUMMARY_CSV, _summary_csv([*tasks.items(), ("overall", overall)], task_caveats))
    score_rows = (msgspec.structs.astuple(score) for score in scores)
    write_atomically(folder / SCORES_CSV, _csv(Score.__struct_fields__, score_rows))


def _summary_csv(tallies: Iterable[tuple[str, Tally]], task_caveats: dict[str, str]) -> bytes:
    """Return a table with a row for each named tally, in which each cause of failure has a column of its own."""
    figures = [name for name in Tally.__struct_fields__ if name != "causes"]
    header = ["task", *figures, *(f"cause_{cause}" for cause in CAUSES), "caveat"]
    rows = []
    for task, tally in tallies:
        values = [getattr(tally, name) for name in figures]
        rows.append([task, *values, *tally.causes.values(), task_caveats.get(task, "")])
    return _csv(header, rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a CSV file, whose last column gives the format's version."""
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow([*header, "format"])
    for row in rows:
        writer.writerow([*map(_cell, row), FORMAT])
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    """Round a number, and make a text one line that no spreadsheet will take for a formula."""
    if isinstance(value, float):
        return round(value, CSV_DECIMALS)
    if not isinstance(value, str):
        return value
    line = " ".join(value.split())
    return f"'{line}" if line.startswith(FORMULA_STARTS) else line
