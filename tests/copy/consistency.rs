//! A copy shows one point in time, whatever the source does meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{Cluster, Fault, Proxy, Scene, wait_until};

const ACCOUNTS: &str = "CREATE TABLE t AS SELECT n AS id, 100 AS balance FROM generate_series(1, 60000) n";
const TOTALS: &str = "SELECT count(*), count(DISTINCT id), sum(balance) FROM t";
const SMALL_READS: [&str; 4] = ["--readers", "3", "--fetch-size", "128KiB"];

/// Copies, and runs `meanwhile` while the readers are held in the middle of their rows.
fn copy_around(scene: &Scene, port: u16, arguments: &[&str], meanwhile: impl FnOnce()) -> crate::support::Outcome {
    let proxy = Proxy::start(port, Fault::Hold, 0, 1);
    let running = scene.copy_from(&scene.url_at(proxy.port), &[arguments, &SMALL_READS].concat()).spawn();
    proxy.wait_until_holding();
    meanwhile();
    proxy.release();
    running.finish()
}

fn wait_for_a_lock_request(scene: &Scene) {
    let waiting =
        "SELECT 1 FROM pg_stat_activity WHERE datname = '$role' AND wait_event_type = 'Lock' AND usename = 'postgres'";
    wait_until("a statement waits for a lock", || !scene.rows(waiting).is_empty());
}

#[test]
fn transfers_between_rows_and_tables_always_add_up() {
    let scene = Scene::new(&format!("{ACCOUNTS}; CREATE INDEX ON t (id); CREATE TABLE bank AS SELECT 0 AS balance"));
    scene.set_up_page_read();
    scene.vacuum("t");
    let (done, mut writer) = (AtomicBool::new(false), scene.connect());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(7);
            while !done.load(Ordering::Relaxed) {
                let id = random.u32(1..=60000);
                writer
                    .batch_execute(&format!(
                        "UPDATE t SET balance = balance - 1 WHERE id = {id}; UPDATE bank SET balance = balance + 1"
                    ))
                    .unwrap();
            }
        });
        let totals = ["pages", "copy", "pages", "copy"].map(|read| {
            let code = scene.copy(&[&["--read", read, "--jobs", "1"], &SMALL_READS[..]].concat()).code;
            (code, scene.target_rows("SELECT count(*), count(DISTINCT id), sum(balance) + (FROM bank) FROM t"))
        });
        done.store(true, Ordering::Relaxed);
        totals.into_iter().for_each(|found| assert_eq!(found, (Some(0), vec!["60000|60000|6000000".to_owned()])));
    });
    assert_ne!(scene.target_rows("FROM bank"), ["0"]);
}

#[test]
fn a_truncate_during_the_read_waits_and_blocks_no_reader() {
    let scene = Scene::new(&format!("{ACCOUNTS}; CREATE TABLE u AS TABLE t"));
    let mut other = scene.connect();
    std::thread::scope(|scope| {
        let outcome = copy_around(&scene, scene.cluster.port, &["t", "u", "--jobs", "1"], || {
            // No worker has touched u yet, so each would queue behind this.
            scope.spawn(|| other.batch_execute("TRUNCATE u; INSERT INTO u VALUES (1, 1)").unwrap());
            wait_for_a_lock_request(&scene);
        });
        outcome.succeeds();
    });
    assert_eq!(scene.target_rows("SELECT count(*) FROM u"), ["60000"]);
    assert_eq!(scene.rows("SELECT count(*) FROM u"), ["1"]);
}

#[test]
fn a_reload_that_is_under_way_is_waited_for() {
    let scene = Scene::new(&format!("{ACCOUNTS}; CREATE VIEW v AS TABLE t; CREATE MATERIALIZED VIEW m AS TABLE t"));
    for (table, reload) in [
        ("t", "TRUNCATE t; INSERT INTO t VALUES (1, 1)"),
        ("v", "TRUNCATE t; INSERT INTO t VALUES (2, 2)"),
        ("m", "REFRESH MATERIALIZED VIEW m"),
        ("t", "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT 3 AS id, 3 AS balance"),
    ] {
        scene.sql(&format!("BEGIN; {reload}"));
        let mut running = scene.copy_from(&scene.url(), &[table]).spawn();
        running.wait_for_message("waiting for a table");
        scene.sql("COMMIT");
        running.finish().succeeds();
        scene.assert_same(&format!("SELECT * FROM {table}"));
    }
}

#[test]
fn a_partition_attached_during_the_read_is_left_out() {
    let scene = Scene::new(
        "CREATE TABLE t (id int, balance int) PARTITION BY RANGE (id); CREATE TABLE first PARTITION OF t FOR VALUES \
         FROM (0) TO (100000);
         INSERT INTO t SELECT n, 100 FROM generate_series(1, 60000) n; REVOKE ALL ON first FROM $role;
         CREATE TABLE late AS SELECT n AS id, 1 AS balance FROM generate_series(100000, 160000) n",
    );
    let attach = || scene.sql("ALTER TABLE t ATTACH PARTITION late DEFAULT");
    copy_around(&scene, scene.cluster.port, &["t"], attach).succeeds();
    assert_eq!(scene.target_rows(TOTALS), ["60000|60000|6000000"]);
}

#[test]
fn an_enum_label_renamed_during_the_read_is_not_mixed_with_the_old() {
    let scene = Scene::new(
        "CREATE TYPE mood AS ENUM ('old'); CREATE TABLE t AS SELECT 'old'::mood AS v FROM generate_series(1, 60000)",
    );
    let rename = || scene.sql("ALTER TYPE mood RENAME VALUE 'old' TO 'new'");
    copy_around(&scene, scene.cluster.port, &["t"], rename).ends(0, &["an enum or composite type changed"]);
    assert_eq!(scene.target_rows("SELECT v, count(*) FROM t GROUP BY v"), ["new|60000"]);
}

#[test]
fn losing_the_snapshot_and_its_locks_cannot_publish_a_truncated_table() {
    let scene = Scene::new(ACCOUNTS);
    let end_everything_and_reload = || {
        scene.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role'");
        scene.sql("TRUNCATE t; INSERT INTO t VALUES (1, 1)");
    };
    copy_around(&scene, scene.cluster.port, &["t"], end_everything_and_reload).ends(0, &["under a new snapshot"]);
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn a_standby_is_read_at_one_point_despite_many_savepoints() {
    let primary = Cluster::start();
    let scene = Scene::on(&primary, "", ACCOUNTS);
    scene.set_up_page_read();
    let standby = primary.standby();
    let catch_up = || {
        let position =
            scene.rows("SELECT pg_current_xact_id(); COMMIT; SELECT pg_current_wal_insert_lsn()").pop().unwrap();
        scene.sql("CHECKPOINT");
        let mut client = standby.connect("postgres");
        wait_until("the standby catches up", || {
            client.query_one(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"), &[]).unwrap().get(0)
        });
    };
    let mut open = scene.connect();
    let spread_over_savepoints: String =
        (1..=100).map(|n| format!("UPDATE t SET balance = 0 WHERE id = {}; SAVEPOINT s;", n * 600)).collect();
    open.batch_execute(&format!("BEGIN; {spread_over_savepoints}")).unwrap();
    catch_up();
    let commit = || {
        open.batch_execute("COMMIT").unwrap();
        catch_up();
    };
    copy_around(&scene, standby.port, &["t"], commit)
        .ends(0, &["readers: 1, as a standby can't share", "the source is a standby"]);
    assert_eq!(scene.target_rows(TOTALS), ["60000|60000|6000000"]);

    scene.copy_from(&scene.url_at(standby.port), &SMALL_READS).run().ends(0, &["readers: 3"]);
    scene.assert_same(TOTALS);
}

#[test]
fn schemas_swapped_during_the_read_are_not_mixed() {
    let scene =
        Scene::new(&format!("{ACCOUNTS}; CREATE SCHEMA next; CREATE TABLE next.t AS SELECT id, 1 AS balance FROM t"));
    let swap = || scene.sql("ALTER SCHEMA public RENAME TO old; ALTER SCHEMA next RENAME TO public");
    copy_around(&scene, scene.cluster.port, &["t"], swap).ends(0, &["schema was renamed"]);
    assert_eq!(scene.target_rows(TOTALS), ["60000|60000|60000"]);
}
