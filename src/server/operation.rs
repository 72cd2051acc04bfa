//! The operations on a project that are the same here as through its server.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::app::{PlanJob, Project, SchemaChange};
use crate::model::{ErrorKind, Result, RunReport};

/// One call of a [`Project`]'s method of the same name, as `POST /api/operations` takes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the methods have the docs")]
pub enum Operation {
    History { plan: Option<String>, most: usize },
    Stop { plan: Option<String> },
    MarkCompleted { plan: Option<String>, tasks: Vec<String> },
    Tasks { names: Vec<String> },
    Reset { names: Vec<String> },
    Check,
    DryRun { plan: Option<String> },
    SchemaSql { plan: String },
    ModelCsv { plan: String },
    ChangeSchema { plan: String, change: SchemaChange },
}

impl Operation {
    /// Returns the method's result as JSON.
    pub fn perform(&self, project: &Project) -> Result<Value> {
        Ok(match self {
            Operation::History { plan, most } => json!(project.history(plan.as_deref(), *most)?),
            Operation::Stop { plan } => json!(project.stop(plan.as_deref())?),
            Operation::MarkCompleted { plan, tasks } => json!(project.mark_completed(plan.as_deref(), tasks)?),
            Operation::Tasks { names } => json!(project.tasks(names)?),
            Operation::Reset { names } => json!(project.reset(names)?),
            Operation::Check => json!(project.check()?),
            Operation::DryRun { plan } => json!(PlanJob::new(plan.as_deref().unwrap_or("default")).dry_run(project)?),
            Operation::SchemaSql { plan } => json!(project.schema_sql(plan)?),
            Operation::ModelCsv { plan } => json!(project.model_csv(plan)?),
            Operation::ChangeSchema { plan, change } => json!(project.change_schema(plan, *change)?),
        })
    }
}

/// How a plan is started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    /// A new run.
    #[default]
    Run,
    /// Continues the last run, which must have failed or been stopped.
    Restart,
    /// Continues the last run if it can be, and otherwise starts a new one.
    Resume,
}

impl Launch {
    /// Runs `job` in this way, to its end.
    pub fn apply(self, job: &PlanJob, project: &Project) -> Result<RunReport> {
        match self {
            Launch::Run => job.run(project),
            Launch::Restart => job.restart(project),
            Launch::Resume => job.restart(project).or_else(|error| match error.kind() {
                ErrorKind::Usage | ErrorKind::Refused => job.run(project),
                _ => Err(error),
            }),
        }
    }
}
