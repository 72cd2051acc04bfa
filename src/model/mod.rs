//! Tables, column types, chunks, reports, events and errors. No I/O.

mod cancel;
mod chunk;
mod error;
mod event;
mod index;
mod key;
mod layout;
mod name;
mod options;
mod parallel;
mod reject;
mod report;
mod report_text;
mod run;
mod script;
mod selector;
mod tuned;
#[allow(missing_docs, reason = "public only as `internals`")]
mod types;
#[allow(missing_docs, reason = "public only as `internals`")]
mod value;
mod verification;

pub use cancel::Cancel;
pub use chunk::{Chunk, Extent, Receipt, Segment};
pub use error::{Error, ErrorKind, Result, may_hold_password};
pub use event::{Event, Observer};
pub use index::{Index, IndexKind, IndexMark, IndexPlan, IndexSpec, MAX_NAME_BYTES, Tablespace, serves_key};
pub use key::{Key, KeyId, KeyRanges};
pub use layout::{Compression, FileForm, FileFormat, Layout, Loader};
pub use name::{ColumnName, TableName, TargetName, did_you_mean, quote_ident, quote_literal, short_digest};
pub use options::{Amount, Analyze, Cast, Constraints, CopyOptions, Deletes, LoadMode, ReadMode, Rebuild, Selection};
pub use parallel::{every, parallel_map, side_by_side};
pub use reject::Reject;
pub use report::{Latency, Mode, PageCounts, ReadPath, Report, Status, Step, StepReport, TableReport, ThreadReport};
pub use run::{RunEvent, RunObserver, RunReport, RunStatus, TaskCounts, TaskReport, TaskStatus};
pub use script::{OnFailure, Replacements, ReplacementsByLoad, Script, Statement};
pub use selector::{Selector, TablePattern};
pub use tuned::{Pace, Trial, Tuned};
pub use types::{
    Column, DAYS_OF_COMMON_YEARS, Distribution, LogicalType, MAX_DECIMAL_DIGITS, MICROSECONDS_IN_A_DAY,
    NARROW_DECIMAL_DIGITS, Native, arrow_schema,
};
pub use value::Value;
pub use verification::{Difference, DifferenceKind, TableVerification, Verdict, Verification};
