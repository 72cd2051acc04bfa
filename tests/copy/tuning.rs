//! `decant tune` and `--max-rate`.

use crate::support::{ChDatabase, ClickHouse, Pair, Scene, assert_contains};

const TABLE: &str = "CREATE TABLE t AS SELECT n, md5(n::text) AS word FROM generate_series(1, 20000) n";

#[test]
fn tune_tries_settings_in_each_target_and_leaves_nothing() {
    let pair = Pair::new(TABLE, "");
    let (scene, clickhouse) = (&pair.source, ChDatabase::new(ClickHouse::shared(), &pair.source.name, false));
    for target in ["out.duckdb", &pair.store.url(), &clickhouse.url(), "files:out"] {
        let tuned = scene.decant(&["tune", &scene.url(), target, "t", "--json"]).run().succeeds().json();
        for setting in ["readers", "writers", "batch_size"] {
            let trials = tuned["trials"].as_array().unwrap();
            assert!(trials.iter().any(|trial| trial[setting] != tuned["default"][setting]), "{tuned}");
        }
        assert!(tuned["rows"] != 0 && tuned["best"]["rows_per_s"].as_u64() >= tuned["default"]["rows_per_s"].as_u64());
    }
    assert_eq!(scene.target_tables(), [""; 0]);
    assert_eq!(pair.store.rows("SELECT relname FROM pg_class WHERE relname ~ 'staging|tune'"), [""; 0]);
    assert_eq!(clickhouse.rows("SHOW TABLES"), ["_decant_records"]);
    assert_eq!(scene.path("out/_decant").read_dir().unwrap().count(), 0);
    let text = scene.decant(&["tune", &scene.url(), "duckdb::memory:", "t"]).run().succeeds().stdout;
    ["Writers\n       1 ", "█", "--readers ", "[executor]"].iter().for_each(|part| assert_contains(&text, part));
}

#[test]
fn tune_stops_when_its_time_is_up_and_takes_one_table() {
    let scene = Scene::new(&format!("{TABLE}; CREATE VIEW slow AS SELECT pg_sleep(100)::text AS nothing"));
    let tune = |arguments: &[&str]| scene.decant(&["tune", &scene.url(), "out.duckdb"]).args(arguments).run();
    tune(&["slow", "--time", "1"]).ends(2, &["not one trial ended"]);
    tune(&[]).ends(2, &["takes one table"]);
    assert_eq!(scene.target_tables(), [""; 0]);
}

#[test]
fn a_rate_holds_the_readers_back_and_is_no_stall() {
    let scene = Scene::new(TABLE);
    for rate in ["10000", "400KiB/s"] {
        let table = scene.copy(&["--max-rate", rate, "--stall-timeout", "1", "--retries", "0"]).succeeds().table();
        assert_eq!(table["bottleneck"], "--max-rate");
    }
    scene.assert_same("SELECT * FROM t");
    scene.copy(&["--max-rate", "0"]).ends(2, &["--max-rate must be at least 1"]);
}

#[test]
fn a_load_that_waited_for_its_readers_gets_more_of_them_next_time() {
    let scene = Scene::new("CREATE TABLE t AS SELECT generate_series(1, 100000) AS id; ANALYZE t");
    let readers = std::thread::available_parallelism().unwrap().get().min(8);
    // The source takes about 4 s to answer so many readers.
    let slow = format!("id % 500 > 0 OR pg_sleep({}) IS NOT NULL", readers as f64 / 50.0);
    let copy = || scene.copy(&["t", "--where", &slow, "--fetch-size", "32KiB"]).succeeds().table();
    assert_eq!(copy()["readers"].as_array().unwrap().len(), readers);
    let second = copy();
    assert_eq!(second["readers"].as_array().unwrap().len(), 2 * readers);
    assert_contains(second["reasons"].to_string(), "as a trial");
    scene.assert_same("SELECT * FROM t");
}
