//! Code that is about to run: programs with their arguments, libraries and kernel modules.

use core::ops::Range;

use hk_abi::locked::Policy;
use hk_abi::seal::Kind;
use hk_lane::seal::seal_own;
use hk_lane::{Request, gaps};
use hk_record::collector::setup::{MAX_VARIABLES, call_flags, rule_flags};
use hk_record::{
    Body, Call, Code, CodeRole, GapCause, MAX_ARGV_BYTES, MAX_MESSAGE_BYTES, MAX_PATH_BYTES, Text,
    text_flags,
};

use super::calls::{EXECVE, recipe};
use super::hashes::{self, Hash};
use super::subjects;
use crate::attest::{trace, watch};
use crate::defer::{Work, defer, wait_for_room};
use crate::device::setup;
use crate::linux::areas::Area;
use crate::linux::files::{self, OwnedFile};
use crate::linux::heap::Bytes;
use crate::linux::layout::{Exec, File, Memory, Task, constant};
use crate::linux::{Linux, sys};
use crate::{Appender, enrichment, monitor};

fn open(text_bytes: usize, hash: &Hash) -> Option<Appender> {
    // A new hash is evidence in itself, even if the call is not recorded.
    match hash.is_fresh {
        true => Appender::open(Request::new(Kind::Syscall).and(Kind::Attest).with_text(text_bytes)),
        false => open_in_exec(text_bytes),
    }
}

fn close(appender: Appender, hash: &Hash) {
    if !hash.is_fresh || monitor::locked().policy == Policy::Deadline as u8 {
        return subjects::close(appender);
    }
    appender.close();
    seal_own::<Linux>();
}

fn write(appender: &mut Appender, role: CodeRole, file: Option<File>, hash: &Hash) {
    let file = file.and_then(|file| files::slot_of(appender, file));
    appender.write(&Body::Code(Code {
        role,
        file,
        fresh: hash.is_fresh,
        sha256: hash.digest.as_ref(),
    }));
}

pub fn record(role: CodeRole, file: Option<File>, hash: &Hash) {
    if let Some(mut appender) = open(0, hash) {
        write(&mut appender, role, file, hash);
        close(appender, hash);
    }
}

/// Copies the arguments and the environment from the new program's stack. Returns how much.
fn read_strings(exec: Exec, buffer: &mut [u8]) -> usize {
    let mut len = 0;
    while let Some(rest @ [_, ..]) = buffer.get_mut(len..) {
        let address = exec.arguments() + len as u64;
        // SAFETY: the length is the buffer's.
        match unsafe { sys::hk_copy_new_stack(exec, address, rest.as_mut_ptr(), rest.len()) } {
            0 => break,
            copied => len += copied,
        }
    }
    len
}

/// Takes a string and its zero off the front.
fn take_string<'a>(strings: &mut &'a [u8]) -> Option<&'a [u8]> {
    let string = sys::until_zero(strings);
    *strings = strings.get(string.len() + 1..)?;
    Some(string)
}

/// Like [`subjects::open`], or else for the exec of a thread that the kernel made.
fn open_in_exec(text_bytes: usize) -> Option<Appender> {
    match Task::current().exec_count() {
        0 => Appender::open(Request::new(Kind::Syscall).and(Kind::System).with_text(text_bytes)),
        _ => subjects::open(text_bytes),
    }
}

/// Records the variables that the settings name. Of one that comes more than once, one C library
/// takes the first and another the last.
#[inline(never)]
fn record_variables(mut environment: &[u8]) {
    let prefixes = setup().variables.each_ref().map(|prefix| sys::until_zero(prefix));
    let mut found = [([&[][..]; 2], 0u32); MAX_VARIABLES];
    while let Some(variable) = take_string(&mut environment) {
        let mut wanted = prefixes.iter().take_while(|prefix| !prefix.is_empty()).zip(&mut found);
        let is_it =
            |prefix: &[u8]| variable.first() == prefix.first() && variable.starts_with(prefix);
        if let Some((_, (ends, count))) = wanted.find(|(prefix, _)| is_it(prefix)) {
            ends[usize::from(*count != 0)] = variable;
            *count += 1;
        }
    }
    for (ends, count) in found {
        for variable in ends.into_iter().filter(|variable| !variable.is_empty()) {
            let kept = sys::first(variable, MAX_MESSAGE_BYTES);
            let is_whole = count <= 2 && kept.len() == variable.len();
            let flags = if is_whole { 0 } else { text_flags::TRUNCATED };
            wait_for_room();
            let Some(mut appender) = open_in_exec(kept.len()) else { return };
            appender.write(&Body::Variable(Text { pieces: kept.into(), flags }));
            appender.close();
        }
    }
}

fn record_kernel_exec(exec: Exec) {
    if let Some(mut appender) = Appender::open(Request::new(Kind::System).counted()) {
        // SAFETY: it is the kernel's copy of the program's name.
        let name = unsafe { sys::string(exec.name() as *const u8, MAX_PATH_BYTES) };
        appender.write(&Body::KernelExec { name });
        appender.close();
    }
}

fn record_program(exec: Exec, hash: &Hash) {
    // The kernel has just copied as much itself.
    let most = exec.strings_end().wrapping_sub(exec.arguments()) as usize;
    let mut memory = Bytes::zeroed(most);
    let buffer = memory.as_mut().map(Bytes::as_mut).unwrap_or_default();
    let len = read_strings(exec, buffer);
    let strings = sys::first(buffer, len);
    let mut environment = strings;
    let has_all = (0..exec.count()).all(|_| take_string(&mut environment).is_some());
    let all = sys::first(strings, if has_all { len - environment.len() } else { len });
    let arguments = sys::first(all, MAX_ARGV_BYTES);
    let is_whole = len == most && arguments.len() == all.len();

    let is_kernels = Task::current().exec_count() == 0;
    if is_kernels {
        record_kernel_exec(exec);
    }
    let is_omitted = Appender::rules_of(exec.file().path()) & rule_flags::OMIT_ARGV != 0;
    let is_recorded = is_kernels || !recipe(EXECVE, false).has(call_flags::EXCLUDED);
    if has_all && is_recorded && !is_omitted {
        record_variables(environment);
    }
    wait_for_room();
    let Some(mut appender) = open(arguments.len(), hash) else { return };
    write(&mut appender, CodeRole::Program, Some(exec.file()), hash);
    let (arguments, flags) = match is_omitted {
        false => (arguments, if is_whole { 0 } else { text_flags::TRUNCATED }),
        true => (&[][..], text_flags::OMITTED),
    };
    if is_recorded {
        appender.write(&Body::Argv(Text { pieces: arguments.into(), flags }));
    }
    close(appender, hash);
}

/// Called once for the program, and once more for each interpreter. It may sleep.
pub fn on_program(exec: Exec) {
    enrichment::learn(true);
    let hash = hashes::of_file(exec.file());
    watch::note_program(exec.file(), &hash);
    trace::note_exec(exec);
    if exec.interpreter() == exec.name() {
        record_program(exec, &hash);
    } else {
        record(CodeRole::Interpreter, Some(exec.file()), &hash);
    }
}

fn is_hashed(file: File) -> bool {
    setup().hashes != 0 && file.inode().is_regular()
}

/// Records a file that is mapped to be executed. It may sleep.
pub fn on_library(file: File) {
    trace::note_library();
    // An exec maps the program, which is on record already.
    let is_program =
        sys::hk_is_execing() && Task::current().memory().and_then(Memory::program) == Some(file);
    if is_hashed(file) && !is_program {
        let mapped = mapped_by_call();
        let may_differ = mapped.is_some() && sys::hk_real_entry(file.entry()) != file.entry();
        record_library(file, mapped.unwrap_or(0..u64::MAX), false);
        if may_differ && defer(Work::OverlayMapping).is_err() {
            gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
        }
    }
}

/// An overlay maps the file that it first opened, but reads any copy that it has made since. Only
/// the finished mapping shows whether the wrong one was hashed. It may sleep.
pub fn check_overlay_mapping() {
    let task = Task::current();
    let area = task.memory().and_then(|space| Area::at(space, task.registers().general(0)));
    if let Some(area) = area
        && let Some(file) = area.superseded_file()
    {
        record_library(file, area.offset..area.offset + (area.end - area.start), true);
    }
}

/// The part of its file that the current call maps, if that is an `mmap`.
fn mapped_by_call() -> Option<Range<u64>> {
    const MMAP: Call = Call { number: 222, arm32: false };
    const MMAP2: Call = Call { number: 192, arm32: true };
    let call = Task::current().registers().any_call();
    let start = match call.call {
        MMAP => call.argument(5),
        MMAP2 => call.argument(5) * 4096,
        _ => return None,
    };
    Some(start..start.saturating_add(whole_pages(call.argument(1))))
}

fn whole_pages(len: u64) -> u64 {
    let mask = (1 << (constant!(PAGE_SHIFT) % 32)) - 1;
    len.saturating_add(mask) & !mask
}

/// An `mprotect` makes some of the addresses in `area` executable, which have the file from `page`
/// on. The file cannot be read under the caller's lock on its mappings.
pub fn on_late_library(file: File, area: Range<u64>, page: u64) {
    let call = Task::current().registers().any_call();
    // The top byte of an address is a tag.
    let first = call.argument(0) & u64::MAX >> 8;
    let offset = |address: u64| {
        let inside = address.max(area.start).min(area.end).wrapping_sub(area.start);
        inside.wrapping_add(page << (constant!(PAGE_SHIFT) % 32))
    };
    let part = offset(first)..offset(first.saturating_add(whole_pages(call.argument(1))));
    if is_hashed(file) && defer(Work::Library(OwnedFile::new(file), part)).is_err() {
        gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
    }
}

/// If it `is_late`, the call has ended, and the record has to stand by itself. It may sleep.
pub fn record_library(file: File, mapped: Range<u64>, is_late: bool) {
    let (mut hash, part) = hashes::of_mapping(file, mapped);
    hash.is_fresh |= is_late;
    let Some(Range { start, end }) = part else {
        return record(CodeRole::Library, Some(file), &hash);
    };
    let Some(mut appender) = open(0, &hash) else { return };
    if let Some(file) = files::slot_of(&mut appender, file) {
        let (len, sha256) = (end.saturating_sub(start), hash.digest.as_ref());
        appender.write(&Body::Mapping { file, offset: start, len, sha256 });
    }
    close(appender, &hash);
}

/// Records a file that the kernel reads for a purpose of its own. It may sleep.
pub fn on_kernel_read(file: File, purpose: u32) {
    let is_module =
        constant!(READING_ANY_MODULE).checked_shr(purpose).is_some_and(|bits| bits & 1 != 0);
    if is_module && is_hashed(file) {
        record(CodeRole::Module, Some(file), &hashes::of_file(file));
    }
}

pub fn is_hashed_load(purpose: u32) -> bool {
    purpose == constant!(LOADING_MODULE) && setup().hashes != 0
}
