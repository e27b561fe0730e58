"""scripts/gpu.sh, with stand-ins for the programs that it runs; and the tests that it selects."""

import os
import re
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Each stand-in notes its call. The one whose command matches $FAULTY then runs $FAULT.
STAND_IN = """#!/usr/bin/env bash
call="${0##*/} $*"
echo "$call" >>"$CALLS"
[[ $call == timeout* ]] && exec "${@:4}"
[[ $call == *$FAULTY* ]] && eval "$FAULT"
exit 0
"""


class Script:
    def __init__(self, folder):
        self.folder = folder
        for name in ("bin", "scripts", "tmp"):
            (folder / name).mkdir()
        shutil.copy(ROOT / "scripts/gpu.sh", folder / "scripts")
        (folder / "tests").symlink_to(ROOT / "tests")
        for name in ("python", "compute-sanitizer", "nvidia-smi", "timeout"):
            (folder / "bin" / name).write_text(STAND_IN)
            (folder / "bin" / name).chmod(0o755)

    def start(self, faulty="nothing", fault=""):
        environment = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "OUT": self.folder / "out",
            "TMPDIR": self.folder / "tmp",
            "CALLS": self.folder / "calls",
            "FAULTY": faulty,
            "FAULT": fault,
        }
        return subprocess.Popen(["bash", self.folder / "scripts/gpu.sh"], env=environment)

    def run(self, *fault):
        return self.start(*fault).wait(30)

    def calls(self, program):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(program)]

    def logs(self):
        """Each log's bytes. Their archive must be all that the script leaves."""
        (archive,) = (self.folder / "out").iterdir()
        assert not any((self.folder / "tmp").iterdir())
        with tarfile.open(archive) as tar:
            return {Path(m.name).name: tar.extractfile(m).read() for m in tar if m.isfile()}


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def test_it_runs_every_gpu_test_and_sanitises_only_our_kernels(script, request):
    assert script.run() == 0
    (tests,) = script.calls("python -P -m pytest")
    assert " -m gpu " in tests
    assert " -k " not in tests
    for item in request.session.items:
        assert not item.get_closest_marker("gpu") or f"tests/{item.path.name}" in tests
    sanitizers = script.calls("compute-sanitizer")
    assert len(sanitizers) == 4
    assert all("--kernel-name kns=3ffx4cuda " in call for call in sanitizers)
    assert script.logs()["summary.txt"].count(b": ok") == len(script.calls("timeout"))


def test_its_time_limits_add_up_to_less_than_eight_minutes():
    seconds = 0
    for at_once in re.split(r"\nawait[ \n]", (ROOT / "scripts/gpu.sh").read_text())[:-1]:
        seconds += max(map(int, re.findall(r"^ *start \S+ (\d+)", at_once, re.MULTILINE))) + 2
    assert seconds < 465


def test_a_failed_step_fails_the_run_but_not_the_other_steps_and_its_log_is_cut(script):
    assert script.run("racecheck", "echo first; seq 1000000; echo last; exit 3") == 1
    logs = script.logs()
    assert b"racecheck: FAILED (exit code 3)" in logs["summary.txt"]
    assert b"scenes: ok" in logs["summary.txt"]
    assert re.fullmatch(rb"first\n.{100000,200100}last\n", logs["racecheck.log"], re.DOTALL)


def test_nothing_runs_after_a_failed_build(script):
    assert script.run("pip install", "echo no nvcc; exit 1") == 1
    assert script.logs()["build.log"] == b"no nvcc\n"
    assert not script.calls("compute-sanitizer")


def test_a_stopped_run_leaves_its_logs(script):
    running = script.start("-m pytest", 'echo stuck; touch "$CALLS.stuck"; exec sleep 60')
    while not (script.folder / "calls.stuck").exists() and running.poll() is None:
        time.sleep(0.01)
    running.terminate()
    assert running.wait(10) != 0
    assert script.logs()["tests.log"] == b"stuck\n"


def test_every_test_on_a_gpu_has_the_marker(request):
    for item in request.session.items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        devices = [value for name, value in parameters.items() if name.endswith("device")]
        assert "cuda" not in devices or item.get_closest_marker("gpu"), item.nodeid
    for path in (ROOT / "tests").glob("test_*.py"):
        own_skip = re.search(r"skip(if)?\([^)]*cuda|cuda\.is_available\(", path.read_text())
        assert not own_skip, f"{path.name}: use pytest.mark.gpu, which scripts/gpu.sh selects"
