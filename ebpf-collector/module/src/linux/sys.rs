//! What the C half offers, and the few functions of the kernel that are called directly.
//! `hitchhiker.h` describes the first, and `layout.c` checks the types of the second.

use core::ffi::{c_char, c_void};
use core::sync::atomic::AtomicU32;

use hk_lane::Buffer;

use super::layout::*;

/// What `hk_file_version` and `hk_open_passwd` compare.
pub type Version = [u64; 5];

unsafe extern "C" {
    /// Its first word is a sequence count.
    pub safe static rename_lock: AtomicU32;
    pub safe static hrtimer_resolution: AtomicU32;
    pub static __this_module: u8;

    pub safe fn fget_raw(descriptor: u32) -> Option<File>;
    pub fn fput(file: File);
    pub safe fn get_task_mm(task: Task) -> Option<Memory>;
    pub fn mmput(space: Memory);
    pub fn __mmdrop(space: Memory);
    pub fn uprobe_register(
        file: Inode,
        offset: i64,
        counter: i64,
        consumer: *mut c_void,
    ) -> *mut c_void;
    pub fn uprobe_unregister_nosync(uprobe: *mut c_void, consumer: *mut c_void);
    pub safe fn uprobe_unregister_sync();
    pub fn for_each_kernel_tracepoint(
        act: unsafe extern "C" fn(Tracepoint, *mut c_void),
        argument: *mut c_void,
    );
    pub fn kvfree(memory: *const c_void);
    pub safe fn ktime_get_mono_fast_ns() -> u64;
    pub fn memremap(start: u64, len: usize, flags: u64) -> *mut c_void;
    pub fn memunmap(memory: *mut c_void);
    pub fn strnlen(text: *const u8, most: usize) -> usize;
    pub safe fn synchronize_rcu();
    fn copy_from_kernel_nofault(to: *mut u64, from: u64, len: usize) -> i64;
    pub fn skb_copy_bits(packet: Packet, offset: i32, to: *mut u8, len: i32) -> i32;
    /// A reader has the numbers of its next message, and of the kernel's.
    pub safe fn kmsg_dump_rewind(reader: &mut [u64; 2]);
    pub fn kmsg_dump_get_line(
        reader: &mut [u64; 2],
        has_level: bool,
        to: *mut u8,
        most: usize,
        len: &mut usize,
    ) -> bool;

    // main.c
    pub fn hk_log(message: *const c_char);
    pub safe fn hk_find_monitor(handoff: &mut u64) -> i32;
    pub fn hk_claim_pool(start: u64, len: usize) -> *mut u8;
    pub fn hk_release_pool(pool: *mut u8, start: u64, len: usize);
    pub safe fn hk_cpu_count() -> u32;

    // hooks.c
    pub safe fn hk_attach_calls() -> i32;
    pub safe fn hk_attach_notifiers();
    pub safe fn hk_kernel_release() -> *const u8;

    // device.c
    pub safe fn hk_lock_control();
    pub fn hk_unlock_control();
    pub fn hk_copy_from_user(to: *mut u8, from: u64, len: usize) -> i32;
    pub fn hk_copy_to_user(to: u64, from: *const u8, len: usize) -> i32;
    pub fn hk_install_file(file: File) -> i32;

    // threads.c
    pub safe fn hk_stable_counter() -> u64;
    pub safe fn hk_wall_clock(counter: &mut u64) -> i64;
    pub safe fn hk_arm_timer(nanos: u64);
    pub safe fn hk_seal_on(cpu: u32);
    pub safe fn hk_start_watchdog(nanos: u64);
    pub safe fn hk_wake_worker();
    pub safe fn hk_sleep_worker(word: &AtomicU32, seen: u32, until: u64);
    pub safe fn hk_is_worker(task: Task) -> bool;
    pub safe fn hk_yield() -> bool;
    pub fn hk_wait(
        queue: u32,
        state: u32,
        millis: u32,
        is_over: unsafe extern "C" fn(*mut c_void) -> bool,
        argument: *mut c_void,
    ) -> bool;
    pub fn hk_wake(queue: u32);
    pub fn hk_schedule_job(job: u32, millis: u32);
    pub fn hk_finish_job(job: u32);
    pub fn hk_add_task_work(task: Task, head: *mut c_void) -> i32;

    // tasks.c
    pub safe fn hk_allocate(len: usize, may_sleep: bool) -> *mut c_void;
    pub safe fn hk_next_process(pid: &mut u32) -> Option<Task>;
    pub fn hk_put_task(task: Task);
    pub safe fn hk_with_task_locked(task: Task, act: extern "C" fn(Task));
    pub safe fn hk_program_of(task: Task, locks: bool) -> Option<File>;
    pub safe fn hk_pid_namespace(task: Task) -> u32;
    pub safe fn hk_account(task: Task, container: &mut u64) -> u32;
    pub safe fn hk_is_execing() -> bool;
    pub safe fn hk_may_audit() -> bool;
    pub fn hk_copy_string(to: *mut u8, from: u64, most: usize) -> isize;
    pub fn hk_copy_text(text: &Iterator, to: *mut u8, len: usize) -> usize;
    pub safe fn hk_text_len(text: &Iterator) -> usize;
    pub fn hk_touch_text(text: &Iterator, len: usize, may_sleep: bool) -> bool;
    pub fn hk_keep_text(copy: &mut Iterator, text: &Iterator, segments: &mut *const c_void)
    -> bool;
    pub safe fn hk_text_of_buffer(text: &mut Iterator, buffer: u64, len: usize);
    pub safe fn hk_record_vector(file: File, vector: u64, count: usize, written: usize) -> bool;

    // files.c
    pub safe fn hk_get_file(file: File);
    pub safe fn hk_host_folders() -> Folders;
    pub safe fn hk_own_name(path: &Path, buffer: &mut Buffer) -> *const u8;
    pub safe fn hk_unix_name(sock: Sock, of_peer: bool, name: &mut [u8; 128]) -> usize;
    pub safe fn hk_real_entry(entry: Entry) -> Entry;
    pub fn hk_watch_stream(sock: Sock);
    pub safe fn hk_registered_file(request: Request, index: u32, node_offset: u32) -> Option<File>;
    pub safe fn hk_submitter(request: Request) -> Option<Task>;
    pub safe fn hk_open_passwd(version: &mut Version) -> Option<File>;

    // code.c
    pub safe fn hk_start_hashing() -> bool;
    pub safe fn hk_can_hash(file: File) -> bool;
    pub safe fn hk_file_version(inode: Inode, version: &mut Version) -> bool;
    pub safe fn hk_hash_file(file: File, start: u64, end: u64, digest: &mut [u8; 32]) -> i32;
    pub fn hk_hash_bytes(bytes: u64, len: usize, digest: &mut [u8; 32]) -> bool;
    pub fn hk_copy_new_stack(exec: Exec, address: u64, to: *mut u8, most: usize) -> usize;
    pub fn hk_find_area(space: Memory, address: u64, area: *mut c_void) -> bool;
    pub safe fn hk_is_superseded(file: File) -> bool;
    pub safe fn hk_open_mapped(file: File) -> Option<File>;

    // guards.c
    pub safe fn hk_pin_module();
    pub safe fn hk_pin_ftrace() -> i32;
    pub fn hk_find_symbol(name: *const c_char) -> u64;
    pub safe fn hk_hold_current_process() -> u64;
    pub fn hk_process_state(pid_entry: u64) -> i32;
    pub safe fn hk_names_worker(tid: i32) -> bool;
    pub safe fn hk_link_program(file: File) -> Option<Program>;
    pub safe fn hk_program_misses(program: Program) -> u64;
    pub safe fn hk_provoke_tracepoint() -> bool;
    pub safe fn hk_provoke_fentry() -> bool;
    pub safe fn hk_provoke_fexit() -> bool;
    pub safe fn hk_provoke_lsm() -> bool;
}

pub fn log(message: &core::ffi::CStr) {
    // SAFETY: the text ends in a zero.
    unsafe { hk_log(message.as_ptr()) }
}

/// Whether a pointer that the kernel returned is a negative errno.
pub fn is_error(pointer: u64) -> bool {
    (-4095..0).contains(&(pointer as i64))
}

/// A string of the kernel's, cut at `most` bytes.
///
/// # Safety
/// The string is null, or outlives the result's use and has a zero or `most` bytes.
pub unsafe fn string<'a>(text: *const u8, most: usize) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(text, strnlen(text, most)) }
}

/// The word at an address that may be freed or false.
pub fn peek(address: u64) -> Option<u64> {
    let mut word = 0;
    // SAFETY: the length is the word's, and the kernel catches a fault.
    (unsafe { copy_from_kernel_nofault(&raw mut word, address, size_of::<u64>()) } == 0)
        .then_some(word)
}

/// Writes as much of the parts as fits behind the buffer's first `len` bytes, and returns the end.
pub fn append(buffer: &mut [u8], mut len: usize, parts: &[&[u8]]) -> usize {
    for part in parts {
        let rest = buffer.get_mut(len..).unwrap_or_default();
        len += rest.len().min(part.len());
        rest.iter_mut().zip(*part).for_each(|(to, &byte)| *to = byte);
    }
    len
}

/// The first `len` bytes, or all if there are fewer.
pub fn first(bytes: &[u8], len: usize) -> &[u8] {
    bytes.get(..len).unwrap_or(bytes)
}

/// The bytes before the first zero.
pub fn until_zero(bytes: &[u8]) -> &[u8] {
    // SAFETY: no more than the slice is read.
    unsafe { string(bytes.as_ptr(), bytes.len()) }
}
