//! Installing and removing page read.

use tokio_postgres::error::SqlState;

use super::connect::Server;
use super::error::has_state;
use super::session::Session;
use crate::model::{Cancel, CopyOptions, Error, Result, quote_ident, quote_literal};

/// The function's comment, which versions what it returns.
pub(super) const FORMAT: &str = "decant page read, format 1";

/// What `decant setup page-read` does in the source. It needs a superuser, and can be repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PageReadSetup {
    /// Installs `pageinspect` and the guarded function `_decant.read_pages`.
    Install {
        /// The roles that may use it, besides superusers and those granted before. The grant is physical read
        /// access to the tables that the role can select.
        grant: Vec<String>,
    },
    /// Removes what was installed.
    Remove,
}

impl PageReadSetup {
    /// The script, for an administrator to review or to run in psql.
    pub fn sql(&self) -> String {
        let PageReadSetup::Install { grant } = self else {
            return format!("{}COMMIT;\n", include_str!("sql/page_read_remove.sql"));
        };
        let objects = ["USAGE ON SCHEMA _decant", "EXECUTE ON FUNCTION _decant.read_pages"];
        let to_role = |role: &String| objects.map(|object| format!("GRANT {object} TO {};\n", quote_ident(role)));
        let grants: String = grant.iter().flat_map(to_role).collect();
        let (install, format) = (include_str!("sql/page_read_install.sql"), quote_literal(FORMAT));
        format!("{install}COMMENT ON FUNCTION _decant.read_pages IS {format};\n{grants}COMMIT;\n")
    }

    pub(crate) fn apply(&self, server: &Server) -> Result<()> {
        let mut session = Session::connect(server, CopyOptions::default().stall_timeout, &Cancel::default())?;
        session.execute(&self.sql()).map_err(|error| match has_state(&error, &SqlState::INSUFFICIENT_PRIVILEGE) {
            true => Error::refused(format!("setting up page read needs a superuser: {error}"))
                .with_hint("hand the output of --print to an administrator; without page read, decant reads by COPY"),
            false => error,
        })
    }
}
