//! Each value arrives unchanged, or its table fails and names the way out.

use crate::support::{Cluster, Scene, assert_contains};

/// Copies one column of these values by both read paths, and returns DuckDB's type and each value as its text.
#[track_caller]
fn arrives(scene: &Scene, ty: &str, values: &[&str]) -> (String, Vec<String>) {
    create(scene, ty, values);
    let [by_copy, by_default] = ["copy", "auto"].map(|read| {
        scene.target_sql("DROP TABLE IF EXISTS t");
        scene.copy(&["t", "--read", read]).succeeds();
        (scene.target_types("t")[1][2..].to_owned(), scene.target_rows("SELECT v FROM t ORDER BY id"))
    });
    assert_eq!(by_copy, by_default);
    by_copy
}

#[track_caller]
fn check(scene: &Scene, ty: &str, values: &[&str], expected_type: &str, expected: &[&str]) {
    let (found_type, found) = arrives(scene, ty, values);
    assert_eq!((&*found_type, found), (expected_type, expected.iter().map(|text| text.to_string()).collect()), "{ty}");
}

/// Checks that these values, given as PostgreSQL prints them, print the same in DuckDB.
#[track_caller]
fn check_same_text(scene: &Scene, ty: &str, expected_type: &str, texts: &[&str]) {
    let values: Vec<_> =
        texts.iter().map(|text| format!("'{}'", text.replace('\'', "''"))).chain(["NULL".to_owned()]).collect();
    let expected = [texts, &["NULL"]].concat();
    check(scene, ty, &values.iter().map(String::as_str).collect::<Vec<_>>(), expected_type, &expected);
    assert_eq!(scene.rows("SELECT v FROM t ORDER BY id"), expected);
}

#[track_caller]
fn check_fails(scene: &Scene, ty: &str, values: &[&str], why: &str) {
    create(scene, ty, values);
    scene.target_sql("DROP TABLE IF EXISTS t");
    for read in ["copy", "auto"] {
        scene
            .copy(&["t", "--read", read])
            .ends(1, &["error: public.t: column \"v\" holds", why, "--cast v=text", "is unchanged"]);
    }
    assert_eq!(scene.target_tables(), [""; 0]);
    scene.copy(&["t", "--cast", "v=text"]).succeeds();
    scene.assert_same("SELECT id, v FROM t");
}

fn create(scene: &Scene, ty: &str, values: &[&str]) {
    let rows: Vec<_> = values.iter().enumerate().map(|(id, value)| format!("({id}, {value})")).collect();
    scene.sql(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, v {ty}); INSERT INTO t VALUES {}",
        rows.join(", ")
    ));
    scene.vacuum("t");
}

fn scene(setup: &str) -> Scene<'static> {
    let scene = Scene::new(setup);
    scene.set_up_page_read();
    scene
}

#[test]
fn integers_floats_and_booleans_keep_their_extremes() {
    let scene = scene("");
    check_same_text(&scene, "smallint", "SMALLINT", &["-32768", "0", "32767"]);
    check_same_text(&scene, "integer", "INTEGER", &["-2147483648", "2147483647"]);
    check_same_text(&scene, "bigint", "BIGINT", &["-9223372036854775808", "9223372036854775807"]);
    check_same_text(&scene, "oid", "BIGINT", &["4294967295"]);
    check_same_text(
        &scene,
        "uuid",
        "UUID",
        &["00000000-0000-0000-0000-000000000001", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"],
    );
    check(&scene, "boolean", &["true", "false", "NULL"], "BOOLEAN", &["true", "false", "NULL"]);
    let floats = ["'NaN'", "'Infinity'", "'-Infinity'", "'-0'", "0.1"];
    check(&scene, "float8", &floats, "DOUBLE", &["nan", "inf", "-inf", "-0.0", "0.1"]);
    check(&scene, "real", &floats, "FLOAT", &["nan", "inf", "-inf", "-0.0", "0.1"]);
}

#[test]
fn declared_numerics_are_the_same_number() {
    let scene = scene("");
    check_same_text(&scene, "numeric(4,1)", "DECIMAL(4,1)", &["-999.9", "0.0", "0.1"]);
    check_same_text(&scene, "numeric(9,0)", "DECIMAL(9,0)", &["999999999", "-10000"]);
    check_same_text(&scene, "numeric(18,3)", "DECIMAL(18,3)", &["999999999999999.999", "-0.001"]);
    check_same_text(&scene, "numeric(20,6)", "DECIMAL(20,6)", &["3000000000.000007"]);
    check_same_text(&scene, "numeric(38,1)", "DECIMAL(38,1)", &[&format!("-{}.9", "9".repeat(37))]);
    check_same_text(&scene, "numeric(70,5)", "DECIMAL(38,5)", &["123456789012345678901234567890.12345"]);
    check_same_text(&scene, "numeric(70,5)", "VARCHAR", &[&format!("{}.12345", "7".repeat(60))]);
    if scene.rows("SELECT current_setting('server_version_num')::int >= 150000") == ["t"] {
        check_same_text(&scene, "numeric(5,-3)", "DECIMAL(8,0)", &["42000", "-99999000"]);
        check(&scene, "numeric(2,4)", &["0.0099"], "DECIMAL(4,4)", &[".0099"]);
    }
}

#[test]
fn a_bare_numeric_keeps_every_digit_and_can_be_summed() {
    let scene = scene("");
    check(
        &scene,
        "numeric",
        &["7", "0.125", "9007199254740993.01"],
        "DECIMAL(38,3)",
        &["7.000", "0.125", "9007199254740993.010"],
    );
    assert_eq!(scene.target_rows("SELECT sum(v) FROM t"), ["9007199254741000.135"]);
    check(&scene, "numeric", &["NULL"], "DECIMAL(18,0)", &["NULL"]);
    check(&scene, "numeric[]", &["'{1.5,NULL,2.25}'"], "DECIMAL(18,2)[]", &["[1.50, NULL, 2.25]"]);
    check_same_text(&scene, "numeric", "VARCHAR", &["1.5", "NaN", "-Infinity"]);
    check_same_text(&scene, "numeric", "VARCHAR", &["1", &format!("0.{}1", "0".repeat(50))]);
    assert_contains(scene.copy(&["t"]).stderr, "column \"v\" arrives as exact text");
}

#[test]
fn a_late_row_with_more_digits_decides_the_scale() {
    let scene = scene(
        "CREATE TABLE t AS SELECT n::numeric AS v FROM generate_series(1, 30000) n; INSERT INTO t VALUES (0.00001)",
    );
    scene.copy(&["t"]).succeeds();
    assert_eq!(scene.target_types("t"), ["v DECIMAL(18,5)"]);
    scene.assert_same("SELECT count(*), sum(v) FROM t");
}

#[test]
fn later_runs_only_widen_a_measured_decimal() {
    let scene = scene("CREATE TABLE t (v numeric); INSERT INTO t VALUES (1.25)");
    let after = |change: &str| {
        scene.sql(change);
        scene.copy(&["t"])
    };
    after("").succeeds();
    after("UPDATE t SET v = 1").succeeds();
    assert_eq!(scene.target_types("t"), ["v DECIMAL(18,2)"]);
    after("UPDATE t SET v = 1.2345").succeeds();
    assert_eq!(scene.target_types("t"), ["v DECIMAL(38,4)"]);
    after("UPDATE t SET v = 1e36").ends(1, &["column \"v\" was loaded as decimal(38,4)", "--cast v=double"]);
    assert_eq!(scene.target_rows("FROM t"), ["1.2345"]);
}

#[test]
fn values_that_the_target_cannot_hold_fail_and_offer_a_cast() {
    let scene = scene("");
    check_fails(&scene, "numeric(6,1)", &["1", "'NaN'"], "NaN");
    scene.copy(&["t", "--cast", "v=double"]).succeeds();
    assert_eq!(scene.target_rows("SELECT v FROM t ORDER BY id"), ["1.0", "nan"]);
    check_fails(&scene, "timestamp", &["'294276-01-01'"], "after the year 294246");
    check_fails(&scene, "interval", &["'3000000 hours'"], "292 years");
    check_fails(&scene, "int[]", &["'{1}'", "'{{1},{2}}'"], "dimension");
    check_fails(&scene, "int[]", &["'[0:1]={1,2}'"], "starts at index 0");
}

#[test]
fn dates_and_times_are_never_clamped() {
    let scene = scene("");
    check_same_text(&scene, "date", "DATE", &["infinity", "-infinity", "9999-06-01", "1969-12-31", "5874897-12-31"]);
    check_same_text(
        &scene,
        "timestamp",
        "TIMESTAMP",
        &["infinity", "-infinity", "9999-06-01 01:02:03.000004", "294246-12-31 00:00:00"],
    );
    check_same_text(&scene, "time", "TIME", &["24:00:00", "00:00:00.000001"]);
    check_same_text(&scene, "timetz", "TIME WITH TIME ZONE", &["12:30:00.5+05:45", "24:00:00-15:59"]);
    check(&scene, "date", &["'0044-03-15 BC'"], "DATE", &["0044-03-15 (BC)"]);
    check(&scene, "timestamp", &["'4713-01-01 12:00 BC'"], "TIMESTAMP", &["4713-01-01 (BC) 12:00:00"]);
    check(&scene, "interval", &["'1 mon -2 days 3.000004 s'"], "INTERVAL", &["1 month -2 days 00:00:03.000004"]);
}

#[test]
fn session_settings_change_no_value() {
    let scene = scene(
        "ALTER DATABASE $role SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE $role SET DateStyle = 'German, DMY';
         ALTER DATABASE $role SET extra_float_digits = -10; ALTER DATABASE $role SET standard_conforming_strings = off",
    );
    let instants = ["2021-03-14 09:59:59.999999+00", "infinity"];
    check_same_text(&scene, "timestamptz", "TIMESTAMP WITH TIME ZONE", &instants);
    check_same_text(&scene, "daterange", "VARCHAR", &["[2020-01-02,2020-03-04)"]);
    check_same_text(&scene, "point", "VARCHAR", &["(0.1234567890123,2)"]);
}

#[test]
fn text_bytes_and_json_arrive_as_they_are() {
    let scene = scene("");
    let texts = ["", " a ", "twelve bytes", "thirteen byte", "naïve 東京 🦆", "it's \"x\"\\\r\n", &"long ".repeat(99)];
    check_same_text(&scene, "text", "VARCHAR", &texts);
    assert_eq!(scene.target_rows("SELECT count(*) FROM t WHERE v IN ('', 'twelve bytes', 'thirteen byte')"), ["3"]);
    check(&scene, "char(20)", &["'ab'", "' a b'", "''", "NULL"], "VARCHAR", &["ab", " a b", "", "NULL"]);
    assert_eq!(scene.target_rows("SELECT id FROM t WHERE v = 'ab'"), ["0"]);
    check_same_text(&scene, "jsonb", "JSON", &["[9007199254740993]", "null", "{\"a\": 1.10}"]);
    check_same_text(&scene, "json", "JSON", &["{ \"b\":1,  \"b\":1e400 }"]);
    check(&scene, "bytea", &[r"'\x00ff5c0a'", "''", "NULL"], "BLOB", &[r"\x00\xFF\x5C\x0A", "", "NULL"]);
    check(
        &scene,
        "money",
        &["2500.75", "-92233720368547758.08"],
        "DECIMAL(19,2)",
        &["2500.75", "-92233720368547758.08"],
    );
    check_same_text(&scene, "varbit", "VARCHAR", &["0110", ""]);
    check_same_text(&scene, "name", "VARCHAR", &["a name"]);
}

#[test]
fn arrays_become_lists() {
    let scene = scene("");
    check(
        &scene,
        "text[]",
        &["ARRAY['null','',NULL]", "'{}'", "NULL"],
        "VARCHAR[]",
        &["['null', '', NULL]", "[]", "NULL"],
    );
    check(
        &scene,
        "int[]",
        &["'{{1,2},{3,NULL}}'", "'{}'", "'{{5}}'"],
        "INTEGER[][]",
        &["[[1, 2], [3, NULL]]", "[]", "[[5]]"],
    );
    check(&scene, "char(3)[]", &["'{a,bc}'"], "VARCHAR[]", &["[a, bc]"]);
    check(&scene, "numeric(5,2)[]", &["'{1.5}'"], "DECIMAL(5,2)[]", &["[1.50]"]);
    check(&scene, "inet[]", &["'{10.0.0.1,NULL}'"], "VARCHAR[]", &["[10.0.0.1, NULL]"]);
    check(&scene, "jsonb[]", &["ARRAY['1'::jsonb, NULL]"], "JSON[]", &["[1, NULL]"]);

    scene.sql(
        "CREATE TABLE long AS SELECT n, ARRAY(SELECT nullif(i, 3) || ' is an item' \
        FROM generate_series(1, n % 70) i) AS v FROM generate_series(1, 5000) n",
    );
    scene.copy(&["long"]).succeeds();
    scene.assert_same("SELECT n, unnest(v) FROM long");
}

#[test]
fn enums_and_domains_arrive_as_labels_and_base_types() {
    let scene = scene(
        "CREATE TYPE mood AS ENUM ('sad', 'so so'); CREATE DOMAIN price AS numeric(8,2); CREATE DOMAIN net AS price;
         CREATE DOMAIN tags AS text[]",
    );
    check_same_text(&scene, "mood", "VARCHAR", &["so so"]);
    check_same_text(&scene, "net", "DECIMAL(8,2)", &["1.50"]);
    check(&scene, "mood[]", &["'{sad,NULL}'"], "VARCHAR[]", &["[sad, NULL]"]);
    check(&scene, "net[]", &["'{1.5}'"], "DECIMAL(8,2)[]", &["[1.50]"]);
    check(&scene, "tags", &["'{a}'"], "VARCHAR[]", &["[a]"]);
}

#[test]
fn other_types_arrive_as_postgres_prints_them() {
    let scene = scene("CREATE TYPE pair AS (a int, b text); CREATE EXTENSION hstore");
    for (ty, text) in [
        ("int4range", "[1,5)"),
        ("pair", "(,)"),
        ("inet", "10.0.0.1"),
        ("tsvector", "'a':1 'cat':2"),
        ("aclitem", "postgres=r/postgres"),
        ("hstore", "\"a\"=>NULL"),
        ("int2vector", "1 2"),
        ("box[]", "{(1,1),(0,0);(2,2),(1,1)}"),
        ("\"char\"", "x"),
    ] {
        check_same_text(&scene, ty, "VARCHAR", &[text]);
        assert_eq!(scene.target_types("t")[0], "id INTEGER");
    }
}

#[test]
fn other_encodings_become_utf8_or_name_the_column() {
    let latin = Scene::on(Cluster::shared(), "ENCODING 'LATIN1'", r#"CREATE TABLE "café" AS SELECT 'déjà' AS "où""#);
    latin.set_up_page_read();
    latin.copy(&["café"]).ends(0, &["encoding is LATIN1"]);
    assert_eq!(latin.target_rows("SELECT où FROM café"), ["déjà"]);

    let setup = r"CREATE TABLE t AS SELECT 'fine' AS a, convert_from('\x61e9', 'SQL_ASCII') AS b";
    let ascii = Scene::on(Cluster::shared(), "ENCODING 'SQL_ASCII'", setup);
    ascii.copy(&["t"]).ends(1, &["column \"b\" holds bytes that are not valid UTF-8", "--cast b=blob"]);
    ascii.copy(&["t", "--cast", "b=blob"]).succeeds();
    assert_eq!(ascii.target_rows("FROM t"), [r"fine|a\xE9"]);
}

#[test]
fn large_values_load_under_a_budget_far_below_their_total() {
    let scene = scene("CREATE TABLE t AS SELECT n, repeat(md5(n::text), 65536) AS v FROM generate_series(1, 100) n");
    let table = scene.copy(&["t", "--memory-limit", "96MiB"]).succeeds().table();
    assert!(table["readers"][0]["batches"].as_u64().unwrap() >= 50, "{table}");
    scene.assert_same("SELECT n, md5(v) FROM t");
}
