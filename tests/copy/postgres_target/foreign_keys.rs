//! Tables that foreign keys join, and constraints that are put off.

use crate::support::{Pair, Scene};

const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY, name text);
    CREATE TABLE child (id int PRIMARY KEY, parent int, amount int);";
const ROWS: &str = "INSERT INTO parent SELECT n, 'p' || n FROM generate_series(1, 10) n;
    INSERT INTO child SELECT n, 1 + n % 10, 1 FROM generate_series(1, 100) n";
const CONSTRAINTS: &str = "SELECT conname, convalidated FROM pg_constraint WHERE conrelid = 'child'::regclass AND contype IN ('c', 'f') ORDER BY 1";

fn joined(action: &str) -> Pair<'static> {
    Pair::new(
        &format!("{TABLES} {ROWS}"),
        &format!("{TABLES} ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent {action}"),
    )
}

#[track_caller]
fn copy_both(pair: &Pair, mode: &str) {
    pair.copy(&["child", "parent", "--mode", mode]).succeeds();
    ["TABLE parent", "TABLE child"].iter().for_each(|sql| pair.assert_same(sql));
    assert_eq!(pair.store.rows(CONSTRAINTS), ["child_parent_fkey|t"]);
}

#[test]
fn joined_tables_load_in_an_order_that_works() {
    for action in ["", "ON DELETE CASCADE", "ON DELETE SET NULL", "ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED"] {
        let pair = joined(action);
        for (old, mode) in (1..).zip(["auto", "incremental", "full", "incremental"]) {
            // The children move to a new parent, and the old one goes.
            pair.source.sql(&format!(
                "INSERT INTO parent VALUES (100 + {old}); UPDATE child SET parent = 100 + {old} WHERE parent = {old}; DELETE FROM parent WHERE id = {old}"
            ));
            copy_both(&pair, mode);
        }
    }
}

#[test]
fn a_row_that_still_exists_never_cascades() {
    let pair = joined("ON DELETE CASCADE");
    copy_both(&pair, "auto");
    for (change, mode) in
        [("", "full"), ("", "incremental"), ("ALTER TABLE parent DROP CONSTRAINT parent_pkey", "full")]
    {
        pair.source.sql(&format!("UPDATE parent SET name = name || '!'; {change}"));
        pair.copy(&["parent", "--mode", mode]).succeeds();
        ["TABLE parent", "TABLE child"].iter().for_each(|sql| pair.assert_same(sql));
    }
    pair.store.sql("UPDATE parent SET name = 'wrong' WHERE id = 3");
    pair.verify(&["parent", "--repair"]).succeeds();
    pair.assert_same("TABLE child");

    pair.source.sql("DELETE FROM parent WHERE id = 1");
    pair.copy(&[]).ends(1, &["1 row(s) that the source no longer has are still referred to by public.child"]);
    assert_eq!(pair.store.rows("SELECT count(*) FROM parent"), ["10"]);
}

#[test]
fn a_delete_that_another_table_forbids_says_what_to_do() {
    let pair = joined("");
    copy_both(&pair, "auto");
    pair.source.sql("DELETE FROM child WHERE parent = 1; DELETE FROM parent WHERE id = 1");
    pair.copy(&["parent"])
        .ends(1, &["child_parent_fkey", "(id)=(1)", "copy the table that refers to it in the same command"]);
    copy_both(&pair, "auto");
}

#[test]
fn cycles_and_tables_that_refer_to_themselves_load() {
    let tables = "CREATE TABLE team (id int PRIMARY KEY, lead int); CREATE TABLE person (id int PRIMARY KEY, team int, boss int);";
    let pair = Pair::new(
        &format!("{tables} INSERT INTO team VALUES (1, 3); INSERT INTO person VALUES (1, 1, 2), (2, 1, 3), (3, 1, NULL)"),
        &format!(
            "{tables} ALTER TABLE team ADD FOREIGN KEY (lead) REFERENCES person;
             ALTER TABLE person ADD FOREIGN KEY (team) REFERENCES team, ADD FOREIGN KEY (boss) REFERENCES person ON DELETE CASCADE"
        ),
    );
    for mode in ["full", "incremental", "full"] {
        pair.copy(&["--mode", mode]).succeeds();
        ["TABLE team", "TABLE person"].iter().for_each(|sql| pair.assert_same(sql));
        pair.source.sql("UPDATE team SET id = id + 1, lead = lead + 3; UPDATE person SET id = id + 3, team = team + 1, boss = boss + 3");
    }
    assert_eq!(pair.store.rows("SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated"), ["3"]);

    // The rows that wait for their bosses aren't taken for bad ones.
    pair.source.sql("INSERT INTO person SELECT 0, id, 999 FROM team");
    let report = pair.copy(&["person", "team", "--max-rejects", "5"]).succeeds();
    assert_eq!(report.table()["rows_rejected"], 1);
    pair.assert_same("SELECT * FROM person WHERE id > 0");
}

#[test]
fn constraints_come_back_validated_or_on_request_not_valid() {
    // The trigger makes it a refill.
    for addition in [
        "",
        "CREATE TRIGGER same BEFORE UPDATE ON child FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ] {
        let pair = joined("");
        pair.store.sql(&format!("ALTER TABLE child ADD CHECK (amount > 0); {addition}"));
        pair.source.sql("INSERT INTO child SELECT n, 1, 1 FROM generate_series(101, 60000) n");
        pair.copy(&["parent"]).succeeds();
        let report = pair.copy(&["child"]).succeeds();
        assert_eq!(
            report.stderr.contains("dropped for the load and put back: \"child_parent_fkey\""),
            !addition.is_empty()
        );
        let validated = ["child_amount_check|t", "child_parent_fkey|t"];
        assert_eq!(pair.store.rows(CONSTRAINTS), validated);

        pair.source.sql("UPDATE child SET parent = 77 WHERE id = 5; UPDATE child SET amount = 0 WHERE id = 6");
        pair.copy(&["child", "--mode", "full"]).ends(1, &["row id=5:", "child_parent_fkey", "(parent)=(77)"]);
        assert_eq!(pair.store.rows(CONSTRAINTS), validated);
        for mode in ["full", "incremental"] {
            pair.copy(&["child", "--mode", mode, "--constraints", "not-valid"]).succeeds();
            pair.assert_same("TABLE child");
            assert_eq!(pair.store.rows(CONSTRAINTS), ["child_amount_check|f", "child_parent_fkey|f"]);
            pair.source.sql("UPDATE child SET parent = 78 WHERE id = 7");
        }
    }
}

#[test]
fn a_kill_at_any_step_loses_no_index_or_constraint() {
    let pair = Pair::of(
        Scene::alone(&format!("{TABLES} {ROWS}")),
        &format!(
            "{TABLES} ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent, ADD CHECK (amount > 0);
         CREATE INDEX by_amount ON child (amount) WHERE amount > 1; CREATE UNIQUE INDEX both_ids ON child (parent, id)"
        ),
    );
    pair.copy(&[]).succeeds();
    let indexes = pair.indexes("child");
    for mode in ["incremental", "full"] {
        let options = [
            "child",
            "--mode",
            mode,
            "--index",
            "rebuild by_amount",
            "--index",
            "rebuild both_ids",
            "--constraints",
            "not-valid",
        ];
        let mut went_missing = false;
        for step in 0.. {
            pair.source.sql("UPDATE child SET amount = amount + 1 WHERE id < 5");
            let killed = pair.command("copy", &options).with_disk_fault("KILL_AT_STEP", step).run();
            went_missing |= pair.indexes("child") != indexes;
            pair.copy(&["child"]).succeeds();
            pair.assert_same("TABLE child");
            assert_eq!(
                (pair.indexes("child"), pair.store.rows(CONSTRAINTS).len()),
                (indexes.clone(), 2),
                "step {step}"
            );
            if killed.code.is_some() {
                break;
            }
        }
        assert_eq!(went_missing, mode == "incremental");
    }
}

#[test]
fn a_reload_matches_rows_by_their_own_key_whatever_is_referred_to() {
    let parent = "CREATE TABLE p (id int PRIMARY KEY, code text UNIQUE);";
    let pair = Pair::new(
        &format!("{parent} INSERT INTO p VALUES (1, 'a')"),
        &format!("{parent} CREATE TABLE c (code text REFERENCES p (code) ON UPDATE CASCADE ON DELETE CASCADE)"),
    );
    pair.copy(&[]).succeeds();
    pair.store.sql("INSERT INTO c VALUES ('a')");
    pair.source.sql("UPDATE p SET code = 'b'");
    pair.copy(&["--mode", "full", "--max-rejects", "1"]).succeeds();
    assert_eq!(pair.store.rows("TABLE c"), ["b"]);
}

#[test]
fn a_parent_waits_for_a_child_that_fails() {
    let pair = joined("ON DELETE CASCADE");
    copy_both(&pair, "auto");
    pair.source.sql("UPDATE child SET parent = 2; DELETE FROM parent WHERE id = 1; ALTER TABLE child ADD more int");
    pair.copy(&[]).ends(1, &["public.parent: not published, as it goes together with public.child"]);
    assert_eq!(pair.store.rows("SELECT count(*) FROM child"), ["100"]);
}

#[test]
fn no_cascade_reaches_a_row_that_is_to_stay() {
    let pair = Pair::new(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, b int); INSERT INTO a VALUES (1), (2);
         CREATE TABLE staff (id int PRIMARY KEY, boss int, v int); INSERT INTO staff VALUES (1, NULL, 1), (2, NULL, 1), (3, 1, 1)",
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a ON DELETE CASCADE);
         CREATE TABLE c (id int PRIMARY KEY, b int REFERENCES b ON DELETE SET NULL);
         CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff ON DELETE CASCADE, v smallint)",
    );
    pair.copy(&[]).succeeds();
    pair.store.sql("INSERT INTO b VALUES (1)");
    pair.source.sql("INSERT INTO c VALUES (1, 1); DELETE FROM a WHERE id = 1; UPDATE staff SET boss = 2, v = 70000 WHERE id = 3; DELETE FROM staff WHERE id = 1");
    for tables in [&["a", "c"][..], &["staff"]] {
        pair.copy(&[tables, &["--max-rejects", "5"]].concat()).ends(1, &["would cascade to rows that are to stay"]);
    }
    assert_eq!(pair.store.rows("SELECT count(*), (SELECT count(*) FROM b) FROM staff"), ["3|1"]);
}

#[test]
fn a_parent_can_get_a_new_key_and_keep_its_unique_value() {
    let pair = joined("");
    pair.store.sql("ALTER TABLE parent ADD UNIQUE (name)");
    for (old, mode) in [(0, "auto"), (1, "incremental"), (2, "full")] {
        pair.source.sql(&format!("UPDATE parent SET id = 50 + id WHERE id = {old}; UPDATE child SET parent = 50 + parent WHERE parent = {old}"));
        copy_both(&pair, mode);
    }
    assert_eq!(pair.store.rows("SELECT contype FROM pg_constraint WHERE conname = 'parent_name_key'"), ["u"]);
}

#[test]
fn rows_that_refer_far_ahead_are_not_taken_for_bad_ones() {
    let pair = Pair::new(
        "CREATE TABLE t AS SELECT n AS id, CASE WHEN n <= 20000 THEN n + 20000 END AS boss, 70000 / n / n / n / n AS v FROM generate_series(1, 40000::bigint) n",
        "CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t, v smallint)",
    );
    assert_eq!(pair.copy(&["--key", "id", "--max-rejects", "5"]).succeeds().table()["rows_rejected"], 1);
    pair.assert_same("SELECT count(*) FROM t WHERE id > 1");
}
