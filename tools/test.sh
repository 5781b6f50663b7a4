# Runs all tests. Sourced by ./dev after a build, from the repository's root.

# With an argument, the linters run too.
test_all() {
  ctest --test-dir build --verbose --parallel 2
  if (($#)); then install_linters; else configure_sanitized; fi
  # pytest keeps one core busy, so the other works meanwhile, in a process group of its own.
  set -m
  (
    renice -n 19 -p "$BASHPID" >/dev/null
    build_sanitized
    (($# == 0)) || source tools/lint.sh
  ) </dev/null &>build/beside-pytest.log &
  set +m
  beside=$!
  trap 'kill -- "-$beside" 2>/dev/null' EXIT
  pytest -q --durations=10
  local status=0
  wait "$beside" || status=$?
  trap - EXIT
  cat build/beside-pytest.log
  ((status == 0)) || return "$status"
  ctest --test-dir build/sanitized --output-on-failure --parallel 2
}
