"""This module defines the flags that say in which env an episode is played.

The policy is the agent, which writes a piece of Python in each turn, and primitives are the functions that this code
may call. A tier is a named preset of the env's options: S1 to S4 allow one turn, and M1 to M4 several.
"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capgym.cli.flags import MODEL_FORM, ArmOption, Unconfined, further_model, setting
from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.agents import Model

_OPTION_FLAGS = ("arm", "level", "turns", "images", "trace", "marks", "changes", "depth_noise", "calibration_error")
"""Each of these flags sets the env option of the same name."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvFlags:
    """These are the env's flags. One that is None was not given, so that a tier's preset or the default applies."""

    tier: Annotated[str | None, Option(help="Start from this preset of the env's options, from S1 to M4.")] = None
    arm: ArmOption = None
    level: Annotated[str | None, Option(help="Give the policy this set of primitives: low, high or brief.")] = None
    turns: Annotated[int | None, Option(help="End the episode after this many turns.")] = None
    images: Annotated[bool | None, Option("--images/--no-images", help="Give the agent the cameras' pictures.")] = None
    trace: Annotated[
        bool | None, Option("--trace/--no-trace", help="List the calls that ran in each turn, with their outcomes.")
    ] = None
    marks: Annotated[
        bool | None, Option("--marks/--no-marks", help="Draw pixel axes on the pictures, and number the objects.")
    ] = None
    changes: Annotated[bool | None, Option("--changes/--no-changes", help="Say what moved in each turn.")] = None
    describer: Annotated[
        str | None, Option(metavar=MODEL_FORM, help="Let this vision model say what moved in each turn.")
    ] = None
    grounder: Annotated[
        str | None, Option(metavar=MODEL_FORM, help="Let this vision model point at what words describe.")
    ] = None
    grounder_pixels: Annotated[
        str, Option(help="Read the grounder's pixels in this convention: uv1000 (Qwen), vu1000 (Gemini), uv or vu.")
    ] = "uv1000"
    segmenter: Annotated[
        str | None, Option(help="Let this SAM 2.1 model outline objects, such as facebook/sam2.1-hiera-tiny.")
    ] = None
    detector: Annotated[
        str | None,
        Option(help="Let this OWLv2 model find things by name, such as google/owlv2-base-patch16-ensemble."),
    ] = None
    skills: Annotated[Path | None, Option(help="Give the policy the functions in this Python file.")] = None
    depth_noise: Annotated[
        float | None, Option(help="Add noise and holes to the depth. At 1 they are a real depth camera's.")
    ] = None
    calibration_error: Annotated[
        float | None, Option(help="Give the cameras wrong poses. At 1 a fixed one is off by 10 mm and 2 degrees.")
    ] = None
    primitives: Annotated[
        list[Path] | None, Option(help="Add the primitives in this Python file. The flag may be repeated.")
    ] = None
    unconfined: Unconfined = False
    settings: Annotated[
        list[str] | None, Option("--set", help="Set any env option, as NAME=VALUE. The flag may be repeated.")
    ] = None

    def env_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that these flags stand for, as `capgym.make` and `bench` take them."""
        arguments = self._given("tier", "primitives", "skills") | self._options()
        if self.grounder is not None:
            from capgym.agents import ModelGrounder

            model = further_model(self.grounder, self._main_model())
            arguments["grounder"] = ModelGrounder(model, self.grounder_pixels)
        if self.detector is not None:
            from capgym.primitives import ObjectDetector

            if self.grounder is not None:
                raise InputError("Give --grounder or --detector, and not both.")
            arguments["grounder"] = ObjectDetector(self.detector)
        if self.describer is not None:
            from capgym.agents import ModelDescriber

            arguments["describer"] = ModelDescriber(further_model(self.describer, self._main_model()))
        if self.segmenter is not None:
            from capgym.primitives import SamSegmenter

            arguments["segmenter"] = SamSegmenter(self.segmenter)
        return arguments

    def _main_model(self) -> "Model | None":
        """Return the model whose server and settings a grounder or a describer shares.

        The env's flags name no such model. `AgentFlags`, which does, overrides this.
        """
        return None

    def _options(self) -> dict[str, Any]:
        """Return the env options that the flags set. `--set` has the last word."""
        options: dict[str, Any] = {}
        # A describer's words reach the agent only through the option `changes`, which says what has moved.
        if self.describer is not None:
            options["changes"] = True
        if self.unconfined:
            options["unconfined"] = True
        options |= self._given(*_OPTION_FLAGS)
        options |= dict(setting(text) for text in self.settings or [])
        return options

    def _given(self, *names: str) -> dict[str, Any]:
        """Return the value of each of the named flags that was given."""
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}
