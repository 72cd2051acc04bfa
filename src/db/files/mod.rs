//! A folder of files as a target, and the programs that load them into a database of any kind.

mod console;
mod delimited;
mod load;
mod loader;
mod manifest;
mod parquet;
mod places;
mod target;

pub use console::FilesConsole;
pub use loader::check_loader;
pub use target::FilesTarget;
