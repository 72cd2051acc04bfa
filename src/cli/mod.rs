//! The command line: the only place that prints.

mod args;
mod control;
mod progress;
mod project;
mod run_text;
mod serve;
mod summary;
mod tune;

use std::io::Write;
use std::process::ExitCode;

use std::time::Duration;

use clap::{CommandFactory, Parser};
use decant::{Cancel, CopyJob, CopyOptions, Error, ErrorKind, PageReadSetup, Status, Store, Verdict};

use self::args::{Cli, Command, CopyArgs, PageReadArgs, Setup, SharedArgs, VerifyArgs};
use self::progress::Console;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const INTERRUPTED: u8 = 130;
/// How long a cancelled copy gets to wind down. Ending it by force is safe, as a kill at any point is.
const GRACE: Duration = Duration::from_secs(3);

pub fn main() -> ExitCode {
    let outcome = match Cli::try_parse_from(args::with_dac_verbs(std::env::args_os().collect())).map(|cli| cli.command)
    {
        Ok(Command::Copy(args)) => copy(&args).inspect_err(|error| print_json_error(error, args.shared.json)),
        Ok(Command::Verify(args)) => verify(&args).inspect_err(|error| print_json_error(error, args.shared.json)),
        Ok(Command::Setup(Setup::PageRead(args))) => page_read(&args),
        Ok(Command::Tune(args)) => tune::main(&args).inspect_err(|error| print_json_error(error, args.shared.json)),
        Ok(Command::Completions { shell }) => Ok(completions(shell)),
        Ok(Command::Manual { folder }) => manual(&folder),
        Ok(Command::Serve(args)) => serve::main(args),
        Ok(Command::Project(command)) => project::main(&command),
        Err(mistake) => Ok(explain_arguments(&mistake)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say(&format!("error: {error:#}"));
        match error.kind() {
            ErrorKind::Usage => WRONG_USAGE,
            ErrorKind::Interrupted => INTERRUPTED,
            _ => FAILED,
        }
    }))
}

/// The job and its store, with progress on standard error and Ctrl-C to stop it.
fn prepare(args: &SharedArgs, options: CopyOptions) -> decant::Result<(CopyJob, Store)> {
    let store = Store::new(&args.ends.target)?;
    let console = Console::new(store.to_string());
    Ok((
        CopyJob::new(&args.ends.source, options)
            .cancelled_by(cancel_on_signal())
            .on_event(move |event| console.show(event)),
        store,
    ))
}

fn copy(args: &CopyArgs) -> decant::Result<u8> {
    let (job, store) = prepare(&args.shared, args.options()?)?;
    let report = job.run(&store)?;
    say(&summary::total(&report, args.dry_run));
    if args.shared.json {
        print_json(&report);
    } else if args.dry_run {
        print(&summary::plan(&report));
    }
    Ok(match report.status {
        Status::Completed => 0,
        Status::Interrupted => INTERRUPTED,
        _ => failure_code(report.tables.iter().map(|table| table.error.as_ref())),
    })
}

fn verify(args: &VerifyArgs) -> decant::Result<u8> {
    let (job, store) = prepare(&args.shared, args.options()?)?;
    let report = if args.repair { job.repair(&store) } else { job.verify(&store) }?;
    report.tables.iter().for_each(|table| say(&summary::verification(table)));
    if args.shared.json {
        print_json(&report);
    }
    Ok(match report.status {
        Verdict::Equal | Verdict::Repaired => 0,
        Verdict::Interrupted => INTERRUPTED,
        _ => failure_code(report.tables.iter().map(|table| table.error.as_ref())),
    })
}

/// It was wrong usage only if that is what every table failed on.
fn failure_code<'a>(mut errors: impl Iterator<Item = Option<&'a Error>>) -> u8 {
    if errors.all(|error| error.is_some_and(|error| error.kind() == ErrorKind::Usage)) { WRONG_USAGE } else { FAILED }
}

fn page_read(args: &PageReadArgs) -> decant::Result<u8> {
    let setup = args.setup();
    match &args.source {
        Some(source) if !args.print => {
            decant::setup_page_read(source, &setup)?;
            say(match &setup {
                PageReadSetup::Remove => "Page read is removed.",
                PageReadSetup::Install { grant } if grant.is_empty() => {
                    "Page read is set up. To let a role use it, add --grant ROLE."
                }
                PageReadSetup::Install { .. } => "Page read is set up and granted.",
            });
        }
        _ => print(setup.sql().trim_end()),
    }
    Ok(0)
}

fn completions(shell: clap_complete::Shell) -> u8 {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "decant", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    0
}

fn manual(folder: &std::path::Path) -> decant::Result<u8> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map(|()| 0).map_err(|error| Error::usage(format!("can't write into {}: {error}", folder.display())))
}

fn cancel_on_signal() -> Cancel {
    cancel_on_signal_within(GRACE)
}

fn cancel_on_signal_within(grace: Duration) -> Cancel {
    let cancel = Cancel::default();
    let on_signal = cancel.clone();
    // Without a handler the signal kills the process, which is safe too.
    let _ = ctrlc::set_handler(move || {
        on_signal.cancel();
        std::thread::sleep(grace);
        say("interrupted");
        std::process::exit(INTERRUPTED.into());
    });
    cancel
}

/// clap repeats the argument that it can't place, which may be a connection string.
fn explain_arguments(mistake: &clap::Error) -> u8 {
    let text = mistake.render().to_string();
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let secrets: Vec<_> = arguments.filter(|argument| decant::may_hold_password(argument)).collect();
    if secrets.is_empty() || !mistake.use_stderr() {
        let _ = mistake.print();
    } else {
        // It shows only the value of --option=value.
        let forms = secrets.iter().flat_map(|secret| {
            [
                &secret[..],
                secret.split_once('=').filter(|_| secret.starts_with("--")).map_or(secret, |(_, value)| value),
            ]
        });
        say(forms.fold(text, |text, secret| text.replace(secret, "<connection string>")).trim_end());
    }
    if mistake.use_stderr() { WRONG_USAGE } else { 0 }
}

fn print_json(value: &impl serde::Serialize) {
    print(&serde_json::to_string_pretty(value).expect("plain data"));
}

fn print_json_error(error: &Error, json: bool) {
    if json {
        let status = if error.kind() == ErrorKind::Interrupted { Status::Interrupted } else { Status::Failed };
        print(&format!("{:#}", serde_json::json!({ "status": status, "error": error, "tables": [] })));
    }
}

// A closed pipe must not end a copy, so neither of these minds an error.
fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}
