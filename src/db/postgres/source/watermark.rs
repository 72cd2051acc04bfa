//! How far a watermark column can be trusted.
//!
//! A row can commit long after it was stamped. So the largest stamp becomes the mark only once every transaction that
//! was open when it was seen has ended, and then every prepared one, and only under a snapshot taken after that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::catalog::{self, Attribute};
use super::fields::Field;
use super::session::Session;
use super::snapshot::Wanted;
use super::tables::Relation;
use super::types::Types;
use crate::model::{Cancel, ColumnName, CopyOptions, Error, ErrorKind, LoadMode, LogicalType, Result, quote_ident};

/// How long to wait for open transactions, where a run depends on the watermark. After that, a later run settles it.
const PATIENCE: Duration = Duration::from_millis(300);

/// A watermark column's part of a mark. Values are the server's text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub column: String,
    /// The column's number and type, since one that is added again under its name starts afresh.
    identity: (i16, u32),
    /// Every row with an earlier stamp has been read.
    pub safe: Option<String>,
    /// A later stamp, and what must end before it is safe.
    pending: Option<(String, Wait)>,
}

impl Stamp {
    pub fn is_of(&self, attribute: &Attribute) -> bool {
        self.column == attribute.name && self.identity == (attribute.number, attribute.type_oid)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Wait {
    Running(Vec<String>),
    Prepared(Vec<String>),
}

#[derive(Default)]
struct OpenTransactions {
    running: Vec<String>,
    prepared: Vec<String>,
}

impl OpenTransactions {
    /// Running ones first, so that one that is being prepared shows in one list or the other.
    fn list(session: &mut Session) -> Result<OpenTransactions> {
        let running = session.query_one(include_str!("sql/open_transactions.sql"), &[])?.get(0);
        let sql = "SELECT ARRAY(SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database() \
            ORDER BY 1)";
        Ok(OpenTransactions { running, prepared: session.query_one(sql, &[])?.get(0) })
    }

    /// What is left of `wait`, if anything.
    fn remaining(&self, wait: &Wait) -> Option<Wait> {
        let still = |then: &[String], now: &[String]| {
            Some(then.iter().filter(|id| now.contains(id)).cloned().collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
        };
        match wait {
            Wait::Running(ids) => {
                still(ids, &self.running)
                    .map(Wait::Running)
                    .or(still(&self.prepared, &self.prepared).map(Wait::Prepared))
            }
            Wait::Prepared(ids) => still(ids, &self.prepared).map(Wait::Prepared),
        }
    }
}

/// What was seen just before the snapshot.
#[derive(Default)]
pub struct Horizon {
    /// The largest stamp of each table that was looked at, by its oid.
    largest: HashMap<u32, Option<String>>,
    wait: Option<Wait>,
    open: OpenTransactions,
}

impl Horizon {
    pub fn observe(session: &mut Session, wanted: &[Wanted], cancel: &Cancel) -> Result<Horizon> {
        let stamped: Vec<_> = wanted
            .iter()
            .filter_map(|&(relation, options)| Some((relation, options.watermark.as_ref()?, options)))
            .collect();
        if stamped.is_empty() {
            return Ok(Horizon::default());
        }
        // A standby can't see the primary's open transactions.
        if session.query_one("SELECT pg_is_in_recovery()", &[])?.get(0) {
            return Ok(Horizon::default());
        }
        let mut largest = HashMap::new();
        for &(relation, column, options) in &stamped {
            // One stamp can't serve two columns or filters. With none, their marks stay where they are.
            if stamped
                .iter()
                .any(|other| other.0.oid == relation.oid && (other.1, &other.2.filter) != (column, &options.filter))
            {
                continue;
            }
            session.begin("")?;
            match largest_stamp(session, relation, column, options) {
                Ok(found) => largest.extend(found.map(|stamp| (relation.oid, stamp))),
                // The table meets this again later, and fails by itself.
                Err(error) if matches!(error.kind(), ErrorKind::Database | ErrorKind::Usage) => {}
                Err(error) => return Err(error),
            }
            session.execute("ROLLBACK")?;
        }
        let depends_on_it =
            stamped.iter().any(|(relation, _, options)| options.keeps_rows() || !relation.stores_rows());
        let deadline = Instant::now() + if depends_on_it && !largest.is_empty() { PATIENCE } else { Duration::ZERO };
        let mut open = OpenTransactions::list(session)?;
        let mut wait = open.remaining(&Wait::Running(open.running.clone()));
        while let Some(left) = wait.as_ref().filter(|_| Instant::now() < deadline) {
            cancel.sleep(Duration::from_millis(10))?;
            open = OpenTransactions::list(session)?;
            wait = open.remaining(left);
        }
        Ok(Horizon { largest, wait, open })
    }

    pub fn covers(&self, relation: &Relation) -> bool {
        self.largest.contains_key(&relation.oid)
    }

    pub fn largest(&self, relation: &Relation) -> Option<&str> {
        self.largest.get(&relation.oid)?.as_deref()
    }

    /// The stamp for a target that has every row from `old`'s safe stamp on, as of the snapshot.
    pub fn advance(&self, relation: &Relation, attribute: &Attribute, old: Option<&Stamp>) -> Stamp {
        let fresh = Stamp {
            column: attribute.name.clone(),
            identity: (attribute.number, attribute.type_oid),
            safe: None,
            pending: None,
        };
        let mut stamp = old.filter(|old| old.is_of(attribute)).cloned().unwrap_or(fresh);
        let Some(largest) = self.largest.get(&relation.oid) else { return stamp };
        // An older candidate keeps its turn, or a source that is never quiet would never get a mark.
        let candidates = [
            stamp.pending.take().map(|(value, wait)| (value, self.open.remaining(&wait))),
            largest.clone().map(|value| (value, self.wait.clone())),
        ];
        for (value, wait) in candidates.into_iter().flatten() {
            match wait {
                None => (stamp.safe, stamp.pending) = (Some(value), None),
                Some(wait) if stamp.pending.is_none() && stamp.safe.as_ref() != Some(&value) => {
                    stamp.pending = Some((value, wait))
                }
                Some(_) => {}
            }
        }
        stamp
    }
}

/// The watermark's attribute, and the condition that keeps future and infinite stamps from becoming the mark.
pub fn find<'a>(
    session: &mut Session,
    attributes: &'a [Attribute],
    column: &ColumnName,
) -> Result<(&'a Attribute, String)> {
    use LogicalType::*;
    let names: Vec<_> = attributes.iter().map(|attribute| &attribute.name).collect();
    let attribute = &attributes[column.require(&names, "--watermark")?];
    let (field, name) = (Field::new(attribute, &Types::of(session, [attribute])?, 0), quote_ident(&attribute.name));
    let plausible = match field.column().ty {
        _ if !field.on_pages && !attribute.is_virtual || field.packing.is_some() => None,
        Int16 | Int32 | Int64 | Text => Some("true".to_owned()),
        Decimal { .. } => Some(format!("{name} < 'Infinity'::numeric")),
        TimestampTz => Some(format!("{name} <= now()")),
        // The stamps may be in the session's zone or in UTC.
        Date | Timestamp => Some(format!("{name} <= least(localtimestamp, now() AT TIME ZONE 'UTC')")),
        _ => None,
    };
    let plausible = plausible.ok_or_else(|| {
        Error::usage(format!("--watermark needs an integer, numeric, date, timestamp or text, and {name} is none"))
    })?;
    Ok((attribute, plausible))
}

/// `None` where it would take a scan, and transaction ids will find the changes anyway.
fn largest_stamp(
    session: &mut Session,
    relation: &Relation,
    column: &ColumnName,
    options: &CopyOptions,
) -> Result<Option<Option<String>>> {
    let catalog::Entry { attributes, indexes, .. } =
        catalog::entries(session, &[relation.oid])?.remove(&relation.oid).unwrap_or_default();
    let (attribute, plausible) = find(session, &attributes, column)?;
    let by_transaction_id = relation.stores_rows() && relation.lockable && options.mode != LoadMode::Append;
    if by_transaction_id && !indexes.iter().any(|index| index.starts_with(&attribute.name)) {
        return Ok(None);
    }
    let sql =
        format!("SELECT max({})::text FROM {} WHERE {plausible}", quote_ident(&attribute.name), relation.name.sql());
    Ok(Some(session.query_one(&sql, &[])?.get(0)))
}
