//! Sorting staged chunks into those that are still good and those to redo.

use crate::contract::{Load, SourceTable};
use crate::model::{Receipt, Result};

/// Drops each staged chunk that the source can't vouch for, and returns the receipts of the rest.
pub fn keep_good_chunks(table: &impl SourceTable, load: &impl Load, reasons: &mut Vec<String>) -> Result<Vec<Receipt>> {
    let (mut good, mut stale) = (Vec::new(), Vec::new());
    for receipt in load.receipts()? {
        if table.is_unchanged(&receipt)? { good.push(receipt) } else { stale.push(receipt.chunk.id) }
    }
    if !stale.is_empty() {
        load.drop_chunks(&stale)?;
    }
    if good.len() + stale.len() > 0 {
        reasons.push(format!("resume: kept {} of {} staged chunk(s)", good.len(), good.len() + stale.len()));
    }
    Ok(good)
}
