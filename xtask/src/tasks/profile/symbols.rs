//! Which function, of which part, a guest address lies in.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use xtask::Part;
use xtask::build::Cross;
use xtask::command::{Run, tool};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub part: &'static str,
    pub name: String,
}

/// Functions by their first addresses. The parts' addresses do not overlap, so one table holds them
/// all.
pub struct Symbols(BTreeMap<u64, Function>);

impl Symbols {
    /// Reads the guest's `/proc/kallsyms`, which has the modules and the eBPF programs too.
    pub fn of_linux(kallsyms: &str) -> Self {
        const ABOVE_FIRMWARE: u64 = 1 << 32;
        let programs = Function { part: "programs", name: "(all)".into() };
        let mut symbols = BTreeMap::from([(0, programs.clone()), (ABOVE_FIRMWARE, programs)]);
        for (address, name) in code_symbols(kallsyms) {
            let (part, name) = match name.split_once('\t') {
                Some((name, "[hitchhiker]")) => ("module", name),
                Some((name, "[bpf]")) => ("eBPF", name),
                Some((name, _)) => ("kernel", name),
                None => ("kernel", name),
            };
            let name = format!("{:#}", rustc_demangle::demangle(name));
            symbols.insert(address, Function { part, name });
        }
        Self(symbols)
    }

    /// Adds the monitor's and the daemon's functions. The loader says on the console where it has
    /// put the monitor.
    pub fn add_firmware(&mut self, console: &str) -> Result<()> {
        let start =
            console.split_once("range monitor 0x").and_then(|(_, rest)| rest.split(' ').next());
        let monitor =
            u64::from_str_radix(start.context("the console has no range for the monitor")?, 16)?;
        let parts = [(Part::Monitor, "monitor", monitor), (Part::Daemon, "daemon", 0)];
        for (built, part, base) in parts {
            let elf = Cross::of(built).context("the part has no ELF file")?.elf();
            let listing = tool("aarch64-linux-gnu-nm").arg("--demangle").arg(elf).read()?;
            for (address, name) in code_symbols(&listing) {
                self.0.insert(base + address, Function { part, name: name.into() });
            }
        }
        Ok(())
    }

    pub fn find(&self, address: u64) -> &Function {
        self.0.range(..=address).next_back().expect("one starts at zero").1
    }
}

/// The functions in a listing like `nm`'s. A name with a `$` only says what kind of bytes follow,
/// and is left out.
fn code_symbols(listing: &str) -> impl Iterator<Item = (u64, &str)> {
    listing.lines().filter_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        let name = rest.strip_prefix(['t', 'T', 'w', 'W'])?.trim_start();
        Some((u64::from_str_radix(address, 16).ok()?, name)).filter(|_| !name.starts_with('$'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_function_before_it() {
        let symbols = Symbols::of_linux(
            "ffff800000001000 T read\nffff800000001800 d data\n\
             ffff800000002000 t _RNvCs1_7hk_lane4seal\t[hitchhiker]\nffff800000002010 t $x\t[hitchhiker]\n",
        );
        let find = |address| (symbols.find(address).part, symbols.find(address).name.as_str());
        assert_eq!(find(0xffff_8000_0000_1ffc), ("kernel", "read"));
        assert_eq!(find(0xffff_8000_0000_2020), ("module", "hk_lane::seal"));
        assert_eq!(find(0xaaaa_0000_0000).0, "programs");
    }
}
