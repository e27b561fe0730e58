"""Calibrates a rig from its cameras' views of a board."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ffx.boards import quality
from ffx.boards.board import Board
from ffx.boards.bundle import Bundle
from ffx.boards.detection import as_seen
from ffx.boards.lens_motion import allowing_for_tremble, with_floating_lens
from ffx.boards.lenses import LENSES, calibrate_lens
from ffx.boards.pairing import with_camera
from ffx.boards.ranges import amplitude_image, described_sensor, measure_ranges
from ffx.boards.result import BoardCalibration, summarise
from ffx.boards.sources import Source, open_tracks
from ffx.boards.timing import check_still, synchronised
from ffx.boards.views import CameraViews, find_views, photo_to_grey, sample_images
from ffx.core.files import check_keys, naming
from ffx.geometry import TofSensor
from ffx.geometry.camera import spacing
from ffx.geometry.rig import CAMERA_NAMES
from ffx.sequences.recording import Track

Progress = Callable[[float, str], None]

# The constants here are round values.
#: A camera's lens is fitted to at most this many views. More add time, but hardly any accuracy.
MAX_VIEWS = 50
#: Two colour cameras are one if they are closer than this share of a square.
_MIN_BASELINE = 0.01
#: The share of the progress bar that the search for the board takes.
_SEARCH_SHARE = 0.8


def calibrate_rig(
    board: Board | str,
    main: Source,
    wide: Source | None = None,
    tof: Source | None = None,
    *,
    tof_depth: Source | None = None,
    tof_sensor: TofSensor | None = None,
    lenses: Mapping[str, str] | None = None,
    floating: bool | None = None,
    progress: Progress | None = None,
) -> BoardCalibration:
    """Calibrates one to three cameras from their frames of a chessboard or a ChArUco board.

    A camera's frames are a folder, a pattern such as "left*.jpg", a video, or a list of files or
    arrays. They pair up by the numbers in their names or by their order, and the board's poses
    confirm each pair.

    Args:
        board: a `Board`, or text such as "chessboard:9x6:25mm".
        main: the main camera's images. The rig's frame is this camera's.
        wide: the second camera's images.
        tof: the ToF camera's amplitude images, raw samples or phasors.
        tof_depth: its depth maps, whose unit is then found, and which are compared with the board.
        tof_sensor: with at least the frequencies and phase steps of raw samples. Its conventions,
            phase offsets and wiggling are then measured.
        lenses: for any of "main", "wide" and "tof": "pinhole", "fisheye", or the default "auto".
        floating: whether main's lens moves between frames. By default the views decide.
        progress: is called with the fraction done and a remark.

    Returns:
        The rig, how well it fits, and what to shoot to improve it.

    Raises:
        ValueError: if the views are too few, too similar or contradictory. The message says what to
            shoot.

    Examples:
        >>> from ffx import Rig, sim
        >>> from ffx.boards import Board, board_poses, calibrate_rig, photograph_board
        >>> board, camera = Board.parse("chessboard:5x4:40mm"), sim.make_rig((160, 120), 150).wide
        >>> photograph_board(board, Rig(camera), "boards", board_poses(board, camera, count=5))
        >>> result = calibrate_rig(board, "boards/main")
        >>> round(result.rig.main.focal / camera.focal, 2)
        1.0
    """
    board = Board.parse(board) if isinstance(board, str) else board
    lenses, show = _checked_lenses(lenses or {}), progress or (lambda *_: None)
    if tof is None and (tof_depth is not None or tof_sensor):
        raise ValueError("a ToF sensor or its depth maps need the ToF camera's frames of the board")
    given = {"main": main, "wide": wide, "tof": tof, "tof_depth": tof_depth}
    notes: list[str] = []
    with ExitStack() as closing:
        tracks = open_tracks({k: v for k, v in given.items() if v is not None}, closing, notes)
        depth = tracks.pop("tof_depth", None)
        board, cameras = _search(board, tracks, tof_sensor, notes, show)

        show(_SEARCH_SHARE, "fitting the lenses")
        alone = {role: _alone(camera, board, lenses[role]) for role, camera in cameras.items()}
        noise_alone = {role: bundle.noise(role) for role, bundle in alone.items()}
        bundle = replace(alone["main"], noise_alone=noise_alone)
        for role in list(cameras)[1:]:
            bundle = with_camera(bundle, alone[role], cameras[role]).adjusted()
            bundle = synchronised(bundle, cameras[role], notes)
        if not floating:
            check_still(bundle, cameras["main"])
        bundle = with_floating_lens(bundle, floating, notes)
        bundle = quality.without_outliers(bundle, cameras)
        sigmas = bundle.focal_sigmas()
        quality.check_rig(bundle, sigmas)
        _check_baseline(bundle)
        bundle = allowing_for_tremble(bundle)

        ranges = None
        if "tof" in cameras:
            ranges = measure_ranges(bundle, tof_sensor, depth, len(tracks["tof"].frames))
    show(1, "done")
    return summarise(bundle, cameras, sigmas, ranges, notes)


def _checked_lenses(lenses: Mapping[str, str]) -> dict[str, str]:
    with naming("lenses"):
        check_keys(dict(lenses), [], list(CAMERA_NAMES))
    for lens in lenses.values():
        if lens not in LENSES:
            raise ValueError(f"a lens must be one of {', '.join(LENSES)}, got {lens!r}")
    return dict.fromkeys(CAMERA_NAMES, "auto") | dict(lenses)


def _search(
    stated: Board,
    tracks: dict[str, Track],
    sensor: TofSensor | None,
    notes: list[str],
    show: Progress,
) -> tuple[Board, dict[str, CameraViews]]:
    """The board as the images show it, and each camera's views of it."""
    board = as_seen(stated, sample_images(tracks["main"], photo_to_grey))
    if board != stated:
        notes.append(f"the images show {board}" + ", in OpenCV's legacy pattern" * board.legacy)
    total, done, cameras = sum(len(track.frames) for track in tracks.values()), 0, {}

    def advance(role: str, frames: int) -> None:
        nonlocal done
        done += frames
        show(_SEARCH_SHARE * done / total, f"looking for the board in {role}")

    for role, track in tracks.items():
        to_grey = photo_to_grey
        if role == "tof":
            to_grey = partial(amplitude_image, described_sensor(track, sensor))
        cameras[role] = camera = find_views(role, track, board, to_grey, partial(advance, role))
        if not camera.views:
            raise ValueError(
                f"{role}: {board} was found in none of the {len(track.frames)} frames of "
                f"{track.source}. Check the board's kind and its count of corners. It needs a "
                "white margin, and squares at least 4 pixels wide"
                + ". The ToF frames must be amplitude images or raw samples"
                * (role == "tof")
            )
        quality.check_views(camera, camera.distinct(camera.views, MAX_VIEWS))
    return board, cameras


def _alone(camera: CameraViews, board: Board, lens: str) -> Bundle:
    """Calibrates one camera by itself."""
    bundle = calibrate_lens(camera, camera.distinct(camera.views, MAX_VIEWS), board, lens)
    bundle = quality.without_outliers(bundle, {camera.role: camera})
    quality.check_lens(bundle)
    camera.views = [view for view in camera.views if view.frame.name not in camera.dropped]
    return bundle


def _check_baseline(bundle: Bundle) -> None:
    main, wide = bundle.cameras["main"], bundle.cameras.get("wide")
    if wide and spacing(main, wide) < _MIN_BASELINE * bundle.board.square:
        raise ValueError("main and wide are at the same place; their frames are from one camera")
