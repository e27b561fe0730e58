#!/usr/bin/env bash
# Builds ffx for testing, with its CUDA source also compiled to run on the CPU, and runs the tests.
# The installed ffx is left as it is. Arguments go to pytest.
#
#   FFX_SANITIZE=ON scripts/test.sh    the same under ASan and UBSan, with GCC
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import pytest' 2>/dev/null || python -m pip install --quiet pytest

build=$PWD/build/test
[[ ${FFX_SANITIZE:-OFF} == ON ]] && build+=-sanitized
if python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  export CUDAARCHS=${CUDAARCHS:-native}
else
  export FFX_CUDA=${FFX_CUDA:-OFF}
fi
FFX_EMULATE_CUDA=ON python -m pip install --quiet --no-deps --upgrade --target "$build/site" \
  --config-settings build-dir="$build/cmake" .

export PYTHONPATH=$build/site FFX_REQUIRE="emulated ${FFX_REQUIRE:-}"
if [[ ${FFX_SANITIZE:-OFF} == ON ]]; then
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
  export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
fi
# -P keeps the checkout's own ffx/ off the path, so that the tests see what was installed.
python -P -m pytest "$@"
