# Builds the wheel for Windows, and tests it under Wine. Sourced by ./dev after tools/package.sh, from
# the repository's root.

WINDOWS_BUILD=build/windows/wheel

# $1 is put before each of CMake's settings for the device code, which are left in `settings`.
device_settings() {
  settings=(
    "$1OUTBOARD_PORTABLE=$PWD/.venv/portable"
    "$1OUTBOARD_ARCHITECTURES=${CUDAARCHS:-$PORTABLE_ARCHITECTURES}"
    "$1OUTBOARD_NVCC_FLAGS=${CUDAFLAGS:-}"
  )
}

# $1 is where it goes.
windows_wheel() {
  local settings raw=build/windows/raw
  install_portable_tools
  install_system_packages clang-22 lld-22 g++-mingw-w64-x86-64-posix
  say "Building the wheel for Windows (the first time takes an hour of processor time)"
  device_settings cmake.define.
  rm -rf "$raw"
  build_wheel "$WINDOWS_BUILD" "$raw" cmake.source-dir=windows \
    cmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/windows/toolchain.cmake" "${settings[@]}"
  python -m wheel tags --platform-tag win_amd64 "$raw"/*.whl >/dev/null
  mkdir -p "$1"
  cp "$raw"/*win_amd64.whl "$1"
}

# After windows_wheel.
windows_twin() {
  local settings
  device_settings -D
  cmake -S windows -B build/windows/twin -G Ninja --log-level=WARNING -D CMAKE_BUILD_TYPE=Release \
    -D CMAKE_CXX_COMPILER=clang++-22 -D OUTBOARD_WINDOWS_BUILD="$PWD/$WINDOWS_BUILD" "${settings[@]}"
  cmake --build build/windows/twin
  say "Built liboutboard_native.so and kernel-tests in build/windows/twin"
}

# Makes build/windows/$1, a Python for Windows. The other arguments tell pip what to put into it.
install_windows_python() {
  local python=build/windows/$1
  shift
  install_system_packages wine wine64
  CONDA_SUBDIR=win-64 install_conda_packages "../$python" python=3.10
  export OUTBOARD_TEST_WINDOWS_PYTHON=$PWD/$python
  cmp -s tests/windows/requirements.txt "$python/requirements.txt" && return
  rm -rf "${python:?}"/lib "$python"/Lib/site-packages # Windows would take lib for Lib.
  pip install -q --no-compile --no-warn-conflicts --platform win_amd64 --python-version 3.10 --only-binary :all: \
    --target "$python/Lib/site-packages" "$@"
  cp tests/windows/requirements.txt "$python"
}

# For the short part, which tests the pure-Python wheel without frameworks.
prepare_short_windows_tests() {
  if command -v micromamba >/dev/null; then
    install_windows_python small-python --constraint tests/windows/requirements.txt grpcio numpy protobuf pip
  else
    say "Without micromamba, the tests under Wine skip"
  fi
}

# After `build`. The arguments are pytest's.
test_windows() {
  windows_wheel build/windows/dist
  cmake --build "$WINDOWS_BUILD" --target nvcuda -- --quiet
  install_windows_python python --no-deps --requirement tests/windows/requirements.txt
  if [[ ! -d build/windows/nvidia ]]; then
    pip install -q --target build/windows/nvidia/linux nvidia-cuda-cuobjdump
    pip install -q --no-warn-conflicts --platform win_amd64 --only-binary :all: --target build/windows/nvidia/windows \
      nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12
  fi
  OUTBOARD_TEST_WHEELS=$PWD/build/windows/dist pytest -q -o testpaths=tests/windows "$@"
}
