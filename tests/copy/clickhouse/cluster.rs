use super::{Both, numbers};
use crate::support::{ClickHouse, Fault, Proxy, Scene};

#[test]
fn rows_are_sharded_by_key_and_either_node_loads_and_answers() {
    let both = Both::on(ClickHouse::shared(), Scene::alone(&numbers(10_000)), true);
    both.copy(&[]).succeeds();
    both.source.sql("UPDATE t SET v = -1 WHERE id < 100");
    let by_second = both.copy_to(&both.store.url_at(both.store.servers.ports[1]), &[]).run();
    assert_eq!(by_second.merged(), "incremental: read 99, +0 ~99 -0");
    for node in [0, 1] {
        let shares =
            "SELECT _shard_num, groupUniqArray(cityHash64(id) % 2), count() > 4000 FROM t GROUP BY 1 ORDER BY 1";
        assert_eq!(both.store.rows_on(node, shares), ["1|[0]|1", "2|[1]|1"]);
        assert_eq!(
            both.store.rows_on(node, "SELECT v FROM t WHERE id = 7 SETTINGS optimize_skip_unused_shards = 1"),
            ["-1"]
        );
    }
    both.verify(&[]).succeeds();
    both.copy_to(&both.store.url().replace("?cluster=two", ""), &[]).run().ends(1, &["?cluster=NAME"]);
}

#[test]
fn what_cannot_be_kept_on_a_cluster_is_refused() {
    let both = Both::on(ClickHouse::shared(), Scene::new(&numbers(1)), true);
    both.copy_to(&both.store.url().replace("two", "mirrored"), &[]).run().ends(1, &["has replicas"]);
    both.store.rows_on(1, "CREATE TABLE t (id Int32, v Int32) ENGINE = Memory");
    both.copy(&["--truncate"]).ends(1, &["is not one that decant made for the cluster"]);
}

#[test]
fn a_node_that_is_lost_fails_the_load_and_the_next_run_finishes_it() {
    let servers = ClickHouse::start();
    let both = Both::on(&servers, Scene::alone(&numbers(400_000)), true);
    both.copy(&["--where", "id < 10"]).succeeds();
    let (proxy, options) =
        (Proxy::start(both.source.cluster.port, Fault::Hold, 6_000_000, 1), ["--chunk-size", "20000"]);
    let command = ["copy", &both.source.url_at(proxy.port), &both.store.url(), "--retries", "1"];
    let running = both.source.decant(&command).args(&options).spawn();
    proxy.wait_until_holding();
    servers.stop_node(1);
    proxy.release();
    running.finish().ends(1, &[&servers.ports[1].to_string(), "is unchanged"]);
    servers.start_node(1);
    assert_eq!(both.store.rows("SELECT count() FROM t"), ["9"]);
    assert!(both.copy(&options).succeeds().table()["rows_resumed"].as_u64().unwrap() > 0);
    both.assert_same("SELECT count(*), sum(id), sum(v) FROM t");
    assert_eq!(both.store.leftovers(), [""; 0]);
}

#[test]
fn a_renamed_table_keeps_its_rows_an_emptied_shard_is_refilled_and_an_altered_table_is_refused() {
    let both = Both::on(ClickHouse::shared(), Scene::new(&numbers(100)), true);
    both.copy(&[]).succeeds();
    [0, 1].into_iter().for_each(|node| drop(both.store.rows_on(node, "RENAME TABLE t TO backup")));
    both.copy(&[]).succeeds();
    assert_eq!(both.store.rows("SELECT count() FROM backup"), ["100"]);
    both.store.rows_on(1, &format!("DROP DATABASE {} SYNC", both.store.name));
    both.copy(&[]).succeeds();
    both.assert_same("SELECT * FROM t");
    both.store.rows("ALTER TABLE t ADD COLUMN mine String");
    both.copy(&[]).ends(1, &["was altered"]);
}
