//! What stands under some names in the target.

use super::definition::Definition;
use super::session::Session;
use super::state::{self, Published, Records};
use super::{join, quote_literal, staging};
use crate::model::{Result, TableName};

/// What stood under a name when it was inspected.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub definition: Option<Definition>,
    pub records: Records,
    pub rows: u64,
    /// Whether an earlier load has left something for the next to clear away or to put back.
    pub is_unfinished: bool,
}

impl Standing {
    pub fn find_each(session: &mut Session, tables: &[&TableName], has_state: bool) -> Result<Vec<Standing>> {
        // The records first: a load that commits after them is noticed when this one opens.
        let records = match has_state {
            true => state::records_of_each(session, &tables.iter().map(|table| table.sql()).collect::<Vec<_>>())?,
            false => vec![Records::default(); tables.len()],
        };
        let definitions = Definition::find_each(session, tables)?;
        let facts = tables.iter().zip(&definitions).map(|(table, definition)| {
            let rows = definition
                .as_ref()
                .map_or("0::bigint".to_owned(), |_| format!("(SELECT count(*) FROM {})", table.sql()));
            let kept = if has_state { quote_literal(&staging::kept_name(table).sql()) } else { "NULL".to_owned() };
            format!("({rows}, to_regclass({kept}) IS NOT NULL)")
        });
        let facts = session.query(&format!("VALUES {}", join(facts, ", ")), &[])?;
        let each = definitions.into_iter().zip(records).zip(facts).map(|((definition, mut records), facts)| {
            let is_unfinished = facts.get(1) || records.staged.is_some() || records.saved != Default::default();
            if definition.is_none() {
                records.saved = Default::default();
            }
            Standing { definition, records, rows: facts.get::<_, i64>(0) as u64, is_unfinished }
        });
        Ok(each.collect())
    }

    /// `None` if decant didn't load this table.
    pub fn published(&self) -> Option<&Published> {
        let is_this_table =
            |record: &&Published| self.definition.as_ref().is_some_and(|now| now.oid == record.relation);
        self.records.published.as_ref().filter(is_this_table)
    }
}
