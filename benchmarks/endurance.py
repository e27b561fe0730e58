"""The process's memory over a long stream of simulated frames, in which scene and lens change."""

import argparse
from pathlib import Path

import ffx
from ffx import sim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--frames", type=int, default=2000)
parser.add_argument("--model", default="planar")
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

rig = sim.make_rig((320, 240), 300)
scenes = [*(sim.room(0.5 + 0.1 * step) for step in range(12)), sim.wall(contrast=0)]
snapshots = [sim.capture(scene, rig, seed=seed).snapshot for seed, scene in enumerate(scenes)]
fuser = ffx.Fuser(rig, options.device, options.model)
for frame in range(1, options.frames + 1):
    snapshot = snapshots[frame % len(snapshots)]
    fuser(snapshot.main, snapshot.wide, snapshot.tof)
    if frame % 200 == 0:
        resident = Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]
        print(f"frame {frame}: {int(resident) * 1024 / 1e6:.0f} MB", flush=True)
