//! Restarting, stopping and loops.

use super::{Plans, noting, shell};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_restart_continues_under_the_same_process_id() {
    let flaky = shell("flaky", "test -e ok && echo $DECANT_PROCESS_ID >> ran", "after = 'first'");
    let plans = Plans::new("", &[noting("first", ""), flaky, noting("last", "after = 'flaky'")].concat());
    plans.decant(&["restart"]).ends(2, &["has no run to continue"]);
    let failed = plans.decant(&["run", "--json"]).ends(1, &[]);
    plans.touch("ok");
    let again = plans.decant(&["restart", "--json"]).succeeds();
    assert_eq!(plans.lines("ran"), ["first", &failed.process_id().to_string(), "last"]);
    let (failed, again) = (failed.json(), again.json());
    assert!(
        again["attempts"] == 2
            && again["first_started_at"] == failed["started_at"]
            && again["started_at"] != failed["started_at"]
    );
    let status = plans.decant(&["status"]).succeeds().stdout;
    ["First started: ", "(attempt 2)", "Tasks: 3 completed", "Steps: 3 done"]
        .iter()
        .for_each(|part| assert_contains(&status, part));
    plans.decant(&["restart"]).ends(2, &["nothing to continue"]);
}

#[test]
fn a_killed_run_shows_as_failed_and_restarts() {
    let toml = [
        "[actions]\nnote = 'create table restarted as select 1'\n".to_owned(),
        "[tasks.first]\nsql = 'create table once as select 1'\n".to_owned(),
        shell(
            "killer",
            "test -e ok || kill -9 $PPID",
            "after = 'first'\nactions = { action = 'note', when = 'restart' }",
        ),
        "[tasks.copy]\ncopy = 't'\nafter = 'killer'".to_owned(),
    ];
    let plans = Plans::new("CREATE TABLE t AS SELECT 1 AS n", &toml.concat());
    assert_eq!(plans.decant(&["run"]).code, None);
    let status = plans.decant(&["status", "--json"]);
    assert_eq!(
        (status.statuses(), status.json()["status"].clone()),
        ("first=completed killer=failed copy=not_executed".to_owned(), "failed".into())
    );
    plans.touch("ok");
    assert_eq!(plans.decant(&["restart", "--json"]).succeeds().process_id(), status.process_id());
    assert_eq!(plans.rows("SELECT count(*) FROM t, once, restarted"), ["1"]);
}

#[test]
fn stop_ends_programs_and_statements_and_a_plan_never_overlaps_itself() {
    let toml = [
        "[executor]\njobs = 3\n[plans.other]\ntasks = 'waits'\n".to_owned(),
        shell("waits", "test -e ok || (touch started; sleep 1000)", ""),
        "[tasks.duck]\nsql = 'select count(*) from range(@DAC_N) a, range(@DAC_N) b where a.range + b.range < 0'\n"
            .to_owned(),
        "[tasks.sleep]\nsql = 'select pg_sleep(@DAC_N - 1)'\non = 'store'\n".to_owned(),
        noting("later", "after = 'waits'"),
    ];
    let plans = Plans::new("", &format!("[parameters]\nN = 10000000\n{}", toml.concat()));
    let sleepers = || {
        plans.pair.store.rows("SELECT 1 FROM pg_stat_activity WHERE usename = '$role' AND wait_event = 'PgSleep'").len()
    };
    let running = plans.command(&["run", "--json"]).spawn();
    wait_until("all three run", || plans.source().path("started").exists() && sleepers() == 1);
    plans.decant(&["run"]).ends(1, &["the plan default is running"]);
    plans.decant(&["run", "other"]).ends(1, &["the plan default is running, and has the task waits too"]);
    plans.decant(&["stop"]).ends(0, &["stopped: 3 stopped, 1 not executed"]);
    assert_eq!(
        running.finish().ends(130, &[]).statuses(),
        "waits=stopped duck=stopped sleep=stopped later=not_executed"
    );
    wait_until("the statement ends", || sleepers() == 0);
    plans.decant(&["stop"]).ends(0, &["Nothing is running"]);

    plans.touch("ok");
    plans.write(&format!("[parameters]\nN = 1\n{}", toml.concat()));
    plans.decant(&["run", "other"]).succeeds();
    plans.decant(&["restart", "default"]).ends(2, &["has completed the task waits since"]);
}

#[test]
fn mark_completed_unblocks_a_task_and_moves_no_mark() {
    let toml = "[tasks.t]\ncopy = 't'\n[tasks.log]\nsql = 'create or replace table log as select 10 // max(v), @DAC_LAST_PROCESS_ID from t'\nreads = 't'\nwrites = 'log'\n";
    let plans = Plans::new(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)",
        &(toml.to_owned() + &noting("last", "reads = 'log'")),
    );
    let first = plans.run().process_id();
    plans.source().sql("UPDATE t SET v = 2; REVOKE ALL ON t FROM $role");
    plans.decant(&["run"]).ends(1, &["permission denied"]);
    plans.decant(&["mark-completed", "lgo"]).ends(2, &["did you mean log?"]);
    plans.decant(&["mark-completed", "t", "log"]).succeeds();
    assert_eq!(
        plans.decant(&["restart", "--json"]).succeeds().task("t")["reason"],
        "it was marked as completed, from failed"
    );
    assert_eq!(plans.lines("ran").len(), 2);
    plans.source().sql("GRANT SELECT ON t TO $role");
    plans.run();
    assert_eq!(plans.rows("FROM log"), [format!("5|{first}")]);
}

#[test]
fn a_restart_fills_a_store_in_memory_again() {
    let tasks = format!(
        "[tasks.t]\ncopy = 't'\n{}[tasks.use]\nsql = 'from t'\nafter = 'gate'",
        shell("gate", "test -e ok", "reads = 't'")
    );
    let plans = Plans::new(
        "CREATE TABLE t AS SELECT 1 AS n",
        &format!("[connections]\nsource = '$source'\ntarget = 'duckdb::memory:'\n{tasks}"),
    );
    plans.decant(&["run"]).ends(1, &[]);
    plans.touch("ok");
    plans.decant(&["restart"]).succeeds();
}

#[test]
fn a_loop_stops_at_its_first_failure_and_resumes_there_or_starts_over() {
    for (restart_all, rows) in [(false, &["0|0|0|old", "1|4|4|a"][..]), (true, &["1|4|4|a"])] {
        let toml = format!(
            "[parameters]\nN = {{ sql = 'select 4' }}\nLETTER = {{ values = ['a', 'b', 'c', 'd'] }}\n[tasks.fill]\nwrites = 't'\ntruncate = true\n\
             loop = {{ count = '@DAC_N', restart_all = {restart_all} }}\nsql = '''insert into t values \
             (@DAC_TASK_RUN_INSTANCE_NUMBER, @DAC_TASK_NUMBER_OF_LOOPS, @DAC_TASK_RUN_INSTANCE_NUMBER_DESC, '@DAC_LETTER')'''"
        );
        Plans::on_both("", &toml, |plans| {
            plans.target_sql("CREATE TABLE spare (n int PRIMARY KEY, total int, back int, letter text)");
            plans.target_sql("CREATE TABLE t (n int CHECK (n <> 3), total int, back int, letter text); INSERT INTO t VALUES (9, 9, 9, 'gone')");
            assert_eq!(
                plans.decant(&["run", "--json"]).ends(1, &["instance 3"]).task("fill")["instances_done"],
                serde_json::json!([1, 2])
            );
            plans.target_sql("INSERT INTO spare SELECT * FROM t; DROP TABLE t; ALTER TABLE spare RENAME TO t; INSERT INTO t VALUES (0, 0, 0, 'old')");
            plans.decant(&["restart"]).succeeds();
            assert_eq!(plans.rows("SELECT * FROM t ORDER BY 1"), [rows, &["2|4|3|b", "3|4|2|c", "4|4|1|d"]].concat());
        });
    }
}

#[test]
fn a_loop_copies_a_table_for_each_instance_and_never_overwrites_its_own_rows() {
    let source = "CREATE TABLE part_2021 (id int PRIMARY KEY); CREATE TABLE part_2022 (LIKE part_2021 INCLUDING ALL);
        INSERT INTO part_2021 VALUES (1), (2); INSERT INTO part_2022 VALUES (3)";
    let toml = |copy: &str| {
        format!(
            "[parameters]\nYEAR = '202@DAC_CURRENT_INSTANCE_NUMBER'\n[tasks.parts]\nloop = {{ count = 2, parallel = true }}\n{copy}\n"
        )
    };
    let plans = Plans::new(
        source,
        &(toml("copy = 'PART_@DAC_$$YEAR'")
            + "[tasks.sum]\nsql = 'create table total as from part_2021 union from part_2022'\nreads = 'part_2022'"),
    );
    assert_eq!(plans.run().task("sum")["after"], serde_json::json!(["parts"]));
    assert_eq!(plans.rows("SELECT count(*) FROM total"), ["3"]);
    let into_one = "copy = 'part_2021=one'\nwhere = 'id = @DAC_CURRENT_INSTANCE_NUMBER'";
    plans.write(&toml(into_one));
    plans.decant(&["run"]).ends(1, &["each would replace the rows of the one before"]);
    plans.write(&toml(&format!("{into_one}\ndeletes = 'keep'")));
    plans.run();
    assert_eq!(plans.rows("FROM one ORDER BY 1"), ["1", "2"]);
}
