"""Full loads: decant by each read path, beside the extension at its best setting."""

import os
import sys
from collections.abc import Callable

import measure
import source
from measure import FILE, Run

CORES = len(os.sched_getaffinity(0))
# The extension's threads and pages for each task.
SETTINGS = [(threads, pages) for threads in (CORES, 2 * CORES) for pages in (1000, 10000)]
MEMORY, TO_FILE = "memory", "file"

Contender = Callable[..., Run]


def peer(table: str, target: str, setting: tuple[int, int], *check: str) -> Run:
    measure.remove_file()
    path = ":memory:" if target == MEMORY else str(FILE)
    return measure.extension(path, setting, f"CREATE TABLE {table} AS FROM source.{table}", *check)


def best_setting(table: str, target: str) -> tuple[int, int]:
    return min(SETTINGS, key=lambda setting: peer(table, target, setting).seconds)


def ours(table: str, target: str, read: str, *check: str) -> Run:
    measure.remove_file()
    if target == MEMORY:
        return measure.run(["target/release/examples/timed_copy", table, read, *check], timed_inside=True)
    return measure.decant(table, "--read", read)


def race(table: str, target: str, checksum: source.Checksum, rounds: int) -> list[Run]:
    """The medians for the peer, page read and COPY."""
    setting = best_setting(table, target)
    print(f"{table} to {target}: the extension is best with (threads, pages) = {setting}", file=sys.stderr)
    contenders: dict[str, Contender] = {
        "the extension": lambda *check: peer(table, target, setting, *check),
        "page read": lambda *check: ours(table, target, "pages", *check),
        "COPY": lambda *check: ours(table, target, "copy", *check),
    }
    for name, contender in contenders.items():
        if target == MEMORY:
            checksum.confirm(name, contender(checksum.duckdb_sql).output["check"])
        else:
            contender()
            checksum.confirm(name, measure.query_file(checksum.duckdb_sql))
    return measure.in_turns(list(contenders.values()), rounds)


def compare(tables: list[str], rounds: int) -> None:
    times, costs = [], []
    for table in tables:
        checksum = source.Checksum.of(table)
        for target in (MEMORY, TO_FILE):
            runs = race(table, target, checksum, rounds)
            times.append([table, target, *measure.beside(runs)])
            sizes = " / ".join(f"{run.file_mib:.0f}" for run in runs) if target == TO_FILE else ""
            costs.append([table, target, *measure.costs(runs), sizes])
    measure.print_table(
        f"Full load. {measure.SET_UP}",
        ["Table", "Target", "Extension", "Page read", "COPY"],
        times,
    )
    measure.print_table(
        "Costs, each as extension / page read / COPY.",
        ["Table", "Target", *measure.COSTS, "File, MiB"],
        costs,
    )


def memory_at_ten_times(table: str) -> None:
    larger = f"{table}_x10"
    source.query(f"CREATE UNLOGGED TABLE {larger} AS SELECT {table}.* FROM generate_series(1, 10), {table}")
    source.settle(larger)
    rows = []
    for name in (table, larger):
        runs = [ours(name, TO_FILE, read) for read in measure.READS]
        measure.remove_file()
        runs.append(measure.decant(name, "--memory-limit", "256MB"))
        count = source.query(f"SELECT count(*) FROM {name}")
        if str(measure.query_file(f"SELECT count(*) FROM {name}")) != count:
            raise SystemExit(f"{name} arrived with the wrong number of rows")
        rows.append([f"{int(count):,}", *(f"{run.seconds:.1f} s, {run.peak_mib:.0f} MiB" for run in runs)])
    source.query(f"DROP TABLE {larger}")
    measure.print_table(
        f"Time and peak memory for {table} to a file.",
        ["Rows", "Page read", "COPY", "Page read, limited to 256 MB"],
        rows,
    )


def cost_of_checkpoints(table: str, rounds: int) -> None:
    """Beside a load with one chunk for each writer, which has no checkpoint before its end."""
    rows = int(source.query(f"SELECT count(*) FROM {table}"))
    fewest = ["--chunk-size", str(int(rows / CORES * 1.01))]

    def load(read: str, *options: str) -> Run:
        measure.remove_file()
        return measure.decant(table, "--read", read, *options)

    lines = []
    for read in ("pages", "copy"):
        runs = [(load(read), load(read, *fewest)) for _ in range(2 * rounds - 1)]
        usual, without = (measure.middle(list(own)).seconds for own in zip(*runs, strict=True))
        lines.append([read, f"{without:.2f} s", f"{usual:.2f} s", f"**{usual / without - 1:+.1%}**"])
    measure.print_table(f"Checkpoints, loading {table} to a file.", ["Read", "Without", "With", "Cost"], lines)
