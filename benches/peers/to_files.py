"""Parquet with Snappy: decant beside DuckDB's extension, which writes a file for each thread."""

import shutil
from functools import partial
from pathlib import Path

import duckdb
import measure
import source
from full_load import SETTINGS
from measure import Run

FOLDER = Path("target/bench-files")


def empty() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()


def peer(table: str, setting: tuple[int, int]) -> Run:
    empty()
    options = "FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT"
    return measure.extension(":memory:", setting, f"COPY source.{table} TO '{FOLDER / table}' ({options})")


def ours(table: str, read: str) -> Run:
    empty()
    return measure.run([measure.DECANT, "copy", "", f"files:{FOLDER}", table, "--read", read], timed_inside=False)


def compare(tables: list[str], rounds: int) -> None:
    rows = []
    for table in tables:
        checksum, sizes = source.Checksum.of(table), []
        setting = min(SETTINGS, key=lambda setting: peer(table, setting).seconds)
        loads = [partial(peer, table, setting), *(partial(ours, table, read) for read in measure.READS)]
        for name, load in zip(("the extension", *measure.READS), loads, strict=True):
            load()
            view = f"SET enable_progress_bar = false; CREATE VIEW {table} AS FROM '{FOLDER / table}/*.parquet';"
            checksum.confirm(name, duckdb.connect().execute(view + checksum.duckdb_sql).fetchall()[0][0])
            sizes.append(f"{sum(file.stat().st_size for file in FOLDER.rglob('*.parquet')) / 2**20:.0f}")
        runs = measure.in_turns(loads, rounds)
        rows.append([table, *measure.beside(runs), " / ".join(sizes), *measure.costs(runs)])
    shutil.rmtree(FOLDER)
    measure.print_table(
        f"Full load into Parquet files. {measure.SET_UP} Costs are each as extension / page read / COPY.",
        ["Table", "Extension", "Page read", "COPY", "Files, MiB", *measure.COSTS],
        rows,
    )
