//! Files that configure decant.

mod templates;

pub use templates::{Block, Templates, sql_templates_in};
