"""Gathering a library of skills from successful episodes."""

from capgym.skills.library import Verdict, gather_skills

__all__ = ["Verdict", "gather_skills"]
