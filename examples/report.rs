//! Copies the demo's star schema with the library, and runs a report on it.
//!
//! `make demo` runs this. By hand: `report postgres://etl@warehouse/dw duckdb::memory:`
#![allow(clippy::print_stdout)]

use decant::{CopyJob, CopyOptions, Event, Store};

const REPORT: &str = "
    SELECT year, category, count(*), sum(amount - coalesce(discount, 0))::VARCHAR
    FROM dw.sales JOIN dw.dim_date USING (date_wid) JOIN dw.dim_product USING (product_wid)
    GROUP BY ALL ORDER BY year, category";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, source, target] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: report SOURCE TARGET".into());
    };
    let store = Store::new(target)?;
    let options = CopyOptions { tables: vec!["dw.dim_*".into(), "dw.sales".into()], ..Default::default() };
    let job = CopyJob::new(source, options).on_event(|event| {
        if let Event::Finished(table) = event {
            println!("{}: {} rows written in {:.2} s", table.target, table.rows_written, table.seconds);
        }
    });
    job.run(&store)?.into_result()?;

    println!("\nyear  category    sales        revenue");
    for row in store.connect()?.prepare(REPORT)?.query_map([], |row| row.try_into())? {
        let (year, category, sales, revenue): (i16, String, u64, String) = row?;
        println!("{year}  {category:<8} {sales:>8} {revenue:>14}");
    }
    Ok(())
}
