//! Fits each probe to the running kernel and the module, and attaches it to its hook.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use aya_obj::generated::{
    BPF_ALU64, BPF_CALL, BPF_JMP, BPF_LDX, BPF_PSEUDO_KFUNC_CALL, bpf_attach_type, bpf_insn,
};
use aya_obj::{Object, ProgramSection};
use hk_record::collector::report::{FIELD_PLACEHOLDER, KFUNCS};

use crate::bpf::{self, Hook, MODULE_BTF_INDEX};
use crate::btf::Types;

/// The hooks that newer kernels have under another name.
const RENAMED: [(&str, &str); 2] =
    [("do_filp_open", "do_file_open"), ("do_symlinkat", "filename_symlinkat")];

const CLASS_BITS: u32 = 0x07;
const MOVE_CONSTANT: u32 = BPF_ALU64 | 0xb0;

/// Attaches every probe, and returns their links. `offsets` has each `Field`'s.
pub fn attach(object: &[u8], types: &Types, offsets: &[u32]) -> Result<Vec<OwnedFd>> {
    let object = Object::parse(object).context("the probes' file is damaged")?;
    ensure!(object.maps.is_empty(), "the probes have maps or constant data, which are not loaded");
    let module_btf = bpf::module_btf(hk_record::collector::NAME)?;
    let mut probes: Vec<_> = object.programs.iter().collect();
    probes.sort_by_key(|&(name, _)| name);

    let names = wanted_functions(&object);
    let functions = Functions(types.functions(&Vec::from_iter(names.iter().map(String::as_str))));

    let attach_one = |name: &str, probe: &aya_obj::Program| {
        let function = object.functions.get(&probe.function_key()).context("it has no code")?;
        let instructions = function.instructions.iter().map(|&old| fit(old, &functions, offsets));
        let instructions = instructions.collect::<Result<Vec<_>>>()?;
        let hook = functions.hook(name, &probe.section)?;
        let program =
            bpf::Program { name, license: &probe.license, instructions: &instructions, hook };
        bpf::attach(&program, module_btf.as_fd())
    };
    let (mut links, mut failures) = (Vec::new(), Vec::new());
    for (name, probe) in probes {
        match attach_one(name, probe) {
            Ok(link) => links.push(link),
            Err(error) => failures.push(format!("cannot attach the probe {name}: {error:#}")),
        }
    }
    if failures.is_empty() { Ok(links) } else { bail!(failures.join("\n")) }
}

/// Fails if the kernel lacks a function that a probe is for.
pub fn check(object: &[u8], types: &Types) -> Result<()> {
    let object = Object::parse(object).context("the probes' file is damaged")?;
    let names = wanted_functions(&object);
    let functions = Functions(types.functions(&Vec::from_iter(names.iter().map(String::as_str))));
    object
        .programs
        .iter()
        .try_for_each(|(name, probe)| functions.hook(name, &probe.section).map(drop))
}

fn wanted_functions(object: &Object) -> Vec<String> {
    let hooks =
        object.programs.iter().flat_map(|(name, probe)| function_names(name, &probe.section));
    hooks.chain(KFUNCS.map(|(_, name)| name.to_owned())).collect()
}

/// The names that the kernel's function may have.
fn function_names(probe: &str, section: &ProgramSection) -> Vec<String> {
    match section {
        ProgramSection::RawTracePoint => Vec::new(),
        ProgramSection::Lsm { .. } => vec![format!("bpf_lsm_{probe}")],
        _ => {
            let probe = probe.strip_suffix("_returns").unwrap_or(probe);
            let renamed =
                RENAMED.iter().filter(|(old, _)| *old == probe).map(|&(_, new)| new.into());
            std::iter::once(probe.into()).chain(renamed).collect()
        }
    }
}

struct Functions<'a>(HashMap<&'a str, u32>);

impl Functions<'_> {
    fn hook(&self, name: &str, section: &ProgramSection) -> Result<Hook> {
        let (how, &sleepable) = match section {
            ProgramSection::RawTracePoint => return Ok(Hook::Tracepoint),
            ProgramSection::Lsm { sleepable } => (bpf_attach_type::BPF_LSM_MAC, sleepable),
            ProgramSection::FEntry { sleepable } => (bpf_attach_type::BPF_TRACE_FENTRY, sleepable),
            ProgramSection::FExit { sleepable } => (bpf_attach_type::BPF_TRACE_FEXIT, sleepable),
            other => bail!("it is of an unknown kind: {other:?}"),
        };
        let id = function_names(name, section)
            .iter()
            .find_map(|name| self.0.get(name.as_str()).copied());
        Ok(Hook::Function {
            id: id.with_context(|| format!("the kernel has no {name}()"))?,
            how,
            sleepable,
        })
    }
}

/// Replaces a placeholder for a kfunc or for a member's offset.
fn fit(mut instruction: bpf_insn, functions: &Functions<'_>, offsets: &[u32]) -> Result<bpf_insn> {
    let offset = |value: i32| {
        let field = value.checked_sub(FIELD_PLACEHOLDER.into())?;
        offsets.get(usize::try_from(field).ok()?).copied()
    };
    let code = u32::from(instruction.code);
    if code == BPF_JMP | BPF_CALL
        && let Some((_, name)) = KFUNCS.iter().find(|(helper, _)| *helper == instruction.imm)
    {
        let id = functions.0.get(name).with_context(|| format!("the module has no {name}()"))?;
        instruction.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
        (instruction.imm, instruction.off) = (*id as i32, MODULE_BTF_INDEX);
    } else if code & CLASS_BITS == BPF_LDX
        && let Some(offset) = offset(instruction.off.into())
    {
        instruction.off = offset.try_into()?;
    } else if code == MOVE_CONSTANT
        && let Some(offset) = offset(instruction.imm)
    {
        instruction.imm = offset.try_into()?;
    }
    Ok(instruction)
}
