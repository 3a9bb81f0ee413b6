"""This package defines what a run stores, and the results and statistics that follow from it.

It is plain data, and loads no simulator. Users reach its public names through `capgym.runs`.
"""
