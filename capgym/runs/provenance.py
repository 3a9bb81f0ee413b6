"""What an episode depends on besides its task, seed, options and code."""

import hashlib
import platform
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import cv2

import capgym
from capgym.runs.episode import SourceFile

SOURCE = "capgym's source"
"""Among the versions, a digest that tells apart two states of capgym which have one version number."""
_PACKAGE = Path(capgym.__file__).resolve().parent
_OUTER_FOLDERS = ("robots", "primitives", "tasks", "hardware")
"""In a checkout these lie beside the package, and in an installation inside it."""


@cache
def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("mujoco", "numpy", "scipy", "gymnasium")}
    return {
        "capgym": capgym.__version__,
        SOURCE: _source_digest(),
        "python": platform.python_version(),
        **packages,
        "opencv": cv2.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu(),
    }


def fingerprint(path: Path) -> SourceFile:
    with path.open("rb") as file:
        return SourceFile(str(path), hashlib.file_digest(file, "sha256").hexdigest())


def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to capgym, and not to the user's own work."""
    is_packaged = any(word in file for word in ("/site-packages/", "/dist-packages/", ".dist-info/", ".egg-info/"))
    return is_packaged or file.startswith(("<frozen ", *_installed_folders()))


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), Path(capgym.__file__).parent, *_source_folders().values()]
    return tuple(f"{folder}/" for folder in folders)


def _source_folders() -> dict[str, Path]:
    """The folders of capgym's modules, by their place within the package."""
    if (_PACKAGE / _OUTER_FOLDERS[0]).is_dir():
        return {"": _PACKAGE}
    return {"": _PACKAGE} | {name: _PACKAGE.parent / name for name in _OUTER_FOLDERS}


def _source_digest() -> str:
    """The same for a checkout and for a wheel that was made from it."""
    modules = {
        Path(place, file.relative_to(folder)).as_posix(): file
        for place, folder in _source_folders().items()
        for pattern in ("[!.]*.py", "[!.]*.jinja")
        for file in folder.rglob(pattern)
    }
    digest = hashlib.sha256()
    for name in sorted(modules):
        digest.update(name.encode() + b"\0" + modules[name].read_bytes())
    return digest.hexdigest()[:16]


def _cpu() -> str:
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if "model name" in facts:
            return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
    return platform.processor() or platform.machine()
