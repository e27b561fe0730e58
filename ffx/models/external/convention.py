"""How a network expects its images, and what its output means."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from ffx.core.inputs import check_size

#: For each kind of input, the RGB means and the divisors that give it from levels of 0 to 255. The
#: probe prefers the earlier of two kinds that do equally well.
LEVELS = {
    "0..255": ((0, 0, 0), (1, 1, 1)),
    "0..1": ((0, 0, 0), (255, 255, 255)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "-1..1": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
}
#: Far above the 64 of the deepest published encoders, so a larger multiple is a mistake.
_MAX_MULTIPLE = 1024

Scale = float | Literal["width"]


@dataclass(frozen=True)
class Convention:
    """How a stereo network is called. `External` finds what is left as None.

    Attributes:
        levels: the range of its input: "0..255", "0..1", "-1..1", or "imagenet" for images that
            are normalised by ImageNet's mean and standard deviation.
        channels: "rgb" or "bgr".
        size: the only (width, height) that it takes. An ONNX file states this itself.
        multiple: a number that the sides of its input must be multiples of.
        output: the name of the output that holds the left image's disparity. A module's outputs are
            named by their keys or positions, as in "disp_pred" or "1.11".
        scale: the factor from that output to pixels of the input, such as -1 for optical flow; or
            "width", if the output is a share of the input's width.
        max_disparity: the largest disparity that it can find, in pixels of its input.
        most_pixels: the largest input, in pixels, for a network that takes any size.

    Raises:
        ValueError: if a value is not one of those, or is out of range.

    Examples:
        >>> from ffx.models import Convention
        >>> print(Convention(levels="0..1", scale=-1))
        levels=0..1,scale=-1
    """

    levels: str | None = None
    channels: str = "rgb"
    size: tuple[int, int] | None = None
    multiple: int | None = None
    output: str | None = None
    scale: Scale | None = None
    max_disparity: float | None = None
    most_pixels: int = 2_200_000

    def __post_init__(self) -> None:
        scale, multiple, max_disparity = self.scale, self.multiple, self.max_disparity
        is_factor = isinstance(scale, int | float) and 0 < abs(scale) < math.inf
        rules = {
            "levels": (self.levels in (None, *LEVELS), f"one of {', '.join(LEVELS)}"),
            "channels": (self.channels in ("rgb", "bgr"), "rgb or bgr"),
            "multiple": (multiple in (None, *range(1, _MAX_MULTIPLE + 1)), f"1 to {_MAX_MULTIPLE}"),
            "scale": (is_factor or scale in (None, "width"), "width, or a number other than 0"),
            "max_disparity": (max_disparity is None or max_disparity >= 1, "at least 1"),
            "most_pixels": (self.most_pixels >= 1, "at least 1"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise ValueError(f"{name} must be {expected}, got {getattr(self, name)!r}")
        if self.size:
            check_size("size", *self.size)

    @classmethod
    def parse(cls, text: str) -> "Convention":
        """Reads the text that `--convention` takes, and that `str` gives.

        Args:
            text: entries of the form NAME=VALUE, with commas between them.

        Returns:
            The convention.

        Raises:
            ValueError: if a name is unknown or repeated, or a value is malformed.

        Examples:
            >>> from ffx.models import Convention
            >>> Convention.parse("size=640x480, scale=-1").size
            (640, 480)
        """
        values: dict[str, Any] = {}
        for entry in filter(str.strip, text.split(",")):
            name, _, value = (part.strip() for part in entry.partition("="))
            name = name.lower().replace("-", "_")
            if name not in _PARSERS or not value:
                raise ValueError(
                    f"a convention is like levels=0..1,scale=-1, and its names are "
                    f"{', '.join(_PARSERS)}; got {entry.strip()!r}"
                )
            if name in values:
                raise ValueError(f"the convention gives {name} twice")
            try:
                values[name] = _PARSERS[name][0](value)
            except ValueError:
                raise ValueError(
                    f"{name} must be like {_PARSERS[name][1]}, got {value!r}"
                ) from None
        return cls(**values)

    def __str__(self) -> str:
        def shown(value: Any) -> str:
            if isinstance(value, tuple):
                return "x".join(map(str, value))
            return f"{value:g}" if isinstance(value, float) else str(value)

        values = {field: getattr(self, field.name) for field in fields(self)}
        return ",".join(f"{f.name}={shown(v)}" for f, v in values.items() if v != f.default)


def _size(text: str) -> tuple[int, int]:
    width, height = map(int, re.split("[xX×]", text))
    return width, height


#: For each name, the function that reads its value, and an example for the error message.
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "levels": (str.lower, "0..1"),
    "channels": (str.lower, "bgr"),
    "size": (_size, "640x480"),
    "multiple": (int, "64"),
    "output": (str, "disparity"),
    "scale": (lambda text: text if text == "width" else float(text), "-1, 0.0625 or width"),
    "max_disparity": (float, "192"),
    "most_pixels": (int, "1000000"),
}
