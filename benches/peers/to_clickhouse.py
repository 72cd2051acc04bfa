"""Into ClickHouse: decant beside apitap, each making a MergeTree that is ordered by the key."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import measure
import source
from full_load import CORES
from measure import Run
from to_postgres import source_url


@dataclass(frozen=True)
class Node:
    port: int
    pid: int

    def url(self) -> str:
        return f"clickhouse://default@127.0.0.1:{self.port}/store"

    def query(self, sql: str) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/?default_format=TSVRaw", sql.encode()) as answer:
            return str(answer.read().decode()).strip()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def afresh(self, load: Callable[[], Run]) -> Run:
        self.query("DROP DATABASE IF EXISTS store SYNC")
        self.query("CREATE DATABASE store ENGINE = Atomic")
        before = self.cpu_seconds()
        return replace(load(), target_cpu=self.cpu_seconds() - before)

    def checksum(self, table: str) -> str:
        """As source.Checksum has it. The source's decimals show their trailing zeros."""

        def text(name: str, kind: str) -> str:
            if "Float" in kind:
                name = f"toInt64(floor({name} * 1000000))"
            elif "Decimal" in kind:
                name = f"toDecimalString({name}, {kind.split(',')[1].strip(' )')})"
            elif "DateTime" in kind:
                name = f"toDateTime({name}, 'UTC')"
            elif "UInt8" in kind:
                name = f"toBool({name})"
            elif "String" in kind and table == "lineitem" and name != "l_comment":
                name = f"trimRight({name})"
            return f"ifNull(toString({name}), 'NULL')"

        columns = self.query(f"SELECT name, type FROM system.columns WHERE database = 'store' AND table = '{table}'")
        texts = ", ".join(text(*column.split("\t")) for column in columns.splitlines())
        digits = f"reinterpretAsUInt64(reverse(unhex(left(hex(MD5(concat_ws('|', {texts}))), 15))))"
        return self.query(f"SELECT concat(count(), ' ', sum(toUInt128({digits}))) FROM store.{table}")

    def definition(self, table: str) -> str:
        of_table = f"database = 'store' AND table = '{table}'"
        types = self.query(f"SELECT groupArray(type) FROM system.columns WHERE {of_table}")
        return self.query(f"SELECT engine, sorting_key FROM system.tables WHERE {of_table}") + " " + types


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def server() -> Iterator[Node]:
    port = free_port()
    with tempfile.TemporaryDirectory(dir="target") as folder:
        command = [sys.executable, "scripts/clickhouse_node.py", folder, str(port), str(free_port())]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            while socket.socket().connect_ex(("127.0.0.1", port)) != 0 and process.poll() is None:
                time.sleep(0.1)
            yield Node(port, process.pid)


def apitap(node: Node, table: str, pipes: int) -> Run:
    return measure.apitap(source_url(), node.url(), table, str(pipes), source.KEYS[table])


def decant(node: Node, *arguments: str) -> Run:
    return measure.run([measure.DECANT, "copy", "", node.url(), "--json", *arguments], timed_inside=False)


def race(node: Node, table: str, rounds: int) -> list[Run]:
    """The medians for apitap, page read and COPY."""
    pipes = min((CORES, 2 * CORES), key=lambda pipes: node.afresh(partial(apitap, node, table, pipes)).seconds)
    loads = [partial(apitap, node, table, pipes), *(partial(decant, node, table, "--read", r) for r in measure.READS)]
    checksum = source.Checksum.of(table)
    for name, load in zip(("apitap", *measure.READS), loads, strict=True):
        node.afresh(load)
        checksum.confirm(name, node.checksum(table))
        print(f"{name}: {node.definition(table)}", file=sys.stderr)
    return measure.in_turns([partial(node.afresh, load) for load in loads], rounds)


def compare(tables: list[str], rounds: int) -> None:
    rows = []
    with server() as node:
        for table in tables:
            with source.primary_key(table):
                runs = race(node, table, rounds)
            cpu = " / ".join(f"{run.target_cpu:.1f}" for run in runs)
            rows.append([table, *measure.beside(runs), cpu, *measure.costs(runs)])
    measure.print_table(
        f"Full load into ClickHouse. {measure.SET_UP} Costs are each as apitap / page read / COPY.",
        ["Table", "apitap", "Page read", "COPY", "Target's CPU, s", *measure.COSTS],
        rows,
    )
