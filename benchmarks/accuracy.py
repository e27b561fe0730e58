"""Measures ffx on data sets with truth. docs/benchmarks.md describes the folders."""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import peers
from real_tof import opt8241
from scipy.io import loadmat

import ffx
from ffx import io, sim
from ffx.evaluation import evaluate
from ffx.models import Sgm

MODELS = "planar", "lite", "sgm"
#: A ToF error of over this many metres is a wrong phase unwrapping: half of 100 MHz's 1.5 m range.
UNWRAPPING_ERROR = 0.75


def print_means(rows: list[dict[str, float]]) -> None:
    """Prints each key's mean over the rows that have it."""
    for key in dict.fromkeys(key for row in rows for key in row):
        print(f"  {key:<70}{np.mean([row[key] for row in rows if key in row]):8.4f}")


def snapshot_errors(folder: Path) -> dict[str, float]:
    """The errors of depth, calibration and ToF decoding on one snapshot with ground truth."""
    snapshot, truth = ffx.Snapshot.load(folder), folder / "truth"
    known = sim.Capture(
        snapshot,
        ffx.Rig.load(truth / "rig.json"),
        io.read_depth(truth / "depth.png"),
        io.read_depth(truth / "tof_distance.png"),
    )
    fixed = replace(known.rig, main=replace(known.rig.main, floating=False))
    rig, (main, wide, tof) = snapshot.rig, (snapshot.main, snapshot.wide, snapshot.tof)
    results = {model: ffx.Fuser(rig, model=model)(main, wide, tof) for model in MODELS}
    results["planar without wide"] = ffx.Fuser(rig)(main, tof=tof)
    each_sensor = {
        "planar without wide, true calibration": ffx.Fuser(fixed)(main, tof=tof),
        "planar without ToF, true calibration": ffx.Fuser(fixed)(main, wide),
    }
    results |= each_sensor
    row, has_truth = {}, known.depth.isfinite()
    for name, result in results.items():
        error = (result.depth - known.depth).abs()[has_truth]
        most_confident = error[result.confidence[has_truth].argsort()[len(error) // 10 :]]
        row[f"{name}: MAE, m"] = float(error.mean())
        row[f"{name}: % over 5 cm"] = 100 * float((error > 0.05).float().mean())
        row[f"{name}: MAE of the surest 90%, m"] = float(most_confident.mean())
    for measure in ("MAE, m", "% over 5 cm"):
        alone = min(row[f"{name}: {measure}"] for name in each_sensor)
        row[f"share where fusion beats each sensor in {measure}"] = (
            row[f"planar: {measure}"] <= alone
        )
    for name, rig in (("factory", snapshot.rig), ("refined", results["planar"].rig)):
        reprojection_error = known.calibration_error(rig)
        row[f"{name} calibration, px"] = float(reprojection_error.norm(dim=1).mean())
        row[f"{name} calibration, vertical px"] = float(reprojection_error[:, 1].abs().mean())
    tof_error = ffx.decode_tof(snapshot.tof, snapshot.rig).distance - known.tof_distance
    unwrapped = tof_error[known.tof_distance.isfinite()].abs() <= UNWRAPPING_ERROR
    exposure = folder.name.rpartition("_")[2]
    row[f"ToF, {exposure}: % off by over 0.75 m"] = 100 - 100 * float(unwrapped.float().mean())
    return row


def stereo_errors(folder: Path) -> dict[str, float]:
    """Each matcher's published metric, as `ffx eval` gives it."""
    models = {"planar": "planar", "lite": "lite", "sgm, 4 paths": Sgm(4), "sgm, 8 paths": Sgm(8)}
    results = {name: evaluate(folder, model) for name, model in models.items()}
    results |= {f"SGBM {mode}": peers.sgbm_scores(mode, folder) for mode in peers.SGBM_MODES}
    return {
        f"{name}: {scores.headline[0]}, %, {scores.protocol.title}": scores.headline[1]
        for name, scores in results.items()
    }


def opt8241_errors(path: Path) -> dict[str, float]:
    """Compares ffx's decoding of a real ToF frame with that of the data set's authors."""
    snapshot = opt8241(path)
    # The right half of their image pair is the distance, in units of 10 m.
    theirs = 10 * loadmat(path)["im_pair"][0, :, 320:].astype(np.float32)
    ours = ffx.decode_tof(snapshot.tof, snapshot.rig).distance.numpy()
    row = {
        "median difference from the authors' decoding, m": float(np.nanmedian(abs(ours - theirs)))
    }
    for name, distance in (("ffx", ours), ("authors", theirs)):
        outliers = ~(abs(distance - cv2.medianBlur(np.nan_to_num(distance), 5)) <= UNWRAPPING_ERROR)
        row[f"{name}: % over 0.75 m from their 5×5 median"] = 100 * outliers.mean()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    print("snapshots (real images, simulated ToF)")
    print_means([snapshot_errors(folder) for folder in sorted(data.glob("snapshots/*"))])
    for name in ("middlebury2014_Q", "eth3d", "kitti2015"):
        print(name)
        print_means([stereo_errors(data / "stereo" / name)])
    print("opt8241 (real ToF)")
    print_means([opt8241_errors(path) for path in sorted(data.glob("tof/opt8241*/*.mat"))])


if __name__ == "__main__":
    main()
