"""Calibration from simulated boards, whose true rig is known."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from ffx import Camera, Rig, TofSensor, io, sim
from ffx.boards import Board, BoardScene, board_poses, calibrate_rig, photograph_board
from ffx.boards.detection import as_seen, detect
from ffx.geometry.camera import angle_between, pinhole, rigid_transform, spacing
from ffx.io.video import writing_video

#: This board looks the same from its other end.
BOARD = Board.parse("chessboard:6x4:70mm")
WIGGLING = np.zeros((2, 4, 2))
WIGGLING[1, 3] = 0.05, -0.04
PHONE = sim.make_rig((240, 180), 225, wide_scale=0.9, tof_scale=0.4)
RIG = Rig(
    replace(PHONE.main, floating=False),
    PHONE.wide,
    PHONE.tof,
    replace(PHONE.tof_sensor, wiggling_rad=WIGGLING, phase_sign=-1),
)
POSES = board_poses(BOARD, RIG.main, 8)


def photo(camera, pose, board=BOARD):
    colour, _ = BoardScene(board, pose).render(camera)
    return (255 * cv2.GaussianBlur(colour[..., 0].numpy().copy(), (0, 0), 0.6)).astype(np.uint8)


def photos(camera, poses=POSES):
    return [photo(camera, pose) for pose in poses]


def true_corners(camera, pose, board=BOARD):
    grid = np.indices((*board.corners, 1)).T.reshape(-1, 3)
    pose = camera.camera_from_rig @ pose
    return camera.project(
        board.square * (grid - grid.mean(0)) @ pose[:3, :3].T + pose[:3, 3]
    ).numpy()


def assert_close(found, true, focal=0.003, metres=0.002, degrees=0.2):
    assert (found.size, found.model) == (true.size, true.model)
    assert found.focal == pytest.approx(true.focal, rel=focal)
    assert spacing(found, true) < metres
    assert angle_between(found, true) < degrees


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    photograph_board(BOARD, RIG, folder, POSES)
    return folder


@pytest.fixture(scope="module")
def mains():
    return photos(RIG.main)


@pytest.fixture(scope="module")
def wides():
    return photos(RIG.wide)


def test_the_command_recovers_three_cameras_and_the_sensor(ffx, shots):
    folders = [word for role in ("main", "wide", "tof") for word in (f"--{role}", shots / role)]
    options = "--frequencies", "20,100", "--json", "-o", "rig.json"
    code, output, errors = ffx("calibrate", "--board", BOARD, *folders, *options)
    assert code == 0, errors
    rig, report = Rig.load("rig.json"), json.loads(output)
    assert_close(rig.main, RIG.main)
    assert_close(rig.wide, RIG.wide)
    assert_close(rig.tof, RIG.tof, focal=0.01, metres=0.005, degrees=0.5)
    assert not rig.main.floating
    assert rig.tof_sensor.phase_sign == -1
    # The simulated multipath adds about 0.02 rad.
    assert rig.tof_sensor.phase_offsets_rad == pytest.approx([0.3, 0.4], abs=0.04)
    assert rig.tof_sensor.wiggling_rad == pytest.approx(WIGGLING, abs=0.01)
    assert report["vertical_disparity"] < 0.06
    assert report["range_error"] < 0.003
    assert any("wiggling at 20 MHz" in sentence for sentence in report["advice"])
    assert io.read_image("rig.boards.png").float().std() > 10


def test_tof_exposes_a_square_of_the_wrong_size(shots):
    with pytest.raises(ValueError, match=r"measures 1.1\d m for each metre"):
        wrong = replace(BOARD, square=0.063)
        calibrate_rig(wrong, shots / "main", tof=shots / "tof", tof_sensor=PHONE.tof_sensor)


def test_a_depth_camera_gets_its_unit_from_maps_beside_its_amplitude(mains, tmp_path):
    for index, pose in enumerate(POSES):
        colour, depth = BoardScene(BOARD, pose).render(RIG.tof)
        distance = depth / RIG.tof.rays()[..., 2]
        amplitude = 900 * colour[..., 0] / distance**2
        io.write_image(tmp_path / f"{index}_ir.png", amplitude.to(torch.uint16))
        io.write_image(tmp_path / f"{index}_depth.png", (4000 * distance).to(torch.uint16))
    result = calibrate_rig(BOARD, mains, tof=tmp_path)
    assert result.rig.wide is None
    assert_close(result.rig.tof, RIG.tof, focal=0.01, metres=0.005, degrees=0.5)
    assert result.rig.tof_sensor.depth_unit_m == 0.00025
    assert result.range_error < 0.005
    assert any("tof_distance" in sentence for sentence in result.advice)


def test_untidy_folders_give_the_same_rig(ffx, shots, wides):
    shutil.copytree(shots / "main", "main")
    Path("main/._00.png").write_bytes(b"macOS")
    Path("main/08.png").write_bytes(b"\x89PNG, cut short")
    io.write_image("main/09.png", np.full((180, 240), 128, np.uint8))
    io.write_image("main/10.png", np.zeros((90, 120), np.uint8))
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.open("main/02.png").rotate(90, expand=True).save("main/02.png", exif=tags)
    # Wide has 12 bits and its own names. It lacks a frame, and the board moved before another.
    moved = rigid_transform(np.zeros(3), np.array([0, 0.01, 0])) @ POSES[6]
    for number, image in enumerate([*wides[:3], *wides[4:6], photo(RIG.wide, moved), wides[7]]):
        io.write_image(f"wide/IMG_{98 + number}.tif", 16 * image.astype(np.uint16))
    arguments = "--main", "main", "--wide", "wide/IMG_*", "--fixed", "-o", "rig.json"
    code, output, errors = ffx("calibrate", "--board", "chessboard:5x7:70mm", *arguments)
    assert code == 0, errors
    assert_close(Rig.load("rig.json").wide, RIG.wide)
    for said in ("08.png: truncated", "09.png: the board was not", "10.png: it is 120×90", "6x4"):
        assert said in output
    assert "02.png" not in output


def test_a_view_in_which_the_board_moved_is_dropped(mains, wides):
    moved = rigid_transform(np.zeros(3), np.array([0, 0.01, 0])) @ POSES[2]
    result = calibrate_rig(BOARD, mains, [*wides[:2], photo(RIG.wide, moved), *wides[3:]])
    assert [name for fit in result.cameras.values() for name in fit.dropped] == ["2"]
    assert not result.rig.main.floating
    assert_close(result.rig.wide, RIG.wide)


def test_an_upside_down_fisheye_pairs_with_a_camera_that_sees_only_parts():
    board = Board.parse("chessboard:10x8:45mm")
    pose = rigid_transform(np.array([0, 0, 3.1]), np.array([0.06, 0.01, 0]))
    fisheye = Camera((320, 240), pinhole(130, 130, 162, 117), [0.03, -0.01, 0, 0], "fisheye", pose)
    nearer = [np.diag([0.5, 0.5, 0.3, 1]) @ pose[:, 3:] for pose in POSES]
    poses = [np.hstack([pose[:, :3], place]) for pose, place in zip(POSES, nearer, strict=True)]
    main, wide = (
        [photo(camera, pose, board) for pose in poses[:6]] for camera in (RIG.main, fisheye)
    )
    assert len(detect(main[0], board).grid) < 60
    result = calibrate_rig(board, main, wide)
    assert_close(result.rig.main, RIG.main)
    assert_close(result.rig.wide, fisheye)


def test_a_floating_lens_is_noticed(wides):
    random = np.random.default_rng(0)
    moved = [photo(sim.float_lens(RIG.main, 0.01, random), pose) for pose in POSES]
    result = calibrate_rig(BOARD, moved, wides)
    assert result.rig.main.floating
    assert spacing(result.rig.main, result.rig.wide) == pytest.approx(0.1, rel=0.02)
    with pytest.raises(ValueError, match="the cameras disagree"):
        calibrate_rig(BOARD, moved, wides, floating=False)


def test_videos_that_start_apart_and_repeat_each_pose(mains, wides, tmp_path):
    for name, images in (("main", mains[:6]), ("wide", [wides[7], *wides[:6]])):
        with writing_video(tmp_path / f"{name}.mp4") as write:
            for image in np.repeat(images, 2, 0):
                write(image)
    result = calibrate_rig(BOARD, tmp_path / "main.mp4", tmp_path / "wide.mp4")
    assert (result.cameras["main"].frames, len(result.cameras["main"].used)) == (12, 6)
    assert_close(result.rig.wide, RIG.wide, focal=0.01, metres=0.005, degrees=0.5)


def test_cameras_that_film_a_moving_board_out_of_step_are_synchronised():
    def pose(time):
        turn = 0.5 * np.sin([0.33 * time, 0.26 * time + 2, 0])
        return rigid_transform(
            turn, np.array([0.05, 0, 1]) + 0.13 * np.sin([0.3 * time, 0.2 * time - 1, 0])
        )

    times = np.arange(14)
    main, wide = photos(RIG.main, map(pose, times)), photos(RIG.wide, map(pose, times + 0.3))
    result = calibrate_rig(BOARD, main, wide)
    assert "0.30 of a frame" in result.notes[0]
    assert not result.rig.main.floating
    assert_close(result.rig.wide, RIG.wide, focal=0.01, degrees=0.5)


def test_a_charuco_board_is_recognised_and_each_corner_identified():
    true = replace(Board.parse("charuco:7x6:50mm:36mm:5X5_100"), legacy=True)
    camera, pose = (
        RIG.main.scaled(2),
        rigid_transform(np.array([0.3, 0, 3]), np.array([0.15, 0, 0.5])),
    )
    image = photo(camera, pose, true)
    board = as_seen(Board.parse("charuco:6x7:50mm"), [image])
    assert (board.corners, board.dictionary, board.legacy) == ((6, 5), "5X5_1000", True)
    corners = detect(image, board)
    assert corners.identified
    assert 15 < len(corners.grid) < 30
    expected = true_corners(camera, pose, true)[corners.grid @ [1, 6]]
    assert abs(corners.pixels - expected).max() < 0.15


def test_hidden_corners_are_left_out_and_the_rest_are_exact():
    image, expected = photo(RIG.main, POSES[0]), true_corners(RIG.main, POSES[0])
    cv2.circle(image, expected[0].round().astype(int).tolist(), 7, 150, -1)
    corners = detect(image, BOARD)
    misses = np.linalg.norm(corners.pixels[:, None] - expected, axis=2).min(1)
    assert len(misses) == len(expected) - 1
    assert misses.max() < 0.1


def test_poor_views_are_refused_with_what_to_shoot(mains, wides):
    facing = [rigid_transform(np.zeros(3), pose[:3, 3]) for pose in POSES[:5]]
    for frames, message in [
        ([mains[:2]], "too few views.*tilted by about 30°"),
        ([mains[:2] * 3], "too similar.*only 2 of the 4"),
        ([photos(RIG.main, facing)], "too similar.*tilt varies"),
        ([mains[:5], [image[:, ::-1] for image in wides[:5]]], "mirrored"),
        ([[np.zeros((1, 500), np.uint8)]], "found in none of the 1 frames"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrate_rig(BOARD, *frames)


def test_the_advice_names_the_bare_parts_of_the_image(mains):
    padded = [np.pad(image, ((0, 0), (0, 120)), "edge") for image in mains[:5]]
    advice = calibrate_rig(BOARD, padded, lenses={"main": "pinhole"}).advice
    assert "main: take at least 5 more views; it has only 5" in advice
    assert any("top right, " in line and line.endswith("bottom right") for line in advice)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--board chessboard:9x6:25", "with its unit"),
        ("--board chessboard:9x6:25m", "a square's side must be"),
        ("--board chessboard:2x6:25mm", "3 to 100 inner corners"),
        ("--board charuco:9x6:20mm:25mm", "smaller than a square"),
        ("--board charuco:9x6:20mm:9X9", "no dictionary"),
        ("--wide nowhere", "no such folder"),
        ("--wide main", "the same files"),
        ("--tof depth", "these are depth maps"),
        ("--tof depth --frequencies 20e6", "in MHz"),
        ("--frequencies 20", "need the ToF camera's frames"),
        ("--lens wide=barrel", "pinhole, fisheye"),
        ("--sensor rig.json", "one of the inputs"),
        ("-o main/0.png", "a .json file"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_lost(ffx, arguments, message):
    for name in ("main/0.png", "depth/depth_0.png"):
        io.write_image(name, np.zeros((8, 8), np.uint8))
    Rig(tof_sensor=TofSensor(depth_unit_m=0.01)).save("rig.json")
    usual = "--board", BOARD, "--main", "main", "-o", "rig.json"
    code, _, errors = ffx("calibrate", *usual, *arguments.split())
    assert code == 1
    assert message in errors
    assert Rig.load("rig.json").tof_sensor.depth_unit_m == 0.01
