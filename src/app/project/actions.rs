//! Actions: the SQL that a task runs around its work, or in place of parts of it.

use super::running::Running;
use super::task::{parse_table, split_connection};
use crate::config::{ActionUse, Block, DatabaseKind, LoadType, Scope, Templates, When};
use crate::model::{Error, OnFailure, Replacements, Result, Script, Statement, TargetName, Value};

const FUNCTIONS: [&str; 8] = [
    "getTableName()",
    "getTableOwner()",
    "getTableSpace()",
    "getIndexName()",
    "getDBType()",
    "getNamedSource()",
    "getTruncateTableStatement()",
    "getAnalyzeTableStatement()",
];

impl<'a> Running<'a> {
    /// The tables that it writes, each with its connection. A copy's own comes first.
    pub fn written_tables(&self, scope: &Scope) -> Result<Vec<(&'a str, TargetName)>> {
        let (written, mut tables) = (self.task.written, Vec::new());
        if let Some(typed) = self.task.options.tables.first() {
            let table = self.task.table.clone().map_or_else(|| parse_table(&scope.name(typed)?), Ok)?;
            tables.push((written.target(), table.1));
        }
        for typed in &written.writes {
            let (connection, table) = split_connection(self.execution.config, typed, written.target())?;
            tables.push((connection, parse_table(&scope.name(table)?)?.1));
        }
        Ok(tables)
    }

    /// decant's own statement for emptying or analyzing a table.
    pub fn statement_for(&self, when: When, connection: &str, table: &TargetName) -> Result<String> {
        let databases = self.execution.databases;
        let block = match (databases.kind(connection)?, when) {
            (DatabaseKind::Postgresql, When::Truncate) => "POSTGRES_TRUNCATE_TABLE",
            (DatabaseKind::Postgresql, _) => "POSTGRES_ANALYZE_TABLE",
            (DatabaseKind::Duckdb, When::Truncate) => "DUCKDB_TRUNCATE_TABLE",
            (DatabaseKind::Duckdb, _) => "DUCKDB_ANALYZE_TABLE",
            (_, When::Truncate) => "CLICKHOUSE_TRUNCATE_TABLE",
            _ => "CLICKHOUSE_ANALYZE_TABLE",
        };
        let table = databases.on(connection, |console| console.table_sql(table))?;
        Ok(Templates::shared(&self.task.options.sql_templates)?.render(Block(block), &[("TABLE", &table)]))
    }

    /// What a function stands for: a value, or else a statement.
    fn function(&self, name: &str, used: &ActionUse, connection: &str, scope: &Scope) -> Result<Result<Value, String>> {
        let (databases, options) = (self.execution.databases, &self.task.options);
        let lacks = |what: &str| Error::usage(format!("the action {} calls {name}, and has no {what}", used.action));
        let table = || {
            self.written_tables(scope)?
                .into_iter()
                .next()
                .map(|(_, table)| table)
                .ok_or_else(|| lacks("table; name one in writes"))
        };
        Ok(Ok(match name {
            "getTableName()" => Value::Name(table()?.name),
            "getTableOwner()" => Value::Name(
                table()?.schema.map_or_else(|| databases.on(connection, |console| console.default_schema()), Ok)?,
            ),
            "getTableSpace()" => Value::Name(
                options
                    .tablespace_for(options.table_type.as_deref())
                    .or(options.tablespace_for(None))
                    .unwrap_or("pg_default".to_owned()),
            ),
            "getIndexName()" => Value::Name(used.index.clone().ok_or_else(|| lacks("index"))?),
            "getDBType()" => Value::Text(format!("{:?}", databases.kind(connection)?).to_lowercase()),
            "getNamedSource()" => Value::Text(connection.to_owned()),
            "getTruncateTableStatement()" => return self.statement_for(When::Truncate, connection, &table()?).map(Err),
            _ => return self.statement_for(When::Analyze, connection, &table()?).map(Err),
        }))
    }

    /// The actions for one moment of one type of load, each with the blocks that are valid for its database.
    pub fn scripts(&self, when: When, load: LoadType, scope: &Scope) -> Result<Vec<(&'a ActionUse, Script)>> {
        let (written, mut scripts) = (self.task.written, Vec::new());
        for used in written.actions.iter().filter(|used| used.when == when && used.load.is_none_or(|only| only == load))
        {
            let connection = used.on.as_deref().unwrap_or(written.target());
            let kind = self.execution.databases.kind(connection)?;
            let blocks = self.execution.config.actions[&used.action]
                .blocks
                .iter()
                .filter(|block| block.databases.is_empty() || block.databases.contains(&kind));
            let statements = blocks.map(|block| {
                let sql = scope
                    .action_sql(kind, &block.sql, &FUNCTIONS, |name| self.function(name, used, connection, scope))?;
                Ok(Statement { sql, retries: block.retries, continue_on_fail: block.continue_on_fail })
            });
            // With no block for this database, decant's own statement runs.
            let statements = Some(statements.collect::<Result<Vec<_>>>()?).filter(|statements| !statements.is_empty());
            scripts.extend(statements.map(|statements| (used, Script::new(used.action.clone(), statements))));
        }
        Ok(scripts)
    }

    /// Runs the actions for `when`, and returns whether there were any.
    pub fn run_actions_in(&self, when: When, scope: &Scope) -> Result<bool> {
        let (execution, scripts) = (self.execution, self.scripts(when, self.load, scope)?);
        for (used, script) in &scripts {
            let connection = used.on.as_deref().unwrap_or(self.task.written.target());
            let outcome = script.run(OnFailure::TheyStand, |sql| self.execute(connection, sql, None));
            execution.journal.jot(self.index, |report| report.reasons.extend(script.take_notes()));
            outcome?;
            self.step(&format!("action {}", used.action));
        }
        Ok(!scripts.is_empty())
    }

    pub fn run_actions(&self, when: When) -> Result<()> {
        let is_due = self.has_action(when) && !(self.execution.is_dry() && when == When::Failure);
        if is_due { self.run_actions_in(when, &self.scope()).map(drop) } else { Ok(()) }
    }

    /// Runs a user's SQL, or in a dry run only lists it.
    pub fn execute(&self, connection: &str, sql: &str, note: Option<(&str, &str)>) -> Result<()> {
        match self.execution.is_dry() {
            true => self.execution.journal.jot(self.index, |report| report.sql.push(sql.to_owned())),
            false => self.execution.databases.on(connection, |console| console.execute(sql, note))?,
        }
        Ok(())
    }

    /// The actions that the engine runs in place of its own statements.
    pub fn replacements(&self, load: LoadType, instance: (u32, u32)) -> Result<Replacements> {
        let scope = self.scope_of(load, instance);
        let as_one = |when| {
            let scripts = self.scripts(when, load, &scope)?.into_iter().map(|(_, script)| script);
            Ok::<_, Error>(
                scripts.reduce(|all, next| Script::new(all.name, [all.statements, next.statements].concat())),
            )
        };
        let by_index = |when| {
            Ok::<_, Error>(
                self.scripts(when, load, &scope)?
                    .into_iter()
                    .map(|(used, script)| (used.index.clone().unwrap_or_default(), script))
                    .collect(),
            )
        };
        Ok(Replacements {
            truncate: as_one(When::Truncate)?,
            analyze: as_one(When::Analyze)?,
            drop_index: by_index(When::DropIndex)?,
            create_index: by_index(When::CreateIndex)?,
        })
    }
}
