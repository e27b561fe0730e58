"""`ffx nerf fit` and `ffx nerf render`."""

from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common

app = typer.Typer(
    help="Fit a neural radiance field (NeRF) to photos, and render it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def fit(
    capture: Annotated[
        Path,
        typer.Argument(
            metavar="CAPTURE",
            help="A folder of photos or snapshots, with or without poses; a video; or a recording.",
        ),
    ],
    out: common.RunFolder,
    minutes: Annotated[
        float, typer.Option(help="How long to fit for, counting earlier runs.")
    ] = 5.0,
    steps: Annotated[
        int | None, typer.Option(help="Fit for this many steps, in place of --minutes.")
    ] = None,
    holdout: Annotated[
        int,
        typer.Option(help="Leave every N-th photo out of the fit, and score on those; 0 for none."),
    ] = 0,
    use_depth: Annotated[
        bool, typer.Option("--depth/--no-depth", help="Learn from ToF or RGB-D depth.")
    ] = True,
    megapixels: Annotated[float, typer.Option(help="Larger photos are shrunk to this.")] = 2.1,
    seed: Annotated[int, typer.Option(help="The seed of the random numbers.")] = 0,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Fit a NeRF to photos of one still scene.

    If the photos come without camera poses, COLMAP finds them first.
    """
    from ffx.nerf import FitOptions, Fitter
    from ffx.photos import Skipped

    options = FitOptions(minutes, steps, holdout, use_depth, megapixels, seed)
    with common.progress_bar("reading and matching the photos") as show:
        fitter = Fitter(capture, out, options, device, Skipped())
        if fitter.skipped.causes:
            common.print_error(f"warning: {capture}: {fitter.skipped.listing()}")
        for progress in fitter.run():
            show(progress.share, f"{progress.psnr:.1f} dB")
        metrics = fitter.measure()
    if as_json:
        common.print_json(metrics)
        return
    score = f"; {metrics['psnr']:.2f} dB on those left out" if holdout else ""
    common.print_text(
        f"Fitted {metrics['photos']} photos in {metrics['steps']} steps{score}. See {out}"
    )


@app.command()
def render(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `ffx nerf fit` made.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A folder for <photo>.png and <photo>.depth.npy.")
    ],
    cameras: Annotated[
        Path | None,
        typer.Option(help="A transforms.json of the cameras to render; by default, the photos'."),
    ] = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Render colour and depth from a fitted NeRF."""
    from ffx.nerf import Nerf
    from ffx.nerf.renderings import write_renderings

    nerf = Nerf.load(run, device)
    views = nerf.cameras_from(cameras) if cameras else nerf.cameras
    with common.progress_bar("rendering") as show:
        for done, _name in enumerate(write_renderings(nerf, views, out), 1):
            show(done / len(views), f"{done} of {len(views)}")
    if as_json:
        common.print_json({"views": list(views)})
    else:
        common.print_text(f"Rendered {len(views)} views into {out}")
