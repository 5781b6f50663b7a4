# Installs what is missing and builds. Sourced by ./dev, from the repository's root.

BUILD_PACKAGES=(
  g++ make pkg-config python3 python3-venv
  libabsl-dev libc-ares-dev libgrpc++-dev libgrpc-dev libprotobuf-dev libre2-dev libssl-dev
  protobuf-compiler protobuf-compiler-grpc zlib1g-dev
  libhwy-dev libcivetweb-dev prometheus-cpp-dev libtomlplusplus-dev libgmock-dev libgtest-dev
)

say() { printf '\033[1m== %s\033[0m\n' "$*" >&2; }

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # One broken third-party source fails the update, but need not stop the installation.
  "${as_root[@]}" apt-get -qq update || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_python_packages() {
  [[ -x .venv/bin/pip ]] || /usr/bin/python3 -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH
  cmp -s requirements-dev.txt .venv/installed.txt && return
  say "Installing Python packages into .venv (about 4 GB, most of it PyTorch and TensorFlow)"
  pip install -q -r requirements-dev.txt
  cp requirements-dev.txt .venv/installed.txt
}

# Sets CUDACXX to a CUDA 13 compiler: the machine's, or else the one in NVIDIA's wheels.
find_nvcc() {
  CUDACXX=${CUDACXX:-$(command -v nvcc || true)}
  if [[ -z $CUDACXX || $("$CUDACXX" --version) != *"release 13."* ]]; then
    local toolkit=$PWD/.venv/cuda/nvidia/cu13
    if [[ ! -e $toolkit/lib64 ]]; then
      say "Installing NVIDIA's CUDA compiler into .venv"
      grep -o 'nvidia-[a-z-]*==[0-9.]*' pyproject.toml |
        xargs pip install -q --upgrade --no-deps --target .venv/cuda
      ln -s lib "$toolkit/lib64" # Where nvcc looks.
    fi
    CUDACXX=$toolkit/bin/nvcc
  fi
  export CUDACXX
}

# Those of this machine's GPUs that CUDA 13 supports, or else Hopper.
local_architectures() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    awk '/^[0-9]+\.[0-9]$/ && $1 >= 7.5 { print $1 * 10 }' | sort -u | paste -sd ';' | grep . ||
    echo 90
}

# Returns 1 if there is no micromamba to make .venv/$1 with. The other arguments are its packages.
install_conda_packages() {
  local prefix=.venv/$1
  shift
  [[ $(cat "$prefix/installed.txt" 2>/dev/null) != "$*" ]] || return 0
  command -v micromamba >/dev/null || return 1
  say "Installing $* into $prefix"
  rm -rf "$prefix"
  micromamba create -q -y -p "$PWD/$prefix" -c conda-forge "$@" || exit
  echo "$*" >"$prefix/installed.txt"
}

install_build_tools() {
  install_system_packages "${BUILD_PACKAGES[@]}"
  install_python_packages
  find_nvcc
}

install_test_tools() {
  install_system_packages openssl buildah git libquadmath0
  if [[ ! -e .venv/mxnet/installed ]]; then # It needs an old NumPy.
    /usr/bin/python3 -m venv .venv/mxnet
    .venv/mxnet/bin/pip install -q --constraint <(grep -E '^(grpcio|protobuf)=' requirements-dev.txt) \
      mxnet==1.9.1 numpy==1.23.5 grpcio protobuf
    touch .venv/mxnet/installed
  fi
  install_conda_packages cluster kubernetes-helm=4.2 kubernetes-server=1.34 etcd docker-compose ||
    say "Without micromamba, the tests of the Helm chart and the Compose file skip"
  if [[ ! -x .venv/prometheus/usr/bin/promtool ]] && command -v apt-get >/dev/null; then
    # Installing the package would start a service.
    mkdir -p .venv/prometheus
    (cd .venv/prometheus && apt-get -qq download prometheus && dpkg -x ./*.deb . && rm ./*.deb)
  fi
}

# $1 is ON to build the C++ tests too.
build() {
  install_build_tools
  say "Building (the first time takes several minutes)"
  pip install -q --no-build-isolation --no-deps --editable . \
    --config-settings build-dir=build \
    --config-settings cmake.define.OUTBOARD_STRICT="${CI:-OFF}" \
    --config-settings cmake.define.OUTBOARD_TESTS="$1" \
    --config-settings cmake.define.CMAKE_CUDA_FLAGS="${CUDAFLAGS:-}" \
    --config-settings cmake.define.CMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-$(local_architectures)}"
}

# After `build ON`.
configure_sanitized() {
  install_system_packages clang-19 libclang-rt-19-dev
  cmake -S tests/sanitized -B build/sanitized -G Ninja --log-level=WARNING \
    -D CMAKE_CXX_COMPILER=clang++-19 -D MAIN_BUILD="$PWD/build" >/dev/null
}

# After `build ON`.
install_linters() {
  install_system_packages clang-22 clang-format-19 clang-tidy-22 shellcheck
  configure_sanitized # The fuzzers are built only there.
}

build_sanitized() {
  configure_sanitized
  say "Building under the sanitizers"
  cmake --build build/sanitized -- --quiet
}
