//! The few `bpf` system calls that the agent makes. `aya-obj` parses the probes, but aya's own
//! loader cannot name a module's kfuncs, which every probe calls.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_btf_info, bpf_cmd, bpf_insn, bpf_prog_type,
};

/// A kfunc call's offset, when the function is the module's.
pub const MODULE_BTF_INDEX: i16 = 1;

const SLEEPABLE: u32 = 1 << 4;
const LOG_BYTES: usize = 64 * 1024;

pub struct Program<'a> {
    pub name: &'a str,
    pub license: &'a CStr,
    pub instructions: &'a [bpf_insn],
    pub hook: Hook,
}

#[derive(Clone, Copy)]
pub enum Hook {
    /// The one with the program's name.
    Tracepoint,
    /// A function of the kernel, by its BTF id.
    Function { id: u32, how: bpf_attach_type, sleepable: bool },
}

/// Loads the program, and returns the link that keeps it attached.
pub fn attach(program: &Program<'_>, module_btf: BorrowedFd<'_>) -> Result<OwnedFd> {
    let loaded = load(program, module_btf, &mut []).or_else(|_| {
        let mut log = vec![0; LOG_BYTES];
        load(program, module_btf, &mut log).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            // The reason is in the last lines, after a listing of the whole program.
            let lines = Vec::from_iter(log.lines());
            anyhow!(
                "the kernel refused it: {error}\n{}",
                lines[lines.len().saturating_sub(8)..].join("\n")
            )
        })
    })?;
    let name = [program.name.as_bytes(), &[0]].concat();
    let mut attributes = zeroed();
    attributes.raw_tracepoint.prog_fd = loaded.as_raw_fd() as u32;
    if let Hook::Tracepoint = program.hook {
        attributes.raw_tracepoint.name = name.as_ptr() as u64;
    }
    // SAFETY: the name ends in a zero and outlives the call, which returns a descriptor.
    Ok(unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }?)
}

fn load(program: &Program<'_>, module_btf: BorrowedFd<'_>, log: &mut [u8]) -> io::Result<OwnedFd> {
    let mut descriptors = [0; MODULE_BTF_INDEX as usize + 1];
    descriptors[MODULE_BTF_INDEX as usize] = module_btf.as_raw_fd();

    let mut attributes = zeroed();
    // SAFETY: zeros are valid for every member of the union.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.insns = program.instructions.as_ptr() as u64;
    load.insn_cnt = program.instructions.len() as u32;
    load.license = program.license.as_ptr() as u64;
    load.fd_array = descriptors.as_ptr() as u64;
    let name = "hk_".bytes().chain(program.name.bytes()).take(load.prog_name.len() - 1);
    load.prog_name.iter_mut().zip(name).for_each(|(to, byte)| *to = byte as _);
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
    if let Hook::Function { id, how, sleepable } = program.hook {
        load.prog_type = match how {
            bpf_attach_type::BPF_LSM_MAC => bpf_prog_type::BPF_PROG_TYPE_LSM,
            _ => bpf_prog_type::BPF_PROG_TYPE_TRACING,
        } as u32;
        load.expected_attach_type = how as u32;
        load.attach_btf_id = id;
        load.prog_flags = if sleepable { SLEEPABLE } else { 0 };
    }
    if !log.is_empty() {
        (load.log_level, load.log_buf, load.log_size) = (1, log.as_mut_ptr() as _, log.len() as _);
    }
    // SAFETY: each address has its length and outlives the call, which returns a descriptor.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
}

pub fn module_btf(module: &str) -> Result<OwnedFd> {
    let mut id = 0;
    loop {
        let mut attributes = zeroed();
        attributes.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: the attributes hold no address, and zeros are valid for every member.
        id = unsafe {
            call(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut attributes)
                .with_context(|| format!("the kernel has no BTF for {module}.ko"))?;
            attributes.__bindgen_anon_6.next_id
        };
        let mut attributes = zeroed();
        attributes.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: the attributes hold no address, and the call returns a descriptor.
        let btf = unsafe { open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut attributes) };
        // Another module may have gone meanwhile.
        if let Some(btf) = btf.ok().filter(|btf| is_of_module(btf, module)) {
            return Ok(btf);
        }
    }
}

fn is_of_module(btf: &OwnedFd, module: &str) -> bool {
    let mut name = [0u8; 64];
    let mut info = bpf_btf_info {
        btf: 0,
        btf_size: 0,
        id: 0,
        name: name.as_mut_ptr() as u64,
        name_len: name.len() as u32,
        kernel_btf: 0,
    };
    let mut attributes = zeroed();
    attributes.info.bpf_fd = btf.as_raw_fd() as u32;
    attributes.info.info = &raw mut info as u64;
    attributes.info.info_len = size_of_val(&info) as u32;
    // SAFETY: each address has its length and outlives the call.
    let asked = unsafe { call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    asked.is_ok() && info.kernel_btf != 0 && name.to_bytes() == module.as_bytes()
}

fn zeroed() -> bpf_attr {
    // SAFETY: the union holds only integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// As for [`call`], and the command must return a new descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
/// Every address in the attributes must be valid for what the command does with it.
unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let (size, attributes) = (size_of::<bpf_attr>(), std::ptr::from_mut(attributes));
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
