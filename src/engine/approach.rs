//! Choosing which rows to read, and what the target does with them.

use crate::contract::{Changes, Description, Existing, Loaded, Method, SourceTable, Subset, Survey};
use crate::model::{CopyOptions, Error, LoadMode, Mode, ReadMode, Result};
use crate::policy::{self, Handles, SinceLastLoad};

pub struct Approach<S> {
    pub mode: Mode,
    pub method: Method,
    pub scan: S,
    pub reach: Reach,
    pub reason: String,
}

/// Which of the source's rows a scan reads.
pub enum Reach {
    Everything,
    Changes { survey: Option<Survey>, mark: String },
}

/// `last_load` is the target's record, if its rows came from this source. `forced` is a reason to read every row.
pub fn choose<T: SourceTable>(
    table: &T,
    existing: Option<&Existing>,
    last_load: Option<&Loaded>,
    options: &CopyOptions,
    forced: Option<&str>,
) -> Result<Approach<T::Scan>> {
    let description = table.description();
    let handles = Handles { key: description.key.is_some(), watermark: description.watermark.is_some() };
    policy::check_mode(options, handles)?;
    let replace = |why: &str| {
        let (scan, reason) = (table.scan(Subset::All)?, format!("full: {why}"));
        Ok(Approach { mode: Mode::Full, method: Method::Replace, scan, reach: Reach::Everything, reason })
    };
    let last = match (existing, last_load) {
        (None, _) => return replace("the target has no such table"),
        (_, None) => return replace("the target's table was not loaded from this source"),
        (_, Some(last)) => last,
    };
    let (mode, word) =
        if options.mode == LoadMode::Append { (Mode::Append, "append") } else { (Mode::Incremental, "incremental") };
    let method = |skip_equal| match (mode, &description.key) {
        (Mode::Append, None) => check_same_columns(description, last).map(|()| Method::InsertUnseen),
        (Mode::Append, ..) => Ok(Method::InsertMissing),
        _ => Ok(Method::Upsert { skip_equal }),
    };

    let since = SinceLastLoad {
        same_fingerprint: last.fingerprint == description.fingerprint,
        same_key: description.key.as_ref().is_some_and(|key| key.columns == last.mark.key),
        was_appended: last.mark.appended,
    };
    let changes = match (forced.or(policy::obstacle_to_changes(options, handles, since)), &last.mark.source) {
        (Some(obstacle), _) => Err(obstacle.to_owned()),
        (None, None) => Err("nothing marks what changed since the last load; a view needs --watermark".to_owned()),
        (None, Some(mark)) => table.changes(mark, policy::worthwhile_share(options))?,
    };
    match changes {
        Ok(Changes { scan, survey, mark, reason }) => {
            if options.read == ReadMode::Pages {
                table.scan(Subset::All)?;
            }
            let (method, reason) = (method(survey.is_none())?, format!("{word}: {reason}"));
            Ok(Approach { mode, method, scan, reach: Reach::Changes { survey, mark }, reason })
        }
        Err(why) if options.keeps_rows() => {
            let (method, reason) = (method(true)?, format!("{word}: every row is read, and none removed, as {why}"));
            Ok(Approach { mode, method, scan: table.scan(Subset::All)?, reach: Reach::Everything, reason })
        }
        Err(why) => replace(&why),
    }
}

/// With no key, a row is known again only by all its values.
fn check_same_columns(description: &Description, last: &Loaded) -> Result<()> {
    if description.columns.iter().all(|column| last.columns.iter().any(|old| old.name == column.name)) {
        return Ok(());
    }
    Err(Error::refused(
        "the source has new columns, so with no key, rows that were already appended can't be recognised",
    )
    .with_hint("leave the new columns out with --exclude, name a key with --key, or copy to another name"))
}
