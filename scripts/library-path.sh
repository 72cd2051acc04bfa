#!/usr/bin/env bash
# Usage: library-path.sh PROGRAM
# Prints the LD_LIBRARY_PATH for a program, with the libraries that find-program.sh unpacked beside it.
set -euo pipefail

unpacked=${1%/usr/*}
if [ -n "$unpacked" ] && [ -d "$unpacked/usr/lib" ]; then
  echo "$unpacked/usr/lib/$(uname -m)-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
else
  echo "${LD_LIBRARY_PATH:-}"
fi
