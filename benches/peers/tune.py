"""How close decant's defaults come to the best that `decant tune` finds."""

import json
import shutil
import subprocess

import measure
import to_clickhouse
import to_files
import to_postgres

SECONDS = "20"


def defaults_beside_best(table: str) -> None:
    rows = []
    with to_postgres.second_server() as postgres, to_clickhouse.server() as node:
        postgres.empty()
        measure.remove_file()
        targets = {"Memory": "duckdb::memory:", "File": str(measure.FILE), "PostgreSQL": postgres.url()}
        for name, url in (targets | {"ClickHouse": node.url(), "Parquet": f"files:{to_files.FOLDER}"}).items():
            command = [measure.DECANT, "tune", "", url, table, "--time", SECONDS, "--json"]
            tuned = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            best = max(tuned["trials"], key=lambda trial: trial["rows_per_s"])
            settings = " / ".join(str(best[part]) for part in ("readers", "writers", "batch_size"))
            share = tuned["default"]["rows_per_s"] / best["rows_per_s"]
            rows.append([name, settings, f"{best['rows_per_s']:,}", f"**{share:.0%}**"])
    shutil.rmtree(to_files.FOLDER)
    header = ["Target", "Readers / writers / batch size", "Rows a second", "The defaults reach"]
    measure.print_table(f"The fastest trial of decant tune in {SECONDS} s, on {table} by page read.", header, rows)
