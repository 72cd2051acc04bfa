"""Bringing a file up to date: decant's merges beside what the extension can do."""

import measure
import source
from full_load import CORES
from measure import FILE, Run

PEER_FILE = FILE.with_name("peer.duckdb")
PEER_SETTING = (CORES, 10000)
STAMP = "etl_proc_id"


def create_with_key(table: str, rows_of: str, *indexed: str) -> None:
    source.query(f"CREATE TABLE {table} AS {rows_of}; ALTER TABLE {table} ADD PRIMARY KEY (row_wid)")
    for column in indexed:
        source.query(f"CREATE INDEX ON {table} ({column})")
    source.query(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    source.settle(table)


def prepare(table: str, rows_of: str, *options: str) -> None:
    """Creates the table, and gives both files their first load."""
    create_with_key(table, rows_of, *([STAMP] if options else []))
    measure.remove_file()
    measure.decant(table, *options)
    reload(table)


def change(table: str, sql: str) -> None:
    # The first scan after a write pays for its hint bits. That must not fall on either contender.
    source.psql("--command", sql, "--command", f"SELECT count(amount) FROM {table}", "--command", "CHECKPOINT")


def change_one_percent(table: str, turn: int) -> None:
    scattered = f"hashint8extended(row_wid, {turn})"
    change(
        table,
        f"UPDATE {table} SET amount = amount + 1 WHERE {scattered} % 100 = 0; "
        f"DELETE FROM {table} WHERE row_wid IN (SELECT row_wid FROM {table} ORDER BY {scattered} LIMIT 300)",
    )


def reload(table: str) -> Run:
    return measure.extension(str(PEER_FILE), PEER_SETTING, f"CREATE OR REPLACE TABLE {table} AS FROM source.{table}")


def merge(table: str, *options: str) -> Run:
    return merged(measure.decant(table, *options))


def merged(run: Run) -> Run:
    if "'mode': 'incremental'" not in str(run.output):
        raise SystemExit(f"decant did not merge: {run.output}")
    return run


def check_and_drop(table: str) -> None:
    checksum = source.Checksum.of(table)
    checksum.confirm("decant", measure.query_file(checksum.duckdb_sql))
    checksum.confirm("the extension", measure.query_file(checksum.duckdb_sql, PEER_FILE))
    source.query(f"DROP TABLE {table}")


def compared(label: str, runs: list[tuple[Run, Run]]) -> list[str]:
    peer, ours = (measure.middle(list(own)) for own in zip(*runs, strict=True))
    times = [f"{peer.seconds:.2f} s", f"{ours.seconds:.2f} s, **{peer.seconds / ours.seconds:.1f}x**"]
    return [
        label,
        *times,
        f"{peer.source_cpu:.1f} / {ours.source_cpu:.1f}",
        f"{peer.peak_mib:.0f} / {ours.peak_mib:.0f}",
    ]


COSTS = ["decant", "Source's CPU, s", "Peak memory, MiB"]


def by_transaction_id(original: str, rounds: int) -> None:
    table = "refreshed"
    prepare(table, f"TABLE {original}")
    changed, unchanged = [], []
    for turn in range(rounds):
        change_one_percent(table, turn)
        peer = reload(table)
        changed.append((peer, merge(table)))
        unchanged.append((peer, merge(table)))
    verified = measure.run([measure.DECANT, "verify", "", str(FILE), table, "--json"], timed_inside=False)
    check_and_drop(table)
    rows = [compared("1% updated, 300 deleted", changed), compared("None", unchanged)]
    measure.print_table(f"Refreshing {original} with no watermark.", ["Change", "Extension's reload", *COSTS], rows)
    print(f"\ndecant verify then takes {verified.seconds:.1f} s and {verified.peak_mib:.0f} MiB.")


def by_watermark(original: str, rounds: int) -> None:
    table, options = "stamped", ("--watermark", STAMP, "--deletes", "keep")
    total = int(source.query(f"SELECT count(*) FROM {original}"))
    rows = []
    for size in (total // 5, total):
        prepare(table, f"SELECT * FROM {original} WHERE row_wid <= {size}", *options)
        runs = []
        # The first turn is not counted, since its mark stands at the end of the first load's last batch.
        for stamp in range(10**6, 10**6 + rounds + 1):
            updated = f"row_wid % {max(size // 5000, 1)} = {stamp % 100}"
            change(table, f"UPDATE {table} SET amount = amount + 1, {STAMP} = {stamp} WHERE {updated}")
            changes = f"postgres_query('source', 'SELECT * FROM {table} WHERE {STAMP} >= {stamp}')"
            upsert = "WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
            by_hand = f"MERGE INTO {table} USING {changes} USING (row_wid) {upsert}"
            runs.append((measure.extension(str(PEER_FILE), PEER_SETTING, by_hand), merge(table, *options)))
        check_and_drop(table)
        rows.append(compared(f"{size:,}", runs[1:]))
    title = f"Merging 5,000 scattered updates of {original} by an indexed watermark, with --deletes keep."
    measure.print_table(title, ["Rows in the table", "Extension's MERGE", *COSTS], rows)
