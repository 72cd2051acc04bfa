//! The `_decant` schema, where what decant knows of a table commits together with its rows.
//!
//! Its format is described in `docs/architecture.md`.

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::claims::lock_key;
use super::definition::{Constraint, IndexDefinition};
use super::error::has_state;
use super::session::Session;
use crate::contract::{ABANDONED_DAYS, LoadSpec, Loaded, Mark};
use crate::db::records::{self, SCHEMA, from_json, to_json};
use crate::model::{Column, Error, ErrorKind, Receipt, Result};

const FORMAT: i32 = 1;

/// Whether the records exist. Refuses those that a later release has written.
pub fn exists(session: &mut Session) -> Result<bool> {
    if session.write("SELECT WHERE to_regclass('_decant.format') IS NOT NULL").map_err(explain)? == 0 {
        return Ok(false);
    }
    let version = session.query_one("SELECT max(version) FROM _decant.format", &[]).map_err(explain)?.get(0);
    records::check_format(version, FORMAT).map(|()| true)
}

/// Held until the transaction ends by whoever creates a schema, since the second of two such statements would fail.
pub fn take_turn(session: &mut Session) -> Result<()> {
    session.execute(&format!("SELECT pg_advisory_xact_lock({})", lock_key("schemas")))
}

/// Read from the table, since a lookup may answer from a cache that predates [`take_turn`].
pub fn has_schema(session: &mut Session, schema: &str) -> Result<bool> {
    Ok(!session.query("SELECT FROM pg_namespace WHERE nspname = $1", &[(&schema, Type::TEXT)])?.is_empty())
}

pub fn create(session: &mut Session) -> Result<()> {
    take_turn(session)?;
    if !has_schema(session, SCHEMA)? {
        session.execute("CREATE SCHEMA _decant").map_err(explain)?;
    }
    if session.write("SELECT FROM pg_tables WHERE schemaname = '_decant' AND tablename = 'format'")? == 0 {
        let sql = format!("{} INSERT INTO _decant.format VALUES ({FORMAT})", include_str!("sql/state.sql"));
        session.execute(&sql).map_err(explain)?;
    }
    Ok(())
}

fn explain(error: Error) -> Error {
    match has_state(&error, &SqlState::INSUFFICIENT_PRIVILEGE) {
        true => error.context("can't keep decant's records in the target").with_hint(
            "have an administrator run CREATE SCHEMA IF NOT EXISTS _decant, and grant this role ALL on it and on its tables",
        ),
        false => error,
    }
}

/// The record of a published table.
#[derive(Debug, Clone)]
pub struct Published {
    pub loaded: Loaded,
    /// Tells the table from one that someone else has made under its name.
    pub relation: u32,
    /// Its signature, if decant defined it.
    pub definition: Option<String>,
    /// Differs for each load that writes the record.
    pub attempt: String,
}

/// A load that was begun and not published.
#[derive(Debug, Clone)]
pub struct StagedLoad {
    pub resume_as: Option<String>,
    pub columns: Vec<Column>,
    /// The staging table's file, which changes if it is rewritten.
    pub file: Option<u32>,
}

/// What was dropped from a table, and is yet to be put back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub indexes: Vec<IndexDefinition>,
    pub constraints: Vec<Constraint>,
}

/// All that is recorded of one table.
#[derive(Debug, Clone, Default)]
pub struct Records {
    /// It may be of an earlier table with this name.
    pub published: Option<Published>,
    pub staged: Option<StagedLoad>,
    pub saved: Saved,
}

/// `targets` are quoted names.
pub fn records_of_each(session: &mut Session, targets: &[String]) -> Result<Vec<Records>> {
    let read = |row: &Row| {
        let published = |attempt| {
            let loaded = Loaded {
                origin: row.get("origin"),
                fingerprint: row.get("fingerprint"),
                rows: row.get::<_, i64>("row_count") as u64,
                columns: from_json(row.get("columns"))?,
                mark: from_json(row.get("mark"))?,
            };
            Ok::<_, Error>(Published { loaded, relation: row.get("oid"), definition: row.get("definition"), attempt })
        };
        let staged = |columns| {
            from_json(columns).map(|columns| StagedLoad {
                resume_as: row.get("resume_as"),
                columns,
                file: row.get("file"),
            })
        };
        Ok(Records {
            published: row.get::<_, Option<_>>("attempt").map(published).transpose()?,
            staged: row.get::<_, Option<_>>("staged_columns").map(staged).transpose()?,
            saved: row.get::<_, Option<_>>("definitions").map_or(Ok(Saved::default()), from_json)?,
        })
    };
    session.query(include_str!("sql/records.sql"), &[(&targets, Type::TEXT_ARRAY)])?.iter().map(read).collect()
}

/// Works on one table's records.
pub struct State<'a> {
    pub session: &'a mut Session,
    /// The table's quoted name.
    pub target: String,
}

impl State<'_> {
    fn find(&mut self, sql: &str) -> Result<Option<Row>> {
        Ok(self.session.query(sql, &[(&self.target, Type::TEXT)])?.pop())
    }

    pub fn records(&mut self) -> Result<Records> {
        Ok(records_of_each(self.session, std::slice::from_ref(&self.target))?.remove(0))
    }

    pub fn record_published(
        &mut self,
        spec: &LoadSpec,
        mark: &Mark,
        rows: u64,
        definition: Option<String>,
    ) -> Result<()> {
        self.find("DELETE FROM _decant.tables WHERE target = $1")?;
        self.session.query(
            "INSERT INTO _decant.tables VALUES ($1, $1::regclass, $2, $3, $4, $5, $6, $7, gen_random_uuid(), now())",
            &[
                (&self.target, Type::TEXT),
                (&spec.origin, Type::TEXT),
                (&spec.fingerprint, Type::TEXT),
                (&(rows as i64), Type::INT8),
                (&to_json(&spec.columns), Type::TEXT),
                (&to_json(mark), Type::TEXT),
                (&definition, Type::TEXT),
            ],
        )?;
        Ok(())
    }

    pub fn record_definition(&mut self, signature: &str) -> Result<()> {
        let sql = "UPDATE _decant.tables SET definition = $2 WHERE target = $1";
        self.session.query(sql, &[(&self.target, Type::TEXT), (&signature, Type::TEXT)]).map(drop)
    }

    /// Shuts out the statements of earlier attempts, and waits for those that are committing. Returns this attempt.
    pub fn begin_attempt(&mut self) -> Result<String> {
        let sql = "INSERT INTO _decant.loads (target, attempt, staging, columns) VALUES ($1, gen_random_uuid(), '{}', '[]') \
                   ON CONFLICT (target) DO UPDATE SET attempt = excluded.attempt RETURNING attempt";
        Ok(self.find(sql)?.expect("it returns its row").get(0))
    }

    /// `staging` names each table that the load may make, with the one for its rows first.
    pub fn record_load(&mut self, staging: &[String], resume_as: Option<&str>, columns: &[Column]) -> Result<()> {
        self.session.query(
            "UPDATE _decant.loads SET staging = $2, resume_as = $3, columns = $4, file = pg_relation_filenode($2[1]), \
             started_at = now() WHERE target = $1",
            &[
                (&self.target, Type::TEXT),
                (&staging, Type::TEXT_ARRAY),
                (&resume_as, Type::TEXT),
                (&to_json(&columns), Type::TEXT),
            ],
        )?;
        Ok(())
    }

    /// Fails if another attempt has taken over, and otherwise keeps one from doing so until this transaction ends.
    pub fn check_attempt(&mut self, attempt: &str) -> Result<()> {
        let sql = "SELECT FROM _decant.loads WHERE target = $1 AND attempt = $2 FOR SHARE";
        match self.session.query(sql, &[(&self.target, Type::TEXT), (&attempt, Type::TEXT)])?.is_empty() {
            true => Err(Error::new(ErrorKind::Passing, "the target lost this load, or another took its place")),
            false => Ok(()),
        }
    }

    /// Drops the tables and receipts of the load that is recorded.
    pub fn drop_staging(&mut self) -> Result<()> {
        let sql = "WITH receipts AS (DELETE FROM _decant.receipts WHERE target = $1) \
                   SELECT string_agg(to_regclass(name)::text, ', ') FROM _decant.loads, unnest(staging) AS name WHERE target = $1";
        let tables: Option<String> = self.find(sql)?.and_then(|row| row.get(0));
        tables.map_or(Ok(()), |tables| self.session.execute(&format!("DROP TABLE {tables}")))
    }

    pub fn forget_load(&mut self) -> Result<()> {
        self.drop_staging()?;
        self.find("DELETE FROM _decant.loads WHERE target = $1").map(drop)
    }

    pub fn receipts(&mut self) -> Result<Vec<Receipt>> {
        let rows = self
            .session
            .query("SELECT receipt FROM _decant.receipts WHERE target = $1", &[(&self.target, Type::TEXT)])?;
        rows.iter().map(|row| from_json(row.get(0))).collect()
    }

    /// The transaction's id marks the chunk's rows, so that staging needs no column for that.
    pub fn record_receipt(&mut self, receipt: &Receipt) -> Result<()> {
        self.session.query(
            "INSERT INTO _decant.receipts VALUES ($1, $2, pg_current_xact_id()::xid::text::bigint, $3)",
            &[(&self.target, Type::TEXT), (&i64::from(receipt.chunk.id), Type::INT8), (&to_json(receipt), Type::TEXT)],
        )?;
        Ok(())
    }

    /// Returns the transaction ids of their rows.
    pub fn forget_receipts(&mut self, chunks: &[u32]) -> Result<Vec<i64>> {
        let chunks: Vec<_> = chunks.iter().copied().map(i64::from).collect();
        let sql = "DELETE FROM _decant.receipts WHERE target = $1 AND chunk = ANY ($2) RETURNING xid";
        let rows = self.session.query(sql, &[(&self.target, Type::TEXT), (&chunks, Type::INT8_ARRAY)])?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    pub fn saved(&mut self) -> Result<Saved> {
        let row = self.find("SELECT definitions FROM _decant.saved WHERE target = $1")?;
        row.map_or(Ok(Saved::default()), |row| from_json(row.get(0)))
    }

    pub fn save(&mut self, saved: &Saved) -> Result<()> {
        self.find("DELETE FROM _decant.saved WHERE target = $1")?;
        if *saved != Saved::default() {
            let values = [(&self.target as _, Type::TEXT), (&to_json(saved) as _, Type::TEXT)];
            self.session.query("INSERT INTO _decant.saved VALUES ($1, $2)", &values)?;
        }
        Ok(())
    }
}

/// The tables whose staging no copy has come back to.
pub fn abandoned(session: &mut Session) -> Result<Vec<String>> {
    let sql = format!("SELECT target FROM _decant.loads WHERE started_at < now() - interval '{ABANDONED_DAYS} days'");
    Ok(session.query(&sql, &[])?.iter().map(|row| row.get(0)).collect())
}
