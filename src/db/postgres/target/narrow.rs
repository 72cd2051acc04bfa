//! Finding the single rows that a table refuses, by writing arrays and halving those that fail.

use tokio_postgres::error::SqlState;

use super::error::has_state;
use super::fill::{Fill, Writing, Written};
use super::mapping::staged_digest;
use super::session::Session;
use super::sessions::attempt;
use super::{join, name_list};
use crate::db::postgres::digests;
use crate::db::refusals;
use crate::model::{Error, Reject, Result, quote_ident};

const ARRAY_ROWS: usize = 16_384;
/// How many rows may wait for a second try, beyond those that may be rejected.
const MOST_WAITING: usize = 10_000;
/// Bad values, violated constraints, rows that are too large, and exceptions raised by triggers.
const DATA_STATES: [&str; 5] = ["22", "23", "54000", "P0001", "P0004"];

/// Whether the server refused a statement because of some row's values.
pub fn is_about_data(error: &Error) -> bool {
    error.sqlstate().is_some_and(|state| DATA_STATES.iter().any(|prefix| state.starts_with(prefix)))
}

pub struct Narrowed {
    pub written: Written,
    pub rejects: Vec<Reject>,
}

struct Narrowing<'a> {
    session: &'a mut Session,
    fill: &'a Fill<'a>,
    /// The staged rows, numbered in the key's order, so that which of two rows is refused never depends on arrival.
    numbered: String,
    written: Written,
    refused: Vec<(u64, Error)>,
    /// Rows that may do once others are in: those that refer to their own table, or take over a unique value.
    waiting: Vec<(u64, Error)>,
    /// Whether a whole array waits where one of its rows must, which spares halving it down to that row.
    is_coarse: bool,
}

/// Writes the staged rows that the table takes. Fails if it refuses more than the spec allows.
pub fn write_row_by_row(session: &mut Session, fill: &Fill) -> Result<Narrowed> {
    let (spec, numbered) = (&fill.load.spec, format!("_decant._decant_staging_numbered_{}", fill.definition.oid));
    let order = if spec.key.is_empty() {
        format!("ROW({})::text", name_list(spec.identifying_columns()))
    } else {
        name_list(&spec.key)
    };
    let rows = session.write(&format!(
        "CREATE UNLOGGED TABLE {numbered} AS SELECT row_number() OVER (ORDER BY {order}) AS _decant_row, * FROM {}",
        fill.load.staging.rows.sql()
    ))?;
    session.execute(&format!("CREATE INDEX ON {numbered} (_decant_row); ANALYZE {numbered}"))?;
    let mut narrowing = Narrowing {
        session,
        fill,
        numbered,
        written: Written::default(),
        refused: Vec::new(),
        waiting: Vec::new(),
        is_coarse: fill.definition.refers_to_itself(),
    };
    for first in (1..=rows).step_by(ARRAY_ROWS) {
        narrowing.write(&(first..=rows).take(ARRAY_ROWS).collect::<Vec<_>>())?;
    }
    let mut was_coarse = narrowing.is_coarse;
    while !narrowing.waiting.is_empty() && (was_coarse || !narrowing.is_hopeless()) {
        let mut again: Vec<_> = narrowing.waiting.drain(..).map(|(row, _)| row).collect();
        // Each round goes the other way, except that the first with single rows goes in the key's order.
        if was_coarse && !narrowing.is_coarse {
            again.sort_unstable()
        } else {
            again.reverse()
        }
        was_coarse = narrowing.is_coarse;
        narrowing.write(&again)?;
        if narrowing.waiting.len() == again.len() && !std::mem::take(&mut narrowing.is_coarse)
            || narrowing.refused.len() > narrowing.limit()
        {
            break;
        }
    }
    narrowing.finish()
}

impl Narrowing<'_> {
    fn limit(&self) -> usize {
        self.fill.load.spec.max_rejects as usize
    }

    fn is_hopeless(&self) -> bool {
        self.refused.len() > self.limit() || !self.is_coarse && self.waiting.len() > self.limit() + MOST_WAITING
    }

    fn select(&self, rows: &[u64]) -> String {
        let condition = match rows {
            &[first, .., last] if rows.is_sorted() && last - first + 1 == rows.len() as u64 => {
                format!("BETWEEN {first} AND {last}")
            }
            _ => format!("= ANY ('{{{}}}')", join(rows.iter().map(u64::to_string), ",")),
        };
        format!("(SELECT * FROM {} WHERE _decant_row {condition})", self.numbered)
    }

    fn write(&mut self, rows: &[u64]) -> Result<()> {
        if self.is_hopeless() {
            return Ok(());
        }
        let (fill, selected) = (self.fill, self.select(rows));
        match (attempt(self.session, |session| fill.write(session, &selected))?, rows) {
            (Ok(Written { inserted, updated }), _) => {
                self.written.inserted += inserted;
                self.written.updated += updated;
            }
            (Err(error), _) if !is_about_data(&error) => return Err(error),
            (Err(error), _)
                if self.is_coarse
                    && self.may_pass_later(&error)
                    && has_state(&error, &SqlState::FOREIGN_KEY_VIOLATION) =>
            {
                self.waiting.extend(rows.iter().map(|&row| (row, Error::database(""))));
            }
            (Err(error), &[row]) if self.may_pass_later(&error) => self.waiting.push((row, error)),
            (Err(error), &[row]) => self.refused.push((row, error)),
            (Err(_), _) => rows.chunks(rows.len().div_ceil(2)).try_for_each(|half| self.write(half))?,
        }
        Ok(())
    }

    fn may_pass_later(&self, error: &Error) -> bool {
        has_state(error, &SqlState::UNIQUE_VIOLATION) && self.fill.writing == Writing::Update
            || has_state(error, &SqlState::FOREIGN_KEY_VIOLATION) && self.fill.definition.refers_to_itself()
    }

    fn finish(mut self) -> Result<Narrowed> {
        let mut refused = std::mem::take(&mut self.refused);
        if refused.len() <= self.limit() {
            refused.append(&mut self.waiting);
        }
        refused.truncate(self.limit() + 1);
        let rejects = refused.iter().map(|(row, error)| self.describe(*row, error)).collect::<Result<Vec<_>>>()?;
        Reject::check_limit(&rejects, self.limit() as u64)?;
        let numbers = join(refused.iter().map(|(row, _)| row.to_string()), ",");
        let good_rows = format!("(SELECT * FROM {} WHERE _decant_row <> ALL ('{{{numbers}}}'))", self.numbered);
        self.fill.check_computed(self.session, &good_rows)?;
        self.session.execute(&format!("DROP TABLE {}", self.numbered))?;
        Ok(Narrowed { written: self.written, rejects })
    }

    fn describe(&mut self, row: u64, error: &Error) -> Result<Reject> {
        let (spec, selected) = (&self.fill.load.spec, self.select(&[row]));
        let (key, names): (_, Vec<_>) =
            (spec.identifying_columns(), spec.columns.iter().map(|column| column.name.clone()).collect());
        let sql = format!(
            "SELECT {}, {}, ARRAY[{}] FROM {selected} AS s",
            staged_digest(&spec.columns, &key),
            digests::shown(key.iter().map(|name| quote_ident(name))),
            join(names.iter().map(|name| format!("{}::text COLLATE \"C\"", quote_ident(name))), ", ")
        );
        let found = self.session.query_one(&sql, &[])?;
        let values: Vec<Option<String>> = found.get(2);
        let cause = self.find_misfit(&selected, &values)?.unwrap_or_else(|| self.with_columns(error));
        Ok(Reject::new(
            found.get::<_, String>(0).try_into()?,
            &key,
            &found.get::<_, Vec<_>>(1),
            names.into_iter().zip(values),
            &cause,
        ))
    }

    /// The server's error for a value that doesn't convert names no column.
    fn find_misfit(&mut self, row: &str, values: &[Option<String>]) -> Result<Option<Error>> {
        for (pair, value) in self.fill.mapping.pairs.iter().zip(values).filter(|(pair, _)| !pair.is_direct()) {
            if attempt(self.session, |session| {
                session.execute(&format!("SELECT {} FROM {row} AS s", pair.converted()))
            })?
            .is_err()
            {
                let value: String = value.as_deref().unwrap_or("NULL").chars().take(40).collect();
                return Ok(Some(refusals::does_not_fit(&pair.theirs.name, &value, &pair.theirs.data_type)));
            }
        }
        Ok(None)
    }

    /// Nor does its error for a check.
    fn with_columns(&self, error: &Error) -> Error {
        let mut checks =
            self.fill.definition.constraints.iter().filter(|_| has_state(error, &SqlState::CHECK_VIOLATION));
        match checks.find(|check| error.to_string().contains(&format!("\"{}\"", check.name))) {
            Some(check) => error.clone().context(format!("column {}", name_list(&check.columns))),
            None => error.clone(),
        }
    }
}
