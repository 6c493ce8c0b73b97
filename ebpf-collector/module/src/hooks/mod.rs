//! Turns system calls, and what the probes report, into records.

pub mod calls;
pub mod code;
mod dns;
pub mod hashes;
pub mod logs;
mod lookups;
pub mod messages;
mod net;
mod subjects;
pub mod system;
mod uring;

use hk_record::collector::report::{Report, Sockaddr};
use hk_record::{CodeRole, MAX_PATH_BYTES, NetEvent, Structure};

use self::lookups::Name;
pub use self::subjects::record_target;
use crate::guard;
use crate::linux::layout::{
    Entry, Exec, File, FileSystem, Iterator, Packet, Path, Program, Request, Sock, Socket, Step,
    Task,
};
use crate::linux::{is_recording, moves, sys};

/// The size of a `struct sockaddr_storage`.
const MAX_SOCKADDR_BYTES: i32 = 128;

/// Both kfuncs end here. It returns zero, or a negative errno with which a guard refuses.
///
/// # Safety
/// The report is a probe's, so each address in it is what its name says, and lasts for this call.
#[unsafe(no_mangle)]
unsafe extern "C" fn hk_on_report(report: &Report) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { dispatch(report) }.map_or(0, |error| (-error).into())
}

/// Gives a report to its handler, and returns an errno to refuse with, if any.
#[inline(always)]
unsafe fn dispatch(report: &Report) -> Option<i32> {
    // SAFETY: the promise of `hk_on_report`, for each address in turn.
    unsafe {
        let string = |text: u64| sys::string(text as *const u8, MAX_PATH_BYTES);
        let slice = |bytes: u64, len: usize| match bytes {
            0 => &[][..],
            _ => core::slice::from_raw_parts(bytes as *const u8, len),
        };
        let sockaddr =
            |Sockaddr { bytes, len }| slice(bytes, len.clamp(0, MAX_SOCKADDR_BYTES) as usize);
        let path = |path: u64| (path as *const Path).read();
        match *report {
            // These four kinds prove that their hooks fire, which they must before the start too.
            Report::Forked { child } => calls::hk_on_fork(Task::at(child)?),
            Report::Connected { socket, peer, result } => {
                net::hk_on_connect(Socket::at(socket)?, sockaddr(peer), result);
            }
            Report::Released { socket, sent, received } => {
                net::hk_on_release(Socket::at(socket)?, sent, received)
            }
            Report::Signal { target, signal } => {
                return guard::hk_on_signal(Task::at(target)?, signal)
                    .then_some(crate::linux::EPERM);
            }
            _ if !is_recording() => {}

            Report::Execed { old_tid } => calls::on_exec(old_tid),
            Report::Exiting => calls::on_thread_exit(),
            Report::Lookup { name, folder, flags, goal } => {
                lookups::on_start(name, || string(name), folder, flags, goal)
            }
            Report::Reached { name, path: found, last, links } => {
                let last =
                    || Step::at(last).map(|last| slice(last.text() as u64, last.len() as usize));
                lookups::on_reached(name, path(found), last, links);
            }
            Report::Entry { folder, entry } => lookups::on_entry(path(folder), Entry::at(entry)?),
            Report::Renaming { folder, entry } => {
                lookups::on_rename(path(folder), Entry::at(entry)?)
            }
            Report::Opened { name, folder, file, is_new } => {
                let given = Name { text: string(name), folder, is_confined: false };
                lookups::on_open(name, given, File::at(file)?, is_new);
            }
            Report::Moved(entries) => moves::note(entries.into_iter().filter(|&entry| entry != 0)),
            Report::Unmounted { file_system } => hashes::on_unmount(FileSystem::at(file_system)?),
            Report::Structure { kind, bytes, len } => {
                subjects::on_structure(Structure::from_code(kind)?, slice(bytes, len as usize));
            }
            Report::MountOption { key, value } => {
                subjects::on_mount_option(string(key), string(value))
            }
            Report::Symlink { content } => subjects::on_symlink(string(content)),
            Report::Mount { source, file_system } => {
                let strings =
                    [(0, source), (2, file_system)].into_iter().filter(|&(_, text)| text != 0);
                strings.for_each(|(index, text)| subjects::record_string(index, string(text)));
            }

            Report::Program { exec } => code::on_program(Exec::at(exec)?),
            Report::Library { file } => code::on_library(File::at(file)?),
            Report::LateLibrary { file, start, end, page } => {
                code::on_late_library(File::at(file)?, start..end, page)
            }
            Report::KernelRead { file, purpose } => code::on_kernel_read(File::at(file)?, purpose),
            Report::KernelLoad { bytes, len, purpose } if code::is_hashed_load(purpose) => {
                code::record(CodeRole::Module, None, &hashes::of_bytes(bytes, len as usize));
            }
            Report::KernelLoad { .. } => {}
            Report::LoadingProgram => crate::link::wait_for_code(),
            Report::Privileged => crate::link::wait_for_privilege(),

            Report::Asking { socket, event, address } => {
                net::on_asking(Socket::at(socket)?, NetEvent::from_code(event)?, sockaddr(address));
            }
            Report::Connecting { sock, peer, result } => {
                net::on_handshake(Sock::at(sock)?, sockaddr(peer), result);
            }
            Report::Polled { socket } => net::settle(Socket::at(socket)?, false),
            Report::Bound { socket, asked, result } => {
                let asked = if result == 0 { &[] } else { sockaddr(asked) };
                net::on_result(Socket::at(socket)?, NetEvent::Bind, asked, result);
            }
            Report::Listening { socket, result } => {
                net::on_result(Socket::at(socket)?, NetEvent::Listen, &[], result)
            }
            Report::Accepted { file } => net::on_accept(File::at(file)?),
            Report::Received { socket, packet, host, port, is_ipv6, bytes } => {
                let host = slice(host, if is_ipv6 { 16 } else { 4 });
                net::on_receive(Socket::at(socket)?, Packet::at(packet)?, host, port, bytes);
            }
            Report::Sending { socket, peer, data } => {
                net::on_send(Socket::at(socket)?, sockaddr(peer), &*(data as *const Iterator));
            }
            Report::Audit { text, len, message_type } => {
                messages::on_audit(message_type, sys::string(text as *const u8, len as usize));
            }
            Report::AuditUnread => messages::on_audit_unread(),

            Report::Submitted { request, opcode, target, names, how } => {
                let names = names.map(|name| (name.text != 0).then(|| (name, string(name.text))));
                uring::on_submit(Request::at(request)?, opcode, target, names, slice(how, 24));
            }
            Report::Completed { request, socket, is_connect, result, more } => {
                File::at(socket).inspect(|&file| net::on_answer(file, is_connect, result));
                uring::on_complete(Request::at(request)?, result, more)
            }
            Report::Writing { file, data } => {
                messages::on_ring_write(File::at(file)?, &*(data as *const Iterator))
            }

            Report::Trace { target, attaches } => {
                return guard::on_trace(Task::at(target)?, attaches);
            }
            Report::Unlink { descriptor } => return guard::on_unlink(descriptor),
            Report::OpenProgram { program } => {
                return guard::on_open_program(Program::at(program)?);
            }
            Report::Lockdown { reason } => return guard::on_lockdown(reason),
            Report::Reschedule { target } => return guard::on_reschedule(Task::at(target)?),
            Report::Confine { tid } => guard::on_confine(tid),
            Report::SwitchRefused { file } => guard::on_switch_refused(File::at(file)?),
        }
    }
    None
}
