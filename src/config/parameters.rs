//! `@DAC_NAME`: parameters, and the variables that a run sets.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::{Definition, Parameter, Parameters};
use super::sql_text::{self, Piece};
use super::{Config, DatabaseKind, Plan, Task};
use crate::model::{Error, Result, Value, did_you_mean};

const PREFIX: &str = "@DAC_";
const MAX_DEPTH: usize = 32;
/// What the parameters in one text may add to it.
const MAX_EXPANDED_BYTES: usize = 1 << 20;
const VARIABLES: [&str; 9] = [
    "CURRENT_PROCESS_ID",
    "LAST_PROCESS_ID",
    "ETL_START_TIME",
    "ETL_START_TIME_FOR_TARGET",
    "TASK_NAME",
    "TASK_NUMBER_OF_LOOPS",
    "TASK_RUN_INSTANCE_NUMBER",
    "CURRENT_INSTANCE_NUMBER",
    "TASK_RUN_INSTANCE_NUMBER_DESC",
];
/// The parts of Java's date patterns, which DAC uses, with strftime's.
const JAVA_FORMAT: [(&str, &str); 8] =
    [("yyyy", "%Y"), ("yy", "%y"), ("MMM", "%b"), ("MM", "%m"), ("dd", "%d"), ("HH", "%H"), ("mm", "%M"), ("ss", "%S")];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadType {
    Full,
    Incremental,
}

#[derive(Debug, Clone, Default)]
pub struct Variables {
    pub process_id: u64,
    /// Of the task's last success, or 0.
    pub last_process_id: u64,
    pub started_at: Timestamp,
    pub task: String,
    /// Counted from 1.
    pub instance: u32,
    pub instances: u32,
}

impl Variables {
    fn get(&self, name: &str) -> Option<Value> {
        let number = |number: u64| Some(Value::Number(number.to_string()));
        match name {
            "CURRENT_PROCESS_ID" => number(self.process_id),
            "LAST_PROCESS_ID" => number(self.last_process_id),
            "ETL_START_TIME" | "ETL_START_TIME_FOR_TARGET" => {
                Some(Value::Instant(self.started_at.strftime("%F %T%.6f+00").to_string()))
            }
            "TASK_NAME" => Some(Value::Text(self.task.clone())),
            "TASK_NUMBER_OF_LOOPS" => number(self.instances.into()),
            "TASK_RUN_INSTANCE_NUMBER" | "CURRENT_INSTANCE_NUMBER" => number(self.instance.into()),
            "TASK_RUN_INSTANCE_NUMBER_DESC" => number((self.instances + 1 - self.instance).into()),
            _ => None,
        }
    }
}

/// Runs a parameter's query on the connection of this name.
pub type Query<'a> = dyn Fn(&str, &str) -> Result<Value> + Sync + 'a;

/// The parameters that one instance of a task sees. Each is worked out once.
pub struct Scope<'a> {
    /// The plan's, the task's and the global ones. The first that defines a name wins.
    layers: [&'a Parameters; 3],
    load: LoadType,
    variables: Variables,
    query: &'a Query<'a>,
    config: &'a Config,
    known: Mutex<HashMap<String, Vec<Piece>>>,
}

/// What a text depends on, through any number of parameters.
#[derive(Debug, Default)]
pub struct Usage<'a> {
    names: BTreeSet<String>,
    /// The connections that parameters query.
    pub connections: BTreeSet<&'a str>,
    pub depends_on_load_type: bool,
    /// Each text, and the definitions of its parameters.
    pub texts: Vec<String>,
}

impl Usage<'_> {
    pub fn has_last_process_id(&self) -> bool {
        self.names.contains("LAST_PROCESS_ID")
    }

    pub fn has_current_process_id(&self) -> bool {
        self.names.contains("CURRENT_PROCESS_ID")
    }

    /// Whether the text is known before the run starts.
    pub fn is_fixed(&self) -> bool {
        self.connections.is_empty()
            && !self.depends_on_load_type
            && VARIABLES.iter().all(|name| !self.names.contains(*name))
    }
}

fn normal(name: &str) -> String {
    name.trim_start_matches("$$").to_uppercase()
}

/// Splits off the text before the first parameter, that parameter's name if there is one, and the rest.
fn next_reference(text: &str) -> Result<(&str, Option<String>, &str)> {
    let starts = |(at, _): &(usize, &str)| {
        text.get(*at..at + PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
    };
    let Some((at, _)) = text.match_indices('@').find(starts) else { return Ok((text, None, "")) };
    let (before, rest) = (&text[..at], &text[at + PREFIX.len()..]);
    let braced = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
    let bare = rest.strip_prefix("$$").unwrap_or(rest);
    let (name, after) = braced.unwrap_or_else(|| {
        bare.split_at(bare.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(bare.len()))
    });
    match name {
        "" => Err(Error::usage(format!("{PREFIX} is not followed by a parameter's name"))),
        _ => Ok((before, Some(normal(name)), after)),
    }
}

fn is_defined(definition: &Definition) -> bool {
    definition.value.is_some() || definition.sql.is_some() || !definition.values.is_empty()
}

fn for_load(parameter: &Parameter, load: LoadType) -> Option<&Definition> {
    if load == LoadType::Full { &parameter.full } else { &parameter.incremental }
        .as_ref()
        .or(Some(&parameter.both))
        .filter(|found| is_defined(found))
}

/// Refuses a parameter that says too little or too much.
pub fn check(name: &str, parameter: &Parameter, all: &Parameters) -> Result<()> {
    let definitions =
        || [Some(&parameter.both), parameter.full.as_ref(), parameter.incremental.as_ref()].into_iter().flatten();
    let forms = |found: &Definition| {
        usize::from(found.value.is_some()) + usize::from(found.sql.is_some()) + usize::from(!found.values.is_empty())
    };
    let problem = match () {
        () if !normal(name).chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            "has more in its name than letters, digits and underscores"
        }
        () if VARIABLES.contains(&&*normal(name)) => "has the name of a run-time variable",
        () if all.keys().filter(|other| normal(other) == normal(name)).count() > 1 => {
            "is given twice, since letter case and $$ don't count"
        }
        () if !definitions().any(is_defined) || definitions().any(|found| forms(found) > 1) => {
            "needs just one of value, values and sql"
        }
        () => return Ok(()),
    };
    Err(Error::usage(format!("the parameter {name} {problem}")))
}

impl<'a> Scope<'a> {
    pub fn new(
        config: &'a Config,
        (plan, task): (&'a Plan, &'a Task),
        load: LoadType,
        variables: Variables,
        query: &'a Query<'a>,
    ) -> Scope<'a> {
        let layers = [&plan.parameters, &task.parameters, &config.parameters];
        Scope { layers, config, load, variables, query, known: Mutex::default() }
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = &'a Parameter> {
        self.layers
            .into_iter()
            .flatten()
            .filter(move |(key, _)| key.trim_start_matches("$$").eq_ignore_ascii_case(name))
            .map(|(_, parameter)| parameter)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.candidates(name).next().is_some()
    }

    fn unknown(&self, name: &str) -> Error {
        if self.defines(name) {
            return Error::usage(format!(
                "the parameter {PREFIX}{name} has no value for {} loads",
                format!("{:?}", self.load).to_lowercase()
            ));
        }
        let known = self.layers.into_iter().flatten().map(|(key, _)| normal(key)).chain(VARIABLES.map(str::to_owned));
        Error::usage(format!("unknown parameter {PREFIX}{name}"))
            .with_hint(format!(
                "define it under [parameters]. Where more of a word follows a name, write {PREFIX}{{NAME}}"
            ))
            .with_optional_hint(did_you_mean(name, known))
    }

    /// Adds what `text` depends on to `usage`, and runs nothing. Refuses unknown parameters and those that use themselves.
    pub fn survey(&self, text: &str, usage: &mut Usage<'a>) -> Result<()> {
        self.survey_within(text, usage, &mut Vec::new())
    }

    fn survey_within(&self, mut text: &str, usage: &mut Usage<'a>, within: &mut Vec<String>) -> Result<()> {
        usage.texts.push(text.to_owned());

        while let (_, Some(name), rest) = next_reference(text)? {
            text = rest;
            if within.contains(&name) || within.len() == MAX_DEPTH {
                return Err(Error::usage(format!(
                    "parameters use themselves, or nest over {MAX_DEPTH} deep: {} -> {name}",
                    within.join(" -> ")
                )));
            } else if !usage.names.insert(name.clone()) || VARIABLES.contains(&&*name) {
                continue;
            } else if !self.defines(&name) {
                return Err(self.unknown(&name));
            }
            let [full, incremental] = [LoadType::Full, LoadType::Incremental]
                .map(|load| self.candidates(&name).find_map(|parameter| for_load(parameter, load)));
            usage.depends_on_load_type |= full.map(std::ptr::from_ref) != incremental.map(std::ptr::from_ref);
            within.push(name);
            for definition in full.into_iter().chain(incremental) {
                usage.connections.extend(definition.sql.as_ref().map(|_| definition.on.as_deref().unwrap_or("target")));
                usage.names.extend((!definition.values.is_empty()).then(|| "TASK_RUN_INSTANCE_NUMBER".to_owned()));
                definition
                    .value
                    .iter()
                    .chain(&definition.sql)
                    .chain(&definition.values)
                    .try_for_each(|text| self.survey_within(text, usage, within))?;
            }
            within.pop();
        }
        Ok(())
    }

    /// `text` must have been surveyed.
    fn pieces(&self, mut text: &str) -> Result<Vec<Piece>> {
        let (mut pieces, mut added) = (Vec::new(), 0);
        loop {
            let (before, name, rest) = next_reference(text)?;
            pieces.extend((!before.is_empty()).then(|| Piece::Text(before.to_owned())));
            let Some(name) = name else { return Ok(pieces) };
            let known = self.known.lock().get(&name).cloned();
            let found = known.map_or_else(|| self.work_out(&name), Ok)?;
            added += found.iter().map(|piece| 1 + text_of(piece).len()).sum::<usize>();
            if added > MAX_EXPANDED_BYTES {
                return Err(Error::usage(format!("parameters such as {PREFIX}{name} add over 1 MiB to one text")));
            }
            self.known.lock().insert(name, found.clone());
            pieces.extend(found);
            text = rest;
        }
    }

    fn work_out(&self, name: &str) -> Result<Vec<Piece>> {
        let origin = format!("{PREFIX}{name}");
        if let Some(value) = self.variables.get(name) {
            return Ok(vec![Piece::Value(origin, value)]);
        }
        let Definition { value, values, sql, on, format } = self
            .candidates(name)
            .find_map(|parameter| for_load(parameter, self.load))
            .ok_or_else(|| self.unknown(name))?;
        let pieces = match (sql, value.as_ref().or(values.get(self.variables.instance as usize - 1))) {
            (Some(sql), _) => {
                let on = on.as_deref().unwrap_or("target");
                let found = (self.query)(on, &self.sql_on(on, sql)?);
                vec![Piece::Value(origin.clone(), found.map_err(|error| error.context(&origin))?)]
            }
            (_, Some(text)) => self.pieces(text)?,
            _ => {
                return Err(Error::usage(format!(
                    "{origin} has {} values, and this is instance {}",
                    values.len(),
                    self.variables.instance
                )));
            }
        };
        match format {
            // All that is left of the value is its numbers, set in the user's own text.
            Some(format) => {
                Ok(vec![Piece::Text(format_time(&joined(&pieces), format).map_err(|error| error.context(&origin))?)])
            }
            None => Ok(pieces),
        }
    }

    /// For a program's argument or a number, where nothing needs quoting.
    pub fn text(&self, text: &str) -> Result<String> {
        self.pieces(text).map(|pieces| joined(&pieces))
    }

    /// For a condition on a source's rows.
    pub fn sql(&self, sql: &str) -> Result<String> {
        sql_text::render(&self.pieces(sql)?, false, DatabaseKind::Postgresql)
    }

    pub fn sql_on(&self, connection: &str, sql: &str) -> Result<String> {
        sql_text::render(&self.pieces(sql)?, false, DatabaseKind::of(&self.config.url(connection)?))
    }

    /// For a table's name.
    pub fn name(&self, name: &str) -> Result<String> {
        sql_text::render(&self.pieces(name)?, true, DatabaseKind::Postgresql)
    }

    /// A table's name, with `*` for each parameter that isn't known before the run starts.
    pub fn name_pattern(&self, mut name: &str) -> Result<String> {
        let mut pattern = String::new();
        while let (before, Some(parameter), rest) = next_reference(name)? {
            let (reference, mut usage) = (format!("{PREFIX}{{{parameter}}}"), Usage::default());
            self.survey(&reference, &mut usage)?;
            pattern = pattern + before + &if usage.is_fixed() { self.name(&reference)? } else { "*".to_owned() };
            name = rest;
        }
        Ok(pattern + name)
    }

    /// An action's SQL, in which `function` gives what each call such as `getTableName()` stands for.
    pub fn action_sql(
        &self,
        kind: DatabaseKind,
        sql: &str,
        functions: &[&str],
        function: impl Fn(&str) -> Result<Result<Value, String>>,
    ) -> Result<String> {
        let mut pieces = Vec::new();
        for piece in self.pieces(sql)? {
            let Piece::Text(text) = &piece else {
                pieces.push(piece);
                continue;
            };
            let mut rest = &text[..];
            while let Some((at, name)) = functions
                .iter()
                .filter_map(|name| Some((rest.to_ascii_lowercase().find(&name.to_ascii_lowercase())?, name)))
                .min()
            {
                let found = function(name)?.map_or_else(Piece::Text, |value| Piece::Value((*name).to_owned(), value));
                pieces.extend([Piece::Text(rest[..at].to_owned()), found]);
                rest = &rest[at + name.len()..];
            }
            pieces.push(Piece::Text(rest.to_owned()));
        }
        sql_text::render(&pieces, false, kind)
    }
}

fn text_of(piece: &Piece) -> &str {
    match piece {
        Piece::Text(text) => text,
        Piece::Value(_, value) => value.text(),
    }
}

fn joined(pieces: &[Piece]) -> String {
    pieces.iter().map(text_of).collect()
}

/// The date and time are written as they were given, whatever offset follows them.
fn format_time(text: &str, format: &str) -> Result<String> {
    let given = Pieces::parse(text.trim())
        .map_err(|_| Error::usage("its value is not a timestamp such as 2024-01-31 12:00:00"))?;
    let format = match format.contains('%') {
        true => format.to_owned(),
        false => JAVA_FORMAT
            .iter()
            .fold(format.to_owned(), |format, (java, strftime)| format.replace(java, &format!("{strftime}\0")))
            .replace('\0', ""),
    };
    jiff::fmt::strtime::format(&format, given.date().to_datetime(given.time().unwrap_or_default()))
        .map_err(|error| Error::usage(format!("its format can't be used: {error}")))
}
