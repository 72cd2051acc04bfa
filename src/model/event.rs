use super::{Step, TableReport};

/// Something that happened during a copy. Tables are known by their target names.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Something that the user should hear at once, such as a wait or a retry.
    Notice(&'a str),
    /// A table began to load. It comes again if the table is retried.
    Started {
        /// The table.
        table: &'a str,
        /// The source's estimate, where it has one.
        estimated_rows: Option<u64>,
    },
    /// A writer took another batch.
    Progress {
        /// The table.
        table: &'a str,
        /// The rows handed to the target so far.
        rows: u64,
    },
    /// A step finished. One that was done in staging can come again, if the table then had to be refilled.
    Step {
        /// The table.
        table: &'a str,
        /// The step.
        step: Step,
    },
    /// The rows are published, with their unique and ETL indexes. Query indexes and analyzing may follow.
    Ready {
        /// The table.
        table: &'a str,
    },
    /// A table completed or failed.
    Finished(&'a TableReport),
}

impl Event<'_> {
    /// The table that it is about, if any.
    pub fn table(&self) -> Option<&str> {
        match self {
            Event::Notice(_) => None,
            Event::Started { table, .. }
            | Event::Progress { table, .. }
            | Event::Step { table, .. }
            | Event::Ready { table } => Some(table),
            Event::Finished(report) => Some(&report.target),
        }
    }
}

/// Hears every event, on the thread where it happens.
pub type Observer = std::sync::Arc<dyn Fn(Event<'_>) + Send + Sync>;
