"""The Gymnasium env: code goes in, and text and pictures come out."""

from capgym.env.code_env import CodeEnv
from capgym.env.options import Options

__all__ = ["CodeEnv", "Options"]
