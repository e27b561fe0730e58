#!/usr/bin/env bash
# On a machine with a GPU: builds, tests, sanitises and benchmarks the CUDA kernels, and trains.
# It needs no network, given torch, nvcc and the build and test requirements in pyproject.toml.
# Logs go to $OUT. The steps' time limits add up to less than eight minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu/logs}
mkdir -p "$out"
export PYTHONPATH=$PWD/build/gpu/site FFX_REQUIRE=cuda

failed=0
step() {
  local name=$1 limit=$2 start=$SECONDS verdict=ok
  shift 2
  timeout "$limit" "$@" >"$out/$name.log" 2>&1 || verdict="FAILED ($?)"
  [[ $verdict == ok ]] || failed=1
  echo "== $name: $verdict in $((SECONDS - start)) s"
  [[ $verdict == ok ]] && tail -n "${SHOW:-1}" "$out/$name.log" || tail -n 25 "$out/$name.log"
}

step build 110 env FFX_CUDA=ON CUDAARCHS=native python -m pip install --verbose --no-deps \
  --no-build-isolation --no-index --upgrade --target "$PYTHONPATH" \
  --config-settings build-dir=build/gpu/cmake .
((failed)) && exit 1
step tests 110 python -P -m pytest -q tests/test_{kernels,stream,fusion,stereo,lite,nerf_ops}.py \
  -k 'cuda or graph'
for tool in memcheck racecheck initcheck; do
  # Without torch's allocator, each tensor has bounds of its own and starts uninitialised.
  step "$tool" 30 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" \
    --error-exitcode 1 python -P -m ffx info --check --device cuda
done
speed=(python benchmarks/speed.py --device cuda --work "$out/speed" --seconds 0.05)
SHOW=20 step frames 45 "${speed[@]}" --parts python --sizes usual --jobs 'frame of|First|triplet'
SHOW=70 step ops 50 "${speed[@]}" --parts ops --sizes usual --compile-seconds 0
# A short run on simulated scenes alone, which shows the speed of a step.
SHOW=3 step training 25 python -P -m ffx train lite -o "$(mktemp -d)" --device cuda \
  --set steps=200 --set examples=200 --set real_share=0
SHOW=4 step scenes 35 python benchmarks/scenes.py "$(mktemp -d)" object --minutes 0.15 --device cuda
exit "$failed"
