"""What to train, on what, and for how long."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import yaml

from ffx.files import PathLike, check_keys, naming, read_bytes

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).with_name("recipes")


class _Loader(yaml.SafeLoader):
    """Reads 3e-4 as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+[eE][-+]?\d+$"), None)


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains the fields. Sizes are (width, height)."""

    model: str
    seed: int
    steps: int
    batch: int
    crop: tuple[int, int]
    learning_rate: float
    weight_decay: float
    scene_size: tuple[int, int]
    textures: int
    examples: int
    pool: int
    tof_share: float
    real_share: float

    def __post_init__(self) -> None:
        if self.model != "lite":
            raise ValueError(f"model must be 'lite', got {self.model!r}")
        _check("seed", self.seed, int, 0, 2**31)
        for name, most in (
            ("steps", 10**9),
            ("batch", 1024),
            ("examples", 10**9),
            ("pool", 10**5),
            ("textures", 1000),
        ):
            _check(name, getattr(self, name), int, 1, most)
        for name in ("learning_rate", "weight_decay", "tof_share", "real_share"):
            _check(name, getattr(self, name), float, 0, 1)
        for name in ("crop", "scene_size"):
            size = getattr(self, name)
            if not isinstance(size, list | tuple) or len(size) != 2:
                raise ValueError(f"{name} must be [width, height], got {size!r}")
            for side in size:
                _check(name, side, int, 32, 4096)
            object.__setattr__(self, name, tuple(size))
        if math.gcd(*self.crop) % 2:
            raise ValueError(f"crop must be even, got {list(self.crop)}")

    @classmethod
    def load(cls, name: PathLike) -> "Recipe":
        """A YAML file, or a recipe that comes with ffx, by its name."""
        built_in = {path.stem: path for path in _BUILT_IN.glob("*.yaml")}
        path = built_in.get(str(name), name)
        text = read_bytes(path, 2**16)
        with naming(path):
            try:
                data = yaml.load(text, _Loader)
            except (yaml.YAMLError, RecursionError) as error:
                raise ValueError(f"not valid YAML: {error}") from None
            check_keys(data, ["version", *(field.name for field in fields(cls))], [])
            if (version := data.pop("version")) != FORMAT_VERSION:
                raise ValueError(
                    f"this ffx reads recipes of version {FORMAT_VERSION}, got {version!r}"
                )
            return cls(**data)


def _check(name: str, value: Any, kind: type, least: float, most: float) -> None:
    if type(value) not in (int, kind) or not least <= value <= most:
        what = "a whole number" if kind is int else "a number"
        raise ValueError(f"{name} must be {what} from {least} to {most}, got {value!r}")
