"""What an env may be given besides its options: models that perceive, and a library of skills."""

from dataclasses import dataclass
from typing import Any, Protocol

from capgym.env.options import Options
from capgym.env.skills import Skills, SkillSource
from capgym.errors import InputError
from capgym.primitives.locators import Grounder
from capgym.primitives.session import Segmenter
from capgym.robots.pose import Array


class Describer(Protocol):
    """Something that says what differs between two pictures, such as a vision model."""

    def describe(self, before: Array, after: Array, instruction: str) -> str: ...

    def settings(self) -> dict[str, object]:
        """For the record."""


@dataclass(frozen=True)
class Addons:
    grounder: Grounder | None = None
    segmenter: Segmenter | None = None
    describer: Describer | None = None
    skills: Skills | None = None

    @classmethod
    def of(
        cls,
        grounder: Grounder | None,
        segmenter: Segmenter | None,
        describer: Describer | None,
        skills: SkillSource | None,
    ) -> "Addons":
        library = skills if skills is None or isinstance(skills, Skills) else Skills.read(skills)
        for name, aid, method in (
            ("grounder", grounder, "point"),
            ("segmenter", segmenter, "mask"),
            ("describer", describer, "describe"),
        ):
            if aid is not None and not (hasattr(aid, method) and hasattr(aid, "settings")):
                raise InputError(f"A {name} is an object with the methods {method} and settings; got {aid!r:.80}.")
        return cls(grounder, segmenter, describer, library)

    def check(self, options: Options) -> None:
        if self.grounder and (options.level != "high" or options.privileged):
            raise InputError("A grounder is for the high-level set on perception, as in the tiers S2, M1 and M2.")
        if self.segmenter and options.level != "low":
            raise InputError("A segmenter is for `segment`, which only the low-level set has.")
        if self.describer and not options.changes:
            raise InputError("A describer needs the option changes (--changes), as in the tiers M3 and M4.")
        if self.skills and self.skills.level not in (None, options.level):
            raise InputError(f"The skills of {self.skills.name} are for level={self.skills.level}, and not this one.")

    def settings(self) -> dict[str, dict[str, Any]]:
        return {name: aid.settings() for name, aid in vars(self).items() if aid}
