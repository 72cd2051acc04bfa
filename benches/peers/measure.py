"""Running one contender once, in a process of its own."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import duckdb
import source

DECANT = "target/release/decant"
FILE = Path("target/bench/store.duckdb")
READS = ("pages", "copy")
SET_UP = "Page read needs a superuser's set-up; COPY needs only SELECT."
COSTS = ["Source's CPU, s", "Peak memory, MiB"]


@dataclass(frozen=True)
class Run:
    seconds: float
    source_cpu: float
    peak_mib: float
    file_mib: float
    output: dict[str, object]
    target_cpu: float = 0


def run(command: list[str], *, timed_inside: bool) -> Run:
    cpu_before = source.cpu_seconds()
    wrapped = [sys.executable, "-S", str(Path(__file__).with_name("stopwatch.py")), *command]
    # When it fails, pgcopydb ends its whole process group.
    finished = subprocess.run(wrapped, capture_output=True, text=True, check=False, start_new_session=True)
    if finished.returncode != 0:
        raise SystemExit(f"{command[:3]} failed:\n{finished.stderr}")
    printed, _, figures = finished.stdout.rstrip().rpartition("\n")
    output = json.loads(printed) if printed.startswith("{") else {}
    seconds, peak_kib = map(float, figures.split())
    file_mib = FILE.stat().st_size / 2**20 if FILE.exists() else 0
    # Backends end just after their client. The pause is short, as some machines take back memory that stays free.
    time.sleep(0.1)
    cpu = source.cpu_seconds() - cpu_before
    return Run(output["seconds"] if timed_inside else seconds, cpu, peak_kib / 1024, file_mib, output)


def decant(*arguments: str) -> Run:
    """The whole command, from its start to its exit."""
    return run([DECANT, "copy", "", str(FILE), "--json", *arguments], timed_inside=False)


def extension(target: str, setting: tuple[int, int], *sql: str) -> Run:
    script = str(Path(__file__).with_name("extension.py"))
    return run([sys.executable, "-B", script, target, *map(str, setting), *sql], timed_inside=True)


def apitap(*arguments: str) -> Run:
    return run([sys.executable, "-B", str(Path(__file__).with_name("apitap_copy.py")), *arguments], timed_inside=True)


def set_up_page_read(*options: str) -> None:
    subprocess.run([DECANT, "setup", "page-read", "", *options], check=True, capture_output=True)


def remove_file() -> None:
    FILE.parent.mkdir(exist_ok=True)
    for file in FILE.parent.iterdir():
        file.unlink()


def query_file(sql: str, file: Path = FILE) -> object:
    with duckdb.connect(file, read_only=True) as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.execute(sql).fetchall()[0][0]


def middle(runs: list[Run]) -> Run:
    """The median of each figure."""
    return Run(
        median(run.seconds for run in runs),
        median(run.source_cpu for run in runs),
        median(run.peak_mib for run in runs),
        median(run.file_mib for run in runs),
        runs[0].output,
        median(run.target_cpu for run in runs),
    )


def in_turns(loads: Sequence[Callable[[], Run]], rounds: int) -> list[Run]:
    """The medians. Taking turns spreads the machine's moods over all."""
    runs = [[load() for load in loads] for _ in range(rounds)]
    return [middle(list(own)) for own in zip(*runs, strict=True)]


def beside(runs: list[Run]) -> list[str]:
    """The time of the first, and the others' with their ratios to it."""
    return [
        f"{runs[0].seconds:.2f} s",
        *(f"{r.seconds:.2f} s, **{runs[0].seconds / r.seconds:.2f}x**" for r in runs[1:]),
    ]


def costs(runs: list[Run]) -> list[str]:
    return [" / ".join(f"{r.source_cpu:.1f}" for r in runs), " / ".join(f"{r.peak_mib:.0f}" for r in runs)]


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n\n" + "\n".join("| " + " | ".join(line) + " |" for line in lines), flush=True)
