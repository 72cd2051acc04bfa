//! Queries from clients that may only read the published tables.

mod guard;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::StructArray;
use duckdb::{Connection, params_from_iter};
use parking_lot::Mutex;
use serde_json::Value;

use self::guard::{Known, Uses};
use super::database::Database;
use crate::model::{Cancel, Error, Result, quote_literal};

const MAX_PARSED: usize = 256;
const MAX_PARSED_BYTES: usize = 16 << 10;

/// Temporary views and macros, made for each query that names one. Their names begin with `pg_`.
pub struct Extras {
    pub names: Vec<String>,
    pub sql: String,
}

pub struct Reader {
    database: Arc<Database>,
    extras: Extras,
    known: Mutex<Known>,
    /// By their text. A dashboard sends the same few queries again and again.
    parsed: Mutex<HashMap<String, Uses>>,
}

/// A query that passed the guard, in a read-only transaction of its own.
pub struct Admitted<'a> {
    connection: &'a Connection,
    sql: &'a str,
}

pub struct Request<'a> {
    pub sql: &'a str,
    pub time_zone: &'a str,
    pub cancel: &'a Cancel,
    /// The error for a query on the store's tables, while they can't be read.
    pub obstacle: Option<Error>,
}

impl Reader {
    pub fn new(database: Arc<Database>, extras: Extras) -> Result<Reader> {
        let known = Mutex::new(Known::read(&database.connect()?)?);
        Ok(Reader { database, extras, known, parsed: Mutex::default() })
    }

    /// Runs `work` on the query, if it may be run, until that ends or is cancelled.
    pub fn with_query<T>(&self, request: Request, work: impl FnOnce(&Admitted) -> Result<T>) -> Result<T> {
        let connection = self.database.connect()?;
        let interrupt = connection.interrupt_handle();
        let result = request.cancel.while_watching(
            |_| interrupt.interrupt(),
            || self.admit(&connection, &request).and_then(|admitted| work(&admitted)),
        );
        result.or_else(|error| request.cancel.check().and(Err(error)))
    }

    fn parse(&self, connection: &Connection, query: &str) -> Result<Uses> {
        if let Some(uses) = self.parsed.lock().get(query) {
            return Ok(uses.clone());
        }
        let sql = "SELECT json_serialize_sql(?::VARCHAR, skip_null := true, skip_empty := true)::VARCHAR";
        let uses = Uses::of(&connection.query_row(sql, [query], |row| row.get::<_, String>(0))?)?;
        let mut parsed = self.parsed.lock();
        if parsed.len() == MAX_PARSED {
            parsed.clear();
        }
        parsed.extend((query.len() <= MAX_PARSED_BYTES).then(|| (query.to_owned(), uses.clone())));
        Ok(uses)
    }

    fn admit<'a>(&self, connection: &'a Connection, request: &Request<'a>) -> Result<Admitted<'a>> {
        let mut uses = self.parse(connection, request.sql)?;
        let has_extras = uses.remove_all(&self.extras.names);
        if let Some(obstacle) = request.obstacle.clone().filter(|_| uses.has_tables()) {
            return Err(obstacle);
        }
        if uses.check(&self.known.lock()).is_err() {
            let known = Known::read(connection)?;
            let verdict = uses.check(&known);
            *self.known.lock() = known;
            verdict?;
        }
        if has_extras {
            connection.execute_batch(&self.extras.sql)?;
        }
        let zone = quote_literal(request.time_zone);
        connection.execute_batch(&format!("SET SESSION TimeZone = {zone}; BEGIN TRANSACTION READ ONLY"))?;
        Ok(Admitted { connection, sql: request.sql })
    }
}

impl Admitted<'_> {
    /// The name and DuckDB's type of each column.
    pub fn columns(&self, values: &[Option<String>]) -> Result<Vec<(String, String)>> {
        let mut statement = self.connection.prepare(&format!("DESCRIBE {}", self.sql))?;
        let rows = statement.query_map(params_from_iter(values), |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// DuckDB's type for each parameter whose place shows one, by its number.
    pub fn parameter_types(&self) -> Result<HashMap<usize, String>> {
        let sql = "SELECT json_serialize_plan(?::VARCHAR)::VARCHAR";
        let plan: String = self.connection.query_row(sql, [self.sql], |row| row.get(0))?;
        let (plan, mut types) = (serde_json::from_str(&plan).unwrap_or(Value::Null), HashMap::new());
        guard::each_node(&plan, &mut |node| {
            let (number, ty) = (node["identifier"].as_str().and_then(|n| n.parse().ok()), &node["return_type"]);
            let name = match ty["type_info"]["child_type"]["id"].as_str() {
                Some(element) => Some(format!("{element}[]")),
                None => ty["id"].as_str().map(str::to_owned),
            };
            types.extend(number.zip(name).filter(|_| node["type"] == "VALUE_PARAMETER"));
        });
        Ok(types)
    }

    /// Passes on the rows a batch at a time, as `expressions` over the columns `c0`, `c1` and so on.
    pub fn stream(
        &self,
        expressions: &[String],
        values: &[Option<String>],
        mut each: impl FnMut(StructArray) -> Result<()>,
    ) -> Result<()> {
        let names: Vec<_> = (0..expressions.len()).map(|place| format!("c{place}")).collect();
        let sql = format!("SELECT {} FROM ({}\n) AS answer({})", expressions.join(", "), self.sql, names.join(", "));
        let mut statement = self.connection.prepare(&sql)?;
        // Unlike the iterator, `step` tells an error from the end of the rows.
        drop(statement.stream_arrow(params_from_iter(values))?);
        while let Some(batch) = statement.step()? {
            each(batch)?;
        }
        Ok(())
    }
}
