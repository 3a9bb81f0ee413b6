"""The flags that say what env is played."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capgym.cli.flags import MODEL_FORM, ArmOption, Unconfined, further_model, setting

if TYPE_CHECKING:
    from capgym.agents import Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvFlags:
    tier: Annotated[str | None, Option(help="A preset of the env's options.")] = None
    arm: ArmOption = None
    level: Annotated[str | None, Option(help="Which primitives: low, high or brief.")] = None
    turns: Annotated[int | None, Option(help="The most turns in the episode.")] = None
    images: Annotated[bool | None, Option("--images/--no-images", help="Give the agent pictures.")] = None
    trace: Annotated[bool | None, Option("--trace/--no-trace", help="List the calls that ran, with outcomes.")] = None
    marks: Annotated[bool | None, Option("--marks/--no-marks", help="Draw pixel axes, and number the objects.")] = None
    changes: Annotated[bool | None, Option("--changes/--no-changes", help="Say what moved in each turn.")] = None
    describer: Annotated[str | None, Option(metavar=MODEL_FORM, help="A vision model that says what moved.")] = None
    grounder: Annotated[
        str | None, Option(metavar=MODEL_FORM, help="A vision model that points at objects for the high-level set.")
    ] = None
    grounder_pixels: Annotated[str, Option(help="How it points: uv1000 (Qwen), vu1000 (Gemini), uv or vu.")] = "uv1000"
    segmenter: Annotated[str | None, Option(help="A SAM 2.1 for `segment`, as facebook/sam2.1-hiera-tiny.")] = None
    skills: Annotated[Path | None, Option(help="A Python file of functions for the policy.")] = None
    depth_noise: Annotated[float | None, Option(help="1 gives a real depth camera's noise and holes.")] = None
    primitives: Annotated[list[Path] | None, Option(help="A file of your own primitives. Repeatable.")] = None
    unconfined: Unconfined = False
    settings: Annotated[list[str] | None, Option("--set", help="Any env option, as NAME=VALUE. Repeatable.")] = None

    def env_arguments(self) -> dict[str, Any]:
        """For `capgym.make`."""
        arguments = self._given("tier", "primitives", "skills") | self._options()
        if self.grounder is not None:
            from capgym.agents import ModelGrounder

            arguments["grounder"] = ModelGrounder(further_model(self.grounder, self._server()), self.grounder_pixels)
        if self.describer is not None:
            from capgym.agents import ModelDescriber

            arguments["describer"] = ModelDescriber(further_model(self.describer, self._server()))
        if self.segmenter is not None:
            from capgym.primitives import SamSegmenter

            arguments["segmenter"] = SamSegmenter(self.segmenter)
        return arguments

    def _server(self) -> "Model | None":
        """The model whose server and settings the others take."""
        return None

    def _options(self) -> dict[str, Any]:
        options = {"changes": True} if self.describer is not None else {}
        options |= {"unconfined": True} if self.unconfined else {}
        options |= self._given("arm", "level", "turns", "images", "trace", "marks", "changes", "depth_noise")
        return options | dict(map(setting, self.settings or []))

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
