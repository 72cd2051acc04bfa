"""Where the cores' time goes in the loads that miss an aim, by Linux's perf."""

import subprocess
from collections import Counter
from collections.abc import Callable
from functools import partial

import inputs
import measure
import source
import to_clickhouse
import to_files
import to_postgres
from full_load import CORES

SAMPLES = "target/perf.data"
SAMPLES_A_SECOND = 2000
PARTS = ["The source", "The target's server", "DuckDB", "The kernel and libc", "decant's code"]
CASES = [
    ("Memory", "lineitem"),
    ("Memory", "wide_text"),
    ("Memory", "small.t*"),
    ("File", "small.t*"),
    ("File", "fact --read copy"),
    ("PostgreSQL", "wide_text"),
    ("PostgreSQL", "documents.t"),
    ("PostgreSQL", "one_row.t"),
    ("ClickHouse", "lineitem"),
    ("ClickHouse", "wide_text"),
    ("ClickHouse", "documents.t"),
    ("ClickHouse", "scattered.t --read copy"),
    ("ClickHouse", "one_row.t"),
    ("Parquet", "wide_text"),
]


def own_samples() -> Counter[str]:
    """Of the last profile. decant's code includes the crates that it is built with."""
    parts: Counter[str] = Counter()
    for library in subprocess.check_output(["perf", "script", "-i", SAMPLES, "-F", "ip,dso"], text=True).splitlines():
        is_duckdb = "libduckdb" in library or "libstdc++" in library
        parts[PARTS[4] if library.endswith("/decant)") else PARTS[2] if is_duckdb else PARTS[3]] += 1
    return parts


def profile(store: inputs.Store, tables: str, postgres: to_postgres.Target, node: to_clickhouse.Node) -> list[float]:
    """The time, and then each part's CPU time."""
    url = store.url or {"Memory": "duckdb::memory:", "Parquet": f"files:{to_files.FOLDER}"}[store.name]
    servers: dict[str, Callable[[], float]] = {
        "PostgreSQL": partial(source.cpu_seconds, postgres.data),
        "ClickHouse": node.cpu_seconds,
    }
    server_seconds = servers.get(store.name, lambda: 0.0)
    record = ["perf", "record", "--quiet", "-e", "cpu-clock", "-F", str(SAMPLES_A_SECOND), "-o", SAMPLES]
    store.empty()
    before = server_seconds()
    run = measure.run([*record, measure.DECANT, "copy", "", url, *tables.split(), "--json"], timed_inside=True)
    in_server, own = server_seconds() - before, own_samples()
    store.empty()
    return [run.seconds, run.source_cpu, in_server, *(own[part] / SAMPLES_A_SECOND for part in PARTS[2:])]


def show(rounds: int) -> None:
    rows = []
    with to_postgres.second_server() as postgres, to_clickhouse.server() as node:
        stores = {store.name: store for store in inputs.stores(postgres, node)}
        for target, tables in CASES:
            profiles = sorted(profile(stores[target], tables, postgres, node) for _ in range(rounds))
            seconds, *parts = profiles[rounds // 2]
            rows.append(
                [f"`{tables}`", target, f"{seconds:.2f} s", *(f"{part / seconds / CORES:.0%}" for part in parts)]
            )
    title = "Shares of the cores' time, with page read set up. The last three are in decant's process."
    measure.print_table(title, ["Copying", "Target", "Time", *PARTS], rows)
