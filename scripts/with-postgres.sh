#!/usr/bin/env bash
# Usage: with-postgres.sh COMMAND [ARGUMENT...]
# Runs a command beside a throwaway PostgreSQL on a free loopback port, and removes the cluster afterwards.
# The command gets PGHOST, PGPORT, PGUSER, PGPASSWORD, PGDATA and PG_BIN.
# With STANDBY_OF set to a connection string, the cluster is a standby of that server.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
PG_BIN=$(dirname "$("$scripts/find-program.sh" postgres)")
folder=$(mktemp -d /tmp/decant-postgres.XXXXXX)
for variable in ${!PG*}; do [ "$variable" = PG_BIN ] || unset "$variable"; done
export PG_BIN PGDATA=$folder/data PGHOST=127.0.0.1 PGUSER=postgres PGPORT

server() { "$scripts/as-server.sh" "$folder" "$PG_BIN/$1" "${@:2}" </dev/null >>"$folder/setup.log" 2>&1; }
# shellcheck disable=SC2329 # The trap calls it.
stop() {
  server pg_ctl stop --mode=immediate || true
  rm -rf "$folder"
}
fail() {
  echo "error: PostgreSQL did not start" >&2
  cat "$folder"/*.log >&2
  exit 1
}
trap stop EXIT

# Other accounts can reach the port, and a superuser can run programs.
PGPASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export PGPASSWORD
if [ -n "${STANDBY_OF:-}" ]; then
  server pg_basebackup --dbname="$STANDBY_OF" --pgdata="$PGDATA" --write-recovery-conf --checkpoint=fast --no-sync || fail
else
  echo "$PGPASSWORD" >"$folder/password"
  server initdb --username=postgres --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --locale=C --no-sync || fail
fi

for _ in 1 2 3 4 5; do
  # Below the range that the kernel hands to clients. If the port is taken, the server says so and we try another.
  PGPORT=$((15000 + RANDOM % 15000))
  if server pg_ctl start --log=server.log --options="-c listen_addresses=$PGHOST -k $folder -c max_connections=300 -c max_prepared_transactions=2"; then
    "$@"
    exit
  fi
done
fail
