"""PostgreSQL to PostgreSQL: decant beside apitap and pgcopydb, with the primary key built and the table analyzed."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import measure
import refresh
import source
from full_load import CORES
from measure import Run

WORK = Path("target/bench-pgcopydb")


def url(port: str, password: str, database: str) -> str:
    return f"postgres://postgres:{password}@127.0.0.1:{port}/{database}"


def source_url() -> str:
    return url(os.environ["PGPORT"], os.environ["PGPASSWORD"], "postgres")


@dataclass(frozen=True)
class Target:
    """A second server, so that its CPU time can be told from the source's."""

    port: str
    password: str
    data: str

    def url(self, database: str = "store") -> str:
        return url(self.port, self.password, database)

    def empty(self, database: str = "store") -> None:
        statements = [f"DROP DATABASE IF EXISTS {database}", f"CREATE DATABASE {database}", "CHECKPOINT"]
        source.psql(
            self.url("postgres"), *(f"--command={sql}" for sql in ["SET client_min_messages=error", *statements])
        )

    def timed(self, run: Callable[[], Run]) -> Run:
        before = source.cpu_seconds(self.data)
        return replace(run(), target_cpu=source.cpu_seconds(self.data) - before)

    def confirm(self, who: str, table: str, checksum: source.Checksum, database: str = "store") -> None:
        checksum.confirm(who, source.psql(self.url(database), "--command", checksum.postgres_sql))
        finished = (
            f"SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = '{table}'::regclass AND indisprimary) "
            f"AND EXISTS (SELECT FROM pg_stats WHERE tablename = '{table}')"
        )
        if source.psql(self.url(database), "--command", finished) != "t":
            raise SystemExit(f"{who} left {table} without its primary key or its statistics")


@contextmanager
def second_server() -> Iterator[Target]:
    hold = ["scripts/with-postgres.sh", "sh", "-c", 'echo "$PGPORT $PGPASSWORD $PGDATA"; cat']
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        yield Target(*server.stdout.readline().split())


def decant(target: Target, table: str, *options: str) -> Run:
    return measure.run([measure.DECANT, "copy", "", target.url(), table, "--json", *options], timed_inside=False)


def apitap(target: Target, table: str, key: str, pipes: int, database: str = "store") -> Run:
    add_key = f"ALTER TABLE {table} ADD PRIMARY KEY ({key})"
    has_key = f"SELECT FROM pg_index WHERE indrelid = '{table}'::regclass AND indisprimary"
    finishing = [
        f"--command=DO $$ BEGIN IF NOT EXISTS ({has_key}) THEN {add_key}; END IF; END $$",
        "-c",
        f"ANALYZE {table}",
    ]
    return measure.apitap(source_url(), target.url(database), table, str(pipes), "", *finishing)


def pgcopydb(target: Target, table: str, splits: bool) -> Run:
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    (WORK / "filters.ini").write_text(f"[include-only-table]\npublic.{table}\n")
    program = subprocess.check_output(["scripts/find-program.sh", "pgcopydb"], text=True).strip()
    libraries = subprocess.check_output(["scripts/library-path.sh", program], text=True).strip()
    command = [
        "env",
        f"LD_LIBRARY_PATH={libraries}",
        f"PATH={os.environ['PG_BIN']}:{os.environ['PATH']}",
        program,
        "clone",
    ]
    command += ["--source", source_url(), "--target", target.url(), "--dir", str(WORK / "run")]
    command += [
        "--filters",
        str(WORK / "filters.ini"),
        "--table-jobs",
        str(CORES),
        "--skip-large-objects",
        "--skip-extensions",
    ]
    # It copies every function, and can't restore those of page read.
    measure.set_up_page_read("--remove")
    run = measure.run(command + (["--split-tables-larger-than", "100MB"] if splits else []), timed_inside=False)
    measure.set_up_page_read()
    return run


def race(target: Target, table: str, rounds: int) -> list[Run]:
    """The medians for apitap, pgcopydb, page read and COPY."""

    def afresh(load: Callable[[], Run]) -> Run:
        target.empty()
        return target.timed(load)

    def best(loads: list[partial[Run]]) -> partial[Run]:
        return min(loads, key=lambda load: afresh(load).seconds)

    contenders = {
        "apitap": best([partial(apitap, target, table, source.KEYS[table], pipes) for pipes in (CORES, 2 * CORES)]),
        "pgcopydb": best([partial(pgcopydb, target, table, splits) for splits in (False, True)]),
        "page read": partial(decant, target, table, "--read", "pages"),
        "COPY": partial(decant, target, table, "--read", "copy"),
    }
    checksum = source.Checksum.of(table)
    runs: list[list[Run]] = []
    for turn in range(rounds):
        runs.append([])
        for name, load in contenders.items():
            runs[-1].append(afresh(load))
            if turn == 0:
                target.confirm(name, table, checksum)
    return [measure.middle(list(own)) for own in zip(*runs, strict=True)]


def compare(target: Target, tables: list[str], rounds: int) -> None:
    times, costs = [], []
    for table in tables:
        with source.primary_key(table):
            runs = race(target, table, rounds)
        peer = min(run.seconds for run in runs[:2])
        ratios = [f"{run.seconds:.2f} s, **{peer / run.seconds:.2f}x**" for run in runs[2:]]
        times.append([table, *(f"{run.seconds:.2f} s" for run in runs[:2]), *ratios])
        figures = [
            [f"{r.target_cpu:.1f}" for r in runs],
            [f"{r.source_cpu:.1f}" for r in runs],
            [f"{r.peak_mib:.0f}" for r in runs],
        ]
        limit = runs[2].target_cpu / CORES
        costs.append(
            [table, *(" / ".join(figure) for figure in figures), f"{limit:.2f} s, {limit / runs[2].seconds:.0%}"]
        )
    measure.print_table(
        f"Full load into PostgreSQL, beside the faster peer. {measure.SET_UP}",
        ["Table", "apitap", "pgcopydb", "Page read", "COPY"],
        times,
    )
    measure.print_table(
        "Costs, each as apitap / pgcopydb / page read / COPY. "
        "The limit is the target's CPU time spread over every core.",
        ["Table", "Target's CPU, s", "Source's CPU, s", "Peak memory, MiB", "Limit, and share of page read's time"],
        costs,
    )


def compare_refresh(target: Target, original: str, rounds: int) -> None:
    table = "refreshed"
    refresh.create_with_key(table, f"TABLE {original}")
    target.empty()
    target.empty("peer")
    decant(target, table)
    changed: list[tuple[Run, Run]] = []
    unchanged = []
    for turn in range(rounds):
        refresh.change_one_percent(table, turn)
        peer = apitap(target, table, "row_wid", CORES, "peer")
        # As between two refreshes, when the target has vacuumed and checkpointed.
        source.psql(target.url(), "--command", f"VACUUM {table}", "--command", "CHECKPOINT")
        changed.append((peer, refresh.merged(decant(target, table))))
        unchanged.append((peer, refresh.merged(decant(target, table))))
    checksum = source.Checksum.of(table)
    target.confirm("decant", table, checksum)
    target.confirm("apitap", table, checksum, "peer")
    source.query(f"DROP TABLE {table}")
    rows = [refresh.compared("1% updated, 300 deleted", changed), refresh.compared("None", unchanged)]
    measure.print_table(f"Refreshing {original} in PostgreSQL.", ["Change", "apitap's reload", *refresh.COSTS], rows)
