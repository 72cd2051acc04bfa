"""Plans: the cost of scheduling, a run with nothing changed, and a copy in a plan beside `decant copy`."""

import shutil
import subprocess
import time
from statistics import median

import duckdb
import measure
import source
from measure import FILE, Run

PROJECT = FILE.parent.with_name("bench-plan")
CONNECTIONS = f'[connections]\nsource = ""\ntarget = "{FILE.resolve()}"\n'
TASKS = 1000
DIMENSIONS, FACTS = 50, 10


def write(toml: str) -> None:
    shutil.rmtree(PROJECT, ignore_errors=True)
    PROJECT.mkdir()
    (PROJECT / "decant.toml").write_text(CONNECTIONS + toml)
    measure.remove_file()


def run() -> Run:
    return measure.run([measure.DECANT, "run", "--json", "--config", str(PROJECT / "decant.toml")], timed_inside=False)


def scheduling(rounds: int) -> None:
    """One job at a time, so that no cost hides behind another core."""

    def statements() -> None:
        with duckdb.connect() as connection:
            for _ in range(TASKS):
                connection.execute("SELECT 1")

    def programs() -> None:
        subprocess.run(["xargs", "-n1", "true"], input="x " * TASKS, text=True, check=True)

    rows = []
    for label, task, work in [
        (
            "SQL, each reading the table of the one before",
            'sql = "select 1"\nreads = "t{0}"\nwrites = "t{1}"',
            statements,
        ),
        ("SQL, independent", 'sql = "select 1"', statements),
        ("Programs", 'program = "true"', programs),
    ]:
        write("[executor]\njobs = 1\n" + "".join(f"[tasks.t{n}]\n{task.format(n, n + 1)}\n" for n in range(TASKS)))
        whole, started = median(run().seconds for _ in range(rounds)), time.perf_counter()
        work()
        own = time.perf_counter() - started
        rows.append([label, f"{whole:.2f} s", f"{own:.2f} s", f"**{(whole - own) / TASKS * 1000:.2f} ms**"])
    measure.print_table(f"Scheduling {TASKS:,} tasks.", ["Tasks", "The run", "Their own work", "For each task"], rows)


def star(rounds: int) -> None:
    tables = {f"dim_{n}": 200 * (n + 1) for n in range(DIMENSIONS)} | {f"fact_{n}": 500_000 for n in range(FACTS)}
    source.query("CREATE SCHEMA star")
    for name, size in tables.items():
        source.query(
            f"CREATE TABLE star.{name} AS TABLE fact LIMIT {size}; ALTER TABLE star.{name} ADD PRIMARY KEY (row_wid)"
        )
    source.settle("")
    runs = []
    for _ in range(rounds):
        write('[tasks.star]\ncopy = "star.*"\nread = "copy"\n')
        runs.append((run(), run()))
    checksum = source.Checksum.of("star.fact_0")
    checksum.confirm("the plan", measure.query_file(checksum.duckdb_sql))
    source.query("SET client_min_messages = error; DROP SCHEMA star CASCADE")
    first, again = (measure.middle(list(own)).seconds for own in zip(*runs, strict=True))
    title = f"A plan of {len(tables)} tables and {sum(tables.values()):,} rows, into a file."
    measure.print_table(
        title,
        ["First load, by COPY", "Nothing changed"],
        [[f"{first:.2f} s", f"{again:.2f} s, **{first / again:.1f}x**"]],
    )


def one_copy(table: str, rounds: int) -> None:
    rows = []
    for read in ("pages", "copy"):
        runs = []
        for _ in range(rounds):
            write(f'[tasks.one]\ncopy = "{table}"\nread = "{read}"\n')
            in_plan = run()
            measure.remove_file()
            runs.append((measure.decant(table, "--read", read), in_plan))
        alone, planned = (measure.middle(list(own)).seconds for own in zip(*runs, strict=True))
        rows.append([read, f"{alone:.2f} s", f"{planned:.2f} s, **{alone / planned:.2f}x**"])
    measure.print_table(f"Loading {table} to a file.", ["Read", "decant copy", "decant run"], rows)
