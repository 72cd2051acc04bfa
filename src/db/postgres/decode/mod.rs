//! PostgreSQL's bytes to Arrow batches. No I/O.
//!
//! Both decoders only find where the values of some rows lie. One set of column builders then converts them, a
//! column at a time, so the two read paths can't disagree about a type.

mod batch;
mod cells;
mod column;
mod copy;
mod jsonb;
mod numeric;
mod page;
mod rows;
#[cfg(test)]
mod tests;
mod unpack;

pub use batch::BatchBuilder;
pub use copy::CopyDecoder;
pub use page::{Layout, PageDecoder, StoredColumn};
pub use unpack::Packing;

use crate::model::{Column, ColumnName, Error, LogicalType};

/// A column, and how its values come.
#[derive(Debug, Clone)]
pub struct Decoding {
    pub column: Column,
    pub text: TextForm,
}

/// What comes with the characters of a text value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextForm {
    Plain,
    /// The trailing spaces of `char(n)`, which mean nothing in PostgreSQL and would in the target.
    Padded,
    /// The leading version byte of `jsonb`.
    Versioned,
}

/// The way out for a column with a value that its type can't hold.
pub(super) fn cast_hint(column: &Column) -> String {
    let name = ColumnName::as_argument(&column.name);
    match column.ty {
        LogicalType::Decimal { .. } => format!("copy it with --cast {name}=double or --cast {name}=text"),
        LogicalType::Text => format!("copy its bytes with --cast {name}=blob"),
        _ => format!("copy it with --cast {name}=text"),
    }
}

fn malformed(what: &str) -> Error {
    Error::database(format!("the source sent a malformed {what}"))
}
