"""This module defines a detection, which is one object as a camera has seen it.

Lengths are in metres, in the base frame. A box is level, which means turned only about z.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capgym.primitives.vision.bounding_boxes import BoundingBox, visible_box
from capgym.primitives.vision.colors import color_word, minor_color_words, white_value
from capgym.primitives.vision.parts import find_parts
from capgym.primitives.vision.pieces import Piece, depth_within, footprint_of
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion, is_cut_off
from capgym.primitives.vision.support import quantile
from capgym.robots.camera import Frame

MIN_HIDDEN_SHARE = 0.03
"""An object is in plain view if less than this share of its outline borders on something in front of it."""
NOISE_SIGMAS = 3.0
HALF_HIDDEN_SHARE = 0.33
"""If this share of its outline is hidden, as much again of the object may lie behind."""
ARC_ERROR_SHARE = 0.05
"""The axis that an arc gives may be off by this share of the object's size."""
ROUNDED_ERROR_SHARE = 0.08
"""The centre of a thing with no flat top may be off by this share of its width."""
MIN_CONTAINER_PIXELS = 14
"""A thing of fewer pixels than this across is too coarse to show a hollow."""
MIN_HOLLOW_DEPTH = 0.006
"""A thing is a container if its middle lies this far below its rim, plus the noise."""


@dataclass(frozen=True, eq=False)
class Detection:
    """This is one object that has been found in a picture, or one part of an object.

    Attributes:
        piece: The piece of the picture that shows it.
        box: The box around it, including what is hidden.
        hidden_share: The share of its outline that borders on something in front of it.
        name: What a part is called, such as "handle". A whole object has no name.
        guess_error: If its shape was guessed from its outline, the metres by which that may put its centre off.
        guessed_noun: What it is, if the guess says more than its box does.
    """

    piece: Piece
    box: BoundingBox
    hidden_share: float = 0.0
    name: str = ""
    guess_error: float = 0.0
    guessed_noun: str = ""

    @classmethod
    def of_part(cls, frame: Frame, region: ImageRegion, name: str) -> "Detection":
        """Return the detection of a part, whose box holds only what shows of it."""
        return cls(Piece(frame, region), visible_box(region, frame.pose.position), name=name)

    @property
    def region(self) -> ImageRegion:
        """Return its pixels, with their points."""
        return self.piece.region

    @cached_property
    def color(self) -> str:
        """Return the name of its colour."""
        rgb = self.piece.frame.rgb
        return color_word(rgb[self.region.v, self.region.u], white_value(rgb))

    def minor_colors(self) -> set[str]:
        """Return the names of all the colours that a fair share of it has."""
        rgb = self.piece.frame.rgb
        return minor_color_words(rgb[self.region.v, self.region.u], white_value(rgb))

    @cached_property
    def pixel(self) -> tuple[int, int]:
        """Return the pixel (u, v) that lies deepest inside its region."""
        pixel, _ = self.region.innermost_pixel()
        return pixel

    @cached_property
    def is_cut_off(self) -> bool:
        """Return whether it reaches beyond the picture."""
        return is_cut_off(self.piece.frame, self.region)

    @property
    def is_hidden(self) -> bool:
        """Return whether something is in front of a part of it."""
        return self.hidden_share >= MIN_HIDDEN_SHARE

    @property
    def is_partial(self) -> bool:
        """Return whether it is cut off or hidden."""
        return self.is_cut_off or self.is_hidden

    @property
    def uncertainty(self) -> float:
        """Return the metres by which the centre of its box may well be off."""
        error = self.region.spacing + NOISE_SIGMAS * self.region.noise + self.guess_error
        if not (self.piece.has_solid_top or self.is_container):
            # The far side of a rounded thing curves out of sight.
            error += ROUNDED_ERROR_SHARE * min(self.box.size[:2])
        unseen_share = 1.0 if self.is_cut_off else min(self.hidden_share / HALF_HIDDEN_SHARE, 1.0) * self.is_hidden
        # An arc of a round thing gives its axis, whereas a box may go on for any length.
        unseen_error = self.box.size.max() * (ARC_ERROR_SHARE if self.box.is_round else 0.5)
        return float(error + unseen_share * unseen_error)

    @cached_property
    def hollow_depth(self) -> float:
        """Return how far below its top all that shows round its middle lies."""
        if min(self.box.size[:2]) < MIN_CONTAINER_PIXELS * self.region.spacing:
            return 0.0
        points = self.region.points
        is_central = np.hypot(*(points - self.box.centre)[:, :2].T) < min(self.box.size[:2]) / 4
        if np.count_nonzero(is_central) >= MIN_REGION_PIXELS:
            return float(self.box.high[2] - quantile(points[is_central, 2], 0.95))
        # The camera cannot see as far down as the floor of a mug, but it sees the rim all round.
        rim = footprint_of(self.piece.top_points)
        is_ringed = depth_within(rim, self.box.centre[None])[0] > min(self.box.size[:2]) / 3
        is_deep = self.box.size[2] > min(self.box.size[:2]) / 2
        return float(self.box.size[2]) if is_ringed and is_deep else 0.0

    @property
    def is_container(self) -> bool:
        """Return whether it is open at the top."""
        return not self.piece.has_solid_top and self.hollow_depth > MIN_HOLLOW_DEPTH + NOISE_SIGMAS * self.region.noise

    @cached_property
    def parts(self) -> list["Detection"]:
        """Return its handles, its cap or knob, and its rim, as far as it has them. A part has none."""
        if self.name or self.guess_error:
            return []
        parts = find_parts(self.piece, self.box, self.is_container)
        detections = [Detection.of_part(self.piece.frame, region, name) for name, region in parts]
        for part in detections:
            if part.name == "rim" and self.box.is_round:
                # Only an arc of it may show.
                part.box.yaw = 0.0
                part.box.low[:2] = self.box.low[:2]
                part.box.high[:2] = self.box.high[:2]
                part.box.is_round = True
        return detections
