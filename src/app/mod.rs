//! The library's operations. This is the only place that names an adapter.

mod checks;
mod copy;
mod pass;
mod project;
mod rejects;
mod store;
mod tune;

pub use copy::CopyJob;
pub use project::{PlanJob, Project, SchemaChange, records_folder};
pub use store::Store;

pub use crate::db::duckdb::{
    Admitted as AdmittedQuery, Database as ServedDatabase, Extras as ReaderExtras, Reader, Request as ReaderRequest,
    is_out_of_memory,
};
pub use crate::db::postgres::PageReadSetup;
use crate::db::postgres::Server;
use crate::model::Result;

/// Installs or removes page read in `source`, a libpq URL or key-value string that logs in as a superuser.
pub fn setup_page_read(source: &str, setup: &PageReadSetup) -> Result<()> {
    on_own_thread(|| setup.apply(&Server::parse(source)?))
}

/// Connections run their own tokio runtimes, which may not start on a thread that the caller's runtime owns.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
