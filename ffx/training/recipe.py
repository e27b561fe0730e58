"""A training recipe: the model, the data, the loss and the hyperparameters."""

import math
import re
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import yaml

from ffx.core.files import PathLike, check_keys, check_version, naming, read_bytes

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).with_name("recipes")
#: A recipe is a few dozen lines, so a larger file was given by mistake.
_MAX_FILE_BYTES = 2**16


class _Loader(yaml.SafeLoader):
    """Reads 3e-4 as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+[eE][-+]?\d+$"), None)


#: The models whose weights come with ffx.
SHIPPED_MODELS = "lite", "planar", "edges"

_CHOICES = {
    "model": (*SHIPPED_MODELS, "raft", "psmnet", "cfnet"),
    "optimiser": ("muon", "adamw"),
    "precision": ("float32", "bfloat16", "auto"),
    "labels": ("nerf", "sgm_pair", "sgm_triplet", "none"),
    "photometric": ("triplet", "pair", "none"),
    "pretrained": (True, False),
    "augment": (True, False),
}
#: What each network needs a crop's sides to be multiples of, and their minimum, in pixels.
_CROP_RULES = {
    "lite": (2, 32),
    "planar": (8, 32),
    "edges": (2, 32),
    "raft": (32, 64),
    "psmnet": (32, 256),
    "cfnet": (32, 64),
}
#: Each number's type, minimum and maximum. The maxima are generous, and only catch mistakes.
_NUMBER_RULES: dict[str, tuple[type, int, int]] = {
    "photometric_weight": (float, 0, 1000),
    "seed": (int, 0, 2**31),
    "steps": (int, 1, 10**9),
    "batch": (int, 1, 1024),
    "examples": (int, 1, 10**9),
    "pool": (int, 1, 10**5),
    "textures": (int, 1, 1000),
    "iters": (int, 1, 100),
    "learning_rate": (float, 0, 1),
    "weight_decay": (float, 0, 1),
    "tof_share": (float, 0, 1),
    "real_share": (float, 0, 1),
    "photo_share": (float, 0, 1),
    "ray_cast_share": (float, 0, 1),
    "ao_threshold": (float, 0, 1),
}
_SIDE_RULE = int, 32, 4096


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run. They are immutable, and are checked when they are made.

    Attributes:
        model: "lite", "planar", "raft", "psmnet" or "cfnet"; or "edges", the network that enlarges
            the results of `planar`.
        seed: Fixes the initial weights, the examples and their order.
        steps: The number of optimiser steps.
        batch: The number of crops in a step, over all processes.
        crop: (width, height) in pixels. They must be even for `lite` and `edges`, multiples of 8
            for `planar`, and otherwise multiples of 32, from 256 for `psmnet`.
        learning_rate: The peak rate. It warms up for 100 steps, and decays linearly to zero over
            the last 60% of the run.
        weight_decay: Decoupled weight decay, on the filters only.
        scene_size: The (width, height) of simulated scenes, in pixels.
        textures: How many textures to draw for simulated scenes.
        examples: How many examples to make over the whole run. Each is cropped many times.
        pool: How many examples to keep in memory at a time.
        tof_share: The share of examples that have ToF, from 0 to 1.
        real_share: The share of examples that come from the given data. The rest are simulated.
        pretrained: Whether to start from given weights. For `planar`, `lite` and `edges`, they
            default to those that come with ffx.
        optimiser: "muon" for Muon on the filters and AdamW on the rest, or "adamw" for all.
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware has it. `lite`
            and `edges` take only float32.
        iters: The number of `raft`'s iterations.
        augment: Whether to vary the geometry and the colours of pairs and triplets.
        labels: A triplet's labels: "nerf", "sgm_pair", "sgm_triplet" or "none".
        ao_threshold: A NeRF's label is used only if its ambient occlusion (AO) exceeds this. AO
            runs from 0 to 1, and is high where the pixel's ray ends on one solid surface. The
            default scored best in table 1 of NeRF-Supervised Deep Stereo's supplement.
        photometric: The views that the photometric loss compares: "triplet", "pair" or "none".
        photometric_weight: The weight of that loss, against 1 for the labels'.
        photo_share: Of the simulated examples that have ToF, the share that have no second image.
            Only `planar` learns from those.
        ray_cast_share: Where the data has rendered scenes, the share of simulated examples that
            still come from the ray caster of `ffx.sim`.

    Raises:
        ValueError: If a value is out of range, or does not suit the model.

    Examples:
        >>> from ffx.training import Recipe
        >>> Recipe("raft", 0, steps=10, batch=2, crop=(96, 48), learning_rate=2e-4, weight_decay=0)
        Traceback (most recent call last):
        ValueError: crop must be in multiples of 32, and at least 64, got [96, 48]
    """

    model: str
    seed: int
    steps: int
    batch: int
    crop: tuple[int, int]
    learning_rate: float
    weight_decay: float
    scene_size: tuple[int, int] = (576, 384)
    textures: int = 160
    examples: int = 3000
    pool: int = 500
    tof_share: float = 0.5
    real_share: float = 0.0
    pretrained: bool = False
    optimiser: str = "muon"
    precision: str = "float32"
    iters: int = 22
    augment: bool = False
    labels: str = "nerf"
    ao_threshold: float = 0.5
    photometric: str = "none"
    photometric_weight: float = 0.1
    photo_share: float = 0.0
    ray_cast_share: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                listed = ", ".join(str(choice).lower() for choice in choices)
                raise ValueError(f"{name} must be one of {listed}, got {value!r}")
        if self.labels == self.photometric == "none":
            raise ValueError(
                "labels and photometric are both none, so there is nothing to learn from"
            )
        if self.model in ("lite", "edges") and self.precision != "float32":
            raise ValueError(f"precision must be float32 for {self.model}: it gains no speed")
        if self.photo_share and self.model != "planar":
            raise ValueError(f"photo_share must be 0 for {self.model}, which needs two images")
        for name, number_rule in _NUMBER_RULES.items():
            _check_number(name, getattr(self, name), *number_rule)
        for name in ("crop", "scene_size"):
            size = getattr(self, name)
            if not isinstance(size, list | tuple) or len(size) != 2:
                raise ValueError(f"{name} must be [width, height], got {size!r}")
            for side in size:
                _check_number(name, side, *_SIDE_RULE)
            object.__setattr__(self, name, tuple(size))
        multiple, min_side = _CROP_RULES[self.model]
        if math.gcd(*self.crop) % multiple or min(self.crop) < min_side:
            rule = "even" if multiple == 2 else f"in multiples of {multiple}"
            raise ValueError(f"crop must be {rule}, and at least {min_side}, got {list(self.crop)}")

    @classmethod
    def load(cls, name: PathLike, changes: Sequence[str] = ()) -> "Recipe":
        """Reads a recipe from YAML.

        Args:
            name: A file, or the name of a recipe that comes with ffx, such as "lite-finetune".
            changes: Values to override, each as "key=value" with the value in YAML.

        Returns:
            The recipe with the changes applied.

        Raises:
            ValueError: If a key is unknown or missing, or a value is invalid.

        Examples:
            >>> from ffx.training import Recipe
            >>> recipe = Recipe.load("nerf-supervised", ["crop=[512, 256]"])
            >>> recipe.model, recipe.photometric, recipe.crop
            ('raft', 'triplet', (512, 256))
        """
        built_in = {path.stem: path for path in _BUILT_IN.glob("*.yaml")}
        path = built_in.get(str(name), name)
        text = read_bytes(path, _MAX_FILE_BYTES)
        with naming(path):
            data = _parse_yaml(text)
            check_version(data, "recipes", FORMAT_VERSION)
            check_keys(data, ["version"], [field.name for field in fields(cls)])
            del data["version"]
            recipe = cls.from_dict(data)
        pairs = (change.partition("=") for change in changes)
        return cls.from_dict(vars(recipe) | {key: _parse_yaml(value) for key, _, value in pairs})

    @classmethod
    def from_dict(cls, data: Any) -> "Recipe":
        """Makes a recipe from a dictionary of its attributes.

        Args:
            data: The values by name. Those that have a default may be left out.

        Returns:
            The recipe.

        Raises:
            ValueError: If a key is unknown or missing, or a value is invalid.

        Examples:
            >>> from ffx.training import Recipe
            >>> Recipe.from_dict({"model": "lite"})
            Traceback (most recent call last):
            ValueError: the key 'seed' is missing
        """
        required = [field.name for field in fields(cls) if field.default is MISSING]
        optional = [field.name for field in fields(cls) if field.default is not MISSING]
        check_keys(data, required, optional)
        return cls(**data)


def _parse_yaml(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML: {error}") from None


def _check_number(name: str, value: Any, kind: type, minimum: float, maximum: float) -> None:
    if type(value) not in (int, kind) or not minimum <= value <= maximum:
        what = "a whole number" if kind is int else "a number"
        raise ValueError(f"{name} must be {what} from {minimum} to {maximum}, got {value!r}")
