"""`decant serve`: what the SQL port adds to a query, a large result, and many clients through many refreshes."""

import ctypes
import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import measure
import plans
import psycopg
import source

REPORTS = {
    "One row": "SELECT * FROM served WHERE row_wid = 4242",
    "A report": "SELECT store_wid, count(DISTINCT product_wid), sum(quantity) FROM served GROUP BY 1 ORDER BY 3 DESC",
}
CLIENTS, REFRESHES, LIVE_ROWS = 32, 200, 50_000


@contextmanager
def server(target: str, table: str, more: str = "") -> Iterator[tuple[str, int]]:
    """Gives the SQL port's URL and the process id."""
    config, folder = plans.PROJECT / "decant.toml", plans.PROJECT / ".decant/server"
    config.write_text(f'[connections]\nsource = ""\ntarget = "{target}"\n[tasks.one]\ncopy = "{table}"\n{more}')
    command = [measure.DECANT, "serve", "--config", str(config), "--http=127.0.0.1:0", "--sql=127.0.0.1:0"]
    (folder / "addresses.json").unlink(missing_ok=True)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (folder / "addresses.json").exists() and process.poll() is None:
                time.sleep(0.05)
            address = json.loads((folder / "addresses.json").read_text())["sql"]
            url = f"postgres://decant:{(folder / 'sql-password').read_text().strip()}@{address}/decant"
            while subprocess.run(refresh_command(), capture_output=True, check=False).returncode != 0:
                if process.poll() is not None:
                    raise SystemExit("the server ended")
            yield url, process.pid
        finally:
            process.terminate()


def refresh_command() -> list[str]:
    return [measure.DECANT, "run", "--config", str(plans.PROJECT / "decant.toml")]


def milliseconds(contenders: list[Callable[[], object]], times: int) -> list[float]:
    """The medians, of turns."""

    def once(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - started)

    return [median(own) for own in zip(*([once(work) for work in contenders] for _ in range(times)), strict=True)]


@contextmanager
def directly() -> Iterator[Callable[[str], None]]:
    """Through the C API of the DuckDB that decant links, which is not the Python package's, on a copy of the file."""
    duck = ctypes.CDLL(os.environ["DUCKDB_LIB_DIR"] + "/libduckdb.so")
    database, connection, result = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(256)
    duck.duckdb_open(os.fsencode(shutil.copy(measure.FILE, measure.FILE.with_stem("copy"))), ctypes.byref(database))
    duck.duckdb_connect(database, ctypes.byref(connection))

    def query(sql: str) -> None:
        if duck.duckdb_query(connection, sql.encode(), result) != 0:
            raise SystemExit(f"DuckDB failed on {sql}")
        duck.duckdb_destroy_result(result)

    yield query
    duck.duckdb_disconnect(ctypes.byref(connection))
    duck.duckdb_close(ctypes.byref(database))


def queries(rounds: int) -> None:
    plans.write("")
    source.query("CREATE TABLE served AS TABLE fact LIMIT 1000000")
    source.settle("served")
    connect, rows = partial(psycopg.connect, autocommit=True, prepare_threshold=None), []
    with server(str(measure.FILE.resolve()), "served") as (url, _), connect(url) as port, directly() as duck:
        for name, sql in REPORTS.items():
            direct, served = milliseconds([partial(duck, sql), partial(port.execute, sql)], 101)
            rows.append([name, f"DuckDB, {direct:.1f} ms", f"{served:.1f} ms, **{served - direct:+.1f} ms**"])
        with connect("") as postgres:
            theirs, ours = milliseconds(
                [partial(each.execute, "SELECT * FROM served") for each in (postgres, port)], rounds
            )
    rows.append(["A million rows", f"PostgreSQL, {theirs:.0f} ms", f"{ours:.0f} ms, **{theirs / ours:.2f}x**"])
    measure.print_table("Queries on a million rows of fact.", ["Query", "Directly", "Through the SQL port"], rows)
    source.query("DROP TABLE served")


def under_load() -> None:
    """Each refresh leaves the count and the sum as they were, so any other answer is partial."""
    plans.write("")
    source.query(
        f"CREATE TABLE live (id int PRIMARY KEY, v int); INSERT INTO live SELECT generate_series(1, {LIVE_ROWS}), 0"
    )
    done, memory = threading.Event(), []

    def client(url: str) -> list[bool]:
        answers = []
        with psycopg.connect(url, autocommit=True) as connection:
            while not done.wait(0.2):
                answers.append(connection.execute("SELECT count(*), sum(v) FROM live").fetchone() == (LIVE_ROWS, 0))
        return answers

    with server("duckdb::memory:", "live") as (url, pid), ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, url) for _ in range(CLIENTS)]
        try:
            for refresh in range(1, REFRESHES + 1):
                changed = LIVE_ROWS if refresh % 10 == 0 else 1000
                source.query(f"UPDATE live SET v = v + 1 - id % 2 * 2 WHERE id <= {changed}")
                subprocess.run(refresh_command(), capture_output=True, check=True)
                if refresh % (REFRESHES // 4) == 0:
                    memory.append(int(subprocess.check_output(["ps", "-o", "rss=", str(pid)])) // 1024)
        finally:
            done.set()
        answers = [answer for client in clients for answer in client.result()]
    measure.print_table(
        f"{CLIENTS} clients through {REFRESHES} refreshes of {LIVE_ROWS:,} rows in memory. An error would end it.",
        ["Queries", "Partial answers", "Memory after each quarter, MiB"],
        [[f"{len(answers):,}", str(answers.count(False)), " / ".join(map(str, memory))]],
    )
    source.query("DROP TABLE live")
