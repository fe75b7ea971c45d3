# shellcheck shell=bash
# Counting test cases. The caller sets $tally to a file, which gets one line for each program:
# PASSED FAILED SKIPPED NAME

: "${tally:?}"

# tally_status NAME STATUS: counts something that is a single case.
tally_status() { echo "$(($2 == 0)) $(($2 != 0)) 0 $1" >>"$tally"; }

# tally_log NAME STATUS LOG: counts the cases in GoogleTest's output, or one if there is none.
# A program that stopped early, or that failed with no case to blame, adds a failure of its own.
tally_log() {
  local counts
  counts=$(LC_ALL=C awk -v status="$2" '
    /\[==========\] Running [0-9]+ test/ { started++ }
    /^\[==========\] [0-9]+ tests? from .* ran\./ { finished++ }
    /\[       OK \] .* \([0-9]+ ms\)$/ { passed++ }
    /\[  FAILED  \] .* \([0-9]+ ms\)$/ { failed++ }
    /\[  SKIPPED \] .* \([0-9]+ ms\)$/ { skipped++ }
    /^  YOU HAVE [0-9]+ DISABLED TEST/ { skipped += $3 }
    END {
      if (started > finished || (status != 0 && !failed)) failed++
      else if (!started) passed++
      print passed + 0, failed + 0, skipped + 0
    }' "$3") || counts="0 1 0"
  echo "$counts $1" >>"$tally"
}

tallied_failures() { awk '{ failed += $2 } END { print failed + 0 }' "$tally"; }

tallied_passes() { awk '{ passed += $1 } END { print passed + 0 }' "$tally"; }

# Names what failed, prints the closing line, and fails if anything did.
close_tally() {
  awk '
    { passed += $1; failed += $2; skipped += $3 }
    $2 > 0 { sub(/^[0-9]+ [0-9]+ [0-9]+ /, ""); print "FAILED: " $0 }
    END {
      printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
      exit failed > 0
    }' "$tally"
}

# The same, unless the caller names a tally of its own in $TALLY_FILE and prints the closing line.
hand_over_tally() {
  if [[ ${TALLY_FILE-} ]]; then
    cat "$tally" >>"$TALLY_FILE"
    (($(tallied_failures) == 0))
  else
    close_tally
  fi
}
