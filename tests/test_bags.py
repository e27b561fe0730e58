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
    DEPTH,
    HEIGHT,
    START,
    WIDTH,
    BagFile,
    numbers_in,
    picture,
    says,
    sources,
    time_of,
)
from rosbags.highlevel import AnyReader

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
