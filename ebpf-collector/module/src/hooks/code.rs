//! Code that is about to run: programs with their arguments, libraries and kernel modules.

use hk_abi::locked::Policy;
use hk_abi::seal::Kind;
use hk_lane::seal::seal_own;
use hk_lane::{Request, gaps};
use hk_module::setup::{call_flags, rule_flags};
use hk_record::{Body, Code, CodeRole, GapCause, MAX_ARGV_BYTES, Slot, Text, text_flags};

use super::calls::{EXECVE, recipe};
use super::hashes::{self, Hash};
use super::subjects;
use crate::attest::watch;
use crate::defer::{Work, defer, wait_for_room};
use crate::device::setup;
use crate::linux::files::{self, OwnedFile};
use crate::linux::heap::Bytes;
use crate::linux::layout::{Exec, File, Memory, Task, constant};
use crate::linux::{Linux, sys};
use crate::{Pen, monitor, users};

fn open(text_bytes: usize, hash: &Hash) -> Option<Pen> {
    // A new hash is evidence in itself, even if the call is not recorded.
    match hash.is_fresh {
        true => Pen::open(Request::new(Kind::Syscall).and(Kind::Attest).with_text(text_bytes)),
        false => subjects::open(text_bytes),
    }
}

fn close(pen: Pen, hash: &Hash) {
    if !hash.is_fresh || monitor::locked().policy == Policy::Deadline as u8 {
        return subjects::close(pen);
    }
    pen.close();
    seal_own::<Linux>();
}

/// Returns the file's slot.
fn write(pen: &mut Pen, role: CodeRole, file: Option<File>, hash: &Hash) -> Option<Slot> {
    let file = file.and_then(|file| files::slot_of(pen, file));
    pen.write(&Body::Code(Code { role, file, fresh: hash.is_fresh, sha256: hash.digest.as_ref() }));
    file
}

pub fn record(role: CodeRole, file: Option<File>, hash: &Hash) {
    if let Some(mut pen) = open(0, hash) {
        write(&mut pen, role, file, hash);
        close(pen, hash);
    }
}

/// Copies the arguments from the new program's stack, and stops before the environment. Returns
/// their length, and whether that is all of them.
fn read_arguments(exec: Exec, buffer: &mut [u8]) -> (usize, bool) {
    let (mut len, mut left) = (0, exec.count());
    while left != 0
        && let Some(rest @ [_, ..]) = buffer.get_mut(len..)
    {
        let address = exec.arguments() + len as u64;
        // SAFETY: the length is the buffer's.
        let copied =
            unsafe { sys::hk_copy_new_stack(exec, address, rest.as_mut_ptr(), rest.len()) };
        let mut page = sys::first(rest, copied);
        if page.is_empty() {
            break;
        }
        while left != 0 && !page.is_empty() {
            let after = page.get(sys::until_zero(page).len() + 1..);
            len += page.len() - after.map_or(0, <[u8]>::len);
            left -= u32::from(after.is_some());
            page = after.unwrap_or_default();
        }
    }
    (len, left == 0)
}

fn record_program(exec: Exec, hash: &Hash) {
    let most = (exec.strings_end().wrapping_sub(exec.arguments()) as usize).min(MAX_ARGV_BYTES);
    let mut memory = Bytes::zeroed(most);
    let buffer = memory.as_mut().map(Bytes::as_mut).unwrap_or_default();
    let (len, is_whole) = read_arguments(exec, buffer);
    wait_for_room();
    let Some(mut pen) = open(len, hash) else { return };
    let slot = write(&mut pen, CodeRole::Program, Some(exec.file()), hash);
    let (arguments, flags) = match pen.slot_rules(slot) & rule_flags::OMIT_ARGV {
        0 => (sys::first(buffer, len), if is_whole { 0 } else { text_flags::TRUNCATED }),
        _ => (&[][..], text_flags::OMITTED),
    };
    if !recipe(EXECVE, false).has(call_flags::EXCLUDED) {
        pen.write(&Body::Argv(Text { pieces: arguments.into(), flags }));
    }
    close(pen, hash);
}

/// Called once for the program, and once more for each interpreter. It may sleep.
pub fn on_program(exec: Exec) {
    users::settle();
    let hash = hashes::of_file(exec.file());
    watch::note_program(exec.file(), &hash);
    if exec.interpreter() == exec.name() {
        record_program(exec, &hash);
    } else {
        record(CodeRole::Interpreter, Some(exec.file()), &hash);
    }
}

fn is_hashed(file: File) -> bool {
    setup().hashes != 0 && file.inode().is_regular()
}

/// It may sleep.
pub fn on_library(file: File) {
    // An exec maps the program, which is on record already.
    let is_program =
        sys::hk_is_execing() && Task::current().memory().and_then(Memory::program) == Some(file);
    if is_hashed(file) && !is_program {
        record(CodeRole::Library, Some(file), &hashes::of_file(file));
    }
}

/// The file cannot be read under the caller's lock on its mappings.
pub fn on_late_library(file: File) {
    if is_hashed(file) && defer(Work::Library(OwnedFile::new(file))).is_err() {
        gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
    }
}

pub fn record_late_library(file: File) {
    // The call has ended, so the record has to stand by itself.
    record(CodeRole::Library, Some(file), &Hash { is_fresh: true, ..hashes::of_file(file) });
}

/// It may sleep.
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
