"""`make bench`: decant beside its peers, as ratios from one run. It runs inside scripts/with-postgres.sh."""

import argparse
import sys

import duckdb
import full_load
import inputs
import limits
import measure
import plans
import refresh
import serve
import source
import to_clickhouse
import to_files
import to_postgres
import tune

TABLES = ["lineitem", "fact", "wide_text"]
SUITES = ["full", "memory", "refresh", "watermark", "checkpoints", "postgres", "postgres-refresh", "plans", "serve"]
SUITES += ["clickhouse", "files", "inputs", "limits", "tune"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="for the suites of full loads")
    parser.add_argument("--inputs", nargs="+", default=[], help="schemas of fixtures/bench/inputs.sql")
    parser.add_argument("--targets", nargs="+", default=[], help="for the inputs suite, as its columns name them")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    measure.set_up_page_read()
    print(
        f"{full_load.CORES} cores; PostgreSQL {source.query('SHOW server_version')}; peer DuckDB {duckdb.__version__}"
    )
    by_table = {"full", "postgres", "clickhouse", "files", "limits"}
    needed = set(arguments.tables if by_table & set(arguments.suites) else [])
    if set(arguments.suites) - by_table - {"inputs"} or "limits" in arguments.suites:
        needed.add("fact")
    for table in sorted(needed):
        print(f"creating {table}", file=sys.stderr)
        source.create(table, arguments.scale)

    if "full" in arguments.suites:
        full_load.compare(arguments.tables, arguments.rounds)
    if "memory" in arguments.suites:
        full_load.memory_at_ten_times("fact")
    if "checkpoints" in arguments.suites:
        full_load.cost_of_checkpoints("fact", arguments.rounds)
    if "refresh" in arguments.suites:
        refresh.by_transaction_id("fact", arguments.rounds)
    if "watermark" in arguments.suites:
        refresh.by_watermark("fact", arguments.rounds)
    if "plans" in arguments.suites:
        plans.scheduling(arguments.rounds)
        plans.star(arguments.rounds)
        plans.one_copy("fact", arguments.rounds)
    if "serve" in arguments.suites:
        serve.queries(arguments.rounds)
        serve.under_load()
    if "clickhouse" in arguments.suites:
        to_clickhouse.compare(arguments.tables, arguments.rounds)
    if "files" in arguments.suites:
        to_files.compare(arguments.tables, arguments.rounds)
    if {"inputs", "limits"} & set(arguments.suites):
        inputs.create(arguments.scale)
    if "limits" in arguments.suites:
        limits.show(arguments.rounds)
    if "inputs" in arguments.suites:
        inputs.compare(arguments.inputs, [name.lower() for name in arguments.targets], arguments.rounds)
        inputs.interfaces(arguments.rounds)
    if "tune" in arguments.suites:
        tune.defaults_beside_best("fact")
    measure.remove_file()
    with to_postgres.second_server() as target:
        if "postgres" in arguments.suites:
            to_postgres.compare(target, arguments.tables, arguments.rounds)
        if "postgres-refresh" in arguments.suites:
            to_postgres.compare_refresh(target, "fact", arguments.rounds)


if __name__ == "__main__":
    main()
