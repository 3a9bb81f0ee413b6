"""What a run leaves for people and programs to read: `report.html`, and its tables as JSON and CSV."""

from capgym.runs.report.pages import REPORT_FILE, write_comparison, write_pages
from capgym.runs.report.tables import SUMMARY_FILE, TABLE_FILES, write_tables
from capgym.runs.results import Results

OUTPUTS = (*TABLE_FILES, REPORT_FILE)

__all__ = ["OUTPUTS", "REPORT_FILE", "SUMMARY_FILE", "write_comparison", "write_report"]


def write_report(results: Results) -> None:
    """Into the run's folder."""
    write_tables(results)
    write_pages(results)
