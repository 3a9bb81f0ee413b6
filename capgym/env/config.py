"""This module defines the settings from which an env is made, so that they can be checked once and passed on whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from capgym.env.addons import Addons, Describer
from capgym.env.options import Options
from capgym.env.skills import SkillSource
from capgym.env.toolbox import PrimitiveSource
from capgym.primitives import Grounder, ObjectDetector, Segmenter
from capgym.source_files import as_list


@dataclass(frozen=True)
class EnvConfig:
    """This is everything about an env except its task or its robot.

    Attributes:
        options: The env's options, with any tier (a named preset of options) already applied.
        primitives: The user's own functions for the policy's code to call, or the files that define them.
        addons: The models and the library of skills that help the policy.
    """

    options: Options = field(default_factory=Options)
    primitives: tuple[PrimitiveSource, ...] = ()
    addons: Addons = field(default_factory=Addons)

    @classmethod
    def of(
        cls,
        *,
        tier: str | None = None,
        primitives: Iterable[PrimitiveSource] = (),
        grounder: Grounder | ObjectDetector | None = None,
        segmenter: Segmenter | None = None,
        describer: Describer | None = None,
        skills: SkillSource | None = None,
        **options: Any,
    ) -> "EnvConfig":
        """Check the keyword arguments that `capgym.make` documents, and gather them."""
        addons = Addons.of(grounder, segmenter, describer, skills)
        return cls(Options.of(tier, **options), tuple(as_list(primitives)), addons)
