"""This module defines a detection, which is one object as a camera has seen it, and finds its parts.

Lengths are in metres, in the base frame. A box is level, which means turned only about z.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capgym.primitives.vision.bounding_boxes import BoundingBox, visible_box
from capgym.primitives.vision.colors import color_word, white_value
from capgym.primitives.vision.pieces import RIM_BAND, Piece, depth_within, footprint_of
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion, is_cut_off
from capgym.primitives.vision.support import quantile
from capgym.robots.camera import Frame

MIN_HIDDEN_SHARE = 0.03
"""An object is in plain view if less than this share of its outline borders on something in front of it."""
ROUNDED_ERROR_SHARE = 0.08
MIN_HANDLE_LENGTH = 0.012
"""What sticks out of a round body by this much is a handle."""
BOTTLE_RATIO = 1.5
MAX_NECK_SHARE = 0.7
"""A bottle is at least the first times as tall as it is wide, and its top is narrower than the second share of it."""
CAP_HEIGHT = 0.02
"""If a bottle's cap does not stand out by its shape or its colour, it is taken to be this tall."""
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
    """

    piece: Piece
    box: BoundingBox
    hidden_share: float = 0.0
    name: str = ""
    guess_error: float = 0.0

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
    def uncertainty(self) -> float:
        """Return the metres by which the centre of its box may well be off."""
        error = self.region.spacing + 3 * self.region.noise + self.guess_error
        if not (self.piece.has_solid_top or self.is_container):
            # The far side of a rounded thing curves out of sight.
            error += ROUNDED_ERROR_SHARE * min(self.box.size[:2])
        unseen_share = 1.0 if self.is_cut_off else min(3 * self.hidden_share, 1.0) * self.is_hidden
        # An arc of a round thing gives its axis, whereas a box may go on for any length.
        unseen_error = self.box.size.max() * (0.05 if self.box.is_round else 0.5)
        return float(error + unseen_share * unseen_error)

    @cached_property
    def hollow_depth(self) -> float:
        """Return how far below its top all that shows round its middle lies."""
        points = self.region.points
        is_central = np.hypot(*(points - self.box.centre)[:, :2].T) < min(self.box.size[:2]) / 4
        if np.count_nonzero(is_central) >= MIN_REGION_PIXELS:
            return float(self.box.high[2] - quantile(points[is_central, 2], 0.95))
        # The camera cannot see as far down as the floor of a mug, but it sees the rim all round.
        rim = footprint_of(self.piece.top_points)
        is_ringed = depth_within(rim, self.box.centre[None])[0] > min(self.box.size[:2]) / 3
        return float(self.box.size[2]) if is_ringed else 0.0

    @property
    def is_container(self) -> bool:
        """Return whether it is open at the top."""
        return not self.piece.has_solid_top and self.hollow_depth > MIN_HOLLOW_DEPTH + 3 * self.region.noise

    @cached_property
    def parts(self) -> list["Detection"]:
        """Return its handles, its cap or knob, and its rim, as far as it has them. A part has none."""
        if self.name or self.guess_error:
            return []
        regions = _joined_where_touching(self.piece)
        points = self.region.points
        is_rim = points[:, 2] > self.box.high[2] - RIM_BAND - self.region.noise
        if self.box.is_round:
            beyond_body = np.hypot(*(points - self.box.centre)[:, :2].T) - self.box.size[0] / 2
            is_outside = beyond_body > self.piece.tolerance
            is_rim &= ~is_outside
            # Round a known body, all that sticks out is the handle, however it was cut up.
            regions = [(name, region) for name, region in regions if name != "handle"]
            if np.count_nonzero(beyond_body > MIN_HANDLE_LENGTH) >= MIN_REGION_PIXELS:
                regions += [("handle", handle) for handle in _sides_apart(self.region.select(is_outside), self.box)]
        if not regions and self._has_neck():
            regions.append(("cap", self.region.select(points[:, 2] > self.box.high[2] - CAP_HEIGHT)))
        if self.is_container:
            regions.append(("rim", self.region.select(is_rim)))
        frame = self.piece.frame
        return [Detection.of_part(frame, region, name) for name, region in regions if len(region) >= MIN_REGION_PIXELS]

    def _has_neck(self) -> bool:
        """Return whether it is tall, and much narrower at its top than below."""
        width = self.box.size[:2].max()
        if self.box.size[2] < BOTTLE_RATIO * width:
            return False
        top = self.region.points[self.region.points[:, 2] > self.box.high[2] - CAP_HEIGHT]
        return len(top) > 0 and np.ptp(top[:, :2], axis=0).max() < MAX_NECK_SHARE * width


def _sides_apart(region: ImageRegion, box: BoundingBox) -> list[ImageRegion]:
    """Split what sticks out of a round body into what is on one side of it and what is on the other, as on a pot."""
    offsets = (region.points - box.centre)[:, :2]
    is_on_longest_side = offsets @ offsets[np.linalg.norm(offsets, axis=1).argmax()] > 0
    sides = [region.select(is_on_longest_side)]
    is_far_out = np.linalg.norm(offsets, axis=1) > box.size[0] / 2 + MIN_HANDLE_LENGTH
    if np.count_nonzero(is_far_out & ~is_on_longest_side) > len(sides[0]) / 4:
        sides.append(region.select(~is_on_longest_side))
    return sides


def _joined_where_touching(piece: Piece) -> list[tuple[str, ImageRegion]]:
    """Return a piece's parts, with those of one name that touch, such as a handle's bar and its posts, made one."""
    parts: list[tuple[str, Piece]] = []
    for name, region in piece.parts:
        part = Piece(piece.frame, region)
        touching = [other for other_name, other in parts if other_name == name and part.seam_share(other)]
        parts = [(other_name, other) for other_name, other in parts if other not in touching]
        parts.append((name, part.joined(touching)))
    return [(name, part.region) for name, part in parts]
