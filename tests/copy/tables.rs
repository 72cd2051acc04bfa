//! Which tables, rows and columns are copied, and under which names.

use crate::support::Scene;

const PARTITIONED: &str = "
    CREATE TABLE sales (id int, region text, amount numeric(8,2)) PARTITION BY RANGE (id);
    CREATE TABLE sales_low PARTITION OF sales FOR VALUES FROM (0) TO (1000);
    CREATE TABLE sales_high (amount numeric(8,2), region text, id int) PARTITION BY LIST (region);
    CREATE TABLE sales_rest (region text, amount numeric(8,2), id int);
    ALTER TABLE sales_high ATTACH PARTITION sales_rest DEFAULT;
    ALTER TABLE sales ATTACH PARTITION sales_high DEFAULT;
    INSERT INTO sales SELECT n, 'r' || n % 3, n / 4.0 FROM generate_series(1, 3000) n";

#[test]
fn odd_names_are_kept_and_stay_text() {
    let long = "x".repeat(61);
    let names = [
        r#""OrderId""#,
        r#""a""b""#,
        r#""select""#,
        r#""x'; DROP TABLE y; --\ %TABLE%.*""#,
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let scene = Scene::new("");
    for (index, name) in names.iter().enumerate() {
        scene.sql(&format!("CREATE SCHEMA {name}; CREATE TABLE {name}.{name} AS SELECT {index} AS {name}"));
    }
    scene.set_up_page_read();
    for read in ["pages", "copy"] {
        assert_eq!(scene.copy(&["--read", read]).succeeds().targets().len(), names.len());
        names.iter().for_each(|name| scene.assert_same(&format!("SELECT {name} FROM {name}.{name}")));
    }
    scene.copy(&[&format!("{0}.{0}", names[3])]).succeeds();
}

#[test]
fn names_that_differ_only_in_case_are_refused() {
    let scene = Scene::new(r#"CREATE TABLE t AS SELECT 1 AS id, 2 AS "ID"; CREATE TABLE "T" AS SELECT 3 AS id"#);
    scene.copy(&[]).ends(2, &["would both become", "FROM=TO"]);
    scene.copy(&["t"]).ends(1, &[r#"can't tell the columns "id" and "ID" apart"#, r#"--exclude '"ID"'"#]);
    scene.copy(&["t", "--exclude", r#""ID""#]).succeeds();
    scene.copy(&[r#""T""#]).ends(1, &["was loaded from another source"]);
    assert_eq!(scene.target_rows("FROM t"), ["1"]);
}

#[test]
fn names_globs_and_renames_select_as_documented() {
    let scene = Scene::new(
        r#"CREATE SCHEMA dw; CREATE TABLE dw."Dim_A" (a int); CREATE TABLE dw.dim_b (a int); CREATE TABLE dw.sales (a int);
           CREATE TABLE plain (a int); CREATE EXTENSION pg_buffercache"#,
    );
    let targets = |tables: &[&str]| scene.copy(&[tables, &["--dry-run"]].concat()).succeeds().targets();
    assert_eq!(targets(&[]), [r#"dw."Dim_A""#, "dw.dim_b", "dw.sales", "plain"]);
    assert_eq!(targets(&["DW.DIM_*", "dw.dim_b", "Plain"]), [r#"dw."Dim_A""#, "dw.dim_b", "plain"]);
    assert_eq!(targets(&["dw.dim_?=mart.*", "dw.dim_b=b", "plain=x.y"]), [r#"mart."Dim_A""#, "b", "x.y"]);
    scene.copy(&["dw.sale"]).ends(2, &["no table dw.sale", "did you mean dw.sales?"]);
    scene.copy(&["sales"]).ends(2, &["did you mean dw.sales?"]);
    scene.copy(&["dim_*"]).ends(2, &["no table in the source matches"]);
    assert!(!scene.path("out.duckdb").exists());
    scene.sql("ALTER ROLE $role SET search_path = dw");
    assert_eq!(targets(&["sales", "dim_b*"]), ["dw.sales", "dw.dim_b"]);
}

#[test]
fn partitions_are_copied_once_whatever_their_column_order() {
    let scene = Scene::new(PARTITIONED);
    scene.set_up_page_read();
    scene.vacuum("sales");
    for read in ["pages", "copy"] {
        assert_eq!(scene.copy(&["sales*", "--read", read]).succeeds().targets(), ["sales"]);
        scene.assert_same("SELECT * FROM sales");
    }
    for filter in ["sales.id % 2 = 0", "public.sales.id > 5"] {
        scene.copy(&["sales", "--where", filter]).succeeds();
        scene.assert_same_as(&format!("SELECT * FROM sales WHERE {filter}"), "FROM sales");
    }
}

#[test]
fn a_grant_on_the_parent_or_on_columns_is_enough() {
    let scene = Scene::new(PARTITIONED);
    scene.sql("REVOKE ALL ON sales_low, sales_high, sales_rest FROM $role");
    scene.copy(&["sales", "--fetch-size", "16KiB"]).succeeds();
    scene.assert_same("SELECT * FROM sales");
    scene.sql("REVOKE ALL ON sales FROM $role; GRANT SELECT (id, amount) ON sales TO $role");
    scene.copy(&["sales"]).ends(1, &["permission denied"]);
    scene.copy(&["sales", "--exclude", "region"]).succeeds();
    scene.assert_same_as("SELECT id, amount FROM sales", "FROM sales");
}

#[test]
fn every_kind_of_relation_gives_each_row_once() {
    let scene = Scene::new(
        "CREATE TABLE parent AS SELECT n FROM generate_series(1, 500) n;
         CREATE TABLE child () INHERITS (parent); CREATE TABLE richer (extra int) INHERITS (parent);
         CREATE TABLE both_ways () INHERITS (child, richer);
         INSERT INTO child VALUES (-1); INSERT INTO richer VALUES (-2, 7); INSERT INTO both_ways VALUES (-3, 8);
         CREATE VIEW a_view AS SELECT n, m FROM parent, generate_series(1, 100) m;
         CREATE MATERIALIZED VIEW stored AS SELECT n + 1 AS n FROM parent;
         CREATE TABLE empty (n int); CREATE TABLE no_partitions (n int) PARTITION BY LIST (n);
         CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE remote (n int) SERVER files OPTIONS (program 'seq 40');
         CREATE TABLE mixed (n int) PARTITION BY RANGE (n); CREATE TABLE mixed_here PARTITION OF mixed FOR VALUES \
         FROM (100) TO (200);
         CREATE FOREIGN TABLE mixed_there PARTITION OF mixed FOR VALUES \
         FROM (0) TO (100) SERVER files OPTIONS (program 'seq 9');
         INSERT INTO mixed VALUES (150)",
    );
    scene.set_up_page_read();
    let targets = scene.copy(&["--writers", "3", "--batch-size", "1000"]).succeeds().targets();
    assert_eq!(targets, ["a_view", "empty", "mixed", "no_partitions", "parent", "remote", "richer", "stored"]);
    targets.iter().for_each(|table| scene.assert_same(&format!("SELECT * FROM {table}")));
}

#[test]
fn rows_hidden_by_row_security_are_an_error_unless_asked_for() {
    let scene = Scene::new(PARTITIONED);
    scene.set_up_page_read();
    scene.sql("ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON sales USING (region = 'r1')");
    scene.copy(&["sales"]).ends(1, &["row-level security", "--allow-row-security"]);
    scene.copy(&["sales", "--allow-row-security"]).succeeds();
    scene.assert_same_as("SELECT * FROM sales WHERE region = 'r1'", "FROM sales");
}

#[test]
fn where_columns_exclude_and_cast_shape_the_copy() {
    let scene = Scene::new(
        r#"CREATE TABLE t AS SELECT n AS id, n / 8.0 AS "Rate", 'x' AS secret FROM generate_series(1, 5000) n; CREATE TABLE u (id int)"#,
    );
    let filter = "id < 3 OR id = 4000 -- a comment";
    scene
        .copy(&["t", "--where", filter, "--columns", "rate, id", "--cast", "Rate=double", "--fetch-size", "100"])
        .succeeds();
    assert_eq!(scene.target_types("t"), ["Rate DOUBLE", "id INTEGER"]);
    assert_eq!(scene.target_rows("FROM t ORDER BY id"), ["0.125|1", "0.25|2", "500.0|4000"]);
    scene.copy(&["--exclude", "secret", "--cast", "id=decimal(12,1)"]).succeeds();
    assert_eq!(scene.target_types("t"), ["id DECIMAL(12,1)", "Rate DECIMAL(18,3)"]);

    scene.copy(&["--exclude", "secrets"]).ends(2, &["--exclude names the column \"secrets\"", "did you mean secret?"]);
    scene.copy(&["t", "--columns", "id,nope"]).ends(2, &["--columns names the column \"nope\""]);
    scene.copy(&["t", "--cast", "id=uuid"]).ends(2, &["--cast: cannot cast"]);
    for filter in ["nope = 1", "id = 1) OR (true", "true; COMMIT; SELECT 1", "true LIMIT 1"] {
        scene.copy(&["t", "--where", filter]).ends(2, &["--where: "]);
    }
    assert_eq!(scene.target_rows("SELECT count(*) FROM t"), ["5000"]);
}

#[test]
fn a_failed_table_keeps_its_old_rows_and_stops_no_other() {
    let scene = Scene::new(
        "CREATE TABLE a AS SELECT 1::numeric(3) AS v; CREATE TABLE b AS SELECT 1 AS v; CREATE VIEW c AS \
         SELECT 1 / v AS v FROM b",
    );
    scene.copy(&[]).succeeds();
    scene.sql(
        "UPDATE a SET v = 'NaN'; UPDATE b SET v = 0; CREATE TABLE closed (v int); REVOKE ALL ON closed FROM $role",
    );
    let report = scene
        .copy(&["--jobs", "1"])
        .ends(1, &["division by zero", "permission denied", "1 table copied, 3 failed"])
        .json();
    assert_eq!((&report["status"], &report["tables"][1]["status"]), (&"failed".into(), &"completed".into()));
    assert_eq!(scene.target_rows("FROM a, b, c"), ["1|0|1"]);
    assert_eq!(scene.target_tables(), ["main.a", "main.b", "main.c"]);
}

#[test]
fn any_mix_of_readers_writers_and_sizes_gives_the_same_rows() {
    let scene = Scene::new("CREATE TABLE t AS SELECT n FROM generate_series(1, 1000000) n; ANALYZE t");
    for (readers, writers, batch, fetch) in [(1, 4, "5000", "1MiB"), (4, 1, "100000", "20000"), (3, 2, "777", "1GiB")] {
        let counts = [readers.to_string(), writers.to_string()];
        let arguments =
            ["t", "--readers", &counts[0], "--writers", &counts[1], "--batch-size", batch, "--fetch-size", fetch];
        let table = scene.copy(&arguments).succeeds().table();
        let working = |side: &str| table[side].as_array().unwrap().iter().filter(|thread| thread["rows"] != 0).count();
        assert_eq!((table["readers"].as_array().unwrap().len(), working("writers")), (readers, writers), "{table}");
        let batches: u64 =
            table["writers"].as_array().unwrap().iter().map(|thread| thread["batches"].as_u64().unwrap()).sum();
        assert!(batches >= 1_000_000 / batch.parse::<u64>().unwrap());
        scene.assert_same("SELECT count(*), count(DISTINCT n), sum(n) FROM t");
    }
}
