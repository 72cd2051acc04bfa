//! Which staged chunks a later run keeps.

use crate::support::{Cluster, Fault, Outcome, Proxy, Scene, wait_until};

/// Three chunks: up to about 242,000, up to about 484,000, and the rest.
const TABLE: &str = "CREATE TABLE t AS SELECT n AS id, 0 AS v FROM generate_series(1, 750000) n; ANALYZE t";
const TOTALS: &str = "SELECT count(*), count(DISTINCT id), sum(id), sum(v) FROM t";

/// Stages every row and publishes none, because a table that it goes together with fails.
fn stage(scene: &Scene) {
    scene.sql("CREATE VIEW broken AS SELECT 1 / 0 AS n");
    scene.copy(&["t", "broken", "--together"]).ends(1, &["not published"]);
    scene.sql("DROP VIEW broken");
}

/// How many thirds of the table were kept.
#[track_caller]
fn thirds_kept(scene: &Scene, outcome: Outcome) -> u64 {
    let resumed = outcome.succeeds().table()["rows_resumed"].as_u64().unwrap();
    assert_eq!(scene.target_tables(), ["main.t"]);
    (resumed + 100_000) / 250_000
}

#[test]
fn only_chunks_that_are_unchanged_are_kept() {
    let scene = Scene::alone(TABLE);
    for (change, kept) in [
        ("SELECT 1", 3),
        ("INSERT INTO t SELECT n, 1 FROM generate_series(750001, 760000) n", 2),
        ("DELETE FROM t WHERE id = 5", 2),
        ("BEGIN; SAVEPOINT s; UPDATE t SET v = 7 WHERE id = 300000; RELEASE s; COMMIT", 1),
        ("BEGIN; DELETE FROM t; ROLLBACK", 3),
        ("VACUUM FREEZE t", 3),
        ("VACUUM FULL t", 0),
        ("ALTER TABLE t DROP v, ADD v int DEFAULT 1", 0),
    ] {
        stage(&scene);
        scene.sql(change);
        assert_eq!(thirds_kept(&scene, scene.copy(&["t"])), kept, "{change}");
        scene.assert_same(TOTALS);
    }
    stage(&scene);
    assert_eq!(thirds_kept(&scene, scene.copy(&["t", "--restart-all"])), 0);
}

#[test]
fn a_transaction_that_was_open_during_the_first_attempt_is_noticed() {
    let scene = Scene::alone(TABLE);
    // With room on its page, the update leaves each chunk's count as it was.
    scene.sql("DELETE FROM t WHERE id < 50");
    scene.vacuum("t");
    let mut late = scene.connect();
    late.batch_execute("BEGIN; UPDATE t SET v = 9 WHERE id = 60").unwrap();
    stage(&scene);
    late.batch_execute("COMMIT").unwrap();
    assert_eq!(thirds_kept(&scene, scene.copy(&["t"])), 2);
    scene.assert_same(TOTALS);
}

#[test]
fn a_filter_that_swaps_rows_with_no_write_is_noticed() {
    let scene = Scene::alone(&format!("{TABLE}; CREATE TABLE hidden AS SELECT 1 AS id"));
    let filter = "id NOT IN (TABLE hidden)";
    scene.sql("CREATE VIEW broken AS SELECT 1 / 0 AS id");
    scene.copy(&["t", "broken", "--together", "--where", filter]).ends(1, &["not published"]);
    scene.sql("UPDATE hidden SET id = 2");
    assert_eq!(thirds_kept(&scene, scene.copy(&["t", "--where", filter])), 2);
    assert_eq!(scene.target_rows("SELECT id FROM t WHERE id < 4 ORDER BY 1"), ["1", "3"]);
}

#[test]
fn a_large_merge_resumes_too() {
    let scene = Scene::alone(&format!("{TABLE}; ALTER TABLE t ADD PRIMARY KEY (id)"));
    scene.copy(&["t"]).succeeds();
    scene.sql("UPDATE t SET v = 1 WHERE id % 2 = 0");
    scene.sql("CREATE TABLE closed (id int PRIMARY KEY); REVOKE ALL ON closed FROM $role");
    scene.copy(&["--together", "--mode", "incremental"]).ends(1, &["not published"]);
    scene.sql("DELETE FROM t WHERE id = 1");
    let table = scene.copy(&["t", "--mode", "incremental"]).succeeds().table();
    assert_eq!(
        [&table["rows_resumed"], &table["rows_read"], &table["rows_updated"], &table["rows_deleted"]],
        [375_000, 0, 375_000, 1]
    );
    scene.assert_same(TOTALS);
}

#[test]
fn a_view_starts_again_and_says_so() {
    let scene = Scene::new("CREATE VIEW t AS SELECT n AS id, 0 AS v FROM generate_series(1, 50000) n");
    let proxy = Proxy::start(scene.cluster.port, Fault::Hold, 0, 1);
    let running = scene.copy_from(&scene.url_at(proxy.port), &[]).spawn();
    proxy.wait_until_holding();
    running.signal("KILL");
    running.finish();
    proxy.release();
    assert_eq!(thirds_kept(&scene, scene.copy(&[]).ends(0, &["starting again, as this source can't be checked"])), 0);
    stage(&scene);
    assert_eq!(thirds_kept(&scene, scene.copy(&[]).ends(0, &["starting again"])), 0);
    scene.assert_same(TOTALS);
}

#[test]
fn staging_that_is_not_come_back_to_is_dropped() {
    let scene = Scene::new(&format!("{TABLE}; CREATE TABLE other AS SELECT 1 AS id"));
    stage(&scene);
    scene.copy(&["other"]).succeeds();
    assert_eq!(scene.target_tables().len(), 2);
    scene.target_sql("UPDATE _decant.loads SET started_at = to_timestamp(epoch(started_at) - 8 * 86400)");
    scene.copy(&["other"]).succeeds();
    assert_eq!(scene.target_tables(), ["main.other"]);
}

#[test]
fn a_cancelled_query_and_a_restart_of_the_source_are_retried() {
    let cluster = Cluster::start();
    let scene = Scene::on(&cluster, "", &format!("{TABLE}; CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(2)"));
    let mut running = scene.copy_from(&scene.url(), &["--retries", "6", "--jobs", "1"]).spawn();
    let on_sleeper = |call: &str| {
        let sql = format!("SELECT {call} FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
        wait_until("the view is being read", || !scene.rows(&sql).is_empty());
    };
    on_sleeper("pg_cancel_backend(pid)");
    running.wait_for_message("canceling statement due to user request; retry 1");
    on_sleeper("pid");
    cluster.run("pg_ctl", &["restart", "--mode=immediate", "--log=server.log"]);
    running.finish().ends(0, &["under a new snapshot"]);
    assert_eq!(scene.target_rows("SELECT count(*), max(n) FROM t, slow"), ["750000|1"]);
}
