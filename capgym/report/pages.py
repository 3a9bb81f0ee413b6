"""This module writes a report's HTML pages, which open from disk and ask for nothing over the network.

The main page holds one short row for each episode, and each episode has a page of its own. So the main page of a large
run stays quick to load.
"""

import base64
import hashlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capgym.errors import InputError
from capgym.records.comparison import Comparison
from capgym.records.credit import CREDIT_FILE, Credit, read_credit
from capgym.records.episode import CAUSES
from capgym.records.layout import EPISODE_FILE, VIDEO_FILE, episode_folder, safe_name
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.report import notes, setup_text
from capgym.stored import write_atomically

if TYPE_CHECKING:
    import jinja2

REPORT_FILE = "report.html"
EPISODE_PAGE = "episode.html"
TEMPLATES_FOLDER = Path(__file__).parent / "templates"
MAX_BARS = 25
"""The chart of success by turns has at most this many bars."""
MAX_ROW_DETAIL = 160
"""The main page shows this many characters of an episode's `detail`, the text that describes its failure or error."""


def write_pages(results: Results) -> None:
    """Write the main page, and the page of each episode that has none or has changed since it was written."""
    for score in results.scores:
        _write_episode_page(results, score)
    _write_main_page(results)


def write_comparison(path: str | os.PathLike[str], runs: Sequence[Results], comparisons: Sequence[Comparison]) -> None:
    """Write a page that sets each later run against the first. `comparisons[i]` is for `runs[i + 1]`."""
    _write_page(Path(path).expanduser(), "comparison", runs=runs, comparisons=comparisons)


def percent(share: float | None) -> str:
    """Return a share as a percentage. It is never rounded to 0% or 100%, which stand for exactly none and all."""
    if share is None:
        return "-"
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{min(max(share, 0.001), 0.999):.1%}"


def _write_episode_page(results: Results, score: Score) -> None:
    """Write the transcript of one episode into its folder, unless the page there is up to date."""
    folder = episode_folder(results.folder, score.task, score.seed)
    if not _is_page_stale(folder):
        return
    try:
        episode = results.episode(score.task, score.seed)
    except InputError:
        # Another process may be replacing a record that ended in an error.
        return
    has_video = (folder / VIDEO_FILE).exists()
    _write_page(
        folder / EPISODE_PAGE, "episode", results=results, episode=episode, video=has_video, credit=_credit(folder)
    )


def _write_main_page(results: Results) -> None:
    """Write `report.html`. For a run of one episode it holds that episode's transcript too."""
    scores = results.scores
    tasks = list(dict.fromkeys(score.task for score in scores))
    rows = [_row(results, score, tasks.index(score.task)) for score in scores]
    script = (TEMPLATES_FOLDER / "episodes.js").read_text()
    # The page's content security policy allows only the script with this digest to run.
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    _write_page(
        results.folder / REPORT_FILE,
        "run",
        results=results,
        only=_transcript_arguments(results, scores[0]) if len(scores) == 1 else None,
        by_turns=_success_by_turns(scores),
        progress=_histogram([score.progress for score in scores if score.outcome == "failure"]),
        data={"tasks": [[task, safe_name(task)] for task in tasks], "rows": rows},
        script=script,
        script_digest=script_digest,
    )


def _transcript_arguments(results: Results, score: Score) -> dict[str, object]:
    """Return what the template's macro `transcript` takes, to show an episode on the main page."""
    relative_folder = episode_folder(Path(), score.task, score.seed)
    folder = results.folder / relative_folder
    return {
        "episode": results.episode(score.task, score.seed),
        "folder": relative_folder.as_posix(),
        "video": (folder / VIDEO_FILE).exists(),
        "credit": _credit(folder),
    }


def _credit(folder: Path) -> Credit | None:
    """Return the chances of success that a critic, a learned predictor, gave the episode at each turn, if one has.

    A damaged file only costs the page its chart.
    """
    try:
        return read_credit(folder)
    except InputError:
        return None


def _row(results: Results, score: Score, task_index: int) -> list[object]:
    """Return one episode's row in the main page's table, in the order that `episodes.js` reads."""
    has_video = (episode_folder(results.folder, score.task, score.seed) / VIDEO_FILE).exists()
    return [
        task_index,
        # JavaScript's numbers cannot hold every seed, so it goes as text.
        str(score.seed),
        score.outcome,
        (score.cause or "").replace("_", " "),
        round(score.progress, 2),
        score.turns,
        score.input_tokens + score.output_tokens,
        round(score.sim_seconds, 1),
        score.detail[:MAX_ROW_DETAIL],
        int(has_video),
    ]


def _success_by_turns(scores: Sequence[Score]) -> list[tuple[int, float]]:
    """Return rising numbers of turns, each with the share of judged episodes that succeeded within so many.

    A turn is one piece of the agent's code. An episode is judged if it is a success or a failure.
    """
    judged = [score for score in scores if score.is_judged]
    successes_by_turns = Counter(score.turns for score in judged if score.outcome == "success")
    most_turns = max((score.turns for score in judged), default=0)
    step = max(math.ceil(most_turns / MAX_BARS), 1)
    bars = []
    for limit in range(step, most_turns + step, step):
        successes = sum(count for turns, count in successes_by_turns.items() if turns <= limit)
        bars.append((limit, successes / len(judged)))
    return bars


def _histogram(shares: Sequence[float]) -> list[int]:
    """Count how many of the shares fall into each tenth of the range from 0 to 1."""
    tenths = Counter(min(int(share * 10), 9) for share in shares)
    return [tenths[tenth] for tenth in range(10)]


def _is_page_stale(folder: Path) -> bool:
    """Return whether an episode's page is missing, or is older than its record, its video or its credit."""
    sources = [folder / EPISODE_FILE]
    sources += [folder / name for name in (VIDEO_FILE, CREDIT_FILE) if (folder / name).exists()]
    try:
        newest_source = max(source.stat().st_mtime_ns for source in sources)
        return (folder / EPISODE_PAGE).stat().st_mtime_ns <= newest_source
    except OSError:
        return True


def _write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in one of the templates, and write the page."""
    html = _templates().get_template(f"{template}.html.j2").render(values)
    write_atomically(path, html.encode(errors="replace"))


@cache
def _templates() -> "jinja2.Environment":
    """Load the templates. They escape every value, so text from a user or a model stays text."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    templates.filters["percent"] = percent
    templates.globals.update(CAUSES=CAUSES, VIDEO_FILE=VIDEO_FILE, notes=notes, setup_text=setup_text)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates
