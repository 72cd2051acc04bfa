"""Inputs of many kinds, into every target, each beside that target's fastest peer."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import duckdb
import measure
import plans
import serve
import source
import to_clickhouse
import to_files
import to_postgres
from full_load import CORES
from measure import FILE, Run


@dataclass(frozen=True)
class Input:
    name: str
    schema: str
    is_cold: bool = False
    is_far: bool = False

    def tables(self) -> list[str]:
        return [f"t{number}" for number in range(1, 201)] if self.schema == "small" else ["t"]

    def selection(self) -> str:
        return f"{self.schema}.t*"

    def total(self, rows_of: Callable[[str], str]) -> str:
        return (
            "SELECT CAST(sum(n) AS TEXT) FROM ("
            + " UNION ALL ".join(f"SELECT count(*) AS n FROM {rows_of(t)}" for t in self.tables())
            + ") AS counts"
        )


INPUTS = [
    Input("200 small tables", "small"),
    Input("One row", "one_row"),
    Input("300 columns", "wide"),
    Input("Long text and jsonb", "documents"),
    Input("Arrays", "arrays"),
    Input("Mostly NULLs", "sparse"),
    Input("500 partitions", "parted"),
    Input("A view", "viewed"),
    Input("Never vacuumed", "unvacuumed"),
    Input("5% of pages changed", "scattered"),
    Input("A cold cache", "plain", is_cold=True),
    Input("20 ms away", "plain", is_far=True),
    Input("200 small tables, 20 ms away", "small", is_far=True),
]


@dataclass(frozen=True)
class Store:
    name: str
    empty: Callable[[], object]
    # Takes the threads.
    peer: Callable[[Input, int], Run]
    # Takes the read path.
    ours: Callable[[Input, str], Run]
    # Of the last run, which was decant's or not.
    rows: Callable[[Input, Run, bool], object]
    # The target, where decant verify can read it.
    url: str = ""


def create(scale: float) -> None:
    source.psql(f"--set=rows={int(2_000_000 * scale)}", "--file=fixtures/bench/inputs.sql")


def evict(schema: str) -> None:
    """From the system's cache. PostgreSQL's own holds little of a large table that is scanned."""
    path = source.query(f"SELECT pg_relation_filepath('{schema}.t')")
    with (Path(os.environ["PGDATA"]) / path).open() as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def far_away() -> Iterator[None]:
    command = [sys.executable, str(Path(__file__).with_name("delay.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        assert proxy.stdout is not None
        with patch.dict(os.environ, PGPORT=proxy.stdout.readline().strip()):
            yield


def stores(postgres: to_postgres.Target, node: to_clickhouse.Node) -> list[Store]:
    def extension(target: str, statement: str, given: Input, threads: int) -> Run:
        each = "".join(statement.format(f"source.{given.schema}.{table}", table) for table in given.tables())
        check = [given.total(str)] if target == ":memory:" and "CREATE" in statement else []
        return measure.extension(target, (threads, 1000), f"BEGIN; {each} COMMIT", *check)

    def apitap(url: str, given: Input, pipes: int) -> Run:
        tables = ",".join(f"{given.schema}.{table}" for table in given.tables())
        finishing = ["--command=ANALYZE"] if url.startswith("postgres") else []
        return measure.apitap(to_postgres.source_url(), url, tables, str(pipes), "", *finishing)

    def command(url: str, given: Input, read: str) -> Run:
        return measure.run([measure.DECANT, "copy", "", url, given.selection(), "--read", read], timed_inside=False)

    def library(given: Input, read: str) -> Run:
        check = given.total(lambda table: f"{given.schema}.{table}")
        return measure.run(["target/release/examples/timed_copy", given.selection(), read, check], timed_inside=True)

    def in_schema(given: Input, is_ours: bool, other: str = "") -> str:
        return given.total(lambda table: f"{given.schema}.{table}" if is_ours else other + table)

    def empty_node() -> None:
        for database in {"store", *(given.schema for given in INPUTS)}:
            node.query(f"DROP DATABASE IF EXISTS {database} SYNC")
            node.query(f"CREATE DATABASE {database} ENGINE = Atomic")

    def empty_postgres() -> None:
        postgres.empty()
        source.psql(postgres.url(), *(f"--command=CREATE SCHEMA {name}" for name in {given.schema for given in INPUTS}))

    create_table, folder = "CREATE TABLE {1} AS FROM {0};", to_files.FOLDER
    to_parquet = "COPY {0} TO '" + str(folder) + "/{1}' (FORMAT parquet, PER_THREAD_OUTPUT);"
    return [
        Store(
            "Memory",
            tuple,
            partial(extension, ":memory:", create_table),
            library,
            lambda _, run, __: run.output["check"],
        ),
        Store(
            "File",
            measure.remove_file,
            partial(extension, str(FILE), create_table),
            partial(command, str(FILE)),
            lambda given, _, is_ours: measure.query_file(in_schema(given, is_ours)),
            str(FILE),
        ),
        Store(
            "PostgreSQL",
            empty_postgres,
            partial(apitap, postgres.url()),
            partial(command, postgres.url()),
            lambda given, *_: source.psql(postgres.url(), "--command", in_schema(given, True)),
            postgres.url(),
        ),
        Store(
            "ClickHouse",
            empty_node,
            partial(apitap, node.url()),
            partial(command, node.url()),
            lambda given, _, is_ours: node.query(in_schema(given, is_ours, "store.")),
            node.url(),
        ),
        Store(
            "Parquet",
            to_files.empty,
            partial(extension, ":memory:", to_parquet),
            partial(command, f"files:{folder}"),
            lambda *_: duckdb.sql(f"SELECT count(*) FROM '{folder}/*/*.parquet'").fetchall()[0][0],
        ),
    ]


def race(store: Store, given: Input, rounds: int) -> str:
    """The peer's time, then decant's ratios with page read set up and by COPY alone."""
    expected = source.query(given.total(lambda table: f"{given.schema}.{table}"))

    def afresh(load: Callable[[], Run], *, is_ours: bool) -> Run:
        store.empty()
        if given.is_cold:
            evict(given.schema)
        with far_away() if given.is_far else nullcontext():
            run = load()
        if (found := str(store.rows(given, run, is_ours))) != expected:
            raise SystemExit(f"{found} rows of {given.name} arrived in {store.name}, where the source has {expected}")
        return run

    ours = [partial(afresh, partial(store.ours, given, read), is_ours=True) for read in ("auto", "copy")]
    try:
        peers = [partial(afresh, partial(store.peer, given, threads), is_ours=False) for threads in (CORES, 2 * CORES)]
        peers = [min(peers, key=lambda peer: peer().seconds)]
    except SystemExit as failure:
        print(f"{given.name} into {store.name}: the peer: {str(failure)[-300:]}", file=sys.stderr)
        peers = []
    runs = measure.in_turns([*peers, *ours[::-1]], rounds)
    if store.url:
        subprocess.run([measure.DECANT, "verify", "", store.url, given.selection()], check=True, capture_output=True)
    # A server goes on working on what it holds, during the next race.
    store.empty()
    if not peers:
        return f"fails; decant takes {runs[1].seconds:.2f} s / {runs[0].seconds:.2f} s"
    ratios = [runs[0].seconds / run.seconds for run in runs[:0:-1]]
    return f"{runs[0].seconds:.2f} s: " + " / ".join(f"{r:.2f}x" if r >= 1 else f"**{r:.2f}x**" for r in ratios)


def compare(names: list[str], targets: list[str], rounds: int) -> None:
    """Empty lists mean all."""
    with to_postgres.second_server() as postgres, to_clickhouse.server() as node:
        chosen = [store for store in stores(postgres, node) if not targets or store.name.lower() in targets]
        rows = []
        for given in (given for given in INPUTS if not names or given.schema in names):
            rows.append([given.name, *(race(store, given, rounds) for store in chosen)])
            print(rows[-1], file=sys.stderr)
    measure.print_table(
        f"Each has the peer's time, then decant's ratio by page read / by COPY. A loss is bold. {measure.SET_UP}",
        ["Input", *(store.name for store in chosen)],
        rows,
    )


def interfaces(rounds: int) -> None:
    """Full loads into a file, through each way of asking for one."""

    def timed(*arguments: str) -> Run:
        return measure.run([measure.DECANT, *arguments], timed_inside=False)

    def afresh(load: Callable[[], Run]) -> Run:
        measure.remove_file()
        return load()

    def served(tables: str) -> Run:
        """Once it has loaded them, less its start."""
        with serve.server(str(FILE.resolve()), tables, "mode = 'full'"):
            return timed(*serve.refresh_command()[1:])

    rows = []
    for name, tables in (("One row", "one_row.t"), ("200 small tables", "small.t*"), ("2,000,000 rows", "plain.t")):
        plans.write(f'[tasks.one]\ncopy = "{tables}"\n')
        loads = [partial(timed, "copy", "", str(FILE), tables), partial(timed, *serve.refresh_command()[1:])]
        runs = measure.in_turns([partial(afresh, load) for load in loads], rounds)
        runs += measure.in_turns([partial(afresh, partial(served, tables))], rounds)
        rows.append([name, *(f"{run.seconds:.2f} s" for run in runs)])
    measure.print_table(
        "Into a file, by each interface.", ["Input", "decant copy", "decant run", "A server's reload"], rows
    )
