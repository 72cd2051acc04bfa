//! Telling the log and the webhook of a failed run or a stale plan.

use std::time::Duration;

use crossbeam_channel::Sender;
use serde_json::{Value, json};

use super::Log;
use crate::http::agent;

const TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 3;
const MAX_WAITING: usize = 100;

pub struct Alerts {
    log: Log,
    waiting: Option<Sender<Value>>,
}

impl Alerts {
    /// They are sent from a thread of their own, so that a slow receiver holds up no run.
    pub fn new(webhook: Option<String>, log: Log) -> Alerts {
        let start = |url: String| {
            let ((sender, waiting), log) = (crossbeam_channel::bounded(MAX_WAITING), log.clone());
            std::thread::spawn(move || {
                for alert in waiting {
                    post(&url, &alert).unwrap_or_else(|why| log(&format!("The webhook failed: {why}.")));
                }
            });
            sender
        };
        Alerts { waiting: webhook.map(start), log }
    }

    pub fn raise(&self, event: &str, plan: &str, process_id: Option<u64>, text: &str) {
        (self.log)(text);
        let alert = json!({ "event": event, "plan": plan, "process_id": process_id, "text": text });
        if self.waiting.as_ref().is_some_and(|waiting| waiting.try_send(alert).is_err()) {
            (self.log)("The webhook is too far behind to be told of that.");
        }
    }
}

/// The error never holds the URL.
fn post(url: &str, alert: &Value) -> Result<(), String> {
    let mut why = String::new();
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(Duration::from_secs(attempt.into()));
        why = match agent(Some(TIMEOUT), true).post(url).send_json(alert) {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => format!("it answered {}", response.status()),
            Err(ureq::Error::Io(error)) => error.to_string(),
            Err(_) => "it gave no answer".to_owned(),
        };
    }
    Err(why)
}
