"""Follows docs/tutorial.md on its simulated files, and draws its pictures into docs/tutorial/."""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from ffx.geometry.camera import rigid_transform

ROOT = Path(__file__).resolve().parents[1]
#: The pictures' width in pixels, and a JPEG quality that keeps each under 100 kB.
WIDTH, QUALITY = 960, 78


def follow_tutorial() -> dict:
    """Runs the page's Python and console blocks in this folder. Returns their variables."""
    subprocess.run([sys.executable, ROOT / "examples/tutorial_files.py", "."], check=True)
    variables: dict = {}
    page = (ROOT / "docs/tutorial.md").read_text()
    for language, code in re.findall(r"```(python|console)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, variables)
        else:
            for command in re.findall(r"^\$ (.*)", code, re.MULTILINE):
                subprocess.run([sys.executable, "-m", *command.split()], check=True)
    return variables


def boards(corners: tuple[int, int]) -> np.ndarray:
    """The first board in each camera, with its detected corners."""
    panels = []
    for name in ("main", "wide", "tof"):
        image = cv2.imread(f"boards/{name}/00.png")
        found = cv2.findChessboardCorners(image, corners)[1]
        scale = 480 / len(image)
        panel = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        cv2.drawChessboardCorners(panel, corners, (found + 0.5) * scale - 0.5, True)
        panels.append(cv2.copyMakeBorder(panel, 2, 2, 2, 2, cv2.BORDER_CONSTANT))
    return np.hstack(panels)


def cloud(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    """The points (H, W, 3), coloured by `image`, from above and to the left of the camera."""
    known = np.isfinite(points).all(2)
    points, colours = points[known], image[known]
    centre = np.median(points, 0)
    rotation = rigid_transform(np.array([0.1, -0.15, 0]), np.zeros(3))[:3, :3]
    seen = (points - centre) @ rotation.T + [0, 0, 1.1 * centre[2]]
    xy = seen[:, :2] / seen[:, 2:]
    low, high = np.percentile(xy, [0.1, 99.9], axis=0)
    scale = WIDTH / (high - low)[0]
    size = np.ceil((high - low) * scale).astype(int)
    picture = np.full((size[1], size[0], 3), 255, np.uint8)
    for index in np.argsort(-seen[:, 2]):  # far points first, so that near ones cover them
        x, y = ((xy[index] - low) * scale).astype(int)
        if x >= 0 and y >= 0:
            picture[y : y + 2, x : x + 2] = colours[index]
    return picture


def save(name: str, picture: np.ndarray, width: int = WIDTH) -> None:
    scale = width / picture.shape[1]
    small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    path = ROOT / "docs/tutorial" / f"{name}.jpg"
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), small, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    tutorial = follow_tutorial()
    save("boards", boards((9, 6)))
    save("check", cv2.imread("desk/rig.check.png"), width=800)
    save("preview", cv2.imread("depth/desk/preview.png"))

    save("cloud", cloud(tutorial["points"].numpy(), cv2.imread("main.png")), width=640)
