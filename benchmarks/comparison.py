"""The options and the measures that the benchmarks of depth accuracy share."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ffx.models import StereoModel, load_model


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a file of `ffx train planar`")


def models(arguments: argparse.Namespace) -> dict[str, StereoModel]:
    """The models that come with ffx; `planar` with the given weights, if there are any."""
    others = {name: load_model(name) for name in ("sgm", "lite")}
    return others | {"planar": load_model("planar", arguments.weights)}


def relative_error(depth: Tensor, truth: Tensor) -> Tensor:
    """The absolute error as a share of the truth. A pixel without depth is infinitely wrong."""
    return (depth / truth - 1).abs().nan_to_num(torch.inf)


def print_table(title: str, cells: dict[tuple[str, str], list[float]]) -> None:
    """Prints the mean of each (row, column)'s values as Markdown."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    print(f"| {title} |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in rows:
        print(f"| {row} |", " | ".join(f"{np.mean(cells[row, c]):.3g}" for c in columns), "|")
