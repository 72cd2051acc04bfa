//! Tasks that fail between their steps, and runs that could miss each other's rows.

use super::{Plans, shell};
use crate::support::{Scene, wait_until};

const SOURCE: &str = "CREATE TABLE a (id int PRIMARY KEY, pid bigint); INSERT INTO a VALUES (1, 0);
    CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b TABLE a";
const AUDIT: &str = "[actions]\naudit = 'insert into audit values (1)'\n[heuristics.any]\n";
const AUDITED: &str = "actions = { action = 'audit', when = 'success' }";

#[test]
fn a_restart_does_only_the_steps_after_a_command_that_committed() {
    for command in
        ["sql = 'insert into log values (1)'", "full = 'insert into log values (1)'\nincremental = 'select 1'"]
    {
        Plans::on_both("", &format!("{AUDIT}[tasks.add]\n{command}\n{AUDITED}"), |plans| {
            plans.target_sql("CREATE TABLE log (n int)");
            plans.decant(&["run"]).ends(1, &["audit"]);
            plans.target_sql("CREATE TABLE audit (n int)");
            plans.decant(&["restart"]).ends(0, &["the steps that were left ran"]);
            assert_eq!(plans.rows("SELECT count(*) FROM log, audit"), ["1"]);
        });
    }
}

#[test]
fn no_heuristic_skips_a_task_or_group_that_was_left_unfinished() {
    let toml = format!(
        "{AUDIT}[tasks.a]\ncopy = 'a'\nheuristics = 'any'\n{AUDITED}\n[tasks.b]\ncopy = 'b'\n\
         [groups.both]\ntasks = ['a', 'b']\nparallel = false\ndrivers = 'a'"
    );
    let plans = Plans::of(Scene::alone(SOURCE), false, &toml);
    for (id, again) in [(2, "restart"), (3, "run"), (4, "restart")] {
        plans.source().sql(&format!("INSERT INTO a VALUES ({id}); INSERT INTO b VALUES ({id})"));
        plans.decant(&["run"]).ends(1, &["audit"]);
        plans.target_sql("CREATE TABLE audit (n int)");
        assert_eq!(plans.decant(&[again, "--json"]).succeeds().statuses(), "a=completed b=completed");
        assert_eq!(plans.run().statuses(), "a=skipped b=skipped");
        assert_eq!(plans.rows("SELECT count(*) FROM b, audit"), [id.to_string()]);
        plans.target_sql("DROP TABLE audit");
    }
}

#[test]
fn a_closed_gate_lets_through_a_member_that_is_behind_and_an_edited_command_runs() {
    let toml = |factor: u32| {
        format!(
            "[parameters]\nN = {factor}\n[heuristics.any]\n[tasks.a]\ncopy = 'a'\nheuristics = 'any'\n\
             [tasks.b]\ncopy = 'b'\n[groups.both]\ntasks = ['a', 'b']\ndrivers = 'a'\n[tasks.sum]\nreads = 'a'\n\
             heuristics = 'any'\nsql = 'create or replace table total as select @DAC_N * count(*) from a'"
        )
    };
    let plans = Plans::of(Scene::alone(SOURCE), false, &toml(1));
    plans.source().sql("REVOKE ALL ON b FROM $role");
    plans.decant(&["run"]).ends(1, &["permission denied"]);
    plans.source().sql("GRANT SELECT ON b TO $role");
    plans.write(&toml(7));
    assert_eq!(plans.run().statuses(), "a=skipped b=completed sum=completed");
    assert_eq!(plans.rows("FROM total"), ["7"]);
}

#[test]
fn successors_wait_for_a_success_action() {
    let toml = "[actions]\nfix = 'select pg_sleep(0.5); update a set pid = 5'\n[tasks.a]\ncopy = 'a'\n\
        actions = { action = 'fix', when = 'success' }\n\
        [tasks.sum]\nreads = 'a'\nsql = 'create table total as select sum(pid) from a'";
    let plans = Plans::of(Scene::new(SOURCE), true, toml);
    plans.run();
    assert_eq!(plans.rows("TABLE total"), ["5"]);
}

#[test]
fn a_failed_statement_undoes_its_truncation() {
    Plans::on_both("", "[tasks.t]\nsql = \"insert into t select 'x'::int\"\nwrites = 't'\ntruncate = true", |plans| {
        plans.target_sql("CREATE TABLE t AS SELECT 1 AS n");
        plans.decant(&["run"]).ends(1, &[]);
        assert_eq!(plans.rows("SELECT * FROM t"), ["1"]);
    });
}

#[test]
fn a_run_is_refused_where_another_would_miss_the_rows_that_it_stamps() {
    let toml = format!(
        "[plans.etl]\ntasks = ['gate', 'stamp']\n[plans.report]\ntasks = 'a'\n{}[tasks.stamp]\non = 'source'\n\
         after = 'gate'\nwrites = 'a'\nsql = 'select @DAC_CURRENT_PROCESS_ID'\n\
         [tasks.a]\ncopy = 'a'\nincremental_filter = 'pid > @DAC_LAST_PROCESS_ID'",
        shell("gate", "touch started; until test -e go; do sleep 0.05; done; false", "")
    );
    let plans = Plans::new(SOURCE, &toml);
    let etl = plans.command(&["run", "etl"]).spawn();
    wait_until("it runs", || plans.source().path("started").exists());
    let early = plans.decant(&["run", "report"]);
    plans.touch("go");
    etl.finish().ends(1, &[]);
    early.ends(1, &["the plan etl is running, and a would miss the rows that its task stamp stamps"]);
    plans.decant(&["run", "report"]).succeeds();
    plans.decant(&["restart", "etl"]).ends(1, &["has the task a, which would miss the rows that stamp stamps"]);
}

#[test]
fn a_program_never_runs_beside_its_orphan() {
    let script = "test -e ok || { kill -9 $PPID; until test -e ok; do sleep 0.05; done; }";
    let plans = Plans::new("", &shell("orphan", script, ""));
    assert_eq!(plans.decant(&["run"]).code, None);
    let early = plans.decant(&["restart"]);
    plans.touch("ok");
    early.ends(1, &["its program is still running"]);
    wait_until("it has ended", || plans.decant(&["restart"]).code == Some(0));
}

#[test]
fn reset_reaches_tables_that_are_named_at_run_time() {
    let toml = "[parameters]\nT = { values = ['a', 'b'] }\n[tasks.each]\ncopy = 'public.@DAC_T'\nloop = { count = 2 }";
    let plans = Plans::of(Scene::alone(SOURCE), false, toml);
    plans.run();
    plans.target_sql("UPDATE b SET pid = 9");
    plans.decant(&["reset", "--confirm", "reset"]).succeeds();
    plans.run();
    plans.assert_same("SELECT * FROM b");
    assert_eq!(plans.run().task("each")["reason"], "2 of 2 instance(s) copied 0 rows");
}

#[test]
fn plans_that_would_lose_rows_or_show_a_password_are_refused() {
    let plans = Plans::new(SOURCE, "");
    let copy = "[tasks.a]\ncopy = 'a'\n";
    for (toml, message) in [
        (String::new(), "has no tasks"),
        (format!("[parameters]\nN = {{ full = 0, incremental = 9 }}\n{copy}where = 'id > @DAC_N'"), "would be deleted"),
        (
            format!("[heuristics.new]\nchanged_sql = 'select @DAC_LAST_PROCESS_ID'\n{copy}heuristics = 'new'"),
            "don't carry this project's process ids",
        ),
        (
            format!(
                "{copy}target = 'store'\n[tasks.on]\ncopy = 'public.a'\nsource = 'store'\nincremental_filter = 'pid > @DAC_LAST_PROCESS_ID'"
            ),
            "don't carry this project's process ids",
        ),
        (
            format!(
                "[heuristics.any]\n{copy}[tasks.sum]\nsql = 'select 1'\nreads = 'a'\nheuristics = 'any'\n\
                     [groups.g]\ntasks = ['a', 'sum']\ndrivers = 'sum'"
            ),
            "make a the driver",
        ),
        (
            format!(
                "[actions]\nall = 'getTruncateTableStatement()'\n{copy}loop = {{ count = 2 }}\n\
                     actions = {{ action = 'all', when = 'truncate' }}"
            ),
            "deletes only the instance's own rows",
        ),
        (format!("{copy}source = 'postgres://me:hunter2@127.0.0.1/db'"), "give it a name under [connections]"),
    ] {
        plans.write(&toml);
        let outcome = plans.decant(&["run"]);
        let output = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(outcome.code != Some(0) && output.contains(message) && !output.contains("hunter2"), "{toml}: {output}");
    }
}
