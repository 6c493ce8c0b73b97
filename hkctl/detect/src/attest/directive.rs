//! The part of a policy that the host needs, to start a trace by itself.

use anyhow::{Context, Result, ensure};
use hk_abi::directive::{self, Calls, Directive, MAX_PROGRAMS, MAX_STEPS, Purpose};
use hk_event::Abi;
use zerocopy::{FromZeros, IntoBytes};

use crate::attest::calls::{ALWAYS_ALLOWED, ORDERED};
use crate::attest::policy::{Policy, Program, Tracing};

pub fn trace_order(pid: u32, tracing: &Tracing) -> Result<Vec<u8>> {
    let header = Directive { pid, ..header(Purpose::Trace, tracing) };
    Ok([header.as_bytes(), tracing.scope()?.as_bytes()].concat())
}

impl Policy {
    pub fn watch_order(&self) -> Result<Vec<u8>> {
        let mut programs = Vec::new();
        for (path, program) in &self.programs {
            let digests =
                self.code.get(path).with_context(|| format!("[code] has no hash for {path:?}"))?;
            let rules = compile(program).with_context(|| format!("{path:?}"))?;
            for digest in digests {
                let mut build = rules;
                hex::decode_to_slice(digest, &mut build.sha256)
                    .ok()
                    .context("a hash is malformed")?;
                programs.push(build);
            }
        }
        ensure!(
            programs.len() <= MAX_PROGRAMS,
            "a host watches at most {MAX_PROGRAMS} programs, each build counted"
        );
        let header = Directive {
            program_count: programs.len() as u16,
            policy_sha256: self.sha256()?,
            ordered: bits(ORDERED.iter().copied()),
            ..header(Purpose::Watch, &self.tracing)
        };
        Ok([header.as_bytes(), programs.as_bytes(), self.tracing.scope()?.as_bytes()].concat())
    }
}

fn header(purpose: Purpose, &Tracing { seconds, edges, .. }: &Tracing) -> Directive {
    Directive {
        version: directive::VERSION,
        purpose: purpose as u8,
        seconds,
        edges,
        ..FromZeros::new_zeroed()
    }
}

fn compile(program: &Program) -> Result<directive::Program> {
    let pairs = program
        .after
        .iter()
        .flat_map(|(earlier, all)| all.iter().map(move |later| (earlier, later)));
    let mut steps: Vec<u32> = pairs
        .filter_map(|(earlier, later)| Some(number(earlier)? << 16 | number(later)?))
        .collect();
    steps.sort_unstable();
    ensure!(steps.len() <= MAX_STEPS, "a host checks at most {MAX_STEPS} pairs of calls a program");
    let mut compiled = directive::Program::new_zeroed();
    compiled.calls =
        bits(program.calls.iter().map(String::as_str).chain(ALWAYS_ALLOWED.iter().copied()));
    compiled.step_count = steps.len() as u64;
    compiled.steps[..steps.len()].copy_from_slice(&steps);
    Ok(compiled)
}

fn number(call: &str) -> Option<u32> {
    hk_record::syscalls::by_name(Abi::Arm64, call).map(|(number, _)| number)
}

fn bits<'a>(calls: impl Iterator<Item = &'a str>) -> Calls {
    let mut bits = Calls::default();
    calls.filter_map(number).for_each(|number| bits[number as usize / 64] |= 1 << (number % 64));
    bits
}
