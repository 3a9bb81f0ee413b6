"""A run's `report.html`, which opens from disk and runs no script."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from capgym.runs.episode import Episode, write_atomically
from capgym.runs.summary import summarize
from capgym.runs.video import VIDEO_FILE

REPORT_FILE = "report.html"


def write_report(folder: Path, episodes: Mapping[Path, Episode]) -> None:
    """`episodes` are keyed by their own folders, which lie under `folder`."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    shown = [
        (episode, path.relative_to(folder).as_posix(), VIDEO_FILE if (path / VIDEO_FILE).exists() else None)
        for path, episode in episodes.items()
    ]
    page = templates.get_template("report.html.j2").render(summary=summarize(list(episodes.values())), episodes=shown)
    write_atomically(folder / REPORT_FILE, page.encode(errors="replace"))
