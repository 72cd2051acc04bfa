#!/usr/bin/env bash
# The body of `make demo`. It runs inside with-postgres.sh, from the repository's root.
set -euo pipefail

scripts=$(dirname "$0")
decant=target/release/decant
warehouse=postgres://$PGUSER@$PGHOST:$PGPORT/postgres
report=target/demo/report.duckdb
step() { printf '\n== %s\n' "$*"; }
show() {
  echo "\$ $*"
  "$@"
}

step 'Filling a throwaway PostgreSQL with a star schema of a million sales'
"$scripts/psql.sh" --quiet --output=/dev/null --set=rows=1000000 --file=fixtures/star_schema.sql --command='VACUUM ANALYZE'

step 'Setting up page read, which a superuser does once'
show $decant setup page-read "$warehouse"

step 'Copying the schema to DuckDB'
rm -rf target/demo && mkdir -p target/demo
show $decant copy "$warehouse" $report 'dw.*'

step 'Refreshing it through the library and running a report (examples/report.rs)'
show target/release/examples/report "$warehouse" $report
