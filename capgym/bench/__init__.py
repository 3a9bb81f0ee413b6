"""Benchmark runs: many episodes, on this machine's cores or on a Dask cluster, into a folder that can be resumed."""

from capgym.bench.running import Progress, bench

__all__ = ["Progress", "bench"]
