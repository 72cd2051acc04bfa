//! Writing a first `decant.toml` from the source's catalog.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use super::Project;
use crate::app::{Store, on_own_thread};
use crate::config::DatabaseKind;
use crate::db::clickhouse::Address;
use crate::db::postgres::{Catalog, Server, without_password};
use crate::model::{Cancel, Error, Result, TargetName};

const OPENING: &str = "# decant run keeps these tables fresh, and decant check tests this file.
# Every option of decant copy is a key of a task, and under [executor] a default for all of them.
";
const CLOSING: &str = r#"
# A task can also run SQL, on the target unless `on` names another connection. What it reads and writes sets the order.
# [tasks.daily_totals]
# sql = "create or replace table daily as select order_dt, sum(amount) from sales group by 1"
# reads = ["sales"]
# writes = ["daily"]
"#;

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

impl Project {
    /// Writes a new file with a copy task for each of `tables`, or for every table. Returns what the user should know.
    pub fn init(path: &Path, source: &str, target: &str, tables: &[String]) -> Result<Vec<String>> {
        Store::new(target)?;
        let (tables, keyed) = on_own_thread(|| {
            let mut catalog = Catalog::connect(&Server::parse(source)?, &Cancel::default())?;
            Ok::<_, Error>((catalog.tables(tables)?, catalog.keyed_tables()?))
        })?;
        let (mut text, mut notes) = (
            format!("{OPENING}\n[connections]\n"),
            vec![format!("Wrote {}, with {} task(s).", path.display(), tables.len())],
        );
        for (name, given) in [("source", source), ("target", target)] {
            let ((url, had_password), places) = match DatabaseKind::of(given) {
                DatabaseKind::Postgresql => (without_password(given)?, "~/.pgpass or PGPASSWORD"),
                DatabaseKind::Clickhouse => (
                    Address::parse(given).map(|address| (address.to_string(), address.has_password()))?,
                    "CLICKHOUSE_PASSWORD",
                ),
                _ => ((given.to_owned(), false), ""),
            };
            if had_password {
                let advice = format!(
                    "The {name}'s password is left out. Put it in {places}, or write ${{VARIABLE}} in its place."
                );
                text += &format!("# {advice}\n");
                notes.push(advice);
            }
            text += &format!("{name} = {}\n", quoted(&url));
        }
        let mut taken = HashSet::new();
        for (table, target) in tables {
            let plain = target.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let name = (1..)
                .map(|number| if number == 1 { plain.clone() } else { format!("{plain}_{number}") })
                .find(|name| taken.insert(name.clone()));
            let usual = TargetName {
                schema: Some(table.schema.clone()).filter(|schema| schema != "public"),
                name: table.name.clone(),
            };
            let copy = if target == usual { table.to_string() } else { format!("{table}={target}") };
            text += &format!("\n[tasks.{}]\ncopy = {}\n", name.unwrap_or_default(), quoted(&copy));
            if !keyed.contains(&table) {
                text += "# It has no primary key, so each run reloads it. To merge changes, name its key:\n# key = [\"id\"]\n";
            }
        }
        let written = std::fs::File::create_new(path).and_then(|mut file| file.write_all((text + CLOSING).as_bytes()));
        written.map(|()| notes).map_err(|error| Error::usage(format!("can't write {}: {error}", path.display())))
    }
}
