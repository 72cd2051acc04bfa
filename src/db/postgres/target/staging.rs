//! The tables that chunks are written to, one to a transaction.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;

use super::definition::ColumnDefinition;
use super::design::Design;
use super::mapping::native;
use super::session::Session;
use super::{PgTarget, join, name_list, quote_literal};
use crate::config::{Block, Templates};
use crate::contract::{ChunkSink, ChunkStream, LoadSpec};
use crate::db::records::SCHEMA;
use crate::model::{Column, Result, TableName, quote_ident, short_digest};

const INSERT_ROWS: Block = Block("POSTGRES_INSERT_ROWS");

/// Where one load keeps things.
pub struct Staging {
    pub rows: TableName,
    /// The table that is to be swapped in, if there is one. Where no value needs converting, it is `rows`.
    pub candidate: Option<TableName>,
    pub keys: TableName,
    /// Where `--keep-staging` leaves the rows.
    pub kept: TableName,
    /// The statements that create `rows`.
    pub creation: Vec<String>,
    /// Writes a chunk to `rows`.
    pub copy: String,
    /// Columns that are made NOT NULL only once the rows are in, since the source's may hold NULLs.
    pub late_not_null: Vec<String>,
}

impl Staging {
    pub fn new(target: &PgTarget, spec: &LoadSpec, design: &Design) -> Staging {
        let name = |schema: &str, what: &str| own_name(&design.table, schema, what);
        // A rename can't move a table to another schema.
        let candidate = design.stays.is_none().then(|| name(&design.table.schema, "staging"));
        let mapping = &design.mapping;
        let is_direct =
            mapping.others.is_empty() && mapping.pairs.iter().all(|pair| pair.is_direct()) && !spec.keep_staging;
        let (rows, mut creation, mut late_not_null) = (name(SCHEMA, "staging_rows"), Vec::new(), Vec::new());
        let rows = candidate.clone().filter(|_| is_direct).unwrap_or(rows);
        if candidate.as_ref() == Some(&rows) {
            let may_be_null = mapping.pairs.iter().filter(|pair| pair.theirs.not_null && !pair.ours.not_null);
            late_not_null.extend(may_be_null.map(|pair| pair.theirs.name.clone()));
            let columns = design.columns.iter().map(|column| ColumnDefinition {
                not_null: column.not_null && !late_not_null.contains(&column.name),
                ..column.clone()
            });
            creation.extend(design.create(&target.templates, spec, &rows, &columns.collect::<Vec<_>>()));
            creation.push(without_autovacuum(&rows));
        } else {
            creation.push(create_as_sent(&rows, &spec.columns));
        }
        let copy = copy_statement(&target.templates, &rows, &spec.columns);
        Staging {
            rows,
            candidate,
            keys: name(SCHEMA, "staging_keys"),
            kept: kept_name(&design.table),
            creation,
            copy,
            late_not_null,
        }
    }

    /// Whether the rows are written straight to the table that is swapped in.
    pub fn is_direct(&self) -> bool {
        self.candidate.as_ref() == Some(&self.rows)
    }

    /// Each table that the load may make, with the one for its rows first.
    pub fn tables(&self) -> Vec<String> {
        let candidate = self.candidate.iter().filter(|_| !self.is_direct());
        [&self.rows, &self.keys].into_iter().chain(candidate).map(TableName::sql).collect()
    }
}

fn own_name(table: &TableName, schema: &str, what: &str) -> TableName {
    TableName { schema: schema.to_owned(), name: format!("_decant_{what}_{}", short_digest(&table.sql())) }
}

pub fn kept_name(table: &TableName) -> TableName {
    own_name(table, SCHEMA, "kept")
}

/// The statement that writes rows to `table`.
pub fn copy_statement(templates: &Templates, table: &TableName, columns: &[Column]) -> String {
    let columns = name_list(columns.iter().map(|column| &column.name));
    templates.render(INSERT_ROWS, &[("TABLE", &table.sql()), ("COLUMNS", &columns)])
}

/// Autovacuum would only get in the way of the index builds.
pub fn without_autovacuum(table: &TableName) -> String {
    format!("ALTER TABLE {} SET (autovacuum_enabled = off)", table.sql())
}

/// A table that takes any value of these columns.
fn create_as_sent(table: &TableName, columns: &[Column]) -> String {
    let columns = columns.iter().map(|column| format!("{} {}", quote_ident(&column.name), native(column).sent_as));
    format!("CREATE UNLOGGED TABLE {} ({}) WITH (autovacuum_enabled = off)", table.sql(), join(columns, ", "))
}

/// Takes away what default privileges gave, which may be more than the published table allows.
pub fn make_private(session: &mut Session, table: &TableName) -> Result<()> {
    let sql = format!(
        "SELECT string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ') \
         FROM pg_class, aclexplode(relacl) WHERE oid = {}::regclass AND grantee <> relowner",
        quote_literal(&table.sql())
    );
    let roles: Option<String> = session.query_one(&sql, &[])?.get(0);
    roles.map_or(Ok(()), |roles| session.execute(&format!("REVOKE ALL ON {} FROM {roles}", table.sql())))
}

/// Runs `copy` on a whole chunk, and returns the rows that the server took.
pub fn copy_chunk(session: &mut Session, copy: &str, stream: &ChunkStream) -> Result<u64> {
    session.copy_in(copy, || Ok(stream.next_batch()?.as_ref().map(whole_rows)))
}

/// A native batch, as COPY takes it.
pub fn whole_rows(batch: &RecordBatch) -> Buffer {
    batch.column(0).as_binary::<i32>().values().clone()
}

/// The source's keys.
pub struct Keys<'a> {
    target: &'a PgTarget<'a>,
    copy: String,
}

impl<'a> Keys<'a> {
    pub fn create(target: &'a PgTarget<'a>, table: &TableName, spec: &LoadSpec) -> Result<Keys<'a>> {
        let columns =
            spec.key.iter().filter_map(|name| spec.columns.iter().find(|column| column.name == *name).cloned());
        let create = create_as_sent(table, &columns.collect::<Vec<_>>());
        target.sessions.staging_transaction(|session| {
            session.execute(&format!("DROP TABLE IF EXISTS {}; {create}", table.sql()))?;
            make_private(session, table)
        })?;
        let values = [("TABLE", &*table.sql()), ("COLUMNS", &name_list(&spec.key))];
        Ok(Keys { target, copy: target.templates.render_default(INSERT_ROWS, &values) })
    }
}

impl ChunkSink for Keys<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        self.target
            .sessions
            .staging_transaction(|session| stream.receipt(copy_chunk(session, &self.copy, stream)?).map(drop))
    }
}
