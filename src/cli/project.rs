//! The commands that work on a `decant.toml`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use decant::server::{Launch, Operation};
use decant::{Error, Project, RunReport, RunStatus, SchemaChange};

use super::args::Ends;
use super::control::Control;
use super::{FAILED, INTERRUPTED, WRONG_USAGE, print, print_json, print_json_error, run_text, say};

pub const CONFIG: &str = "decant.toml";

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Write a decant.toml with a copy task for each table
    Init {
        #[command(flatten)]
        ends: Ends,
        /// The file to write
        #[arg(long, value_name = "FILE", default_value = CONFIG)]
        config: PathBuf,
    },
    /// Start a new run of a plan
    Run {
        #[command(flatten)]
        on: OnPlan,
        /// Show the order, the decisions and the SQL, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Continue a plan's last run, if it failed or was stopped
    Restart(OnPlan),
    /// Have the server continue a plan's last run if that failed, or else start a new one
    Start {
        #[command(flatten)]
        on: OnPlan,
        /// Wait for its end. That works without a server too
        #[arg(long)]
        wait: bool,
    },
    /// Show the last run and its tasks
    Status(OnPlan),
    /// List the latest runs
    History {
        #[command(flatten)]
        on: OnPlan,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Stop what is running, and wait for it
    Stop(OnPlan),
    /// Count tasks of the last run as completed, so that a restart goes on without them
    MarkCompleted {
        /// A task or a group
        #[arg(value_name = "TASK", required = true)]
        tasks: Vec<String>,
        /// The plan [default: that of the last run]
        #[arg(long)]
        plan: Option<String>,
        #[command(flatten)]
        file: InFile,
    },
    /// Forget marks, so that the next load is full
    Reset {
        /// A task, a group or a plan [default: every task]
        #[arg(value_name = "TASK")]
        tasks: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        file: InFile,
    },
    /// Check the file, every connection and every program
    Check(InFile),
    /// Print, create, upgrade or drop the target's tables, or export the model
    Schema {
        /// What to do
        #[arg(value_enum, default_value = "print", ignore_case = true)]
        action: SchemaAction,
        /// The plan whose tables are meant [default: default]
        plan: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        file: InFile,
    },
}

#[derive(Args)]
pub struct InFile {
    /// The project's file
    #[arg(long, value_name = "FILE", default_value = CONFIG)]
    config: PathBuf,
    /// A server's URL, with its token in DECANT_TOKEN [default: the project's own, if it is running]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
}

#[derive(Args)]
pub struct OnPlan {
    /// The plan's name
    plan: Option<String>,
    #[command(flatten)]
    file: InFile,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Confirmation {
    /// The word that you would be asked to type, for scripts
    #[arg(long, value_name = "WORD")]
    confirm: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaAction {
    /// The statements that create the tables
    Print,
    /// Create those that are missing, with no rows
    Create,
    /// Also add the source's new columns and the declared indexes
    Upgrade,
    /// Drop the tables that copy tasks load
    Drop,
    /// Tables, columns, keys and foreign keys, as CSV
    Export,
    /// The JSON Schema of decant.toml, for editors
    Json,
}

impl InFile {
    fn open(&self) -> decant::Result<Control> {
        Control::open(&self.config, self.server.as_deref())
    }
}

impl Confirmation {
    fn is_given(&self, word: &str, warning: &str) -> bool {
        let typed = self.confirm.clone().unwrap_or_else(|| {
            say(&format!("{warning}\nType {word} to go on:"));
            std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()
        });
        let is_given = typed.trim().eq_ignore_ascii_case(word);
        if !is_given {
            say("Nothing was changed.");
        }
        is_given
    }
}

pub fn main(command: &ProjectCommand) -> decant::Result<u8> {
    use ProjectCommand::*;
    let json = matches!(command, Run { on, .. } | Start { on, .. } | Restart(on) | Status(on) | History { on, .. } | Stop(on) if on.json);
    let done = |text: &str| {
        say(text);
        0
    };
    let outcome = || match command {
        Init { ends, config } => {
            Project::init(config, &ends.source, &ends.target, &ends.tables).map(|notes| done(&notes.join("\n")))
        }
        Run { on, dry_run: true } => {
            let report = on.file.open()?.ask(Operation::DryRun { plan: on.plan.clone() })?;
            (!on.json).then(|| print(&run_text::plan(&report)));
            Ok(conclude(on, &report))
        }
        Run { on, .. } => run(on, Launch::Run),
        Restart(on) => run(on, Launch::Restart),
        Start { on, wait: true } => run(on, Launch::Resume),
        Start { on, .. } => {
            let Control::Served(client) = on.file.open()? else {
                return Err(Error::usage("no server is running; start one with decant serve, or add --wait"));
            };
            let run = client.start(on.plan.as_deref(), Launch::Resume)?;
            on.json.then(|| print_json(&run));
            Ok(done(&run_text::start(&run)))
        }
        Status(on) => {
            let run = history(on, 1)?.pop();
            if on.json {
                print_json(&run)
            } else {
                print(&run.as_ref().map_or("There has been no run.".to_owned(), run_text::status))
            }
            Ok(0)
        }
        History { on, limit } => {
            let runs = history(on, *limit)?;
            if on.json {
                print_json(&runs)
            } else {
                print(&run_text::history(&runs))
            }
            Ok(0)
        }
        Stop(on) => {
            let stopped: Vec<_> = on.file.open()?.ask(Operation::Stop { plan: on.plan.clone() })?;
            on.json.then(|| print_json(&stopped));
            Ok(done(&if stopped.is_empty() {
                "Nothing is running.".to_owned()
            } else {
                stopped.iter().map(run_text::outcome).collect::<Vec<_>>().join("\n")
            }))
        }
        MarkCompleted { tasks, plan, file } => {
            let marked: Vec<String> =
                file.open()?.ask(Operation::MarkCompleted { plan: plan.clone(), tasks: tasks.clone() })?;
            Ok(done(&format!("Marked as completed: {}. decant restart goes on from there.", marked.join(", "))))
        }
        Reset { tasks, confirmation, file } => {
            let project = file.open()?;
            let names: Vec<String> = project.ask(Operation::Tasks { names: tasks.clone() })?;
            let warning = format!("The next load of {} task(s) will be full: {}", names.len(), names.join(", "));
            if !confirmation.is_given("reset", &warning) {
                return Ok(WRONG_USAGE);
            }
            project.ask(Operation::Reset { names: tasks.clone() }).map(|()| done("Their marks are forgotten."))
        }
        Check(file) => {
            let findings: Vec<decant::Result<String>> = file.open()?.ask(Operation::Check)?;
            findings.iter().for_each(|finding| {
                say(&finding.as_ref().map_or_else(|error| format!("error: {error:#}"), |text| format!("ok: {text}")))
            });
            Ok(if findings.iter().all(Result::is_ok) {
                0
            } else {
                super::failure_code(findings.iter().filter_map(|finding| finding.as_ref().err()).map(Some))
            })
        }
        Schema { action, plan, confirmation, file } => {
            schema(*action, plan.as_deref().unwrap_or("default"), confirmation, file)
        }
    };
    outcome().inspect_err(|error| print_json_error(error, json))
}

fn history(on: &OnPlan, most: usize) -> decant::Result<Vec<RunReport>> {
    on.file.open()?.ask(Operation::History { plan: on.plan.clone(), most })
}

fn run(on: &OnPlan, launch: Launch) -> decant::Result<u8> {
    Ok(conclude(on, &on.file.open()?.run(on.plan.as_deref(), launch)?))
}

/// Prints a run's outcome, and returns the exit code.
fn conclude(on: &OnPlan, report: &RunReport) -> u8 {
    if on.json {
        let mut document = serde_json::to_value(report).expect("plain data");
        document["tables"] = report.tables().cloned().collect();
        print_json(&document);
    }
    say(&run_text::outcome(report));
    match report.status {
        RunStatus::Completed | RunStatus::Planned => 0,
        RunStatus::Stopped => INTERRUPTED,
        _ => FAILED,
    }
}

fn schema(action: SchemaAction, plan: &str, confirmation: &Confirmation, file: &InFile) -> decant::Result<u8> {
    let change = |change| {
        let outcomes: Vec<(String, String)> =
            file.open()?.ask(Operation::ChangeSchema { plan: plan.into(), change })?;
        outcomes.iter().for_each(|(table, outcome)| say(&format!("{table}: {outcome}")));
        Ok::<_, Error>(())
    };
    match action {
        SchemaAction::Json => print(decant::json_schema().trim_end()),
        SchemaAction::Print => print(&file.open()?.ask::<String>(Operation::SchemaSql { plan: plan.into() })?),
        SchemaAction::Export => {
            print(file.open()?.ask::<String>(Operation::ModelCsv { plan: plan.into() })?.trim_end())
        }
        SchemaAction::Create => change(SchemaChange::Create)?,
        SchemaAction::Upgrade => change(SchemaChange::Upgrade)?,
        SchemaAction::Drop
            if confirmation.is_given("drop", &format!("This drops every table that the plan {plan} has copied.")) =>
        {
            change(SchemaChange::Drop)?
        }
        SchemaAction::Drop => return Ok(WRONG_USAGE),
    }
    Ok(0)
}
