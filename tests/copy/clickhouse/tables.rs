use super::{Both, numbers};
use crate::support::{ChDatabase, ClickHouse, PASSWORD, Scene};

#[test]
fn a_chunk_of_hundreds_of_inserts_arrives_whole() {
    let rows = "CREATE VIEW t AS SELECT n, repeat(md5(n::text), 1000) AS v FROM generate_series(1, 8000) n";
    let both = Both::new(rows);
    both.copy(&["t", "--writers", "1", "--memory-limit", "64MiB", "--batch-size", "33"]).succeeds();
    assert_eq!(both.store.rows("SELECT sum(n), sum(length(v)) FROM t"), ["32004000|256000000"]);
}

#[test]
fn views_and_grants_survive_a_reload() {
    let both =
        Both { source: Scene::new(&numbers(10)), store: ChDatabase::new(ClickHouse::shared(), "scene_granted", false) };
    both.copy(&[]).succeeds();
    both.store.rows("CREATE VIEW total AS SELECT sum(id) FROM t");
    both.source.sql("DELETE FROM t WHERE id > 3");
    both.copy(&["--mode", "full"]).succeeds();
    assert_eq!(both.store.rows("SELECT * FROM total"), ["6"]);
    let login = format!("user=dashboard&password={PASSWORD}");
    assert_eq!(both.store.servers.try_rows(0, &login, "SELECT count() FROM scene_granted.t").unwrap(), ["3"]);
}

#[test]
fn order_and_partitioning_stay_until_others_are_given() {
    let both = Both::new(&numbers(100));
    let keys = || {
        both.store.rows(
            "SELECT sorting_key, partition_key FROM system.tables WHERE database = currentDatabase() AND name = 't'",
        )
    };
    for (options, expected) in [
        (&[][..], "id|"),
        (&["--order-by", "v, id", "--partition-by", "id % 2"], "v, id|id % 2"),
        (&["--mode", "full"], "v, id|id % 2"),
        (&["--partition-by", ""], "v, id|"),
    ] {
        both.copy(options).succeeds();
        assert_eq!(keys()[0].replace(['(', ')'], ""), expected);
        both.assert_same("SELECT * FROM t");
    }
    both.copy(&["--engine", "SummingMergeTree"]).ends(1, &["can't keep t exact in the engine SummingMergeTree"]);
    both.copy(&["--engine", "ReplacingMergeTree", "--order-by", "v"]).ends(1, &["would drop rows"]);
    both.copy(&["--index", "(v)"]).ends(2, &["need a DuckDB or PostgreSQL target"]);
    both.source.copy(&["--engine", "Memory"]).ends(2, &["need a ClickHouse target"]);
}

#[test]
fn a_users_table_keeps_its_definition_and_takes_only_values_that_fit() {
    let both = Both::new(
        "CREATE TABLE t (id bigint PRIMARY KEY, word text, at timestamp, price numeric(9,2)); \
         INSERT INTO t VALUES (1, 'a', '2020-01-01 10:00', 1.5), (2, 'b', '2021-06-01', 2)",
    );
    both.store.rows(
        "CREATE TABLE t (note String DEFAULT concat('no', 'ne'), price Decimal(5, 1), at DateTime('Asia/Tokyo'), \
         word LowCardinality(String), id UInt8 CODEC(ZSTD), twice UInt16 MATERIALIZED id * 2, \
         PROJECTION by_word (SELECT * ORDER BY word)) ENGINE = MergeTree ORDER BY word COMMENT 'mine'",
    );
    let definition = both.store.rows("SHOW CREATE t");
    both.copy(&[]).succeeds();
    both.store.rows("ALTER TABLE t UPDATE note = 'seen' WHERE id = 1 SETTINGS mutations_sync = 2");
    both.source.sql("UPDATE t SET word = 'c' WHERE id = 1; INSERT INTO t VALUES (3, 'd', '2022-01-01', 0)");
    both.copy(&["--mode", "incremental"]).succeeds();
    let rows =
        ["seen|1.5|2020-01-01 10:00:00|c|1|2", "none|2|2021-06-01 00:00:00|b|2|4", "none|0|2022-01-01 00:00:00|d|3|6"];
    both.verify(&[]).succeeds();
    both.copy(&["--mode", "full"]).ends(1, &["would blank the target's own column \"note\""]);
    for (values, problem) in [
        ("-1, '', '2020-01-01', 0", "\"id\" holds -1"),
        ("4, NULL, '2020-01-01', 0", "\"word\" holds NULL"),
        ("4, '', '2020-01-01 00:00:00.5', 0", "\"at\" holds 2020-01-01 00:00:00.5"),
        ("4, '', '1960-01-01', 0", "\"at\" holds 1960"),
        ("4, '', '2020-01-01', 0.25", "\"price\" holds 0.25"),
    ] {
        both.source.sql(&format!("DELETE FROM t WHERE id NOT IN (1, 2, 3); INSERT INTO t VALUES ({values})"));
        both.copy(&["--mode", "incremental"]).ends(1, &[problem]);
    }
    assert_eq!(both.store.rows("SELECT *, twice FROM t ORDER BY id"), rows);
    assert_eq!(both.store.rows("SHOW CREATE t"), definition);
}

#[test]
fn rows_and_columns_that_are_not_decants_are_refused() {
    let both = Both::new(&numbers(3));
    both.store.rows("CREATE TABLE t (id Int32, v DateTime) ENGINE = MergeTree ORDER BY id");
    both.copy(&[]).ends(1, &["has column \"v\" as DateTime, which can't take integer"]);
    both.store.rows("CREATE OR REPLACE TABLE t (id Int32, v Int32 TTL toDate(id) + 1) ENGINE = MergeTree ORDER BY id");
    both.copy(&[]).ends(1, &["has a TTL"]);
    both.store
        .rows("CREATE OR REPLACE TABLE t (v Nullable(Int32), id Int32) ENGINE = MergeTree ORDER BY id AS SELECT 1, 1");
    both.copy(&[]).ends(1, &["1 row(s) that decant did not load"]);
    both.copy(&["--truncate"]).succeeds();
    both.assert_same("SELECT id, v FROM t");
    both.source.sql("TRUNCATE t");
    both.copy(&[]).ends(1, &["--allow-empty"]);
    both.copy(&["--allow-empty"]).succeeds();
    assert_eq!(both.store.rows("SELECT count() FROM t"), ["0"]);
}

#[test]
fn a_dry_run_writes_nothing_and_a_schema_becomes_a_database() {
    let both = Both::new("CREATE SCHEMA $role_dw; CREATE TABLE $role_dw.t AS SELECT 1 AS id");
    let database = format!("{}_dw", both.source.name);
    assert!(both.copy(&["--dry-run"]).succeeds().table()["sql"].to_string().contains("EXCHANGE TABLES"));
    assert_eq!(both.store.rows(&format!("EXISTS DATABASE {database}")), ["0"]);
    both.copy(&[]).succeeds();
    both.assert_same(&format!("SELECT * FROM {database}.t"));
}

#[test]
fn a_plan_copies_runs_sql_and_keeps_its_parameters_text() {
    let both = Both::new(&numbers(10));
    let toml = format!(
        r#"connections = {{ source = '{}', target = '{}' }}
        parameters.WORD = {{ sql = '''SELECT 'a\\' || char(39) || ';' ''' }}
        heuristics.any = {{ measure = "count", threshold = 1 }}
        tasks.t.copy = "t"
        [tasks.total]
        sql = """CREATE TABLE IF NOT EXISTS total (rows UInt64, word String) ENGINE = Memory; -- one; two
                 INSERT INTO total SELECT count(), @DAC_WORD FROM t;"""
        reads = ["{}.t"]
        writes = ["total"]
        heuristics.task = "any""#,
        both.source.url(),
        both.store.url(),
        both.store.name
    );
    std::fs::write(both.source.path("decant.toml"), toml).unwrap();
    assert!(!both.source.decant(&["check"]).run().succeeds().stdout.contains(PASSWORD));
    for change in ["", "", "DELETE FROM t WHERE id = 1"] {
        both.source.sql(change);
        both.source.decant(&["run"]).run().succeeds();
    }
    let totals = both.store.rows("SELECT DISTINCT * FROM total ORDER BY rows");
    assert_eq!(totals, [r"9|a\';", r"10|a\';"]);
    both.source.decant(&["reset", "--confirm", "reset"]).run().succeeds();
    assert_eq!(both.copy(&[]).succeeds().table()["mode"], "full");
}
