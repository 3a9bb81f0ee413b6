"""This module defines an env's add-ons: the models that perceive for the policy, and a library of skills.

The policy is whatever writes the code that drives the robot, usually a language model. Its code calls primitives, which
are the functions that see and move. They come in sets, of which the option `level` chooses one. A tier, such as
M2, is a named preset of options. An episode's record is what is stored of it.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from capgym.env.options import Options
from capgym.env.skills import Skills, SkillSource
from capgym.errors import InputError
from capgym.primitives import Grounder, ObjectDetector, Segmenter
from capgym.robots.pose import Array


class Describer(Protocol):
    """This is anything that can say what differs between two pictures, such as a vision model."""

    def describe(self, before: Array, after: Array, instruction: str) -> str:
        """Say in words what has changed from one RGB picture to the next, given the task's instruction."""

    def settings(self) -> dict[str, object]:
        """Return the settings that the episode's record is to keep. They must hold no secret."""


@dataclass(frozen=True)
class Addons:
    """These are the optional helpers of a policy. Records, and the envs' constructors, call them `aids`.

    Attributes:
        grounder: A model that finds an object from its description, for `locate` and the high-level primitives.
        segmenter: A model that outlines what is pointed at, for `segment` and for finding objects.
        describer: A model that says what each piece of the policy's code has changed, for the option `changes`.
        skills: A library of Python functions that the policy's code may call.
    """

    grounder: Grounder | ObjectDetector | None = None
    segmenter: Segmenter | None = None
    describer: Describer | None = None
    skills: Skills | None = None

    @classmethod
    def of(
        cls,
        grounder: Grounder | ObjectDetector | None,
        segmenter: Segmenter | None,
        describer: Describer | None,
        skills: SkillSource | None,
    ) -> "Addons":
        """Check what a user has given, and read the skills if they are given as a path."""
        if skills is not None and not isinstance(skills, Skills):
            skills = Skills.read(skills)
        if not isinstance(grounder, ObjectDetector):
            _check_methods("grounder", grounder, "point")
        _check_methods("segmenter", segmenter, "mask")
        _check_methods("describer", describer, "describe")
        return cls(grounder, segmenter, describer, skills)

    def check(self, options: Options) -> None:
        """Raise an InputError if an add-on would go unused under these options."""
        reads_true_state = options.level == "high" and options.privileged
        if (self.grounder or self.segmenter) and (options.level == "brief" or reads_true_state):
            role = "grounder" if self.grounder else "segmenter"
            raise InputError(f"A {role} is for the low-level set, or for the high-level set on perception.")
        if self.describer and not options.changes:
            raise InputError("A describer needs the option changes (--changes), as in the tiers M3 and M4.")
        if self.skills and self.skills.level not in (None, options.level):
            raise InputError(f"The skills of {self.skills.name} are for level={self.skills.level}, and not this one.")

    def by_role(self) -> dict[str, Any]:
        """Return each add-on, or None, under the name of the argument of `capgym.make` that takes it."""
        return {
            "grounder": self.grounder,
            "segmenter": self.segmenter,
            "describer": self.describer,
            "skills": self.skills,
        }

    def settings(self) -> dict[str, dict[str, Any]]:
        """Return the settings of each add-on that is present, for the record."""
        return {role: addon.settings() for role, addon in self.by_role().items() if addon}


def _check_methods(role: str, addon: object, method: str) -> None:
    """Raise an InputError if an add-on is given that lacks its role's method, or `settings`."""
    if addon is not None and not (hasattr(addon, method) and hasattr(addon, "settings")):
        raise InputError(f"A {role} is an object with the methods {method} and settings; got {addon!r:.80}.")
