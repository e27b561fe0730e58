"""Each command as a whole process, with start-up and files."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator

import workloads
from timing import Row
from workloads import SIZES, Bench

# Linux's VmHWM, unlike getrusage, leaves out what this process held when it forked.
_MEASURED = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()));"
_SIZED = {
    "ffx fuse": "fuse in -o out",
    "ffx fuse --model sgm": "fuse in -o out --model sgm",
    "ffx fuse --ply --png": "fuse in -o out --ply --png",
    "ffx stereo": "stereo left.png right.png -o out/d.pfm",
    "ffx stereo --calib": "stereo in/main.png in/wide.png --calib in/rig.json -o out/d.pfm",
    "ffx rig, with a check": "rig in/rig.json --main in/main.png --wide in/wide.png -o out/r.json",
}
_UNSIZED = {
    "ffx --help": "--help",
    "ffx info": "info",
    "ffx tof": "tof in -o out",
    "ffx demo": "demo -o out",
    "ffx eval, one snapshot": "eval in",
    "ffx nerf fit, 16 photos, 64 steps": "nerf fit ../photos -o out --steps 64",
    "ffx nerf render, 16 views": "nerf render ../fit-{device} -o out",
    "ffx labels, 16 triplets": "labels ../fit-{device} -o out --baselines 0.1 --megapixels 0.05",
    "ffx train, 10 steps": "train lite -o out --set steps=10 --set real_share=0 --set examples=4",
    "ffx export, 741×497": "export -o out/planar.onnx --size 741x497",
}


def command_rows(bench: Bench, wanted) -> Iterator[Row]:
    from ffx import io

    folder, scene = bench.work / bench.size, workloads.motorcycle(bench.size)
    workloads.snapshots(bench.size)[0].save(folder / "in")
    io.write_image(folder / "left.png", scene.left)
    io.write_image(folder / "right.png", scene.right)

    def timed(job: str, code: str, *arguments: str) -> Row:
        shutil.rmtree(folder / "out", ignore_errors=True)
        start, command = (
            time.perf_counter(),
            [sys.executable, "-P", "-c", _MEASURED + code, *arguments],
        )
        status = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        ms = {"ffx": 1000 * (time.perf_counter() - start)}
        return Row(
            "commands", job, bench.size, ms, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        )

    commands = dict(_SIZED)
    if bench.size == "usual":
        workloads.fitter(bench.work, bench.device)
        depth = scene.focal * scene.baseline / (scene.disparity + scene.offset)
        io.write_depth_png(folder / "in/truth/depth.png", depth[: SIZES["usual"][1]])
        commands |= _UNSIZED
        if wanted("import torch"):
            yield timed("import torch, for comparison", "import torch")
    for job, line in commands.items():
        if wanted(job):
            arguments = line.format(device=bench.device.type).split()
            if arguments[0] not in ("--help", "rig", "export"):
                arguments.append(f"--device={bench.device}")
            yield timed(job, "import ffx.cli; ffx.cli.main()", *arguments)
