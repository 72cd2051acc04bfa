//! What dashboards see during a reload.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{Pair, Scene, wait_until};

const SOURCE: &str = "CREATE TABLE t AS SELECT n AS id, 1 AS version FROM generate_series(1, 30000) n; ANALYZE t";
const SEEN: &str = "SELECT count(*) || ' ' || count(DISTINCT version) || ' ' || max(version) FROM report";
/// Several chunks, so that staging is filled by several transactions.
const IN_CHUNKS: [&str; 2] = ["--chunk-size", "5000"];

fn loaded(source: Scene<'static>) -> Pair<'static> {
    let pair = Pair::of(source, "");
    pair.copy(&[]).succeeds();
    pair.store.sql("CREATE INDEX ON t (id); CREATE VIEW report AS TABLE t");
    pair.source.sql("UPDATE t SET version = 2");
    pair
}

fn seen(client: &mut postgres::Client) -> String {
    client.query_one(SEEN, &[]).unwrap().get(0)
}

#[test]
fn busy_dashboards_see_old_rows_or_new_rows_across_swaps() {
    let (pair, done) = (loaded(Scene::alone(SOURCE)), AtomicBool::new(false));
    let first = pair.oid("t");
    std::thread::scope(|scope| {
        for isolation in ["READ COMMITTED", "REPEATABLE READ"] {
            let (mut dashboard, done) = (pair.store.connect(), &done);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    dashboard
                        .batch_execute(&format!("BEGIN ISOLATION LEVEL {isolation}; SELECT pg_sleep(0.05)"))
                        .unwrap();
                    let seen = seen(&mut dashboard);
                    assert!(seen.starts_with("30000 1 "), "{seen}");
                    dashboard.batch_execute("COMMIT").unwrap();
                }
            });
        }
        let reloads = [(); 5].map(|()| {
            pair.source.sql("UPDATE t SET version = version + 1");
            pair.copy(&IN_CHUNKS)
        });
        done.store(true, Ordering::Relaxed);
        reloads.into_iter().for_each(|reload| drop(reload.succeeds()));
    });
    assert_ne!(pair.oid("t"), first);
}

#[test]
fn a_reader_with_an_older_snapshot_keeps_the_old_rows() {
    let pair = loaded(Scene::new(SOURCE));
    let mut reader = pair.store.connect();
    reader.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").unwrap();
    pair.copy(&IN_CHUNKS).ends(0, &["in place after all, as a reader's snapshot is older"]);
    assert_eq!(seen(&mut reader), "30000 1 1");
    assert_eq!(pair.store.rows(SEEN), ["30000 1 2"]);

    // Nor does it see some chunks of a table that is new.
    pair.copy(&[&["t=fresh", "--key", "id"], &IN_CHUNKS[..]].concat()).succeeds();
    assert_eq!(pair.store.rows("SELECT count(*), count(DISTINCT xmin::text) FROM fresh"), ["30000|1"]);
    assert_eq!(pair.indexes("fresh").len(), 1);
}

#[test]
fn a_slow_report_holds_up_neither_the_reload_nor_other_readers() {
    let pair = loaded(Scene::new(SOURCE));
    let (mut slow, mut quick) = (pair.store.connect(), pair.store.connect());
    slow.batch_execute(&format!("BEGIN; {SEEN}")).unwrap();
    // A request for the lock that stayed in the queue would hold this reader for as long as the report runs.
    quick.batch_execute("SET lock_timeout = '5s'").unwrap();
    let running = pair.command("copy", &[]).spawn();
    wait_until("the new rows show", || seen(&mut quick) == "30000 1 2");
    running.finish().ends(0, &["in place after all, as other transactions in the target held the table"]);
}

#[test]
fn tables_that_go_together_are_all_swapped_or_none() {
    let pair = loaded(Scene::new(&format!("{SOURCE}; CREATE TABLE keyed (id int PRIMARY KEY)")));
    let oid = pair.oid("t");
    pair.source.sql("INSERT INTO keyed VALUES (1)");
    pair.copy(&["--together", "--max-rejects", "1"])
        .ends(0, &["it goes together with a table that is changed in place"]);
    assert_eq!(pair.oid("t"), oid);
    pair.copy(&["--together", "--mode", "full"]).succeeds();
    assert_ne!(pair.oid("t"), oid);
}

#[test]
fn a_schema_in_the_sources_own_database_can_be_the_target() {
    let scene = Scene::store_on(crate::support::Cluster::shared(), SOURCE);
    let copy = |table: &str| scene.decant(&["copy", &scene.url(), &scene.url(), table, "--truncate"]).run();
    copy("t").ends(1, &["is the same table as the source"]);
    copy("t=mart.t").succeeds();
    assert!(!copy("t=mart.t").succeeds().stderr.contains("after all"));
    assert_eq!(scene.rows("SELECT count(*) FROM t JOIN mart.t USING (id)"), ["30000"]);
}
