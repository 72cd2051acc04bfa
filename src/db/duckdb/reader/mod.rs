//! Queries from clients that may only read the published tables.

mod guard;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::StructArray;
use duckdb::core::LogicalTypeId;
use duckdb::{Connection, Statement, params_from_iter};
use parking_lot::Mutex;
use serde_json::Value;

use self::guard::{Known, Uses};
use super::database::Database;
use crate::model::{Cancel, Error, Result, quote_literal};

const MAX_PARSED: usize = 256;
const MAX_IDLE: usize = 16;
const MAX_PARSED_BYTES: usize = 16 << 10;

/// Temporary views and macros, made for each query that names one. Their names begin with `pg_`.
pub struct Extras {
    pub names: Vec<String>,
    pub sql: String,
}

pub struct Reader {
    database: Arc<Database>,
    extras: Extras,
    /// The DuckDB that Cargo compiles lacks ICU, and is always in UTC.
    has_time_zones: bool,
    known: Mutex<Known>,
    /// By their text. A dashboard sends the same few queries again and again.
    parsed: Mutex<HashMap<String, Uses>>,
    /// Each with its time zone.
    idle: Mutex<Vec<(String, Connection)>>,
}

/// A query that passed the guard, in a read-only transaction of its own.
pub struct Admitted<'a> {
    connection: &'a Connection,
    sql: &'a str,
    has_extras: bool,
}

/// The name and DuckDB's type of each column.
pub type Columns = Vec<(String, String)>;

/// A query that is running.
pub struct Answer<'a>(Statement<'a>);

pub struct Request<'a> {
    pub sql: &'a str,
    pub time_zone: &'a str,
    pub cancel: &'a Cancel,
    /// The error for a query on the store's tables, while they can't be read.
    pub obstacle: Option<Error>,
}

impl Reader {
    pub fn new(database: Arc<Database>, extras: Extras) -> Result<Reader> {
        let connection = database.connect()?;
        let sql = "SELECT count(*) > 0 FROM duckdb_extensions() WHERE extension_name = 'icu' AND loaded";
        let (known, has_time_zones) =
            (Mutex::new(Known::read(&connection)?), connection.query_row(sql, [], |row| row.get(0))?);
        Ok(Reader { database, extras, has_time_zones, known, parsed: Mutex::default(), idle: Mutex::default() })
    }

    /// Runs `work` on the query, if it may be run, until that ends or is cancelled.
    pub fn with_query<T>(&self, request: Request, work: impl FnOnce(&Admitted) -> Result<T>) -> Result<T> {
        let connection = self.connect(request.time_zone)?;
        let interrupt = connection.interrupt_handle();
        let result = request.cancel.while_watching(
            |_| interrupt.interrupt(),
            || self.admit(&connection, &request).and_then(|admitted| Ok((work(&admitted)?, admitted.has_extras))),
        );
        let (result, has_extras) = result.or_else(|error| request.cancel.check().and(Err(error)))?;
        if !has_extras && run_cached(&connection, "ROLLBACK").is_ok() {
            let mut idle = self.idle.lock();
            idle.insert(0, (request.time_zone.to_owned(), connection));
            idle.truncate(MAX_IDLE);
        }
        Ok(result)
    }

    fn connect(&self, zone: &str) -> Result<Connection> {
        if let Some((_, connection)) = self.idle.lock().extract_if(.., |(own, _)| own == zone).next() {
            return Ok(connection);
        }
        let connection = self.database.connect()?;
        if self.has_time_zones {
            connection.execute_batch(&format!("SET SESSION TimeZone = {}", quote_literal(zone)))?;
        } else if !["UTC", "GMT"].contains(&zone.trim_start_matches("Etc/")) {
            return Err(Error::refused(format!(
                "this build of decant has no time zones, so it can't answer in {zone}"
            ))
            .with_hint("SET TIME ZONE 'UTC', or use a build from make build or make dist")
            .with_sqlstate("0A000"));
        }
        Ok(connection)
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
        run_cached(connection, "BEGIN TRANSACTION READ ONLY")?;
        Ok(Admitted { connection, sql: request.sql, has_extras })
    }
}

fn run_cached(connection: &Connection, sql: &str) -> Result<()> {
    Ok(connection.prepare_cached(sql)?.execute([]).map(drop)?)
}

/// The types of a statement's columns, if each is one whose Arrow form is all that there is to know.
fn plain_types(statement: &Statement) -> Option<Vec<String>> {
    use LogicalTypeId::*;
    let name = |ty: duckdb::core::LogicalTypeHandle| match ty.id() {
        _ if ty.get_alias().is_some() => None,
        Decimal => Some(format!("DECIMAL({},{})", ty.decimal_width(), ty.decimal_scale())),
        TimestampTZ => Some("TIMESTAMP WITH TIME ZONE".to_owned()),
        id @ (Boolean | Smallint | Integer | Bigint | Hugeint | Float | Double | Varchar | Date | Timestamp) => {
            Some(format!("{id:?}").to_uppercase())
        }
        _ => None,
    };
    (0..statement.column_count()).map(|place| name(statement.column_logical_type(place))).collect()
}

impl<'a> Answer<'a> {
    fn start(mut statement: Statement<'a>, values: &[Option<String>]) -> Result<Answer<'a>> {
        drop(statement.stream_arrow(params_from_iter(values))?);
        Ok(Answer(statement))
    }

    /// Unlike DuckDB's iterator, this tells an error from the end of the rows.
    pub fn next_batch(&self) -> Result<Option<StructArray>> {
        Ok(self.0.step()?)
    }
}

impl Admitted<'_> {
    pub fn columns(&self, values: &[Option<String>]) -> Result<Columns> {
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

    /// Runs it as it stands, which spares planning it twice. `None` if some column needs converting.
    ///
    /// With parameters, that shows only once it has begun.
    pub fn run_plain(&self, values: &[Option<String>]) -> Result<Option<(Columns, Answer<'_>)>> {
        let statement = self.connection.prepare(self.sql)?;
        if values.is_empty() && plain_types(&statement).is_none() {
            return Ok(None);
        }
        let answer = Answer::start(statement, values)?;
        Ok(plain_types(&answer.0).map(|types| (answer.0.column_names().into_iter().zip(types).collect(), answer)))
    }

    /// Runs it for `expressions` over the columns `c0`, `c1` and so on.
    pub fn run(&self, expressions: &[String], values: &[Option<String>]) -> Result<Answer<'_>> {
        let names: Vec<_> = (0..expressions.len()).map(|place| format!("c{place}")).collect();
        let sql = format!("SELECT {} FROM ({}\n) AS answer({})", expressions.join(", "), self.sql, names.join(", "));
        Answer::start(self.connection.prepare(&sql)?, values)
    }
}
