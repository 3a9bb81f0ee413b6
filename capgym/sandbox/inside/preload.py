"""This module imports what policy code may use, once, in the parent from which every sandbox process is forked.

Policy code is the Python that a language model writes to control the robot. Where the kernel has no Landlock (Linux's
means of limiting which files a process may open), a sandbox process can open no file at all, so it has only the modules
that are loaded here. With Landlock it can import the rest of the standard library too, except for modules that link to
system libraries, since those libraries stay unreadable. So such modules are loaded here for every kernel.
"""

import importlib
import os
import sys
import warnings
from contextlib import suppress

STANDARD_MODULES = """
    __future__ abc array ast base64 binascii bisect cmath collections collections.abc colorsys contextlib copy
    csv ctypes dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq inspect io
    itertools json logging math numbers operator pprint pydoc queue random re socket statistics string struct
    textwrap time traceback types typing unicodedata warnings zlib
    encodings.ascii encodings.latin_1 encodings.unicode_escape encodings.utf_16
""".split()  # noqa: SIM905
THIRD_PARTY_MODULES = """
    numpy numpy.fft numpy.linalg numpy.ma numpy.polynomial numpy.random numpy.rec numpy.typing
    scipy.spatial scipy.spatial.distance scipy.spatial.transform cv2
""".split()  # noqa: SIM905


def preload_modules() -> None:
    """Import the modules, and give them the settings that policy code runs with."""
    for name in STANDARD_MODULES:
        # A Python that was built without some library lacks its module.
        with suppress(ImportError):
            importlib.import_module(name)
    for name in THIRD_PARTY_MODULES:
        importlib.import_module(name)
    # A confined process cannot start threads.
    sys.modules["cv2"].setNumThreads(0)
    # A language model reads what is printed, so numbers are kept short: 0.5, and not np.float64(0.5).
    sys.modules["numpy"].set_printoptions(precision=4, suppress=True, linewidth=120, legacy="1.25")
    warnings.formatwarning = _format_warning


def _format_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    """Return a warning without its file, whose path is the host's and would differ from one machine to the next."""
    return f"{category.__name__}: {message}\n"


def restrict_import_path() -> None:
    """Leave only the standard library on `sys.path`. Packages that are loaded still find their own submodules.

    Call this in the parent, after its last import of any other package and before it forks.
    """
    library_folder = os.path.dirname(os.__file__)  # noqa: PTH120
    extensions_folder = os.path.join(library_folder, "lib-dynload")  # noqa: PTH118
    sys.path[:] = [folder for folder in sys.path if folder in (library_folder, extensions_folder)]
    # An import needs the folder's listing, but Landlock will allow only its entries and not the folder itself. Looking
    # for any name makes the import system cache that listing now.
    for folder in sys.path:
        importlib.machinery.PathFinder.find_spec("_", [folder])
