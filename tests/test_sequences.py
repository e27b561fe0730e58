"""Reading sequences: every good frame is kept, with the right partners, and faults are reported."""

import threading
import warnings

import cv2
import numpy as np
import pytest

from ffx import Camera, Rig, io
from ffx.geometry.camera import pinhole
from ffx.sequences import Sequence, SequenceWarning

av = pytest.importorskip("av")

CAMERA = Camera((48, 32), pinhole(40, 40, 23.5, 15.5))
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 255, (16, 48, 3), np.uint8), (96, 32))
EPOCH = 1_714_566_645


def picture(moment):
    """A frame that moves, and whose corner tells which moment it shows."""
    image = TEXTURE[:, moment : moment + 48].copy()
    image[:16, :16] = 10 + 12 * moment
    return image


def moment_of(image):
    return None if image is None else round((float(image[4:12, 4:12].float().mean()) - 10) / 12)


def write_folder(folder, moments, name="{:04}".format):
    for moment in moments:
        io.write_image(folder / f"{name(moment)}.png", picture(moment))


def write_video(path, moments, codec="mjpeg", fps=10, frames=picture, rotation=0, **options):
    pixels = {"mjpeg": "yuvj420p", "ffv1": "gray16le"}.get(codec, "yuv420p")
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, fps, {"g": "6", "threads": "1"})
        stream.height, stream.width = frames(0).shape[:2]
        stream.pix_fmt = pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for moment in moments:
            frame = av.VideoFrame.from_ndarray(
                frames(moment), pixels if codec == "ffv1" else "rgb24"
            )
            frame.pts = moment
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def read(opener, *arguments, **options):
    """The moments that each snapshot's two images show, and all that was reported."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sequence = opener(*arguments, **options)
        moments = [(moment_of(shot.main), moment_of(shot.wide)) for shot in sequence]
    assert bool(caught) == bool(sequence.problems)
    return moments, "\n".join(sequence.problems)


def pairs(*moments):
    return [(moment, moment) for moment in moments]


def stamp(digits, jitter=0):
    """Names that are times at 10 Hz, with this many digits after the second."""
    return lambda k: (EPOCH * 10**9 + k * 10**8 + jitter * (k % 3) * 10**6) // 10 ** (9 - digits)


NAMINGS = {
    "unpadded": (str, "{:06}".format),
    "prefixes": ("cam0_{}_left".format, "cam1-frame{:03}".format),
    "nanoseconds": (stamp(9), stamp(9, jitter=2)),
    "units differ": (stamp(9), stamp(3, jitter=2)),
    "seconds": (lambda k: EPOCH + k / 10, lambda k: f"{EPOCH + k / 10 + 0.002:.6f}"),
    "since boot": (lambda k: 33 * k, lambda k: 33 * k + k % 3),
    "ROS stamp": (
        lambda k: f"{EPOCH + k // 10}.{k % 10 * 10**8 + 5 * 10**7}",
        lambda k: stamp(3)(k) + 50,
    ),
    "dates": [lambda k, ms=ms: f"IMG_20240501_1230{k // 10:02}_{k % 10}0{ms}" for ms in (0, 2)],
    "start and count": ("1714566645_{}".format, "1714566646_{}".format),
    "own counters": (lambda k: f"IMG_{k + 95}", lambda k: f"DSC{k + 5000}"),
    "words": (lambda k: f"{chr(97 + k)}x_left", lambda k: f"{chr(97 + k)}x_right"),
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_dropped_frame_shifts_no_other(tmp_path, naming):
    left, right = NAMINGS[naming]
    write_folder(tmp_path / "l", set(range(12)) - {7}, left)
    write_folder(tmp_path / "r", set(range(12)) - {3}, right)
    moments, problems = read(Sequence.open_stereo, tmp_path / "l", tmp_path / "r")
    assert moments == pairs(0, 1, 2, 4, 5, 6, 8, 9, 10, 11)
    assert f"r has no frame for 1 of the 11 in {tmp_path / 'l'}: {left(3)}" in problems
    assert f"which are not used: {right(7)}" in problems
    assert naming == "words" or f"r dropped 1 frame, after {right(2)}" in problems


def test_stray_files_are_no_frames(tmp_path):
    for side in "lr":
        write_folder(tmp_path / side, range(4))
    for name in ("._0001.png", "Thumbs.db", "times.txt"):
        (tmp_path / "l" / name).write_text("not an image")
    assert read(Sequence.open_stereo, tmp_path / "l", tmp_path / "r") == (pairs(0, 1, 2, 3), "")
    write_folder(tmp_path / "l", [9], lambda _: "0001 - Copy")
    moments, problems = read(Sequence.open_stereo, tmp_path / "l", tmp_path / "r")
    assert moments == pairs(0, 1, 2, 3)
    assert "0001 - Copy" in problems


def test_frames_that_could_pair_in_two_ways_need_the_user_s_word(tmp_path):
    folders = tmp_path / "l", tmp_path / "r"
    write_folder(folders[0], range(4))
    write_folder(folders[1], range(4), lambda k: k + 1)
    with pytest.raises(ValueError, match="start at different numbers"):
        Sequence.open_stereo(*folders)
    assert read(Sequence.open_stereo, *folders, pair_by="order") == (pairs(0, 1, 2, 3), "")
    assert read(Sequence.open_stereo, *folders, pair_by="number")[0] == [(1, 0), (2, 1), (3, 2)]
    write_folder(tmp_path / "other", range(3), lambda k: k + 500)
    with pytest.raises(ValueError, match=r"no frame of .*l \(4 frames, 0000 to 0003\) goes with"):
        Sequence.open_stereo(folders[0], tmp_path / "other")


def test_cameras_that_are_out_of_step_are_reported(tmp_path):
    write_folder(tmp_path / "l", range(4), stamp(3))
    write_folder(tmp_path / "r", range(4), lambda k: stamp(3)(k) + 30)
    moments, problems = read(Sequence.open_stereo, tmp_path / "l", tmp_path / "r")
    assert moments == pairs(0, 1, 2, 3)
    assert "not synchronised: their frames are 30.0 ms apart" in problems

    write_folder(tmp_path / "other clock", range(4), lambda k: stamp(3)(k) + 3_600_000)
    moments, problems = read(Sequence.open_stereo, tmp_path / "l", tmp_path / "other clock")
    assert moments == pairs(0, 1, 2, 3)
    assert "share no times" in problems
    for moment in (0, 1):
        write_folder(tmp_path / str(moment), [moment], stamp(3))
    with pytest.raises(ValueError, match="no frame of"):
        Sequence.open_stereo(tmp_path / "0", tmp_path / "1")


VIDEOS = [
    ("a.avi", "mjpeg", {}),
    ("a.mkv", "h264", {}),
    ("a.mp4", "h264", {"movflags": "faststart"}),
]


@pytest.mark.parametrize(("name", "codec", "options"), VIDEOS)
def test_a_video_that_dropped_a_frame_and_is_truncated(tmp_path, name, codec, options):
    left, right = tmp_path / "left.avi", tmp_path / name
    write_video(left, range(18))
    write_video(right, sorted(set(range(18)) - {4}), codec, **options)
    moments, problems = read(Sequence.open_stereo, left, right)
    assert moments == pairs(*range(4), *range(5, 18))
    assert f"{name} dropped 1 frame, after 000003" in problems
    assert "truncated" not in problems

    with av.open(right) as container:
        packet = list(container.demux())[12]
    right.write_bytes(right.read_bytes()[: packet.pos + packet.size // 2])
    moments, problems = read(Sequence.open_stereo, left, right)
    assert len(moments) == 12
    assert all(main == wide for main, wide in moments)
    assert f"{name} is truncated: 12 of its" in problems


@pytest.mark.parametrize("lost", [(9,), (18, 19)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_drop_that_left_no_gap_in_the_times_shows_in_the_motion(tmp_path, lost, order):
    kept = [moment for moment in range(20) if moment not in lost]
    smooth = cv2.GaussianBlur(TEXTURE, None, 2)

    def frames(moments):
        def frame(index):
            image = smooth[:, moments[index] : moments[index] + 48].copy()
            image[:16, :16] = picture(moments[index])[:16, :16]
            return image

        return frame

    write_video(tmp_path / "a.avi", range(20), frames=frames(range(20)))
    write_video(tmp_path / "b.avi", range(len(kept)), frames=frames(kept))
    moments, problems = read(
        Sequence.open_stereo, *[tmp_path / "a.avi", tmp_path / "b.avi"][::order]
    )
    assert moments == pairs(*kept)
    assert ("by their motion" if lost == (9,) else "taken to start together") in problems


def test_damage_in_a_video_costs_the_frames_up_to_the_next_key_frame(tmp_path):
    write_folder(tmp_path / "l", range(12), lambda k: k + 1)  # as FFmpeg numbers them
    write_video(video := tmp_path / "r.mp4", range(12), "mpeg4")
    with av.open(video) as container:
        packet = list(container.demux())[3]
    data = bytearray(video.read_bytes())
    data[packet.pos + 8 : packet.pos + packet.size] = bytes(packet.size - 8)
    video.write_bytes(data)
    moments, problems = read(Sequence.open_stereo, tmp_path / "l", video)
    assert moments == pairs(0, 1, 2, *range(6, 12))
    assert "r.mp4: frame 3 is damaged" in problems

    video.write_bytes(data[: packet.pos])
    with pytest.raises(ValueError, match=r"truncated: an MP4 .* without the index"):
        Sequence.open_stereo(video)
    video.write_text("no video")
    with pytest.raises(ValueError, match="damaged, or not a video"):
        Sequence.open_stereo(video)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.h264"])
def test_a_side_by_side_video_in_any_order(tmp_path, name):
    both = lambda k: np.hstack([picture(k), picture(k + 1)])  # noqa: E731
    write_video(tmp_path / name, range(16), "h264", frames=both)
    sequence = Sequence.open_stereo(tmp_path / name)
    for index in (14, 2, 3, 15, 9, 9):
        shot = sequence[index]
        assert (moment_of(shot.main), moment_of(shot.wide)) == (index, index + 1)
    assert [shot.name for shot in sequence[5::5]] == ["000005", "000010", "000015"]


def test_a_phone_s_video_is_turned_only_if_no_calibration_forbids_it(tmp_path):
    write_video(video := tmp_path / "a.mp4", range(2), "h264", rotation=-90)
    upright = Sequence.open_stereo(video, video)[1].main
    assert moment_of(upright.rot90()) == 1
    assert moment_of(Sequence.open_stereo(video, video, rig=Rig(CAMERA, CAMERA))[1].main) == 1


@pytest.fixture
def snapshot(tmp_path):
    """Six frames of main and wide, and a rig that has a ToF camera too."""
    Rig(CAMERA, CAMERA, CAMERA).save(tmp_path / "rig.json")
    for role in ("main", "wide"):
        write_folder(tmp_path / role, range(6), stamp(3))
    return tmp_path


def depth(moment):
    return np.full((32, 48), 1000 + moment, np.uint16)


def test_a_slower_tof_camera_and_damaged_files(snapshot):
    for moment in (0, 2, 4):
        io.write_image(snapshot / f"tof_distance/{stamp(3)(moment) + 20}.png", depth(moment))
        io.write_npy(snapshot / f"tof_amplitude/{stamp(3)(moment) + 20}.npy", depth(moment + 9))
    (snapshot / f"main/{stamp(3)(0)}.png").write_bytes(b"")
    (snapshot / f"wide/{stamp(3)(2)}.png").write_bytes(b"\x89PNG")
    io.write_image(snapshot / f"wide/{stamp(3)(3)}.png", picture(3)[:8])
    with pytest.warns(SequenceWarning, match="tof_distance has no frame for 3 of the 6"):
        sequence = Sequence.open(snapshot)
    with pytest.warns(SequenceWarning, match="(?s)is empty.*truncated.*is 48×8, but the rig"):
        shots = list(sequence)
    assert [moment_of(shot.main) for shot in shots] == [1, 2, 4, 5]
    assert [moment_of(shot.wide) for shot in shots] == [1, None, 4, 5]
    assert [shot.tof and int(shot.tof.depth[0, 0]) for shot in shots] == [None, 1002, 1004, None]
    assert shots[1].tof.radial and shots[1].tof.amplitude[0, 0] == 1011
    assert (sequence.fps, shots[0].time_ns) == (10, stamp(9)(1))


def test_depth_as_a_video_needs_16_bits(snapshot):
    write_video(snapshot / "tof_depth.mkv", range(6), "ffv1", frames=depth)
    assert [int(shot.tof.depth[0, 0]) for shot in Sequence.open(snapshot)] == [*range(1000, 1006)]
    write_video(snapshot / "tof_depth.mkv", range(6), "h264")
    with pytest.raises(ValueError, match="needs 16-bit grey frames"):
        Sequence.open(snapshot)


def test_a_sensor_that_cannot_be_used_at_all_is_refused(snapshot):
    with pytest.raises(FileNotFoundError, match="a folder or a video named tof is missing"):
        Sequence.open(snapshot)
    io.write_npy(snapshot / "tof.npy", depth(0))
    with pytest.raises(ValueError, match=r"tof\.npy is one frame, but main is a sequence"):
        Sequence.open(snapshot)
    with pytest.raises(ValueError, match="the image is 48×32, but the rig says 24×16"):
        Sequence.open(snapshot, tof=False, rig=Rig(CAMERA, CAMERA.scaled(0.5)))
    Rig(CAMERA.scaled(2), CAMERA.scaled(2)).save(snapshot / "rig.json")
    assert Sequence.open(snapshot, tof=False, resized=True).rig.wide.focal == 40


def test_reading_keeps_only_a_few_frames_ahead_and_stops_with_its_caller(snapshot):
    sequence, loaded = Sequence.open(snapshot, tof=False), []
    for frames in sequence.frames:
        load = frames["main"].load
        frames["main"] = frames["main"]._replace(
            load=lambda load=load: loaded.append(threading.current_thread()) or load()
        )
    shots = iter(sequence)
    next(shots)
    shots.close()
    assert 1 <= len(loaded) <= 3
    assert loaded[0] is not threading.current_thread() and not loaded[0].is_alive()
