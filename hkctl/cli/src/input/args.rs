//! The flags that say which records a command reads.

use std::path::PathBuf;

use hk_event::Cursor;
use hk_event::search::FilterArgs;

use crate::source::SourceArgs;

#[derive(Clone, clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub source: SourceArgs,

    /// Read every block of an archive, whatever its index says
    #[arg(long, help_heading = "Source")]
    pub(super) no_index: bool,

    #[command(flatten)]
    pub filter: FilterArgs,

    /// Keep the calls that these rules of auditd's select, and give them the rules' keys
    #[arg(long, value_name = "FILE|DIR", help_heading = "Audit rules")]
    pub(super) audit_rules: Option<PathBuf>,

    /// Keep the records that no rule selects too
    #[arg(long, requires = "audit_rules", help_heading = "Audit rules")]
    pub(super) tag_only: bool,
}

/// The flags that read in the store's order.
#[derive(clap::Args)]
pub struct Position {
    /// Go on with records as the host stores them, in the store's order
    #[arg(long, short)]
    pub follow: bool,

    /// Start behind the record with this `cursor`, in the store's order
    #[arg(long, value_name = "CURSOR")]
    pub(super) after: Option<Cursor>,
}
