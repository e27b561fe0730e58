#!/usr/bin/env bash
# On x86-64 Linux: builds ffx for 64-bit Arm, and runs tests under QEMU. Arguments go to pytest.
# It needs micromamba, CMake, pybind11, and Debian's qemu-user and g++-aarch64-linux-gnu.
set -euo pipefail
cd "$(dirname "$0")/.."
work=${FFX_ARM_WORK:-$PWD/build/arm}

[[ -d $work/python ]] || micromamba create --yes --prefix "$work/python" --platform linux-aarch64 \
  --channel conda-forge python=3.11 >/dev/null
# 2.10 is the last torch whose wheel for Arm needs no CUDA libraries. pip would judge its
# requirements by this machine's processor, so they are named here.
install() {
  python -m pip install --quiet --target "$work/site" --only-binary :all: --no-compile \
    --python-version 3.11 --platform=manylinux{2014,_2_27,_2_28}_aarch64 "$@"
}
[[ -d $work/site/torch ]] || install --no-deps torch==2.10.0
[[ -d $work/site/pytest ]] || install filelock fsspec jinja2 networkx sympy typing_extensions \
  av numpy opencv-python-headless pillow PyYAML rich safetensors typer pytest

cmake -S . -B "$work/cmake" -DCMAKE_BUILD_TYPE=Release -DFFX_CUDA=OFF -DFFX_STRICT=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$(command -v python)" \
  -DPython_INCLUDE_DIR="$work/python/include/python3.11" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" >/dev/null
cmake --build "$work/cmake" --parallel "$(nproc)" >/dev/null
rm -rf "$work/site/ffx" && cp -r ffx "$work/site"
cp "$work"/cmake/_native*.so "$work/site/ffx/_native.so"

# A test that starts another Python cannot run here, since only this one is emulated.
(($#)) || set -- tests/test_kernels.py tests/test_fusion.py -k \
  'kernels and not (lazy or across_tiles or thread_count) or every_backend'
PYTHONPATH=$work/site QEMU_LD_PREFIX=/usr/aarch64-linux-gnu \
  qemu-aarch64 -cpu neoverse-n1 "$work/python/bin/python" -P -m pytest -q "$@"
