"""A real ClickHouse server on loopback, from the makers' chdb package. It runs until its input closes.

Usage: clickhouse_node.py FOLDER HTTP_PORT TCP_PORT [XML], where XML is more of its configuration.
"""

import os
import sys
import threading
from pathlib import Path

import chdb  # type: ignore[import-untyped, import-not-found, unused-ignore]


def stop_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main(folder: str, http_port: str, tcp_port: str, more: str = "") -> None:
    os.chdir(folder)
    Path("clickhouse-local.xml").write_text(
        f"<clickhouse><listen_host>127.0.0.1</listen_host><http_port>{http_port}</http_port>"
        f"<tcp_port>{tcp_port}</tcp_port>{more}</clickhouse>"
    )
    threading.Thread(target=stop_with_input, daemon=True).start()
    listen = "".join(f"SYSTEM START LISTEN {port};" for port in ["TCP", "HTTP"])
    sleep = "SELECT sleep(86400) SETTINGS function_sleep_max_microseconds_per_block = 0"
    result = chdb._chdb.query(listen + sleep, "TSV", path="data")  # type: ignore[attr-defined, unused-ignore]
    sys.exit(f"ClickHouse ended: {result.error_message()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
