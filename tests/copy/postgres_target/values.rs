//! Each value arrives as the server's own text shows it, in the source's type or in the table's.

use crate::support::{Pair, Scene};

const TYPES: &str = "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN positive AS numeric(6, 2) CHECK (VALUE > 0);
    CREATE TYPE visit AS (at timestamptz, stay interval)";

/// Each column's type, and its value in each of three rows.
const PLAIN: [(&str, &str); 15] = [
    ("numeric", "7, 0.1250, 9007199254740993.01"),
    ("numeric", "'NaN', '-Infinity', 1e-70"),
    ("numeric(70, 5)", "-1e60, 0, NULL"),
    ("numeric(6, 1)", "'NaN', -0.1, 99999.9"),
    ("float8", "'-0', 'NaN', 0.1"),
    ("real", "'Infinity', 1e-30, NULL"),
    ("date", "'infinity', '0044-03-15 BC', '9999-06-01'"),
    ("timestamptz", "'-infinity', '294276-01-01', '2024-03-31 01:30+02'"),
    ("time", "'24:00', '00:00:00.000001', NULL"),
    ("interval", "'1 mon -2 days 3 s', '2000000000 hours', NULL"),
    ("char(6)", "'ab', '', 'é'"),
    ("bpchar", "'ab  ', ' ', NULL"),
    ("bytea", r"'\x00ff5c0a', '', NULL"),
    ("uuid", "gen_random_uuid(), NULL, NULL"),
    ("json", r#"'{"a":  1, "a": 2}', 'null', NULL"#),
];

const SPECIAL: [(&str, &str); 17] = [
    ("jsonb", "'[9007199254740993]', 'null', NULL"),
    ("text[]", "'{\"null\",\"\",NULL}', '{}', NULL"),
    ("int[]", "'[0:1]={1,2}', '{{1},{2}}', '{3}'"),
    ("money", "2500.75, -0.01, NULL"),
    ("bit(4)", "B'0110', B'0000', NULL"),
    ("timetz", "'12:00+05:30', NULL, NULL"),
    ("inet", "'10.0.0.1', '10.0.0.0/8', NULL"),
    ("tstzrange", "'[2024-01-01,)', 'empty', NULL"),
    ("tsvector", "'a:1 b:2', '', NULL"),
    ("point", "'(1.5,2)', NULL, NULL"),
    ("aclitem", "'postgres=r/postgres', NULL, NULL"),
    ("regclass", "'pg_class', NULL, NULL"),
    ("mood", "'ok', 'sad', NULL"),
    ("mood[]", "'{ok,NULL}', '{}', NULL"),
    ("positive", "1.5, NULL, 2"),
    ("positive[]", "'{1.5}', NULL, '{}'"),
    ("visit", "'(2024-01-01 10:00+00,-1 day 2 hours)', '(,)', NULL"),
];

fn table(name: &str, columns: &[(&str, &str)]) -> String {
    let definitions: String = columns.iter().enumerate().map(|(index, (ty, _))| format!(", c{index} {ty}")).collect();
    let row = |row: usize| {
        let values = columns.iter().map(|(_, values)| split_values(values)[row]);
        format!("({row}, {})", values.collect::<Vec<_>>().join(", "))
    };
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY{definitions}); INSERT INTO {name} VALUES {}, {}, {};",
        row(0),
        row(1),
        row(2)
    )
}

fn split_values(values: &str) -> Vec<&str> {
    let mut quoted = false;
    values
        .split(|c| {
            quoted ^= c == '\'';
            c == ',' && !quoted
        })
        .collect()
}

const COLUMN_TYPES: &str = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute \
    WHERE attrelid IN ('plain'::regclass, 'special'::regclass) AND attnum > 0";

fn every_type(in_store: &str) -> Pair<'static> {
    let pair = Pair::new(&format!("{TYPES}; {} {}", table("plain", &PLAIN), table("special", &SPECIAL)), in_store);
    pair.source
        .sql("ALTER ROLE $role SET TimeZone = 'Asia/Kolkata'; ALTER ROLE $role SET IntervalStyle = sql_standard");
    pair
}

#[test]
fn every_type_arrives_as_itself_by_either_path_and_in_a_merge() {
    let pair = every_type(TYPES);
    pair.source.set_up_page_read();
    pair.source.vacuum("plain");
    assert_eq!(pair.copy(&["plain", "--read", "pages"]).succeeds().table()["pages_decoded"], 1);
    pair.assert_same("TABLE plain");
    for mode in ["full", "incremental"] {
        pair.source.sql("UPDATE plain SET id = id + 10 WHERE id % 10 = 1; UPDATE special SET c0 = c0");
        pair.copy(&["--mode", mode, "--read", "copy"]).succeeds();
        ["TABLE plain", "TABLE special", COLUMN_TYPES].iter().for_each(|sql| pair.assert_same(sql));
        pair.verify(&[]).succeeds();
    }
}

#[test]
fn a_type_that_the_target_lacks_arrives_as_its_labels_base_or_text() {
    let pair = every_type("");
    pair.copy(&[]).ends(0, &["column \"c12\" arrives as text, where the source has public.mood"]);
    pair.assert_same("SELECT c12, c13, c14, c15 FROM special");
    let types = "SELECT pg_typeof(c12), pg_typeof(c13), pg_typeof(c14), pg_typeof(c15), c16 FROM special WHERE id = 1";
    assert_eq!(pair.store.rows(types), ["text|text[]|numeric|numeric[]|(,)"]);
    pair.verify(&[]).succeeds();
}

#[test]
fn an_existing_table_is_matched_by_name_and_checked_by_value() {
    let pair = Pair::new(
        "CREATE TABLE t (id int PRIMARY KEY, big bigint, exact numeric, label text, code char(4), day timestamp, ratio float8);
         INSERT INTO t VALUES (1, 5, 1.50, 'abc', 'x', '2024-01-01', 0.1)",
        "CREATE TYPE label AS ENUM ('abc');
         CREATE TABLE t (ratio numeric, day date, code varchar(2), label label, exact numeric(5, 1), big smallint, id bigint,
                         twice int GENERATED ALWAYS AS (2 * big) STORED, seen bool NOT NULL DEFAULT true)",
    );
    pair.copy(&[]).succeeds();
    let loaded = ["0.1|2024-01-01|x|abc|1.5|5|1|10|t"];
    assert_eq!(pair.store.rows("TABLE t"), loaded);
    pair.verify(&[]).succeeds();
    for (column, value) in
        [("big", "40000"), ("exact", "1.55"), ("label", "other"), ("code", "xyz"), ("day", "2024-01-01 01:00:00")]
    {
        pair.source.sql(&format!("INSERT INTO t (id, {column}) VALUES (2, '{value}')"));
        for mode in ["full", "incremental"] {
            pair.copy(&["--mode", mode])
                .ends(1, &[&format!("row id=2: column \"{column}\" holds {value}, which"), "is unchanged"]);
        }
        pair.source.sql("DELETE FROM t WHERE id = 2");
    }
    assert_eq!(pair.store.rows("TABLE t"), loaded);
}

#[test]
fn a_table_that_cannot_take_the_rows_is_refused_before_any_write() {
    let pair = Pair::new("CREATE TABLE t AS SELECT 1 AS id, 2 AS n", "");
    for (table, refusal) in [
        ("TABLE t (id int, n timestamp)", "has column \"n\" as timestamp without time zone, which can't take integer"),
        ("TABLE t (id int)", "has no column \"n\""),
        ("TABLE t (id int, n int, more int NOT NULL)", "needs column \"more\""),
        ("VIEW t AS SELECT 1 AS id", "is a view"),
    ] {
        pair.store.sql(&format!("DROP TABLE IF EXISTS t; CREATE {table}"));
        pair.copy(&[]).ends(1, &[refusal]);
    }
    pair.copy(&["t=fresh", "--dry-run"]).succeeds();
    assert_eq!(pair.store.rows("SELECT to_regnamespace('_decant'), to_regclass('fresh')"), ["NULL|NULL"]);
}

#[test]
fn identity_and_generated_columns_take_the_sources_values_or_fail() {
    let pair = Pair::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int); INSERT INTO t VALUES (7, 1, 2), (9, 2, 4)",
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED)",
    );
    pair.copy(&[]).succeeds();
    pair.assert_same("TABLE t");
    pair.source.sql("UPDATE t SET twice = 5 WHERE id = 9");
    for mode in ["full", "incremental"] {
        pair.copy(&["--mode", mode]).ends(1, &["column \"twice\" holds 5, where the target computes another value"]);
    }
}

#[test]
fn odd_names_casts_filters_and_encodings_work() {
    let (long, setup) = (
        "x".repeat(61),
        r#"CREATE SCHEMA "S s"; CREATE TABLE "S s"."a""b" ("select" int PRIMARY KEY, "T" text, t text, s int);
        INSERT INTO "S s"."a""b" VALUES (1, 'é', '%TABLE%', 3), (2, '', '', 4)"#,
    );
    let pair = Pair::of(Scene::on(crate::support::Cluster::shared(), "ENCODING LATIN1", setup), "");
    pair.source.sql(&format!("CREATE TABLE {long}1 (n int PRIMARY KEY); CREATE TABLE {long}2 (n int PRIMARY KEY); INSERT INTO {long}2 VALUES (2)"));
    for _ in 0..2 {
        pair.copy(&[]).succeeds();
        pair.assert_same(&format!(r#"SELECT *, (TABLE {long}1), (TABLE {long}2) FROM "S s"."a""b""#));
        pair.source.sql(r#"UPDATE "S s"."a""b" SET s = s + 1 WHERE s % 2 = 1"#);
    }
    pair.copy(&[r#""S s"."a""b"=part"#, "--where", "\"T\" <> ''", "--cast", "s=decimal(5,1)", "--exclude", "t"])
        .succeeds();
    assert_eq!(pair.store.rows("TABLE part"), ["1|é|4.0"]);
    pair.copy(&[&format!("{long}1={long}long")]).ends(2, &["over 63 bytes"]);
}
