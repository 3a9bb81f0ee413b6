"""The ChArUco board: printing it, and finding it in a picture."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array

COLUMNS, ROWS = 7, 5
CELLS = 8
"""Along a square's side. A marker of OpenCV's DICT_4X4_50, with its border, takes the middle 6."""
MIN_CORNERS = 10


@dataclass(frozen=True)
class Board:
    """Its frame has x along the columns, y down the rows, and z into the paper."""

    square: float = 0.03
    """Metres."""

    def __post_init__(self) -> None:
        if not 0.005 <= self.square <= 0.2:
            raise InputError(f"A square's side must be from 0.005 to 0.2 metres, got {self.square:g}.")

    @cached_property
    def _pattern(self) -> "cv2.aruco.CharucoBoard":
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        return cv2.aruco.CharucoBoard((COLUMNS, ROWS), self.square, self.square * 6 / CELLS, markers)

    def dark_patches(self) -> list[tuple[float, float, float, float]]:
        """The x, y, width and height of black rectangles that make up the pattern."""
        cell, patches = self.square / CELLS, []
        for y, row in enumerate(self._pattern.generateImage((COLUMNS * CELLS, ROWS * CELLS)).tolist()):
            x = 0
            for shade, run in itertools.groupby(row):
                length = len(list(run))
                patches += [(x * cell, y * cell, length * cell, cell)] * (shade < 128)
                x += length
        return patches

    def svg(self) -> str:
        """To print at its true size, with a white margin of half a square."""
        side = 1000 * self.square
        width, height = (COLUMNS + 1) * side, (ROWS + 1) * side
        path = "".join(f"M{x:g} {y:g}h{w:g}v{h:g}h{-w:g}z" for x, y, w, h in 1000 * np.array(self.dark_patches()))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}mm" height="{height:g}mm" '
            f'viewBox="{-side / 2:g} {-side / 2:g} {width:g} {height:g}" style="background:white">'
            f'<path d="{path}"/></svg>\n'
        )

    def find(self, rgb: Array) -> tuple[Array, Array] | None:
        """The corners that a picture shows: on the board, and as pixels."""
        gray = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
        pixels, numbers, *_ = cv2.aruco.CharucoDetector(self._pattern).detectBoard(gray)
        if numbers is None or len(numbers) < MIN_CORNERS:
            return None
        corners = np.array(self._pattern.getChessboardCorners(), np.float64)[numbers.ravel().astype(int)]
        return corners, pixels.reshape(-1, 2).astype(np.float64)
