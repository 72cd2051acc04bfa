//! What the command prints, and its exit codes.

use std::process::Command;

use crate::support::{Scene, assert_contains};

const TABLE: &str = "CREATE SCHEMA dw; CREATE TABLE dw.sales AS SELECT n FROM generate_series(1, 20000) n";

#[test]
fn json_is_one_document_with_the_fixed_names() {
    let scene = Scene::new(TABLE);
    let report = scene.copy(&[]).succeeds().json();
    assert_eq!(report["status"], "completed");
    let expected = serde_json::json!({
        "source": "dw.sales", "target": "dw.sales", "status": "completed", "mode": "full", "read_path": "copy",
        "rows_read": 20000, "rows_written": 20000, "rows_resumed": 0, "rows_deleted": 0, "rows_rejected": 0,
        "pages_decoded": 0, "pages_by_copy": 0,
    });
    let table = &report["tables"][0];
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&table[key], value, "{key}"));
    assert_eq!(table["reasons"][0], "full: the target has no such table");
    for figure in [
        "/seconds",
        "/read_rows_per_s",
        "/write_rows_per_s",
        "/write_batch_ms/p99",
        "/readers/0/busy_percent",
        "/writers/0/run_seconds",
    ] {
        assert!(table.pointer(figure).unwrap().as_f64().unwrap() > 0.0, "{figure}");
    }
    let failure = scene.copy(&["nope"]).ends(2, &[]).json();
    assert_eq!((&failure["status"], &failure["error"]["kind"]), (&"failed".into(), &"usage".into()));
}

#[test]
fn a_pipe_gets_plain_lines_and_a_terminal_gets_bars() {
    let scene = Scene::new(&format!("{TABLE}; CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(0.5)"));
    let parts = [
        "dw.sales: 20,000 rows in",
        "  read ",
        "  write ",
        "p95",
        "reader 1: ran",
        "% busy",
        "bottleneck: ",
        "1 table copied",
    ];
    let piped = scene.decant(&["copy", &scene.url(), "duckdb::memory:", "dw.sales"]).run().ends(0, &parts);
    assert!(piped.stdout.is_empty() && !piped.stderr.contains(['\x1b', '\r']));

    let command = format!("{} copy {} duckdb::memory: slow", env!("CARGO_BIN_EXE_decant"), scene.url());
    let terminal = Command::new("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm").output().unwrap();
    assert_contains(String::from_utf8_lossy(&terminal.stdout), "0 rows, 0s");
}

#[test]
fn a_dry_run_shows_decisions_and_sql_and_writes_nothing() {
    let scene = Scene::new(TABLE);
    let dry_run = || {
        scene.decant(&["copy", &scene.url(), "out.duckdb", "--dry-run"]).run().ends(0, &["Nothing was written"]).stdout
    };
    let plan = dry_run();
    for part in
        ["full: the target has no such table", "writers: 1", "SELECT \"n\" FROM ONLY \"dw\".\"sales\"", "CREATE TABLE"]
    {
        assert_contains(&plan, part);
    }
    assert_eq!(std::fs::read_dir(&scene.folder).unwrap().count(), 0);
    scene.copy(&[]).succeeds();
    let before = std::fs::read(scene.path("out.duckdb")).unwrap();
    assert_contains(dry_run(), "publish: in one statement");
    assert!(before == std::fs::read(scene.path("out.duckdb")).unwrap());
}

#[test]
fn wrong_usage_exits_with_2_before_anything_is_written() {
    let scene = Scene::new(TABLE);
    for (arguments, why) in [
        (&["--writers", "0"][..], "--writers must be from 1 to 256"),
        (&["--memory-limit", "1MiB"], "at least 64"),
        (&["--fetch-size", "lots"], "such as 8MiB"),
        (&["--cast", "n=quaternion"], "unknown type quaternion"),
        (&["--sql-templates", "absent.xml"], "absent.xml"),
        (&["--no-such-option"], "unexpected argument"),
        (&["a.b.c"], "too many dots"),
    ] {
        scene.copy(arguments).ends(2, &[why]);
    }
    scene.decant(&["copy", &scene.url(), "report.db"]).run().ends(2, &["PATH.duckdb"]);
    scene.decant(&["copy", &scene.url(), "absent/report.duckdb"]).run().ends(2, &["can't open absent/report.duckdb"]);
    assert_eq!(std::fs::read_dir(&scene.folder).unwrap().count(), 0);
}
