"""The options that say how depth is shown: the viewer, the confidence threshold and normals."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ffx.cli.common import print_error

if TYPE_CHECKING:
    from ffx.io import Viewer

ViewOption = Annotated[
    bool,
    typer.Option(
        "--view",
        help="Show the images, the depth and the point cloud live, in Rerun. Without a display, "
        "save them as view.rrd with the results.",
    ),
]
SaveViewOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.rrd", help="Save what --view shows, for `rerun FILE.rrd`."),
]
MinConfidenceOption = Annotated[
    float,
    typer.Option(help="From 0 to 1. Pixels of lower confidence are written as unknown."),
]
NormalsOption = Annotated[
    bool, typer.Option("--normals", help="Write the point cloud with surface normals.")
]


@contextmanager
def viewing(live: bool, file: Path | None, folder: Path) -> Iterator["Viewer | None"]:
    """Yields the viewer that `--view` and `--save-view` ask for. `folder` holds the results."""
    from ffx.io.viewer import Viewer, has_display

    if not (live or file):
        yield None
        return
    is_headless = live and not has_display()
    file = file or (folder / "view.rrd" if is_headless else None)
    with Viewer(file, live and not is_headless) as viewer:
        if is_headless:
            print_error(f"there is no display, so the view is saved as {file}; open it with rerun")
        yield viewer
