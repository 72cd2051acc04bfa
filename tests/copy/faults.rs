//! Connections that end or stall, and signals.

use crate::support::{Fault, Proxy, Scene, wait_until};

const TABLE: &str = "CREATE TABLE t AS SELECT n FROM generate_series(1, 800000) n; ANALYZE t";
const TOTALS: &str = "SELECT count(*), count(DISTINCT n), sum(n) FROM t";
/// About what COPY sends of the table.
const TABLE_BYTES: u64 = 12_000_000;

fn with_old_rows() -> Scene<'static> {
    let scene = Scene::new(TABLE);
    scene.copy(&["t", "--where", "n <= 3"]).succeeds();
    scene
}

#[test]
fn a_lost_connection_is_retried_and_finished_chunks_are_kept() {
    let scene = Scene::new(TABLE);
    let proxy = Proxy::start(scene.cluster.port, Fault::Cut, TABLE_BYTES * 9 / 10, 1);
    let arguments = ["t", "--readers", "1", "--writers", "1", "--memory-limit", "64MiB"];
    let table = scene.copy_from(&scene.url_at(proxy.port), &arguments).run().ends(0, &["retry 1 of 3"]).table();
    let [resumed, written] = ["rows_resumed", "rows_written"].map(|key| table[key].as_u64().unwrap());
    assert!(resumed > 0 && resumed + written == 800_000, "{table}");
    scene.assert_same(TOTALS);
}

#[test]
fn retries_are_bounded_and_publish_nothing() {
    let scene = with_old_rows();
    let proxy = Proxy::start(scene.cluster.port, Fault::Cut, 100_000, 1000);
    scene
        .copy_from(&scene.url_at(proxy.port), &["t", "--retries", "2"])
        .run()
        .ends(1, &["retry 2 of 2", "connection", "is unchanged"]);
    assert!(proxy.faults_left() > 990);
    assert_eq!(scene.target_rows(TOTALS), ["3|3|6"]);
}

#[test]
fn a_stalled_connection_is_noticed_but_a_slow_query_is_not() {
    let scene = Scene::new(&format!("{TABLE}; CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(3)"));
    let proxy = Proxy::start(scene.cluster.port, Fault::Stall, 100_000, 1);
    scene
        .copy_from(&scene.url_at(proxy.port), &["t", "--stall-timeout", "2"])
        .run()
        .ends(0, &["the connection stalled"]);
    scene.assert_same(TOTALS);
    scene.copy(&["slow", "--stall-timeout", "2", "--retries", "0"]).succeeds();
}

#[test]
fn a_role_with_short_timeouts_or_one_connection_still_copies() {
    let scene = Scene::new(&format!(
        "{TABLE}; CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(1.5);
         ALTER ROLE $role SET statement_timeout = '1s'; ALTER ROLE $role SET idle_in_transaction_session_timeout = '1s'"
    ));
    scene.copy(&["--retries", "0"]).succeeds();
    scene.sql("ALTER ROLE $role CONNECTION LIMIT 1");
    wait_until("the role is logged out", || {
        scene.rows("SELECT 1 FROM pg_stat_activity WHERE usename = '$role'").is_empty()
    });
    scene.copy(&["t", "--readers", "3", "--retries", "0"]).succeeds();
    scene.assert_same(TOTALS);
}

#[test]
fn a_failure_on_the_only_connection_leaves_it_fit_for_the_next_table() {
    let scene = Scene::new(&format!(
        "CREATE TABLE bad AS SELECT 'NaN'::numeric(3) AS n FROM generate_series(1, 300000); {TABLE}; \
         ALTER ROLE $role CONNECTION LIMIT 1"
    ));
    scene.copy(&["--jobs", "1"]).ends(1, &["holds NaN", "1 table copied, 1 failed"]);
    scene.assert_same(TOTALS);
}

#[test]
fn ctrl_c_stops_the_copy_and_the_servers_query() {
    let scene = with_old_rows();
    scene.sql("CREATE VIEW endless AS SELECT 1 AS n FROM pg_sleep(1000)");
    let proxy = Proxy::start(scene.cluster.port, Fault::Hold, 100_000, 1);
    let running = scene.copy_from(&scene.url_at(proxy.port), &["t", "endless"]).spawn();
    proxy.wait_until_holding();
    let sleeping =
        || !scene.rows("SELECT 1 FROM pg_stat_activity WHERE usename = '$role' AND wait_event = 'PgSleep'").is_empty();
    wait_until("the view is being read", sleeping);
    running.signal("INT");
    let report = running.finish().ends(130, &["t in out.duckdb is unchanged"]).json();
    proxy.release();
    assert_eq!((&report["status"], &report["tables"][0]["status"]), (&"interrupted".into(), &"interrupted".into()));
    assert_eq!(scene.target_rows(TOTALS), ["3|3|6"]);
    wait_until("the server stops", || !sleeping());
}
