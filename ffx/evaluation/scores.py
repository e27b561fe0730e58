"""The result of an evaluation: each scene's metrics, and their means."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ffx.evaluation.metrics import Metrics
from ffx.evaluation.protocols import Protocol

#: The metrics on each region of a scene, such as "all" pixels and the "unoccluded" ones.
Regions = dict[str, Metrics]


@dataclass(frozen=True)
class Scores:
    """The error metrics of each scene of a data set, and their means.

    Metrics are grouped by region: "all" pixels with ground truth and, where the data set tells
    them apart, "unoccluded", "background" and "foreground". For disparity, "bad1", "bad2", "bad3"
    and "d1" are in per cent, and "mae" and "rmse" in pixels. For snapshots, errors are in metres.

    Attributes:
        protocol: How the benchmark is scored. Its `title` names the data set and its size.
        scenes: The metrics, as `scenes[name][region][metric]`.
        pixels: How many pixels were scored, as `pixels[name][region]`.
        missing: The scenes that had no prediction. All their pixels count as wrong.
        refused: Why ffx gave no result, for those of them whose input it refused.

    Examples:
        KITTI's mean is over all pixels together, so a scene with more of them counts more.

        >>> from ffx.evaluation import Scores, protocols
        >>> scores = Scores(
        ...     protocols.KITTI_2015,
        ...     scenes={"a": {"all": {"d1": 0, "mse": 0}}, "b": {"all": {"d1": 8, "mse": 4}}},
        ...     pixels={"a": {"all": 300}, "b": {"all": 100}},
        ... )
        >>> scores.headline, scores.scene_mean["all"]["d1"]
        (('d1', 2.0), 4.0)
    """

    protocol: Protocol
    scenes: dict[str, Regions] = field(default_factory=dict)
    pixels: dict[str, dict[str, int]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)

    @property
    def benchmark(self) -> str:
        """One of "middlebury", "eth3d", "kitti", "sceneflow", "snapshots" and "nerf"."""
        return self.protocol.benchmark

    @property
    def mean(self) -> Regions:
        """The means by region and metric: over all pixels for KITTI, and else over the scenes."""
        return self._mean(self.protocol.pooled)

    @property
    def scene_mean(self) -> Regions:
        """The means by region and metric, with the same weight for every scene."""
        return self._mean(pooled=False)

    @property
    def headline(self) -> tuple[str, float]:
        """The name and the mean of the benchmark's main metric, on "all" pixels if it has them."""
        key = self.protocol.headline
        return key, next(iter(self.mean.values()))[key]

    def to_dict(self) -> dict[str, Any]:
        """Returns the scores as plain values, in the form that scores.json has.

        Examples:
            >>> from ffx.evaluation import Scores, protocols
            >>> scores = Scores(protocols.ETH3D, scenes={"forest": {"all": {"bad1": 4.5}}})
            >>> scores.to_dict()["title"], scores.to_dict()["mean"]
            ('ETH3D', {'all': {'bad1': 4.5}})
        """
        keys = "scenes", "pixels", "missing", "refused", "mean", "scene_mean"
        named = {"benchmark": self.benchmark, "title": self.protocol.title}
        return named | {key: getattr(self, key) for key in keys}

    def _mean(self, pooled: bool) -> Regions:
        values, weights = defaultdict(list), defaultdict(list)
        for name, regions in self.scenes.items():
            for region, row in regions.items():
                weight = self.pixels[name][region] if pooled else 1
                for key, value in row.items():
                    values[region, key].append(value)
                    weights[region, key].append(weight)
        means: Regions = {}
        for region, key in values:
            means.setdefault(region, {})[key] = fmean(values[region, key], weights[region, key])
        if pooled:
            # The root of the pooled mean square is not the mean of the scenes' roots.
            for row in means.values():
                row["rmse"] = math.sqrt(row["mse"])
        return means
