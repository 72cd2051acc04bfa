"""A peer: apitap, in a process of its own.

Usage: apitap_copy.py SOURCE TARGET TABLE[,TABLE...] PIPES ORDER_BY [PSQL_ARGUMENT...]
apitap builds no index and gathers no statistics, so psql then does that. Prints the seconds for both, which leaves
out Python's start.
"""

import json
import subprocess
import sys
import time

import apitap  # type: ignore[import-untyped, import-not-found, unused-ignore]


def main(source: str, target: str, tables: str, pipes: str, order_by: str, *finishing: str) -> None:
    started = time.perf_counter()
    which = (
        {"tables": tables.split(",")} if "," in tables else {"table": tables if "." in tables else f"public.{tables}"}
    )
    apitap.transfer(source, target, **which, parallel=int(pipes), order_by=order_by or None)
    if finishing:
        subprocess.run(["scripts/psql.sh", "--quiet", target, *finishing], check=True)
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
