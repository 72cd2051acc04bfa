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
    Changes { survey: Option<Survey>, mark: Option<String> },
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
    let handles = Handles {
        key: description.key.is_some(),
        watermark: description.watermark.is_some(),
        steady_filter: description.steady_filter,
    };
    policy::check_mode(options, handles)?;
    let replace = |why: &str| {
        let (scan, reason) = (table.scan(Subset::All)?, format!("full: {why}"));
        Ok(Approach { mode: Mode::Full, method: Method::Replace, scan, reach: Reach::Everything, reason })
    };
    let last = match (existing, last_load) {
        (None, _) => return replace("the target has no such table"),
        (_, None) => return replace("the target's table was not loaded from this source"),
        (Some(existing), Some(last)) if existing.rows == 0 && last.rows > 0 => {
            return replace("the target's table was emptied");
        }
        (_, Some(last)) => last,
    };
    if options.keeps_rows() {
        check_kept_rows_can_be_recognised(description, last)?;
    }
    let (mode, word) =
        if options.mode == LoadMode::Append { (Mode::Append, "append") } else { (Mode::Incremental, "incremental") };
    let method = |skip_equal| match mode {
        Mode::Append if description.key.is_none() => Method::InsertUnseen,
        Mode::Append => Method::InsertMissing,
        _ => Method::Upsert { skip_equal },
    };

    let since = SinceLastLoad {
        same_fingerprint: last.fingerprint == description.fingerprint,
        same_key: description.key.as_ref().is_some_and(|key| key.columns == last.mark.key),
        same_selection: last.mark.selection.has_same_rows_and_columns(&options.selection()),
        was_appended: last.mark.appended,
        has_old_columns: last.mark.has_old_columns,
    };
    let obstacle = forced
        .or(last.is_reset().then_some("its mark was reset"))
        .or(policy::obstacle_to_changes(options, handles, since));
    if let Some(filter) = options.incremental_filter.as_ref().filter(|_| obstacle.is_none()) {
        // The source's mark stays, so that a later run without the filter finds whatever it missed.
        let (scan, reach) = (
            table.scan(Subset::Where(filter, &last.mark.rejected))?,
            Reach::Changes { survey: None, mark: last.mark.source.clone() },
        );
        return Ok(Approach {
            mode,
            method: method(true),
            scan,
            reach,
            reason: format!("{word}: rows where {filter}"),
        });
    }
    let changes = match (obstacle, &last.mark.source) {
        (Some(obstacle), _) => Err(obstacle.to_owned()),
        (None, None) => Err("nothing marks what changed since the last load; it takes a --watermark".to_owned()),
        (None, Some(mark)) => table.changes(mark, &last.mark.rejected, policy::worthwhile_share(options))?,
    };
    match changes {
        Ok(Changes { scan, survey, mark, reason }) => {
            if options.read == ReadMode::Pages {
                table.scan(Subset::All)?;
            }
            let (method, reason) = (method(survey.is_none()), format!("{word}: {reason}"));
            Ok(Approach { mode, method, scan, reach: Reach::Changes { survey, mark: Some(mark) }, reason })
        }
        Err(why) if options.keeps_rows() => {
            let (method, reason) = (method(true), format!("{word}: every row is read, and none removed, as {why}"));
            Ok(Approach { mode, method, scan: table.scan(Subset::All)?, reach: Reach::Everything, reason })
        }
        Err(why) => replace(&why),
    }
}

/// Rows that stay are known again by their key, or with no key by all their values. Otherwise they would be doubled.
pub fn check_kept_rows_can_be_recognised(description: &Description, last: &Loaded) -> Result<()> {
    let was_loaded = |name: &String| last.columns.iter().any(|old| old.name == *name);
    let key = description.key.as_ref().map_or(&[][..], |key| &key.columns);
    let (problem, hint) = if !key.iter().all(was_loaded) || last.mark.keeps_rows && key != last.mark.key {
        (
            format!("the key was ({}) and is now ({})", last.mark.key.join(", "), key.join(", ")),
            "name the old key with --key",
        )
    } else if key.is_empty() && !description.columns.iter().all(|column| was_loaded(&column.name)) {
        ("the source has new columns and no key".to_owned(), "leave the new columns out with --exclude")
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("{problem}, so the rows that the target keeps can't be recognised"))
        .with_hint(format!("{hint}, or copy to another name")))
}
