//! Parameters, run-time variables and DAC's names.

use super::{Plans, shell};
use crate::support::Scene;

#[test]
fn parameters_nest_override_and_follow_the_type_of_load() {
    let toml = r#"
        [parameters]
        WHO = "global"
        "$$YEAR" = 2020
        TABLE = "part_@DAC_$$YEAR"
        KIND = { full = "first", incremental = { sql = "select max(kind) || ' again' from @DAC_TABLE" } }
        DAY = { value = 2024-01-31T23:00:00+02:00, format = "yyyyMMdd HH" }
        STARTED = { value = "@DAC_ETL_START_TIME", format = "%Y" }
        [tasks.t]
        parameters = { who = "task" }
        full = "create table @DAC_TABLE (n int, who text, kind text, day text, ok boolean); @DAC_INSERT"
        incremental = "@DAC_INSERT"
        [parameters.INSERT]
        value = """insert into @DAC_TABLE select (select count(*) from @DAC_{TABLE}), '@dac_Who', '@DAC_KIND', '@DAC_DAY',
            @DAC_ETL_START_TIME_FOR_TARGET <= now() and @DAC_STARTED >= 2026"""
        [plans.other]
        parameters = { WHO = "plan" }
    "#;
    Plans::on_both("", toml, |plans| {
        plans.run();
        plans.decant(&["run", "other"]).succeeds();
        let rows = plans.rows("SELECT who, kind, day FROM part_2020 WHERE ok ORDER BY n");
        assert_eq!(rows, ["task|first|20240131 23", "plan|first again|20240131 23"]);
    });
}

#[test]
fn a_value_from_a_database_stays_a_value() {
    let toml = |sql: &str| {
        format!("[parameters]\nV = {{ sql = 'select v from t', on = 'source' }}\n[tasks.use]\nsql = '''{sql}'''\n")
    };
    let echo = "[tasks.echo]\nprogram = ['sh', '-c', 'printf \"%s\\n\" \"$0\" > out', '@DAC_V']\n[tasks.t]\ncopy = 't'\nwhere = 'v = @DAC_V'";
    let source = r#"CREATE TABLE t AS SELECT $v$'); drop table x; -- "\ $(id) @DAC_V$v$::text AS v"#;
    Plans::on_both(
        source,
        &(toml("create table x as select @DAC_V as a, '<@DAC_V>' as b -- @DAC_V") + echo),
        |plans| {
            plans.run();
            let value = plans.source().rows("TABLE t").remove(0);
            assert_eq!(
                (plans.rows("SELECT * FROM x, t"), plans.lines("out")),
                (vec![format!("{value}|<{value}>|{value}")], vec![value])
            );
            plans.write(&toml("create table x_@DAC_V (n int)"));
            plans.decant(&["run"]).ends(1, &["@DAC_V is part of a name, and holds more than letters"]);
        },
    );
}

#[test]
fn process_ids_never_go_back_and_an_incremental_command_runs_once() {
    let toml = "[tasks.log]\nfull = 'create table log as select @DAC_CURRENT_PROCESS_ID::bigint as id, @DAC_LAST_PROCESS_ID::bigint as last'\n\
        incremental = 'insert into log values (@DAC_CURRENT_PROCESS_ID, @DAC_LAST_PROCESS_ID)'";
    Plans::on_both("", toml, |plans| {
        let mut ids = vec![0];
        for round in 0..6 {
            ids.push(plans.run().process_id());
            if round % 2 == 1 {
                std::fs::remove_dir_all(plans.source().path(".decant")).unwrap();
            }
        }
        assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
        assert_eq!(
            plans.rows("SELECT * FROM log ORDER BY 1"),
            ids.windows(2).map(|pair| format!("{}|{}", pair[1], pair[0])).collect::<Vec<_>>()
        );
    });
}

#[test]
fn dacs_names_work_and_a_process_id_filter_needs_a_task_that_stamps() {
    let copy = "[tasks.t]\ncopy = 't'\nmode = 'INSERT_UPDATE_DATA_COPY'\n[tasks.t.parameters]\nDataCopyUniqueKey = 'id'\n\
        DataCopyIncrementalFilter = 'etl_proc_id > @DAC_LAST_PROCESS_ID'\nDataCopyExtraReadFilter = 'id <> 3'\n";
    let source = "CREATE TABLE t AS SELECT n AS id, 0 AS v, 0 AS etl_proc_id FROM generate_series(1, 4) n; GRANT ALL ON t TO $role;
        CREATE PROCEDURE stamp(run int) LANGUAGE plpgsql AS $$ BEGIN UPDATE t SET v = v + 1, etl_proc_id = run WHERE id IN (2, 3); COMMIT; END $$";
    let plans = Plans::of(Scene::new(source), false, copy);
    plans.decant(&["run"]).ends(2, &["no task writes source:t", "watermark"]);
    plans.write(&format!("{copy}[tasks.stamp]\ncall = 'stamp(@DAC_CURRENT_PROCESS_ID + 0 * @DAC_LAST_PROCESS_ID)'\non = 'source'\nwrites = 't'"));
    assert_eq!(plans.run().table()["rows_read"], 3);
    plans.source().sql("DELETE FROM t WHERE id = 4");
    assert_eq!(plans.run().merged(), "incremental: read 1, +0 ~1 -0");
    assert_eq!(plans.rows("SELECT id, v FROM t ORDER BY 1"), ["1|0", "2|2", "4|0"]);
    assert_eq!(plans.source().rows("SELECT to_regnamespace('_decant')"), ["NULL"]);
    plans.write("[tasks.t]\ncopy = 't'\nmode = 'INSERT_ONLY_DATA_COPY'");
    assert_eq!(plans.run().merged(), "full: read 3, +3 ~0 -0");
}

#[test]
fn unknown_circular_and_exploding_parameters_are_refused() {
    let doubling: String = (0..30).map(|n| format!("P{n} = '@DAC_{{P{0}}}@DAC_{{P{0}}}'\n", n + 1)).collect();
    let plans = Plans::new("", "");
    for (parameters, code, message) in [
        ("P00 = 1", 2, "decant.toml:3: unknown parameter @DAC_P0\n  hint: did you mean P00?"),
        ("P0 = '@DAC_Q'\nQ = { sql = 'select @DAC_P0' }", 2, "P0 -> Q -> P0"),
        ("P0 = { incremental = 'x' }", 1, "has no value for full loads"),
        ("P0 = { sql = 'select 1, 2' }", 1, "must give one column"),
        (&format!("{doubling}P30 = 'x'"), 1, "add over 1 MiB"),
    ] {
        plans.write(&format!("\n{}[parameters]\n{parameters}", shell("t", "echo @DAC_P0", "")));
        plans.decant(&["run"]).ends(code, &[message]);
    }
}
