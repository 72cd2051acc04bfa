//! Other versions, TLS and PgBouncer, on both sides.

use crate::support::{Cluster, Pair, Pooler, Scene, certificate, write_private};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY, amount numeric NOT NULL, tags text[], code char(3));
    INSERT INTO t SELECT n, n / 7.0, ARRAY['a', n::text], 'x' FROM generate_series(1, 30000) n;
    CREATE TABLE plain AS SELECT id, amount, code FROM t; CREATE INDEX ON t (code)";

/// Loads, swaps, merges, rejects a row, refills and verifies.
fn do_everything(pair: &Pair, source: &str, target: &str) {
    let run = |verb: &str, options: &[&str]| {
        pair.source.decant(&[&[verb, source, target, "--json", "--chunk-size", "8000"], options].concat()).run()
    };
    pair.source.set_up_page_read();
    pair.source.vacuum("plain");
    assert_eq!(run("copy", &["--copy-indexes"]).succeeds().table()["read_path"], "pages");
    pair.store.sql("CREATE VIEW report AS TABLE t; ALTER TABLE t ADD CHECK (amount > 0)");
    let oid = pair.oid("t");
    run("copy", &["--mode", "full"]).succeeds();
    assert_ne!(pair.oid("t"), oid);
    pair.source.sql("UPDATE t SET amount = 1 - id WHERE id = 1; DELETE FROM t WHERE id = 2");
    assert_eq!(run("copy", &["t", "--max-rejects", "1"]).succeeds().table()["rows_rejected"], 1);
    pair.source.sql("UPDATE t SET amount = 5 WHERE id = 1");
    run("copy", &[]).succeeds();
    pair.store.sql("CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM plain");
    run("copy", &["plain"]).ends(0, &["by refilling"]);
    ["TABLE t", "TABLE plain"].iter().for_each(|sql| pair.assert_same(sql));
    run("verify", &[]).succeeds();
    assert_eq!(pair.indexes("t"), ["t_code_idx (code)", "UNIQUE t_pkey (id)"]);
    assert_eq!(pair.store.rows("SELECT conname FROM pg_constraint WHERE conname LIKE '%staging%'"), [""; 0]);
}

#[test]
fn versions_15_and_18_serve_as_either_side_over_tls() {
    let clusters = [15, 18].map(Cluster::of_version);
    for cluster in &clusters {
        let (certificate, key) = certificate("localhost");
        write_private(&cluster.data.join("server.crt"), certificate);
        write_private(&cluster.data.join("server.key"), key);
        cluster.configure(&[("ssl", "on")]);
    }
    for (from, to) in [(0, 1), (1, 0), (1, 1)] {
        let pair = Pair { source: Scene::on(&clusters[from], "", SOURCE), store: Scene::store_on(&clusters[to], "") };
        assert!(pair.store.rows("SHOW server_version")[0].starts_with(["15", "18"][to]));
        let [source, target] = [&pair.source, &pair.store].map(|scene| format!("{}?sslmode=require", scene.url()));
        do_everything(&pair, &source, &target);
    }
}

#[test]
fn both_sides_work_through_pgbouncer_which_is_left_with_no_lock_or_setting() {
    let pair = Pair::new(SOURCE, "");
    let pooler = Pooler::start(&[&pair.source, &pair.store], 10);
    do_everything(&pair, &pair.source.url_at(pooler.port), &pair.store.url_at(pooler.port));
    let locks = "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = '$role'";
    assert_eq!(pair.store.rows(locks), ["0"]);
    let mut next_client = postgres::Client::connect(&pair.store.url_at(pooler.port), postgres::NoTls).unwrap();
    assert_eq!(next_client.query_typed("SHOW lock_timeout", &[]).unwrap()[0].get::<_, &str>(0), "0");
}
