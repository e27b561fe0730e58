"""Each camera driver's topics and calibrations are found in a bag."""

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
    K,
    numbers_in,
    picture,
    says,
    sources,
    time_of,
)

from ffx import Camera, Rig
from ffx.sequences import Sequence

pytestmark = pytest.mark.filterwarnings("ignore::ffx.sequences.SequenceWarning")

#: The rotation from a camera's optical frame to its body frame, as a quaternion (REP 103).
OPTICAL = (-0.5, 0.5, -0.5, 0.5)
COLOUR = np.full((HEIGHT, WIDTH, 3), (200, 100, 50), np.uint8)


def add_streams(bag, streams):
    """Each stream is an image topic, its encoding and frame, and its `camera_info`'s arguments."""
    for topic, encoding, frame, info in streams:
        pixels = {"mono8": picture(0), "rgb8": COLOUR, "32FC1": DEPTH.astype("f4") / 1000}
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
        ("sensor_1/Color_0", COLOUR, "rgb8", 0.015),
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
