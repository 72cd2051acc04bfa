//! What every target must do: killed anywhere and run again, it ends equal to the source, and its readers see only
//! old rows or new rows meanwhile.
//!
//! A new target implements [`Subject`], and gets every test here from one line of `conforms!`.

mod soak;
mod subjects;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use fastrand::Rng;

use self::soak::soak;
use self::subjects::{ClickHouseTarget, DuckDbFile, Files, Postgres};
use crate::support::{Decant, Fault, Proxy, Scene};

pub trait Subject {
    /// Part of the message for a full disk.
    const DISK_FULL: &str = "No space left";

    fn new(scene: &Scene<'static>) -> Self;

    /// The command's TARGET.
    fn argument(&self) -> String;

    /// Each row as text, with `|` between values.
    fn rows(&self, scene: &Scene, sql: &str) -> Vec<String>;

    /// Arranges for the command to be killed just before or just after one of its durable writes. Steps count from
    /// 0, and past the last, the command is not killed.
    fn killed_at(&self, command: Decant, step: u64) -> Decant {
        command.with_disk_fault("KILL_AT_STEP", step)
    }

    /// Arranges for the store to run out of space partway through a load of some megabytes.
    fn filling_up(&self, command: Decant) -> Decant;

    /// The names of staging tables, and of other things that only an unfinished load should have.
    fn leftovers(&self, scene: &Scene) -> Vec<String>;
}

/// The tests that every target passes, and those named after it, which depend on what it promises.
macro_rules! conforms {
    ($name:ident, $subject:ty, $($more:ident),+) => {
        conforms!(
            @each $name,
            $subject,
            a_reload_survives_a_kill_at_every_durable_step,
            random_kills_under_a_changing_source_lose_and_double_nothing,
            a_kill_at_seventy_percent_keeps_forty,
            a_full_disk_fails_with_the_cause_and_loses_nothing,
            soak,
            $($more),+
        );
    };
    (@each $name:ident, $subject:ty, $($test:ident),+) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$test::<$subject>();
            })+
        }
    };
}

conforms!(
    duckdb_file,
    super::DuckDbFile,
    merges_that_go_together_survive_a_kill_at_every_durable_step,
    tables_that_go_together_wait_for_one_that_fails
);
conforms!(
    postgres,
    super::Postgres,
    merges_that_go_together_survive_a_kill_at_every_durable_step,
    tables_that_go_together_wait_for_one_that_fails
);
conforms!(
    clickhouse,
    super::ClickHouseTarget<false>,
    a_merge_and_a_small_reload_survive_a_kill_at_every_durable_step,
    going_together_is_refused
);
conforms!(
    clickhouse_cluster,
    super::ClickHouseTarget<true>,
    a_merge_and_a_small_reload_survive_a_kill_at_every_durable_step,
    going_together_is_refused
);
conforms!(files, super::Files, going_together_is_refused);

const ROWS: u32 = 400_000;

struct Trial<S> {
    scene: Scene<'static>,
    subject: S,
    tables: Vec<&'static str>,
    random: Rng,
}

impl<S: Subject> Trial<S> {
    /// Each table is given as its name, its rows and whether it has a key.
    fn new(tables: &[(&'static str, u32, bool)]) -> Trial<S> {
        let scene = Scene::alone("");
        for (name, rows, keyed) in tables {
            let index = if *keyed {
                format!("ALTER TABLE {name} ADD PRIMARY KEY (id)")
            } else {
                format!("CREATE INDEX ON {name} (id)")
            };
            scene.sql(&format!(
                "CREATE TABLE {name} AS SELECT n AS id, n % 1000 AS v FROM generate_series(1, {rows}) n; {index}"
            ));
            scene.vacuum(name);
        }
        Trial {
            subject: S::new(&scene),
            scene,
            tables: tables.iter().map(|table| table.0).collect(),
            random: Rng::with_seed(11),
        }
    }

    fn copy_from(&self, source: &str, options: &[&str]) -> Decant {
        self.scene.decant(&[&["copy", source, &self.subject.argument(), "--json"], options].concat())
    }

    fn copy(&self, options: &[&str]) -> Decant {
        self.copy_from(&self.scene.url(), options)
    }

    fn totals(&self) -> String {
        let each = self
            .tables
            .iter()
            .map(|table| format!("SELECT '{table}', count(*), sum(id::bigint * (v + 1)), sum(v) FROM {table}"));
        format!("SELECT * FROM ({}) AS totals ORDER BY 1", each.collect::<Vec<_>>().join(" UNION ALL "))
    }

    fn in_source(&self) -> Vec<String> {
        self.scene.rows(&self.totals())
    }

    fn in_target(&self) -> Vec<String> {
        self.subject.rows(&self.scene, &self.totals())
    }

    /// Updates, deletes and inserts in one part of each table, so that other parts stay as they were.
    fn change(&mut self) -> String {
        let (at, tables) = (self.random.u32(1..ROWS), self.tables.iter());
        tables
            .map(|table| {
                let near = |offset: u32| {
                    format!(
                        "id IN (SELECT id FROM {table} WHERE id >= {at} % (SELECT max(id) \
                    FROM {table}) ORDER BY id OFFSET {offset} LIMIT 3)"
                    )
                };
                format!(
                    "UPDATE {table} SET v = v + 1 WHERE {}; DELETE FROM {table} WHERE {}; INSERT INTO {table} \
                    SELECT max(id) + 1, 5 FROM {table};",
                    near(0),
                    near(9)
                )
            })
            .collect()
    }

    fn change_source(&mut self) {
        let change = self.change();
        self.scene.sql(&change);
    }

    /// Runs the command to its end, and returns the rows that it resumed.
    #[track_caller]
    fn finish(&self, options: &[&str]) -> u64 {
        let report = self.copy(options).run().succeeds().json();
        assert_eq!(self.in_target(), self.in_source());
        assert_eq!(self.subject.leftovers(&self.scene), [""; 0]);
        report["tables"].as_array().unwrap().iter().map(|table| table["rows_resumed"].as_u64().unwrap()).sum()
    }

    /// Returns the rows that were resumed in all.
    fn kill_at_every_step(&mut self, options: &[&str]) -> u64 {
        self.finish(options);
        let (mut resumed, mut killed_after_publishing) = (0, false);
        for step in 0.. {
            let old = self.in_source();
            self.change_source();
            let killed = self.subject.killed_at(self.copy(options), step).run();
            let found = self.in_target();
            assert!(found == old || found == self.in_source(), "step {step} shows {found:?}");
            if killed.code.is_some() {
                killed.succeeds();
                break;
            }
            killed_after_publishing |= found != old;
            self.change_source();
            resumed += self.finish(options);
        }
        assert!(killed_after_publishing);
        resumed
    }
}

fn a_reload_survives_a_kill_at_every_durable_step<S: Subject>() {
    let mut trial = Trial::<S>::new(&[("keyless", ROWS, false)]);
    trial.scene.set_up_page_read();
    assert!(trial.kill_at_every_step(&["--chunk-size", "125000"]) > 0);
}

fn merges_that_go_together_survive_a_kill_at_every_durable_step<S: Subject>() {
    Trial::<S>::new(&[("dimension", 500, true), ("facts", 20_000, true), ("keyless", 500, false)])
        .kill_at_every_step(&["--together"]);
}

fn a_merge_and_a_small_reload_survive_a_kill_at_every_durable_step<S: Subject>() {
    for table in [("facts", 20_000, true), ("small", 500, false)] {
        Trial::<S>::new(&[table]).kill_at_every_step(&[]);
    }
}

fn going_together_is_refused<S: Subject>() {
    let trial = Trial::<S>::new(&[("dimension", 1, true), ("facts", 1, true)]);
    trial.copy(&["--together"]).run().ends(2, &["can't publish several tables in one step"]);
    trial.finish(&[]);
}

fn random_kills_under_a_changing_source_lose_and_double_nothing<S: Subject>() {
    let mut trial = Trial::<S>::new(&[("keyed", ROWS, true), ("keyless", ROWS, false)]);
    let started = Instant::now();
    trial.finish(&[]);
    let whole_run = started.elapsed();
    for round in 0..4 {
        let options = ["--mode", ["auto", "full"][round % 2]];
        let (changes, pauses): (Vec<_>, Vec<_>) =
            (0..3).map(|_| (trial.change(), whole_run.mul_f64(trial.random.f64() * 0.8))).unzip();
        let (done, mut writer) = (AtomicBool::new(false), trial.scene.connect());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for change in changes.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
                    writer.batch_execute(&format!("BEGIN; {change}; SELECT pg_sleep(0.05); COMMIT")).unwrap();
                }
            });
            for (pause, signal) in pauses.into_iter().zip(["KILL", "INT", "KILL"]) {
                let running = trial.copy(&options).spawn();
                std::thread::sleep(pause);
                running.signal(signal);
                running.finish();
            }
            done.store(true, Ordering::Relaxed);
        });
        trial.finish(&options);
    }
}

fn a_kill_at_seventy_percent_keeps_forty<S: Subject>() {
    let trial = Trial::<S>::new(&[("large", 3_000_000, false)]);
    // COPY sends 23 bytes for each of these rows.
    let proxy = Proxy::start(trial.scene.cluster.port, Fault::Hold, 3_000_000 * 23 * 7 / 10, 1);
    let running = trial.copy_from(&trial.scene.url_at(proxy.port), &[]).spawn();
    proxy.wait_until_holding();
    running.signal("KILL");
    assert_eq!(running.finish().code, None);
    proxy.release();
    let resumed = trial.finish(&[]);
    assert!((1_200_000..=2_200_000).contains(&resumed), "{resumed}");
}

fn a_full_disk_fails_with_the_cause_and_loses_nothing<S: Subject>() {
    let mut trial = Trial::<S>::new(&[("keyless", ROWS, false)]);
    trial.finish(&[]);
    let old = trial.in_source();
    trial.scene.sql("UPDATE keyless SET v = hashint4(id) / 1000");
    trial.subject.filling_up(trial.copy(&[])).run().ends(1, &[S::DISK_FULL]);
    assert_eq!(trial.in_target(), old);
    trial.change_source();
    trial.finish(&[]);
}

fn tables_that_go_together_wait_for_one_that_fails<S: Subject>() {
    let mut trial = Trial::<S>::new(&[("dimension", 100, true), ("facts", 100, false)]);
    trial.finish(&["--together"]);
    let old = trial.in_source();
    trial.change_source();
    trial.scene.sql("REVOKE ALL ON dimension FROM $role");
    trial
        .copy(&["--together"])
        .run()
        .ends(1, &["public.facts: not published, as it goes together with public.dimension"]);
    assert_eq!(trial.in_target(), old);
    trial.scene.sql("GRANT SELECT ON dimension TO $role");
    trial.finish(&["--together"]);
}
