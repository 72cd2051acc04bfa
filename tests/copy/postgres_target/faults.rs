//! Faults on the target's side.

use crate::support::{Cluster, Fault, PASSWORD, Pair, Proxy, Scene, wait_until};

const SOURCE: &str =
    "CREATE TABLE t AS SELECT n AS id FROM generate_series(1, 400000) n; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t";
const TOTALS: &str = "SELECT count(*), sum(id) FROM t";

/// Starts a copy whose source stalls after some chunks are staged.
fn held_copy(pair: &Pair, options: &[&str]) -> (Proxy, crate::support::Running) {
    let proxy = Proxy::start(pair.source.cluster.port, Fault::Hold, 4_000_000, 1);
    let (source, target) = (pair.source.url_at(proxy.port), pair.store.url());
    let running =
        pair.source.decant(&[&["copy", &source, &target, "--json", "--chunk-size", "50000"], options].concat()).spawn();
    proxy.wait_until_holding();
    wait_until("a chunk is staged", || !pair.store.rows("SELECT 1 FROM _decant.receipts").is_empty());
    (proxy, running)
}

#[test]
fn a_second_loader_is_refused_and_lost_connections_are_retried() {
    let pair = Pair::new(SOURCE, "");
    let (proxy, running) = held_copy(&pair, &[]);
    pair.copy(&[]).ends(1, &["another copy is loading public.t"]);
    pair.store.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '$role' AND pid <> pg_backend_pid()",
    );
    proxy.release();
    assert!(running.finish().ends(0, &["retry 1"]).table()["rows_resumed"].as_u64().unwrap() > 0);
    pair.assert_same(TOTALS);
}

#[test]
fn a_crash_of_the_target_that_empties_unlogged_tables_is_noticed() {
    let cluster = Cluster::start();
    let pair = Pair { source: Scene::new(SOURCE), store: Scene::store_on(&cluster, "") };
    let crash = || cluster.run("pg_ctl", &["restart", "--mode=immediate", "--log=server.log"]);
    let totals =
        || cluster.connect(&pair.store.name).query_one("SELECT count(*) FROM t", &[]).unwrap().get::<_, i64>(0);
    let (proxy, running) = held_copy(&pair, &["--unlogged"]);
    pair.store.sql("RESET ROLE; CHECKPOINT");
    crash();
    proxy.release();
    assert_eq!(running.finish().succeeds().table()["rows_resumed"], 0);
    assert_eq!(totals(), 400_000);
    crash();
    pair.copy(&[]).ends(0, &["the target's table was emptied"]);
    assert_eq!(totals(), 400_000);
}

#[test]
fn a_connection_that_ends_while_publishing_is_retried_and_doubles_nothing() {
    let pair = Pair::new(
        "CREATE TABLE t AS SELECT n AS id FROM generate_series(1, 100) n",
        "CREATE TABLE t (id int); CREATE SEQUENCE tries;
         CREATE FUNCTION fall() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('tries') = 1; RETURN NULL; END $$;
         CREATE TRIGGER fall AFTER INSERT ON t EXECUTE FUNCTION fall()",
    );
    pair.copy(&[]).ends(0, &["retry 1"]);
    pair.assert_same(TOTALS);
}

#[test]
fn a_roles_short_timeouts_do_not_end_a_load() {
    let pair = Pair::new(
        "CREATE TABLE t AS SELECT 1 AS id",
        "CREATE FUNCTION slowly(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n FROM pg_sleep(1.5)';
         CREATE TABLE t (id int); CREATE INDEX ON t (slowly(id))",
    );
    for timeout in ["statement", "lock", "idle_in_transaction_session", "idle_session"] {
        pair.store.sql(&format!("ALTER ROLE $role SET {timeout}_timeout = '1s'"));
    }
    assert!(!pair.copy(&["--stall-timeout", "1"]).succeeds().stderr.contains("retry"));
    pair.assert_same(TOTALS);
}

#[test]
fn abandoned_staging_is_dropped_and_later_formats_are_refused() {
    let pair = Pair::new(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u (id int); CREATE VIEW broken AS SELECT 1 / 0 AS n",
        "",
    );
    let staging = "SELECT count(*) FROM pg_tables WHERE tablename LIKE '%staging%'";
    pair.copy(&["t", "broken", "--together"]).ends(1, &["not published"]);
    pair.copy(&["u"]).succeeds();
    assert_eq!(pair.store.rows(staging), ["1"]);
    pair.store.sql("UPDATE _decant.loads SET started_at = now() - interval '8 days'");
    pair.copy(&["u"]).succeeds();
    assert_eq!(pair.store.rows(staging), ["0"]);
    pair.store.sql("UPDATE _decant.format SET version = 2");
    pair.copy(&["u"]).ends(1, &["has format 2", "upgrade decant"]);
}

#[test]
fn the_targets_password_is_in_no_message() {
    let pair = Pair::new("CREATE TABLE t (id int)", "CREATE VIEW t AS SELECT 1");
    let url = pair.store.url();
    for target in
        [url.clone(), format!("{url}_gone"), format!("{url}?sslmode={PASSWORD}"), format!("postgres://u:{PASSWORD}")]
    {
        let outcome = pair.source.decant(&["copy", &pair.source.url(), &target, "--json"]).run();
        assert!(outcome.code > Some(0) && !format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
    }
}
