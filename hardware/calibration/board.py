"""This module draws the calibration board for printing, and detects it in a picture.

It is a ChArUco board: a chessboard with a coded marker in each white square. The markers tell the corners apart, so the
board can be used when only a part of it is in view.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array

COLUMNS = 7
ROWS = 5
CELLS_PER_SQUARE = 8
"""The pattern is drawn on a grid with this many cells along the side of a square."""
CELLS_PER_MARKER = 6
"""A marker of OpenCV's DICT_4X4_50, with its border, covers this many cells across the middle of a square."""
DARK_BELOW = 128
"""A cell of the drawn pattern is black if its grey level is under this, out of 255."""
MIN_CORNERS = 10
"""A picture that shows fewer of the board's corners than this is not used."""


@dataclass(frozen=True)
class Board:
    """This is the calibration board.

    Its frame begins at the pattern's top left corner, with x across the columns, y down the rows, and z into the paper.

    Attributes:
        square: The side of one square, in metres.
    """

    square: float = 0.03

    def __post_init__(self) -> None:
        if not 0.005 <= self.square <= 0.2:
            raise InputError(f"A square's side must be from 0.005 to 0.2 metres, got {self.square:g}.")

    @cached_property
    def _pattern(self) -> "cv2.aruco.CharucoBoard":
        """Return OpenCV's description of this board."""
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        marker_side = self.square * CELLS_PER_MARKER / CELLS_PER_SQUARE
        return cv2.aruco.CharucoBoard((COLUMNS, ROWS), self.square, marker_side, markers)

    def dark_patches(self) -> list[tuple[float, float, float, float]]:
        """Return black rectangles that make up the pattern, each as x, y, width and height in metres."""
        cell_side = self.square / CELLS_PER_SQUARE
        # This image has one pixel for each cell. Each run of black in a row becomes one rectangle.
        image = self._pattern.generateImage((COLUMNS * CELLS_PER_SQUARE, ROWS * CELLS_PER_SQUARE))
        patches = []
        for row, shades in enumerate(image.tolist()):
            column = 0
            for shade, run in itertools.groupby(shades):
                length = len(list(run))
                if shade < DARK_BELOW:
                    patches.append((column * cell_side, row * cell_side, length * cell_side, cell_side))
                column += length
        return patches

    def svg(self) -> str:
        """Return an SVG drawing of the board at its true size, with a white margin of half a square."""
        # The drawing's unit is the millimetre.
        side = 1000 * self.square
        patches = 1000 * np.array(self.dark_patches())
        width = (COLUMNS + 1) * side
        height = (ROWS + 1) * side
        path = "".join(f"M{x:g} {y:g}h{w:g}v{h:g}h{-w:g}z" for x, y, w, h in patches)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}mm" height="{height:g}mm" '
            f'viewBox="{-side / 2:g} {-side / 2:g} {width:g} {height:g}" style="background:white">'
            f'<path d="{path}"/></svg>\n'
        )

    def detect(self, rgb: Array) -> tuple[Array, Array] | None:
        """Find the board's inner corners in a picture.

        Returns:
            The corners' positions in the board's frame, of shape (n, 3), and their pixels, of shape (n, 2). It is None
            if the picture shows fewer than `MIN_CORNERS`.
        """
        gray = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
        pixels, corner_ids, *_ = cv2.aruco.CharucoDetector(self._pattern).detectBoard(gray)
        if corner_ids is None or len(corner_ids) < MIN_CORNERS:
            return None
        all_corners = np.array(self._pattern.getChessboardCorners(), np.float64)
        corners = all_corners[corner_ids.ravel().astype(int)]
        return corners, pixels.reshape(-1, 2).astype(np.float64)
