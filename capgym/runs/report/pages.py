"""The report's pages. They open from disk, and ask for nothing over the network.

The main page holds one short row an episode, and each episode has a page of its own, so that a run of any size
loads at once.
"""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capgym.errors import InputError
from capgym.runs.comparison import Comparison
from capgym.runs.credit import CREDIT_FILE, Credit, read_credit
from capgym.runs.episode import CAUSES, EPISODE_FILE, VIDEO_FILE, episode_folder, safe_name
from capgym.runs.results import Results, Score
from capgym.stored import write_atomically

if TYPE_CHECKING:
    import jinja2

REPORT_FILE = "report.html"
EPISODE_PAGE = "episode.html"
MAX_BARS = 25
_HERE = Path(__file__).parent


def write_pages(results: Results) -> None:
    scores, filmed = results.scores, []
    for score in scores:
        folder = episode_folder(results.folder, score.task, score.seed)
        filmed.append(video := (folder / VIDEO_FILE).exists())
        sources = filter(Path.exists, [folder / VIDEO_FILE, folder / CREDIT_FILE])
        if _is_stale(folder / EPISODE_PAGE, [folder / EPISODE_FILE, *sources]):
            # Another process may be replacing a record that ended in an error.
            with suppress(InputError):
                episode = results.episode(score.task, score.seed)
                _write(
                    folder / EPISODE_PAGE,
                    "episode",
                    episode=episode,
                    video=video,
                    credit=_credit(folder),
                    results=results,
                )
    tasks, script = list(results.tasks), (_HERE / "episodes.js").read_text()
    only = scores[0] if len(scores) == 1 else None
    _write(
        results.folder / REPORT_FILE,
        "run",
        results=results,
        only=only and (results.episode(only.task, only.seed), episode_folder(Path(), only.task, only.seed), filmed[0]),
        credit=only and _credit(episode_folder(results.folder, only.task, only.seed)),
        by_turns=_success_by_turns(scores),
        progress=_histogram([score.progress for score in scores if score.outcome == "failure"]),
        data={
            "tasks": [[task, safe_name(task)] for task in tasks],
            "rows": [_row(tasks.index(score.task), score, video) for score, video in zip(scores, filmed, strict=True)],
        },
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write_comparison(path: str | os.PathLike[str], runs: Sequence[Results], comparisons: Sequence[Comparison]) -> None:
    """Each run after the first, against the first."""
    _write(Path(path).expanduser(), "comparison", runs=runs, comparisons=comparisons)


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def _credit(folder: Path) -> Credit | None:
    with suppress(InputError):
        return read_credit(folder)
    return None


def _row(task: int, score: Score, video: bool) -> list[object]:
    # The seed is text, since a script's numbers cannot hold every seed.
    numbers = (
        round(score.progress, 2),
        score.turns,
        score.input_tokens + score.output_tokens,
        round(score.sim_seconds, 1),
    )
    return [
        task,
        str(score.seed),
        score.outcome,
        (score.cause or "").replace("_", " "),
        *numbers,
        score.detail[:160],
        int(video),
    ]


def _success_by_turns(scores: Sequence[Score]) -> list[tuple[int, float]]:
    """For each number of turns, the share of judged episodes that succeeded within it."""
    judged = [score for score in scores if score.is_judged]
    wins, most = Counter(s.turns for s in judged if s.outcome == "success"), max((s.turns for s in judged), default=0)
    step = -(-most // MAX_BARS) or 1
    return [
        (n, sum(count for turns, count in wins.items() if turns <= n) / len(judged))
        for n in range(step, most + step, step)
    ]


def _histogram(shares: Sequence[float]) -> list[int]:
    tenths = Counter(min(int(share * 10), 9) for share in shares)
    return [tenths[tenth] for tenth in range(10)]


def _is_stale(page: Path, sources: Sequence[Path]) -> bool:
    try:
        return page.stat().st_mtime_ns <= max(source.stat().st_mtime_ns for source in sources)
    except OSError:
        return True


def _write(path: Path, template: str, **values: Any) -> None:
    write_atomically(path, _templates().get_template(f"{template}.html.j2").render(values).encode(errors="replace"))


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    templates.filters["percent"] = percent
    templates.globals.update(CAUSES=CAUSES, VIDEO_FILE=VIDEO_FILE)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates
