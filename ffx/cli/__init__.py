"""The `ffx` command. Each command imports torch only once it runs, so that --help is quick."""

import atexit
import gc
import sys
import warnings

import typer

from ffx.cli import (
    adapt,
    calibrate,
    demo,
    evaluate,
    export,
    fuse,
    info,
    labels,
    nerf,
    render,
    rig,
    stereo,
    tof,
    train,
    upsample,
)
from ffx.cli.common import USER_ERRORS, print_error

#: The garbage collector's threshold. A round value, far above Python's default.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help=(
        "Metric depth from a time-of-flight (ToF) sensor and a stereo pair.\n\n"
        "The pair is a main camera, which gets the depth, and a wide camera. Main's lens may "
        "float: move between frames, as with optical stabilisation. A rig is the cameras' "
        "calibration. A snapshot is a folder with a rig.json and one frame from each camera, "
        "or for a sequence a folder of frames or a video from each.\n\n"
        "To see it work, run `ffx demo`."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    fuse.fuse,
    upsample.upsample,
    tof.tof,
    stereo.stereo,
    calibrate.calibrate,
    rig.rig,
    adapt.adapt,
    labels.labels,
    render.render,
    train.train,
    export.export,
    demo.demo,
    info.info,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.add_typer(nerf.app, name="nerf")


def main() -> None:
    """Runs the command. An error in the user's input becomes one line and exit code 1."""
    # Looking for garbage among torch's many objects would slow both start-up and exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
            app(prog_name="ffx")
    except USER_ERRORS as error:
        print_error(f"error: {error}")
        sys.exit(1)
