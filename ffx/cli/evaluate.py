"""`ffx eval`: scores a model on a data set, and prints the tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ffx.cli import common
from ffx.core.files import write_json

if TYPE_CHECKING:
    from ffx.evaluation import Scores


def evaluate(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="A folder of Middlebury, ETH3D, KITTI or Scene Flow, or of snapshots with truth/; "
            "or a folder that `ffx nerf fit` made.",
        ),
    ],
    predictions: Annotated[
        Path | None,
        typer.Option(help="Score the predictions in this folder, in place of running a model."),
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(
            help="For a NeRF: the folder of true depth maps, each as <photo>.npy or .png."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A folder for scores.json and pictures of the errors."),
    ] = None,
    model: common.ModelOption = None,
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    upsample: common.UpsampleOption = False,
    convention: common.ConventionOption = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Score a model, its predictions or a NeRF's depth against ground truth."""
    from ffx import evaluation
    from ffx.models import load_model
    from ffx.nerf.metadata import METADATA_FILE

    has_model_options = model or weights or iters or upsample or convention
    if (data / METADATA_FILE).is_file():
        if has_model_options or predictions:
            raise ValueError(f"{data} is a NeRF, which is scored without a model or predictions")
        scores = evaluation.evaluate_nerf(data, truth, device)
    elif truth:
        raise ValueError(f"--truth is for a NeRF, and {data} has no {METADATA_FILE}")
    else:
        wants_model = predictions is None or has_model_options
        matcher = load_model(model, weights, iters, upsample, convention) if wants_model else None
        with common.progress_bar("scoring") as show:
            scores = evaluation.evaluate(
                data, matcher, predictions=predictions, error_maps=out, device=device, on_scene=show
            )
    if out:
        write_json(out / "scores.json", scores.to_dict())
    for name, reason in scores.refused.items():
        common.print_error(f"{name}: {reason}")
    if scores.missing:
        common.print_error(f"no prediction, so all wrong: {', '.join(scores.missing)}")
    if as_json:
        common.print_json(scores.to_dict())
    else:
        tables = [_table(scores, region) for region in scores.mean]
        common.print_text("\n\n".join([*tables, _caption(scores)]))


def _caption(scores: "Scores") -> str:
    key, value = scores.headline
    caption = f"{scores.protocol.title}: {key} {value:.4g} on {next(iter(scores.mean))} pixels"
    if scores.benchmark == "middlebury":
        return f"{caption}. Errors are in pixels of that size; the official table's are full-size."
    return caption


def _table(scores: "Scores", region: str) -> str:
    rows = [(name, regions[region]) for name, regions in scores.scenes.items() if region in regions]
    if scores.protocol.pooled:
        rows += [("pooled", scores.mean[region]), ("scene mean", scores.scene_mean[region])]
    else:
        rows.append(("mean", scores.mean[region]))
    title = f"{region} pixels"
    width = max(len(title), *(len(name) for name, _ in rows))
    columns = {key: max(len(key), 8) + 2 for key in scores.mean[region]}
    lines = [f"{title:{width}}" + "".join(f"{key:>{span}}" for key, span in columns.items())]
    for name, row in rows:
        cells = (f"{row.get(key, float('nan')):{span}.4f}" for key, span in columns.items())
        lines.append(f"{name:{width}}" + "".join(cells))
    return "\n".join(lines)
