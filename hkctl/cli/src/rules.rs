//! The flags that choose Sigma rules.

use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use hk_detect::sigma::{Loader, Rules};
use hk_event::text::escaped;

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// Run the rules in this file or folder, in place of the built-in ones
    #[arg(long, value_name = "FILE|DIR")]
    rules: Vec<PathBuf>,

    /// Run the built-in rules too
    #[arg(long)]
    builtin: bool,

    /// Sigma filters that say what is normal here
    #[arg(long, value_name = "FILE|DIR")]
    exceptions: Vec<PathBuf>,
}

impl RuleArgs {
    /// Names each rule that cannot run.
    pub fn load(&self) -> Result<Rules> {
        let harmless = |text: String| escaped(text.as_bytes());
        let mut loader = Loader::default();
        if self.builtin || self.rules.is_empty() {
            loader.add_builtin();
        }
        for path in &self.rules {
            loader
                .load(path)
                .with_context(|| format!("cannot read the rules in {}", path.display()))?;
        }
        for path in &self.exceptions {
            let loaded = loader
                .load_exceptions(path)
                .map_err(|error| Error::msg(harmless(error.to_string())));
            loaded.with_context(|| format!("cannot read the exceptions in {}", path.display()))?;
        }
        let rules = loader.finish().map_err(|cause| Error::msg(harmless(cause)))?;
        for skipped in &rules.skipped {
            eprintln!("hkctl: cannot run {}", harmless(skipped.to_string()));
        }
        let hint = if rules.skipped.is_empty() { "; rules are .yml or .yaml files" } else { "" };
        ensure!(!rules.runnable().is_empty(), "there is no rule to run{hint}");
        Ok(rules)
    }
}
