"""Runs an estimator over a sequence, into a folder of results that can be resumed."""

import hashlib
import json
import os
import re
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ffx.core.files import absolute
from ffx.geometry.rig import camera_to_dict
from ffx.io import Snapshot, Viewer, mask_unconfident
from ffx.io.preview import SteadyPreview
from ffx.sequences.background import writing_behind
from ffx.sequences.outputs import DEPTH, Estimate, Outputs, read_estimate, writer
from ffx.sequences.pairing import listed
from ffx.sequences.result_folder import BAG, PREVIEW, RIG, ResultFolder
from ffx.sequences.sequence import Sequence

#: A run is given up if this many frames are refused before any is accepted, since the fault then
#: lies in the rig. A round value.
_MAX_FIRST_REFUSALS = 10
#: A run that resumes first repeats this many finished frames, to rebuild the stream's state. A
#: round value.
_WARM_UP_FRAMES = 4

#: Takes the fraction that is done, and a remark.
Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Summary:
    """How a run over a sequence went.

    Attributes:
        frames: the number of frames that have results.
        resumed: how many of those an earlier run had made.
        sources: the number of frames for each `FusionResult.source`.
        problems: a sentence for each fault in the recording, and for each kind of frame that failed
            or lost a sensor.
        seconds: the time that this run took.

    Examples:
        >>> from ffx.sequences import Summary
        >>> print(Summary(30, 10, {"stereo+tof": 29, "tof": 1}, [], seconds=2.0))
        30 frames in 2.0 s (29 from stereo+tof, 1 from tof); 10 were there already
    """

    frames: int
    resumed: int
    sources: dict[str, int]
    problems: list[str]
    seconds: float

    def __str__(self) -> str:
        sources = ", ".join(f"{count} from {source}" for source, count in self.sources.items())
        text = f"{self.frames} frame{'s' * (self.frames != 1)} in {self.seconds:.1f} s ({sources})"
        return f"{text}; {self.resumed} were there already" if self.resumed else text


@dataclass(frozen=True)
class Job:
    """What is done with each frame.

    Attributes:
        estimate: computes a snapshot's maps. It raises ValueError for a frame that has none.
        settings: all else that the results depend on, as JSON.
        patterns: the job's own files for each frame, to which `outputs` adds.
    """

    estimate: Callable[[Snapshot], Estimate]
    settings: Any
    patterns: list[str]
    outputs: Outputs
    bag: bool
    viewer: Viewer | None
    progress: Progress | None


def run(sequence: Sequence, out: Path, job: Job) -> Summary:
    """Estimates the frames that `out` lacks, and writes their files and the preview."""
    began, names = time.perf_counter(), sequence.names
    if job.bag and not (sequence.recording.write_bag and sequence.rig.main):
        raise ValueError(
            "depth is written as a bag only for frames of a bag that has a calibration"
        )
    if (out / "depth.npy").exists() or (out / "distance.npy").exists():
        raise ValueError(f"{out} holds the result of a single snapshot; choose another folder")
    patterns = job.patterns + job.outputs.patterns
    with closing(ResultFolder(out, _key(sequence, job), patterns, names)) as folder:
        resumed = len(folder.entries)
        if folder.problems is None or job.viewer:
            _stream(sequence, folder, job)
            sequence.report(_reasons(folder))
        else:
            sequence.report(folder.problems)
        if job.bag:
            _write_bag(sequence, folder)
        folder.finish(names, sequence.problems)
    sequence.warn()
    sources = Counter(json.loads(line)["source"] for line in folder.entries.values())
    seconds = time.perf_counter() - began
    return Summary(len(folder.entries), resumed, dict(sources), list(sequence.problems), seconds)


def _stream(sequence: Sequence, folder: ResultFolder, job: Job) -> None:
    position = {name: index for index, name in enumerate(sequence.names)}
    finished = dict(folder.entries)
    warm_up: deque[Snapshot] = deque(maxlen=_WARM_UP_FRAMES)
    refusals: dict[str, str] = {}
    accepted = 0
    with (
        closing(_Sink(sequence, folder, job)) as sink,
        writing_behind() as in_background,
        closing(iter(sequence)) as snapshots,
    ):
        for snapshot in snapshots:
            if snapshot.name in finished:
                in_background(partial(sink.show_again, snapshot, finished[snapshot.name]))
                warm_up.append(snapshot)
                accepted += 1
            else:
                while warm_up:
                    with suppress(ValueError):
                        job.estimate(warm_up.popleft())
                try:
                    estimate = job.estimate(snapshot)
                except ValueError as error:
                    refusals[snapshot.name] = str(error)
                    if not accepted and len(refusals) == _MAX_FIRST_REFUSALS:
                        break
                else:
                    in_background(partial(sink.add, snapshot, estimate))
                    accepted += 1
            if job.progress:
                done = position[snapshot.name] + 1
                job.progress(done / len(position), f"frame {done} of {len(position)}")
        if not accepted:
            causes = [*refusals.values(), *sequence.problems, "the sequence has no frames"]
            raise ValueError(causes[0])
        in_background(sink.finish)
    sequence.report(_grouped(refusals, "no result for"))


class _Sink:
    """Where estimates go: to their files, the preview video and the viewer. One thread calls it."""

    def __init__(self, sequence: Sequence, folder: ResultFolder, job: Job) -> None:
        self.sequence, self.folder, self.job = sequence, folder, job
        self._partners = dict(zip(sequence.names, sequence.frames, strict=True))
        self._preview, self._open_files = SteadyPreview(), ExitStack()
        self._write_video: Callable[[Any], None] | None = None

    def add(self, snapshot: Snapshot, estimate: Estimate) -> None:
        assert snapshot.main is not None and estimate.confidence is not None
        outputs, confidence = self.job.outputs, estimate.confidence
        depth, disparity = (
            None if values is None else mask_unconfident(values, confidence, outputs.min_confidence)
            for values in (estimate.depth, estimate.disparity)
        )
        estimate = estimate._replace(depth=depth, disparity=disparity)
        entry: dict[str, Any] = {"name": snapshot.name, "time_ns": snapshot.time_ns}
        for role in ("wide", "tof"):
            is_there = getattr(snapshot, role) is not None
            entry[role] = self._partners[snapshot.name][role].name if is_there else None
        entry |= {"source": estimate.source, "reason": estimate.reason}
        if estimate.camera and estimate.camera is not self.sequence.rig.main:
            entry["camera"] = camera_to_dict(estimate.camera)
        patterns = self.folder.patterns
        self.folder.add(entry, {p: writer(p, estimate, snapshot.main, outputs) for p in patterns})
        self._show(snapshot, estimate)

    def show_again(self, snapshot: Snapshot, line: str) -> None:
        """Shows a frame that an earlier run finished, since a video cannot be appended to."""
        folder = self.folder
        self._show(snapshot, read_estimate(folder.path, folder.patterns, line, snapshot.rig.main))

    def finish(self) -> None:
        self._open_files.close()
        if self.sequence.recording.rig:
            with self.folder.staging() as staging:
                self.sequence.rig.save(staging / RIG)

    def close(self) -> None:
        """Discards the preview, unless `finish` has completed it."""
        self._open_files.__exit__(GeneratorExit, GeneratorExit(), None)

    def _show(self, snapshot: Snapshot, estimate: Estimate) -> None:
        from ffx.io.video import DEFAULT_FPS, writing_video

        if self._write_video is None:
            staging = self._open_files.enter_context(self.folder.staging())
            video = writing_video(staging / PREVIEW, self.sequence.fps or DEFAULT_FPS)
            self._write_video = self._open_files.enter_context(video)
        depth, disparity, confidence, camera, *_ = estimate
        assert snapshot.main is not None
        self._write_video(self._preview.draw(snapshot.main, depth, disparity))
        if self.job.viewer:
            self.job.viewer.show(snapshot, depth, confidence, camera=camera, disparity=disparity)


def _write_bag(sequence: Sequence, folder: ResultFolder) -> None:
    def frames() -> Any:
        for main in (frames["main"] for frames in sequence.frames):
            if line := folder.entries.get(main.name):
                estimate = read_estimate(folder.path, [DEPTH], line, sequence.rig.main)
                yield main, estimate.depth, estimate.camera

    assert sequence.recording.write_bag
    with closing(sequence), folder.staging() as staging:
        sequence.recording.write_bag(staging / BAG, frames())


def _reasons(folder: ResultFolder) -> list[str]:
    """Sums up why sensors were left out of frames, or what was corrected."""
    entries = map(json.loads, folder.entries.values())
    return _grouped({entry["name"]: entry["reason"] for entry in entries if entry["reason"]}, "in")


def _grouped(causes: dict[str, str], lead: str) -> list[str]:
    """One sentence for the frames whose causes differ only in their figures, with the first's."""
    groups: dict[str, list[str]] = {}
    for name, cause in causes.items():
        groups.setdefault(re.sub(r"[-\d.,]+", "", cause), []).append(name)
    return [f"{lead} {listed(names)}: {causes[names[0]]}" for names in groups.values()]


def file_state(path: Path) -> tuple[str, int, int] | None:
    """What tells a file from any other, and from itself once it has been changed."""
    if not path.exists():
        return None
    status = path.stat()
    return str(absolute(path)), status.st_size, status.st_mtime_ns


def _key(sequence: Sequence, job: Job) -> str:
    """A digest of all that the results depend on."""
    recording = sequence.recording
    sources = [track.source for track in recording.tracks.values()]
    parts = (
        [version("ffx-depth"), job.settings, job.patterns, asdict(job.outputs)],
        [sequence.rig.to_dict(), *map(file_state, recording.files)],
        [str(absolute(source)) if os.path.lexists(source) else source for source in sources],
        [{role: frame.name for role, frame in frames.items()} for frames in sequence.frames],
    )
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
