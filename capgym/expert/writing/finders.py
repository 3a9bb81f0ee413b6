"""This module writes the lines by which the expert's code finds a thing or a spot.

With pictures it points at a pixel. In text mode it takes an object from the list that it has printed, and with no turn
to spare for looking it goes by colour.
"""

from collections.abc import Callable, Sequence

from capgym.env.code_env import CodeEnv
from capgym.expert.pointing import Sighting, sight_landmark, sight_thing
from capgym.expert.steps import Landmark
from capgym.expert.writing.names import variable
from capgym.tasks.state import ThingState

MAIN_CAMERA_SHARE = 0.6
"""A thing is pointed at in the main camera unless that shows less than this share of what another camera does."""
MAIN_CAMERA_DISTANCE = 0.004
"""So is a landmark, unless another camera sees a point that is this many metres nearer to it."""


class HiddenError(Exception):
    """No camera sees what a step has to point at, which is this `landmark`."""

    def __init__(self, landmark: Landmark) -> None:
        super().__init__(landmark.name)
        self.landmark = landmark


class Finder:
    """This collects the lines that find what one step needs, and gives the variables that they set.

    Args:
        expression_for: The function that writes the expression which finds a thing.
    """

    def __init__(self, expression_for: Callable[[ThingState], str]) -> None:
        self._expression_for = expression_for
        self._variables: set[str] = set()
        self._lines: list[str] = []

    def thing(self, thing: ThingState) -> str:
        """Return the variable that holds a thing, as `find_objects` gives it."""
        return self._assigned(variable(thing.thing.name), lambda: self._expression_for(thing))

    def spot(self, landmark: Landmark) -> str:
        """Return the variable that holds a landmark's position."""
        return self._assigned(landmark.name, lambda: self.expression_at(landmark))

    def expression_at(self, landmark: Landmark) -> str:
        """Return the expression that measures a landmark's position."""
        raise HiddenError(landmark)

    def take_lines(self) -> list[str]:
        """Return and forget the lines so far. Their variables stay set, so they are not found again."""
        lines = self._lines
        self._lines = []
        return lines

    def _assigned(self, name: str, expression: Callable[[], str]) -> str:
        if name not in self._variables:
            self._lines.append(f"{name} = {expression()}")
            self._variables.add(name)
        return name


class Pointer(Finder):
    """This finds things and spots by pointing at pixels. It raises a HiddenError where there is none to point at."""

    def __init__(self, env: CodeEnv, attempt: int) -> None:
        super().__init__(self._expression_for_thing)
        self._env = env
        self._attempt = attempt

    def expression_at(self, landmark: Landmark) -> str:
        """Return the call of `deproject` at a pixel that shows a landmark."""
        sightings = sight_landmark(self._env.world, landmark)
        if not sightings:
            raise HiddenError(landmark)
        best = max(each.merit for each in sightings)
        return self._call("deproject", [each for each in sightings if each.merit >= best - MAIN_CAMERA_DISTANCE])

    def _expression_for_thing(self, thing: ThingState) -> str:
        sightings = sight_thing(self._env.world, thing)
        if not sightings:
            tolerance = float(thing.extent.max()) / 2
            raise HiddenError(Landmark("spot", thing.position, frozenset({thing.thing.name}), tolerance))
        best = max(each.merit for each in sightings)
        good = [each for each in sightings if each.merit >= MAIN_CAMERA_SHARE * best]
        # A second try looks through another camera, in which the thing may stand apart better.
        return self._call("object_at", good[::-1] if self._attempt % 2 else good)

    def _call(self, function: str, sightings: Sequence[Sighting]) -> str:
        """Return the call of a function at the first of the sightings, in the policy's convention for pixels."""
        sighting = sightings[0]
        rig = self._env.world.robot.rig
        intrinsics = rig.intrinsics(sighting.camera, self._env.options.image_size)
        first, second = self._env.pixels.from_pixels_rounded(sighting.u, sighting.v, intrinsics)
        camera = "" if sighting.camera == rig.camera_names[0] else f', "{sighting.camera}"'
        return f"{function}({first}, {second}{camera})"


def by_color(thing: ThingState) -> str:
    """Return the expression that finds the only thing of a colour."""
    return f'next(o for o in find_objects() if o.color == "{thing.thing.color}")'
