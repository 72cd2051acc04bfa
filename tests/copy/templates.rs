//! An edited block of `data_copy.xml` really runs.

use crate::support::{Outcome, Scene};

const TABLE: &str = "CREATE TABLE t AS SELECT n, 'a long enough name ' || n AS name FROM generate_series(1, 5000) n";

fn xml(name: &str, sql: &str) -> String {
    format!("<CustomSQLs>\n<SqlQuery name=\"{name}\">{sql}</SqlQuery>\n</CustomSQLs>")
}

fn copy_with(scene: &Scene, name: &str, sql: &str) -> Outcome {
    std::fs::write(scene.path("mine.xml"), xml(name, sql)).unwrap();
    scene.copy(&["t", "--sql-templates", "mine.xml", "--fetch-size", "8KiB"])
}

#[test]
fn an_edited_read_runs_once_and_costs_page_read() {
    let scene = Scene::new(TABLE);
    scene.set_up_page_read();
    let read = |sql| copy_with(&scene, "POSTGRES_READ_ROWS", sql);
    read("SELECT %COLUMNS% FROM %TABLE% WHERE %FILTER% AND name LIKE '%7' ORDER BY n LIMIT 2 -- few")
        .ends(0, &["POSTGRES_READ_ROWS is edited"]);
    assert_eq!(scene.target_rows("SELECT n FROM t ORDER BY n"), ["7", "17"]);
    read("SELECT 1.5::real, %COLUMNS% FROM %TABLE% WHERE %FILTER%").ends(2, &["must select exactly %COLUMNS%"]);
}

#[test]
fn edited_target_statements_run() {
    let scene = Scene::new(TABLE);
    scene.target_sql("CREATE TABLE log (rows int)");
    let insert = "INSERT INTO log SELECT count(*) FROM %ROWS%; INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% \
        FROM %ROWS% ORDER BY name";
    copy_with(&scene, "DUCKDB_INSERT_ROWS", insert).succeeds();
    copy_with(&scene, "DUCKDB_TRUNCATE_TABLE", "INSERT INTO log VALUES (-1); TRUNCATE %TABLE%")
        .ends(0, &["DUCKDB_TRUNCATE_TABLE is edited"]);
    copy_with(&scene, "DUCKDB_DROP_TABLE", "INSERT INTO log VALUES (-2); DROP TABLE %TABLE%").succeeds();
    assert_eq!(scene.target_rows("FROM log"), ["5000", "-1", "-2"]);
    let lossy = "INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %ROWS% WHERE n > 1";
    copy_with(&scene, "DUCKDB_INSERT_ROWS", lossy).ends(1, &["took 4999 rows of a chunk of 5000"]);
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn files_beside_decant_toml_apply_and_mistakes_stop_the_start() {
    let scene = Scene::new(TABLE);
    std::fs::write(scene.path("customsql.xml"), xml("DUCKDB_DROP_TABLE", "DROP TABLE %TABEL%")).unwrap();
    scene.copy(&["t", "--dry-run"]).succeeds();
    std::fs::write(scene.path("decant.toml"), "").unwrap();
    scene.copy(&["t"]).ends(2, &["customsql.xml: line 2: DUCKDB_DROP_TABLE: unknown tag %TABEL%"]);
    assert!(!scene.path("out.duckdb").exists());
}
