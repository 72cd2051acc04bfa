//! Merging, appending, verifying and repairing.

use crate::support::{Pair, Scene, wait_until};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY, v numeric, doc json, stamp int);
    INSERT INTO t SELECT n, 1.0, '{}', n FROM generate_series(1, 50000) n; ANALYZE t";

fn loaded(options: &[&str]) -> Pair<'static> {
    let pair = Pair::of(Scene::alone(SOURCE), "");
    pair.copy(options).succeeds();
    pair
}

#[test]
fn a_merge_writes_only_the_rows_that_differ() {
    let pair = loaded(&[]);
    let versions = "SELECT id, xmin FROM t WHERE id BETWEEN 1 AND 99 ORDER BY 1";
    let before = pair.store.rows(versions);
    pair.source.sql(
        "UPDATE t SET v = v WHERE id < 100; UPDATE t SET v = 1.00 WHERE id = 200; UPDATE t SET doc = '{ }' WHERE id = 201;
         DELETE FROM t WHERE id IN (300, 40000); UPDATE t SET id = -1 WHERE id = 301; INSERT INTO t VALUES (60000)",
    );
    // The mark holds this count, which the server reports late.
    let deletes = "SELECT pg_stat_get_tuples_deleted('t'::regclass)";
    wait_until("the deletes are counted", || pair.source.rows(deletes) == ["2"]);
    assert_eq!(pair.copy(&[]).merged(), "incremental: read 103, +2 ~2 -3");
    pair.assert_same("TABLE t");
    assert_eq!(pair.store.rows(versions), before);

    let record = "SELECT xmin FROM _decant.tables";
    let before = pair.store.rows(record);
    assert_eq!(pair.copy(&[]).merged(), "incremental: read 0, +0 ~0 -0");
    assert_eq!(pair.store.rows(record), before);
}

#[test]
fn rows_that_leave_or_enter_with_no_write_are_found() {
    let pair = Pair::of(Scene::alone(&format!("{SOURCE}; CREATE TABLE edge AS SELECT 10 AS first")), "");
    let options = ["t", "--key", "id,stamp", "--where", "id BETWEEN (TABLE edge) AND (TABLE edge) + 99"];
    pair.copy(&options).succeeds();
    pair.source.sql("UPDATE edge SET first = 15");
    assert_eq!(pair.copy(&options).merged(), "incremental: read 5, +5 ~0 -5");
    assert_eq!(pair.store.rows("SELECT min(id), max(id), count(*) FROM t"), ["15|114|100"]);
}

#[test]
fn a_key_that_repeats_is_named() {
    let pair = loaded(&[]);
    pair.source.sql("CREATE VIEW pairs AS SELECT id / 2 AS half FROM t WHERE id < 4");
    pair.copy(&["pairs", "--key", "half"]).ends(1, &["the key (half) = (1) is in 2 rows"]);
}

#[test]
fn kept_rows_stay_and_gain_the_sources_new_columns() {
    let options = ["--deletes", "keep", "--watermark", "stamp"];
    let pair = loaded(&options);
    pair.source.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 2, stamp = 70000 WHERE id = 2");
    assert_eq!(pair.copy(&options).merged(), "incremental: read 1, +0 ~1 -0");
    pair.source.sql("ALTER TABLE t ADD more int NOT NULL DEFAULT 3");
    pair.copy(&options).succeeds();
    assert_eq!(pair.store.rows("SELECT id, v, more FROM t WHERE id < 3 ORDER BY 1"), ["1|1.0|NULL", "2|2|3"]);
    pair.verify(&[]).succeeds();
}

#[test]
fn an_append_adds_each_row_once_with_a_key_or_without() {
    let pair =
        Pair::of(Scene::alone(&format!("{SOURCE}; CREATE TABLE log AS SELECT 1 AS stamp, '{{}}'::json AS doc")), "");
    let append = || pair.copy(&["--mode", "append", "--watermark", "stamp"]).succeeds();
    append();
    pair.source.sql("INSERT INTO log VALUES (1, '{}'), (2, '[]'), (NULL, NULL); INSERT INTO t VALUES (0); UPDATE t SET v = 5 WHERE id = 9");
    for _ in 0..2 {
        append();
        pair.assert_same("TABLE log");
        assert_eq!(pair.store.rows("SELECT count(*), max(v) FROM t"), ["50001|1.0"]);
    }
}

#[test]
fn rows_can_exchange_unique_values() {
    for addition in ["", "CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)"] {
        let pair = loaded(&[]);
        pair.store.sql(&format!("ALTER TABLE t ADD UNIQUE (stamp); {addition}"));
        pair.source.sql("UPDATE t SET stamp = 3 - stamp WHERE id < 3; DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (0, 0, '{}', 7)");
        assert_eq!(pair.copy(&[]).merged(), "incremental: read 3, +1 ~2 -1");
        pair.assert_same("TABLE t");
        assert_eq!(pair.store.rows("SELECT contype FROM pg_constraint WHERE conname = 't_stamp_key'"), ["u"]);
        assert!(addition.is_empty() || pair.store.rows("TABLE child") == ["1"]);
    }
}

#[test]
fn verify_names_differences_and_repair_mends_them() {
    let pair = Pair::new(&format!("{SOURCE}; CREATE TABLE bag AS SELECT n / 2 AS n FROM generate_series(1, 9) n"), "");
    pair.copy(&[]).succeeds();
    pair.store.sql(
        "UPDATE t SET v = 2, doc = NULL WHERE id = 7; DELETE FROM t WHERE id = 8; INSERT INTO t VALUES (-9);
         UPDATE bag SET n = 1 WHERE n = 4",
    );
    let differences =
        ["id=7: differs in v, doc", "id=8: missing from the target", "id=-9: extra in the target", "n=4: missing"];
    pair.verify(&[]).ends(1, &differences);
    assert_eq!(pair.verify(&["t", "bag", "--repair"]).succeeds().table()["rows_written"], 2);
    ["TABLE t", "TABLE bag"].iter().for_each(|sql| pair.assert_same(sql));
    pair.store.sql("ALTER TABLE t DROP doc");
    pair.verify(&["t"]).ends(1, &["has no column \"doc\""]);
}
