"""This package runs benchmarks: many episodes, on this machine or a Dask cluster, into a folder that can be resumed."""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.bench.benchmark import Progress as Progress
    from capgym.bench.benchmark import bench as bench
else:
    # These load on demand, so that a worker can be started while the simulator is still being imported.
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.bench.benchmark": ("Progress", "bench"),
        },
    )
