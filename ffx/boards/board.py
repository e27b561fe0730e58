"""A calibration board: a chessboard, or a ChArUco board, whose white squares hold markers."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from ffx.geometry.formats import parse_unit
from ffx.geometry.numbers import NumpyArray

#: OpenCV's detectors need the first many inner corners a side. The second bounds the work.
MIN_CORNERS, MAX_CORNERS = 3, 100
#: A square's side in metres. One outside this range was given in the wrong unit. Round values.
_MIN_SQUARE, _MAX_SQUARE = 1e-4, 1.0
#: A marker's side as a share of a square's, if it is not given. A round value, within the range of
#: common boards.
_DEFAULT_MARKER_SHARE = 0.75
#: OpenCV's dictionaries of markers, by their names in capitals and without "DICT_".
DICTIONARIES = {
    name.removeprefix("DICT_").upper(): code
    for name, code in vars(cv2.aruco).items()
    if name.startswith("DICT_")
}
_LENGTH = r"(\d*\.?\d+)(mm|cm|m|in)"
_METRES_PER_INCH = 0.0254


@dataclass(frozen=True)
class Board:
    """A flat calibration board.

    Attributes:
        corners: the inner corners, where four squares meet, as (across, down).
        square: a square's side, in metres. It sets the scale of the rig, and so of all depth.
        marker: a ChArUco marker's side, in metres; None for a plain chessboard.
        dictionary: OpenCV's name for the markers' dictionary, such as "5X5_100". If it is None,
            calibration finds it in the images.
        legacy: whether a ChArUco board has the pattern of OpenCV before 4.6, which differs for an
            even number of rows. Calibration finds that too.

    Raises:
        ValueError: if a value describes no board.

    Examples:
        >>> from ffx.boards import Board
        >>> board = Board.parse("chessboard:9x6:25mm")
        >>> board.corners, board.square
        ((9, 6), 0.025)
        >>> print(Board.parse("charuco:11x8:2cm:15mm:DICT_4X4_50"))
        charuco:11x8:20mm:15mm:4X4_50
    """

    corners: tuple[int, int]
    square: float
    marker: float | None = None
    dictionary: str | None = None
    legacy: bool = False

    def __post_init__(self) -> None:
        if not MIN_CORNERS <= min(self.corners) <= max(self.corners) <= MAX_CORNERS:
            raise ValueError(
                f"a board must have {MIN_CORNERS} to {MAX_CORNERS} inner corners a side, "
                f"got {self.corners[0]}×{self.corners[1]}"
            )
        if not _MIN_SQUARE <= self.square <= _MAX_SQUARE:
            raise ValueError(
                f"a square's side must be from {1000 * _MIN_SQUARE:g} mm to {_MAX_SQUARE:g} m, "
                f"got {self.square:g} m"
            )
        if self.marker is not None and not 0 < self.marker < self.square:
            raise ValueError("a marker must be smaller than a square; the square's side is first")
        if self.dictionary not in (None, *DICTIONARIES):
            raise ValueError(
                f"no dictionary of markers is named {self.dictionary!r}. Leave it out, or choose "
                f"from {', '.join(DICTIONARIES)}"
            )

    @classmethod
    def parse(cls, text: str) -> "Board":
        """Reads `chessboard:9x6:25mm` or `charuco:11x8:20mm[:15mm][:DICTIONARY]`.

        As in OpenCV, a chessboard counts its inner corners and a ChArUco board its squares. The
        lengths are a square's side and a marker's, in mm, cm, m or in.
        """
        parts = re.fullmatch(
            rf"(chessboard|checkerboard|charuco):(\d{{1,9}})[x×](\d{{1,9}}):{_LENGTH}"
            rf"(?::{_LENGTH})?(?::(?:dict_)?(\w+))?",
            text.lower().replace(" ", ""),
        )
        if not parts or (parts[1] != "charuco" and (parts[6] or parts[8])):
            raise ValueError(
                "a board is written like chessboard:9x6:25mm (inner corners, and a square's side "
                "with its unit) or charuco:11x8:20mm:15mm (squares, a square's side and a "
                f"marker's), got {text!r}"
            )
        across, down, square = int(parts[2]), int(parts[3]), _metres(parts[4], parts[5])
        if parts[1] != "charuco":
            return cls((across, down), square)
        marker = _metres(parts[6], parts[7]) if parts[6] else _DEFAULT_MARKER_SHARE * square
        return cls((across - 1, down - 1), square, marker, parts[8] and parts[8].upper())

    def __str__(self) -> str:
        across, down = self.corners
        if self.marker is None:
            return f"chessboard:{across}x{down}:{1000 * self.square:g}mm"
        text = f"charuco:{across + 1}x{down + 1}:{1000 * self.square:g}mm:{1000 * self.marker:g}mm"
        return f"{text}:{self.dictionary}" if self.dictionary else text

    def image(self, square_pixels: int = 100) -> NumpyArray:
        """Draws the board for printing, as uint8 (H, W), with a white margin of one square."""
        across, down = (count + 1 for count in self.corners)
        if self.marker is None:
            squares = (255 * (np.indices((down, across)).sum(0) % 2)).astype(np.uint8)
            pattern = squares.repeat(square_pixels, 0).repeat(square_pixels, 1)
        else:
            size = across * square_pixels, down * square_pixels
            pattern = charuco_board(self).generateImage(size)
        return np.pad(pattern, square_pixels, constant_values=255)


def charuco_board(board: Board) -> cv2.aruco.CharucoBoard:
    """OpenCV's description of a ChArUco board, with a square as its unit of length."""
    if board.marker is None or board.dictionary is None:
        raise ValueError(f"{board} must name its dictionary, as in charuco:11x8:20mm:15mm:4X4_50")
    dictionary = cv2.aruco.getPredefinedDictionary(DICTIONARIES[board.dictionary])
    squares = board.corners[0] + 1, board.corners[1] + 1
    described = cv2.aruco.CharucoBoard(squares, 1, board.marker / board.square, dictionary)
    described.setLegacyPattern(board.legacy)
    return described


def _metres(number: str, unit: str) -> float:
    return float(number) * (_METRES_PER_INCH if unit == "in" else parse_unit(unit))
