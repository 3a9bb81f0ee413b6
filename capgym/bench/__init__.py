"""Benchmark runs: many episodes, on this machine's cores or on a Dask cluster, into a folder that can be resumed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capgym.bench.running import Progress, bench

__all__ = ["Progress", "bench"]


def __getattr__(name: str) -> object:
    """On demand, so that a worker and its sandbox can be started while the simulator is being imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from capgym.bench import running

    return getattr(running, name)
