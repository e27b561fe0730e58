"""From a bag to a `Recording`: its topics as tracks, and its calibration as a rig."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ffx.core.files import naming
from ffx.geometry import Camera, Rig, TofSensor
from ffx.geometry.formats import Size, read_document
from ffx.io import TofDepth
from ffx.sequences.formats.bags import topics
from ffx.sequences.formats.bags.bag import Bag, Entry, Topic
from ffx.sequences.formats.bags.calibration import BagCalibration
from ffx.sequences.formats.bags.images import pixels_of
from ffx.sequences.formats.bags.parts import storage_of
from ffx.sequences.formats.bags.writing import DepthFrame, write_depth_bag
from ffx.sequences.recording import NS_PER_SECOND, Frame, Options, Recording, Track
from ffx.sequences.tracks import first_shape

#: The frames, spread over a topic, that are tried for its size. A round value.
_SIZE_PROBES = 16


def read_bag(path: Path, options: Options) -> Recording:
    """Lists a bag's frames, with the rig that it describes unless the user gave one."""
    if not options.rig and (options.cameras or options.unit or options.lens):
        raise ValueError("--camera, --unit and --lens need --calib; choose topics with --topic")
    with closing(Bag(path)) as bag:
        recording = Recording(None, {}, bag.parts, bag.problems, close=bag.close)
        calibration = BagCalibration(bag, options)
        choice = topics.choose_topics(
            bag,
            {**_kalibr_topics(bag, options), **options.topics},
            _roles(options),
            prefer_rectified=options.rectified or not options.rig,
            is_left_of=calibration.is_left_of,
        )
        chosen = {"main": choice.main} | ({"wide": choice.wide} if choice.wide else {})
        with naming(path):
            if options.rig:
                chosen |= {"tof": choice.depths[0]} if choice.depths else {}
                _add_tracks(recording, calibration, chosen)
                shapes = {role: _size(bag, role, topic)[::-1] for role, topic in chosen.items()}
                recording.rig = options.load_rig(shapes=shapes)
                chosen = _in_rig(recording, chosen, options)
            else:
                chosen = _calibrate(recording, calibration, chosen, choice.depths)
        if recording.rig and "tof" in chosen:
            recording.rig = _with_unit(recording.rig, calibration, chosen)
        recording.notes.append("; ".join(f"{role} is {t.name}" for role, t in chosen.items()))
        recording.write_bag = partial(_write, bag, choice.main, recording.tracks["main"])
        return recording


def _roles(options: Options) -> tuple[str, ...]:
    """The roles that are wanted, less those that the user's rig has no camera for."""
    if options.rig:
        with suppress(ValueError):  # some calibrations can be read only with the images' sizes
            rig = options.load_rig()
            roles = tuple(r for r in options.roles if getattr(rig, r) or r in options.topics)
            return roles if len(roles) > 1 else options.roles
    return options.roles


def _in_rig(recording: Recording, chosen: dict[str, Topic], options: Options) -> dict[str, Topic]:
    """Drops depth that was found by itself, if the user's rig is that of a stereo pair alone."""
    assert recording.rig
    if len(chosen) == 3 and not recording.rig.tof and "tof" not in options.topics:
        del chosen["tof"], recording.tracks["tof"]
    return chosen


def _kalibr_topics(bag: Bag, options: Options) -> dict[str, str]:
    """Each role's topic, if the user's calibration is a Kalibr chain that names this bag's."""
    files = () if isinstance(options.rig, Rig) else options.rig
    names, found = options.cameras or {"main": "cam0", "wide": "cam1"}, {}
    for document in map(read_document, files):
        for role, name in names.items():
            with suppress(ValueError):
                topic = "/" + str(document.child(name).entries.get("rostopic")).strip("/")
                if topic in bag.topics or f"{topic}/compressed" in bag.topics:
                    found[role] = topic
    return found


def _calibrate(
    recording: Recording, calibration: BagCalibration, pair: dict[str, Topic], depths: list[Topic]
) -> dict[str, Topic]:
    """Gives the recording its tracks and the bag's own rig. Returns each role's topic."""
    bag, is_required = calibration.bag, "wide" not in pair or "tof" in calibration.options.topics
    if not is_required and not any(calibration.view(topic).infos for topic in pair.values()):
        fault = calibration.view(pair["main"]).fault or "the bag has no camera_info for its pair"
        recording.notes.append(fault)
        _add_tracks(recording, calibration, pair)
        return pair

    failures = []
    for chosen in [pair | {"tof": depth} for depth in depths] + [pair] * (not is_required):
        try:
            sizes = {role: _size(bag, role, topic) for role, topic in chosen.items()}
            recording.rig = calibration.rig(chosen, sizes, time=0)
            break
        except ValueError as error:
            failures.append(error)
    else:
        raise failures[0 if is_required else -1]
    if failures and "tof" not in chosen:
        recording.problems.append(f"{depths[0].name} was left out: {failures[0]}")
    _add_tracks(recording, calibration, chosen)
    _follow_changes(recording, calibration, chosen, sizes)
    return chosen


def _follow_changes(
    recording: Recording,
    calibration: BagCalibration,
    chosen: dict[str, Topic],
    sizes: dict[str, Size],
) -> None:
    """Gives each of main's frames the rig of its own time, if a `camera_info` changes."""
    assert recording.rig
    views, entries = [calibration.view(topic) for topic in chosen.values()], chosen["main"].entries
    faults = [view.fault for view in views if view.fault]
    changes = sorted({time for view in views for time in view.times[1:]})
    rigs = [recording.rig]
    for time in changes:
        try:
            rigs.append(calibration.rig(chosen, sizes, time))
        except ValueError as error:
            rigs.append(rigs[-1])
            faults.append(str(error))
    if faults:
        recording.problems.append(f"some camera_info messages were left out: {faults[0]}")
    rigs = [_with_unit(rig, calibration, chosen) for rig in rigs]
    frames = recording.tracks["main"].frames
    for at, entry in enumerate(entries if changes else ()):
        rig = partial(rigs.__getitem__, bisect_right(changes, entry.stamp))
        frames[at] = frames[at]._replace(rig=rig)


def _with_unit(rig: Rig, calibration: BagCalibration, chosen: dict[str, Topic]) -> Rig:
    """The rig with the bag's unit of depth, unless it has one or that is ROS's usual one."""
    unit = calibration.view(chosen["tof"]).depth_unit if "tof" in chosen else None
    if rig.tof_sensor or not unit or math.isclose(unit, 0.001, rel_tol=1e-6):
        return rig
    return replace(rig, tof_sensor=TofSensor(depth_unit_m=unit))


def _size(bag: Bag, role: str, topic: Topic) -> Size:
    """The images' (width, height). Only a few are tried, since all may be undecodable."""
    few = replace(topic, entries=topic.entries[:: len(topic.entries) // _SIZE_PROBES + 1])
    height, width = first_shape(_track(bag, role, few, lambda entry: entry.stamp))
    return width, height


def _add_tracks(
    recording: Recording, calibration: BagCalibration, chosen: dict[str, Topic]
) -> None:
    """Frames are timed by their headers, unless those are blank or on different clocks."""
    stamps = {topic: [entry.stamp for entry in topic.entries] for topic in chosen.values()}
    blank = [topic for topic, times in stamps.items() if len(set(times)) == 1 < len(times)]
    logged = [[entry.log_time for entry in topic.entries] for topic in chosen.values()]
    if blank:
        fault = f"all headers on {blank[0].name} have the same time"
    elif not _overlap(list(stamps.values())) and _overlap(logged):
        fault = f"the headers on {' and '.join(t.name for t in stamps)} are on different clocks"
    else:
        fault = ""
    if fault:
        recording.problems.append(f"{fault}, so frames were paired by their time of recording")
    for role, topic in chosen.items():
        recording.tracks[role] = _track(
            calibration.bag, role, topic, lambda entry: entry.log_time if fault else entry.stamp
        )


def _overlap(tracks: list[list[int]]) -> bool:
    """Whether the tracks' times share a stretch, or come within a second of that."""
    return max(map(min, tracks)) <= min(map(max, tracks)) + NS_PER_SECOND


def _track(bag: Bag, role: str, topic: Topic, time_of: Callable[[Entry], int]) -> Track:
    is_radial = "distance" in topics.words(topic)

    def load(entry: Entry) -> Tensor | TofDepth:
        with naming(f"{topic.name}, frame {time_of(entry)}"):
            pixels = torch.from_numpy(pixels_of(bag.read(topic, entry)))
            if role != "tof":
                return pixels
            if pixels.ndim != 2 or pixels.element_size() == 1:
                raise ValueError(
                    f"depth must be 16UC1 or 32FC1, raw or without loss; got {topic.encoding!r}"
                )
            return TofDepth(pixels, radial=is_radial)

    frames = [Frame(str(time_of(e)), partial(load, e), time_of(e)) for e in topic.entries]
    return Track(topic.name, frames)


def _write(
    bag: Bag, main: Topic, track: Track, path: Path, results: Iterable[tuple[Frame, Tensor, Camera]]
) -> None:
    entries = {frame.name: entry for frame, entry in zip(track.frames, main.entries, strict=True)}
    frames = (
        DepthFrame(depth, camera, entries[frame.name].stamp, entries[frame.name].log_time)
        for frame, depth, camera in results
    )
    write_depth_bag(path, storage_of(bag.parts[0]), main.frame_id, frames)
