//! What programs say: lines for log files, syslog and journald, and messages for the audit.

use core::ffi::c_void;
use core::ptr::null;

use hk_abi::seal::Kind;
use hk_lane::pressure::hold_due;
use hk_lane::{Request, gaps};
use hk_record::collector::setup::Special;
use hk_record::collector::setup::rule_flags::{APP_LOG, EXCLUDE_PATH, OMIT_MESSAGES};
use hk_record::{Address, Body, GapCause, MAX_MESSAGE_BYTES, Text, text_flags};

use super::calls::SystemCall;
use super::logs;
use crate::Appender;
use crate::defer::{Work, defer, wait_for_room};
use crate::linux::files::{self, Descriptor, OwnedFile};
use crate::linux::layout::{File, Iterator, Task};
use crate::linux::{Linux, is_recording, sys};

const LOG_SOCKETS: [&[u8]; 4] = [
    b"/dev/log",
    b"/run/systemd/journal/dev-log",
    b"/run/systemd/journal/socket",
    b"/run/systemd/journal/stdout",
];
/// The limit on a message for the audit. The kernel's audit keeps no more either.
const MAX_AUDIT_BYTES: usize = 8560;

/// Records the first `whole_len` bytes of the text, as far as they are in memory.
fn write(file: File, text: &Iterator, whole_len: usize) {
    let len = whole_len.min(MAX_MESSAGE_BYTES);
    let Some(mut appender) = Appender::open(Request::new(Kind::App).counted().with_text(len))
    else {
        return;
    };
    let is_file = file.inode().is_regular();
    let slot = files::slot_of(&mut appender, file);
    let rules = appender.slot_rules(slot);
    let is_omitted = (rules | appender.thread_rules()) & OMIT_MESSAGES != 0;
    if let Some(file) = slot.filter(|_| rules & EXCLUDE_PATH == 0) {
        appender.write_from_buffer(|buffer| {
            let copied = if is_omitted {
                0
            } else {
                // SAFETY: the buffer holds the longest message.
                unsafe { sys::hk_copy_text(text, buffer.as_mut_ptr(), len) }
            };
            let cut = if copied < whole_len { text_flags::TRUNCATED } else { 0 };
            let flags = if is_omitted { text_flags::OMITTED } else { cut };
            let text = sys::first(buffer, copied);
            // journald's own protocol has binary lengths, so only files are judged.
            (!is_file || !logs::is_binary(text))
                .then_some(Body::Message { file, text: Text { pieces: text.into(), flags } })
        });
    }
    appender.close();
}

/// Brings the text's pages in, if the caller may sleep. Returns whether they are all there.
pub fn touch(text: &Iterator, len: usize, may_sleep: bool) -> bool {
    // SAFETY: the text is the current thread's, and its list of segments is still there.
    unsafe { sys::hk_touch_text(text, len.min(MAX_MESSAGE_BYTES), may_sleep) }
}

/// Records a message. The caller must be able to sleep.
#[unsafe(export_name = "hk_record_message")]
pub extern "C" fn record(file: File, text: &Iterator, len: usize) {
    wait_for_room();
    touch(text, len, true);
    write(file, text, len);
}

/// Records a message for a caller that may not sleep, or defers that.
fn record_soon(file: File, text: &Iterator, len: usize) {
    if touch(text, len, false) && hold_due::<Linux>().is_none() {
        return write(file, text, len);
    }
    let (mut copy, mut segments) = (Iterator::default(), null());
    // SAFETY: the text's list of segments is still there.
    match unsafe { sys::hk_keep_text(&mut copy, text, &mut segments) } {
        true => defer_message(file, len, Source::Text { text: copy, segments }),
        false => write(file, text, len),
    }
}

/// A message that waits until its thread may sleep.
pub struct LateMessage {
    file: OwnedFile,
    len: usize,
    source: Source,
}

enum Source {
    /// A text, and its own copy of its list of segments.
    Text { text: Iterator, segments: *const c_void },
    /// A list of segments that is still in user memory.
    Vector { address: u64, count: usize },
}

fn defer_message(file: File, len: usize, source: Source) {
    if defer(Work::Message(LateMessage { file: OwnedFile::new(file), len, source })).is_err() {
        gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
    }
}

impl LateMessage {
    pub fn record(self) {
        let is_recorded = Task::current().memory().is_some()
            && match self.source {
                Source::Text { text, .. } => {
                    record(*self.file, &text, self.len);
                    true
                }
                Source::Vector { address, count } => {
                    sys::hk_record_vector(*self.file, address, count, self.len)
                }
            };
        if !is_recorded {
            gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
        }
    }
}

impl Drop for LateMessage {
    fn drop(&mut self) {
        if let Source::Text { segments, .. } = self.source {
            // SAFETY: it is null, or came from `hk_keep_text`.
            unsafe { sys::kvfree(segments) };
        }
    }
}

fn is_log_file(file: File) -> bool {
    is_recording() && file.inode().is_regular() && Appender::rules_of(file.path()) & APP_LOG != 0
}

/// Called at the exit of a call that wrote so many bytes.
#[inline(never)]
pub fn on_write(call: SystemCall, written: usize) {
    let Some(file) = Descriptor::get(call.argument(0) as u32) else { return };
    if written == 0 || !is_log_file(*file) {
        return;
    }
    let address = call.argument(1);
    if call.recipe.is(Special::WriteVector) {
        return defer_message(
            *file,
            written,
            Source::Vector { address, count: call.argument(2) as usize },
        );
    }
    let mut text = Iterator::default();
    sys::hk_text_of_buffer(&mut text, address, written);
    record_soon(*file, &text, written);
}

pub fn on_ring_write(file: File, text: &Iterator) {
    if is_log_file(file)
        && let len @ 1.. = sys::hk_text_len(text)
    {
        record_soon(file, text, len);
    }
}

/// Whether a Unix socket of this name is syslog's or journald's.
pub fn is_log_socket(address: Address<'_>) -> bool {
    matches!(address, Address::Unix(name) if LOG_SOCKETS.contains(&name))
}

/// Records a message for the kernel's audit. That gets it afterwards, so auditd works as before.
pub fn on_audit(message_type: u16, text: &[u8]) {
    let text = sys::first(text, MAX_AUDIT_BYTES);
    // The audit has yet to check the sender, and without that anyone could forge a login.
    if sys::hk_may_audit()
        && let Some(mut appender) =
            Appender::open(Request::new(Kind::Auth).counted().with_text(text.len()))
    {
        appender.write(&Body::Auth { message_type, text });
        appender.close();
    }
}

pub fn on_audit_unread() {
    if sys::hk_may_audit() {
        gaps::count::<Linux>(GapCause::ProbeSkipped, 1);
    }
}
