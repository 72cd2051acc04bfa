//! What happens to what is already in the target.

use std::process::Command;

use crate::support::{Scene, assert_contains};

const SMALL: &str = "CREATE TABLE t AS SELECT n AS id, 'row ' || n AS name FROM generate_series(1, 3) n";

#[test]
fn rows_that_decant_did_not_load_need_truncate() {
    let scene = Scene::new(SMALL);
    let refused = |why: &str, rows: &str| {
        scene.copy(&["t"]).ends(1, &[why, "--truncate"]);
        assert_eq!(scene.target_rows("SELECT count(*) FROM t"), [rows]);
        scene.copy(&["t", "--truncate"]).succeeds();
        scene.copy(&["t"]).succeeds();
        scene.assert_same("SELECT * FROM t");
    };
    scene.target_sql("CREATE TABLE t AS SELECT 9 AS id, 'mine' AS name");
    refused("1 row(s) that decant did not load", "1");
    scene.target_sql("INSERT INTO t VALUES (9, 'mine')");
    refused("1 row(s) more than decant loaded", "4");
    scene.target_sql("CREATE OR REPLACE TABLE t AS SELECT 9 AS id, 'mine' AS name");
    refused("did not load", "1");
    scene.target_sql("CREATE OR REPLACE TABLE t AS SELECT 9 AS id, 'mine' AS name; COMMENT ON TABLE t IS 'my notes'");
    refused("did not load", "1");

    let other = Scene::new(SMALL);
    scene.copy_from(&other.url(), &["t", "--truncate"]).run().succeeds();
    refused(&format!("another source, public.t in database {}", other.name), "3");
}

#[test]
fn an_empty_source_needs_allow_empty() {
    let scene = Scene::new(SMALL);
    scene.copy(&["t"]).succeeds();
    scene.copy(&["t", "--where", "false"]).ends(1, &["--allow-empty"]);
    scene.sql("TRUNCATE t");
    scene.copy(&["t", "--dry-run"]).ends(1, &["--allow-empty"]);
    scene.copy(&["t"]).ends(1, &["the source has no rows, and the target has 3"]);
    scene.copy(&["t", "--allow-empty"]).succeeds();
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn the_target_and_its_views_follow_changes_to_the_columns() {
    let scene = Scene::new(SMALL);
    scene.copy(&["t"]).succeeds();
    scene.target_sql("CREATE VIEW v AS SELECT id FROM t");
    for change in ["ADD extra date DEFAULT '2020-02-02'", "ALTER id TYPE bigint", "DROP name", "ALTER id TYPE text"] {
        scene.sql(&format!("ALTER TABLE t {change}"));
        scene.copy(&["t"]).succeeds();
        scene.assert_same("SELECT * FROM t");
    }
    assert_eq!(scene.target_types("t"), ["id VARCHAR", "extra DATE"]);
    scene.assert_same_as("SELECT id FROM t", "FROM v");
}

#[test]
fn indexes_and_comments_survive_a_reload() {
    // The schema has the file's name, which makes a two-part name ambiguous.
    let scene = Scene::new(SMALL);
    let copy = || scene.copy(&[r#"t=out."t (ON x)""#]);
    copy().ends(0, &["queries must write"]);
    let table = r#"out.out."t (ON x)""#;
    scene.target_sql(&format!(
        r#"CREATE UNIQUE INDEX "by ON id" ON {table} (id); 
           COMMENT ON TABLE {table} IS 'it''s mine'; COMMENT ON COLUMN {table}.id IS 'the key'"#
    ));
    let intact = |newest: &str| {
        assert_eq!(scene.target_rows(&format!("SELECT max(id) FROM {table}")), [newest]);
        assert_eq!(scene.target_rows("SELECT index_name, is_unique FROM duckdb_indexes()"), ["by ON id|true"]);
        let comments = "SELECT comment FROM duckdb_tables() UNION SELECT comment FROM duckdb_columns()";
        assert_eq!(
            scene.target_rows(&format!("FROM ({comments}) WHERE comment NOTNULL ORDER BY 1")),
            ["it's mine", "the key"]
        );
    };
    scene.sql("INSERT INTO t VALUES (4, 'new')");
    copy().succeeds();
    intact("4");
    scene.sql("INSERT INTO t VALUES (5, 'a'), (5, 'b')");
    copy().ends(1, &["is unchanged"]);
    scene.sql("ALTER TABLE t DROP id");
    assert_eq!(copy().ends(1, &["index \"by ON id\" is on (id)", "drop that index"]).table()["rows_read"], 0);
    intact("4");
}

#[test]
fn a_table_that_the_user_defined_is_matched_by_name() {
    let scene = Scene::new(
        "CREATE TABLE t AS SELECT 1::bigint AS id, 1.5::numeric(9,3) AS price, 2 AS twice, date '2020-01-02' AS day",
    );
    let definition = "DAY timestamp, price decimal(4,1), id smallint PRIMARY KEY, twice int AS (id * 2), serial int \
        DEFAULT nextval('s')";
    scene.target_sql(&format!("CREATE SEQUENCE s; CREATE TABLE t ({definition})"));
    scene.copy(&["t"]).ends(0, &["by refilling"]);
    scene.copy(&["t"]).succeeds();
    let loaded = ["2020-01-02 00:00:00|1.5|1|2|2"];
    assert_eq!(scene.target_rows("FROM t"), loaded);

    for (change, why) in [
        ("UPDATE t SET price = 1.55", "column \"price\" holds 1.550, which the target's DECIMAL(4,1) can't store"),
        ("UPDATE t SET price = 1, twice = 3", "column \"twice\" holds 3, where the target computes another value"),
        ("UPDATE t SET twice = 2, id = 40000", "column \"id\" holds 40000"),
        ("UPDATE t SET id = 1; INSERT INTO t TABLE t", "violates PRIMARY KEY(id)"),
        ("ALTER TABLE t ALTER day TYPE int USING 1", "has column \"day\" as TIMESTAMP, which can't take integer"),
        ("ALTER TABLE t DROP day, ADD other int", "has no column \"other\""),
        ("ALTER TABLE t DROP other, DROP id", "needs column \"id\""),
    ] {
        scene.sql(change);
        scene.copy(&["t"]).ends(1, &[why]);
        assert_eq!(scene.target_rows("FROM t"), loaded);
        assert_eq!(scene.target_tables(), ["main.t"]);
    }
}

#[test]
fn a_view_or_another_kind_of_file_is_left_alone() {
    let scene = Scene::new(SMALL);
    scene.target_sql("CREATE VIEW t AS SELECT 1");
    scene.copy(&["t", "--truncate"]).ends(1, &["t in the target is a view"]);
    std::fs::write(scene.path("data.csv"), "a,b\n1,2\n").unwrap();
    scene.decant(&["copy", &scene.url(), "duckdb:data.csv"]).run().ends(1, &["can't open data.csv"]);
    assert_eq!(std::fs::read_to_string(scene.path("data.csv")).unwrap(), "a,b\n1,2\n");
}

#[test]
fn state_from_a_later_release_is_refused() {
    let scene = Scene::new(SMALL);
    scene.copy(&["t"]).succeeds();
    scene.target_sql("UPDATE _decant.format SET version = 99");
    scene.copy(&["t"]).ends(1, &["has format 99", "upgrade decant"]);
}

#[test]
fn a_locked_file_gets_a_wait_and_then_a_message() {
    let scene = Scene::new(SMALL);
    let _dashboard = scene.open_target();
    scene
        .copy(&["t"])
        .ends(1, &["another program has it open", &format!("PID {}", std::process::id()), "decant serve"]);
}

#[test]
fn a_file_levels_off_under_thirty_reloads() {
    let scene =
        Scene::new("CREATE TABLE t AS SELECT n, md5(n::text) AS v FROM generate_series(1, 130000) n; ANALYZE t");
    let reload = |_| {
        scene.copy(&["t"]).succeeds();
        scene.path("out.duckdb").metadata().unwrap().len()
    };
    let sizes: Vec<_> = (0..30).map(reload).collect();
    assert!(sizes.iter().all(|size| *size <= sizes[0] * 3), "{sizes:?}");
    assert!(sizes[20..].iter().max() <= sizes[..20].iter().max(), "{sizes:?}");
}

#[test]
fn duckdb_1_4_opens_the_file() {
    let scene = Scene::new(
        "CREATE TABLE t AS SELECT n, 'kind ' || n % 5 AS kind, md5(n::text) AS hash, n / 7.0::float8 AS ratio, \
         ARRAY[n] AS list,
             to_jsonb(n) AS doc, now() AS at FROM generate_series(1, 300000) n; ANALYZE t",
    );
    scene.copy(&["t"]).succeeds();
    scene.copy(&["t"]).succeeds();
    let sums = "SELECT concat_ws(' ', sum(n), max(kind), max(hash), round(max(ratio))::int, sum(list[1]), \
        max(doc::text), count(t.at)) FROM t";
    // The old client reports through an error's text, which is the one result that needs no decoding.
    let script = "const duckdb = require(process.argv[1] + '/duckdb.node');
        duckdb.open('out.duckdb').then(duckdb.connect).then(c => duckdb.query(c, process.argv[2])).catch(e => \
        console.log(e.message))";
    let query = format!("SELECT error(version() || ' ' || ({sums}))");
    let old = std::env::var("OLD_DUCKDB").expect("make test sets this");
    let output = Command::new("node")
        .args(["-e", script, &old, &query])
        .env("LD_LIBRARY_PATH", &old)
        .current_dir(&scene.folder)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert_contains(&printed, "v1.4.");
    assert_contains(&printed, &scene.rows(sums)[0]);
}

#[test]
fn what_a_user_added_to_a_loaded_table_is_not_lost_quietly() {
    let scene = Scene::new(SMALL);
    scene.copy(&["t"]).succeeds();
    scene.target_sql("ALTER TABLE t ALTER name TYPE VARCHAR COLLATE nocase");
    scene.copy(&["t"]).succeeds();
    assert_eq!(scene.target_rows("SELECT id FROM t WHERE name = 'ROW 1'"), ["1"]);
    scene.target_sql("ALTER TABLE t ADD note VARCHAR; UPDATE t SET note = 'typed in'");
    scene.copy(&["t"]).ends(1, &["would blank the target's own column \"note\"", "--truncate"]);
    scene.copy(&["t", "--truncate"]).succeeds();
}

#[test]
fn heavy_rows_load_beside_other_tables() {
    let scene = Scene::new(
        "CREATE TABLE heavy AS SELECT n, repeat(md5(n::text), 300) AS v FROM generate_series(1, 12000) n; \
         CREATE TABLE heavy_too AS TABLE heavy;
         CREATE TABLE plain AS SELECT n, md5(n::text) AS v FROM generate_series(1, 300000) n",
    );
    for table in scene.copy(&["--jobs", "3", "--memory-limit", "256MiB"]).succeeds().targets() {
        scene.assert_same(&format!("SELECT count(*), max(md5(v)) FROM {table}"));
    }
}
