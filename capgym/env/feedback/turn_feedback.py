"""This module puts together the feedback that an env's options ask for, after each turn of one episode.

A turn is one run of the policy's code, which calls primitives: the functions that see and move. The option `trace`
lists those calls, `changes` says what has moved, and `marks` draws pixel axes and numbered outlines on the pictures. A
describer is a vision model that words the changes, which are otherwise measured.
"""

from collections.abc import Sequence

from capgym.env.addons import Describer
from capgym.env.call_log import Exchange
from capgym.env.feedback.changes import ChangeReporter
from capgym.env.feedback.marks import with_marks
from capgym.env.feedback.trace import trace
from capgym.env.options import Options
from capgym.primitives import Session
from capgym.robots.pose import Array


class TurnFeedback:
    """This writes the lines and draws the pictures that a policy gets. It never reads the simulator's true state."""

    def __init__(self, session: Session, options: Options, describer: Describer | None, instruction: str) -> None:
        self._session = session
        self._options = options
        self.change_reporter = None
        if options.changes:
            # Changes are measured without the segmenter, whose list of objects may be another.
            numbers_objects = options.marks and not session.segmenter
            self.change_reporter = ChangeReporter(session, describer, instruction, numbers_objects)

    def lines(self, calls: Sequence[Exchange], start_time: float, *, asks_describer: bool) -> list[str]:
        """Return the trace of a turn's calls and the account of what it changed, as far as the options ask for them.

        Args:
            calls: The turn's calls of primitives.
            start_time: The robot's clock when the turn began, in seconds.
            asks_describer: Whether a vision model, if there is one, is to be asked what has changed.
        """
        lines = []
        if self._options.trace:
            lines += trace(calls, start_time)
        if self.change_reporter:
            lines += self.change_reporter.lines(asks_describer=asks_describer)
        return lines

    def pictures(self, camera_names: Sequence[str]) -> dict[str, Array]:
        """Return each camera's RGB picture, with marks drawn on it if the options ask for them."""
        session = self._session
        pictures = {name: session.robot.picture(name).copy() for name in camera_names}
        if self._options.marks:
            for name in camera_names:
                camera = session.camera(name)
                # The numbers are indices into `find_objects()`, which looks through the main camera: the first.
                detections = camera.segmentation(session.segmenter).objects if name == camera_names[0] else []
                pictures[name] = with_marks(pictures[name], detections, session.pixels)
        return pictures
