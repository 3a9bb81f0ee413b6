"""This package holds the Gymnasium env, in which an action is Python code and an observation is text and pictures."""

from capgym.errors import InputError

try:
    import mujoco  # noqa: F401
except RuntimeError as error:
    raise InputError(
        f"MuJoCo cannot be loaded: {error}. Unset MUJOCO_GL, or set it to egl, osmesa or disable."
    ) from error

from capgym.env.addons import Describer
from capgym.env.bridge_env import BridgeEnv
from capgym.env.code_env import CodeEnv
from capgym.env.options import Options
from capgym.env.skills import Skills

__all__ = ["BridgeEnv", "CodeEnv", "Describer", "Options", "Skills"]
