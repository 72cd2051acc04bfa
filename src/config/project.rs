//! `decant.toml`, read and checked as far as that needs no database.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::file::{Command, File, Parameters, Plan, Task, When};
use super::shape::{self, Lines};
use super::{Templates, parameters, read_text, secrets, settings, sql_templates_in};
use crate::model::{CopyOptions, Error, LoadMode, Result, did_you_mean};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// The options of `copy` that mean something for a command too.
const FOR_COMMANDS: [&str; 2] = ["truncate", "analyze"];

#[derive(Debug)]
pub struct Config {
    file: File,
    pub path: PathBuf,
    /// Relative paths start here.
    pub folder: PathBuf,
    lines: Lines,
    /// The text of each `sql_file`.
    sql_files: HashMap<PathBuf, String>,
    template_files: Vec<PathBuf>,
}

impl Deref for Config {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

/// The entry of `known` with this name.
pub fn look_up<'a, T>(known: &'a BTreeMap<String, T>, what: &str, name: &str) -> Result<&'a T> {
    known.get(name).ok_or_else(|| {
        // Such a name may hold a password.
        if name.contains("://") || name.contains('=') {
            return Error::usage(format!("a connection string stands where a {what}'s name belongs"))
                .with_hint("give it a name under [connections]");
        }

        Error::usage(format!("there is no {what} named {name}")).with_optional_hint(did_you_mean(name, known.keys()))
    })
}

impl Config {
    pub fn load(path: &Path) -> Result<Config> {
        if !path.exists() {
            return Err(Error::usage(format!("there is no {}", path.display()))
                .with_hint("write one with decant init SOURCE TARGET, or name one with --config"));
        }
        Config::parse(path, &read_text(path, MAX_FILE_BYTES).map_err(|error| error.context(path.display()))?)
    }

    /// As if `text` stood in the file at `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Config> {
        let (mut value, lines) =
            shape::read(text).map_err(|(line, error)| error.context(format!("{}:{line}", path.display())))?;
        let mut defaults = value["executor"].as_object().cloned().unwrap_or_default();
        defaults.retain(|key, _| shape::copy_keys().contains(key) && key != "jobs");
        for task in value
            .get_mut("tasks")
            .and_then(|tasks| tasks.as_object_mut())
            .into_iter()
            .flat_map(|tasks| tasks.values_mut())
        {
            if let Some(task) = task.as_object_mut().filter(|task| task.contains_key("copy")) {
                *task = defaults.clone().into_iter().chain(std::mem::take(task)).collect();
            }
        }
        let mut file: File =
            serde_json::from_value(value).map_err(|error| Error::usage(format!("{}: {error}", path.display())))?;
        file.plans.entry("default".to_owned()).or_default();
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let mut config = Config {
            file,
            path: path.to_owned(),
            template_files: sql_templates_in(&folder),
            folder,
            lines,
            sql_files: HashMap::new(),
        };
        config.read_sql_files()?;
        Templates::shared(&config.template_files)?;
        config.check().and_then(|()| config.check_server()).map(|()| config)
    }

    /// The line of the key at `path`, or of the nearest table above it.
    pub fn line(&self, path: &[&str]) -> Option<usize> {
        let path: Vec<_> = path.iter().map(|key| (*key).to_owned()).collect();
        (1..=path.len()).rev().find_map(|length| self.lines.get(&path[..length])).copied()
    }

    /// Puts the place of the key at `path` in front of an error.
    pub fn at<'a>(&'a self, path: &'a [&str]) -> impl Fn(Error) -> Error + 'a {
        move |error| {
            error.context(format!(
                "{}{}",
                self.path.display(),
                self.line(path).map(|line| format!(":{line}")).unwrap_or_default()
            ))
        }
    }

    pub fn plan(&self, name: &str) -> Result<&Plan> {
        look_up(&self.plans, "plan", name)
    }

    /// A connection's string, with its secrets filled in.
    pub fn url(&self, connection: &str) -> Result<String> {
        let url = secrets::fill_in(&look_up(&self.connections, "connection", connection)?.url, &self.folder);
        url.map_err(self.at(&["connections", connection, "url"]))
    }

    /// A command's SQL, before its parameters are filled in. `None` for a program.
    pub fn sql_of(&self, command: &Command) -> Option<String> {
        let call = command.call.as_deref().map(|call| call.trim().trim_end_matches(';'));
        let call = call.map(|call| format!("CALL {call}{}", if call.ends_with(')') { "" } else { "()" }));
        command.sql.clone().or(call).or_else(|| self.sql_files.get(command.sql_file.as_ref()?).cloned())
    }

    /// A task's options, with the defaults of its target, and with no parameter filled in.
    pub fn options_of(&self, task: &Task) -> Result<CopyOptions> {
        let mut options = task.settings.options(&self.folder)?;
        options.sql_templates.splice(..0, self.template_files.clone());
        if let Some(target) = self.connections.get(task.target()) {
            options.total_index_jobs = target.index_jobs.unwrap_or(options.total_index_jobs);
            options.index_tablespaces.splice(..0, settings::parse_each(&target.index_tablespace)?);
        }
        options.validate().map(|()| options)
    }

    /// Where a task's phase stands in the order.
    pub fn phase_of(&self, task: &Task) -> Result<Option<i64>> {
        let Some(phase) = &task.phase else { return Ok(None) };
        let named = self.phases.iter().position(|name| name.eq_ignore_ascii_case(phase)).map(|place| place as i64 + 1);
        let unknown = || {
            Error::usage(format!("the phase {phase} is neither a number nor among phases"))
                .with_optional_hint(did_you_mean(phase, &self.phases))
        };
        named.or(phase.parse().ok()).map(Some).ok_or_else(unknown)
    }

    fn read_sql_files(&mut self) -> Result<()> {
        for (name, task) in &self.file.tasks {
            for file in [Some(&task.command), task.full.as_ref(), task.incremental.as_ref()]
                .into_iter()
                .flatten()
                .flat_map(|command| &command.sql_file)
            {
                let text =
                    read_text(&self.folder.join(file), MAX_FILE_BYTES).map_err(|error| error.context(file.display()));
                let text = text.map_err(self.at(&["tasks", name, "sql_file"]))?;
                self.sql_files.insert(file.clone(), text.replace("\r\n", "\n"));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.executor
            .copy
            .options(&self.folder)
            .and_then(|options| options.validate())
            .map_err(self.at(&["executor"]))?;
        self.check_parameters(&self.parameters, &[])?;
        for (name, plan) in &self.plans {
            self.check_parameters(&plan.parameters, &["plans", name])?;
            for area in &plan.subject_areas {
                look_up(&self.subject_areas, "subject area", area).map_err(self.at(&[
                    "plans",
                    name,
                    "subject_areas",
                ]))?;
            }
        }
        if let Some(name) = self.groups.keys().find(|name| self.tasks.contains_key(*name)) {
            return Err(self.at(&["groups", name])(Error::usage(format!("a task and a group are both named {name}"))));
        }
        for (name, rule) in &self.heuristics {
            rule.on.iter().try_for_each(|on| self.check_connection(on, &["heuristics", name, "on"]))?;
        }
        self.tasks.iter().try_for_each(|(name, task)| self.check_task(name, task))
    }

    fn check_connection(&self, name: &str, path: &[&str]) -> Result<()> {
        look_up(&self.connections, "connection", name).map(drop).map_err(self.at(path))
    }

    fn check_parameters(&self, all: &Parameters, within: &[&str]) -> Result<()> {
        for (name, parameter) in all {
            let path = [within, &["parameters", name]].concat();
            parameters::check(name, parameter, all).map_err(self.at(&path))?;
            for definition in [Some(&parameter.both), parameter.full.as_ref(), parameter.incremental.as_ref()]
                .into_iter()
                .flatten()
                .filter(|found| found.sql.is_some())
            {
                self.check_connection(definition.on.as_deref().unwrap_or("target"), &path)?;
            }
        }
        Ok(())
    }

    fn check_task(&self, name: &str, task: &Task) -> Result<()> {
        let refuse = |key: &str, problem: &str| {
            Err(self.at(&["tasks", name, key])(Error::usage(format!("the task {name} {problem}"))))
        };
        let forms = [&task.full, &task.incremental].map(|own| own.as_ref().unwrap_or(&task.command).forms());
        if forms != [usize::from(!task.is_copy()); 2] {
            return refuse(
                "copy",
                "needs just one of copy, sql, sql_file, call and program, for both full and incremental loads",
            );
        }
        let is_given = |key: &&String| self.lines.contains_key(&["tasks", name, key].map(str::to_owned)[..]);
        let copy_only = shape::copy_keys()
            .iter()
            .filter(|key| !task.is_copy() && !FOR_COMMANDS.contains(&key.as_str()))
            .find(is_given);
        if let Some(key) =
            copy_only.map(String::as_str).or(task.source.as_ref().filter(|_| !task.is_copy()).map(|_| "source"))
        {
            return refuse(key, &format!("is not a copy, so it has no use for {key}"));
        }
        let is_program =
            [&task.full, &task.incremental].iter().all(|own| !own.as_ref().unwrap_or(&task.command).program.is_empty());
        if !is_program
            || task.on.is_some()
            || task.target.is_some()
            || !task.actions.is_empty()
            || task.rules().next().is_some()
        {
            self.check_connection(task.target(), &["tasks", name, if task.on.is_some() { "on" } else { "target" }])?;
        }
        if task.is_copy() {
            self.check_connection(task.source(), &["tasks", name, "source"])?;
        }
        let options = self.options_of(task).map_err(self.at(&["tasks", name]))?;
        self.phase_of(task).map_err(self.at(&["tasks", name, "phase"]))?;
        self.check_parameters(&task.parameters, &["tasks", name])?;
        task.rules()
            .try_for_each(|rule| look_up(&self.heuristics, "heuristic", rule).map(drop))
            .map_err(self.at(&["tasks", name, "heuristics"]))?;
        if !task.is_copy() && options.truncate && task.writes.is_empty() {
            return refuse("truncate", "names no table in writes to truncate");
        }

        for (used, number) in task.actions.iter().zip(1u32..) {
            let path = ["tasks", name, "actions", &number.to_string()];
            look_up(&self.actions, "action", &used.action).map_err(self.at(&path))?;
            used.on.iter().try_for_each(|on| self.check_connection(on, &path))?;
            let problem = match used.when {
                When::DropIndex | When::CreateIndex if used.index.is_none() => "needs the index that it is for",
                When::Truncate | When::Analyze | When::DropIndex | When::CreateIndex if used.on.is_some() => {
                    "stands in for a step in the target, so it can't name another connection"
                }
                When::Truncate if task.is_copy() && options.mode == LoadMode::Incremental && !options.keeps_rows() => {
                    "may leave rows that the copy doesn't select, which a merge would delete; use mode = \"full\" or deletes = \"keep\""
                }
                _ => continue,
            };
            return Err(self.at(&path)(Error::usage(format!("the action {} {problem}", used.action))));
        }
        Ok(())
    }
}
