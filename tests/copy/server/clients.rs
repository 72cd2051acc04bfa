//! Real clients: psql, psycopg, JDBC and Chromium. Their scripts are in `tests/clients`.

use std::process::Command;

use super::{COPY, IN_MEMORY, Served, TABLE};
use crate::plans::{Plans, shell};
use crate::support::{Cluster, assert_contains};

const PYTHON: &str = "target/tools/python/bin/python";
const SALES: &str = "CREATE SCHEMA dw; CREATE TABLE dw.sales AS SELECT n AS id, (n / 4.0)::numeric(10, 2) AS amount,
    date '2024-01-01' + n AS day, 'item ' || n AS name FROM generate_series(1, 5000) n";

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("make test installs the client");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into_owned()
}

fn with_sales(test: impl FnOnce(&Served)) {
    let plans = Plans::new(&format!("{TABLE}; {SALES}"), &format!("{IN_MEMORY}[tasks.all]\ncopy = ['t', 'dw.sales']"));
    test(&Served::loaded(&plans));
}

#[test]
fn psql_queries_and_lists_tables_and_columns() {
    with_sales(|served| {
        let psql = |text: &str| output(Cluster::shared().psql().args([&served.sql_url(), "-At", "-c", text]));
        assert_eq!(psql("select sum(amount) from dw.sales"), "3125625.00\n");
        assert_eq!(psql(r"\dt"), "public|t|table|decant\n");
        assert_eq!(psql(r"\dt dw.*"), "dw|sales|table|decant\n");
        assert_eq!(psql(r"\dn"), "dw|decant\npublic|decant\n");
        assert_eq!(psql(r"\d dw.sales"), "id|integer|||\namount|numeric(10,2)|||\nday|date|||\nname|text|||\n");
    });
}

#[test]
fn psycopg_sends_and_gets_every_type() {
    with_sales(|served| {
        let printed = output(Command::new(PYTHON).args(["-B", "tests/clients/with_psycopg.py", &served.sql_url()]));
        assert_contains(printed, "all passed");
    });
}

#[test]
fn jdbc_prepares_fetches_cancels_and_lists() {
    with_sales(|served| {
        let url = format!("jdbc:postgresql://127.0.0.1:{}/decant", served.port);
        let arguments =
            ["-cp", "/usr/share/java/postgresql.jar", "tests/clients/WithJdbc.java", &url, &served.password];
        assert_contains(output(Command::new("java").args(arguments)), "all passed");
    });
}

#[test]
fn the_console_runs_stops_marks_and_restarts_in_chromium() {
    let waits = shell("'<i>waits</i>'", "echo '<script>x</script>'; exec sleep 300", "after = 't'");
    let plans = Plans::new(TABLE, &format!("{COPY}{waits}"));
    let served = Served::start(&plans);
    let printed =
        output(Command::new(PYTHON).args(["-B", "tests/clients/with_chromium.py", &served.url, &served.token]));
    assert_contains(printed, "all passed");
    assert_eq!(served.get("/api/runs")[0]["attempts"], 2);
}
