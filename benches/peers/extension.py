"""The peer: DuckDB's postgres extension, in a process of its own.

Usage: extension.py TARGET THREADS PAGES_PER_TASK SQL [CHECK_SQL], with the source in PG* variables as `source`.
Prints the seconds from opening the target until the rows are stored, which leaves out Python's start.
"""

import json
import sys
import time
from importlib.resources import files
from pathlib import Path

import duckdb


def main(target: str, threads: str, pages_per_task: str, sql: str, check_sql: str = "") -> None:
    extension = next(Path(str(files("duckdb_extension_postgres_scanner"))).rglob("*.duckdb_extension"))
    started = time.perf_counter()
    connection = duckdb.connect(target)
    connection.execute(
        f"""LOAD '{extension}'; SET enable_progress_bar = false; SET preserve_insertion_order = false;
        SET threads = {threads}; SET pg_pages_per_task = {pages_per_task};
        ATTACH '' AS source (TYPE postgres, READ_ONLY); {sql}"""
    )
    if target != ":memory:":
        connection.close()
    seconds = time.perf_counter() - started
    check = connection.execute(check_sql).fetchall()[0][0] if check_sql else None
    print(json.dumps({"seconds": seconds, "check": check}))


if __name__ == "__main__":
    main(*sys.argv[1:])
