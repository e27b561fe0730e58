#!/usr/bin/env bash
# On a machine with a GPU: builds, tests, sanitises and benchmarks the CUDA kernels, and trains.
# It needs no network, given torch, nvcc and the build and test requirements in pyproject.toml.
# It leaves its logs in $OUT/gpu-logs.tar.gz, even if it fails or is stopped.
# With the time limits below it ends within eight minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu}
mkdir -p "$out" || exit
work=$(mktemp -d) || exit
logs=$work/gpu-logs
mkdir "$logs" && touch "$logs/summary.txt"
site=$PWD/build/gpu/site
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 FFX_REQUIRE=cuda

# A longer log keeps this much of its start and of its end.
MAX_END_BYTES=100000

finish() {
  local running log
  running=$(jobs -p)
  [[ -z $running ]] || kill $running 2>/dev/null
  wait
  for log in "$logs"/*.log; do
    if (($(wc -c <"$log") > 2 * MAX_END_BYTES)); then
      { head -c $MAX_END_BYTES "$log"; printf '\n[...]\n'; tail -c $MAX_END_BYTES "$log"; } >"$work/cut"
      mv "$work/cut" "$log"
    fi
  done
  cp "$work"/speed/*.json "$logs" 2>/dev/null
  cat "$logs/summary.txt"
  tar -czf "$out/gpu-logs.tar.gz" -C "$work" gpu-logs && echo "Logs: $out/gpu-logs.tar.gz"
  rm -rf "$work"
}
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# start NAME SECONDS COMMAND...: runs a step in the background, for at most that long.
declare -A steps
start() {
  timeout --kill-after 2 "$2" "${@:3}" >"$logs/$1.log" 2>&1 &
  steps[$1]=$!
}

# await [LINES]: waits for the steps that were started, and shows the end of each one's log.
failed=0
await() {
  local name verdict lines began=$SECONDS
  for name in "${!steps[@]}"; do
    wait "${steps[$name]}"
    case $? in
      0) verdict=ok lines=${1:-1} ;;
      124) verdict="FAILED (out of time)" lines=15 failed=1 ;;
      *) verdict="FAILED (exit code $?)" lines=15 failed=1 ;;
    esac
    echo "== $name: $verdict, within $((SECONDS - began)) s" | tee -a "$logs/summary.txt"
    tail -n "$lines" "$logs/$name.log" | cut -c 1-200
  done
  steps=()
}

start machine 10 nvidia-smi
start build 110 env FFX_CUDA=ON CUDAARCHS=native python -m pip install --verbose --no-deps \
  --no-build-isolation --no-index --upgrade --target "$site" \
  --config-settings build-dir=build/gpu/cmake .
await
[[ $(<"$logs/summary.txt") == *"build: ok"* ]] || exit 1

# The other test files import packages that a GPU machine need not have.
files=$(grep -lE 'mark\.gpu|(real|kernel)_device|def test_.*[( ]device[,)]' tests/test_*.py)
# These time nothing, so they share the GPU. -P keeps the checkout's own ffx/ off the path.
start tests 170 env OMP_NUM_THREADS=2 python -P -m pytest -m gpu --verbose --tb short \
  --numprocesses 6 --dist worksteal $files
for tool in memcheck racecheck initcheck synccheck; do
  # ffx's kernels are those of the namespace ffx::cuda, here as the compiler mangles it.
  options=(--tool "$tool" --kernel-name kns=3ffx4cuda --error-exitcode 1 --print-limit 20)
  # initcheck does not see what torch's kernels write, and would report each copy of their results.
  [[ $tool == initcheck ]] && options+=(--check-api-memory-access no)
  # Without torch's allocator, each tensor has bounds of its own and starts uninitialised.
  start "$tool" 170 env OMP_NUM_THREADS=1 PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer "${options[@]}" python -P -m ffx info --check --device cuda
done
await

speed=(python benchmarks/speed.py --device cuda --work "$work/speed" --seconds 0.05)
start frames 45 "${speed[@]}" --parts python --sizes usual --jobs 'Video frame of.*planar|First|triplet'
await 20
start ops 50 "${speed[@]}" --parts ops --sizes usual --compile-seconds 0
await
# A short run on simulated scenes alone, which shows the speed of a step.
start training 30 python -P -m ffx train planar -o "$work/training" --device cuda \
  --set steps=100 --set examples=100 --set real_share=0
await 3
start scenes 35 python benchmarks/scenes.py "$work/scenes" object --minutes 0.15 --device cuda
await 4
exit "$failed"
