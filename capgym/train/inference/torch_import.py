"""This module imports torch and transformers for the rest of the package, which takes them from here.

They are optional dependencies, so a missing one becomes an error that names the extra to install. How torch's idle
threads wait is also set here, since torch reads that only when it is first imported.
"""

import os

from capgym.errors import MissingExtraError

# By default torch's idle threads spin, which would take the cores from the simulator's workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
try:
    import torch
    import transformers
except ImportError as missing:
    raise MissingExtraError("train", missing) from missing

__all__ = ["torch", "transformers"]
