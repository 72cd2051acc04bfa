#!/usr/bin/env bash
# Usage: as-server.sh FOLDER PROGRAM [ARGUMENT...]
# Runs a server's program in its folder, as an account that it accepts and with the libraries unpacked beside it.
set -euo pipefail

LD_LIBRARY_PATH=$("$(dirname "$0")/library-path.sh" "$2")
export LD_LIBRARY_PATH
cd "$1"
shift
if [ "$(id -u)" = 0 ]; then
  chown -R nobody .
  exec setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
fi
exec "$@"
