"""`ffx adapt`: from captures to weights that are better on them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common


def adapt(
    captures: Annotated[
        list[Path],
        typer.Argument(
            metavar="CAPTURE...",
            help="Photos, snapshots, a video or a recording, each of one still scene.",
        ),
    ],
    out: common.RunFolder,
    minutes: Annotated[float, typer.Option(help="About how long all of it may take.")] = 20,
    weights: Annotated[
        Path | None, typer.Option(help="Start from these weights of planar.")
    ] = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Make the default model better on your own scenes or sensor.

    It fits a NeRF to each capture, renders labels, and fine-tunes on them. It scores the old and
    the new weights on views that it left out, and writes the better as OUT/weights.safetensors.
    """
    from ffx import adaptation

    with common.progress_bar("starting") as show:
        result = adaptation.adapt(captures, out, minutes, weights, device, show)
    if as_json:
        common.print_json(
            asdict(result) | {"weights": str(result.weights), "improved": result.improved}
        )
        return
    verdict = "the new weights" if result.improved else "the old weights, as the new are no better"
    common.print_text(
        f"Bad pixels on {result.views} views left out: {result.before:.2f}% before, and "
        f"{result.after:.2f}% after {result.steps} steps. See {out / 'comparison.jpg'}\n"
        f"Kept {verdict}; use --weights {result.weights}"
    )
