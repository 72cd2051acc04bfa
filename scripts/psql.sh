#!/usr/bin/env bash
# Usage: psql.sh [ARGUMENT...]
# Runs the psql that goes with the server of with-postgres.sh, and stops at the first error.
set -euo pipefail

LD_LIBRARY_PATH=$("$(dirname "$0")/library-path.sh" "$PG_BIN") exec "$PG_BIN/psql" --no-psqlrc --set=ON_ERROR_STOP=1 "$@"
