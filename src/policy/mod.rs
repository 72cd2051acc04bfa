//! Pure decisions: facts go in, and choices come out with their reasons.

mod bottleneck;
mod decimal;
mod retry;
mod split;
mod tuning;

pub use bottleneck::name_bottleneck;
pub use decimal::{Digits, fit_decimal};
pub use retry::backoff;
pub use split::{Unit, estimated_rows, row_bytes, split};
pub use tuning::{Budget, HEAVY_ROW_BYTES, TargetMemory, Tuning};
