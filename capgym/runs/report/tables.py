"""A run's results as JSON and CSV."""

import csv
from collections.abc import Iterable, Sequence
from io import StringIO

import msgspec

from capgym.runs.episode import CAUSES
from capgym.runs.results import Results, Score, Tally
from capgym.stored import to_json, write_atomically

FORMAT = 1
TABLE_FILES = SUMMARY_FILE, SUMMARY_CSV, SCORES_FILE, SCORES_CSV = (
    "summary.json",
    "summary.csv",
    "scores.json",
    "scores.csv",
)
OVERALL = "overall"


def write_tables(results: Results) -> None:
    folder, setup, scores, tasks, overall = (
        results.folder,
        results.setup,
        results.scores,
        results.tasks,
        results.overall,
    )
    summary = {"format": FORMAT, "tasks": tasks, OVERALL: overall, "missing": results.missing, "tier": setup.tier}
    summary |= {"task_versions": results.task_versions, "answered_by": results.answered_by}
    summary |= {"caveats": results.caveats}
    summary |= {"unreadable": list(results.unreadable.values()), **msgspec.structs.asdict(setup)}
    write_atomically(folder / SUMMARY_FILE, to_json(summary))
    write_atomically(folder / SCORES_FILE, msgspec.json.encode({"format": FORMAT, "scores": scores}))

    counts = [name for name in Tally.__struct_fields__ if name != "causes"]
    rows = (
        [task, *(getattr(tally, name) for name in counts), *tally.causes.values(), results.caveats.get(task, "")]
        for task, tally in [*tasks.items(), (OVERALL, overall)]
    )
    write_atomically(folder / SUMMARY_CSV, _csv(["task", *counts, *(f"cause_{c}" for c in CAUSES), "caveat"], rows))
    write_atomically(folder / SCORES_CSV, _csv(Score.__struct_fields__, map(msgspec.structs.astuple, scores)))


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    writer = csv.writer(text := StringIO())
    writer.writerow([*header, "format"])
    writer.writerows([*map(_cell, row), FORMAT] for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run what starts like a formula.
        line = " ".join(value.split())
        return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line
    return round(value, 6) if isinstance(value, float) else value
