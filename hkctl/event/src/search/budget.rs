//! A limit on the memory that a user's patterns and rules take once they are compiled.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

const MEBIBYTES: usize = 64;
/// The longest pattern. Parsing can take thousands of times its length, before other limits apply.
const MAX_PATTERN_BYTES: usize = 16 * 1024;
/// What even the shortest pattern takes, besides its automata.
const PATTERN_OVERHEAD: usize = 4 * 1024;

#[derive(Debug, Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    pub fn spent(&self) -> usize {
        self.spent
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.spent = self.spent.saturating_add(bytes).min((MEBIBYTES << 20) + 1);
        if self.spent > MEBIBYTES << 20 {
            return Err(format!("the patterns take over {MEBIBYTES} MiB once compiled"));
        }
        Ok(())
    }

    /// Compiles a regular expression to measure it. The error may also be a fault in its syntax.
    pub fn spend_on_regex(&mut self, pattern: &str) -> Result<(), String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("a regex is over {MAX_PATTERN_BYTES} bytes long"));
        }
        let error = match Regex::builder().syntax(syntax::Config::new().utf8(false)).build(pattern)
        {
            Ok(regex) => return self.spend(regex.memory_usage() + PATTERN_OVERHEAD),
            Err(error) => error,
        };
        let Some(limit) = error.size_limit() else {
            return Err(error.syntax_error().map_or(error.to_string(), ToString::to_string));
        };
        self.spend(limit)?;
        Err(format!("a regex takes over {} MiB once compiled", limit >> 20))
    }
}
