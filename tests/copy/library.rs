//! The library, and the demo that is built on it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use decant::{Cancel, CopyJob, CopyOptions, ErrorKind, Event, Mode, Status, Store, Verdict};

use crate::support::{Fault, Proxy, Scene};

const TABLE: &str = "CREATE TABLE t AS SELECT n, 1 AS version FROM generate_series(1, 300000) n";

fn job(source: String) -> CopyJob {
    CopyJob::new(source, CopyOptions::default())
}

#[test]
fn events_and_the_report_agree_even_inside_a_tokio_runtime() {
    let scene = Scene::new(TABLE);
    let (store, heard) = (Store::new("duckdb::memory:").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = heard.clone();
    let job = job(scene.url()).on_event(move |event| match event {
        Event::Started { table, .. } => log.lock().unwrap().push(format!("started {table}")),
        Event::Progress { rows: 300_000, .. } => log.lock().unwrap().push("all rows".to_owned()),
        Event::Finished(table) => log.lock().unwrap().push(format!("{:?}", table.status)),
        _ => {}
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let report = runtime.block_on(async { job.run(&store) }).unwrap().into_result().unwrap();
    assert_eq!(*heard.lock().unwrap(), ["started t", "all rows", "Completed"]);
    let rows: u64 = store.connect().unwrap().query_row("SELECT count(*) FROM t", [], |row| row.get(0)).unwrap();
    assert_eq!((rows, report.tables[0].rows_written), (300_000, 300_000));
}

#[test]
fn queries_during_reloads_see_old_rows_or_new_rows() {
    let scene = Scene::new(TABLE);
    for target in ["duckdb::memory:", scene.path("out.duckdb").to_str().unwrap()] {
        let (store, done) = (Store::new(target).unwrap(), AtomicBool::new(false));
        let settings = "SELECT current_setting('threads') || current_setting('checkpoint_threshold')";
        let read_settings = || store.connect().unwrap().query_row(settings, [], |row| row.get::<_, String>(0)).unwrap();
        let before = read_settings();
        job(scene.url()).run(&store).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let dashboard = store.connect().unwrap();
                while !done.load(Ordering::Relaxed) {
                    let seen = dashboard
                        .query_row("SELECT count(*), count(DISTINCT version) FROM t", [], |row| row.try_into());
                    assert_eq!(seen, Ok((300_000, 1)));
                }
            });
            let reloads = [(); 2].map(|()| {
                scene.sql("UPDATE t SET version = version + 1");
                job(scene.url()).run(&store).map(|report| report.status).ok()
            });
            done.store(true, Ordering::Relaxed);
            assert_eq!(reloads, [Some(Status::Completed); 2]);
        });
        assert_eq!(read_settings(), before);
    }
}

#[test]
fn a_second_loader_is_refused_and_the_first_can_be_cancelled() {
    let scene = Scene::new(TABLE);
    let path = scene.path("out.duckdb");
    let (store, cancel) = (Store::new(path.to_str().unwrap()).unwrap(), Cancel::default());
    let proxy = Proxy::start(scene.cluster.port, Fault::Hold, 0, 1);
    let first = job(scene.url_at(proxy.port)).cancelled_by(cancel.clone());
    std::thread::scope(|scope| {
        let first = scope.spawn(|| first.run(&store).unwrap());
        proxy.wait_until_holding();
        let second = job(scene.url()).run(&store).unwrap().into_result();
        let reopened = Store::new(path.to_str().unwrap()).unwrap().connect().map(drop);
        cancel.cancel();
        assert_eq!(first.join().unwrap().status, Status::Interrupted);
        assert_eq!(second.unwrap_err().to_string(), "public.t: another copy is loading t");
        assert_eq!(reopened.unwrap_err().kind(), ErrorKind::Refused);
    });
    proxy.release();
}

#[test]
fn the_demos_star_schema_copies_exactly() {
    let scene = Scene::new(&include_str!("../../fixtures/star_schema.sql").replace(":rows", "5000"));
    assert_eq!(scene.copy(&["dw.*"]).succeeds().targets().len(), 4);
    scene.assert_same(
        "SELECT sales.*, product, region FROM dw.sales JOIN dw.dim_product USING (product_wid) JOIN dw.dim_store \
         USING (store_wid)",
    );
}

#[test]
fn an_in_memory_store_is_merged_into_verified_and_repaired() {
    let scene = Scene::alone(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, 0 \
        FROM generate_series(1, 20000) n",
    );
    let (store, job) = (Store::new("duckdb::memory:").unwrap(), job(scene.url()));
    job.run(&store).unwrap().into_result().unwrap();
    for round in 0..12 {
        scene.sql(&format!("UPDATE t SET v = v + 1 WHERE id % 4 = {round} % 4; DELETE FROM t WHERE id = {round} + 1"));
        let table = job.run(&store).unwrap().into_result().unwrap().tables.remove(0);
        assert_eq!((table.mode, table.rows_deleted), (Mode::Incremental, 1));
    }
    let connection = store.connect().unwrap();
    let stored = "SELECT estimated_size FROM duckdb_tables() WHERE table_name = 't'";
    assert!(connection.query_row(stored, [], |row| row.get::<_, u64>(0)).unwrap() < 40_000, "deleted rows pile up");
    assert_eq!(job.verify(&store).unwrap().status, Verdict::Equal);
    connection.execute_batch("UPDATE t SET v = -1 WHERE id = 100").unwrap();
    assert_eq!(job.verify(&store).unwrap().tables[0].differences[0].key, "id=100");
    assert_eq!(job.repair(&store).unwrap().status, Verdict::Repaired);
}
