# shellcheck shell=bash
# What a check expects of a command. The caller has sourced common.sh.

# prints PATTERN COMMAND...: the command succeeds, and a line of its output matches.
prints() {
  local output
  output=$("${@:2}" 2>&1) || die "${*:2} failed: $output"
  grep -qE -- "$1" <<<"$output" || die "${*:2} did not print ${1@Q}, but: $output"
}

# refuses PATTERN COMMAND...
refuses() {
  local output
  ! output=$("${@:2}" 2>&1) || die "${*:2} should have failed"
  grep -qE -- "$1" <<<"$output" || die "${*:2} did not say ${1@Q}, but: $output"
}
