//! The ways that a table's own definition can refuse a load, which read the same for every database.

use crate::contract::LoadSpec;
use crate::model::{Column, ColumnName, Error, ErrorKind, Result, TargetName, quote_ident};

fn of_table(table: &TargetName, problem: String, hint: String) -> Error {
    Error::refused(format!("{table} in the target {problem}"))
        .with_hint(format!("{hint}, or drop the table for decant to create it"))
}

pub fn no_such_column(table: &TargetName, column: &str) -> Error {
    let hint = format!("add it, use --exclude {}", ColumnName::as_argument(column));
    of_table(table, format!("has no column {}", quote_ident(column)), hint)
}

pub fn other_meaning(table: &TargetName, column: &str, theirs: &str, ours: &str) -> Error {
    let hint = format!("convert it with --cast {}=TYPE", ColumnName::as_argument(column));
    of_table(table, format!("has column {} as {theirs}, which can't take {ours}", quote_ident(column)), hint)
}

pub fn unfilled(table: &TargetName, column: &str) -> Error {
    of_table(
        table,
        format!("needs column {}, which the source lacks", quote_ident(column)),
        "give it a default".to_owned(),
    )
}

/// What a column with this default holds until someone writes to it. `None` if the table computes that, as with `now()`.
pub fn untouched_value(default: Option<&str>) -> Option<&str> {
    let Some(default) = default else { return Some("NULL") };
    let start = default.trim_start_matches("CAST(").trim_start_matches(['(', '-']);
    let is_literal = start.starts_with(|c: char| c == '\'' || c.is_ascii_digit()) || ["true", "false"].contains(&start);
    (is_literal && !default.contains("()")).then_some(default)
}

pub fn would_blank(column: &str, value: &str) -> Error {
    Error::refused(format!(
        "a reload would blank the target's own column {}, which holds values such as {value}",
        quote_ident(column)
    ))
    .with_hint("allow that with --truncate, or keep them by merging with --mode incremental")
}

pub fn does_not_fit(column: &str, value: &str, theirs: &str) -> Error {
    let message = format!("column {} holds {value}, which the target's {theirs} can't store", quote_ident(column));
    let hint = format!("widen the column, or convert it with --cast {}=TYPE", ColumnName::as_argument(column));
    Error::new(ErrorKind::Value, message).with_hint(hint)
}

pub fn computed_otherwise(column: &str, value: &str) -> Error {
    let message = format!("column {} holds {value}, where the target computes another value", quote_ident(column));
    Error::refused(message)
        .with_hint(format!("use the target's values with --exclude {}", ColumnName::as_argument(column)))
}

pub fn index_differs(name: &str) -> Error {
    Error::refused(format!("the target has an index {} that is not as --index declares it", quote_ident(name)))
        .with_hint("drop that index, or declare this one under another name")
}

pub fn no_watermark() -> Error {
    Error::usage("with no key, --mode append needs the watermark among the columns copied")
}

pub fn not_one_value() -> Error {
    Error::usage("the query must give one column, and at most one row")
}

pub fn cannot_store(column: &str, value: &str, store: &str) -> Error {
    let message = format!("column {} holds {value}, which {store} can't store", quote_ident(column));
    Error::new(ErrorKind::Value, message)
        .with_hint(format!("copy it with --cast {}=text", ColumnName::as_argument(column)))
}

/// Why `verify` has no rows to compare. `theirs` is the type of the target's column.
pub fn incomparable(Column { name, ty, .. }: &Column, theirs: Option<&str>) -> String {
    match theirs {
        Some(theirs) => format!("column {} is {theirs} in the target, and {ty} in the source", quote_ident(name)),
        None => format!("the target has no column {}", quote_ident(name)),
    }
}

pub fn another_loader(table: &impl std::fmt::Display) -> Error {
    Error::refused(format!("another copy is loading {table}")).with_hint("wait for it to end, or stop it")
}

/// For a target whose loads never write to the table that stands.
pub fn check_no_actions(spec: &LoadSpec) -> Result<()> {
    match spec.has_actions() {
        true => Err(Error::usage(
            "this target replaces the table whole, so no action can truncate it or change its indexes",
        )),
        false => Ok(()),
    }
}
