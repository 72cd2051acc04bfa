//! `decant serve`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use decant::Project;
use decant::server::{ServeOptions, Server};

use super::project::CONFIG;
use super::{cancel_on_signal_within, say};

/// How long the runs get to stop, and a file to be checkpointed.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct ServeArgs {
    /// Where the API and the console listen. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value_t = ServeOptions::default().http)]
    http: String,
    /// Where SQL clients connect
    #[arg(long, value_name = "ADDR", default_value_t = ServeOptions::default().sql)]
    sql: String,
    /// Allow an address beyond loopback without TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// The project's file
    #[arg(long, value_name = "FILE", default_value = CONFIG)]
    config: PathBuf,
}

pub fn main(ServeArgs { http, sql, allow_plaintext, config }: ServeArgs) -> decant::Result<u8> {
    let log = |line: &str| say(&format!("{} {line}", jiff::Timestamp::now().strftime("%F %T")));
    let options = ServeOptions { http, sql, allow_plaintext };
    Server::start(Project::open(config)?, &options, cancel_on_signal_within(GRACE), log)?.run();
    Ok(0)
}
