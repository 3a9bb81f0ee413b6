"""This module reads a LIBERO task's official starts, the simulator states from which its episodes begin.

The authors saved them with `torch.save`, which makes a zip file round a pickle of numpy arrays. Loading a pickle can
run code, so the unpickler here calls nothing of numpy's: it builds inert stand-ins, and the numbers are then taken from
their raw bytes. Some copies of the files are `.npz` archives instead.
"""

import pickle
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from capgym.errors import TaskError
from capgym.robots.pose import Array

MAX_START_BYTES = 16 << 20
"""A start file may hold this much when it is unpacked, so that a small file cannot fill the memory."""
START_FILE_SUFFIXES = (".pruned_init", ".pruned_init.npz")


class _NumpyStandIn:
    """This stands in for a numpy array or dtype, and only keeps what the pickle says of it.

    Attributes:
        arguments: What the pickle passed to the constructor. For a dtype, the first is its code, such as "f8".
        state: What the pickle passed to `__setstate__`. For an array, the last item is its raw bytes.
    """

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    """This unpickler refuses everything but the few names that a pickled numpy array uses."""

    def find_class(self, module: str, name: str) -> object:
        """Return a harmless substitute. It is a new object each time, since a pickle can set attributes on it."""
        if (module, name) == ("_codecs", "encode"):
            # Protocol 2 stores bytes as Latin-1 text, with this call to convert them back.
            return lambda text, encoding: str.encode(text, "latin1")
        package = module.partition(".")[0]
        if package == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return type("Inert", (_NumpyStandIn,), {})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and may hold only numbers")


def read_starts(path: Path) -> Array:
    """Return an array with one row for each start. A row holds the time, then MuJoCo's `qpos`, then its `qvel`."""
    try:
        starts = _read_array(path)
        if starts.ndim != 2 or not starts.size or not np.isfinite(starts).all():
            raise ValueError("it holds no starts")
    except OSError as error:
        raise TaskError(f"Cannot read the starts {path}: {error.strerror}.") from error
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        raise TaskError(f"The starts {path} are damaged: {str(error) or 'it holds no starts'}.") from error
    return starts


def _read_array(path: Path) -> Array:
    """Read the numbers in a start file of either format."""
    with zipfile.ZipFile(path) as archive:
        entry = next(entry for entry in archive.infolist() if entry.filename.endswith(("data.pkl", ".npy")))
        _check_size(entry.file_size)
        content = BytesIO(archive.read(entry))
    if entry.filename.endswith(".npy"):
        return np.asarray(np.load(content, allow_pickle=False), np.float64)
    unpickled = _ArrayUnpickler(content).load()
    if not isinstance(unpickled, list):
        return _to_array(unpickled)
    # A pickle can refer to one array many times, so the rows may be far larger than the file.
    _check_size(sum(len(row.state[-1]) for row in unpickled))
    return np.array([_to_array(row) for row in unpickled])


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_START_BYTES:
        raise ValueError(f"it holds over {MAX_START_BYTES >> 20} MiB")


def _to_array(stand_in: _NumpyStandIn) -> Array:
    """Build the array of floats that a stand-in describes."""
    _, shape, dtype, is_column_major, content = stand_in.state
    type_code = dtype.arguments[0]
    if type_code not in ("f4", "f8") or is_column_major:
        raise ValueError("its numbers are not rows of floats")
    byte_order = ">" if dtype.state[1] == ">" else "<"
    values = np.frombuffer(content, f"{byte_order}{type_code}")
    return values.reshape(shape).astype(np.float64)
