//! What a client's query may use, judged on DuckDB's own parse of it.
//!
//! DuckDB's settings can't do this: they hold for the whole database, where plans need to write and to read files.

use std::collections::HashSet;

use duckdb::Connection;
use serde_json::Value;

use crate::model::{Error, Result};

const QUERY_NODES: [&str; 4] = ["SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"];
const TABLE_FUNCTIONS: [&str; 5] = ["range", "generate_series", "unnest", "json_each", "json_tree"];
/// They show settings or definitions, change something, or bind SQL of their own.
const CLOSED_FUNCTIONS: [&str; 12] = [
    "current_setting",
    "getvariable",
    "getenv",
    "get_block_size",
    "pg_get_viewdef",
    "pg_get_constraintdef",
    "json_serialize_plan",
    "nextval",
    "currval",
    "setval",
    "setseed",
    "write_log",
];
/// How the names of decant's own tables and of DuckDB's built-in views begin.
const CLOSED_PREFIXES: [&str; 5] = ["_decant", "duckdb_", "pg_", "pragma_", "sqlite_"];

/// The published tables and views as `schema.name` in parts, and the functions that need no extension loaded.
pub struct Known {
    tables: HashSet<Vec<String>>,
    functions: HashSet<String>,
}

impl Known {
    pub fn read(connection: &Connection) -> Result<Known> {
        let sql = "SELECT table_schema, table_name FROM information_schema.tables \
                   WHERE table_catalog = current_database() \
                   AND table_schema <> '_decant' AND NOT starts_with(table_name, '_decant')";
        let lower = |row: &duckdb::Row, place| row.get(place).map(|name: String| name.to_ascii_lowercase());
        let mut tables = connection.prepare(sql)?;
        let tables = tables.query_map([], |row| Ok(vec![lower(row, 0)?, lower(row, 1)?]))?;
        let mut functions = connection.prepare("SELECT DISTINCT function_name FROM duckdb_functions()")?;
        let functions = functions.query_map([], |row| lower(row, 0))?;
        Ok(Known { tables: tables.collect::<Result<_, _>>()?, functions: functions.collect::<Result<_, _>>()? })
    }
}

/// The names in a query, in lower case.
#[derive(Clone, Default)]
pub struct Uses {
    tables: Vec<Vec<String>>,
    functions: Vec<String>,
}

pub fn each_node<'a>(value: &'a Value, visit: &mut impl FnMut(&'a Value)) {
    match value {
        Value::Object(fields) => {
            visit(value);
            fields.values().for_each(|field| each_node(field, visit));
        }
        Value::Array(items) => items.iter().for_each(|item| each_node(item, visit)),
        _ => {}
    }
}

fn closed(what: &str) -> Error {
    Error::refused(format!("{what} is not allowed: clients can only read the published tables")).with_sqlstate("42501")
}

fn lower(name: &Value) -> String {
    name.as_str().unwrap_or_default().to_ascii_lowercase()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |items| items)
}

/// Outside its scope, a WITH query's name would mean a file or a built-in view of that name.
fn is_harmless(name: &str) -> bool {
    !name.contains(['.', '/', ':', '\\']) && !CLOSED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Uses {
    /// Refuses all but one query that writes nothing and opens no file.
    pub fn of(parse: &str) -> Result<Uses> {
        let too_deep = |_| Error::refused("the query is nested too deeply").with_sqlstate("54001");
        let parse: Value = serde_json::from_str(parse).map_err(too_deep)?;
        if parse["error_type"] == "parser" {
            return Err(Error::usage(parse["error_message"].as_str().unwrap_or_default()).with_sqlstate("42601"));
        } else if items(&parse["statements"]).len() != 1 {
            return Err(closed("this statement").with_sqlstate("25006"));
        }
        let (mut uses, mut with_queries, mut refusal) = (Uses::default(), HashSet::new(), None);
        each_node(&parse, &mut |node| {
            with_queries.extend(items(&node["cte_map"]["map"]).iter().map(|entry| lower(&entry["key"])));
            uses.functions.extend(node.get("function_name").filter(|_| node["is_operator"] != true).map(lower));
            let function = lower(&node["function"]["function_name"]);
            match node["type"].as_str().unwrap_or_default() {
                "BASE_TABLE" => {
                    let path =
                        ["catalog_name", "schema_name", "table_name"].into_iter().filter_map(|part| node.get(part));
                    uses.tables.push(path.map(lower).collect());
                }
                "TABLE_FUNCTION" if !TABLE_FUNCTIONS.contains(&&*function) => refusal = Some(closed(&function)),
                "SHOW_REF" if node.get("query").is_none() => refusal = Some(closed("SHOW")),
                kind if kind.ends_with("_NODE") && !QUERY_NODES.contains(&kind) => {
                    refusal = Some(closed("writing").with_sqlstate("25006"))
                }
                _ => {}
            }
        });
        uses.tables.retain(|path| !matches!(&path[..], [name] if with_queries.contains(name) && is_harmless(name)));
        let function = uses.functions.iter().find(|name| CLOSED_FUNCTIONS.contains(&name.as_str()));
        refusal.or(function.map(|name| closed(name))).map_or(Ok(uses), Err)
    }

    /// Returns whether it used any of these unqualified names.
    pub fn remove_all(&mut self, names: &[String]) -> bool {
        let before = self.tables.len() + self.functions.len();
        self.tables.retain(|path| !matches!(&path[..], [name] if names.contains(name)));
        self.functions.retain(|name| !names.contains(name));
        self.tables.len() + self.functions.len() < before
    }

    pub fn has_tables(&self) -> bool {
        !self.tables.is_empty()
    }

    pub fn check(&self, known: &Known) -> Result<()> {
        let is_published = |path: &&Vec<String>| match &path[..] {
            [name] => known.tables.contains(&vec!["main".to_owned(), name.clone()]),
            _ => known.tables.contains(*path),
        };
        if let Some(path) = self.tables.iter().find(|path| !is_published(path)) {
            return Err(Error::usage(format!("there is no table {}", path.join("."))).with_sqlstate("42P01"));
        }
        match self.functions.iter().find(|name| !known.functions.contains(*name)) {
            Some(name) => Err(Error::usage(format!("there is no function {name}")).with_sqlstate("42883")),
            None => Ok(()),
        }
    }
}
