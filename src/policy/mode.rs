//! Whether a table is reloaded or merged.

use crate::model::{CopyOptions, Deletes, Error, LoadMode, Result};

/// Above this share of changed rows, reloading is quicker than merging.
const WORTHWHILE_SHARE: f64 = 0.3;

/// What the source's table offers for finding rows again.
#[derive(Debug, Clone, Copy)]
pub struct Handles {
    pub key: bool,
    pub watermark: bool,
    /// A row can start or stop matching the filter only by being written.
    pub steady_filter: bool,
}

/// Refuses options that the table can't serve.
pub fn check_mode(options: &CopyOptions, Handles { key, watermark, .. }: Handles) -> Result<()> {
    let (option, needs) = match (options.mode, options.deletes) {
        _ if key => return Ok(()),
        _ if options.incremental_filter.is_some() => ("--incremental-filter", "a key"),
        (LoadMode::Append, _) if watermark => return Ok(()),
        (LoadMode::Append, _) => ("--mode append", "a key or a watermark"),
        (_, Deletes::Keep) => ("--deletes keep", "a key"),
        (LoadMode::Incremental, _) => ("--mode incremental", "a key"),
        _ => return Ok(()),
    };
    Err(Error::usage(format!("{option} needs {needs}, and no primary key is among the columns copied"))
        .with_hint("name the columns that tell rows apart with --key"))
}

/// How a table's last load compares with the one at hand.
#[derive(Debug, Clone, Copy)]
pub struct SinceLastLoad {
    pub same_fingerprint: bool,
    pub same_key: bool,
    pub same_selection: bool,
    pub was_appended: bool,
    pub has_old_columns: bool,
}

/// Why changes can't or shouldn't be looked for, if so.
pub fn obstacle_to_changes(options: &CopyOptions, handles: Handles, last: SinceLastLoad) -> Option<&'static str> {
    let appends = options.mode == LoadMode::Append;
    if options.mode == LoadMode::Full {
        Some("--mode full was given")
    } else if !handles.key && appends {
        // With no key, old rows that now come out in another form would be appended again. So the fingerprint
        // doesn't count.
        (!last.same_selection).then_some("other rows or columns are selected than at the last load")
    } else if !handles.key {
        Some("the table has no key")
    } else if !last.same_fingerprint {
        Some("the columns, the filter, a session setting or a template changed since the last load")
    } else if !last.same_key {
        Some("the last load had another key, or none")
    } else if last.was_appended && !appends {
        Some("the last load only appended")
    } else if last.has_old_columns && !options.keeps_rows() {
        Some("the target kept columns that the source dropped")
    } else if options.keeps_rows() && !appends && !handles.steady_filter {
        Some("a kept row can change while the filter hides it")
    } else {
        None
    }
}

/// The share of changed rows above which to reload, where that is allowed.
pub fn worthwhile_share(options: &CopyOptions) -> Option<f64> {
    // A reload would drop the old version of a row that is rejected.
    (options.mode == LoadMode::Auto && !options.keeps_rows() && options.max_rejects == 0).then_some(WORTHWHILE_SHARE)
}
