//! Indexes that are declared, copied, marked or found.

use std::sync::{Arc, Mutex};

use decant::{CopyJob, CopyOptions, Event, Status, Step, Store};

use crate::support::{Cluster, Pair, Scene, wait_until};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY, day int, code text); CREATE TABLE other (n int);
    INSERT INTO t SELECT n, n % 7, 'c' || n FROM generate_series(1, 1000) n";
/// An index on it can't be built while a row has the day 99, nor while someone holds the advisory lock 1.
const GATE: &str = "CREATE FUNCTION gate(day int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN 1 / (day - 99); END $$";

#[test]
fn indexes_are_declared_or_copied_and_built_in_order() {
    let pair = Pair::new(
        &format!("{SOURCE}; CREATE INDEX t_lower ON t (lower(code)) WHERE day > 1; CREATE INDEX ON t (day)"),
        "",
    );
    let declared = ["--index", "unique (code)", "--index", "ETL by_day (Day, id)", "--index", "(id)"];
    let steps = pair.copy(&[&["t=u", "--copy-indexes"], &declared[..]].concat()).succeeds().steps();
    assert_eq!(steps, ["load", "etl_indexes", "query_indexes", "analyze", "publish"]);
    let all = [
        "by_day (day, id)",
        "UNIQUE u_code_key (code)",
        "u_day_idx (day)",
        "u_lower (lower(code)) WHERE (day > 1)",
        "UNIQUE u_pkey (id)",
    ];
    for mode in ["full", "incremental"] {
        pair.copy(&[&["t=u", "--mode", mode], &declared[..2]].concat()).succeeds();
        assert_eq!(pair.indexes("u"), all);
    }
    pair.copy(&["t=u", "--index", "(code, day)"]).succeeds();
    assert_eq!(pair.indexes("u").len(), 6);

    pair.copy(&["t=less", "--copy-indexes", "--exclude", "code"]).succeeds();
    assert_eq!(pair.indexes("less"), ["less_day_idx (day)", "UNIQUE less_pkey (id)"]);
    pair.copy(&["t=u", "--index", "by_day (code, id)"]).ends(1, &["not as --index declares it"]);
    pair.copy(&["t=u", "--index", "rebuild by_dya"]).ends(2, &["did you mean by_day?"]);
    pair.copy(&["--index", "(dya)"]).ends(2, &["did you mean day?"]);
    pair.copy(&["--index", "(day, n)"]).ends(2, &["not all in one table"]);
}

#[test]
fn a_marked_index_is_rebuilt_by_a_merge_and_the_keys_stays() {
    let pair = Pair::of(Scene::alone(SOURCE), "");
    let options = ["t", "--index", "rebuild (day)", "--index", "rebuild t_pkey", "--index", "(code)"];
    pair.copy(&["t", "--index", "(day)", "--index", "(code)"]).succeeds();
    let oids = || ["t_day_idx", "t_pkey", "t_code_idx"].map(|index| pair.oid(index));
    let before = oids();
    pair.copy(&options).succeeds();
    assert_eq!(oids(), before);
    pair.source.sql("UPDATE t SET day = 8 WHERE id = 1");
    assert_eq!(pair.copy(&options).succeeds().steps(), ["load", "publish", "query_indexes"]);
    assert!(oids()[0] != before[0] && oids()[1..] == before[1..]);

    pair.store.sql("ALTER TABLE t ADD CHECK (day < 9)");
    pair.source.sql("UPDATE t SET day = 9 WHERE id = 1");
    pair.copy(&options).ends(1, &["t_day_check"]);
    assert_eq!(pair.indexes("t").len(), 3);
}

#[test]
fn an_early_publish_releases_successors_and_a_failed_query_index_is_built_later() {
    let pair = Pair::new(SOURCE, GATE);
    pair.copy(&["t"]).succeeds();
    pair.store.sql("CREATE INDEX gated ON t (gate(day)); CREATE INDEX by_code ON t (code)");
    pair.source.sql("UPDATE t SET day = 99");
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (indexes, log) = (vec!["etl by_code".parse().unwrap()], heard.clone());
    let options = CopyOptions { tables: vec!["t".into()], indexes, publish_early: true, ..Default::default() };
    let job = CopyJob::new(pair.source.url(), options).on_event(move |event| match event {
        Event::Step { step, .. } => log.lock().unwrap().push(step.to_string()),
        Event::Ready { .. } => log.lock().unwrap().push("ready".to_owned()),
        _ => {}
    });
    let table = job.run(&Store::new(&pair.store.url()).unwrap()).unwrap().tables.remove(0);
    assert_eq!(*heard.lock().unwrap(), ["load", "unique and ETL indexes", "publish", "ready"]);
    assert!(table.status == Status::Failed && table.has_done(Step::Publish));
    assert!(table.error.unwrap().to_string().starts_with("building index \"gated\": division by zero"));
    pair.assert_same("TABLE t");
    assert_eq!(pair.indexes("t").len(), 2);

    pair.copy(&["t", "--mode", "incremental"]).ends(1, &["has the new rows, and the next run does the rest"]);
    pair.source.sql("UPDATE t SET day = 1");
    pair.copy(&["t"]).succeeds();
    assert_eq!(pair.indexes("t"), ["by_code (code)", "gated (gate(day))", "UNIQUE t_pkey (id)"]);
}

#[test]
fn builds_run_side_by_side_up_to_each_limit() {
    let indexed = |table: &str| {
        format!("CREATE TABLE {table} (day int);") + &format!("CREATE INDEX ON {table} (gate(day));").repeat(4)
    };
    let pair = Pair::new(
        "CREATE TABLE a AS SELECT 1 AS day; CREATE TABLE b AS TABLE a",
        &format!("{GATE}; {} {}", indexed("a"), indexed("b")),
    );
    let waiting =
        || pair.store.rows("SELECT 1 FROM pg_stat_activity WHERE datname = '$role' AND wait_event = 'advisory'").len();
    for (options, most) in
        [(["a", "--index-jobs", "3"], 3), (["--jobs=2", "--total-index-jobs", "3"], 3), (["a", "--index-jobs", "1"], 1)]
    {
        pair.store.sql("SELECT pg_advisory_lock(1)");
        let running = pair.command("copy", &options).spawn();
        wait_until("the builds have begun", || waiting() >= most);
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert_eq!(waiting(), most);
        pair.store.sql("SELECT pg_advisory_unlock(1)");
        running.finish().succeeds();
    }
}

#[test]
fn the_tablespace_follows_the_table_type_or_else_the_default() {
    let cluster = Cluster::start();
    let pair = Pair::of(Scene::on(&cluster, "", SOURCE), "RESET ROLE");
    for name in ["fast", "slow"] {
        std::fs::create_dir(cluster.folder().join(name)).unwrap();
        cluster.configure(&[]);
        pair.store
            .sql(&format!("CREATE TABLESPACE {name} OWNER $role LOCATION '{}'", cluster.folder().join(name).display()));
    }
    let spaces = |table_type: &str| {
        let options = [
            "--index-tablespace",
            "slow",
            "--index-tablespace",
            "Fact=fast",
            "--index",
            "(day)",
            "--table-type",
            table_type,
        ];
        pair.copy(&[&["t", "--mode", "full"], &options[..]].concat()).succeeds();
        pair.store.rows("SELECT tablespace FROM pg_indexes WHERE tablename = 't'")
    };
    assert_eq!([spaces("dimension"), spaces("FACT")], [["slow", "slow"], ["fast", "fast"]]);
    pair.copy(&["t", "--index-tablespace", "none"]).ends(2, &["which the target doesn't have"]);
}

#[test]
fn declared_indexes_work_on_duckdb() {
    let scene = Scene::alone(&format!("{SOURCE}; CREATE INDEX ON t (code, day)"));
    let indexes = || scene.target_rows("SELECT index_name, is_unique FROM duckdb_indexes() ORDER BY 1");
    scene.copy(&["--index", "rebuild (day)", "--index", "unique (code)", "--copy-indexes"]).succeeds();
    let all = ["t_code_day_idx|false", "t_code_key|true", "t_day_idx|false", "t_pkey|true"];
    assert_eq!(indexes(), all[..3]);
    let change_and_copy = |options: &[&str]| {
        scene.sql("UPDATE t SET day = day + 1 WHERE id < 9");
        let steps = scene.copy(options).succeeds().steps();
        scene.assert_same("SELECT * FROM t");
        steps
    };
    change_and_copy(&["t", "--mode", "full"]);
    assert_eq!(indexes(), all[..3]);
    let steps = change_and_copy(&["t", "--index", "rebuild t_day_idx", "--index", "unique t_pkey (id)"]);
    assert_eq!(steps, ["load", "publish", "query_indexes"]);
    assert_eq!(indexes(), all);
}
