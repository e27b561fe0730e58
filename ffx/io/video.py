"""Reading and writing video, through FFmpeg's libraries.

PyAV is used rather than OpenCV, which hides a damaged frame by painting over it, and gives wrong
times for some containers. Either would pair one camera's frames with the wrong ones of another.
PyAV is slow to import, so this module is imported only where there is a video.
"""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from ffx.core.files import PathLike, absolute, check_file, replacing
from ffx.core.inputs import Array, as_image, check_size
from ffx.io.images import is_sideways

#: A video is never read whole, so it may be far larger than other files.
MAX_VIDEO_BYTES = 2**40
#: The rate of a video that states none, in frames per second. A round value.
DEFAULT_FPS = 30.0
#: A video is truncated if it ends this many frames before its header says. Rounding explains less.
_MIN_MISSING_FRAMES = 0.75
#: The size of an MPEG transport stream's packets, and that of a camcorder's (AVCHD).
_TS_PACKET_BYTES = 188, 192
#: x264's quickest preset, at a quality that suits previews. Its own threads would take cores from
#: the computation.
_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "23", "threads": "1"}
#: A frame's time stamp, and the frame, or None if it is damaged.
_Decoded = tuple[int, av.VideoFrame | None]


class Video:
    """A video file's frames, by their index. Reading them in order is quickest.

    Opening a video lists its frames without decoding them. A truncated one gives those it has.

    Args:
        path: the file.
        size: the expected (width, height). If only the video's rotation gives it, that is applied.
        upright: whether to apply the rotation in any case.
        ignore_edit_list: whether to give the frames that an MP4 or MOV file hides from players.

    Attributes:
        times_ns: each frame's time since the first one, in nanoseconds.
        fps: the frame rate.
        problems: a sentence for each fault that opening found.

    Raises:
        ValueError: if the file is not a video, or has no whole frame.

    Examples:
        >>> import numpy as np
        >>> from ffx.io.video import Video, writing_video
        >>> with writing_video("grey.mp4", fps=10) as write:
        ...     for level in (0, 100, 200):
        ...         write(np.full((32, 48), level, np.uint8))
        >>> video = Video("grey.mp4")
        >>> len(video), video.times_ns[1], tuple(video.read(2).shape)
        (3, 100000000, (32, 48, 3))
        >>> video.close()
    """

    def __init__(
        self,
        path: PathLike,
        size: tuple[int, int] | None = None,
        upright: bool = False,
        ignore_edit_list: bool = False,
    ) -> None:
        self.path, self.size, self.upright = check_file(path, MAX_VIDEO_BYTES), size, upright
        self.problems: list[str] = []
        # FFmpeg goes by content, and would otherwise fetch the addresses that a playlist names.
        self._options = {"protocol_whitelist": "file"}
        if ignore_edit_list:
            self._options["ignore_editlist"] = "1"
        with self._open() as container:
            self._list_frames(container)
        self._decoder: Generator[_Decoded] | None = None
        self._to_rgb = VideoReformatter()
        self._asked: int | None = None
        self._decoded: _Decoded | None = None

    def __len__(self) -> int:
        return len(self._stamps)

    def read(self, index: int) -> Tensor:
        """Returns a frame: uint8 RGB (H, W, 3), or grey (H, W) in the video's own bit depth.

        Raises:
            ValueError: if the frame is damaged, or is predicted from one that is.
        """
        stamp = self._stamps[index]
        if self._decoder is None or (self._asked is not None and stamp < self._asked):
            self.close()
            self._decoder = self._decode()
        self._asked = stamp
        while self._decoded is None or self._decoded[0] < stamp:
            self._decoded = next(self._decoder, (self._stamps[-1] + 1, None))
        decoded_stamp, frame = self._decoded
        if decoded_stamp != stamp or frame is None:
            raise ValueError(f"{self.path}: frame {index} is damaged")
        return self._pixels(frame)

    def close(self) -> None:
        """Closes the file. Reading a frame opens it again."""
        if self._decoder:
            self._decoder.close()
        self._decoder = self._asked = self._decoded = None

    def _open(self) -> InputContainer:
        try:
            path = str(absolute(self.path))
            container = av.open(path, container_options=self._options)
        except av.FFmpegError:
            raise ValueError(f"{self.path}: {_why_unreadable(self.path)}") from None
        if not container.streams.video or not container.streams.video[0].codec_context:
            container.close()
            raise ValueError(f"{self.path}: has no video that FFmpeg can decode")
        return container

    def _list_frames(self, container: InputContainer) -> None:
        stream = container.streams.video[0]
        self.fps = float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
        stamps, keys, is_cut = [], [], False
        for packet in _packets(container):
            is_cut = packet.is_corrupt
            if not (packet.is_corrupt or packet.is_discard):
                stamps.append(packet.pts)
                keys += [packet.pts] * packet.is_keyframe
        # A transport stream states no length, but is made of whole packets.
        size = self.path.stat().st_size
        if container.format.name == "mpegts" and all(size % n for n in _TS_PACKET_BYTES):
            stamps, is_cut = stamps[:-1], True
        if not stamps:
            raise ValueError(f"{self.path}: truncated before its first frame")
        check_size(str(self.path), stream.codec_context.width, stream.codec_context.height)

        # A bare stream has no times. AVI has only those of decoding, which B-frames reorder.
        is_reordered = container.format.name == "avi" and stream.codec_context.has_b_frames
        known = sorted({stamp for stamp in stamps if stamp is not None})
        self._has_stamps = len(known) == len(stamps) and not is_reordered
        if self._has_stamps:
            self._stamps, self._keys = known, sorted(key for key in keys if key is not None)
            tick = stream.time_base or 1 / Fraction(self.fps)
        else:
            self._stamps, self._keys = list(range(len(stamps))), []
            tick = 1 / Fraction(self.fps)
        self.times_ns = [round((stamp - self._stamps[0]) * tick * 10**9) for stamp in self._stamps]

        frames_spanned = self.times_ns[-1] / 1e9 * self.fps + 1
        stated = _stated_frames(container, self.fps)
        if is_cut or stated - max(frames_spanned, len(self)) > _MIN_MISSING_FRAMES:
            total = f" of its {round(stated)}" if round(stated) > len(self) else ""
            self.problems.append(f"{self.path} is truncated: {len(self)}{total} frames are left")

    def _decode(self) -> Generator[_Decoded]:
        """Decodes the frames in order of time. One that fails is left out, or given as None."""
        with self._open() as container:
            codec = container.streams.video[0].codec_context
            codec.options = {"err_detect": "crccheck+explode"}  # report damage; don't conceal it
            # Damage spreads to the frames that are predicted from it, up to the next key frame.
            count, has_failed, is_corrupt, after_failure = 0, False, False, set()
            for ordinal, packet in enumerate(_packets(container, flush=True)):
                if packet.is_corrupt or self._is_needless(packet):
                    continue
                if not self._has_stamps:
                    packet.pts = ordinal
                if has_failed := has_failed and not packet.is_keyframe:
                    after_failure.add(packet.pts)
                try:
                    frames = codec.decode(packet)
                except av.FFmpegError:
                    frames, has_failed, count = [], True, count + 1
                for frame in frames:
                    is_corrupt = frame.is_corrupt or (is_corrupt and not frame.key_frame)
                    stamp = frame.pts if self._has_stamps and frame.pts is not None else count
                    count += 1
                    yield stamp, None if is_corrupt or frame.pts in after_failure else frame

    def _is_needless(self, packet: av.Packet) -> bool:
        """Whether a key frame lies between the packet and the frame that is asked for."""
        if packet.pts is None or self._asked is None:
            return False
        before = bisect_right(self._keys, self._asked)
        return before > 0 and packet.pts < self._keys[before - 1]

    def _pixels(self, frame: av.VideoFrame) -> Tensor:
        is_grey = frame.format.name.startswith("gray")
        pixels = (frame if is_grey else self._to_rgb.reformat(frame, format="rgb24")).to_ndarray()
        if self.upright or is_sideways(pixels.shape, self.size):
            pixels = np.rot90(pixels, round(frame.rotation / 90))
        # A copy, because the decoder may still predict other frames from this buffer.
        return torch.from_numpy(pixels.copy())


def _packets(container: InputContainer, flush: bool = False) -> Iterator[av.Packet]:
    """The video's packets, up to any damage to the container; then an empty one if `flush`."""
    # The listing then ends short of what the header states, and that is reported.
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(video=0) if packet.size)
    if flush:
        yield av.Packet()


def _stated_frames(container: InputContainer, fps: float) -> float:
    """How many frames the header promises, or 0 if it does not say."""
    stream = container.streams.video[0]
    if container.format.name == "avi":
        return stream.frames
    # Sound may outlast the pictures, so only a lone stream's duration is the container's.
    if "matroska" in container.format.name and len(container.streams) == 1:
        seconds = ((container.duration or 0) - (container.start_time or 0)) / av.time_base
        return seconds * fps
    return sum(not entry.is_discard for entry in stream.index_entries) if stream.frames else 0


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        is_mp4 = file.read(8)[4:] == b"ftyp"
    if not is_mp4:
        return "damaged, or not a video"
    return (
        "truncated: an MP4 or MOV file cannot be decoded without the index at its end. The tool "
        "untrunc can rebuild that from a whole video of the same camera"
    )


@contextmanager
def writing_video(path: PathLike, fps: float = DEFAULT_FPS) -> Iterator[Callable[[Array], None]]:
    """Writes an H.264 video in an MP4 file, which appears once the block has ended.

    Args:
        path: the file.
        fps: the frame rate.

    Yields:
        A function that adds an image, grey (H, W) or RGB (H, W, 3). All are scaled to the first
        one's size. A side of odd length loses a pixel, since players need even ones.

    Examples:
        >>> import numpy as np
        >>> from ffx.io.video import Video, writing_video
        >>> with writing_video("black.mp4") as write:
        ...     write(np.zeros((32, 48, 3), np.uint8))
        >>> len(Video("black.mp4"))
        1
    """
    with replacing(Path(path)) as file, av.open(file, "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)  # as in NTSC's 30000/1001
        stream = container.add_stream("h264", rate, _ENCODER_OPTIONS)
        stream.codec_context.pix_fmt = "yuv420p"

        def write(image: Array) -> None:
            pixels = as_image("image", image, "cpu").expand(-1, -1, 3).numpy()
            height, width = (max(side - side % 2, 2) for side in pixels.shape[:2])
            if not stream.codec_context.is_open:
                stream.codec_context.width, stream.codec_context.height = width, height
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[:height, :width]))
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
