"""This package gathers a library of skills from successful episodes.

A policy is the model that writes the robot's code. A skill is a Python function that a policy wrote in one episode, and
that still works on other scenes. Later runs can be given the library, so that their policy can call those functions.
"""

from capgym.skills.library_builder import gather_skills
from capgym.skills.validation import Verdict

__all__ = ["Verdict", "gather_skills"]
