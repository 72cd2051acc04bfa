//! Pure decisions: facts go in, and choices come out with their reasons.

mod bottleneck;
mod decimal;
mod filter;
mod heuristic;
mod indexes;
mod machine;
mod mode;
pub mod order;
mod pace;
mod retry;
mod search;
mod split;
mod tuning;

pub use bottleneck::name_bottleneck;
pub use decimal::{Digits, fit_decimal};
pub use filter::is_steady;
pub use heuristic::{Change, Judgement, Rule, Unit as RuleUnit};
pub use indexes::plan_indexes;
pub use machine::cores;
pub use mode::{Handles, SinceLastLoad, check_mode, obstacle_to_changes, worthwhile_share};
pub use retry::backoff;
pub use search::{Search, Setting};
pub use split::{Cutting, Unit, cut, estimated_rows, keep_first, row_bytes, split};
pub use tuning::{Budget, HEAVY_ROW_BYTES, LIGHT_LOAD_BYTES, TargetMemory, Tuning, is_small};
