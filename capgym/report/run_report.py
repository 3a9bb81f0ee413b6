"""This module writes all that a run leaves for people and programs to read: its pages, and its tables."""

from capgym.records.results import Results
from capgym.report.pages import REPORT_FILE, write_pages
from capgym.report.tables import TABLE_FILES, write_tables

REPORT_FILES = (*TABLE_FILES, REPORT_FILE)
"""These are the files that a report puts at the top of a run's folder."""


def write_report(results: Results) -> None:
    """Write `report.html`, a page for each episode, and the JSON and CSV tables into the run's folder."""
    write_tables(results)
    write_pages(results)
