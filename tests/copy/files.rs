//! `files:` targets, with psql and sqlite3 as their loaders.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use decant::duckdb::Connection;

use crate::support::{
    Decant, PASSWORD, Pair, Scene, assert_contains, assert_same_rows, duckdb_rows, manifest, wait_until,
};

const AWKWARD: &str = r#"CREATE TABLE t (id int PRIMARY KEY, words text);
    INSERT INTO t VALUES (1, NULL), (2, ''), (3, 'a "quoted", |separated| é'), (4, E'two\nlines\r\n'), (5, E'\\N'), (6, ' ');"#;
const TYPES: &str = r#"CREATE TABLE t AS SELECT true AS b, -5::smallint AS i, 'NaN'::real AS f, '-infinity'::float8 AS g, 1e-7::float8 AS h,
    -3000000000.000007::numeric(20,6) AS n, 0.5::numeric(3,2) AS m, '[9007199254740993]'::jsonb AS j, '\x00ff5c0a'::bytea AS y,
    '00112233-4455-6677-8899-aabbccddeeff'::uuid AS u, date 'infinity' AS d, date '0001-01-01' AS e, time '23:00:00.5' AS t,
    timestamp '9999-12-31 23:59:59.999999' AS s, timestamptz '1969-12-31 23:00:00.5-00:30' AS z,
    interval '1 mon -2 days -00:00:03.5' AS v, ARRAY['null', '', NULL, 'a"\,'] AS a, '{{1},{NULL}}'::int[] AS aa,
    ARRAY[interval '1 day'] AS av, ARRAY['00112233-4455-6677-8899-aabbccddeeff'::uuid] AS au;
    INSERT INTO t (a) VALUES ('{}'), (NULL)"#;

fn copy(scene: &Scene, arguments: &[&str]) -> Decant {
    scene.decant(&["copy", &scene.url(), "files:out", "--json"]).args(arguments)
}

/// Loads with psql, from a control file.
fn through_psql(pair: &Pair, options: &[&str], copy_options: &str) {
    let template = format!(
        "BEGIN;\r\nTRUNCATE %TABLE%;\r\n\\copy %TABLE% (%COLUMNS%) FROM '%FILE%' (FORMAT csv{copy_options})\r\nCOMMIT;"
    );
    fs::write(pair.source.path("load.sql"), format!("\u{feff}{template}")).unwrap();
    let psql = pair.source.cluster.psql();
    let loader = ["--loader", psql.get_program().to_str().unwrap(), &pair.store.url(), "-f", "%CONTROL_FILE%", ";"];
    let command =
        copy(&pair.source, &loader).args(&["--format", "csv", "--control-template", "load.sql"]).args(options);
    let outcome = command.env("PG_BIN", pair.source.cluster.bin.to_str().unwrap()).run().succeeds();
    assert!(outcome.steps().contains(&"loader".to_owned()) && !format!("{outcome:?}").contains(PASSWORD));
}

#[test]
fn psql_loads_quotes_separators_line_breaks_and_nulls_from_several_files() {
    let pair = Pair::new(
        &format!("{AWKWARD} INSERT INTO t SELECT n, n FROM generate_series(7, 5000) n"),
        "CREATE TABLE t (words text, id int)",
    );
    for (options, theirs) in [
        (&["--chunk-size", "1000"][..], ""),
        (&["--delimiter", "|", "--null-text", r"\N"], r", DELIMITER '%DELIMITER%', NULL '\N'"),
    ] {
        through_psql(&pair, options, theirs);
        pair.assert_same("SELECT id, words IS NULL, words FROM t");
        let files = manifest(&pair.source.path("out/t"))["files"].as_array().unwrap().len();
        assert_eq!(files > 1, theirs.is_empty());
    }
    assert_contains(fs::read_to_string(pair.source.path("out/_decant/t/loader.log")).unwrap(), "COPY 5000");
}

#[test]
fn psql_takes_every_type_back_from_its_text() {
    let pair = Pair::new(TYPES, &format!("{TYPES}; TRUNCATE t"));
    through_psql(&pair, &[], "");
    pair.assert_same("TABLE t");
    pair.source.sql("UPDATE t SET e = '0044-03-15 BC'");
    copy(&pair.source, &["--format", "csv"]).run().ends(1, &["a year outside 1 to 9999", "--cast e=text"]);
}

#[test]
fn sqlite_imports_each_file_in_a_plan_that_check_has_looked_over() {
    let scene = Scene::new(AWKWARD);
    let toml = format!(
        r#"connections = {{ source = '{}', target = 'files:out' }}
        [tasks.t]
        copy = "t"
        format = "csv"
        null_text = "<null>"
        before_load = ["sqlite3", "store.db", "CREATE TABLE IF NOT EXISTS t (id INTEGER, words); DELETE FROM t"]
        loader = ["sqlite3", "store.db", ".import --csv '%FILE%' t"]
        after_load = ["sqlite3", "store.db", "UPDATE t SET words = NULL WHERE words = '<null>'"]"#,
        scene.url()
    );
    for (right, wrong, problem) in [
        ("loader = [\"sqlite3", "loader = [\"sqlite9", "can't find the program sqlite9"),
        ("%FILE%", "%FLIE%", "unknown tag %FLIE%"),
    ] {
        fs::write(scene.path("decant.toml"), toml.replace(right, wrong)).unwrap();
        let outcome = scene.decant(&["check"]).run();
        assert!(outcome.code != Some(0) && format!("{outcome:?}").contains(problem), "{outcome:?}");
    }
    fs::write(scene.path("decant.toml"), toml).unwrap();
    ["check", "run", "run"].into_iter().for_each(|verb| drop(scene.decant(&[verb]).run().succeeds()));
    let sql = "SELECT id, iif(words IS NULL, 'NULL', lower(hex(words))) FROM t";
    let found = Command::new("sqlite3").arg(scene.path("store.db")).arg(sql).output().unwrap().stdout;
    let found = String::from_utf8(found).unwrap().lines().map(str::to_owned).collect();
    assert_same_rows(scene.rows("SELECT id, encode(convert_to(words, 'UTF8'), 'hex') FROM t"), found);
}

#[test]
fn parquet_holds_what_duckdb_gets_directly_and_the_manifest_describes_it() {
    let scene = Scene::new(&format!("{TYPES}; CREATE SCHEMA dw; CREATE TABLE dw.\"../no rows\" (id int NOT NULL)"));
    scene.copy(&["t"]).succeeds();
    for compression in ["snappy", "zstd", "none"] {
        copy(&scene, &["--compression", compression]).run().succeeds();
        let files = format!("'{}/*.parquet'", scene.path("out/t").display());
        let both = |from: &str| {
            scene.target_rows(&format!("SELECT * EXCLUDE (v, av), typeof(u), typeof(j), typeof(au) FROM {from}"))
        };
        assert_same_rows(both("t"), both(&files));
        assert_eq!(
            scene.target_rows(&format!("SELECT v, av[1] FROM {files} WHERE b")),
            ["P1M-2DT-0H-0M-3.500000S|P0M1DT0H0M0.000000S"]
        );
    }
    let folder = scene.path("out/dw.%2E%2E%2Fno%20rows");
    let empty = manifest(&folder);
    assert_eq!(empty["columns"], serde_json::json!([{"name": "id", "type": "integer", "nullable": false}]));
    let file = folder.join(empty["files"][0]["name"].as_str().unwrap());
    let count =
        duckdb_rows(&Connection::open_in_memory().unwrap(), &format!("SELECT count(id) FROM '{}'", file.display()));
    assert_eq!(
        (count, empty["files"][0]["bytes"].as_u64()),
        (vec!["0".to_owned()], Some(file.metadata().unwrap().len()))
    );
}

/// Commands that note their turn in `trace`. The loader's own is `script`.
fn traced(scene: &Scene, script: &str) -> Decant {
    let mut command = copy(scene, &[]);
    for (option, script) in
        [("--before-load", "echo before >>trace"), ("--loader", script), ("--after-load", "echo after >>trace")]
    {
        command = command.args(&[option, "sh", "-c", script, "$(touch pwned); x", ";"]);
    }
    command
}

#[test]
fn a_failed_loader_fails_the_copy_and_the_next_run_reuses_its_files() {
    let scene = Scene::alone("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id");
    let loader = "echo \"$0\" >>trace; echo broken >&2; test -e mended";
    traced(&scene, loader).run().ends(1, &["the loader: sh ended with exit status: 1", "loader.log"]);
    assert_eq!(fs::read_to_string(scene.path("out/_decant/t/loader.log")).unwrap(), "broken\n");
    fs::write(scene.path("mended"), "").unwrap();
    let table = traced(&scene, loader).run().succeeds().table();
    assert_eq!([&table["rows_resumed"], &table["rows_read"]], [1000, 0]);
    assert_eq!(fs::read_to_string(scene.path("trace")).unwrap(), "before\n$(touch pwned); x\nafter\n".repeat(2));
}

#[test]
fn a_stop_ends_the_loader_and_still_restores_and_a_second_copy_is_refused_meanwhile() {
    let scene = Scene::new("CREATE TABLE t AS SELECT 1 AS id");
    let running = traced(&scene, "touch started; sleep 100").spawn();
    wait_until("the loader runs", || scene.path("started").exists());
    copy(&scene, &[]).run().ends(1, &["another copy is loading t"]);
    running.signal("INT");
    running.finish().ends(130, &[]);
    assert_eq!(fs::read_to_string(scene.path("trace")).unwrap(), "before\nafter\n");
}

#[test]
fn what_files_cannot_do_and_what_is_not_decants_is_refused() {
    let scene = Scene::new("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE odd AS SELECT 1 AS \"a\n\\! ls\"");
    for (options, problem) in [
        (&["--mode", "incremental"][..], "only whole tables"),
        (&["--delimiter", ";"], "need --format csv"),
        (&["--format", "csv", "--delimiter", "\""], "other than a double quote"),
    ] {
        copy(&scene, options).run().ends(2, &[problem]);
    }
    copy(&scene, &["odd", "--loader", "true"]).run().ends(1, &["a loader could misread"]);
    scene.copy(&["--loader", "true"]).ends(2, &["needs a files: target"]);
    scene.decant(&["verify", &scene.url(), "files:out"]).run().ends(2, &["can't be verified"]);
    copy(&scene, &["t"]).run().succeeds();
    fs::set_permissions(scene.path("out/t"), fs::Permissions::from_mode(0o710)).unwrap();
    copy(&scene, &["t", "--where", "id <> 4711"]).run().succeeds();
    assert_eq!(scene.path("out/t").metadata().unwrap().permissions().mode() & 0o777, 0o710);
    assert!(!manifest(&scene.path("out/t")).to_string().contains("<> 4711"));
    fs::write(scene.path("out/t/notes.txt"), "mine").unwrap();
    copy(&scene, &["t", "--truncate"]).run().ends(1, &["holds notes.txt, which decant did not write"]);
    assert!(scene.path("out/t/notes.txt").exists());
}
