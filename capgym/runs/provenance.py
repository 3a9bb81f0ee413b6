"""What an episode depends on besides its task, seed, options and code."""

import hashlib
import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import cv2

import capgym
from capgym.runs.episode import SourceFile


@cache
def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("mujoco", "numpy", "scipy", "gymnasium")}
    return {
        "capgym": capgym.__version__,
        "python": platform.python_version(),
        **packages,
        "opencv": cv2.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu(),
    }


def fingerprint(path: Path) -> SourceFile:
    with path.open("rb") as file:
        return SourceFile(str(path), hashlib.file_digest(file, "sha256").hexdigest())


def _cpu() -> str:
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if "model name" in facts:
            return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
    return platform.processor() or platform.machine()
