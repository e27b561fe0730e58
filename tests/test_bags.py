"""ROS bags are read as they are, and damage costs only the frames that it hits."""

import shutil
import sqlite3
import struct
import sys
import tempfile
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import recording_files as files
from recording_files import (
    HEIGHT,
    START,
    WIDTH,
    BagFile,
    K,
    numbers_in,
    picture,
    says,
    sources,
    time_of,
)
from rosbags.highlevel import AnyReader

from ffx import Camera, Rig
from ffx.sequences import Sequence

pytestmark = pytest.mark.filterwarnings("ignore::ffx.sequences.SequenceWarning")

KINDS = [
    ("bag", None),
    ("bag", "bz2"),
    ("bag", "lz4"),
    ("db3", None),
    ("db3", "message"),
    ("db3", "file"),
    ("mcap", None),
    ("mcap", "storage"),
    ("mcap", "file"),
]
DEPTH = (1000 + 37 * picture(0, 9).astype(np.uint16)) * (picture(0, 8) > 60)
#: The rotation from a camera's optical frame to its body frame, as a quaternion (REP 103).
OPTICAL = (-0.5, 0.5, -0.5, 0.5)


def only_file(path):
    return path if path.is_file() else next(p for p in path.iterdir() if p.suffix != ".yaml")


@pytest.mark.parametrize(("storage", "compression"), KINDS)
def test_a_bag_is_paired_by_its_headers(storage, compression, tmp_path):
    path = BagFile(storage, compression).stereo(range(8)).write(tmp_path / "a")
    path = path.rename(path.with_stem("walk #1? 50%"))
    for given in {path, only_file(path)}:
        sequence = Sequence.open(given)
        assert numbers_in(sequence) == numbers_in(sequence) == list(range(8))
        assert sequence.names[3] == str(time_of(3))
        assert sequence.rig.wide.position == pytest.approx([0.1, 0, 0])
        assert np.array_equal(sequence[2].main[..., 0], picture(2))
        assert not sequence.problems


def test_dropped_frames_and_unequal_counts_shift_nothing(tmp_path):
    dropped = {("left", 0), ("right", 4), ("left", 8), ("right", 14), ("right", 15)}
    sequence = Sequence.open(BagFile().stereo(range(16), dropped).write(tmp_path / "a"))
    assert numbers_in(sequence) == [1, 2, 3, 5, 6, 7, 9, 10, 11, 12, 13]
    assert says(sequence, f"/right/image_raw dropped 1 frame, after {time_of(3)}")


@pytest.mark.parametrize("storage", ["bag", "mcap", "db3"])
def test_a_truncated_bag_keeps_every_whole_pair(storage, tmp_path):
    path = only_file(BagFile(storage).stereo(range(30)).write(tmp_path / "a"))
    data = path.read_bytes()
    for share in (0.55, 0.7, 0.85):
        path.write_bytes(kept := data[: int(len(data) * share)])
        whole = [n for n in range(30) if all(picture(n, c).tobytes() in kept for c in (0, 1))]
        sequence = Sequence.open(path)
        assert numbers_in(sequence) == whole != []
        assert says(sequence, "truncated")


@pytest.mark.parametrize(
    ("storage", "compression"), [k for k in KINDS if k[1] not in (None, "file")]
)
def test_a_truncated_compressed_bag_keeps_its_start(storage, compression, tmp_path):
    path = only_file(BagFile(storage, compression).stereo(range(30)).write(tmp_path / "a"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    sequence = Sequence.open(path)
    numbers = numbers_in(sequence)
    assert numbers == list(range(len(numbers))) and len(numbers) >= 15
    assert says(sequence, "truncated")


@pytest.mark.parametrize(("storage", "compression"), [("db3", None), ("mcap", "file")])
def test_a_large_image_that_is_cut_is_not_padded(storage, compression, tmp_path, monkeypatch):
    bag, rng = BagFile(storage, compression), np.random.default_rng(0)
    images = rng.integers(1, 256, (6, 2, 200, 300), np.uint8)
    for number, side in np.ndindex(6, 2):
        bag.image(f"/cam{side}/image", images[number, side], time=time_of(number))
    path = only_file(bag.write(tmp_path / "a"))
    data = path.read_bytes()
    cut = data.find(images[4, 1].tobytes()[-20:]) if storage == "db3" else len(data) * 4 // 5
    path.write_bytes(data[:cut])
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    sequence = Sequence.open(path)
    found = [np.stack([shot.main, shot.wide])[..., 0] for shot in sequence]
    assert len(found) >= (4 if storage == "db3" else 3)
    assert np.array_equal(found, images[: len(found)])
    assert says(sequence, "truncated") and not any(scratch.iterdir())


def test_a_truncated_database_keeps_the_rows_whose_inner_pages_are_lost(tmp_path):
    bag = BagFile("db3").stereo(range(4))
    filler = bag.make("std_msgs/String", "x" * 3000)
    for _ in range(600):  # more leaves than one inner page holds
        bag.add("/log", filler, time_of(9))
    path = only_file(bag.write(tmp_path / "a"))
    path.write_bytes(path.read_bytes()[:200_000])
    assert numbers_in(Sequence.open(path)) == [0, 1, 2, 3]


def test_a_ros1_bag_that_was_never_closed(tmp_path):
    data = bytearray(BagFile().stereo(range(8)).write(tmp_path / "a").read_bytes())
    # The recorder fills in the index's position and the last chunk's sizes only at the end.
    at = data.find(b"index_pos=") + 10
    data[at : at + 8] = bytes(8)
    at = data.rfind(b"size=") + 5
    (size,) = struct.unpack_from("<I", data, at)
    data[at : at + 8] = bytes(8)
    (tmp_path / "b.bag.active").write_bytes(data[: at + 8 + size])
    sequence = Sequence.open(tmp_path / "b.bag.active")
    assert numbers_in(sequence) == list(range(8))
    assert len(sequence.problems) == 1 and says(sequence, "no index")


@pytest.mark.parametrize(("storage", "compression"), [*KINDS[:4], *KINDS[6:8]])
def test_damage_within_a_bag_costs_only_its_own_frames(storage, compression, tmp_path):
    path = only_file(BagFile(storage, compression).stereo(range(30)).write(tmp_path / "a"))
    data = bytearray(path.read_bytes())
    at = len(data) // 2 // 4096 * 4096
    data[at : at + 4096] = bytes(4096)  # a lost block of the disk
    path.write_bytes(data)
    sequence = Sequence.open(path)
    assert sequence.names[-1] == str(time_of(29)) and 23 <= len(sequence) < 30
    assert says(sequence, "damaged")


def test_messages_in_a_write_ahead_log_are_read_and_the_files_left_alone(tmp_path):
    path = only_file(BagFile("db3").stereo(range(3)).write(tmp_path / "a"))
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    ids = dict(database.execute("SELECT name, id FROM topics"))
    for time, topic, _, data in BagFile("db3").stereo(range(3, 6)).messages:
        database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", (ids[topic], time, data))
    database.commit()
    killed = shutil.copytree(path.parent, tmp_path / "killed")
    database.close()
    (killed / "metadata.yaml").unlink()
    before = {file: file.read_bytes() for file in killed.iterdir()}
    sequence = Sequence.open(killed)
    assert numbers_in(sequence) == list(range(6))
    assert says(sequence, "metadata.yaml is missing")
    assert {file: file.read_bytes() for file in killed.iterdir()} == before


@pytest.mark.parametrize(
    ("storage", "name"), [("bag", "run_2024-05-01-10-00-{0:02}_{0}.bag"), ("mcap", "run_{0}.mcap")]
)
def test_a_split_bag_is_one_sequence(storage, name, tmp_path):
    (folder := tmp_path / "run").mkdir()
    messages = sorted(BagFile(storage).stereo(range(24)).messages)
    for part in range(12):
        bag = BagFile(storage)
        bag.messages = messages[8 * part : 8 * part + 8]
        only_file(bag.write(tmp_path / f"part{part}")).rename(folder / name.format(part))
    assert numbers_in(Sequence.open(folder)) == list(range(24))

    (folder / name.format(5)).unlink()
    (folder / name.format(11)).write_bytes(b"")
    sequence = Sequence.open(folder)
    assert {0, 8, 14, 20} <= set(numbers_in(sequence))
    assert says(sequence, "lacks 1 of the parts 0 to 11") and says(sequence, "the file is empty")

    shutil.copy(folder / name.format(0), folder / name.format(12))
    with pytest.raises(ValueError, match="does not follow on"):
        Sequence.open(folder)
    shutil.copy(folder / name.format(0), folder / f"other_3.{storage}")
    with pytest.raises(ValueError, match="several bags"):
        Sequence.open(folder)


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3", "a.db3.zstd"])
def test_a_file_that_is_no_bag_is_refused(name, tmp_path):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=f"{name}: not a"):
        Sequence.open(tmp_path / name)


def test_a_bags_pixels_are_not_held_in_memory(tmp_path):
    bag, image = BagFile("mcap", "storage"), np.zeros((400, 500), np.uint8)
    for number, side in np.ndindex(60, 2):
        bag.image(f"/cam{side}/image", image, time=time_of(number))
    path = bag.write(tmp_path / "a")
    Sequence.open(path)  # imports
    tracemalloc.start()
    count = sum(1 for _ in Sequence.open(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 60 and peak < 30 * image.nbytes


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("ffx.sequences.formats.bags.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(ImportError, match=r"rosbags: pip install \"\.\[ros\]\""):
        Sequence.open(tmp_path / "a.bag")


@pytest.mark.parametrize("fault", ["the same time", "different clocks"])
def test_useless_headers_give_way_to_the_time_of_recording(fault, tmp_path):
    bag = BagFile()
    for number, side in np.ndindex(4, 2):
        stamp = 0 if fault == "the same time" else time_of(number) - side * START
        bag.image(f"/cam{side}/image", picture(number, side), time=stamp, logged=time_of(number))
    sequence = Sequence.open(bag.write(tmp_path / "a"))
    assert numbers_in(sequence) == [0, 1, 2, 3] and says(sequence, fault)


def mosaic(rgb, pattern):
    return np.tile(
        [[rgb["rgb".index(c)] for c in row] for row in (pattern[:2], pattern[2:])], (12, 16)
    )


def filled(*values, dtype=np.uint8):
    return np.tile(np.array(values, dtype), (HEIGHT, WIDTH, 1))


RGB = (200, 100, 50)
Y, U, V = 122, 91, 175  # that colour, by BT.601
PLANAR = np.r_[np.full((24, 32), Y), np.tile([V, U], (12, 16))].astype(np.uint8)


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", filled(*RGB)),
        ("rgb8", np.pad(filled(*RGB), [(0, 0), (0, 4), (0, 0)])),  # padded rows
        ("bgr8", filled(*RGB[::-1])),
        ("8UC3", filled(*RGB[::-1])),
        ("bgra8", filled(*RGB[::-1], 255)),
        ("rgba8", filled(*RGB, 255)),
        ("bgr16", filled(*(256 * value for value in RGB[::-1]), dtype=">u2")),
        *(
            (f"bayer_{p}8", mosaic(RGB, p).astype(np.uint8))
            for p in ("rggb", "bggr", "gbrg", "grbg")
        ),
        ("bayer_grbg16", (256 * mosaic(RGB, "grbg")).astype(np.uint16)),
        ("yuv422", np.tile(np.uint8([U, Y, V, Y]), (24, 16))),
        ("yuv422_yuy2", np.tile(np.uint8([Y, U, Y, V]), (24, 16))),
        ("nv21", PLANAR),
        ("jpeg", files.encoded(filled(*RGB[::-1]), ".jpg")),
        ("rgb8; png compressed bgr8", files.encoded(filled(*RGB[::-1]))),
        ("rgb8; png compressed rgb8", files.encoded(filled(*RGB))),
        ("bayer_gbrg8; png compressed ", files.encoded(mosaic(RGB, "gbrg").astype(np.uint8))),
        ("zstd", struct.pack("<IIBII4s", 24, 32, 0, 96, 4, b"rgb8") + zlib.compress(filled(*RGB))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_image_encodings(encoding, pixels, tmp_path):
    bag = BagFile()
    for side in ("left", "right"):
        if isinstance(pixels, bytes):
            bag.compressed(f"/{side}/image/compressed", pixels, encoding)
        else:
            bag.image(f"/{side}/image", pixels, encoding, shape=(HEIGHT, WIDTH))
    image = Sequence.open(bag.write(tmp_path / "a"))[0].main.numpy()
    assert image.shape == (HEIGHT, WIDTH, 3)
    assert abs(image - np.array(RGB)).max() <= 2


def quantised(metres):
    """As `compressedDepth` stores floats by default, after its header."""
    scale = 100.0 * 101
    offset = 1 - scale / 20
    inverse = np.where(metres > 0, scale / metres.clip(0.1) + offset, 0).astype(np.uint16)
    return struct.pack("<iff", 0, scale, offset), inverse


HEADER, INVERSE = quantised(DEPTH / 1000)


@pytest.mark.parametrize(
    ("encoding", "data", "tolerance"),
    [
        ("16UC1", DEPTH, 0),
        ("mono16", DEPTH.astype(">u2"), 0),
        ("32FC1", np.where(DEPTH, DEPTH / 1000, np.nan).astype("f4"), 1e-6),
        ("16UC1; png compressed ", files.encoded(DEPTH), 0),
        ("16UC1; compressedDepth", bytes(12) + files.encoded(DEPTH), 0),
        ("16UC1; compressedDepth rvl", bytes(12) + files.rvl(DEPTH), 0),
        ("32FC1; compressedDepth png", HEADER + files.encoded(INVERSE), 2e-3),
        ("32FC1; compressedDepth rvl", HEADER + files.rvl(INVERSE), 2e-3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_depth_encodings(encoding, data, tolerance, tmp_path):
    bag = BagFile()
    for time in (START, time_of(1)):
        bag.image("/rgb/image", picture(0), time=time, frame="camera")
    bag.info("/rgb/camera_info")
    if isinstance(data, bytes):
        bag.compressed("/depth/image/compressedDepth", data, encoding, frame="camera")
        bag.compressed("/depth/image/compressedDepth", data[:-200], encoding, time_of(1))
    else:
        bag.image("/depth/image", data, encoding, frame="camera")
        bag.image("/depth/image", data[1:], encoding, time_of(1), shape=DEPTH.shape)
    sequence = Sequence.open(bag.write(tmp_path / "a"))
    (shot,) = sequence
    depth = np.nan_to_num(shot.tof.depth.numpy())
    assert np.allclose(depth * (1000 if "32F" in encoding else 1), DEPTH, tolerance, 0)
    assert says(sequence, f"frame {time_of(1)}")


def test_images_that_cannot_be_read_are_named(tmp_path):
    bag = BagFile()
    for side in ("left", "right"):
        bag.compressed(f"/{side}/image/compressed", b"\0\0\0\1", "h264")
    with pytest.raises(ValueError, match=r"video stream \(h264\)"):
        Sequence.open(bag.write(tmp_path / "a"))
    bag.stereo([0])
    assert sources(Sequence.open(bag.write(tmp_path / "b")))[0] == "/left/image_raw"


def add_streams(bag, streams):
    """Each stream is an image topic, its encoding and frame, and its `camera_info`'s arguments."""
    for topic, encoding, frame, info in streams:
        pixels = {"mono8": picture(0), "rgb8": filled(*RGB), "32FC1": DEPTH.astype("f4") / 1000}
        bag.image(topic, pixels.get(encoding, DEPTH), encoding, frame=frame)
        if info is not None:
            bag.info(topic.rpartition("/")[0] + "/camera_info", frame=frame, **info)
    return bag


def test_a_realsense_drivers_bag(tmp_path):
    bag = add_streams(
        BagFile("mcap"),
        [
            ("/camera/infra1/image_rect_raw", "mono8", "infra1_optical", {}),
            ("/camera/infra2/image_rect_raw", "mono8", "infra2_optical", {"x": 0.05}),
            ("/camera/color/image_raw", "rgb8", "color_optical", {}),
            (
                "/camera/depth/image_rect_raw",
                "16UC1",
                "depth_optical",
                {"K": K * [[0.7], [0.7], [1]]},
            ),
            ("/camera/aligned_depth_to_color/image_raw", "16UC1", "color_optical", {}),
        ],
    )
    # Without transforms, only the aligned depth can be placed.
    sequence = Sequence.open(bag.write(tmp_path / "a"), wide=False)
    assert sources(sequence)[1] == "/camera/aligned_depth_to_color/image_raw"

    for name, left in (("infra1", 0), ("infra2", -0.05), ("color", 0.015), ("depth", 0)):
        bag.link("camera_link", name, (0, left, 0))
        bag.link(name, f"{name}_optical", (0, 0, 0), OPTICAL)
    sequence = Sequence.open(path := bag.write(tmp_path / "b"))
    assert [name.split("/")[2] for name in sources(sequence)] == ["infra1", "infra2", "depth"]
    assert sequence.rig.wide.position == pytest.approx([0.05, 0, 0])
    sequence = Sequence.open(path, wide=False)
    assert [name.split("/")[2] for name in sources(sequence)] == ["color", "depth"]
    assert sequence.rig.tof.position == pytest.approx([0.015, 0, 0])
    # The infrared camera's projection is relative to its own partner, not to the colour camera.
    topics = {"main": "/camera/infra2/image_rect_raw", "wide": "camera/color/image_raw"}
    bag.info("/camera/color/camera_info", K=K * [[1.2], [1.2], [1]], time=START - 1)
    bag.messages = [m for m in bag.messages if m[:2] != (START, "/camera/color/camera_info")]
    rig = Sequence.open(bag.write(tmp_path / "c"), topics=topics).rig
    assert rig.wide.position == pytest.approx([-0.065, 0, 0])
    assert rig.tof.position == pytest.approx([-0.05, 0, 0])


def test_a_realsense_viewers_bag(tmp_path):
    bag, zeros = BagFile(), np.zeros((3, 3))
    for stream, pixels, encoding, x in (
        ("sensor_0/Depth_0", DEPTH, "mono16", 0),
        ("sensor_0/Infrared_1", picture(0), "8UC1", 0),
        ("sensor_0/Infrared_2", picture(0, 1), "8UC1", -0.05),
        ("sensor_1/Color_0", filled(*RGB), "rgb8", 0.015),
    ):
        stream = f"/device_0/{stream}"
        bag.image(f"{stream}/image/data", pixels, encoding, frame="1", extra=bytes(4))
        lens = {"D": [0.1, 0, 0, 0, 0], "model": "Inverse Brown Conrady", "R": zeros, "P": zeros}
        bag.info(f"{stream}/info/camera_info", time=0, **lens)
        bag.add(f"{stream}/tf/0", bag.pose((x, 0, 0)))
    bag.add("/device_0/sensor_0/option/Depth_Units/value", bag.make("std_msgs/Float32", 0.00025))
    rig = Sequence.open(path := bag.write(tmp_path / "a")).rig
    assert rig.wide.position == pytest.approx([0.05, 0, 0])
    rig = Sequence.open(path, wide=False).rig
    assert rig.tof.position == pytest.approx([0.015, 0, 0]) and rig.main.distortion[0] == 0.1
    assert rig.tof_sensor.depth_unit_m == pytest.approx(0.00025)


@pytest.mark.parametrize(
    ("rectified", "raw"),
    [
        ("{}/image_rect_color", "{}_raw/image_raw_color"),
        ("{}/color/rect/image", "{}/color/raw/image"),
    ],
)
def test_a_zeds_bag(rectified, raw, tmp_path):
    streams = [("/zed/depth/depth_registered", "32FC1", "zed_left_camera_optical_frame", {})]
    streams += [("/zed/confidence/confidence_map", "32FC1", "zed_left_camera_optical_frame", None)]
    for side, x in (("left", 0), ("right", 0.12), ("rgb", 0)):
        frame = f"zed_{'right' if x else 'left'}_camera_optical_frame"
        streams += [("/zed/" + rectified.format(side), "rgb8", frame, {"x": x})]
        streams += [("/zed/" + raw.format(side), "rgb8", frame, {"x": x, "D": [0.1, 0, 0, 0, 0]})]
        grey = rectified.format(side).replace("color", "gray")
        streams += [(f"/zed/{grey}", "mono8", frame, {"x": x})]
    sequence = Sequence.open(add_streams(BagFile("db3"), streams).write(tmp_path / "a"))
    pair = ["/zed/" + rectified.format(side) for side in ("left", "right")]
    assert sources(sequence) == [*pair, "/zed/depth/depth_registered"]
    assert sequence.rig.wide.position == pytest.approx([0.12, 0, 0])
    assert sequence.rig.tof.position == pytest.approx([0, 0, 0])


@pytest.mark.parametrize("distortion", [0.1, 0])
@pytest.mark.parametrize("offsets", [(0.075, 0), (0, 0.075)])
def test_an_oaks_bag(offsets, distortion, tmp_path):
    projection = K * [[1.1], [1.1], [1]]
    lens = {"D": [distortion] + [0] * 7, "P": projection, "model": "rational_polynomial"}
    streams = [
        (f"/oak/{side}/image_raw", "mono8", f"oak_{side}_camera_optical_frame", lens | {"x": x})
        for side, x in zip(("left", "right"), offsets, strict=True)
    ]
    streams += [("/oak/stereo/image_raw", "16UC1", "oak_right_camera_optical_frame", {})]
    rig = Sequence.open(add_streams(BagFile("db3"), streams).write(tmp_path / "a")).rig
    assert rig.wide.position == pytest.approx([0.075, 0, 0])
    assert rig.tof.position == pytest.approx([0.075, 0, 0])
    assert rig.main.focal == pytest.approx(30 if distortion else 33)


def test_an_azure_kinects_bag(tmp_path):
    lens = {"K": K * [[0.6], [0.6], [1]], "D": [0.5] * 2 + [0] * 6, "model": "rational_polynomial"}
    streams = [
        ("/rgb/image_raw", "rgb8", "rgb_camera_link", {}),
        ("/depth/image_raw", "32FC1", "depth_camera_link", lens),
        ("/ir/image_raw", "mono16", "depth_camera_link", lens),
        ("/rgb_to_depth/image_raw", "rgb8", "depth_camera_link", lens),
    ]
    bag = add_streams(BagFile(), streams)
    with pytest.raises(ValueError, match="no fixed transform leads from 'rgb_camera_link'"):
        Sequence.open(bag.write(tmp_path / "a"))
    bag.link("/depth_camera_link", "/rgb_camera_link", (0.032, 0, 0))
    add_streams(bag, [("/depth_to_rgb/image_raw", "32FC1", "rgb_camera_link", {})])
    sequence = Sequence.open(bag.write(tmp_path / "b"))
    assert sources(sequence) == ["/rgb/image_raw", "/depth/image_raw"]
    assert sequence.rig.tof.position == pytest.approx([-0.032, 0, 0])
    assert Sequence.open(tmp_path / "b.bag", rectified=True).rig.tof.distortion[0] == 0.5


def test_raw_and_rectified_topics_get_their_own_cameras(tmp_path):
    turn, offset = cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0], np.array([-0.1, 0.003, 0.002])
    D, bag = np.array([-0.1, 0.01, 0, 0, 0]), BagFile()
    R1, R2, P1, P2, *_ = cv2.stereoRectify(K, D, K, D, (WIDTH, HEIGHT), turn, offset[:, None])
    for side, R, P in (("left", R1, P1), ("right", R2, P2)):
        bag.info(f"/{side}/camera_info", -P[0, 3] / P[0, 0], D=D, R=R, P=P[:, :3])
        for name in ("image_raw", "image_rect"):
            bag.image(f"/{side}/{name}", picture(0))
    path = bag.write(tmp_path / "a")
    rig = Sequence.open(path).rig
    assert np.allclose(rig.main.K, P1[:, :3]) and not rig.main.distortion.any()
    assert rig.wide.position == pytest.approx([np.linalg.norm(offset), 0, 0])
    rig = Sequence.open(path, topics={"main": "/left/image_raw"}).rig
    assert np.allclose(rig.wide.camera_from_rig[:3], np.c_[turn, offset])
    assert np.array_equal(rig.wide.distortion, D)
    rig = Sequence.open(path, topics={"main": "/left/image_raw"}, rectified=True).rig
    assert np.allclose(rig.main.K, P1[:, :3])


def test_two_stereo_pairs_need_a_choice(tmp_path):
    bag = BagFile().stereo([0], namespace="/front").stereo([1], namespace="/rear")
    path = bag.write(tmp_path / "a")
    with pytest.raises(ValueError, match=r"more than one stereo pair.*--topic.*/rear/left"):
        Sequence.open(path)
    assert numbers_in(Sequence.open(path, topics={"main": "/rear/left/image_raw"})) == [1]
    with pytest.raises(ValueError, match="has no images on /side"):
        Sequence.open(path, topics={"main": "/side"})


def test_cameras_of_any_name_are_paired_by_a_transform_that_does_not_move(tmp_path):
    lens = {"D": [0, 0, 0, 0, 0], "model": "equidistant"}
    bag = add_streams(BagFile(), [(f"/{n}/image", "mono8", n, lens) for n in ("a", "b")])
    for number in range(3):
        bag.link("a", "b", (-0.3, 0, 0), topic="/tf", time=time_of(number))
    sequence = Sequence.open(bag.write(tmp_path / "fixed"))
    assert sources(sequence) == ["/b/image", "/a/image"] and sequence.rig.main.fisheye
    assert sequence.rig.wide.position == pytest.approx([0.3, 0, 0])
    sequence = Sequence.open(tmp_path / "fixed.bag", topics={"main": "/a/image"})
    assert sequence.rig.wide.position == pytest.approx([-0.3, 0, 0])
    bag.link("a", "b", (-0.31, 0, 0), topic="/tf", time=time_of(1) + 1)
    with pytest.raises(ValueError, match="no baseline"):
        Sequence.open(
            bag.write(tmp_path / "moving"), topics={"main": "/b/image", "wide": "/a/image"}
        )


def test_a_bag_without_camera_info_takes_its_topics_from_kalibr(tmp_path):
    bag = BagFile()
    for camera, name in enumerate(("/z", "/y", "/x")):
        bag.image(name, picture(0, camera))
    bag.image("/depth", DEPTH, "16UC1")
    files.save(tmp_path / "chain.yaml", files.kalibr_chain("/z", "/y"))
    sequence = Sequence.open(bag.write(tmp_path / "a"), rig=tmp_path / "chain.yaml")
    assert numbers_in(sequence) == [0] and sources(sequence) == ["/z", "/y"]
    assert sequence.rig.wide.position == pytest.approx([0.2, 0, 0])


def test_a_users_rig_decides_which_sensors_are_read(tmp_path):
    bag = add_streams(
        BagFile().stereo([0]),
        [("/color/image", "rgb8", "", None), ("/depth/image", "16UC1", "", None)],
    )
    camera, path = Camera((WIDTH, HEIGHT), K), bag.write(tmp_path / "a")
    assert sources(Sequence.open(path, rig=Rig(camera, tof=camera))) == [
        "/color/image",
        "/depth/image",
    ]
    assert says(Sequence.open(path), "/depth/image was left out")


def test_camera_info_of_another_size_is_refused_unless_it_is_the_same_view(tmp_path):
    double = {"size": (64, 48), "K": np.array([[60, 0, 31.5], [0, 60, 23.5], [0, 0, 1]])}
    streams = [(f"/cam{n}/image", "mono8", "", double | {"x": 0.1 * n}) for n in (0, 1)]
    path = add_streams(BagFile(), streams).write(tmp_path / "a")
    with pytest.raises(ValueError, match=r"32×24, but its camera_info is for 64×48.*--resized"):
        Sequence.open(path)
    assert np.allclose(Sequence.open(path, resized=True).rig.main.K, K)


def test_a_calibration_that_changes_holds_from_then_on(tmp_path):
    bag = BagFile().stereo(range(2))
    for side, name in enumerate(("left", "right")):
        bag.info(f"/{name}/camera_info", K=np.zeros((3, 3)), time=START - 1)  # not yet calibrated
        bag.info(f"/{name}/camera_info", K=-K, time=time_of(1) - 1)  # damaged
        bag.info(f"/{name}/camera_info", 0.2 * side, time=time_of(2))
        bag.image(f"/{name}/image_raw", picture(2, side), time=time_of(2))
    baselines = [shot.rig.wide.position[0] for shot in Sequence.open(bag.write(tmp_path / "a"))]
    assert baselines == pytest.approx([0.1, 0.1, 0.2])


@pytest.mark.parametrize("storage", ["bag", "db3", "mcap"])
def test_fuse_writes_depth_back_as_a_bag(storage, ffx, tmp_path):
    size, focal, disparity = (128, 64), 100, 5
    texture = cv2.resize(picture(0), (size[0] + disparity, size[1]), interpolation=cv2.INTER_CUBIC)
    lens = {"K": np.array([[focal, 0, 63.5], [0, focal, 31.5], [0, 0, 1]]), "size": size}
    bag = BagFile(storage)
    for side, name in enumerate(("left", "right")):
        bag.info(f"/{name}/camera_info", 0.1 * side, **lens)
        image = texture[:, side * disparity :][:, : size[0]]
        for time in (time_of(0), time_of(1)):
            bag.image(f"/{name}/image_rect", image, time=time, frame=name, logged=time + 7)
    code, output, errors = ffx(
        "fuse", bag.write(tmp_path / "run"), "-o", "out", "--model", "sgm", "--bag"
    )
    assert code == 0, errors
    assert "main is /left/image_rect" in output + errors

    with AnyReader(list((tmp_path / "out/run").glob("depth_bag*"))) as reader:
        assert reader.is2 == (storage != "bag")
        written = {"/ffx/depth/image": [], "/ffx/depth/camera_info": []}
        for connection, logged, data in reader.messages():
            written[connection.topic].append((logged, reader.deserialize(data, connection.msgtype)))
    for number, ((logged, image), (_, info)) in enumerate(zip(*written.values(), strict=True)):
        stamp = image.header.stamp.sec * 10**9 + image.header.stamp.nanosec
        assert (stamp, logged, image.header.frame_id) == (time_of(number), stamp + 7, "left")
        assert info.header == image.header and image.encoding == "32FC1"
        assert (info.k if reader.is2 else info.K)[0] == focal
        depth = image.data.view("<f4").reshape(image.height, image.width)
        assert np.array_equal(depth, np.load(f"out/run/depth/{stamp}.npy"), equal_nan=True)
        assert np.nanmedian(depth) == pytest.approx(0.1 * focal / disparity, rel=0.02)
    assert number == 1
