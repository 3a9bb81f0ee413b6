"""Benchmark runs: many episodes, on this machine's cores or on a Dask cluster, into a folder that can be resumed."""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.bench.benchmark import Progress as Progress
    from capgym.bench.benchmark import bench as bench
else:
    # On demand, so that a worker and its sandbox can be started while the simulator is being imported.
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.bench.benchmark": ("Progress", "bench"),
        },
    )
