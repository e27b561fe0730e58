"""Scores a stream against independent frames: python benchmarks/temporal.py --help.

Every figure is the stream's over that of `Fuser(temporal=False)` on the same frames, so lower is
better. docs/temporal.md has the results.
"""

import argparse
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import clips
import torch
import workloads
from torch import Tensor

import ffx
from ffx.core.grids import window_max

SENSORS = {"stereo+tof": ("wide", "tof"), "stereo": ("wide",), "tof": ("tof",)}
#: A stream has settled after so many frames.
SETTLED = 4
#: A pixel is near a moving edge within so many pixels of a moving object's outline.
EDGE_RADIUS = 6


def depths(shots: list[ffx.Snapshot], sensors: str, temporal: bool) -> Tensor:
    fuser = ffx.Fuser(shots[0].rig, options.device, options.model, temporal=temporal)
    inputs = ((s.main, {name: getattr(s, name) for name in SENSORS[sensors]}) for s in shots)
    return torch.stack([fuser(main, **others).depth.cpu() for main, others in inputs])


def spread_ratios(shots: list[ffx.Snapshot], sensors: str) -> list[float]:
    """The mean of each pixel's standard deviation: over all frames, and once settled."""
    steady, alone = (depths(shots, sensors, temporal) for temporal in (True, False))
    return [float(steady[n:].std(0).nanmean() / alone[n:].std(0).nanmean()) for n in (0, SETTLED)]


def error_ratios(clip: Iterable[ffx.sim.Capture], sensors: str) -> list[float]:
    """The MAE: of all pixels, near moving edges, and on the moving objects."""
    frames = list(clip)
    shots, truth = [f.snapshot for f in frames], torch.stack([f.depth for f in frames])
    background = torch.stack([f.scene.scenes[0].render(f.rig.main)[1] for f in frames])
    moves = (truth != background).float()
    edges = window_max(moves, EDGE_RADIUS) + window_max(-moves, EDGE_RADIUS) > 0
    steady, alone = ((depths(shots, sensors, on) - truth).abs() for on in (True, False))
    return [float(steady[at].nanmean() / alone[at].nanmean()) for at in (..., edges, moves > 0)]


def cut_ratios(seed: int, sensors: str) -> list[float]:
    """The MAE of the first frame after a cut: over that without the filter, and a new stream's."""
    before = [frame.snapshot for frame in clips.moving(seed, SETTLED)]
    rig = before[0].rig
    after = next(ffx.sim.film(next(clips.still(seed + 100, 1)).scene, rig, 1, seed=seed + 100))
    shots = [*before, after.snapshot]
    steady, alone, new = (
        (depths(frames, sensors, temporal)[-1] - after.depth).abs().nanmean()
        for frames, temporal in ((shots, True), (shots, False), (shots[-1:], True))
    )
    return [float(steady / alone), float(steady / new)]


def with_fresh_noise(shot: ffx.Snapshot, frames: int) -> Iterator[ffx.Snapshot]:
    """Adds noise of 2 levels to the images, and half of a count's square root to raw ToF."""
    generator = torch.Generator().manual_seed(0)
    main, wide, tof = (torch.as_tensor(part).float() for part in (shot.main, shot.wide, shot.tof))
    for _ in range(frames):
        images = (torch.normal(i, 2, generator=generator).round() for i in (main, wide))
        noise = tof.clamp_min(1).sqrt() / 2 * (tof < tof.max())
        raw = torch.normal(tof, noise, generator=generator)
        yield ffx.Snapshot(shot.rig, *(image.clamp(0, 255).byte() for image in images), raw)


def report(title: str, rows: Iterable[list[float]]) -> None:
    """Prints each column's mean and range."""
    columns = zip(*rows, strict=True)
    cells = (
        f"{statistics.mean(c):.2f}" + (f" ({min(c):.2f} to {max(c):.2f})" if c[1:] else "")
        for c in columns
    )
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def still(sensors: str) -> None:
    shots = ([f.snapshot for f in clips.still(seed, options.frames)] for seed in seeds)
    report(f"Still, {sensors}: all, settled", (spread_ratios(s, sensors) for s in shots))


def real(sensors: str) -> None:
    for folder in options.snapshots:
        shots = list(with_fresh_noise(ffx.Snapshot.load(folder), options.frames))
        report(f"{folder.name}, {sensors}: all, settled", [spread_ratios(shots, sensors)])


def moving(sensors: str) -> None:
    rows = (error_ratios(clips.moving(seed, options.frames), sensors) for seed in seeds)
    report(f"Moving, {sensors}: all, edges, objects", rows)


def hazards(sensors: str) -> None:
    for name in clips.HAZARDS:
        rows = [error_ratios(clips.hazard(name, seeds[0], options.frames), sensors)]
        report(f"{name}, {sensors}: all, edges, object", rows)


def cuts(sensors: str) -> None:
    report(f"Cut, {sensors}: no filter, new stream", (cut_ratios(s, sensors) for s in seeds))


def speed(sensors: str) -> None:
    """The median time of a streamed frame. Run it on an idle machine."""
    for size in ("small", "usual", (1920, 1080), (4232, 2838)):
        shots, times = workloads.snapshots(size), {True: [], False: []}
        fusers = {
            on: ffx.Fuser(shots[0].rig, options.device, options.model, temporal=on) for on in times
        }
        for shot in 3 * shots:
            shot = replace(shot, **{n: None for n in ("wide", "tof") if n not in SENSORS[sensors]})
            for on, fuser in fusers.items():
                start = time.perf_counter()
                float(fuser(shot.main, shot.wide, shot.tof).depth[0, 0])
                times[on].append(time.perf_counter() - start)
        steady, alone = (1000 * statistics.median(t[len(shots) :]) for t in times.values())
        print(f"| {size}, {sensors} | {steady:.0f} ms | {alone:.0f} ms | {steady / alone:.2f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (still, real, moving, hazards, cuts, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sensors", nargs="+", choices=SENSORS, default=list(SENSORS))
    parser.add_argument("--snapshots", nargs="+", type=Path, default=[], help="for the part real")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--clips", type=int, default=4)
    options = parser.parse_args()
    # The filter's constants were chosen on lower seeds.
    seeds = range(20, 20 + options.clips)
    for name in options.parts:
        for sensors in options.sensors:
            parts[name](sensors)
