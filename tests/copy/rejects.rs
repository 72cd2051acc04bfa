//! Rows that a table refuses, on each target that can refuse one.

use serde_json::Value;

use crate::support::{Outcome, Pair, Scene, assert_same_rows};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY, amount int, code text, kind int);
    INSERT INTO t SELECT n, n % 100, 'c' || n, 1 FROM generate_series(1, 40000) n";
const TARGET: &str = "CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (1);
    CREATE TABLE t (id int PRIMARY KEY, amount smallint CHECK (amount >= 0), code text NOT NULL UNIQUE, kind int REFERENCES kinds (kind))";
/// Each spoils the row with its id, which is then refused with words that name the column.
const FAULTS: [(u32, &str, &str); 5] = [
    (7, "amount = 70000", "column \"amount\" holds 70000"),
    (900, "amount = -1", "column \"amount\""),
    (20000, "code = NULL", "\"code\""),
    (20001, "code = 'c1'", "code"),
    (40000, "kind = 2", "kind"),
];

/// A source, and either kind of target.
struct Trial {
    pair: Pair<'static>,
    duckdb: bool,
}

impl Trial {
    fn new(duckdb: bool, source: &str, target: &str) -> Trial {
        let pair = Pair::of(Scene::alone(source), target);
        pair.source.target_sql(target);
        Trial { pair, duckdb }
    }

    fn copy(&self, options: &[&str]) -> Outcome {
        if self.duckdb { self.pair.source.copy(options) } else { self.pair.copy(options) }
    }

    fn rows(&self, sql: &str) -> Vec<String> {
        if self.duckdb { self.pair.source.target_rows(sql) } else { self.pair.store.rows(sql) }
    }

    /// Copies with room for bad rows, and returns the lines of the reject file.
    #[track_caller]
    fn rejects(&self, options: &[&str]) -> Vec<Value> {
        let table = self.copy(&[options, &["--max-rejects", "5"]].concat()).succeeds().table();
        let [read, written, rejected] =
            ["rows_read", "rows_written", "rows_rejected"].map(|count| table[count].as_u64().unwrap());
        let text = table["reject_file"]
            .as_str()
            .map_or(String::new(), |file| std::fs::read_to_string(self.pair.source.path(file)).unwrap());
        assert_eq!((read, text.lines().count() as u64), (written + rejected, rejected));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn keys(rejects: &[Value]) -> Vec<&str> {
    let mut keys: Vec<_> = rejects.iter().map(|reject| reject["key"].as_str().unwrap()).collect();
    keys.sort_by_key(|key| (key.len(), *key));
    keys
}

#[test]
fn by_default_a_bad_row_fails_its_table_and_is_named() {
    for duckdb in [false, true] {
        let trial = Trial::new(duckdb, SOURCE, TARGET);
        trial.copy(&[]).succeeds();
        let loaded = trial.rows("SELECT * FROM t");
        for (id, fault, words) in FAULTS {
            trial.pair.source.sql(&format!("UPDATE t SET {fault} WHERE id = {id}"));
            for mode in ["incremental", "full"] {
                trial
                    .copy(&["--mode", mode])
                    .ends(1, &[&format!("refused the row id={id}: "), words, "--max-rejects", "is unchanged"]);
            }
            trial
                .pair
                .source
                .sql(&format!("UPDATE t SET amount = id % 100, code = 'c' || id, kind = 1 WHERE id = {id}"));
        }
        assert_same_rows(loaded, trial.rows("SELECT * FROM t"));
    }
}

#[test]
fn bad_rows_are_set_aside_and_tried_again() {
    for duckdb in [false, true] {
        let trial = Trial::new(duckdb, SOURCE, TARGET);
        let source = &trial.pair.source;
        FAULTS.iter().for_each(|(id, fault, _)| source.sql(&format!("UPDATE t SET {fault} WHERE id = {id}")));
        trial.copy(&["--max-rejects", "4"]).ends(1, &["more than 4 row(s)", "is unchanged"]);
        let (rejects, all) = (trial.rejects(&[]), ["id=7", "id=900", "id=20000", "id=20001", "id=40000"]);
        assert_eq!(keys(&rejects), all);
        assert_eq!(rejects[0]["row"], serde_json::json!({"id": "7", "amount": "70000", "code": "c7", "kind": "1"}));
        assert_same_rows(
            source.rows("SELECT * FROM t WHERE id NOT IN (7, 900, 20000, 20001, 40000)"),
            trial.rows("SELECT * FROM t"),
        );

        // No row of the source changes, and yet the one that the target now takes arrives.
        let mend = "INSERT INTO kinds VALUES (2)";
        if duckdb {
            source.target_sql(mend)
        } else {
            trial.pair.store.sql(mend)
        }
        assert_eq!(keys(&trial.rejects(&[])), all[..4]);
        trial.copy(&[]).ends(1, &["refused the row id=7"]);

        // A row whose update is refused keeps its old values.
        source.sql("DELETE FROM t WHERE id IN (7, 8); UPDATE t SET amount = -5 WHERE id = 9");
        assert_eq!(keys(&trial.rejects(&[])), ["id=9", "id=900", "id=20000", "id=20001"]);
        assert_eq!(trial.rows("SELECT id, amount FROM t WHERE id BETWEEN 7 AND 9"), ["9|9"]);

        source.sql("UPDATE t SET amount = 1, code = 'c' || id WHERE id IN (9, 900, 20000, 20001)");
        assert_eq!(trial.copy(&[]).merged(), "incremental: read 4, +3 ~1 -0");
        assert_same_rows(source.rows("TABLE t"), trial.rows("SELECT * FROM t"));
        assert_eq!(std::fs::read_dir(source.path(".decant/rejects")).unwrap().count(), 0);
    }
}

#[test]
fn a_declared_unique_index_refuses_the_later_of_two_rows() {
    let own = "CREATE TABLE t (n int NOT NULL, code text)";
    for (duckdb, target) in [(false, ""), (false, own), (true, ""), (true, own)] {
        let trial = Trial::new(
            duckdb,
            "CREATE TABLE t (n int, code text); INSERT INTO t VALUES (2, 'a'), (1, 'a'), (3, NULL), (4, NULL)",
            target,
        );
        trial.copy(&["--index", "unique (code)"]).ends(1, &["refused the row n=2, code=a"]);
        for _ in 0..2 {
            assert_eq!(keys(&trial.rejects(&["--index", "unique (code)"])), ["n=2, code=a"]);
            assert_eq!(trial.rows("SELECT n FROM t ORDER BY 1"), ["1", "3", "4"]);
        }
    }
}

#[test]
fn a_row_that_a_trigger_refuses_is_rejected_and_an_append_tries_it_again() {
    let trial = Trial::new(false, "CREATE TABLE t AS SELECT n FROM generate_series(1, 9) n", "CREATE TABLE t (n int)");
    trial.pair.store.sql(
        "CREATE FUNCTION unlucky() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not %', NEW.n; END $$;
         CREATE TRIGGER unlucky BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 4) EXECUTE FUNCTION unlucky()",
    );
    let options = ["--mode", "append", "--watermark", "n"];
    assert_eq!(trial.rejects(&options)[0]["reason"], "not 4");
    trial.pair.store.sql("DROP TRIGGER unlucky ON t");
    assert!(trial.rejects(&options).is_empty());
    trial.pair.assert_same("TABLE t");
}

#[test]
fn a_key_that_does_not_convert_and_an_update_that_a_trigger_skips_are_rejected() {
    let trial = Trial::new(
        false,
        "CREATE TABLE t (id text PRIMARY KEY, v int); INSERT INTO t VALUES ('1', 1), ('2', 2)",
        "CREATE TABLE t (id int PRIMARY KEY, v int)",
    );
    trial.copy(&[]).succeeds();
    trial.pair.store.sql(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER skip BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION skip()",
    );
    trial.pair.source.sql("UPDATE t SET v = 9; INSERT INTO t VALUES ('x', 0)");
    for _ in 0..2 {
        assert_eq!(keys(&trial.rejects(&[])), ["id=1", "id=x"]);
        assert_eq!(trial.rows("SELECT * FROM t ORDER BY 1"), ["1|1", "2|9"]);
    }
}
