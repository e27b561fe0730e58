"""Measures the sensors' checks: their cost, each injected fault's outcome, and false alarms."""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

import ffx
from ffx import Snapshot, io, sim
from ffx.fusion.diagnosis.rig_faults import with_changed_poses, with_scaled_translations
from ffx.geometry.camera import rigid_transform

#: The limits were tuned on simulated captures with seeds below this.
FIRST_SEED = 20_000
#: A pixel is confidently wrong if its relative error and its confidence are above these.
WRONG_ERROR, CONFIDENT = 0.1, 0.5
#: A stream is timed over so many frames, of which the first few are left out as warm-up.
TIMED_FRAMES, WARM_UP_FRAMES = 40, 5
#: A simulated lens floats by up to this share of the width.
MAX_LENS_SHIFT = 0.025


def with_rig(shot: Snapshot, **parts: object) -> Snapshot:
    return replace(shot, rig=replace(shot.rig, **parts))


def lens_jump(shot: Snapshot, _: Snapshot) -> Snapshot:
    intrinsics = shot.rig.main.K.copy()
    intrinsics[:2, 2] += np.array([0.07, -0.1]) * shot.rig.main.size[0]
    return with_rig(shot, main=replace(shot.rig.main, K=intrinsics))


def tof_pitch(shot: Snapshot, _: Snapshot) -> Snapshot:
    rotation = rigid_transform(np.radians([2, 0, 0]), np.zeros(3))
    return with_rig(shot, tof=shot.rig.tof.placed(rotation @ shot.rig.tof.camera_from_rig))


def other_tof(shot: Snapshot, other: Snapshot) -> Snapshot:
    seen = ffx.decode_tof(other.tof, other.rig).distance.numpy()
    distance = torch.from_numpy(
        cv2.resize(seen, shot.rig.tof.size, interpolation=cv2.INTER_NEAREST)
    )
    albedo, generator = distance.nan_to_num(1) ** 2, torch.Generator().manual_seed(0)
    raw = sim.raw_samples(shot.rig.tof_sensor, distance, albedo, sim.TofExposure(), generator)
    return replace(shot, tof=raw)


def radial_as_z(shot: Snapshot, _: Snapshot) -> Snapshot:
    frame = ffx.decode_tof(shot.tof, shot.rig)
    return replace(shot, tof=ffx.TofDepth(frame.distance.where(frame.confidence > 0.3, 0)))


#: Each injects a fault into a snapshot, given another snapshot to take wrong data from.
FAULTS: dict[str, Callable[[Snapshot, Snapshot], Snapshot]] = {
    "None": lambda shot, _: shot,
    "The lens is 12% of the width from its place": lens_jump,
    "The ToF camera is pitched by 2°": tof_pitch,
    "The wide camera is covered": lambda shot, _: replace(
        shot, wide=torch.full_like(shot.wide, 12)
    ),
    "The wide image is of another scene": lambda shot, other: replace(
        shot, wide=torch.from_numpy(cv2.resize(other.wide.numpy(), shot.rig.wide.size))
    ),
    "The ToF frame is of another scene": other_tof,
    "The poses are inverted": lambda shot, _: replace(
        shot, rig=with_changed_poses(shot.rig, np.linalg.inv, "wide", "tof")
    ),
    "The translations are 20% short": lambda shot, _: replace(
        shot, rig=with_scaled_translations(shot.rig, 0.8, "wide", "tof")
    ),
    "The phase's sign is reversed": lambda shot, _: replace(
        shot, tof=shot.tof.int()[:, [0, 3, 2, 1]]
    ),
    "The ToF reads 25 cm too near": lambda shot, _: with_rig(
        shot, tof_sensor=shot.rig.tof_sensor.shifted(-0.25)
    ),
    "Distance is given as z": radial_as_z,
}


def print_faults(folders: list[Path]) -> None:
    shots = [Snapshot.load(folder) for folder in folders]
    print("| Fault | Outcomes | MAE, cm | Confidently wrong, in the worst snapshot |")
    print("|---|---|--:|--:|")
    for name, fault in FAULTS.items():
        outcomes, errors, confidently_wrong = Counter(), [], []
        for index, folder in enumerate(folders):
            shot = fault(shots[index], shots[index - 1])
            truth = io.read_depth(folder / "truth/depth.png")
            try:
                result = ffx.Fuser(shot.rig, model="lite")(shot.main, shot.wide, shot.tof)
            except ValueError:
                outcomes["refused"] += 1
                continue
            outcomes[f"`{result.source}`"] += 1
            error, known = (result.depth.nan_to_num(0) - truth).abs(), truth.isfinite()
            errors.append(float(error[known].mean()))
            is_wrong = (error > WRONG_ERROR * truth) & (result.confidence > CONFIDENT)
            confidently_wrong.append(float(is_wrong[known].float().mean()))
        outcome = ", ".join(f"{count} {kind}" for kind, count in outcomes.most_common())
        figures = f"{100 * np.mean(errors):.1f} | {max(confidently_wrong):.1%}" if errors else " | "
        print(f"| {name} | {outcome} | {figures} |", flush=True)


def print_costs(folder: Path) -> None:
    """Prints the checks' time in a stream, without that of the ToF samples' check in decoding."""
    shot = Snapshot.load(folder)
    for name, model, wide in (
        ("lite", "lite", shot.wide),
        ("sgm", "sgm", shot.wide),
        ("ToF", "sgm", None),
    ):
        fuser = ffx.Fuser(shot.rig, model=model, temporal=False)
        stages = [fuser(shot.main, wide, shot.tof).seconds for _ in range(TIMED_FRAMES)]
        stages = stages[WARM_UP_FRAMES:]
        checks, whole = np.median([[t["checks"], sum(t.values())] for t in stages], 0)
        print(f"{name}: the checks take {1000 * checks:.1f} ms, {checks / whole:.1%} of a frame")


def print_alarms(count: int) -> None:
    """Counts false alarms. Each capture is fused with its fixed rig, and with a floating lens."""
    alarms = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        shot, random = sim.random_capture(seed).snapshot, np.random.default_rng(seed)
        lens = replace(
            sim.float_lens(shot.rig.main, random.uniform(0, MAX_LENS_SHIFT), random), floating=True
        )
        for kind, rig in (("fixed", shot.rig), ("floating", replace(shot.rig, main=lens))):
            try:
                reason = ffx.Fuser(rig, model="sgm")(shot.main, shot.wide, shot.tof).reason
            except ValueError as error:
                reason = f"refused: {error}"
            alarms[kind] += bool(reason)
            if reason:
                print(f"seed {seed}, {kind}: {reason}", flush=True)
    print(f"Alarms on {count} simulated captures: {dict(alarms)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--captures", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ffx.UnrectifiedWarning)
    print_costs(options.data / "snapshots/motorcycle_indoor")
    print_faults(sorted(options.data.glob("snapshots/*_indoor")))
    print_alarms(options.captures)


if __name__ == "__main__":
    main()
