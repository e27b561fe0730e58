"""Writes recordings as ROS, EuRoC, KITTI and Stray Scanner lay them out, without ffx's readers."""

from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START, PERIOD = 1_700_000_000 * 10**9, 50_000_000
WIDTH, HEIGHT = 32, 24
K = np.array([[30, 0, 15.5], [0, 30, 11.5], [0, 0, 1.0]])
STORES = {True: get_typestore(Stores.ROS1_NOETIC), False: get_typestore(Stores.ROS2_JAZZY)}
STORES[True].register(
    get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
)


def picture(number, camera=0):
    """A grey image of noise, which is different for each frame and camera, and nowhere zero."""
    return np.random.default_rng([number, camera]).integers(1, 256, (HEIGHT, WIDTH), np.uint8)


#: A depth image in millimetres, with holes.
DEPTH = (1000 + 37 * picture(0, 9).astype(np.uint16)) * (picture(0, 8) > 60)


def time_of(number):
    return START + number * PERIOD


class BagFile:
    """Collects messages, and writes them as "bag", "db3" or "mcap", with any compression."""

    def __init__(self, storage="bag", compression=None):
        self.storage, self.compression, self.messages = storage, compression, []
        self.store = STORES[storage == "bag"]

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, time, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(time, 10**9))
        return self.make("std_msgs/Header", *[0] * (self.storage == "bag"), stamp, frame)

    def add(self, topic, message, logged=START, extra=b""):
        kind = message.__msgtype__
        serialise = self.store.serialize_ros1 if self.storage == "bag" else self.store.serialize_cdr
        self.messages.append((logged, topic, kind, bytes(serialise(message, kind)) + extra))

    def image(self, topic, pixels, encoding="mono8", time=START, frame="", logged=None, **rest):
        data = np.frombuffer(pixels.tobytes(), np.uint8)
        height, width = rest.get("shape", pixels.shape[:2])
        layout = pixels.dtype.byteorder == ">", len(data) // len(pixels), data
        header = self.header(time, frame)
        image = self.make("sensor_msgs/Image", header, height, width, encoding, *layout)
        self.add(topic, image, logged or time or START, rest.get("extra", b""))

    def compressed(self, topic, data, form, time=START, frame=""):
        fields = self.header(time, frame), form, np.frombuffer(data, np.uint8)
        self.add(topic, self.make("sensor_msgs/CompressedImage", *fields), time)

    def info(self, topic, x=0.0, K=K, D=(), R=None, P=None, time=START, frame="", **rest):
        """`x` is the camera's position along its pair's baseline."""
        P = K if P is None else P
        projection = np.c_[P, [-P[0, 0] * x, 0, 0]]
        matrices = (
            np.ravel(m).astype(float) for m in (D, K, np.eye(3) if R is None else R, projection)
        )
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        size, model = rest.get("size", (WIDTH, HEIGHT)), rest.get("model", "plumb_bob")
        fields = self.header(time, frame), *size[::-1], model, *matrices, 0, 0, region
        self.add(topic, self.make("sensor_msgs/CameraInfo", *fields), time or START)

    def pose(self, position, xyzw=(0, 0, 0, 1)):
        parts = (
            self.make("geometry_msgs/Vector3", *position),
            self.make("geometry_msgs/Quaternion", *xyzw),
        )
        return self.make("geometry_msgs/Transform", *parts)

    def link(self, parent, child, position, xyzw=(0, 0, 0, 1), topic="/tf_static", time=START):
        fields = self.header(time, parent), child, self.pose(position, xyzw)
        stamped = self.make("geometry_msgs/TransformStamped", *fields)
        self.add(topic, self.make("tf2_msgs/TFMessage", [stamped]), time)

    def stereo(self, numbers, dropped=(), namespace=""):
        """A calibrated pair. The right camera's messages arrive over a frame late."""
        for number in numbers:
            time = time_of(number)
            for camera, side in enumerate(("left", "right")):
                if (side, number) not in dropped:
                    topic, logged = f"{namespace}/{side}", time + camera * 70_000_000
                    pixels = picture(number, camera)
                    self.image(f"{topic}/image_raw", pixels, time=time, frame=side, logged=logged)
                    self.info(f"{topic}/camera_info", 0.1 * camera, time=time, frame=side)
        return self

    def write(self, path):
        """Returns the path: a file for ROS 1, and a folder for ROS 2."""
        if self.storage == "bag":
            writer = rosbag1.Writer(path := path.with_suffix(".bag"))
            writer.chunk_threshold = 4000
            if self.compression:
                writer.set_compression(writer.CompressionFormat[self.compression.upper()])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.storage == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if self.compression:
                mode = rosbag2.CompressionMode[self.compression.upper()]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for time, topic, kind, data in sorted(self.messages, key=lambda message: message[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], time, data)
                if self.storage == "mcap" and writer.storage.chunk.bio.tell() > 4000:
                    writer.storage.close_chunk()
        return path


def encoded(pixels, suffix=".png"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def rvl(depth):
    """Wilson's code, one number at a time."""
    numbers, previous, values, at = [], 0, [*depth.ravel().tolist(), None], 0
    while values[at] is not None:
        start = at
        while values[at] == 0:
            at += 1
        first = at
        while values[at]:
            at += 1
        numbers += [first - start, at - first]
        for value in values[first:at]:
            step, previous = value - previous, value
            numbers.append(2 * step if step >= 0 else -2 * step - 1)
    digits = ""
    for number in numbers:
        *low, high = reversed(f"{number:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in low) + high
    words = [int(digits[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(digits), 8)]
    return np.array([*depth.shape[::-1], *words], "<u4").tobytes()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else encoded(content))


def lens_yaml(distortion_key, indent=""):
    lines = (
        "camera_model: pinhole",
        f"resolution: [{WIDTH}, {HEIGHT}]",
        "intrinsics: [30, 30, 15.5, 11.5]",
        "distortion_model: equidistant",
        f"{distortion_key}: [0.01, 0, 0, 0]",
    )
    return "".join(f"{indent}{line}\n" for line in lines)


def shifted(x):
    return [[1, 0, 0, x], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def kalibr_chain(*topics):
    cameras = (
        f"cam{n}:\n{lens_yaml('distortion_coeffs', '  ')}  rostopic: {topic}\n"
        for n, topic in enumerate(topics)
    )
    return "".join(cameras) + f"  T_cn_cnm1: {shifted(-0.2)}\n"


def euroc(root, count=5, cameras=2):
    for camera in range(cameras):
        folder, times = root / f"mav0/cam{camera}", [time_of(n) for n in range(count)]
        rows = "".join(f"{time},{time}.png\r\n" for time in times)
        save(folder / "data.csv", "#timestamp [ns],filename\r\n" + rows)
        pose = f"T_BS:\n  data: {np.ravel(shifted(0.11 * camera)).tolist()}\n"
        save(folder / "sensor.yaml", pose + lens_yaml("distortion_coefficients"))
        for number, time in enumerate(times):
            save(folder / f"data/{time}.png", picture(number, camera))
    return root


#: Where KITTI's four cameras are along x, in metres.
KITTI_X = (0, 0.54, -0.06, 0.47)


def flat(matrix):
    return " ".join(f"{value:e}" for value in np.ravel(matrix))


def kitti_raw(day, kind="sync", frames=(range(4),) * 4):
    """`frames` are the moments that each camera saw. Its files are numbered without gaps."""
    drive, lines = day / f"2011_09_26_drive_0001_{kind}", ["calib_time: 09-Jan-2012 13:57:47"]
    sizes = [(WIDTH + 8, HEIGHT + 8), (WIDTH, HEIGHT)][:: 1 if kind == "sync" else -1]
    for camera, x in enumerate(KITTI_X):
        values = {"S": sizes[0], "K": K, "D": [-0.3, 0, 0, 0, 0], "R": np.eye(3), "T": [-x, 0, 0]}
        values |= {"S_rect": sizes[1], "P_rect": np.c_[K, [-30 * x, 0, 0]]}
        lines += [f"{key}_0{camera}: {flat(value)}" for key, value in values.items()]
        folder = drive / f"image_0{camera}"
        times = (f"2011-09-26 13:02:25.{n}0000{camera}445\n" for n in frames[camera])
        save(folder / "timestamps.txt", "".join(times))
        for index, number in enumerate(frames[camera]):
            save(folder / f"data/{index:010}.png", picture(number, camera))
    save(day / "calib_cam_to_cam.txt", "\n".join(lines))
    return drive


def kitti_odometry(root, cameras=(2, 3), count=4):
    """The car drives a metre along z in each frame."""
    folder = root / "sequences/04"
    lines = (f"P{n}: {flat(np.c_[K, [-30 * x, 0, 0]])}\n" for n, x in enumerate(KITTI_X))
    save(folder / "calib.txt", "".join(lines))
    save(folder / "times.txt", "".join(f"{0.1 * n:e}\n" for n in range(count)))
    poses = (flat(np.c_[np.eye(3), [0, 0, n]]) + "\n" for n in range(count))
    save(root / "poses/04.txt", "".join(poses))
    for camera in cameras:
        for number in range(count):
            save(folder / f"image_{camera}/{number:06}.png", picture(number, camera))
    return folder


def stray(folder, count=6, first_tick=-1, in_video=None, lenses=True, ticks=None):
    """Frame n has the grey level 30·n and the depth 1000 + n, and is n metres along x.

    The phone has turned by 90° about y. `ticks` are the frames' times, in sixtieths of a second.
    """
    ticks = ticks or range(count)
    save(folder / "camera_matrix.csv", "60.0, 0.0, 31.5\n0.0, 60.0, 23.5\n0.0, 0.0, 1.0")
    rows = ["timestamp, frame, x, y, z, qx, qy, qz, qw"]
    rows[0] += ", fx, fy, cx, cy, distortion_center_x, distortion_center_y" * lenses
    for n in range(count):
        row = f"{5000 + ticks[n] / 60}, {n:06}, {n}.0, 0.0, 0.0, 0.0, 0.70710677, 0.0, 0.70710677"
        rows.append(row + f", {60 + n}, {60 + n}, 31.5, 23.5, , " * lenses)
        save(folder / f"depth/{n:06}.png", np.full((12, 16), 1000 + n, np.uint16))
        save(folder / f"confidence/{n:06}.png", np.full((12, 16), 1, np.uint8))
    save(folder / "odometry.csv", "\n".join(rows) + "\n")
    with av.open(folder / "rgb.mp4", "w") as container:
        stream = container.add_stream("h264", 60, {"preset": "ultrafast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for n in in_video or range(count):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 30 * n, np.uint8))
            frame.pts, frame.time_base = first_tick + ticks[n], Fraction(1, 60)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return folder


def numbers_in(sequence, cameras=(0, 1)):
    """The moment that each snapshot shows. Both of its images must show that one exactly."""
    known = {picture(n, cameras[0]).tobytes(): n for n in range(40)}
    numbers = []
    for shot in sequence:
        numbers.append(known[shot.main.numpy().tobytes()])
        assert np.array_equal(shot.wide[..., 0], picture(numbers[-1], cameras[1]))
    return numbers


def says(sequence, text):
    return any(text in problem for problem in sequence.problems)


def sources(sequence):
    return [track.source for track in sequence.recording.tracks.values()]
