"""Simulated photographs of a calibration board, as `ffx calibrate` takes them."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.boards.board import Board
from ffx.core.files import PathLike
from ffx.geometry import Camera, Rig
from ffx.geometry.camera import rigid_transform, rotate
from ffx.geometry.numbers import Matrix
from ffx.io import write_image, write_npy
from ffx.sim.capture import capture
from ffx.sim.optics import Look

# The values below are round ones that give plausible data. None was measured on a device.
#: The levels of the board's black and white, and of the backdrop, from 0 to 1.
_BLACK, _WHITE, _BACKDROP = 0.12, 0.85, 0.45
#: The backdrop is this many times as far away as the board.
_BACKDROP_DISTANCE = 2.0
#: The pattern is drawn with this many pixels along a square, and then shrunk for each camera.
_SQUARE_PIXELS = 120
#: The board spans between these shares of main's view.
_MIN_SPAN, _MAX_SPAN = 0.45, 0.8
#: Its tilt lies between the first two, and its turn about its normal within the third. In radians.
_MIN_TILT, _MAX_TILT, _MAX_TURN = 0.2, 0.65, 0.25
#: Turning by this angle from pose to pose spreads any number of directions evenly.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_LOOK = Look(blur=0.6, noise=1.5, grey=True)


@dataclass(frozen=True, eq=False)
class BoardScene:
    """A calibration board in front of a grey backdrop.

    Attributes:
        board: a ChArUco board must name its dictionary.
        rig_from_board: the 4×4 pose of the board's centre. Its x runs across, and its y down.

    Examples:
        >>> import numpy as np
        >>> from ffx import sim
        >>> from ffx.boards import Board, BoardScene
        >>> pose = np.eye(4)
        >>> pose[2, 3] = 0.5
        >>> scene = BoardScene(Board.parse("chessboard:9x6:25mm"), pose)
        >>> _, depth = scene.render(sim.make_rig((40, 30), focal=40).main)
        >>> round(float(depth[15, 20]), 3), round(float(depth[0, 0]), 3)
        (0.5, 1.0)
    """

    board: Board
    rig_from_board: Matrix

    def render(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """Casts one ray through each pixel, as `sim.Scene` describes. Edges are antialiased."""
        board_from_camera = np.linalg.inv(camera.camera_from_rig @ self.rig_from_board)
        rays, pose = _rays(_Lens(camera)), torch.tensor(board_from_camera, dtype=torch.float32)
        directions = rotate(pose[:3, :3], rays)
        distance = -pose[2, 3] / directions[..., 2]
        squares = np.array(self.board.corners) + 3  # with the margins
        half_size = rays.new_tensor(squares * self.board.square / 2)
        place = (pose[:2, 3] + distance[..., None] * directions[..., :2]) / half_size
        on_board = (place.abs().amax(-1) < 1) & (distance > 0)

        # With texels of a pixel's size, bilinear sampling averages an edge as a pixel does.
        to_centre = float(pose[:3, 3].norm())
        texels = int(np.clip(camera.focal * self.board.square / to_centre, 1, _SQUARE_PIXELS))
        size = (squares * texels).tolist()
        texture = cv2.resize(_pattern(self.board), size, interpolation=cv2.INTER_AREA)
        level = functional.grid_sample(
            torch.from_numpy(texture)[None, None], place[None], "bilinear", "border", False
        )[0, 0]
        depth = torch.where(on_board, distance * rays[..., 2], _BACKDROP_DISTANCE * to_centre)
        return level.where(on_board, _BACKDROP)[..., None].expand(-1, -1, 3), depth


class _Lens:
    """A camera as a key for a cache. Two are equal if they have the same rays."""

    def __init__(self, camera: Camera) -> None:
        self.camera, self.key = camera, (camera.size, camera.model, camera.packed_lens.tobytes())

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lens) and self.key == other.key


@lru_cache(maxsize=4)
def _rays(lens: _Lens) -> Tensor:
    return lens.camera.rays()


@lru_cache(maxsize=1)
def _pattern(board: Board) -> Matrix:
    return np.where(board.image(_SQUARE_PIXELS), _WHITE, _BLACK).astype(np.float32)


def board_poses(board: Board, camera: Camera, count: int, seed: int = 0) -> list[Matrix]:
    """Poses in which a careful person would hold a board: all over the view, and tilted every way.

    Args:
        board: the board.
        camera: the camera whose view the board moves through.
        count: the number of poses.
        seed: fixes them.

    Returns:
        Each pose as the `rig_from_board` of a `BoardScene`.

    Examples:
        >>> from ffx import sim
        >>> from ffx.boards import Board, board_poses
        >>> camera = sim.make_rig((640, 480), focal=600).main
        >>> poses = board_poses(Board.parse("chessboard:9x6:50mm"), camera, count=5)
        >>> all(0.6 < pose[2, 3] < 1.4 for pose in poses)
        True
    """
    random = np.random.default_rng(seed)
    poses: list[Matrix] = []
    view = np.array(camera.size) / camera.focal
    extent = (np.array(board.corners) + 2) * board.square
    for index, span in enumerate(random.permutation(np.linspace(_MIN_SPAN, _MAX_SPAN, count))):
        distance = (extent / view).max() / span
        way = np.array([math.cos(index * _GOLDEN_ANGLE), math.sin(index * _GOLDEN_ANGLE)])
        offset = way / abs(way).max() * (view - extent / distance) / 2
        ray = camera.unproject(camera.K[:2, 2] + offset * camera.focal).numpy()
        axis, tilt = random.uniform(0, 2 * math.pi), random.uniform(_MIN_TILT, _MAX_TILT)
        turn = random.uniform(-_MAX_TURN, _MAX_TURN)
        rotation = np.array([tilt * math.cos(axis), tilt * math.sin(axis), turn])
        reach = distance if camera.fisheye else distance / ray[2]
        poses.append(camera.rig_from_camera @ rigid_transform(rotation, ray * reach))
    return poses


def photograph_board(
    board: Board, rig: Rig, folder: PathLike, poses: list[Matrix], seed: int = 0
) -> None:
    """Writes a frame of each pose to `main/`, `wide/` and `tof/`, for the cameras that a rig has.

    The ToF frames are raw samples. A floating lens moves anew for each pose.

    Args:
        board: a ChArUco board must name its dictionary.
        rig: the true calibration. A ToF camera needs a sensor with frequencies and phase steps.
        folder: where the cameras' folders go.
        poses: from `board_poses`.
        seed: fixes the noise, and the lens's movements.

    Examples:
        >>> from pathlib import Path
        >>> from ffx import sim
        >>> from ffx.boards import Board, board_poses, photograph_board
        >>> board, rig = Board.parse("chessboard:9x6:50mm"), sim.make_rig((48, 36), focal=45)
        >>> photograph_board(board, rig, "boards", board_poses(board, rig.main, count=1))
        >>> [path.as_posix() for path in sorted(Path("boards").glob("*/*"))]
        ['boards/main/00.png', 'boards/tof/00.npy', 'boards/wide/00.png']
    """
    for index, pose in enumerate(poses):
        scene, own_seed = BoardScene(board, pose), seed * len(poses) + index
        frames = capture(scene, rig, seed=own_seed, looks=(_LOOK, _LOOK)).snapshot
        for role, image in (("main", frames.main), ("wide", frames.wide)):
            if image is not None:
                write_image(Path(folder, role, f"{index:02}.png"), image[..., 0])
        if isinstance(frames.tof, Tensor):
            write_npy(Path(folder, "tof", f"{index:02}.npy"), frames.tof)
