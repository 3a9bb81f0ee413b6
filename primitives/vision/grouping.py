"""This module joins the pieces of surface that belong to one object, by trying the rules for that in turn.

Cutting at every crease, jump and change of colour takes an object apart. The rules of `surface_rules` put its body
together again, and those of `part_rules` add its handle, its cap and whatever shows beyond something in front of it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from capgym.primitives.vision import part_rules, surface_rules
from capgym.primitives.vision.pieces import Piece
from capgym.primitives.vision.support import SupportPlane

MAX_PASSES = 4
MAX_PIECES = 400
"""Of more pieces than this, the smallest are left out, which bounds the time that a picture of noise can take."""


class _Rule(NamedTuple):
    """This joins a smaller piece to a larger one, if `applies` is true of the larger and the smaller.

    Attributes:
        reach: The most metres between the two pieces' bounds at which the rule is tried.
        part_name: What the smaller piece is called in the object, if it has a name.
        is_swapped: Whether that is the larger piece's name instead.
    """

    applies: Callable[[Piece, Piece], bool]
    reach: float = 0.015
    part_name: str | None = None
    is_swapped: bool = False

    def join(self, larger: Piece, smaller_pieces: list[Piece]) -> Piece:
        if self.is_swapped:
            return smaller_pieces[0].joined(smaller_pieces[1:]).joined([larger], self.part_name)
        return larger.joined(smaller_pieces, self.part_name)


def group_pieces(pieces: list[Piece], ground: SupportPlane) -> list[Piece]:
    """Join the pieces into objects, which stand on `ground` or on each other. The largest comes first."""
    pieces = sorted(pieces, key=len, reverse=True)[:MAX_PIECES]
    body_rules = [
        _Rule(surface_rules.completes_solid),
        _Rule(surface_rules.shares_rim, reach=0.05),
        _Rule(surface_rules.lies_within),
        _Rule(surface_rules.is_floor_of),
        _Rule(surface_rules.is_scrap),
    ]
    later_rules = [
        _Rule(surface_rules.interlocks),
        _Rule(surface_rules.is_wall_or_floor),
        _Rule(part_rules.is_other_end, reach=part_rules.MAX_HIDDEN_LENGTH),
        _Rule(part_rules.is_other_half, reach=0.05),
        _Rule(part_rules.is_cap, part_name="cap"),
        # `pieces` is changed in place, so this rule always sees the present ones.
        _Rule(partial(part_rules.hangs_from, ground=ground, pieces=pieces), part_name="handle"),
        _Rule(partial(part_rules.peeps_out, ground=ground), reach=0.03, part_name="handle"),
        _Rule(part_rules.is_knob, part_name="knob"),
        _Rule(part_rules.is_shaft, part_name="handle"),
        _Rule(lambda larger, smaller: part_rules.is_shaft(smaller, larger), part_name="handle", is_swapped=True),
        _Rule(part_rules.is_pan_handle, part_name="handle"),
    ]
    # What is surest is joined first, so that the later rules see whole bodies.
    refused: set[tuple[_Rule, Piece, Piece]] = set()
    for rules in ([_Rule(surface_rules.is_same_paint, reach=0.05)], body_rules, body_rules + later_rules):
        for _ in range(MAX_PASSES):
            join_counts = [_apply(rule, pieces, refused) for rule in rules]
            if not any(join_counts):
                break
    return pieces


def _apply(rule: _Rule, pieces: list[Piece], refused: set[tuple[_Rule, Piece, Piece]]) -> int:
    """Join each piece, in place, to a larger one if the rule applies. Return how many were joined."""
    if len(pieces) < 2:
        return 0
    lows = np.array([piece.low for piece in pieces])
    highs = np.array([piece.high for piece in pieces])
    is_near = ((lows[:, None] < highs + rule.reach) & (lows < highs[:, None] + rule.reach)).all(axis=2)
    additions: dict[Piece, list[Piece]] = {}
    joined = set()
    for index, smaller in enumerate(pieces):
        owners = []
        for larger in (pieces[other] for other in np.flatnonzero(is_near[index, :index])):
            if larger in joined or (rule, larger, smaller) in refused:
                continue
            if rule.applies(larger, smaller):
                owners.append(larger)
            else:
                refused.add((rule, larger, smaller))
        if owners:
            owner = owners[0] if len(owners) == 1 else max(owners, key=smaller.seam_share)
            additions.setdefault(owner, []).append(smaller)
            joined.add(smaller)
    remaining = [piece for piece in pieces if piece not in joined]
    grown = [rule.join(piece, additions[piece]) if piece in additions else piece for piece in remaining]
    pieces[:] = sorted(grown, key=len, reverse=True)
    return len(joined)
