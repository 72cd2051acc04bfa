//! Over random schemas and histories, page read and COPY both give the rows that the server itself prints.
//!
//! `SEEDS=500 make test ARGS=page_property` runs more of them.

use std::sync::atomic::{AtomicBool, Ordering};

use decant::{Amount, CopyJob, CopyOptions, PageCounts, ReadMode, ReadPath, Store};
use fastrand::Rng;

use crate::support::{Cluster, Scene, assert_same_rows};

/// A type, a random value of it, a constant, and its text in the source and in the target, with `@` for the column.
struct Kind(&'static str, &'static str, &'static str, &'static str, &'static str);

const PLAIN: &str = "@::text";
const ITEMS: &str = "array_to_string(@::text[], ',', '-')";
const LISTED: &str = "array_to_string(list_transform(@, lambda item: coalesce(item::text, '-')), ',')";
const KINDS: [Kind; 28] = [
    Kind(
        "jsonb",
        r#"CASE (random() * 4)::int WHEN 0 THEN to_jsonb(round(((random() - 0.5) * 10 ^ (random() * 24 - 12))::numeric, (random() * 70)::int))
           WHEN 1 THEN to_jsonb(chr(1 + (random() * 127)::int) || 'é\"')
           WHEN 2 THEN to_jsonb(array_fill(random() < 0.5, ARRAY[(random() ^ 9 * 900)::int]))
           ELSE jsonb_build_object(left('key', (random() * 3)::int), random(), 'in', jsonb_build_array(NULL, 0, '{}'::jsonb, 1e9),
               'many', (SELECT jsonb_object_agg(n, n / 8.0) FROM generate_series(1, 40) n WHERE random() < 0.9)) END"#,
        r#"'{"a": [1]}'"#,
        PLAIN,
        PLAIN,
    ),
    Kind("mood", "(ARRAY['sad', 'a, b', ''])[1 + (random() * 2)::int]", "'sad'", PLAIN, PLAIN),
    Kind(
        "smallint[]",
        "(ARRAY[1, nullif(random() < 0.5, true)::int, 3])[1:(random() * 3)::int]",
        "'{7}'",
        ITEMS,
        LISTED,
    ),
    Kind(
        "bigint[]",
        "array_fill(nullif((random() * 3)::int, 0), ARRAY[(random() ^ 9 * 2000)::int])",
        "'{NULL}'",
        ITEMS,
        LISTED,
    ),
    Kind("text[]", "string_to_array(md5(random()::text), 'a', '')", "'{}'", ITEMS, LISTED),
    Kind("char(3)[]", "ARRAY['a', NULL, left(random()::text, 3)]", "'{b}'", ITEMS, LISTED),
    Kind("numeric(9,2)[]", "ARRAY[1 + random() * 999, NULL, -1 - random()]", "'{1.5}'", ITEMS, LISTED),
    Kind("uuid[]", "ARRAY[NULL, md5(random()::text)]", "'{}'", ITEMS, LISTED),
    Kind("boolean", "random() < 0.5", "true", PLAIN, PLAIN),
    Kind("smallint", "random() * 65534 - 32767", "-7", PLAIN, PLAIN),
    Kind("integer", "random() * 4e9 - 2e9", "42", PLAIN, PLAIN),
    Kind("bigint", "random() * 1.8e19 - 9e18", "9007199254740993", PLAIN, PLAIN),
    Kind("real", "floor(random() * 1e5) / 8", "1.5", "(@ * 8)::bigint::text", "(@ * 8)::bigint::text"),
    Kind("float8", "floor(random() * 1e12) / -8", "2.25", "(@ * 8)::bigint::text", "(@ * 8)::bigint::text"),
    Kind("numeric(4,1)", "random() * 1998 - 999", "0.5", PLAIN, PLAIN),
    Kind("numeric(18,7)", "(random() - 0.5) * 10 ^ floor(random() * 19 - 7)", "-10000", PLAIN, PLAIN),
    Kind("numeric(38,14)", "(random() - 0.5)::numeric * 7 ^ floor(random() * 42 - 14)::numeric", "1e20", PLAIN, PLAIN),
    // A long display scale forces the long stored form.
    Kind(
        "numeric",
        "round(round((random() * 2e6 - 1e6)::numeric, 3), (random() * 90)::int)",
        "3.25",
        "round(@, 3)::text",
        "@::decimal(18,3)::text",
    ),
    Kind("text", "left(repeat(md5(random()::text) || 'é', 9), (random() ^ 3 * 290)::int)", "'dëfault'", PLAIN, PLAIN),
    Kind("char(12)", "left(' ' || md5(random()::text), (random() * 12)::int)", "'ab'", PLAIN, PLAIN),
    // Now and then compressed in line, or moved to the TOAST table.
    Kind(
        "varchar",
        "repeat(md5(random()::text), CASE WHEN random() < 0.998 THEN 1 ELSE 10 ^ (2 + random() * 3) END::int)",
        "''",
        "md5(@)",
        "md5(@)",
    ),
    Kind(
        "bytea",
        "substr(decode(repeat(md5(random()::text), 10), 'hex'), (random() * 161)::int)",
        r"'\x00ff'",
        "md5(@)",
        "md5(@)",
    ),
    Kind("json", "json_build_array(random())", "'{}'", PLAIN, PLAIN),
    Kind("uuid", "md5(random()::text)", "'f81d4fae-7dec-11d0-a765-00a0c91e6bf6'", PLAIN, PLAIN),
    Kind("date", "date '1000-01-01' + (random() * 2e6)::int", "'infinity'", PLAIN, PLAIN),
    Kind("time", "time '00:00' + random() * interval '24 h'", "'24:00'", PLAIN, PLAIN),
    Kind(
        "timestamptz",
        "to_timestamp(random() * 8e9 - 2e9)",
        "'2001-02-03 04:05:06.789+02'",
        "(extract(epoch FROM @) * 1e6)::bigint::text",
        "epoch_us(@)::text",
    ),
    Kind(
        "interval",
        "make_interval(months => (random() * 11)::int, days => (random() * 90 - 45)::int, secs => floor(random() * \
         59))",
        "'1 mon -2 days'",
        "extract(month FROM @) || ' ' || extract(day FROM @) || ' ' || extract(second FROM @)::int",
        "month(@) || ' ' || day(@) || ' ' || second(@)",
    ),
];

struct Table<'a> {
    scene: &'a Scene<'a>,
    random: Rng,
    /// Each column's name, kind and share of NULLs.
    columns: Vec<(String, &'static Kind, f64)>,
    added: usize,
    has_dropped_columns: bool,
}

impl Table<'_> {
    fn add_column(&mut self) {
        let (kind, name) = (&KINDS[self.random.usize(..KINDS.len())], format!("c{}", self.added));
        let default = if self.random.bool() { kind.2 } else { "NULL" };
        // Old rows must keep the default that the column was added with.
        self.scene.sql(&format!(
            "ALTER TABLE t ADD {name} {} DEFAULT {default}; ALTER TABLE t ALTER {name} DROP DEFAULT",
            kind.0
        ));
        self.columns.push((name, kind, [0.0, 0.0, 0.3, 0.97][self.random.usize(..4)]));
        self.added += 1;
    }

    fn value(&self, column: usize) -> String {
        let (_, Kind(ty, value, ..), nulls) = self.columns[column];
        format!("CASE WHEN random() >= {nulls} THEN ({value})::{ty} END")
    }

    fn write(&mut self) -> String {
        let share = self.random.f64().powi(3);
        let column = self.random.usize(..self.columns.len());
        match self.random.u8(..4) {
            0 => format!("UPDATE t SET {} = {} WHERE random() < {share}", self.columns[column].0, self.value(column)),
            1 => format!("DELETE FROM t WHERE random() < {share} / 2"),
            _ => {
                let values: Vec<_> = (0..self.columns.len()).map(|column| self.value(column)).collect();
                format!(
                    "INSERT INTO t SELECT {} FROM generate_series(1, {})",
                    values.join(", "),
                    self.random.u32(1..700)
                )
            }
        }
    }

    fn step(&mut self) {
        let write = self.write();
        match self.random.u8(..40) {
            0..=3 => self.add_column(),
            4 if self.columns.len() > 1 => {
                let (name, ..) = self.columns.remove(self.random.usize(..self.columns.len()));
                self.scene.sql(&format!("ALTER TABLE t DROP {name}"));
                self.has_dropped_columns = true;
            }
            5..=7 => self.scene.sql(&format!("BEGIN; {write}; ROLLBACK")),
            8..=9 => self.scene.sql(&format!("BEGIN; {write}; SAVEPOINT s; {write}; ROLLBACK TO s; COMMIT")),
            // A row that was only locked keeps an xmax on an all-visible page.
            10 => self.scene.sql("SELECT FROM t WHERE random() < 0.1 FOR UPDATE"),
            11..=13 => self.scene.sql(["VACUUM t", "VACUUM FREEZE t", "VACUUM FULL t"][self.random.usize(..3)]),
            _ => self.scene.sql(&write),
        }
    }

    /// Copies by one path while another connection works on the table without changing what it holds.
    fn copy_and_compare(&mut self, read: ReadMode, seed: u64) -> PageCounts {
        let wanted: Vec<_> = self
            .columns
            .iter()
            .enumerate()
            .filter(|(index, _)| *index == 0 || self.random.u8(..5) > 0)
            .map(|(_, c)| c.clone())
            .collect();
        let options = CopyOptions {
            tables: vec!["t".into()],
            columns: wanted.iter().rev().map(|(name, ..)| name.parse().unwrap()).collect(),
            read,
            batch_size: Some(self.random.usize(10..3000)),
            fetch_size: Some(Amount::Bytes(self.random.u64(1..40) * 8192)),
            readers: Some(2),
            ..Default::default()
        };
        let (store, done, mut other) =
            (Store::new("duckdb::memory:").unwrap(), AtomicBool::new(false), self.scene.connect());
        let churn = [
            "UPDATE t SET @ = @ WHERE ctid < '(1,0)' AND random() < 0.1",
            "BEGIN; DELETE FROM t WHERE ctid = '(3,1)'; ROLLBACK",
            "VACUUM t",
        ];
        let report = std::thread::scope(|scope| {
            scope.spawn(|| {
                for sql in churn.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
                    other.batch_execute(&sql.replace('@', &wanted[0].0)).unwrap();
                }
            });
            let report = CopyJob::new(self.scene.url(), options).run(&store);
            done.store(true, Ordering::Relaxed);
            report
                .and_then(decant::Report::into_result)
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"))
                .tables
                .remove(0)
        });
        assert_eq!(
            report.read_path == ReadPath::Pages,
            read == ReadMode::Auto && !self.has_dropped_columns,
            "seed {seed}"
        );

        let query = |text: fn(&Kind) -> &str| {
            let values: Vec<_> = wanted
                .iter()
                .map(|(name, kind, _)| format!("coalesce({}, 'NULL')", text(kind).replace('@', name)))
                .collect();
            format!("SELECT concat_ws('|', {}) FROM t", values.join(", "))
        };
        let mut expected = self.scene.rows(&query(|kind| kind.3));
        let connection = store.connect().unwrap();
        let mut statement = connection.prepare(&query(|kind| kind.4)).unwrap();
        let mut found: Vec<String> = statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        expected.sort();
        found.sort();
        assert!(expected == found, "seed {seed}, {read:?}: {:?}", expected.iter().zip(&found).find(|(a, b)| a != b));
        report.pages
    }

    /// Page read into PostgreSQL builds its rows by other code.
    fn copy_to_postgres(&self, store: &Scene, seed: u64) {
        let options = CopyOptions { tables: vec!["t".into()], truncate: true, allow_empty: true, ..Default::default() };
        let report = CopyJob::new(self.scene.url(), options).run(&Store::new(&store.url()).unwrap());
        report.and_then(decant::Report::into_result).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_same_rows(self.scene.rows("TABLE t"), store.rows("TABLE t"));
    }
}

#[test]
fn both_read_paths_give_the_servers_own_rows() {
    // In a shared cluster, other tests' transactions would keep pages from becoming all-visible.
    let cluster = Cluster::start();
    let scene = Scene::on(&cluster, "", "CREATE TYPE mood AS ENUM ('sad', 'a, b', '')");
    scene.set_up_page_read();
    let (mut pages, store) = (PageCounts::default(), Scene::store_on(&cluster, ""));
    for seed in 0..std::env::var("SEEDS").map_or(30, |seeds| seeds.parse().unwrap()) {
        let mut table = Table {
            scene: &scene,
            random: Rng::with_seed(seed),
            columns: Vec::new(),
            added: 0,
            has_dropped_columns: false,
        };
        let fill = table.random.u8(50..=100);
        scene.sql(&format!(
            "SELECT setseed({}); DROP TABLE IF EXISTS t; CREATE TABLE t () WITH (fillfactor = {fill})",
            table.random.f64()
        ));
        (0..[1, 4, 9, 20, 70][seed as usize % 5]).for_each(|_| table.add_column());
        (0..12).for_each(|_| table.step());
        scene.sql("VACUUM t");
        if table.random.u8(..3) == 0 {
            table.step();
        }
        table.copy_to_postgres(&store, seed);
        pages += table.copy_and_compare(ReadMode::Auto, seed);
        table.copy_and_compare(ReadMode::Copy, seed);
    }
    assert!(pages.decoded > 300 && pages.by_copy > 20, "the histories should exercise both: {pages:?}");
}
