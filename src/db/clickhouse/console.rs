//! The `Console` contract for ClickHouse.

use super::catalog::{Listing, Names, Survey};
use super::node::Node;
use super::records;
use super::sql::Table;
use super::store::ChStore;
use super::target::ChTarget;
use crate::config::{DatabaseKind, Templates, statements};
use crate::contract::{Console, Loaded, Notes, Target};
use crate::db::refusals;
use crate::model::{Result, TargetName, Value};

impl ChStore {
    /// The node that a user's SQL runs on, in the address's database if that exists.
    fn for_user(&self) -> Result<Node> {
        let (mut node, database) = (self.entry.clone(), &self.address.database);
        let exists = node.text(&format!("EXISTS DATABASE {} FORMAT TSV", super::sql::name(database)))?.trim() == "1";
        node.settings.extend(exists.then(|| ("database", database.clone())));
        Ok(node)
    }

    pub(super) fn run_script(&self, sql: &str) -> Result<()> {
        let node = self.for_user()?;
        statements(sql, DatabaseKind::Clickhouse).into_iter().try_for_each(|statement| node.execute(statement))
    }
}

pub struct ChConsole(pub ChStore);

impl ChConsole {
    fn target(&self) -> Result<ChTarget<'_>> {
        Ok(ChTarget::new(&self.0, Templates::shared(&[])?, 0))
    }

    /// Where notes are kept.
    fn records(&self) -> Table {
        Table { database: self.0.address.database.clone(), name: records::TABLE.to_owned() }
    }

    fn survey(&self, table: &TargetName) -> Result<(Names, Survey)> {
        let names = Names::of(&self.0, self.0.table(table));
        Survey::take(&self.0, &names).map(|survey| (names, survey))
    }
}

impl Console for ChConsole {
    fn execute(&self, sql: &str, note: Option<(&str, &str)>) -> Result<()> {
        self.target()?.create_database(&self.records()).or_else(|error| match error.kind() {
            // Only a load needs the database to be Atomic.
            crate::model::ErrorKind::Refused => Ok(()),
            _ => Err(error),
        })?;
        self.0.run_script(sql)?;
        note.map_or(Ok(()), |(key, value)| self.set_note(key, Some(value)))
    }

    fn value(&self, sql: &str) -> Result<Value> {
        let rows: Vec<Vec<Option<String>>> = self.0.for_user()?.rows(&format!(
            "SELECT * APPLY toString, * APPLY toTypeName FROM ({}\n) LIMIT 2",
            sql.trim_end().trim_end_matches(';')
        ))?;
        match rows.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [] => Ok(Value::Null),
            [[text, Some(ty)]] => {
                Ok(Value::printed(text.clone(), ["Int", "Decimal", "Float"].iter().any(|word| ty.contains(word))))
            }
            _ => Err(refusals::not_one_value()),
        }
    }

    fn version(&self) -> Result<String> {
        Ok(format!("ClickHouse {}", self.value("SELECT version()")?.text()))
    }

    fn notes(&self) -> Result<Notes> {
        let listing = Listing::read(self.0.first(), &Names::of(&self.0, self.records()))?;
        records::notes(self.0.first(), &listing, &self.records())
    }

    fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.execute("", None)?;
        records::create(self.0.first(), &self.records())?;
        records::set_note(self.0.first(), &self.records(), key, value)
    }

    fn record(&self, table: &TargetName) -> Result<Option<Loaded>> {
        Ok(self.target()?.inspect(table)?.existing.and_then(|existing| existing.loaded))
    }

    fn forget_mark(&self, table: &TargetName) -> Result<()> {
        let (names, Survey { standing, .. }) = self.survey(table)?;
        let Some((uuid, mut record)) = standing.and_then(|standing| Some((standing.front.uuid, standing.record?)))
        else {
            return Ok(());
        };
        record.loaded = record.loaded.reset();
        records::publish(self.0.first(), &names.table, &[(uuid, record)].into())
    }

    fn default_schema(&self) -> Result<String> {
        Ok(self.0.address.database.clone())
    }

    fn table_sql(&self, table: &TargetName) -> Result<String> {
        Ok(self.0.table(table).to_string())
    }

    fn drop_tables(&self, tables: &[TargetName]) -> Result<()> {
        let target = self.target()?;
        for names in tables.iter().map(|table| Names::of(&self.0, self.0.table(table))) {
            let listings = self.0.on_each(|node| {
                target.drop_tables(node, std::slice::from_ref(&names.table))?;
                Listing::read(node, &names)
            })?;
            target.clear_away(&names, &listings, &[])?;
        }
        Ok(())
    }

    fn tidy(&self) -> Result<()> {
        self.target()?.tidy()
    }
}
