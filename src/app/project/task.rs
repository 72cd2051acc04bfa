//! A task as a plan runs it: one table or one command, with what it reads, writes and depends on.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::databases::canonical;
use crate::config::DatabaseKind;
use crate::config::{self, Config, LoadType, Scope, Usage, Variables, When};
use crate::db::clickhouse::Address;
use crate::model::{
    Analyze, CopyOptions, Error, LoadMode, Result, Selector, TableName, TargetName, quote_ident, short_digest,
};
use crate::policy::order::Rank;

/// DAC's parameters that stand for options of a copy.
const INCREMENTAL_FILTER: &str = "DataCopyIncrementalFilter";
const UNIQUE_KEY: &str = "DataCopyUniqueKey";
const EXTRA_READ_FILTER: &str = "DataCopyExtraReadFilter";

pub struct Task<'p> {
    pub name: String,
    /// The name of its entry in the file, which a glob's tasks share.
    pub entry: &'p str,
    pub written: &'p config::Task,
    pub plan: &'p config::Plan,
    /// For a copy, with its one table. Parameters are not filled in.
    pub options: CopyOptions,
    /// A copy's table, unless its name depends on the run.
    pub table: Option<(TableName, TargetName)>,
    /// Each as [`table_key`] gives it.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub rank: Rank,
    /// Every connection that it may use.
    pub connections: BTreeSet<&'p str>,
    /// Whether it needs to know of its last success.
    pub remembers: bool,
    /// Whether its command does something else in an incremental load than in a full one.
    pub is_incremental_by_design: bool,
    /// Whether its filters use `@DAC_LAST_PROCESS_ID`.
    pub filters_by_process_id: bool,
    /// The tables in which it may write the run's process id, and those in which it looks for later ones than its last.
    pub stamps: Vec<String>,
    pub follows: Vec<String>,
    /// Of its commands, filters and actions, with their parameters.
    pub digest: String,
}

/// A name for a table that is the same however it is written, on any connection.
pub fn table_key(config: &Config, connection: &str, table: &str) -> String {
    let plain = table.trim().replace('"', "").to_lowercase();
    let clickhouse = config.url(connection).ok().filter(|url| DatabaseKind::of(url) == DatabaseKind::Clickhouse);
    let database = clickhouse.and_then(|url| Address::parse(&url).ok()).map(|address| address.database.to_lowercase());
    let defaults = ["public", database.as_deref().unwrap_or("main")];
    let in_default_schema = defaults.iter().find_map(|schema| plain.strip_prefix(schema)?.strip_prefix('.'));
    format!("{}:{}", canonical(config, connection), in_default_schema.unwrap_or(&plain))
}

/// Splits `CONNECTION:TABLE`, where the connection may be left out.
pub fn split_connection<'t>(config: &Config, typed: &'t str, default: &'t str) -> Result<(&'t str, &'t str)> {
    match typed.split_once(':').filter(|(connection, _)| !connection.contains('"')) {
        Some((connection, table)) => {
            config::look_up(&config.connections, "connection", connection).map(|_| (connection, table))
        }
        None => Ok((default, typed)),
    }
}

/// A table's name, as a user types it.
pub fn parse_table(typed: &str) -> Result<(TableName, TargetName)> {
    typed.parse::<Selector>()?.guess().ok_or_else(|| Error::usage(format!("{typed} must name one table")))
}

/// The parameters of a task, for questions that need no database.
pub fn fixed_scope<'p>(config: &'p Config, plan: &'p config::Plan, task: &'p config::Task) -> Scope<'p> {
    static VARIABLES: LazyLock<Variables> =
        LazyLock::new(|| Variables { instance: 1, instances: 1, ..Variables::default() });
    Scope::new(config, (plan, task), LoadType::Full, VARIABLES.clone(), &|_, _| {
        Err(Error::usage("it is not known before the run starts"))
    })
}

impl<'p> Task<'p> {
    /// `copies` is the table, or else the one entry of `copy`, that this task is for.
    pub fn new(
        config: &'p Config,
        plan: &'p config::Plan,
        entry: &'p str,
        name: String,
        copies: Option<Result<(TableName, TargetName), &str>>,
    ) -> Result<Task<'p>> {
        let written = &config.tasks[entry];
        let scope = fixed_scope(config, plan, written);
        let mut task = Task {
            name,
            entry,
            written,
            plan,
            options: config.options_of(written)?,
            table: copies.clone().and_then(Result::ok),
            reads: Vec::new(),
            writes: Vec::new(),
            rank: Rank::new(config.phase_of(written)?, written.priority, config.line(&["tasks", entry]).unwrap_or(0)),
            connections: BTreeSet::new(),
            remembers: false,
            is_incremental_by_design: false,
            filters_by_process_id: false,
            stamps: Vec::new(),
            follows: Vec::new(),
            digest: String::new(),
        };
        if let Some(copies) = copies {
            task.set_up_copy(config, &scope, copies).map_err(config.at(&["tasks", entry, "copy"]))?;
        }
        let keys = |typed: &[String], default: &str, key: &str| {
            let each = typed.iter().map(|typed| {
                let (connection, table) = split_connection(config, typed, default)?;
                Ok(table_key(config, connection, &scope.name_pattern(table)?))
            });
            each.collect::<Result<Vec<_>>>().map_err(config.at(&["tasks", entry, key]))
        };
        task.writes.extend(keys(&written.writes, written.target(), "writes")?);
        task.reads.extend(keys(
            &written.reads,
            if written.is_copy() { written.source() } else { written.target() },
            "reads",
        )?);
        for rule in written.rules() {
            let counted = keys(&config.heuristics[rule].tables, written.target(), "heuristics")?;
            task.reads.extend(counted.into_iter().filter(|table| !task.writes.contains(table)));
        }
        task.survey(config, &scope).map(|()| task)
    }

    fn set_up_copy(
        &mut self,
        config: &Config,
        scope: &Scope,
        copies: Result<(TableName, TargetName), &str>,
    ) -> Result<()> {
        let (typed, from, to) = match copies {
            Ok((source, target)) => {
                let schema = quote_ident(target.schema.as_deref().unwrap_or("public"));
                (
                    format!("{}={schema}.{}", source.sql(), quote_ident(&target.name)),
                    source.to_string(),
                    target.to_string(),
                )
            }
            Err(typed) => {
                let pattern = scope.name_pattern(typed)?;
                let (from, to) = pattern.split_once('=').unwrap_or((&pattern, &pattern));
                (typed.to_owned(), from.to_owned(), to.to_owned())
            }
        };
        self.reads.push(table_key(config, self.written.source(), &from));
        self.writes.push(table_key(config, self.written.target(), &to));
        let (options, from_parameter) =
            (&mut self.options, |name: &str| scope.defines(name).then(|| format!("@DAC_{name}")));
        options.tables = vec![typed];
        options.filter = options.filter.take().or(from_parameter(EXTRA_READ_FILTER));
        if options.watermark.is_none() {
            options.incremental_filter = options.incremental_filter.take().or(from_parameter(INCREMENTAL_FILTER));
        }
        // The action decides which rows go, so those that it leaves are neither refused nor merged away.
        if self
            .written
            .actions
            .iter()
            .any(|used| used.when == When::Truncate && used.load != Some(LoadType::Incremental))
        {
            options.truncate = true;
            options.mode = if options.keeps_rows() { options.mode } else { LoadMode::Full };
        }
        Ok(())
    }

    /// DAC's parameter for the key, if it applies.
    pub fn key_parameter(&self, scope: &Scope) -> Option<String> {
        (self.written.is_copy() && self.options.key.is_empty() && scope.defines(UNIQUE_KEY))
            .then(|| format!("@DAC_{UNIQUE_KEY}"))
    }

    /// Looks at every text that may hold parameters.
    fn survey(&mut self, config: &'p Config, scope: &Scope<'p>) -> Result<()> {
        let (written, mut usage) = (self.written, Usage::default());
        let survey = |texts: Vec<String>, path: &[&str], usage: &mut Usage<'p>| {
            texts.iter().try_for_each(|text| scope.survey(text, usage)).map_err(config.at(path))
        };
        let at = |key| ["tasks", self.entry, key];
        survey(Vec::from_iter(self.options.filter.clone()), &at("where"), &mut usage)?;
        let narrows_later = usage.depends_on_load_type || usage.has_last_process_id();
        if narrows_later && !self.options.keeps_rows() && self.options.mode != LoadMode::Full {
            let error = Error::usage(
                "where differs after the first load, so the rows that it then leaves out would be deleted",
            );
            return Err(config.at(&at("where"))(
                error.with_hint("make it an incremental_filter, or set deletes = \"keep\""),
            ));
        }

        survey(Vec::from_iter(self.options.incremental_filter.clone()), &at("incremental_filter"), &mut usage)?;
        self.filters_by_process_id = usage.has_last_process_id();
        survey(
            self.options
                .tables
                .iter()
                .filter(|_| self.table.is_none())
                .cloned()
                .chain(self.key_parameter(scope))
                .collect(),
            &at("copy"),
            &mut usage,
        )?;
        for (load, key) in [(LoadType::Full, "full"), (LoadType::Incremental, "incremental")] {
            let command = written.command(load);
            let key = match () {
                () if !std::ptr::eq(command, &written.command) => key,
                () if command.sql_file.is_some() => "sql_file",
                () if command.call.is_some() => "call",
                () if command.sql.is_some() => "sql",
                () => "program",
            };
            survey(config.sql_of(command).into_iter().chain(command.program.clone()).collect(), &at(key), &mut usage)?;
        }
        self.is_incremental_by_design = usage.has_last_process_id()
            || usage.depends_on_load_type
            || written.full.is_some()
            || written.incremental.is_some();
        survey([&written.reads[..], &written.writes].concat(), &at("writes"), &mut usage)?;
        survey(written.repeat.iter().map(|repeat| repeat.count.clone()).collect(), &at("loop"), &mut usage)?;
        for used in &written.actions {
            survey(
                config.actions[&used.action].blocks.iter().map(|block| block.sql.clone()).collect(),
                &["actions", &used.action],
                &mut usage,
            )?;
            self.connections.extend(used.on.as_deref());
        }
        self.digest = short_digest(&usage.texts.join("\n"));
        let may_stamp = usage.has_current_process_id() && !written.is_copy() || self.runs_a_program();
        self.stamps = if may_stamp { self.writes.clone() } else { Vec::new() };
        if self.filters_by_process_id || usage.has_last_process_id() && !written.is_copy() {
            self.follows = if self.reads.is_empty() { vec!["*".to_owned()] } else { self.reads.clone() };
        }
        for name in written.rules() {
            let (rule, mut own) = (&config.heuristics[name], Usage::default());
            survey(Vec::from_iter(rule.changed_sql.clone()), &["heuristics", name], &mut own)?;
            self.filters_by_process_id |= written.is_copy() && own.has_last_process_id();

            survey(
                rule.changed_sql.iter().chain(&rule.target_sql).chain(&rule.tables).cloned().collect(),
                &["heuristics", name],
                &mut usage,
            )?;
            self.connections.extend(rule.on.as_deref());
        }
        self.connections.extend(written.is_copy().then(|| written.source()));
        self.connections.extend(Some(written.target()).filter(|target| config.connections.contains_key(*target)));
        self.connections.extend(&usage.connections);
        self.remembers = usage.has_last_process_id()
            || usage.depends_on_load_type
            || self.is_incremental_by_design
            || written.rules().next().is_some()
            || written.analyze_frequency.is_some()
            || written.is_copy() && self.table.is_none()
            || !written.is_copy() && self.options.analyze == Analyze::Full
            || written.actions.iter().any(|used| used.load.is_some());
        Ok(())
    }

    pub fn runs_a_program(&self) -> bool {
        [LoadType::Full, LoadType::Incremental].iter().any(|load| !self.written.command(*load).program.is_empty())
    }
}
