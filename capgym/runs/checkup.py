"""What works on this machine, found out by trying it."""

import subprocess
import sys
from dataclasses import dataclass

import capgym
from capgym.errors import CapgymError
from capgym.robots.sim import opengl
from capgym.robots.sim.rendering import RAYCAST, candidate_backends, choose_renderer
from capgym.runs import provenance

EXTRAS = {
    "open3d": ("open3d", "the primitive register"),
    "dask": ("distributed", "bench --scheduler"),
    "train": ("trl", "capgym train, and checkpoints"),
    "critic": ("sklearn", "fitting a critic"),
    "mcp": ("mcp", "capgym mcp"),
    "sam": ("transformers", "--segmenter"),
    "pybullet": ("pybullet", "the bridge's second engine"),
    "franka": ("franky", "a Franka arm"),
    "trossen": ("trossen_arm", "a WidowX AI"),
    "so101": ("scservo_sdk", "an SO-101"),
    "realsense": ("pyrealsense2", "RealSense cameras"),
}
"""Each one's module, and what it is for."""
_PROBE = """
import socket
denied = 0
for attempt in (lambda: open("/etc/passwd"), socket.socket):
    try:
        attempt()
    except PermissionError:
        denied += 1
print(denied == 2, look().rgb.std() > 1)
"""
_CONFINEMENTS = {
    "landlock+seccomp": "Landlock and seccomp",
    "seccomp": "seccomp with no Landlock, so policy code can import only what is preloaded",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    works: bool = True
    required: bool = True


def check_up() -> list[Finding]:
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions().items())
    return [
        Finding("versions", versions),
        _renderer(),
        _sandbox(),
        *(_extra(name, *details) for name, details in EXTRAS.items()),
    ]


def _renderer() -> Finding:
    if (renderer := choose_renderer("auto")) != RAYCAST:
        return Finding("renderer", f"{renderer} (OpenGL)")
    causes = "; ".join(f"{backend}: {opengl.problem(backend)}" for backend in candidate_backends())
    advice = "For OpenGL on Debian or Ubuntu, install libegl1 and libgl1-mesa-dri." if causes else ""
    return Finding("renderer", f"raycast, which is slower ({causes or 'MUJOCO_GL turns OpenGL off'}). {advice}".strip())


def _sandbox() -> Finding:
    try:
        with capgym.make("capbench/lift", images=False, image_size=64) as env:
            env.reset(seed=0)
            text = env.step(_PROBE)[0]["text"]
            if text.split() != ["True", "True"]:
                return Finding("sandbox", f"a trial turn was not confined, or saw nothing: {text}", works=False)
            return Finding("sandbox", f"{_CONFINEMENTS[env.confinement]}; a trial turn was denied a file and a socket")
    except CapgymError as error:
        return Finding("sandbox", str(error), works=False)


def _extra(name: str, module: str, use: str) -> Finding:
    # In a process of its own: it is large, and being installed does not mean that it loads.
    trial = subprocess.run(
        [sys.executable, "-c", f"import {module}; print(getattr({module}, '__version__', 'installed'))"],
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        cause = (trial.stderr.strip().splitlines() or ["it crashed"])[-1]
        state = (
            "missing" if cause.startswith(f"ModuleNotFoundError: No module named '{module}'") else f"broken ({cause})"
        )
        advice = f'{state}, for {use}. In a clone: pip install ".[{name}]"'
        return Finding(f"extra {name}", advice, works=False, required=False)
    return Finding(f"extra {name}", f"{trial.stdout.split()[-1]}, for {use}", required=False)
