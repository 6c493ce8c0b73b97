//! Attaches each probe to its hook, with its placeholder call turned into the module's kfunc.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya_obj::generated::{BPF_CALL, BPF_JMP, BPF_PSEUDO_KFUNC_CALL, bpf_attach_type, bpf_insn};
use aya_obj::{Object, ProgramSection};
use hk_module::setup::{KFUNC_PREFIX, PLACEHOLDER_HELPER};

use crate::bpf::{self, Hook, MODULE_BTF_INDEX};
use crate::btf::Types;

const LSM_PREFIX: &str = "bpf_lsm_";

/// Returns the probes' links.
pub fn attach(object: &[u8], types: &Types) -> Result<Vec<OwnedFd>> {
    let object = Object::parse(object).context("the probes' file is damaged")?;
    let module_btf = bpf::module_btf(hk_module::NAME)?;
    let mut probes: Vec<_> = object.programs.iter().collect();
    probes.sort_by_key(|&(name, _)| name);

    let names = probes.iter().flat_map(|(name, probe)| {
        let prefixes: &[&str] = match probe.section {
            ProgramSection::RawTracePoint => &[KFUNC_PREFIX],
            ProgramSection::Lsm { .. } => &[KFUNC_PREFIX, LSM_PREFIX],
            _ => &[KFUNC_PREFIX, "", "__"],
        };
        prefixes.iter().map(move |prefix| format!("{prefix}{name}"))
    });
    let names: Vec<_> = names.collect();
    let functions = Functions(types.functions(&Vec::from_iter(names.iter().map(String::as_str))));

    let attach_one = |name: &str, probe: &aya_obj::Program| {
        let function = object.functions.get(&probe.function_key()).context("it has no code")?;
        let instructions = call_kfunc(&function.instructions, functions.id(KFUNC_PREFIX, name)?);
        let hook = functions.hook(name, &probe.section)?;
        let program =
            bpf::Program { name, license: &probe.license, instructions: &instructions, hook };
        bpf::attach(&program, module_btf.as_fd())
    };
    let links = probes.iter().map(|(name, probe)| {
        attach_one(name, probe).with_context(|| format!("cannot attach the probe {name}"))
    });
    links.collect()
}

struct Functions<'a>(HashMap<&'a str, u32>);

impl Functions<'_> {
    fn id(&self, prefix: &str, name: &str) -> Result<u32> {
        let name = format!("{prefix}{name}");
        self.0.get(name.as_str()).copied().with_context(|| format!("the kernel has no {name}()"))
    }

    fn hook(&self, name: &str, section: &ProgramSection) -> Result<Hook> {
        let traced = || self.id("", name).or_else(|error| self.id("__", name).or(Err(error)));
        let (id, how, &sleepable) = match section {
            ProgramSection::RawTracePoint => return Ok(Hook::Tracepoint),
            ProgramSection::Lsm { sleepable } => {
                (self.id(LSM_PREFIX, name)?, bpf_attach_type::BPF_LSM_MAC, sleepable)
            }
            ProgramSection::FEntry { sleepable } => {
                (traced()?, bpf_attach_type::BPF_TRACE_FENTRY, sleepable)
            }
            ProgramSection::FExit { sleepable } => {
                (traced()?, bpf_attach_type::BPF_TRACE_FEXIT, sleepable)
            }
            other => bail!("it is of an unknown kind: {other:?}"),
        };
        Ok(Hook::Function { id, how, sleepable })
    }
}

fn call_kfunc(instructions: &[bpf_insn], kfunc: u32) -> Vec<bpf_insn> {
    let mut instructions = instructions.to_vec();
    for call in &mut instructions {
        if u32::from(call.code) == BPF_JMP | BPF_CALL && call.imm == PLACEHOLDER_HELPER {
            call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
            (call.imm, call.off) = (kfunc as i32, MODULE_BTF_INDEX);
        }
    }
    instructions
}
