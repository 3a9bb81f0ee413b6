"""Reading a task's official starts. Their files are pickles, and are read with no way to run code."""

import pickle
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from capgym.errors import TaskError
from capgym.robots.pose import Array

MAX_BYTES = 16 << 20
SUFFIXES = (".pruned_init", ".pruned_init.npz")


class _Inert:
    """Stands in for a numpy array or dtype, and only keeps what the pickle says of it."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("_codecs", "encode"):
            # New ones each time, since a pickle can set attributes on what it is given.
            return lambda text, encoding: str.encode(text, "latin1")
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return type("Inert", (_Inert,), {})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and may hold only numbers")


def read_starts(path: Path) -> Array:
    """One row a start: the time, the positions and the velocities."""
    try:
        with zipfile.ZipFile(path) as archive:
            entry = next(each for each in archive.infolist() if each.filename.endswith(("data.pkl", ".npy")))
            if entry.file_size > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB")
            content = BytesIO(archive.read(entry))
        if entry.filename.endswith(".npy"):
            starts = np.asarray(np.load(content, allow_pickle=False), np.float64)
        else:
            loaded = _Unpickler(content).load()
            # A pickle can name one array many times.
            if isinstance(loaded, list) and sum(len(each.state[-1]) for each in loaded) > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB")
            starts = np.array([*map(_array, loaded)]) if isinstance(loaded, list) else _array(loaded)
        if starts.ndim != 2 or not starts.size or not np.isfinite(starts).all():
            raise ValueError("it holds no starts")
    except OSError as error:
        raise TaskError(f"Cannot read the starts {path}: {error.strerror}.") from error
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        raise TaskError(f"The starts {path} are damaged: {str(error) or 'it holds no starts'}.") from error
    return starts


def _array(inert: _Inert) -> Array:
    _, shape, kind, by_column, content = inert.state
    if kind.arguments[0] not in ("f4", "f8") or by_column:
        raise ValueError("its numbers are not rows of floats")
    return (
        np.frombuffer(content, f"{'>' if kind.state[1] == '>' else '<'}{kind.arguments[0]}")
        .reshape(shape)
        .astype(np.float64)
    )
