//! What SQL clients see, and what they can't do.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use postgres::types::{FromSql, Type};
use postgres::{Client, NoTls};

use super::{COPY, IN_MEMORY, Served, TABLE, describe, rows};
use crate::plans::{Plans, shell};
use crate::support::{assert_contains, wait_until};

const ENDLESS: &str = "SELECT count(*) FROM range(1000000000000) a WHERE a.range % 7 = 9";

#[derive(Debug, PartialEq)]
struct Raw(Type, Vec<u8>);

impl FromSql<'_> for Raw {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Raw, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Raw(ty.clone(), raw.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[test]
fn values_have_the_types_the_text_and_the_bytes_that_postgresql_gives() {
    let source = r#"CREATE TABLE t (id int, a bool, b int2, c int8, d numeric(20, 5), e float4, f float8, g text, h bytea,
            i uuid, j date, k time, l timetz, m timestamp, n timestamptz, o interval, p json, q int[], r text[]);
        INSERT INTO t VALUES (1, true, -2, 9223372036854775807, -10000.0005, 1.5, 0.1, 'é "x"', '\x00ff',
            'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '1999-12-31', '23:59:59.5', '01:02:03+05:30', '2024-02-29 01:02:03.000004',
            '1969-01-01 00:00:00+00', '1 year 2 mons 3 days 100:05:06.5', '{"a": [1]}', '{1,NULL}', '{"a b","",NULL,"null","\"\\"}'),
          (2, false, 0, 0, 0, 'NaN', '-Infinity', '', '', NULL, '0044-03-15 BC', '00:00', NULL, 'infinity', '-infinity',
            '-00:00:01.25', 'null', '{}', '{}'), (3, NULL, NULL, NULL, 0.00001, NULL, NULL, NULL, NULL, NULL, 'infinity', NULL, NULL,
            '0044-03-15 12:00 BC', NULL, NULL, NULL, NULL, NULL)"#;
    let plans = Plans::new(source, &format!("{IN_MEMORY}{COPY}"));
    let (mut served, mut postgres) = (Served::loaded(&plans), plans.source().connect());
    served.wait_for("completed");
    let sql = "SELECT * FROM public.t ORDER BY id";
    let raw = |client: &mut Client| {
        let cells = |row: &postgres::Row| (0..row.len()).map(|place| row.get(place)).collect::<Vec<Option<Raw>>>();
        client.query(sql, &[]).unwrap().iter().flat_map(cells).collect::<Vec<_>>()
    };
    postgres.batch_execute("SET TimeZone = 'UTC'").unwrap();
    assert_eq!(served.rows(sql), rows(&mut postgres, sql));
    assert_eq!(raw(&mut served.connect()), raw(&mut postgres));
    // These need no converting by DuckDB.
    let floats = "unnest([1, 100, 1e-4, 1.5e-5, 999999, 1e6, 1e14, 1e15, -1e30]::float8[])";
    let plain = format!(
        "SELECT a, b, c, d, g, j, m, x, x::float4 AS y, 1 AS same, 2 AS same FROM t, {floats} AS u(x) ORDER BY id, x"
    );
    assert_eq!(served.rows(&plain), rows(&mut postgres, &plain.replace("([1,", "(ARRAY[1,")));
    assert_eq!(served.connect().query(&plain, &[]).unwrap().len(), 27);
    let found = served.connect().query_one("SELECT g FROM t WHERE id = $1 AND c > $2", &[&1i32, &5i64]).unwrap();
    assert_eq!(found.get::<_, &str>(0), "é \"x\"");
    assert_eq!(served.rows("SET TIME ZONE 'Asia/Tokyo'; SELECT n FROM t WHERE id = 1"), ["1969-01-01 09:00:00+09"]);
    for zone in ["Africa/Monrovia", "Asia/Kolkata"] {
        let sql = format!("SET TIME ZONE '{zone}'; SELECT n, ARRAY[n] FROM t ORDER BY id");
        assert_eq!(served.rows(&sql), rows(&mut postgres, &sql));
    }
    assert!(served.rows("SELECT 'a' || chr(0)")[0].contains("no form"));
}

#[test]
fn clients_can_only_read_the_published_tables() {
    let plans = Plans::new(
        TABLE,
        &format!("{COPY}keep_staging = true\n[tasks.v]\nsql = 'create view v as from t'\nreads = 't'"),
    );
    fs::write(plans.source().path("private.csv"), "secret\nhunter2\n").unwrap();
    plans.run();
    let served = Served::start(&plans);
    let mut client = served.connect();
    for (code, statements) in [
        (
            "25006",
            "DELETE FROM t;CREATE TEMP TABLE x (n int);COPY t TO 'out.csv';ATTACH 'x.duckdb';LOAD json;PRAGMA version",
        ),
        ("25006", "WITH gone AS (DELETE FROM t RETURNING id) FROM gone;EXPLAIN ANALYZE DELETE FROM t;CHECKPOINT"),
        ("42501", "FROM read_csv('private.csv');FROM query('FROM t');FROM duckdb_settings();SET memory_limit = '1GB'"),
        ("42501", "SELECT current_setting('temp_directory');SELECT json_serialize_plan('FROM t');SHOW ALL TABLES"),
        (
            "42P01",
            "FROM 'private.csv';FROM private.csv;FROM _decant.tables;FROM duckdb_tables;FROM pg_catalog.pg_settings",
        ),
        ("42P01", "FROM (WITH \"private.csv\" AS (SELECT 1) SELECT 1), \"private.csv\";DESCRIBE 'private.csv'"),
        ("42601", "SELEC 1"),
    ] {
        for sql in statements.split(';') {
            let answer = rows(&mut client, sql);
            assert!(answer[0].starts_with(code), "{sql}: {answer:?}");
        }
    }
    assert_eq!(rows(&mut client, "WITH w AS (FROM v) SELECT count(*), ';' FROM w; -- done"), ["1000|;"]);
    let listed = "SELECT table_schema, table_name FROM information_schema.tables ORDER BY 2";
    assert_eq!(rows(&mut client, listed), ["public|t", "public|v"]);
}

#[test]
fn logins_connections_and_query_time_are_limited_and_a_query_can_be_cancelled() {
    let plans = Plans::new(TABLE, &format!("[server]\nmax_connections = 2\nquery_timeout = '2s'\n{COPY}"));
    let served = Served::start(&plans);
    let refusal = |url: &str| Client::connect(url, NoTls).err().map(|error| describe(&error));
    let mut first = served.connect();
    assert_contains(refusal(&served.sql_url().replace(&served.password, "wrong")).unwrap(), "28P01");
    assert_contains(refusal(&served.sql_url().replace("//decant", "//postgres")).unwrap(), "as the user decant");
    let mut second = None;
    wait_until("the refused have left", || second.insert(Client::connect(&served.sql_url(), NoTls)).is_ok());
    assert_contains(refusal(&served.sql_url()).unwrap(), "53300");

    assert_eq!(rows(&mut first, ENDLESS), ["57014: the query took over 2 s"]);
    // An error after many rows is never taken for their end.
    assert_contains(
        &rows(&mut first, "SELECT if(range < 900000, range, error('late')) FROM range(1000000)")[0],
        "late",
    );
    let mut second = second.unwrap().unwrap();
    let endless = second.query_raw("FROM range(1000000000000)", [0i32; 0]).unwrap();
    assert_eq!(fallible_iterator::FallibleIterator::next(&mut { endless }).unwrap().unwrap().get::<_, i64>(0), 0);
    let token = first.cancel_token();
    let waiting = std::thread::spawn(move || (first.query(ENDLESS, &[]).map(drop).unwrap_err(), first));
    wait_until("it is cancelled", || token.cancel_query(NoTls).is_ok() && waiting.is_finished());
    let (error, _first) = waiting.join().unwrap();
    assert!(describe(&error).starts_with("57014") && !describe(&error).contains("took over"), "{error:?}");
}

#[test]
fn queries_see_old_rows_or_new_ones_through_merges_and_reloads() {
    for connections in [IN_MEMORY, ""] {
        let plans = Plans::new(TABLE, &format!("{connections}{COPY}"));
        let (served, is_done) = (Served::loaded(&plans), AtomicBool::new(false));
        plans.run();
        let (clients, is_done) = ([served.connect(), served.connect()], &is_done);
        std::thread::scope(|scope| {
            for mut client in clients {
                scope.spawn(move || {
                    while !is_done.load(Ordering::Relaxed) {
                        assert_eq!(rows(&mut client, "SELECT count(*), sum(v) FROM t"), ["1000|0"]);
                    }
                });
            }
            let outcomes = [10, 1000, 20, 1000, 30, 1000].map(|changed| {
                plans.source().sql(&format!("UPDATE t SET v = v + 1 - id % 2 * 2 WHERE id <= {changed}"));
                plans.decant(&["run"])
            });
            is_done.store(true, Ordering::Relaxed);
            outcomes.into_iter().for_each(|outcome| drop(outcome.succeeds()));
        });
        assert_eq!(served.rows("FROM t ORDER BY id"), plans.source().rows("SELECT * FROM t ORDER BY id"));
    }
}

#[test]
fn a_store_in_memory_says_that_it_is_loading_and_then_chooses_its_storage() {
    let gate = shell("gate", "until test -e go; do sleep 0.05; done", "");
    let plans = Plans::new(TABLE, &format!("{IN_MEMORY}{gate}{COPY}after = 'gate'"));
    let mut served = Served::start(&plans);
    let (early, health) = (served.rows("FROM t"), served.request("/health", "", None).0);
    plans.touch("go");
    assert!(early[0].starts_with("57P03") && early[0].contains("still loading") && health == 503, "{early:?}");
    served.wait_for("runs pageable, as its size is not recorded yet: it is estimated at");
    served.wait_for("runs purely in memory, as it fits twice");
    served.end("KILL");
    let served = Served::loaded(&plans);
    assert_eq!(served.rows("SELECT count(*) FROM t"), ["1000"]);
    assert!(!served.end("TERM").ends(0, &["purely in memory"]).stderr.contains("pageable"));
}

#[test]
fn a_store_that_outgrows_its_limit_spills_or_fails_its_load_and_lives_on() {
    let toml = |storage: &str| format!("[server]\nmemory_limit = '96MiB'\nstorage = '{storage}'\n{IN_MEMORY}{COPY}");
    let plans =
        Plans::new("CREATE VIEW t AS SELECT n, repeat(md5(n::text), 8) FROM generate_series(1, 10) n", &toml("auto"));
    let mut served = Served::start(&plans);
    served.wait_for("runs purely in memory");
    let large = "SELECT count(*) FROM (SELECT DISTINCT range::VARCHAR || repeat('x', 100) FROM range(1000000))";
    assert_eq!(served.rows(large), ["1000000"]);
    served.wait_for("runs pageable, as a query ran out of memory");
    drop(served);
    plans
        .source()
        .sql("CREATE OR REPLACE VIEW t AS SELECT n, repeat(md5(n::text), 8) FROM generate_series(1, 500000) n");
    let mut served = Served::loaded(&plans);
    served.wait_for("runs pageable, as a load ran out of memory");
    assert_eq!(served.rows("SELECT sum(length(repeat)) FROM t"), ["128000000"]);
    drop(served);
    plans.write(&toml("memory"));
    let mut served = Served::start(&plans);
    served.wait_for("The plan default failed");
    assert_contains(&served.rows("FROM t")[0], "failed, and is tried again");
}
