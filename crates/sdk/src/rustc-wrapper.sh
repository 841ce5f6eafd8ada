#!/usr/bin/env bash
# Written by the enclave-query sdk. It runs rustc, and drops one warning. The sdk switches off two of the enclave
# target's features, which rustc knows only by LLVM's names, and so would warn of for every crate.
if [[ "$*" != *-lvi-cfi* ]]; then
  exec "$@"
fi
exec {stdout}>&1
"$@" 2>&1 >&"$stdout" | grep --text --line-buffered --invert-match 'Ctarget-feature.: .lvi-' >&2
exit "${PIPESTATUS[0]}"
