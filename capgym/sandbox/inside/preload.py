"""The modules that policy code gets, imported once in the warm parent.

Without Landlock no file can be opened later, so whatever is not loaded here is not available there.
Modules that link to system libraries are here for every kernel, since those libraries stay unreadable.
"""

import importlib
import os
import sys
from contextlib import suppress

STANDARD = """
    __future__ abc array ast base64 binascii bisect cmath collections collections.abc colorsys contextlib copy
    csv ctypes dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq inspect io
    itertools json logging math numbers operator pprint pydoc queue random re socket statistics string struct
    textwrap time traceback types typing unicodedata warnings zlib
    encodings.ascii encodings.latin_1 encodings.unicode_escape encodings.utf_16
""".split()  # noqa: SIM905
PACKAGES = """
    numpy numpy.fft numpy.linalg numpy.ma numpy.polynomial numpy.random numpy.rec numpy.typing
    scipy.spatial scipy.spatial.distance scipy.spatial.transform cv2
""".split()  # noqa: SIM905


def preload() -> None:
    for name in STANDARD:
        # A Python built without some library lacks its module.
        with suppress(ImportError):
            importlib.import_module(name)
    for name in PACKAGES:
        importlib.import_module(name)
    sys.modules["cv2"].setNumThreads(0)
    sys.modules["numpy"].set_printoptions(precision=4, suppress=True, linewidth=120, legacy="1.25")


def forget_installation() -> None:
    """Leave only the standard library on the path. Loaded packages find their own submodules."""
    library = os.path.dirname(os.__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry in (library, os.path.join(library, "lib-dynload"))]  # noqa: PTH118
    # The folder itself may not be listed once confined, so the import system must list it now.
    for entry in sys.path:
        importlib.machinery.PathFinder.find_spec("_", [entry])
