"""Times `ffx fuse` on a simulated sequence, beside a bare `Fuser` loop over frames in memory."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from ffx import Fuser, io, sim
from ffx.sequences import Sequence

#: So many frames are simulated. The sequence runs through them, forwards and back.
DISTINCT_FRAMES = 12


def simulate(folder: Path, size: tuple[int, int], count: int, suffix: str) -> None:
    rig = sim.make_rig(size, focal=0.94 * size[0])
    rig.save(folder / "rig.json")
    order = [*range(DISTINCT_FRAMES), *range(DISTINCT_FRAMES - 2, 0, -1)]
    for index in range(count):
        files = [f"main/{{:06}}{suffix}", f"wide/{{:06}}{suffix}", "tof/{:06}.npy"]
        main, wide, tof = (folder / file.format(index) for file in files)
        if index < DISTINCT_FRAMES:
            shot = sim.capture(sim.room(1 / (1 + 0.004 * index)), rig, seed=index).snapshot
            io.write_image(main, shot.main)
            io.write_image(wide, shot.wide)
            io.write_npy(tof, shot.tof)
        else:
            for file, copy in zip(files, (main, wide, tof), strict=True):
                shutil.copy(folder / file.format(order[index % len(order)]), copy)


def bare_loop(folder: Path, device: str, model: str | None) -> tuple[float, float]:
    """The wall time and the CPU time, in seconds."""
    sequence = Sequence.open(folder)
    shots = list(sequence)
    began, cpu = time.perf_counter(), time.process_time()
    fuser = Fuser(sequence.rig, device, model)
    for shot in shots:
        fuser(shot.main, shot.wide, shot.tof).depth.cpu()
    return time.perf_counter() - began, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480))
    parser.add_argument("--suffix", default=".png", help="the images' type")
    parser.add_argument("--model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--work", type=Path, default=Path("build/sequences"), help="keeps inputs")
    options = parser.parse_args()

    width, height = options.size
    folder = options.work / f"{options.frames}-{width}x{height}-{options.suffix[1:]}"
    if not folder.exists():
        simulate(folder, (width, height), options.frames, options.suffix)
    out = options.work / "out"
    shutil.rmtree(out / folder.name, ignore_errors=True)  # or else the command would resume
    command = [sys.executable, "-m", "ffx", "fuse", folder, "-o", out, "--json"]
    command += ["--device", options.device, *(["--model", options.model] if options.model else [])]
    began = time.perf_counter()
    (report,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    whole, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    bare, bare_cpu = bare_loop(folder, options.device, options.model)

    for label, seconds, reference in (
        ("ffx fuse, from its first frame to its last file", report["seconds"], bare),
        ("ffx fuse, with Python's and torch's start-up", whole, bare),
        ("ffx fuse, CPU time, with start-up", usage.ru_utime + usage.ru_stime, bare_cpu),
    ):
        print(f"{label}: {seconds:.1f} s, {seconds / reference:.2f} × the loop's {reference:.1f} s")
    print(f"ffx fuse, peak memory: {usage.ru_maxrss / 1024:.0f} MB")  # Linux counts kilobytes


if __name__ == "__main__":
    main()
