"""This module finds out what works on this machine by trying it: the renderer, the sandbox and each extra.

The sandbox confines the policy's code, which is the Python that an agent writes to drive the robot. An extra is an
optional set of dependencies.
"""

import subprocess
import sys
from dataclasses import dataclass

import capgym
from capgym.errors import CapgymError
from capgym.robots.sim import opengl
from capgym.robots.sim.renderers import RAYCAST, candidate_backends, choose_renderer
from capgym.runs import provenance


@dataclass(frozen=True)
class Extra:
    """This is an optional set of dependencies, with the module that shows it is installed, and what it is for."""

    name: str
    module: str
    purpose: str


# The primitive `register` is a function for policy code that aligns two point clouds. A critic is a model that predicts
# an episode's success. The bridge is a robot's network server, which can also simulate its arm in PyBullet.
EXTRAS = (
    Extra("open3d", "open3d", "the primitive register"),
    Extra("dask", "distributed", "bench --scheduler"),
    Extra("train", "trl", "capgym train, and checkpoints"),
    Extra("critic", "sklearn", "fitting a critic"),
    Extra("mcp", "mcp", "capgym mcp"),
    Extra("sam", "transformers", "--segmenter and --detector"),
    Extra("pybullet", "pybullet", "the bridge's second engine"),
    Extra("franka", "franky", "a Franka arm"),
    Extra("trossen", "trossen_arm", "a WidowX AI"),
    Extra("so101", "scservo_sdk", "an SO-101"),
    Extra("realsense", "pyrealsense2", "RealSense cameras"),
)
_SANDBOX_TEST = """
import socket
denied = 0
for attempt in (lambda: open("/etc/passwd"), socket.socket):
    try:
        attempt()
    except PermissionError:
        denied += 1
print(denied == 2, look().rgb.std() > 1)
"""
"""This policy code prints "True True" if it is denied a file and a socket, and the camera's picture is not blank.

`look` is one of the functions that the sandbox provides, and takes a picture with a camera.
"""
_CONFINEMENT_TEXTS = {
    "landlock+seccomp": "Landlock and seccomp",
    "seccomp": "seccomp with no Landlock, so policy code can import only what is preloaded",
}


@dataclass(frozen=True)
class DoctorFinding:
    """This is the result of one check. capgym cannot play episodes if one that is `required` does not work."""

    subject: str
    text: str
    works: bool = True
    required: bool = True


def check_machine() -> list[DoctorFinding]:
    """Run every check, and return one finding for each."""
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions().items())
    findings = [DoctorFinding("versions", versions), _check_renderer(), _check_sandbox()]
    return findings + [_check_extra(extra) for extra in EXTRAS]


def _check_renderer() -> DoctorFinding:
    """Say which renderer is used, and why not OpenGL if it is the slow ray caster."""
    renderer = choose_renderer("auto")
    if renderer != RAYCAST:
        return DoctorFinding("renderer", f"{renderer} (OpenGL)")
    causes = "; ".join(f"{backend}: {opengl.problem(backend)}" for backend in candidate_backends())
    if not causes:
        return DoctorFinding("renderer", "raycast, which is slower (MUJOCO_GL turns OpenGL off).")
    advice = "For OpenGL on Debian or Ubuntu, install libegl1 and libgl1-mesa-dri."
    return DoctorFinding("renderer", f"raycast, which is slower ({causes}). {advice}")


def _check_sandbox() -> DoctorFinding:
    """Run one piece of policy code in a real env, and see that it is confined."""
    try:
        # images=False only leaves the pictures out of the observations. The code can still take one with `look`.
        with capgym.make("capbench/lift", images=False, image_size=64) as env:
            env.reset(seed=0)
            observation, *_ = env.step(_SANDBOX_TEST)
            confinement = env.confinement
    except CapgymError as error:
        return DoctorFinding("sandbox", str(error), works=False)
    output = observation["text"]
    if output.split() != ["True", "True"]:
        return DoctorFinding("sandbox", f"a trial turn was not confined, or saw nothing: {output}", works=False)
    return DoctorFinding("sandbox", f"{_CONFINEMENT_TEXTS[confinement]}; a trial turn was denied a file and a socket")


def _check_extra(extra: Extra) -> DoctorFinding:
    """Import an extra's module in a process of its own, since it may be large, or may crash as it loads."""
    subject = f"extra {extra.name}"
    script = f"import {extra.module}; print(getattr({extra.module}, '__version__', 'installed'))"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if process.returncode == 0:
        version = process.stdout.split()[-1]
        return DoctorFinding(subject, f"{version}, for {extra.purpose}", required=False)
    error_lines = process.stderr.strip().splitlines()
    cause = error_lines[-1] if error_lines else "it crashed"
    is_missing = cause.startswith(f"ModuleNotFoundError: No module named '{extra.module}'")
    state = "missing" if is_missing else f"broken ({cause})"
    advice = f'{state}, for {extra.purpose}. In a clone: pip install ".[{extra.name}]"'
    return DoctorFinding(subject, advice, works=False, required=False)
