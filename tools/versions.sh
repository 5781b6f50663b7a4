# Tests the wheel beside other versions of the frameworks. Sourced by ./dev, after a build.

# Python, then requirements. From the oldest that the package declares to the newest.
VERSIONS=(
  "3.10 torch==2.4.0 tensorflow-cpu==2.9.3 protobuf==3.19.6 numpy==1.23.5"
  "3.11 torch==2.6.0 jax==0.7.0"
  "3.11 torch==2.7.1 tensorflow-cpu==2.15.1"
  "3.13 torch==2.16.0 jax==0.12.2 tensorflow-cpu==2.22.0 numpy==2.4.6" # TensorFlow fails on a later NumPy.
)

# Sets `python` to an interpreter that has the requirements after $1, which is Python's version.
install_versions() {
  local name="versions/${*//=/}"
  install_conda_packages "${name// /-}" "python=$1" pip || {
    say "Other versions of Python come from conda-forge; install micromamba"
    exit 1
  }
  python=.venv/${name// /-}/bin/python
  "$python" -m pip install -q --no-compile "${@:2}" \
    grpcio numpy protobuf pytest pytest-timeout setuptools
}

test_versions() {
  local row words python tests
  (($#)) || set -- "${VERSIONS[@]}"
  for row; do
    say "Testing with Python $row"
    read -ra words <<<"$row"
    install_versions "${words[@]}"
    "$python" -m pip install -q --no-deps --force-reinstall build/dist/*linux*.whl
    tests=(tests/frameworks/test_torch*.py tests/client/test_autograd.py)
    [[ $row != *jax* ]] || tests+=(tests/frameworks/test_jax*.py)
    [[ $row != *tensorflow* ]] || tests+=(tests/frameworks/test_tensorflow*.py)
    "$python" -m pytest -q "${tests[@]}"
    rm -r "${python%/bin/python}" # Each takes 5 to 8 GB. One that failed stays, for debugging.
  done
}
