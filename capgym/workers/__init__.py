"""This package plays episodes in worker processes, on this machine or on a Dask cluster.

Benchmark runs and RL both use it. The process that hands out the work simulates nothing.
"""
