"""The benchmark's PostgreSQL: its tables, their checksums and its CPU time."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

KEYS = {"lineitem": "l_orderkey, l_linenumber", "fact": "row_wid", "wide_text": "id"}
# How each type is written so that both databases print it alike.
SAME_TEXT = {
    "double precision": "floor({} * 1000000)::bigint",
    "character": "rtrim({})",
}


def psql(*arguments: str, stdin: int | None = None) -> str:
    command = ["scripts/psql.sh", "--quiet", "--no-align", "--tuples-only", *arguments]
    return subprocess.run(command, stdin=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def query(sql: str) -> str:
    return psql("--command", sql)


def create(table: str, scale: float) -> None:
    rows = {"lineitem": 0, "fact": 5_000_000, "wide_text": 1_000_000}[table]
    psql(f"--set=rows={int(rows * scale)}", f"--file=fixtures/bench/{table}.sql")
    if table == "lineitem":
        generate = [
            str(Path(sys.executable).with_name("tpchgen-cli")),
            "csv",
            "-s",
            str(scale),
            "-T",
            table,
            "--stdout",
        ]
        with subprocess.Popen(generate, stdout=subprocess.PIPE) as generator:
            assert generator.stdout is not None
            psql("--command", "COPY lineitem FROM STDIN (FORMAT csv, HEADER)", stdin=generator.stdout.fileno())
    settle(table)


def settle(table: str) -> None:
    """Leaves the server no work of its own to do during a measurement."""
    psql("--command", f"VACUUM (FREEZE, ANALYZE) {table}", "--command", "CHECKPOINT")


@contextmanager
def primary_key(table: str) -> Iterator[None]:
    query(f"ALTER TABLE {table} ADD PRIMARY KEY ({KEYS[table]})")
    settle(table)
    try:
        yield
    finally:
        query(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")


@dataclass(frozen=True)
class Checksum:
    """The row count and the sum of each whole row's hash."""

    duckdb_sql: str
    postgres_sql: str
    expected: str

    @staticmethod
    def of(table: str) -> "Checksum":
        columns = query(
            f"SELECT attname, atttypid::regtype FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 "
            "ORDER BY attnum"
        )
        values = [SAME_TEXT.get(kind, "{}").format(name) for name, kind in (c.split("|") for c in columns.splitlines())]
        texts = ", ".join(f"coalesce({value}::text, 'NULL')" for value in values)
        digits = f"left(md5(concat_ws('|', {texts})), 15)"
        total = "SELECT count(*) || ' ' || sum({}::bigint) FROM " + table
        postgres_sql = total.format(f"('x' || {digits})::bit(60)")
        return Checksum(total.format(f"('0x' || {digits})"), postgres_sql, query(postgres_sql))

    def confirm(self, who: str, found: object) -> None:
        if found != self.expected:
            raise SystemExit(f"{who} stored the wrong rows: {found}, where the source has {self.expected}")


def cpu_seconds(data: str = "") -> float:
    """The CPU time of every backend that has ended, in the source or in the server with this data folder."""
    postmaster = (Path(data or os.environ["PGDATA"]) / "postmaster.pid").read_text().split()[0]
    fields = Path(f"/proc/{postmaster}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
