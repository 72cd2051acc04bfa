//! `decant verify`, and `--repair`.

use crate::support::{Cluster, Scene};

const TABLE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, name text, price numeric(8,2));
    INSERT INTO t SELECT n, 'row ' || n, n / 4.0 FROM generate_series(1, 20000) n";

fn loaded(setup: &str, options: &[&str]) -> Scene<'static> {
    let scene = Scene::new(setup);
    scene.copy(&[&["t"], options].concat()).succeeds();
    scene
}

#[test]
fn it_names_the_keys_and_columns_that_differ_and_mends_just_those() {
    let scene = loaded(TABLE, &[]);
    scene.verify(&["t"]).ends(0, &["all 20,000 rows are equal"]);
    scene.target_sql(
        "UPDATE t SET price = 0, name = NULL WHERE id = 7; DELETE FROM t WHERE id = 8; \
        INSERT INTO t VALUES (0, 'x', 1), (9, 'row 9', 2.25)",
    );
    let before = std::fs::read(scene.path("out.duckdb")).unwrap();
    let lines = [
        "1 changed, 1 missing and 2 extra",
        "id=7: differs in name, price",
        "id=8: missing from the target",
        "id=0: extra",
        "id=9: extra",
    ];
    let report = scene.verify(&["t"]).ends(1, &lines).json();
    assert_eq!(report["status"], "different");
    assert_eq!(
        report["tables"][0]["differences"][1],
        serde_json::json!({"kind": "changed", "key": "id=7", "columns": ["name", "price"]})
    );
    assert!(before == std::fs::read(scene.path("out.duckdb")).unwrap());

    let table = scene.verify(&["t", "--repair"]).succeeds().table();
    assert_eq!((&table["status"], &table["rows_written"]), (&"repaired".into(), &3.into()));
    scene.assert_same("SELECT * FROM t");
    assert_eq!(scene.copy(&["t"]).succeeds().table()["mode"], "incremental");
}

#[test]
fn the_smallest_change_to_a_value_of_any_type_shows() {
    // Each type, some values that must compare equal, and a change to the first of them in the target.
    let cases = [
        ("boolean", "true, false", "NOT v"),
        ("bigint", "9007199254740993, -1", "v - 1"),
        ("real", "0.1, 'NaN', '-Infinity', '-0'", "0.10000001"),
        ("float8", "0.1, 'NaN', 5e-324", "nextafter(v, 1)"),
        ("numeric(20,6)", "100, 0, -0.5, 10.000001", "v + 0.000001"),
        ("numeric(4,4)", "0.01, 0, -0.5", "0.1"),
        ("numeric", "100, 1.50", "10"),
        ("money", "1.5", "1.51"),
        ("text", r#"'', 'a","b', 'é\'"#, "NULL"),
        ("char(4)", "'ab'", "'ab '"),
        ("jsonb", "'[1, 2]'", "'[1,2]'"),
        ("bytea", r"'', '\x00ff'", "NULL"),
        ("uuid", "'f81d4fae-7dec-11d0-a765-00a0c91e6bf6'", "uuid()"),
        ("date", "'0044-03-15 BC', 'infinity', '-infinity'", "v + 1"),
        ("time", "'24:00', '01:02:03.000004'", "'00:00'"),
        ("timetz", "'12:00:00.5+05:45'", "'12:00:00.5+05'"),
        (
            "timestamp",
            "'1969-12-31 23:59:59.999999', '-infinity', '294246-01-01 00:00:00.000001'",
            "v + INTERVAL 1 microsecond",
        ),
        ("timestamptz", "'2020-06-01 12:00+02', 'infinity'", "v + INTERVAL 1 hour"),
        ("interval", "'1 mon', '-14 mons 3 days -100:01:01.5'", "INTERVAL 31 days"),
        ("text[]", "'{}', '{NULL}', '{\"\"}', '{\"a,b\",c}'", "[NULL]"),
        ("int[][]", "'{{1,2}}', '{}'", "[[1], [2]]"),
        ("float8[]", "'{1.5,NULL}'", "[NULL, 1.5]"),
        ("inet", "'10.0.0.1'", "'10.0.0.1/32'"),
    ];
    let scene = Scene::new("ALTER DATABASE $role SET TimeZone = 'Asia/Kathmandu'");
    for (index, (ty, values, _)) in cases.iter().enumerate() {
        let rows = format!(
            "SELECT n::int, v FROM (SELECT row_number() OVER (), v FROM (VALUES ({})) AS a (v)) AS b (n, v)",
            values_list(values, ty)
        );
        scene.sql(&format!(
            "CREATE TABLE t{index} (id int PRIMARY KEY, v {ty}); INSERT INTO t{index} {rows} UNION ALL SELECT 0, NULL"
        ));
    }
    scene.copy(&[]).succeeds();
    scene.verify(&[]).succeeds();
    scene.target_sql(
        &cases
            .iter()
            .enumerate()
            .map(|(index, case)| format!("UPDATE t{index} SET v = {} WHERE id = 1;", case.2))
            .collect::<String>(),
    );
    for table in scene.verify(&[]).ends(1, &[]).json()["tables"].as_array().unwrap() {
        assert_eq!(
            table["differences"],
            serde_json::json!([{"kind": "changed", "key": "id=1", "columns": ["v"]}]),
            "{table}"
        );
    }
    assert_eq!(scene.verify(&["--repair"]).succeeds().json()["status"], "repaired");
}

/// `a, b` as `(a)::ty), ((b)::ty`. A comma and a space inside quotes stay.
fn values_list(values: &str, ty: &str) -> String {
    let mut quoted = false;
    let each = values.split(|c| {
        quoted ^= c == '\'';
        c == ',' && !quoted
    });
    each.map(|value| format!("({value})::{ty}")).collect::<Vec<_>>().join("), (")
}

#[test]
fn a_table_with_no_key_is_compared_and_mended_as_a_bag_of_rows() {
    let scene = loaded("CREATE TABLE t AS SELECT n % 10 AS a, NULL::text AS b FROM generate_series(1, 100) n", &[]);
    scene.target_sql("UPDATE t SET a = 2 WHERE rowid = (SELECT min(rowid) FROM t WHERE a = 1)");
    scene.verify(&["t"]).ends(1, &["a=1, b=NULL: missing", "a=2, b=NULL: extra"]);
    assert_eq!(scene.verify(&["t", "--repair"]).succeeds().table()["rows_written"], 20);
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn it_compares_what_was_copied() {
    let scene = loaded(TABLE, &["--where", "id <= 10", "--exclude", "name", "--cast", "price=double"]);
    scene.verify(&["t"]).ends(0, &["all 10 rows", "where id <= 10"]);
    scene.verify(&["t", "--where", "id <= 11"]).ends(1, &["id=11: missing"]);
    scene.verify(&["t", "--where", "id <= 5", "--repair"]).ends(1, &["copied with other rows or columns"]);
    scene.sql("DELETE FROM t WHERE id = 1");
    scene
        .copy(&["t", "--where", "id <= 10", "--exclude", "name", "--cast", "price=double", "--deletes", "keep"])
        .succeeds();
    scene.target_sql("UPDATE t SET price = 0 WHERE id = 2");
    scene.verify(&["t", "--repair"]).ends(0, &["1 changed, 0 missing and 0 extra"]);
    assert_eq!(scene.target_rows("SELECT count(*), sum(price) FROM t"), ["10|13.75"]);
}

#[test]
fn a_missing_table_or_column_is_a_difference_that_a_repair_reloads() {
    let scene = Scene::new(TABLE);
    scene.verify(&["t"]).ends(1, &["the target has no such table"]);
    assert!(!scene.path("out.duckdb").exists());
    scene.verify(&["t", "--repair"]).succeeds();
    scene.sql("ALTER TABLE t ADD more int DEFAULT 1");
    scene.verify(&["t"]).ends(1, &["the target has no column \"more\""]);
    scene.verify(&["t", "--repair"]).succeeds();
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn very_many_differences_are_counted_and_a_hundred_named() {
    let scene = loaded(&TABLE.replace("20000", "120000"), &[]);
    scene.target_sql("UPDATE t SET price = -1");
    let table = scene.verify(&["t", "--repair"]).ends(0, &["and 119,900 more", "every row is read"]).table();
    assert_eq!((&table["rows_changed"], table["differences"].as_array().unwrap().len()), (&120_000.into(), 100));
}

#[test]
fn a_table_that_decant_did_not_load_is_compared_by_value_and_mended_only_on_request() {
    let scene = Scene::new(&TABLE.replace("20000", "2"));
    scene.target_sql(
        "CREATE TABLE t (price double, id bigint, name text); \
        INSERT INTO t VALUES (0.25, 1, 'row 1'), (0.501, 2, 'row 2')",
    );
    scene.verify(&["t"]).ends(1, &["1 changed", "id=2: differs in price"]);
    scene.verify(&["t", "--repair"]).ends(1, &["--truncate"]);
    scene.verify(&["t", "--repair", "--truncate"]).succeeds();
    scene.sql("TRUNCATE t");
    scene.verify(&["t", "--repair"]).ends(1, &["--allow-empty"]);
}

#[test]
fn it_does_not_depend_on_page_read_or_on_the_sources_encoding() {
    let scene = loaded(TABLE, &[]);
    scene.set_up_page_read();
    // A page read that goes wrong as a fault in the decoder might: it reads another table's pages.
    scene.sql("CREATE TABLE wrong AS SELECT id, name, (price + 0.01)::numeric(8,2) AS price FROM t");
    scene.vacuum("wrong");
    let block = "SELECT _decant.read_pages(CASE WHEN %TABLE% IS NOT NULL THEN 'wrong'::regclass END, %FIRST_BLOCK%, \
        least(%END_BLOCK%, 1))";
    std::fs::write(scene.path("wrong.xml"), format!("<SqlQuery name='POSTGRES_READ_PAGES'>{block}</SqlQuery>"))
        .unwrap();
    scene.copy(&["t", "--mode", "full", "--sql-templates", "wrong.xml"]).succeeds();
    scene.verify(&["t", "--sql-templates", "wrong.xml"]).ends(1, &["differs in price"]);

    let latin = Scene::on(Cluster::shared(), "ENCODING 'LATIN1'", "CREATE TABLE t AS SELECT 'déjà' AS v");
    latin.copy(&["t"]).succeeds();
    latin.verify(&["t"]).succeeds();
}
