//! The table that the criterion benchmarks read, in the server that `make bench-micro` starts.

use postgres::{Client, NoTls};

pub const ROWS: u64 = 500_000;

/// Creates the table `sample`, and sets up page read.
pub fn sample() -> Client {
    let variable = |name| std::env::var(name).expect("run this with make bench-micro");
    let settings = ["host", "port", "user", "password"]
        .map(|key| format!("{key}={}", variable(format!("PG{}", key.to_uppercase()))));
    let mut client = Client::connect(&settings.join(" "), NoTls).unwrap();
    let create = format!(
        "CREATE TABLE IF NOT EXISTS sample AS
         SELECT n::bigint AS id, CASE WHEN random() < 0.7 THEN n % 900 END AS code, date '2020-01-01' + n / 500 AS day,
                (random() * 10000)::numeric(12, 2) AS amount, left(md5(n::text), n % 32) AS note
         FROM generate_series(1, {ROWS}) AS n"
    );
    client.batch_execute(&create).unwrap();
    client.batch_execute("VACUUM ANALYZE sample").unwrap();
    decant::setup_page_read("", &decant::PageReadSetup::Install { grant: Vec::new() }).unwrap();
    client
}
