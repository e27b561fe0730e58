"""EuRoC, KITTI and Stray Scanner folders are read as they are, even with damaged files."""

import pytest
import recording_files as files
from recording_files import numbers_in, picture, says, time_of

from ffx.io.video import Video
from ffx.sequences import Sequence

pytestmark = pytest.mark.filterwarnings("ignore::ffx.sequences.SequenceWarning")


def test_euroc(tmp_path):
    root = files.euroc(tmp_path / "MH_01", cameras=3)
    for path in (root, root / "mav0"):
        sequence = Sequence.open(path)
        assert numbers_in(sequence) == list(range(5)) and not sequence.problems
        assert sequence.rig.wide.position == pytest.approx([0.11, 0, 0])
    sequence = Sequence.open(root, cameras={"wide": "cam2"})
    assert numbers_in(sequence, (0, 2)) and sequence.rig.wide.position[0] == pytest.approx(0.22)
    with pytest.raises(ValueError, match="it has cam0, cam1, cam2"):
        Sequence.open(root, cameras={"wide": "cam7"})


def test_euroc_with_missing_and_damaged_files(tmp_path):
    root = files.euroc(tmp_path, 8) / "mav0"
    (root / f"cam1/data/{time_of(2)}.png").unlink()
    (root / f"cam0/data/{time_of(4)}.png").write_bytes(files.encoded(picture(4))[:99])
    table = root / "cam0/data.csv"
    table.write_bytes(table.read_bytes()[:-55])
    (root / "cam1/data.csv").unlink()
    sequence = Sequence.open(root)
    assert numbers_in(sequence) == [0, 1, 3, 5, 6, 7]
    assert says(sequence, "line 8 is not") and says(sequence, f"{time_of(4)}.png: truncated")


def test_euroc_times_come_from_the_table(tmp_path):
    root = files.euroc(tmp_path) / "mav0"
    rows = []
    for number in range(1, 5):
        (root / f"cam1/data/{time_of(number)}.png").rename(root / f"cam1/data/{number - 1}.png")
        rows.append(f'"{time_of(number)}"{",,;,"[number - 1]} {number - 1}.png')
    files.save(root / "cam1/data.csv", "\ufefftimestamp,file\n\n" + "\n".join(rows))
    assert numbers_in(Sequence.open(root)) == [0, 1, 2, 3, 4]


def test_tum_vi_has_a_kalibr_chain(tmp_path):
    for sensor in files.euroc(tmp_path).glob("mav0/*/sensor.yaml"):
        sensor.unlink()
    assert says(Sequence.open(tmp_path), "sensor.yaml is missing")
    files.save(tmp_path / "dso/camchain.yaml", files.kalibr_chain("/cam0", "/cam1"))
    rig = Sequence.open(tmp_path).rig
    assert rig.main.fisheye and rig.wide.position == pytest.approx([0.2, 0, 0])


def test_a_synced_kitti_drive(tmp_path):
    drive = files.kitti_raw(tmp_path)
    for options in ({}, {"rig": tmp_path / "calib_cam_to_cam.txt"}):
        sequence = Sequence.open(drive, **options)
        assert numbers_in(sequence, (2, 3)) == [0, 1, 2, 3] and not sequence.problems
        assert sequence.rig.wide.position == pytest.approx([0.53, 0, 0])
    assert sequence[1].time_ns == 1317042145_100002445 and not sequence.rig.main.distortion.any()
    sequence = Sequence.open(drive, cameras={"main": "image_00"})
    assert numbers_in(sequence) and sequence.rig.wide.position == pytest.approx([0.54, 0, 0])

    # A missing frame leaves a blank line.
    (drive / "image_03/data/0000000001.png").unlink()
    lines = (drive / "image_03/timestamps.txt").read_text().splitlines()
    files.save(drive / "image_03/timestamps.txt", "\n".join([lines[0], "", *lines[2:]]))
    sequence = Sequence.open(drive)
    assert numbers_in(sequence, (2, 3)) == [0, 2, 3] and not says(sequence, "no time")
    files.save(drive / "image_03/timestamps.txt", lines[0][:15])
    sequence = Sequence.open(drive)
    assert numbers_in(sequence, (2, 3)) == [0, 2, 3] and says(sequence, "paired by number")


def test_an_unsynced_kitti_drive_is_paired_by_time(tmp_path):
    frames = (range(6), range(6), [0, 1, 2, 3, 4, 5], [1, 2, 4, 5])
    sequence = Sequence.open(drive := files.kitti_raw(tmp_path, "extract", frames))
    assert numbers_in(sequence, (2, 3)) == [1, 2, 4, 5]
    assert sequence.rig.main.distortion[0] == -0.3
    (drive / "image_03/timestamps.txt").unlink()
    with pytest.raises(ValueError, match="cannot be paired without"):
        Sequence.open(drive)


@pytest.mark.parametrize("cameras", [(2, 3), (0, 1)])
def test_kitti_odometry(cameras, tmp_path):
    folder = files.kitti_odometry(tmp_path, cameras)
    (folder / f"image_{cameras[1]}/000001.png").unlink()
    sequence = Sequence.open(folder)
    assert numbers_in(sequence, cameras) == [0, 2, 3] and sequence.fps == pytest.approx(10)
    left, right = (files.KITTI_X[camera] for camera in cameras)
    assert sequence.rig.wide.position == pytest.approx([right - left, 0, 0])
    assert sequence[1].pose[:3, 3] == pytest.approx([left, 0, 2])


def stray_numbers(sequence):
    """The moment that each snapshot shows. Its image, depth and name must agree on that."""
    numbers = []
    for shot in sequence:
        numbers.append(int(shot.name))
        assert round(float(shot.main.float().mean()) / 30) == numbers[-1]
        assert shot.tof.depth[0, 0] == 1000 + numbers[-1]
    return numbers


@pytest.mark.parametrize("first_tick", [-1, 0])
def test_stray_scanner(first_tick, tmp_path):
    sequence = Sequence.open(files.stray(tmp_path, first_tick=first_tick))
    assert len(Video(tmp_path / "rgb.mp4")) == 6 + first_tick  # as a player shows it
    assert stray_numbers(sequence) == list(range(6)) and not sequence.problems
    shot = sequence[4]
    assert shot.pose @ [0, 0, 1, 1] == pytest.approx([5, 0, 0, 1], abs=1e-6)
    assert shot.rig.main.focal == 64 and sequence.rig.main.focal == 62.5
    assert shot.rig.tof.K.tolist() == [[16, 0, 7.5], [0, 16, 5.5], [0, 0, 1]]
    assert (shot.tof.confidence == 0.5).all()


@pytest.mark.parametrize(
    ("in_video", "ticks"),
    [([0, 1, 2, 3], None), ([0, 1, 3, 4, 5], None), ([0, 1, 2, 4], [0, 1, 3, 4, 5, 6])],
)
def test_stray_scanner_with_frames_missing_from_its_video(in_video, ticks, tmp_path):
    sequence = Sequence.open(files.stray(tmp_path, in_video=in_video, lenses=False, ticks=ticks))
    assert stray_numbers(sequence) == in_video and says(sequence, "rgb.mp4 has no frame for")
    assert sequence[0].rig.main.focal == 60


def test_stray_scanner_with_missing_and_damaged_files(tmp_path):
    files.stray(tmp_path)
    for name in ("depth/000002.png", "confidence/000003.png", "camera_matrix.csv"):
        (tmp_path / name).unlink()
    (tmp_path / "confidence/000004.png").write_bytes(b"\x89PNG")
    (tmp_path / "odometry.csv").write_bytes((tmp_path / "odometry.csv").read_bytes()[:-9])
    sequence = Sequence.open(tmp_path)
    assert stray_numbers(sequence) == [0, 1, 3, 4, 5]
    assert [shot.pose is None for shot in sequence] == [False] * 4 + [True]
    assert says(sequence, "line 7 is not") and says(sequence, "confidence lacks 1")
    assert says(sequence, "000004.png: truncated")


def test_stray_scanners_video_at_another_size_is_refused(tmp_path):
    files.stray(tmp_path, lenses=False)
    files.save(tmp_path / "camera_matrix.csv", "1500, 0, 959.5\n0, 1500, 719.5\n0, 0, 1")
    with pytest.raises(ValueError, match="--resized"):
        Sequence.open(tmp_path)
    assert Sequence.open(tmp_path, resized=True).rig.main.K[0].tolist() == pytest.approx(
        [50, 0, 31.5]
    )
