//! `init`, `check`, `reset`, `history`, `schema` and dry runs.

use super::{Plans, noting};
use crate::support::{PASSWORD, Scene, assert_contains};

const SOURCE: &str = r#"CREATE TABLE t (id int PRIMARY KEY, amount numeric); INSERT INTO t VALUES (1, 1.5), (2, 2);
    CREATE SCHEMA "Other"; CREATE TABLE "Other".t AS SELECT 1 AS "=cmd""#;

#[test]
fn init_writes_a_file_that_runs_and_holds_no_password() {
    let scene = Scene::new(SOURCE);
    let init = || scene.decant(&["init", &format!("{}?connect_timeout=9", scene.url()), "out.duckdb"]).run();
    init().ends(0, &["with 2 task(s)", "password is left out"]);
    assert!(!std::fs::read_to_string(scene.path("decant.toml")).unwrap().contains(PASSWORD));
    init().ends(2, &["can't write decant.toml"]);
    scene.decant(&["check"]).run().ends(1, &["error: connection source", "ok: connection target"]);
    let decant = |verb: &str| scene.decant(&[verb]).env("PGPASSWORD", PASSWORD).run();
    decant("check").ends(0, &["ok: plan default: 2 task(s)"]);
    assert!(!scene.path("out.duckdb").exists());
    decant("run").succeeds();
    assert_eq!(scene.target_tables(), ["Other.t", "main.t"]);
}

#[test]
fn check_finds_missing_tables_and_programs() {
    let plans = Plans::new(SOURCE, "[tasks.t]\ncopy = 'public.gone'");
    plans.decant(&["check"]).ends(2, &["decant.toml:1: the source has no table"]);
    plans.write("[tasks.t]\nprogram = 'ls -l'");
    plans.decant(&["check"]).ends(2, &["can't find the program ls ...", "Write a list"]);
}

#[test]
fn reset_needs_its_word_and_makes_the_next_load_full() {
    let toml = "[tasks.t]\ncopy = 't'\n[tasks.u]\nfull = 'create table if not exists u (n int); delete from u'\nincremental = 'insert into u values (1)'";
    Plans::on_both(SOURCE, toml, |plans| {
        let state = || (plans.run().table()["mode"].clone(), plans.rows("SELECT count(*) FROM u").remove(0));
        plans.run();
        plans.decant(&["reset"]).ends(2, &["Type reset to go on", "Nothing was changed"]);
        plans.decant(&["reset", "--confirm", "yes"]).ends(2, &[]);
        assert_eq!(state(), ("incremental".into(), "1".to_owned()));
        plans.decant(&["reset", "t", "--confirm", "reset"]).succeeds();
        assert_eq!(state(), ("full".into(), "2".to_owned()));
        plans.command(&["reset"]).typing("reset\n").succeeds();
        assert_eq!(state(), ("full".into(), "0".to_owned()));
    });
}

#[test]
fn history_lists_runs_and_keeps_only_so_many() {
    let plans =
        Plans::new(SOURCE, &format!("[executor]\nhistory_runs = 2\n[tasks.t]\ncopy = 't'\n{}", noting("other", "")));
    assert_eq!(plans.decant(&["status"]).succeeds().stdout, "There has been no run.\n");
    let ids = [(); 3].map(|()| plans.run().process_id());
    let history = plans.decant(&["history", "--json"]).succeeds().json();
    assert_eq!(
        history.as_array().unwrap().iter().map(|run| run["process_id"].as_u64().unwrap()).collect::<Vec<_>>(),
        [ids[2], ids[1]]
    );
    assert!(history[0]["tasks"][0]["tables"][0]["read_rows_per_s"].is_u64());
    assert_eq!(plans.decant(&["history", "--limit", "1"]).stdout.lines().count(), 2);
    assert_eq!(ids.map(|id| plans.source().path(&format!(".decant/logs/{id}/run.log")).exists()), [false, true, true]);
}

#[test]
fn schema_prints_creates_upgrades_drops_and_exports() {
    Plans::on_both(
        SOURCE,
        "[tasks.all]\ncopy = '*.*'\ndeletes = 'mirror'\n[tasks.indexed]\ncopy = 't'\nindex = '(amount)'",
        |plans| {
            let printed = plans.decant(&["schema"]).succeeds().stdout;
            ["CREATE SCHEMA", "\"Other\".\"t\" (\"=cmd\"", "INDEX \"t_amount_idx\""]
                .iter()
                .for_each(|part| assert_contains(&printed, part));
            let csv = plans.decant(&["schema", "export"]).succeeds().stdout;
            assert!(
                csv.starts_with("task,source_table,target_table,column,type,key,references\n")
                    && csv.contains(",'=cmd,integer,false,"),
                "{csv}"
            );

            plans.decant(&["schema", "create"]).ends(0, &["t: created"]);
            assert_eq!(plans.rows("SELECT count(amount) FROM t"), ["0"]);
            assert_eq!(plans.run().task("indexed")["reason"], "a full load of 2 rows");
            plans.source().sql("ALTER TABLE t ADD more int DEFAULT 7");
            plans.decant(&["schema", "create"]).ends(0, &["t: left as it is"]);
            plans.decant(&["schema", "upgrade"]).ends(0, &["\nt: upgraded", "\"Other\".t: up to date"]);
            assert_eq!(plans.rows("SELECT count(*), count(more) FROM t"), ["2|0"]);
            plans.run();
            plans.assert_same("SELECT id, more FROM t");

            plans.decant(&["schema", "drop"]).ends(2, &["Nothing was changed"]);
            plans.decant(&["schema", "drop", "--confirm", "drop"]).ends(0, &["t: dropped"]);
            assert_eq!(plans.rows("SELECT table_name FROM information_schema.tables WHERE table_name = 't'"), [""; 0]);
            plans.target_sql(&printed);
        },
    );
}

#[test]
fn a_dry_run_shows_order_decisions_and_sql_and_writes_nothing() {
    let toml = "[heuristics.any]\n[parameters]\nMOST = { sql = 'select max(id) from t' }\n[tasks.t]\ncopy = 't'\nheuristics = 'any'\n\
        [tasks.u]\nsql = 'create table u as select @DAC_MOST as n'\nreads = 't'";
    Plans::on_both(SOURCE, toml, |plans| {
        let shows = |parts: &[&str]| {
            let text = plans.decant(&["run", "--dry-run"]).ends(0, &["Nothing was written"]).stdout;
            parts.iter().for_each(|part| assert_contains(&text, part));
        };
        shows(&[
            "1. t\n",
            "full: the target has no such table",
            "FROM ONLY \"public\".\"t\"",
            "2. u, after t\n  - it can't be planned until",
        ]);
        assert_eq!(
            plans.rows("SELECT schema_name FROM information_schema.schemata WHERE schema_name = '_decant'"),
            [""; 0]
        );
        plans.run();
        shows(&["skipped, as heuristic any found 0 changed row(s)", "create table u as select 2 as n;"]);
    });
}
