use std::sync::atomic::{AtomicBool, Ordering};

use super::{Both, numbers};

const CHANGE: &str =
    "UPDATE t SET v = NULL WHERE id IN (5, 6); DELETE FROM t WHERE id IN (7, 8, 9); INSERT INTO t VALUES (0, 0)";

#[test]
fn a_merge_mirrors_updates_inserts_and_deletes_in_each_engine() {
    for engine in ["MergeTree", "memory", "ReplacingMergeTree"] {
        Both::each_way(&numbers(5000), |both| {
            both.copy(&["--engine", engine]).succeeds();
            let uuid =
                || both.store.rows("SELECT uuid FROM system.tables WHERE database = currentDatabase() AND name = 't'");
            let before = uuid();
            assert_eq!(both.copy(&[]).merged(), "incremental: read 0, +0 ~0 -0");
            assert_eq!(uuid(), before);
            both.source.sql(CHANGE);
            assert_eq!(both.copy(&[]).merged(), "incremental: read 3, +1 ~2 -3");
            both.source.sql("UPDATE t SET v = 1 WHERE id = 5");
            assert_eq!(both.copy(&[]).merged(), "incremental: read 1, +0 ~1 -0");
            both.assert_same("SELECT * FROM t");
            both.assert_same("SELECT count(*) FROM t");
            let engines = "SELECT lower(engine) FROM system.tables WHERE database = currentDatabase() \
                           AND engine != 'Distributed' AND name != '_decant_records'";
            assert_eq!(both.store.rows(engines), [engine.to_lowercase()]);
        });
    }
}

#[test]
fn a_view_merges_by_watermark_and_composite_key_and_a_bad_key_is_named() {
    let setup = "CREATE TABLE b AS SELECT n % 10 AS a, n::text AS k, n AS stamp FROM generate_series(1, 100) n; \
                 CREATE VIEW t AS TABLE b";
    Both::each_way(setup, |both| {
        let copy = || both.copy(&["t", "--key", "a,k", "--watermark", "stamp", "--mode", "incremental"]);
        copy().succeeds();
        both.source.sql("DELETE FROM b WHERE k = '3'; INSERT INTO b VALUES (1, 'late', 2), (1, 'new', 101)");
        assert!(copy().merged().ends_with("+2 ~0 -1"));
        both.assert_same("SELECT * FROM t");
        both.source.sql("INSERT INTO b VALUES (1, 'new', 0)");
        copy().ends(1, &["(a, k) = (1, new) is in 2 rows"]);
    });
}

#[test]
fn appending_adds_each_row_once_with_a_key_or_without() {
    let setup = numbers(10) + "CREATE TABLE log AS SELECT 1 AS stamp, 'same' AS word FROM generate_series(1, 2)";
    Both::each_way(&setup, |both| {
        let append = || {
            both.copy(&["t", "--mode", "append"]).succeeds();
            both.copy(&["log", "--mode", "append", "--watermark", "stamp"]).succeeds();
        };
        append();
        both.source.sql(&format!("{CHANGE}; INSERT INTO log VALUES (1, 'same'), (2, NULL), (NULL, 'x')"));
        append();
        append();
        both.assert_same("SELECT * FROM log");
        assert_eq!(both.store.rows("SELECT count(), count(v) FROM t"), ["11|11"]);
    });
}

#[test]
fn kept_rows_follow_added_dropped_and_widened_columns() {
    Both::each_way(&(numbers(3) + "ALTER TABLE t ADD gone int NOT NULL DEFAULT 9"), |both| {
        both.copy(&["--deletes", "keep"]).succeeds();
        both.source.sql(
            "DELETE FROM t WHERE id = 1; ALTER TABLE t DROP gone, ADD new int NOT NULL DEFAULT 4, ALTER v TYPE bigint; \
             INSERT INTO t VALUES (4, 5000000000)",
        );
        both.copy(&["--deletes", "keep"]).succeeds();
        let rows = both.store.rows("SELECT id, v, new, gone FROM t ORDER BY id");
        assert_eq!(rows, ["1|1|NULL|9", "2|2|4|9", "3|3|4|9", "4|5000000000|4|NULL"]);
        both.source.sql("DELETE FROM t WHERE id = 4; ALTER TABLE t ALTER v TYPE int");
        both.copy(&["--deletes", "keep"]).ends(1, &["column \"v\" holds 5000000000"]);
    });
}

#[test]
fn a_column_that_may_now_be_null_becomes_nullable() {
    let both = Both::new(&(numbers(100) + "ALTER TABLE t ALTER v SET NOT NULL"));
    both.copy(&[]).succeeds();
    assert_eq!(both.types("t"), ["Int32", "Int32"]);
    both.source.sql(&format!("ALTER TABLE t ALTER v DROP NOT NULL; {CHANGE}"));
    both.copy(&["--mode", "incremental"]).succeeds();
    both.assert_same("SELECT * FROM t");
}

#[test]
fn verify_names_what_differs_and_repair_mends_it() {
    let both = Both::new(&(numbers(1000) + "CREATE TABLE bag AS SELECT v FROM t"));
    both.copy(&[]).succeeds();
    for sql in [
        "ALTER TABLE t UPDATE v = 99 WHERE id = 1 SETTINGS mutations_sync = 2",
        "DELETE FROM t WHERE id = 2",
        "INSERT INTO t VALUES (3, 3), (-1, 0)",
        "INSERT INTO bag VALUES (3)",
    ] {
        both.store.rows(sql);
    }
    let table = both.verify(&["t"]).ends(1, &["id=1: differs in v", "id=2: missing"]).table();
    assert_eq!(["changed", "missing", "extra"].map(|kind| table[format!("rows_{kind}")].as_u64().unwrap()), [1, 1, 2]);
    both.verify(&["--repair"]).succeeds();
    both.assert_same("SELECT * FROM t");
    both.assert_same("SELECT * FROM bag");
}

#[test]
fn a_plain_select_sees_old_rows_or_new_ones_through_merges_and_reloads() {
    Both::each_way(
        "CREATE TABLE t AS SELECT n AS id, 0 AS v FROM generate_series(1, 20000) n; ALTER TABLE t ADD PRIMARY KEY (id)",
        |both| {
            both.copy(&["--partition-by", "id % 3"]).succeeds();
            let (done, store) = (AtomicBool::new(false), &both.store);
            std::thread::scope(|scope| {
                let reader = scope.spawn(|| {
                    let nodes =
                        (0..=usize::from(store.is_cluster)).cycle().take_while(|_| !done.load(Ordering::Relaxed));
                    nodes
                        .flat_map(|node| store.rows_on(node, "SELECT count(), uniqExact(id), sum(v) FROM t"))
                        .collect::<Vec<_>>()
                });
                let outcomes = ["auto", "full", "auto", "auto", "full"].map(|mode| {
                    both.source.sql("UPDATE t SET v = v + 1 - id % 2 * 2 WHERE id <= 1000");
                    both.copy(&["--mode", mode])
                });
                done.store(true, Ordering::Relaxed);
                outcomes.into_iter().for_each(|outcome| drop(outcome.succeeds()));
                let answers = reader.join().unwrap();
                assert!(answers.len() > 5 && answers.iter().all(|answer| answer == "20000|20000|0"), "{answers:?}");
            });
        },
    );
}

#[test]
fn two_instants_that_print_alike_are_told_apart() {
    let both = Both::new(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, '2024-10-27 00:30+00')",
    );
    both.store.rows("CREATE TABLE t (id Int32, at DateTime64(6, 'Europe/Berlin')) ENGINE = MergeTree ORDER BY id");
    both.copy(&["--deletes", "keep"]).succeeds();
    both.source.sql("UPDATE t SET at = at + '1 h'");
    assert!(both.copy(&["--deletes", "keep", "--mode", "full"]).merged().ends_with("+0 ~1 -0"));
    both.verify(&[]).succeeds();
}
