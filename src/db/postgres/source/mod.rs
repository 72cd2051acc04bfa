//! PostgreSQL as a source.

mod catalog;
mod changes;
mod checks;
mod digests;
mod estimate;
mod fields;
mod history;
mod keys;
mod lookup;
mod measure;
mod names;
mod native;
mod page_read;
mod pool;
mod proof;
mod queries;
mod scan;
mod setup;
mod snapshot;
mod survey;
mod table;
mod tables;
mod types;
mod watermark;

pub use lookup::{Catalog, ForeignKey};
pub use native::Form;
pub use setup::PageReadSetup;
pub use snapshot::{Moment, Snapshot};

use super::{connect, decode, error, quote_literal, session};
