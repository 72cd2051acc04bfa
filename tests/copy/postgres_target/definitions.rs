//! A reload keeps all that hangs on a table.

use std::process::Command;

use crate::support::{Pair, Scene};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, note text);
    INSERT INTO t SELECT n, n % 10, 'note ' || n FROM generate_series(1, 1000) n";

/// The store's schema, as pg_dump writes it.
fn schema(store: &Scene) -> String {
    let dump = Command::new(store.cluster.bin.join("pg_dump"))
        .args(["--schema-only", "--schema=public", &store.cluster.url(&store.name)])
        .output()
        .unwrap();
    assert!(dump.status.success());
    String::from_utf8(dump.stdout)
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with('\\'))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Reloads `t`, asserts that nothing but its rows changed, and returns whether it was swapped.
#[track_caller]
fn reload(pair: &Pair, how: &str) -> bool {
    let (before, oid) = (schema(&pair.store), pair.oid("t"));
    pair.source.sql("UPDATE t SET v = (v + 1) % 10");
    pair.copy(&["t", "--mode", "full"]).ends(0, &[how]);
    pair.assert_same("SELECT id, v, note FROM t");
    assert_eq!(schema(&pair.store), before);
    pair.oid("t") != oid
}

#[test]
fn a_new_table_gets_the_sources_types_not_null_and_primary_key() {
    let pair = Pair::new(
        &format!("{SOURCE}; CREATE INDEX ON t (v)"),
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC",
    );
    assert_eq!(pair.copy(&["--unlogged"]).succeeds().steps(), ["load", "publish", "etl_indexes", "analyze"]);
    pair.assert_same(
        "SELECT column_name, data_type, is_nullable FROM information_schema.columns WHERE table_name = 't'",
    );
    pair.assert_same("SELECT conname, contype FROM pg_constraint WHERE conrelid = 't'::regclass");
    assert_eq!(pair.indexes("t"), ["UNIQUE t_pkey (id)"]);
    let storage = "SELECT relpersistence, reltuples, reloptions, has_table_privilege('public', oid, 'SELECT') FROM pg_class WHERE relname = 't'";
    assert_eq!(pair.store.rows(storage), ["u|1000|NULL|t"]);
    pair.store.sql("REVOKE ALL ON t FROM PUBLIC");
    assert!(reload(&pair, "by swapping"));
}

#[test]
fn a_swap_carries_over_views_grants_comments_sequences_and_constraints() {
    let pair = Pair::new(
        SOURCE,
        "RESET ROLE; CREATE ROLE $role_owner; GRANT $role_owner TO $role; GRANT ALL ON SCHEMA public TO $role_owner; SET ROLE $role",
    );
    pair.store.sql(
        r#"CREATE TABLE kinds (v int PRIMARY KEY); INSERT INTO kinds SELECT generate_series(0, 9);
        CREATE TABLE t (id int PRIMARY KEY, n serial, note text COLLATE "POSIX" NOT NULL DEFAULT 'x' UNIQUE DEFERRABLE,
            v int CONSTRAINT known REFERENCES kinds ON DELETE CASCADE CONSTRAINT small CHECK (v < 10)) WITH (fillfactor = 70, toast.autovacuum_enabled = off);
        CREATE INDEX lowered ON t (lower(note) DESC) INCLUDE (v) WITH (fillfactor = 50) WHERE v > 1;
        ALTER TABLE t CLUSTER ON t_pkey, ALTER note SET STORAGE EXTERNAL, ALTER v SET STATISTICS 7, ALTER v SET (n_distinct = 10);
        CREATE VIEW by_id WITH (security_barrier) AS SELECT id, note FROM t GROUP BY id; CREATE VIEW outer_view AS TABLE by_id;
        CREATE VIEW checked AS SELECT id, v FROM t JOIN kinds USING (v);
        GRANT SELECT ON t, by_id TO PUBLIC; GRANT UPDATE (note) ON t TO postgres WITH GRANT OPTION;
        COMMENT ON TABLE t IS 'it''s \ ours'; COMMENT ON COLUMN t.v IS 'kind'; COMMENT ON INDEX lowered IS 'index';
        COMMENT ON CONSTRAINT small ON t IS 'check'; COMMENT ON CONSTRAINT t_pkey ON t IS 'key'; ALTER TABLE t OWNER TO $role_owner"#,
    );
    assert!(reload(&pair, "by swapping") && reload(&pair, "by swapping"));
    assert_eq!(pair.store.rows("SELECT count(*), (SELECT count(DISTINCT n) FROM t) FROM outer_view"), ["1000|1000"]);
}

#[test]
fn what_a_swap_would_lose_makes_it_a_refill() {
    let pair =
        Pair::new(SOURCE, "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$");
    for (addition, why) in [
        ("CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t", "materialized view public.m depends on it"),
        ("CREATE TRIGGER pass BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pass()", "trigger pass"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON t USING (id % 2 = 1)", "row security"),
        ("CREATE FUNCTION first_row() RETURNS t LANGUAGE sql AS 'TABLE t'", "function public.first_row()"),
        ("CREATE STATISTICS both_ways ON id, v FROM t", "statistics object"),
        ("CREATE PUBLICATION feed FOR TABLE t", "replicated"),
        ("ALTER TABLE t ADD EXCLUDE (note WITH =)", "constraint t_note_excl"),
        ("CREATE TABLE child () INHERITS (t)", "children"),
    ] {
        pair.store.sql("DROP TABLE IF EXISTS t CASCADE");
        pair.copy(&["t"]).succeeds();
        pair.store.sql(addition);
        assert!(!reload(&pair, why), "{addition}");
    }
}

#[test]
fn a_partitioned_table_keeps_its_partitions() {
    let pair = Pair::new(
        SOURCE,
        "CREATE TABLE t (id int PRIMARY KEY, v int, note text) PARTITION BY RANGE (id); CREATE INDEX ON t (v);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (400); CREATE TABLE high PARTITION OF t FOR VALUES FROM (400) TO (2000)",
    );
    assert!(!reload(&pair, "by refilling") && !reload(&pair, "by refilling"));
    pair.source.sql("UPDATE t SET id = 1500 WHERE id = 1");
    pair.copy(&["--mode", "incremental"]).succeeds();
    assert_eq!(pair.store.rows("SELECT count(*) FROM low"), ["398"]);
    pair.source.sql("UPDATE t SET id = 5000 WHERE id = 2");
    pair.copy(&[]).ends(1, &["row id=5000: no partition"]);
}

#[test]
fn a_role_that_does_not_own_the_table_refills_it() {
    let pair =
        Pair::new(SOURCE, "RESET ROLE; CREATE TABLE t (id int PRIMARY KEY, v int, note text); GRANT ALL ON t TO $role");
    assert!(!reload(&pair, "this role does not own it"));
}

#[test]
fn a_table_that_decant_created_follows_the_source() {
    let pair = Pair::new(SOURCE, "");
    let columns = "SELECT column_name, data_type, is_nullable FROM information_schema.columns WHERE table_name = 't'";
    pair.copy(&[]).succeeds();
    pair.store.sql("CREATE VIEW notes AS SELECT id, note FROM t");
    for change in [
        "ADD day date DEFAULT '2024-01-01'",
        "ALTER v TYPE bigint",
        "ALTER v DROP NOT NULL",
        "DROP day",
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (note)",
    ] {
        pair.source.sql(&format!("ALTER TABLE t {change}"));
        pair.copy(&[]).succeeds();
        ["TABLE t", columns].iter().for_each(|sql| pair.assert_same(sql));
    }
    assert_eq!(pair.indexes("t"), ["UNIQUE t_pkey (note)"]);

    pair.source.sql("ALTER TABLE t ALTER v TYPE text COLLATE \"POSIX\"");
    pair.copy(&[]).succeeds();
    pair.source.sql("ALTER TABLE t ALTER v TYPE text");
    pair.copy(&[]).succeeds();
    pair.assert_same("SELECT collation_name FROM information_schema.columns WHERE table_name = 't'");

    // The view holds on to its column, so the table stays and gains the new one.
    pair.source.sql("ALTER TABLE t DROP id, ADD more int DEFAULT 4");
    pair.copy(&[]).ends(0, &["uses column \"id\", which the source lacks"]);
    pair.assert_same("SELECT v, note, more FROM t");
    assert_eq!(pair.store.rows("SELECT count(*), count(id) FROM notes"), ["1000|0"]);
}

#[test]
fn rows_and_values_that_are_not_decants_are_kept() {
    let pair = Pair::new(
        SOURCE,
        "CREATE TABLE t (id int, v int, note text, remark text DEFAULT ''); INSERT INTO t (id) VALUES (0)",
    );
    pair.copy(&[]).ends(1, &["1 row(s) that decant did not load"]);
    pair.copy(&["--truncate"]).succeeds();
    pair.store.sql("UPDATE t SET remark = 'mine' WHERE id = 5");
    assert!(!reload(&pair, "by key, as its own column \"remark\" holds values"));
    assert_eq!(pair.store.rows("SELECT id FROM t WHERE remark = 'mine'"), ["5"]);
    pair.source.sql("ALTER TABLE t DROP CONSTRAINT t_pkey");
    pair.copy(&[]).ends(1, &["would blank the target's own column \"remark\""]);
    pair.store.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t AS TABLE old");
    pair.copy(&[]).ends(1, &["1000 row(s) that decant did not load"]);
}

#[test]
fn edited_blocks_really_run() {
    let pair = Pair::new(SOURCE, "CREATE TABLE log (what text)");
    let block = |name: &str, sql: &str| {
        format!("<SqlQuery name='POSTGRES_{name}'>INSERT INTO log VALUES ('{name}'); {sql}</SqlQuery>")
    };
    let blocks = [
        block("CREATE_INDEX", "CREATE %UNIQUE% INDEX %INDEX% ON %TABLE% %DEFINITION%"),
        block("ANALYZE_TABLE", "ANALYZE %TABLE%"),
        block("TRUNCATE_TABLE", "TRUNCATE %TABLE%"),
    ];
    std::fs::write(pair.source.path("own.xml"), format!("<a>{}</a>", blocks.concat())).unwrap();
    for _ in 0..2 {
        pair.copy(&["--mode", "full", "--sql-templates", "own.xml"]).succeeds();
    }
    assert_eq!(pair.store.rows("TABLE log"), ["CREATE_INDEX", "ANALYZE_TABLE", "TRUNCATE_TABLE", "ANALYZE_TABLE"]);
    pair.assert_same("TABLE t");
}

#[test]
fn staging_is_kept_on_request_until_the_next_load() {
    let pair = Pair::new(SOURCE, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC");
    let kept = "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname LIKE '\\_decant%'";
    pair.copy(&["--keep-staging"]).ends(0, &["staging: kept as _decant._decant_kept_"]);
    let name = pair.store.rows(kept).remove(0);
    assert_eq!(
        pair.store.rows(&format!("SELECT count(*), has_table_privilege('public', '{name}', 'SELECT') FROM {name}")),
        ["1000|f"]
    );
    pair.copy(&[]).succeeds();
    assert_eq!(pair.store.rows(kept), [""; 0]);
}
