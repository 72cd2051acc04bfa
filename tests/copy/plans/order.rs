//! What starts when.

use super::{Plans, noting, shell};
use crate::support::{Scene, assert_contains, wait_until};

const STAR: &str = "CREATE SCHEMA dw; CREATE TABLE dw.dim_region (id int PRIMARY KEY); CREATE TABLE dw.dim_unused (id int);
    CREATE TABLE dw.dim_store (id int PRIMARY KEY, region int REFERENCES dw.dim_region); CREATE TABLE dw.dim_day (id int PRIMARY KEY);
    CREATE TABLE dw.sales (id int PRIMARY KEY, store int REFERENCES dw.dim_store, day int);
    INSERT INTO dw.dim_region VALUES (1); INSERT INTO dw.dim_store VALUES (1, 1); INSERT INTO dw.sales VALUES (1, 1, 1), (2, 1, 1)";

#[test]
fn the_worked_example_keeps_a_star_schema_and_its_aggregates_fresh() {
    let scene = Scene::alone(&include_str!("../../../fixtures/star_schema.sql").replace(":rows", "20000"));
    for (file, text) in [
        ("decant.toml", include_str!("../../../fixtures/star_plan/decant.toml")),
        ("daily_totals.sql", include_str!("../../../fixtures/star_plan/daily_totals.sql")),
    ] {
        std::fs::write(scene.path(file), text.replace("report.duckdb", "out.duckdb")).unwrap();
    }
    let run = |verb: &str| scene.decant(&[verb, "--json"]).env("WAREHOUSE_URL", &scene.url()).run().succeeds();
    let year = scene.rows("SELECT max(year) FROM dw.dim_date").remove(0);
    for change in ["", "UPDATE dw.sales SET amount = amount + 1 WHERE row_wid % 50 = 0"] {
        scene.sql(change);
        assert!(run("run").statuses().ends_with("sales=completed daily_totals=completed sales_by_year=completed"));
        let totals = format!(
            "SELECT day, sum(amount), count(*) FROM dw.sales JOIN dw.dim_date USING (date_wid) WHERE year = {year} GROUP BY 1"
        );
        scene.assert_same_as(&totals, &format!("FROM sales_{year}"));
    }
    assert!(run("run").statuses().ends_with("sales=skipped daily_totals=skipped sales_by_year=skipped"));
    assert_eq!(scene.target_rows("SELECT loaded FROM audit"), ["sales", "sales"]);
}

#[test]
fn order_comes_from_tables_and_then_from_phase_and_priority() {
    let tasks = [
        noting("report", "reads = ['Total']\nphase = 'load'"),
        noting("unranked", ""),
        noting("total", "reads = ['dw.dim_*']\nwrites = ['public.total']\nphase = 'finish'"),
        noting("second", "phase = 'load'\npriority = 2"),
        noting("mend", "reads = ['dw.dim_a']\nwrites = ['dw.dim_a']"),
        noting("first", "phase = 'load'\npriority = 1"),
        noting("fill", "writes = ['dw.dim_a']\nphase = 2"),
        noting("last", "after = ['report', 'unranked']\nphase = 1"),
    ];
    let plans = Plans::new("", &format!("phases = ['load', 'finish']\n[executor]\njobs = 1\n{}", tasks.concat()));
    let order = ["first", "second", "fill", "unranked", "mend", "total", "report", "last"];
    assert_eq!(
        plans.decant(&["run", "--dry-run", "--json"]).succeeds().statuses(),
        order.map(|name| format!("{name}=runnable")).join(" ")
    );
    assert!(
        plans.lines("ran").is_empty()
            && !plans.source().path(".decant").exists()
            && !plans.source().path("out.duckdb").exists()
    );
    plans.run();
    assert_eq!(plans.lines("ran"), order);

    plans.write(
        &[
            noting("a", "reads = ['z']\nwrites = ['x']"),
            noting("b", "reads = ['x']"),
            noting("c", "after = 'b'\nwrites = ['z']"),
        ]
        .concat(),
    );
    plans.decant(&["run"]).ends(2, &["decant.toml:1: the tasks wait for each other in a cycle: a -> c -> b -> a"]);
}

#[test]
fn a_failure_stops_its_dependants_and_no_others() {
    let tasks = [
        shell("bad", "echo oops; exit 3", "writes = ['x']"),
        noting("next", "reads = ['x']"),
        noting("later", "after = 'next'"),
        noting("other", ""),
    ];
    let plans = Plans::new("", &tasks.concat());
    let run = plans.decant(&["run", "--json"]).ends(1, &["exit status: 3", "decant restart continues it"]);
    assert_eq!(run.statuses(), "bad=failed next=not_executed later=not_executed other=completed");
    assert_eq!(run.task("later")["reason"], "it depends on bad, which failed");
    assert_eq!(plans.lines(&format!(".decant/logs/{}/bad_output.log", run.process_id())), ["oops"]);
}

/// The most tasks that were between their + and their - at once.
fn most_at_once(marks: &[String]) -> i32 {
    let step = |(running, most): (i32, i32), mark: &String| {
        if mark == "+" { (running + 1, most.max(running + 1)) } else { (running - 1, most) }
    };
    marks.iter().fold((0, 0), step).1
}

#[test]
fn jobs_workers_connections_phases_and_serial_groups_limit_what_runs_at_once() {
    let plans = Plans::new("", "");
    let tasks = |more: &dyn Fn(u32) -> String| {
        (0..6)
            .map(|n| shell(&format!("t{n}"), "echo + >> marks; sleep 0.3; echo - >> marks", &more(n)))
            .collect::<String>()
    };
    let plain = tasks(&|_| String::new());
    for (toml, most) in [
        (format!("[executor]\njobs = 3\n{plain}"), 3),
        (format!("[executor]\njobs = 6\nworkers = 2\n{plain}"), 2),
        (
            format!("[executor]\njobs = 6\n[connections]\ntarget = {{ url = '$store', max_connections = 2 }}\n{plain}"),
            2,
        ),
        (format!("[executor]\njobs = 6\n{}", tasks(&|n| format!("phase = {}", n / 3))), 3),
        (
            format!(
                "[executor]\njobs = 6\n[groups.g]\ntasks = ['t4', 't3', 't2', 't1', 't0']\nparallel = false\n{plain}"
            ),
            2,
        ),
        (
            format!(
                "[executor]\njobs = 4\n{}",
                shell("t", "echo + >> marks; sleep 0.3; echo - >> marks", "loop = { count = 6, parallel = true }")
            ),
            4,
        ),
    ] {
        plans.write(&toml);
        plans.touch("marks");
        plans.run();
        assert_eq!((plans.lines("marks").len(), most_at_once(&plans.lines("marks"))), (12, most), "{toml}");
    }
}

#[test]
fn copies_keep_within_a_databases_connections_or_are_refused_at_the_start() {
    let tables: String = (0..5)
        .map(|n| {
            format!(
                "CREATE TABLE t{n} AS SELECT generate_series(1, 300000) AS id; ALTER TABLE t{n} ADD PRIMARY KEY (id);"
            )
        })
        .collect();
    let toml = |more: &str| {
        let connections = "[connections]\nsource = { url = '$source', max_connections = 2 }\ntarget = { url = '$store', max_connections = 2 }";
        format!(
            "{connections}\n[executor]\njobs = 4\nretries = 0\n[tasks.all]\ncopy = 't*'\n{more}\n[tasks.ask]\nsql = 'select 1'\non = 'source'"
        )
    };
    let plans = Plans::of(Scene::new(&tables), true, &toml(""));
    // A backend ends just after its client, so the server's own limit is one more.
    for scene in [plans.source(), &plans.pair.store] {
        scene.sql("RESET ROLE; ALTER ROLE $role CONNECTION LIMIT 3");
    }
    assert!(
        plans.run().json()["tables"]
            .as_array()
            .unwrap()
            .iter()
            .all(|table| table["readers"].as_array().unwrap().len() == 1)
    );
    plans.assert_same("SELECT count(*) FROM t4");
    plans.write(&toml("readers = 2"));
    plans
        .decant(&["run"])
        .ends(2, &["the task all.t0 needs 3 connections to source, and could never start under the limit of 2"]);
}

#[test]
fn successors_start_before_query_indexes_and_a_late_failure_fails_the_run() {
    let toml = format!("[tasks.t]\ncopy = 't'\n{}", noting("next", "reads = ['t']"));
    let plans = Plans::of(Scene::new("CREATE TABLE t AS SELECT 0 AS n"), true, &toml);
    plans.target_sql(
        "CREATE FUNCTION gate(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN 1 / n; END $$;
         CREATE TABLE t (n int); CREATE INDEX gated ON t (gate(n)); SELECT pg_advisory_lock(1)",
    );
    let running = plans.command(&["run", "--json"]).spawn();
    wait_until("the successor has run", || plans.decant(&["status", "--json"]).stdout.contains("its program ran"));
    assert_eq!(plans.decant(&["status", "--json"]).statuses(), "t=running next=completed");
    plans.target_sql("SELECT pg_advisory_unlock(1)");
    let run = running.finish().ends(1, &["building index \"gated\""]);
    assert_eq!(
        (run.statuses(), run.task("t")["steps"].clone()),
        ("t=failed next=completed".to_owned(), serde_json::json!(["load", "publish"]))
    );
}

#[test]
fn a_subject_area_is_assembled_from_a_facts_foreign_keys() {
    let plans = Plans::new(
        STAR,
        &format!(
            "[tasks.dims]\ncopy = 'dw.dim_*'\n[tasks.sales]\ncopy = 'dw.sales'\n{}{}[subject_areas.selling]\nfact = 'dw.sales'\n\
         [plans.nightly]\nsubject_areas = 'selling'\n[[foreign_keys]]\ntable = 'dw.sales'\ncolumns = 'day'\nreferences = 'dw.dim_day'",
            noting("prepare", "writes = ['source:dw.dim_region']"),
            noting("unrelated", "")
        ),
    );
    let run = plans.decant(&["run", "nightly", "--json"]).succeeds();
    assert_eq!(
        run.statuses(),
        "dims.dim_day=completed dims.dim_store=completed sales=completed prepare=completed dims.dim_region=completed"
    );
    assert_contains(
        plans.decant(&["schema", "export"]).succeeds().stdout,
        "sales,dw.sales,dw.sales,day,integer,false,dw.dim_day\n",
    );
}

#[test]
fn a_group_publishes_together_and_each_member_keeps_its_options() {
    let toml = "[tasks.stores]\ncopy = 'dw.dim_store'\n[tasks.sales]\ncopy = 'dw.sales'\nwhere = '10 / day > 0 and id > 1'\n[groups.star]\ntasks = ['stores', 'sales']\ntogether = true";
    Plans::on_both(STAR, toml, |plans| {
        plans.run();
        plans.source().sql("INSERT INTO dw.dim_store VALUES (2, 1); INSERT INTO dw.sales VALUES (3, 2, 0)");
        let run = plans.decant(&["run", "--json"]).ends(1, &["not published, as it goes together with dw.sales"]);
        assert_eq!(run.statuses(), "stores=failed sales=failed");
        assert_eq!(plans.rows("SELECT count(*), (SELECT min(id) FROM dw.sales) FROM dw.dim_store"), ["1|2"]);
    });
}

#[test]
fn tables_that_the_targets_foreign_keys_join_publish_in_one_step() {
    let plans = Plans::of(Scene::new(STAR), true, "[tasks.sales]\ncopy = 'dw.sales'\n[tasks.dims]\ncopy = 'dw.dim_*'");
    plans.target_sql(STAR.split("INSERT").next().unwrap());
    for change in [
        "",
        "INSERT INTO dw.dim_store VALUES (2, 1); UPDATE dw.sales SET store = 2; DELETE FROM dw.dim_store WHERE id = 1",
    ] {
        plans.source().sql(change);
        plans.run();
        plans.assert_same("SELECT * FROM dw.sales JOIN dw.dim_store s ON s.id = store");
    }
}

#[test]
fn copies_share_one_snapshot_unless_a_task_before_them_writes_to_the_source() {
    let toml = "[executor]\njobs = 1\n[tasks.a]\ncopy = 'a'\n[tasks.slow]\ncopy = 'slow'\n[tasks.b]\ncopy = 'b'\n\
        [tasks.refill]\nsql = 'truncate c; insert into c select count(*) from b'\non = 'source'\nwrites = ['c']\n[tasks.c]\ncopy = 'c'";
    let plans = Plans::new(
        "CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS TABLE a; CREATE TABLE c AS TABLE a; GRANT ALL ON c TO $role;
         CREATE VIEW slow AS SELECT 1 AS n FROM pg_advisory_xact_lock_shared(1); SELECT pg_advisory_lock(1)",
        toml,
    );
    let running = plans.command(&["run"]).spawn();
    wait_until("the view is read", || {
        !plans
            .source()
            .rows("SELECT 1 FROM pg_stat_activity WHERE usename = '$role' AND wait_event = 'advisory'")
            .is_empty()
    });
    plans.source().sql("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2); SELECT pg_advisory_unlock(1)");
    running.finish().succeeds();
    assert_eq!(plans.rows("SELECT * FROM a, b AS b (m), c AS c (o)"), ["1|1|2"]);
}
