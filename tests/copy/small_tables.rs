//! Many small tables, which share commits and passes.

use crate::plans::Plans;
use crate::support::{Pair, Scene, assert_contains};

/// `t0` to `t29`, each with a primary key.
fn keyed_tables() -> String {
    let create = |n| {
        format!(
            "CREATE TABLE t{n} (id int PRIMARY KEY, v text); INSERT INTO t{n} SELECT n, n FROM generate_series(0, {n}) n;"
        )
    };
    (0..30).map(create).collect()
}

#[test]
fn small_tables_share_commits_and_one_that_fails_holds_back_no_other() {
    let tables: String =
        (0..80).map(|n| format!("CREATE TABLE t{n} AS SELECT generate_series(0, {n}) AS id;")).collect();
    let scene = Scene::new(&tables);
    scene.set_up_page_read();
    assert_contains(scene.copy(&[]).succeeds().table()["reasons"].to_string(), "COPY is quicker for small ones");
    scene.target_sql(
        "COMMENT ON TABLE t1 IS 'mine'; CREATE TABLE child (id int); DROP TABLE t2; CREATE VIEW t2 AS FROM child",
    );
    scene.sql(&(0..80).map(|n| format!("INSERT INTO t{n} VALUES (-1);")).collect::<String>());
    scene.copy(&[]).ends(1, &["t2 in the target is a view", "79 tables copied, 1 failed"]);
    [0, 1, 3, 79].iter().for_each(|n| scene.assert_same(&format!("SELECT * FROM t{n}")));
    assert_eq!(scene.target_rows("SELECT comment FROM duckdb_tables() WHERE table_name = 't1'"), ["mine"]);
}

#[test]
fn a_table_that_only_looks_small_is_staged() {
    let scene = Scene::new("CREATE TABLE t AS SELECT n, repeat('x', 100000) AS v FROM generate_series(1, 200) n");
    assert_contains(scene.copy(&[]).succeeds().table()["reasons"].to_string(), "swapping the staged table");
    scene.assert_same("SELECT n, md5(v) FROM t");
}

#[test]
fn new_small_tables_reach_postgresql_whole_and_then_follow_the_source() {
    let pair = Pair::of(Scene::alone(&keyed_tables()), "CREATE TYPE t2 AS ENUM (); CREATE TABLE t3_pkey ()");
    pair.copy(&[]).ends(1, &["type \"t2\" already exists"]);
    pair.store.sql("DROP TYPE t2");
    let finished = "SELECT count(*) FROM pg_index JOIN pg_stats ON tablename = indrelid::regclass::text \
                    WHERE indisprimary AND attname = 'id' AND schemaname = 'public'";
    assert_eq!(pair.store.rows(finished), ["29"]);

    pair.source.sql("ALTER TABLE t1 ADD w int DEFAULT 5; DELETE FROM t4 WHERE id = 0; UPDATE t5 SET v = 'new'");
    let writers = "SELECT xmin FROM _decant.tables WHERE relation = 't29'::regclass";
    let before = pair.store.rows(writers);
    pair.copy(&[]).succeeds();
    (0..30).for_each(|n| pair.assert_same(&format!("TABLE t{n}")));
    assert_eq!(pair.store.rows(writers), before);
    assert_eq!(pair.store.rows("TABLE _decant.loads"), [""; 0]);
}

#[test]
fn a_slow_run_looks_again_at_the_tables_that_it_comes_to_late() {
    let pair = Pair::of(Scene::alone(&keyed_tables()), "");
    pair.copy(&["t29", "t28", "t1"]).succeeds();
    pair.source.sql("UPDATE t29 SET v = 'new'");
    let mut slow = pair.command("copy", &["t29", "t28", "t1", "t2", "--jobs", "1", "--max-rate", "10"]).spawn();
    slow.wait_for_message("t29: loading");
    pair.store.sql("DROP TABLE t1");
    pair.copy(&["t2"]).succeeds();
    slow.finish().succeeds();
    ["TABLE t1", "TABLE t2", "TABLE t29"].iter().for_each(|sql| pair.assert_same(sql));
}

#[test]
fn a_table_that_appears_while_its_rows_are_held_is_looked_at_again() {
    let pair = Pair::of(Scene::alone(&keyed_tables()), "");
    let mut slow = pair.command("copy", &["t29", "--max-rate", "15"]).spawn();
    slow.wait_for_message("t29: loading");
    pair.store.sql("CREATE TABLE t29 (id int, v text)");
    slow.finish().ends(0, &["retry 1"]);
    pair.assert_same("TABLE t29");
}

#[test]
fn an_unchanged_table_in_postgresql_still_gets_what_it_lacks() {
    let pair = Pair::of(Scene::alone(&keyed_tables()), "");
    pair.copy(&["t1", "--keep-staging"]).succeeds();
    let kept = "SELECT count(*) FROM pg_tables WHERE tablename LIKE '%decant_kept%'";
    assert_eq!(pair.store.rows(kept), ["1"]);
    pair.copy(&["t1"]).succeeds();
    assert_eq!(pair.store.rows(kept), ["0"]);
    assert_contains(pair.copy(&["t1"]).succeeds().table()["reasons"].to_string(), "nothing to write");
    pair.copy(&["t1", "--index", "by_v(v)"]).succeeds();
    assert_eq!(pair.indexes("t1"), ["by_v (v)", "UNIQUE t1_pkey (id)"]);
}

#[test]
fn tasks_that_share_a_pass_fail_alone_and_hold_back_only_their_own_successors() {
    let tasks = "[tasks.all]\ncopy = ['t1?', 't2?']\n[tasks.mistaken]\ncopy = 't1'\nexclude = ['nothing']\n\
        [tasks.refused]\ncopy = 't2'\n[tasks.filtered]\ncopy = 't9'\nwhere = 'id > 7'\n\
        [tasks.sum]\nsql = 'CREATE TABLE total AS SELECT count(*) AS n FROM t19'\nreads = ['t19']\n\
        [tasks.never]\nsql = 'SELECT 1'\nreads = ['t2']";
    Plans::on_both(&keyed_tables(), tasks, |plans| {
        plans.target_sql("CREATE VIEW t2 AS SELECT 1 AS id");
        let statuses = plans.decant(&["run", "--json"]).ends(1, &[]).statuses();
        let mut others: Vec<_> = statuses.split(' ').filter(|task| !task.ends_with("=completed")).collect();
        others.sort();
        assert_eq!(others, ["mistaken=failed", "never=not_executed", "refused=failed"]);
        (10..30).for_each(|n| plans.assert_same(&format!("SELECT * FROM t{n}")));
        assert_eq!(plans.rows("SELECT n, (SELECT count(*) FROM t9) FROM total"), ["20|2"]);
    });
}

#[test]
fn small_tasks_share_a_pass_unless_their_number_is_limited() {
    for (limit, is_shared) in [("", true), ("[executor]\njobs = 1\n", false)] {
        let plans = Plans::of(Scene::new(&keyed_tables()), true, &format!("{limit}[tasks.all]\ncopy = 't*'"));
        let id = plans.run().process_id();
        let log = plans.lines(&format!(".decant/logs/{id}/run.log")).join("\n");
        let first_end = log.find(": completed").unwrap();
        assert_eq!(log[..first_end].matches(": running").count() > 8, is_shared, "{log}");
    }
}
