# Runs all tests. Sourced by ./dev after a build, from the repository's root.

run_pytest() {
  install_test_tools
  prepare_short_windows_tests
  python -m compileall -q client/python/outboard # Hundreds of processes import it, and may not cache it.
  pytest -q "$@"
}

# With an argument, the linters run too.
test_all() {
  if (($#)); then install_linters; else configure_sanitized; fi
  # The tests keep one core busy, so the other works meanwhile, in a process group of its own.
  set -m
  (
    renice -n 19 -p "$BASHPID" >/dev/null
    build_sanitized
    (($# == 0)) || source tools/lint.sh
  ) </dev/null &>build/beside-pytest.log &
  set +m
  beside=$!
  trap 'kill -- "-$beside" 2>/dev/null' EXIT
  ctest --test-dir build --verbose --parallel 2
  run_pytest --durations=10
  local status=0
  wait "$beside" || status=$?
  trap - EXIT
  cat build/beside-pytest.log
  ((status == 0)) || return "$status"
  ctest --test-dir build/sanitized --output-on-failure --parallel 2
}
