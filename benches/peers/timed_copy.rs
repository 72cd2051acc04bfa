//! Times one copy into memory through the library, then checks it. The command can't do that: its tables end with it.
//!
//! Usage: `timed_copy TABLE auto|copy|pages [CHECK_SQL]`, with the source in `PG*` variables.
#![allow(clippy::print_stdout)]

use std::time::Instant;

use decant::{CopyJob, CopyOptions, ReadMode, Store};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let read = <ReadMode as clap::ValueEnum>::from_str(&arguments[1], false)?;
    let started = Instant::now();
    let store = Store::new("duckdb::memory:")?;
    CopyJob::new("", CopyOptions { tables: vec![arguments[0].clone()], read, ..Default::default() })
        .run(&store)?
        .into_result()?;
    let seconds = started.elapsed().as_secs_f64();

    let connection = store.connect()?;
    let check = arguments.get(2).map(|sql| connection.query_row(sql, [], |row| row.get::<_, String>(0))).transpose()?;
    println!("{}", serde_json::json!({ "seconds": seconds, "check": check }));
    Ok(())
}
