//! Reading `decant.toml` by its JSON Schema, which lets every mistake be named with its line.
//!
//! The walk also forgives what is plain: letter case, a dash for an underscore, one value for a list of them, a number
//! for a text, and a value for the table whose main key it is.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::File;
use super::settings::CopySettings;
use crate::model::{Error, Result, did_you_mean, may_hold_password};

static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<File>);

fn schema_of<T: schemars::JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The keys that are options of `copy`.
pub fn copy_keys() -> &'static [String] {
    static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
        schema_of::<CopySettings>()["properties"].as_object().expect("a table").keys().cloned().collect()
    });
    &KEYS
}

/// The JSON Schema of `decant.toml`, for editors.
pub fn json_schema() -> String {
    format!("{:#}\n", for_editors(&SCHEMA))
}

/// With the shorthands that the walk allows, and no unknown keys.
fn for_editors(schema: &Value) -> Value {
    let (mut whole, mut kept) = (unwrapped(schema).as_object().cloned().unwrap_or_default(), Map::new());
    kept.extend(
        ["$schema", "title", "description"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), schema.get(key)?.clone()))),
    );
    let mut exact =
        Map::from_iter(["minimum", "maximum", "required"].into_iter().filter_map(|key| whole.remove_entry(key)));
    let shorthand = match kind(schema) {
        _ if !choices(schema).is_empty() => {
            let words = choices(schema)
                .into_iter()
                .flat_map(|word| [word.to_owned(), word.to_uppercase(), word.replace('_', "-")]);
            exact.insert("enum".into(), words.collect::<std::collections::BTreeSet<_>>().into_iter().collect());
            None
        }
        "array" => {
            exact.extend([("type".into(), json!("array")), ("items".into(), for_editors(&whole["items"]))]);
            Some(exact["items"].clone())
        }
        "object" => {
            let properties: Map<_, _> = whole
                .get("properties")
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
                .map(|(key, part)| (key.clone(), for_editors(part)))
                .collect();
            let shorthand = whole.get("x-shorthand").and_then(Value::as_str).map(|key| properties[key].clone());
            let others = whole.get("additionalProperties").map_or(json!(false), for_editors);
            exact.extend([
                ("type".into(), json!("object")),
                ("properties".into(), properties.into()),
                ("additionalProperties".into(), others),
            ]);
            shorthand
        }
        plain => {
            exact.insert("type".into(), if plain == "string" { json!(["string", "number"]) } else { json!(plain) });
            None
        }
    };
    kept.extend(
        shorthand.map_or(exact.clone(), |shorthand| Map::from_iter([("anyOf".into(), json!([exact, shorthand]))])),
    );
    kept.into()
}

/// Less the choice of null, which TOML doesn't have.
fn unwrapped(schema: &Value) -> &Value {
    schema.get("anyOf").map_or(schema, |choices| &choices[0])
}

fn kind(schema: &Value) -> &str {
    let kind = &unwrapped(schema)["type"];
    kind.as_str().or(kind[0].as_str()).unwrap_or("string")
}

fn choices(schema: &Value) -> Vec<&str> {
    let list = |key: &str| unwrapped(schema)[key].as_array().into_iter().flatten();
    list("enum").chain(list("oneOf").map(|choice| &choice["const"])).filter_map(Value::as_str).collect()
}

/// The line of each key, by its path.
pub type Lines = HashMap<Vec<String>, usize>;

pub fn read(text: &str) -> Result<(Value, Lines), (usize, Error)> {
    let mut walk =
        Walk { line_ends: text.match_indices('\n').map(|(at, _)| at).collect(), path: Vec::new(), lines: Lines::new() };
    // The parser's own rendering shows the line, which may hold a password.
    let root = DeTable::parse(text)
        .map_err(|error| (walk.line(error.span().map_or(0, |span| span.start)), Error::usage(error.message())))?;
    let value = walk.value(&Spanned::new(0..0, DeValue::Table(root.into_inner())), &SCHEMA)?;
    Ok((value, walk.lines))
}

struct Walk {
    line_ends: Vec<usize>,
    path: Vec<String>,
    lines: Lines,
}

fn plain(word: &str) -> String {
    word.trim().to_lowercase().replace('-', "_")
}

impl Walk {
    fn line(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }

    fn within(
        &mut self,
        key: String,
        offset: usize,
        value: &Spanned<DeValue>,
        schema: &Value,
    ) -> Result<Value, (usize, Error)> {
        self.path.push(key);
        self.lines.insert(self.path.clone(), self.line(offset));
        self.value(value, schema).inspect(|_| drop(self.path.pop()))
    }

    fn value(&mut self, value: &Spanned<DeValue>, schema: &Value) -> Result<Value, (usize, Error)> {
        let (at, words, schema) = (value.span().start, choices(schema), unwrapped(schema));
        let wrong =
            |expected: &str| Err((self.line(at), Error::usage(format!("{} must be {expected}", self.path.join(".")))));
        let whole =
            value.get_ref().as_integer().and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok());
        let fraction = value
            .get_ref()
            .as_float()
            .and_then(|number| number.as_str().parse::<f64>().ok())
            .filter(|number| number.is_finite());
        match (kind(schema), value.get_ref()) {
            (_, typed) if !words.is_empty() => {
                match typed.as_str().map(plain).filter(|word| words.contains(&&**word)) {
                    Some(word) => Ok(word.into()),
                    None => wrong(&format!("one of: {}", words.join(", "))),
                }
            }
            ("object", DeValue::Table(table)) => self.table(table, at, schema),
            ("object", _) => match schema["x-shorthand"].as_str() {
                Some(key) => Ok(json!({ key: self.value(value, &schema["properties"][key])? })),
                None => wrong("a table"),
            },
            ("array", DeValue::Array(items)) => items
                .iter()
                .zip(1..)
                .map(|(item, number): (_, u32)| {
                    self.within(number.to_string(), item.span().start, item, &schema["items"])
                })
                .collect(),
            ("array", _) => Ok(json!([self.value(value, &schema["items"])?])),
            ("boolean", DeValue::Boolean(flag)) => Ok((*flag).into()),
            ("boolean", _) => wrong("true or false, with no quotes"),
            ("string", DeValue::String(text)) => Ok(text.replace("\r\n", "\n").into()),
            ("string", DeValue::Datetime(time)) => Ok(time.to_string().into()),
            ("string", DeValue::Float(number)) => Ok(number.as_str().into()),
            ("string", _) => whole.map_or_else(|| wrong("text in quotes"), |number| Ok(number.to_string().into())),
            (kind, _) => {
                let (least, most) =
                    (schema["minimum"].as_f64().unwrap_or(-1e9), schema["maximum"].as_f64().unwrap_or(u32::MAX.into()));
                match whole.map(|number| number as f64).or(fraction.filter(|_| kind == "number")) {
                    Some(number) if (least..=most).contains(&number) => Ok(whole.map_or(json!(number), Value::from)),
                    _ => wrong(&format!(
                        "a {}number from {least} to {most}, with no quotes",
                        if kind == "number" { "" } else { "whole " }
                    )),
                }
            }
        }
    }

    fn table(&mut self, table: &DeTable, at: usize, schema: &Value) -> Result<Value, (usize, Error)> {
        let (mut entries, known) = (Map::new(), schema["properties"].as_object());
        let place = if self.path.is_empty() { "the file".to_owned() } else { self.path.join(".") };
        for (key, value) in table {
            let (typed, at) = (key.get_ref(), key.span().start);
            let (key, part) = match known {
                _ if may_hold_password(typed) => {
                    return Err((self.line(at), Error::usage("a connection string stands where a key belongs")));
                }
                Some(known) => (plain(typed), known.get(&plain(typed))),
                None => (typed.to_string(), schema.get("additionalProperties")),
            };
            let Some(part) = part else {
                let keys: Vec<_> = known.into_iter().flat_map(Map::keys).map(String::as_str).collect();
                let error = Error::usage(format!("unknown key {typed} in {place}"))
                    .with_hint(format!("its keys are {}", keys.join(", ")));
                return Err((self.line(at), error.with_optional_hint(did_you_mean(typed, keys))));
            };
            // [Tasks.a] and [tasks.b] are two tables to TOML.
            match (self.within(key.clone(), at, value, part)?, entries.get_mut(&key)) {
                (value, None) => entries.extend([(key, value)]),
                (Value::Object(more), Some(Value::Object(first)))
                    if more.keys().all(|key| !first.contains_key(key)) =>
                {
                    first.extend(more)
                }
                _ => return Err((self.line(at), Error::usage(format!("{typed} is given twice in {place}")))),
            }
        }
        match schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .find(|key| !entries.contains_key(*key))
        {
            Some(key) => Err((self.line(at), Error::usage(format!("{place} needs the key {key}")))),
            None => Ok(entries.into()),
        }
    }
}
