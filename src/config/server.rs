//! What `decant.toml` says to `decant serve`: its settings, and the plans' schedules.

use std::path::PathBuf;
use std::time::Duration;

use croner::Cron;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Config, secrets};
use crate::model::{Error, Result};

const LONGEST: Duration = Duration::from_secs(3660 * 86_400);

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerSettings {
    /// What the store's tables, loads and queries may take together, as in `8GiB`. The default is 60% of the memory.
    pub memory_limit: Option<String>,
    /// Whether a store in memory may spill to disk.
    pub storage: Storage,
    /// SQL clients at once. The default is 100.
    #[schemars(range(min = 1, max = 400))]
    pub max_connections: Option<usize>,
    /// The longest that a client's query may take, as in `30s`. The default is 5 minutes.
    pub query_timeout: Option<String>,
    /// A PEM file with the certificate chain, for both ports.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with its key.
    pub tls_key: Option<PathBuf>,
    /// A URL that is sent JSON when a run fails or a plan is stale. `${NAME}` and `${file:PATH}` work in it.
    pub webhook: Option<String>,
}

/// Leaves out the webhook, whose URL may be a secret.
impl std::fmt::Debug for ServerSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerSettings").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    #[default]
    Auto,
    Memory,
    Pageable,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Schedule {
    Every(Duration),
    Cron(Box<Cron>, TimeZone),
}

impl Schedule {
    /// The first tick after `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Schedule::Every(interval) => time.checked_add(*interval).ok(),
            Schedule::Cron(cron, zone) => {
                // A tick is a whole second, also where `time` is not.
                let time = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.clone());
                cron.find_next_occurrence(&time, false).ok().map(|next| next.timestamp())
            }
        }
    }
}

impl Config {
    fn duration(&self, text: &Option<String>, path: &[&str]) -> Result<Option<Duration>> {
        let parse = |text: &String| {
            let span = text.trim().to_lowercase().parse::<Span>().ok()?;
            let duration = Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok();
            duration.filter(|duration| (Duration::from_secs(1)..=LONGEST).contains(duration))
        };
        let mistake = || Error::usage("this must be a time from a second to ten years, as in 30s, 15m, 2h or 1d");
        text.as_ref().map(|text| parse(text).ok_or_else(mistake)).transpose().map_err(self.at(path))
    }

    pub fn schedule(&self, name: &str) -> Result<Option<Schedule>> {
        let (plan, path) = (self.plan(name)?, |key| ["plans", name, key]);
        let mistake = |key, problem: String| self.at(&path(key))(Error::usage(problem));
        let zone = plan.time_zone.as_deref().map(TimeZone::get).transpose();
        let zone = zone.map_err(|error| mistake("time_zone", error.to_string()))?.unwrap_or(TimeZone::UTC);
        match (self.duration(&plan.every, &path("every"))?, &plan.cron) {
            (Some(_), Some(_)) => Err(mistake("cron", "a plan takes every or cron, not both".to_owned())),
            (every, None) => Ok(every.map(Schedule::Every)),
            (None, Some(cron)) => {
                let cron = cron.parse().map_err(|error| mistake("cron", format!("{error}, as in \"0 2 * * *\"")))?;
                let schedule = Schedule::Cron(Box::new(cron), zone);
                let never = || mistake("cron", "that time never comes".to_owned());
                schedule.after(Timestamp::now()).ok_or_else(never).map(|_| Some(schedule))
            }
        }
    }

    pub fn stale_after(&self, plan: &str) -> Result<Option<Duration>> {
        self.duration(&self.plan(plan)?.stale_after, &["plans", plan, "stale_after"])
    }

    pub fn query_timeout(&self) -> Result<Duration> {
        let timeout = self.duration(&self.server.query_timeout, &["server", "query_timeout"])?;
        Ok(timeout.unwrap_or(Duration::from_secs(300)))
    }

    pub fn store_memory_limit(&self) -> Result<Option<u64>> {
        let bytes = |text: &String| {
            let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
            bytes.filter(|bytes| *bytes >= 64 << 20).ok_or_else(|| Error::usage("this must be a size of 64MiB or more"))
        };
        self.server.memory_limit.as_ref().map(bytes).transpose().map_err(self.at(&["server", "memory_limit"]))
    }

    pub fn webhook(&self) -> Result<Option<String>> {
        let fill_in = |url: &String| {
            let url = Some(secrets::fill_in(url, &self.folder)?);
            let url = url.filter(|url| url.starts_with("http://") || url.starts_with("https://"));
            url.ok_or_else(|| Error::usage("the webhook must be an http:// or https:// URL"))
        };
        self.server.webhook.as_ref().map(fill_in).transpose().map_err(self.at(&["server", "webhook"]))
    }

    pub(super) fn check_server(&self) -> Result<()> {
        self.plans.keys().try_for_each(|plan| self.schedule(plan).and(self.stale_after(plan)).map(drop))?;
        if self.server.tls_cert.is_some() != self.server.tls_key.is_some() {
            return Err(self.at(&["server"])(Error::usage("tls_cert and tls_key go together")));
        }
        self.query_timeout().and(self.store_memory_limit()).map(drop)
    }
}
