//! What the catalog says of a table in the target, and the statements that make its parts again.

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::session::Session;
use super::{join, name_list, quote_literal};
use crate::model::{Constraints, Error, Result, TableName, quote_ident, short_digest};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Definition {
    pub oid: u32,
    /// `pg_class.relkind`.
    pub kind: char,
    pub unlogged: bool,
    pub is_owner: bool,
    pub tablespace: Option<String>,
    /// Each as `name = value`.
    pub parameters: Vec<String>,
    /// The schema and name of the table, and of all that are above or below it.
    pub family: Vec<(String, String)>,
    /// Or rules. Either can make a statement do other than it says.
    pub has_triggers: bool,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
    pub constraints: Vec<Constraint>,
    pub referrers: Vec<Referrer>,
    /// Why a swap would lose something.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: String,
    /// The type less its domains and its length or precision.
    pub base: String,
    pub collation: Option<String>,
    pub not_null: bool,
    pub default: Option<String>,
    /// `pg_attribute.attidentity`.
    pub identity: String,
    pub generated: bool,
    /// Each follows `ALTER COLUMN name SET`.
    pub settings: Vec<String>,
    pub in_view: bool,
    /// Whether a view, an index or a constraint other than the primary key names it.
    pub in_use: bool,
}

/// The target stores these as JSON while they are dropped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexDefinition {
    pub name: String,
    pub unique: bool,
    /// Empty unless it is a plain index on whole columns.
    pub columns: Vec<String>,
    /// From USING on.
    pub body: String,
    pub tablespace: Option<String>,
    pub clustered: bool,
    pub comment: Option<String>,
    pub constraint: Option<KeyConstraint>,
    /// Whether something else rests on it, so that it can't be dropped alone.
    pub is_needed: bool,
    /// It comes from the options, and has not been built.
    #[serde(skip)]
    pub is_new: bool,
}

/// A primary key or a unique constraint, which has its index's name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyConstraint {
    pub primary: bool,
    pub timing: String,
    pub comment: Option<String>,
}

/// A check or a foreign key. The target stores these as JSON while they are dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub body: String,
    /// A foreign key's other table.
    pub refers_to: Option<u32>,
    pub deferrable: bool,
    pub columns: Vec<String>,
    pub comment: Option<String>,
}

/// A foreign key that points at the table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Referrer {
    pub oid: u32,
    pub table: String,
    /// Each of its columns, with the table's.
    pub columns: Vec<(String, String)>,
}

impl Definition {
    /// Refuses a name that something other than a table has.
    pub fn find(session: &mut Session, table: &TableName) -> Result<Option<Definition>> {
        Ok(Definition::find_each(session, &[table])?.remove(0))
    }

    /// Planning the query takes far longer than running it for one more table.
    pub fn find_each(session: &mut Session, tables: &[&TableName]) -> Result<Vec<Option<Definition>>> {
        let names: Vec<_> = tables.iter().map(|table| table.sql()).collect();
        let sql = "SELECT ARRAY(SELECT to_regclass(name)::oid FROM unnest($1) AS name)";
        let oids: Vec<Option<u32>> = session.query_one(sql, &[(&names, Type::TEXT_ARRAY)])?.get(0);
        if oids.iter().all(Option::is_none) {
            return Ok(vec![None; tables.len()]);
        }
        let one = include_str!("sql/definition.sql").replace("%INDEXES%", include_str!("../sql/index_definitions.sql"));
        let sql = format!("SELECT ({}) FROM unnest($1) AS given (relation)", one.replace("$1", "given.relation"));
        let rows = session.with_qualified_names(|session| session.query(&sql, &[(&oids, Type::OID_ARRAY)]))?;
        let read =
            |(table, row): (&&TableName, &Row)| row.get::<_, Option<_>>(0).map(|json| Definition::read(table, json));
        tables.iter().zip(&rows).map(read).map(Option::transpose).collect()
    }

    fn read(table: &TableName, json: &str) -> Result<Definition> {
        let definition: Definition = serde_json::from_str(json)
            .map_err(|error| Error::database(format!("can't read the target's catalog: {error}")))?;
        let what = match definition.kind {
            'r' | 'p' => return Ok(definition),
            'v' | 'm' => "a view",
            _ => "not a table that stores rows",
        };
        Err(Error::refused(format!("{table} in the target is {what}")).with_hint("copy to another name with FROM=TO"))
    }

    /// Like [`find`](Self::find), for a table that a load has seen.
    pub fn require(session: &mut Session, table: &TableName) -> Result<Definition> {
        Definition::find(session, table)?.ok_or_else(|| Error::refused(format!("{table} is no longer in the target")))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> &[String] {
        self.indexes.iter().find(|index| index.is_primary()).map_or(&[], |index| &index.columns)
    }

    /// Whether more than one index can refuse a row for the values of another.
    pub fn has_other_unique_values(&self) -> bool {
        self.indexes.iter().filter(|index| index.unique || index.is_needed).count() > 1
    }

    pub fn refers_to_itself(&self) -> bool {
        self.referrers.iter().any(|referrer| referrer.oid == self.oid)
    }

    /// A digest of what decant decides when it creates a table. While that stands, the table follows the source.
    pub fn signature(&self) -> String {
        let columns: Vec<_> = self
            .columns
            .iter()
            .map(|column| (&column.name, &column.data_type, &column.collation, column.not_null))
            .collect();
        short_digest(&serde_json::to_string(&(columns, self.primary_key())).expect("plain data"))
    }
}

impl ColumnDefinition {
    /// As it stands in CREATE TABLE.
    pub fn sql(&self) -> String {
        let clauses = [
            Some(format!("{} {}", quote_ident(&self.name), self.data_type)),
            self.collation.as_ref().map(|collation| format!("COLLATE {collation}")),
            self.not_null.then(|| "NOT NULL".to_owned()),
            self.default.as_ref().map(|default| format!("DEFAULT ({default})")),
        ];
        join(clauses.into_iter().flatten(), " ")
    }
}

impl IndexDefinition {
    pub fn on_columns(name: String, columns: &[String], unique: bool) -> IndexDefinition {
        let body = format!("USING btree ({})", name_list(columns));
        IndexDefinition { name, unique, columns: columns.to_vec(), body, is_new: true, ..Default::default() }
    }

    pub fn is_primary(&self) -> bool {
        self.constraint.as_ref().is_some_and(|constraint| constraint.primary)
    }

    /// Makes a constraint of the index, which was built as `name`, if it is to be one.
    pub fn attach(&self, table: &TableName, name: &str) -> Option<String> {
        let KeyConstraint { primary, timing, .. } = self.constraint.as_ref()?;
        let kind = if *primary { "PRIMARY KEY" } else { "UNIQUE" };
        Some(format!("ALTER TABLE {} ADD {kind} USING INDEX {} {timing}", table.sql(), quote_ident(name)))
    }

    /// The statements that give it its comments, and its place as the one to cluster on.
    pub fn finish(&self, table: &TableName) -> impl Iterator<Item = String> + use<> {
        let (name, schema) = (quote_ident(&self.name), quote_ident(&table.schema));
        let on_constraint = self.constraint.as_ref().and_then(|constraint| constraint.comment.as_ref());
        let statements = [
            self.comment.as_ref().map(|text| format!("COMMENT ON INDEX {schema}.{name} IS {}", quote_literal(text))),
            on_constraint.map(|text| comment_on_constraint(&self.name, table, text)),
            self.clustered.then(|| format!("ALTER TABLE {} CLUSTER ON {name}", table.sql())),
        ];
        statements.into_iter().flatten()
    }
}

impl Constraint {
    pub fn add(&self, table: &TableName, how: Constraints) -> String {
        let validity = if how == Constraints::NotValid { " NOT VALID" } else { "" };
        let add =
            format!("ALTER TABLE {} ADD CONSTRAINT {} {}{validity}", table.sql(), quote_ident(&self.name), self.body);
        join(
            [add].into_iter().chain(self.comment.iter().map(|text| comment_on_constraint(&self.name, table, text))),
            "; ",
        )
    }
}

pub fn drop_constraint(name: &str, table: &TableName) -> String {
    format!("ALTER TABLE {} DROP CONSTRAINT {}", table.sql(), quote_ident(name))
}

fn comment_on_constraint(name: &str, table: &TableName, text: &str) -> String {
    format!("COMMENT ON CONSTRAINT {} ON {} IS {}", quote_ident(name), table.sql(), quote_literal(text))
}
