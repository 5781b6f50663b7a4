# Checks all code, tests too. Sourced by ./dev after install_linters, from the repository's root.

sources() { find kernels proto common server client tests windows -type f -regextype egrep -regex ".*\.($1)"; }

say "Python"
ruff format --check --quiet
ruff check --quiet
mypy
PYTHONPATH=client/python lint-imports --no-cache --no-logo

say "Protocol"
buf lint proto
buf breaking proto --against proto/released.binpb
buf format --diff --exit-code proto

say "Shell"
shellcheck --shell=bash --external-sources dev .ci/run tools/*.sh

say "C++ and CUDA"
sources 'cc|h|cu|cuh' | xargs clang-format-19 --dry-run --Werror examples/*/*.cu
# The thread-safety analysis, which is part of clang-tidy's pass, cannot see other mutexes.
if sources 'cc|h|cu|cuh' | grep -vx kernels/cpu/mutex.h | xargs grep -nE 'std::[a-z_]*mutex\b'; then
  say "Use a mutex of kernels/cpu/mutex.h, and name it on the fields that it guards"
  exit 1
fi

# Clang cannot use nvcc's command lines. Its CUDA wrapper also includes two headers that are not
# part of the CUDA 13 compiler and that nothing here needs.
mkdir -p build/lint
touch build/lint/{texture_fetch_functions,curand_mtgp32_kernel}.h
# Kernels index their tiles in 32 bits on purpose, and the check for clones cannot read `asm`.
cuda_checks=-bugprone-implicit-widening-of-multiplication-result,-modernize-use-integer-sign-comparison
cuda_checks+=,-bugprone-branch-clone
tidy_cuda=(-x cuda -std=c++20 -I. -idirafter build/lint --cuda-host-only -nocudalib
  --cuda-path="$(dirname "$(dirname "$(realpath "$CUDACXX")")")" -Wno-unknown-cuda-version)
sources cu | xargs -P "$(nproc)" -I FILE \
  clang-tidy-22 --quiet --checks="$cuda_checks" FILE -- "${tidy_cuda[@]}"
# The standard headers are a third of a small file's time, so they are read once.
printf '#include <%s>\n' algorithm array atomic chrono cmath filesystem functional map memory mutex \
  optional span sstream string thread unordered_map variant vector >build/lint/standard.h
same_flags=(--target=x86_64-linux-gnu -std=gnu++20 -O3 -fPIC)
clang++-22 "${same_flags[@]}" -DNDEBUG -fpch-instantiate-templates -x c++-header build/lint/standard.h \
  -o build/lint/standard.pch
same_flags+=(-include-pch "$PWD/build/lint/standard.pch")
sources cc | grep -vE '^(tests/fuzz|tests/windows|windows)/' |
  xargs -P "$(nproc)" -n 1 clang-tidy-22 --quiet -p build "${same_flags[@]/#/--extra-arg=}"
clang-tidy-22 --quiet -p build/sanitized --extra-arg=-idirafter"$(clang++-19 -print-resource-dir)/include" \
  tests/fuzz/*.cc
