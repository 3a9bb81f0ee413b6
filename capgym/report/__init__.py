"""This package turns a run's records into pages, tables, videos and notes for people to read."""
