//! The hot path: each system call's entry and exit. These two hooks have no eBPF probe, whose way
//! in would add a third to a call's cost.

use core::sync::atomic::Ordering::Relaxed;

use hk_abi::seal::Kind;
use hk_lane::calls::{self, Arguments};
use hk_lane::{Request, fast_path};
use hk_record::collector::setup::call_flags::{
    CRITICAL, ENDS_SIMPLY, EXCLUDED, HAS_EXTRAS, IS_SIMPLE, QUERY, RETURNS_FD, WAITS,
};
use hk_record::collector::setup::rule_flags::APP_LOG;
use hk_record::collector::setup::{CALLS, NO_ARG, Recipe, Special};
use hk_record::{Body, Call, Denier, Hook, Structure, UNSET};

use super::{hashes, messages, net, subjects, system};
use crate::Appender;
use crate::attest::watch;
use crate::device::setup;
use crate::guard::{self, selftest};
use crate::linux::files::{Descriptor, may_be_regular_file};
use crate::linux::layout::{Registers, Task, constant};
use crate::linux::{Linux, is_recording, mounts};

pub type SystemCall = calls::SystemCall<Registers>;

const RT_SIGRETURN: u32 = 139;
pub const EXECVE: u32 = 221;
const NO_CALL: i32 = -1;

/// The recipe of a call whose number is past the table.
static UNKNOWN: Recipe =
    Recipe { flags: 0, special: 0, arg_count: 6, paths: 0, texts: 0, fds: [NO_ARG; 2], folders: 0 };

/// How far a thread's call has got. A thread that the module has not seen yet has the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    InCall = 0,
    Returned,
    Skipped,
}

const STAGE_BITS: u64 = 3;
/// The call's entry is written, and its result is all that is left to record.
const AWAITS_RESULT: u64 = 1 << 2;
/// The call is a query whose one record is all that there is to write.
const AWAITS_QUERY: u64 = ENDS_SIMPLY as u64;
/// A part of the call is lost, and has been counted.
const HAS_LOSS: u64 = 1 << 15;

/// The kernel uses the word at `stage` only in the frame of an SDEI event, and never in a thread's
/// own. Its first byte has a [`Stage`] and what the call awaits, and its second a bit for each path
/// that was looked up. [`HAS_LOSS`] is the top bit of that. The rest is for `lookups`.
impl Registers {
    #[inline(always)]
    fn progress(self) -> u64 {
        // SAFETY: the word is in the frame, and only its thread uses it once that runs.
        unsafe { self.stage().read() }
    }

    #[inline(always)]
    fn set_progress(self, word: u64) {
        // SAFETY: as above.
        unsafe { self.stage().write(word) };
    }

    pub fn is_at(self, stage: Stage) -> bool {
        self.progress() & STAGE_BITS == stage as u64
    }

    pub fn paths_looked_up(self) -> u8 {
        (self.progress() >> 8) as u8
    }

    pub fn note_looked_up(self, index: u8) {
        self.set_progress(self.progress() | 0x100 << (index % 8));
    }

    /// Notes that a part of the call is lost, and returns whether that is its first loss.
    pub fn note_loss(self) -> bool {
        let progress = self.progress();
        self.set_progress(progress | HAS_LOSS);
        progress & HAS_LOSS == 0
    }

    /// `x0` to `x30`, or zero for the zero register.
    #[inline(always)]
    pub fn general(self, index: usize) -> u64 {
        // SAFETY: the frame starts with these registers.
        if index < 31 { unsafe { (self.address() as *const u64).add(index).read() } } else { 0 }
    }

    #[inline(always)]
    pub fn is_arm32(self) -> bool {
        // The frame is user space's, so the one bit says all.
        self.state() & 0x10 != 0
    }

    /// The number that the program passed. A tracer overwrites the kernel's copy to skip a call.
    fn number_passed(self) -> i32 {
        self.general(if self.is_arm32() { 7 } else { 8 }) as i32
    }

    #[inline(always)]
    fn call(self, number: u32, arm32: bool) -> SystemCall {
        SystemCall { call: Call { number, arm32 }, recipe: recipe(number, arm32), arguments: self }
    }

    /// The number must be in the table.
    #[inline(always)]
    fn arm64_call(self) -> SystemCall {
        self.call(self.number() as u32 % CALLS as u32, false)
    }

    pub fn any_call(self) -> SystemCall {
        self.call(self.number() as u32, self.is_arm32())
    }
}

impl Arguments for Registers {
    #[inline(always)]
    fn get(self, index: usize) -> u64 {
        // The result has taken the first one's register.
        if index == 0 { self.first_argument() } else { self.general(index) }
    }
}

#[inline(always)]
pub fn recipe(number: u32, arm32: bool) -> &'static Recipe {
    setup().recipes[usize::from(arm32)].get(number as usize).unwrap_or(&UNKNOWN)
}

/// The call that the current thread is in, unless the settings exclude it.
pub fn current() -> Option<SystemCall> {
    let task = Task::current();
    let has_calls = task.flags() & constant!(PF_WITHOUT_CALLS) == 0;
    let call =
        (has_calls && task.registers().number() != NO_CALL).then(|| task.registers().any_call());
    call.filter(|call| !call.recipe.has(EXCLUDED))
}

/// The tracepoint `sys_enter`. Each function on the fast path is a leaf or ends in a jump, so none
/// saves registers for nothing.
#[unsafe(no_mangle)]
extern "C" fn hk_on_entry(_: usize, registers: Registers, number: u64) {
    let number = number as u32;
    if registers.is_arm32() || number as usize >= CALLS || watch::IS_WATCHING.load(Relaxed) {
        return enter_unusual(registers);
    }
    let call = registers.call(number, false);
    if call.recipe.has(QUERY | EXCLUDED) {
        return registers.set_progress(u64::from(call.recipe.flags) & AWAITS_QUERY);
    }
    let note_rules = |rules| {
        let ends_simply = call.recipe.has(ENDS_SIMPLY) && rules & APP_LOG == 0;
        registers.set_progress(if ends_simply { AWAITS_RESULT } else { Stage::InCall as u64 });
    };
    if !(call.recipe.has(IS_SIMPLE) && call.try_fast_entry::<Linux>(note_rules)) {
        registers.set_progress(Stage::InCall as u64);
        enter_arm64(registers);
    }
}

#[inline(always)]
fn enter(call: SystemCall) {
    call.record_entry::<Linux>();
    // An exec can do nothing before its arguments are copied, and is sealed with them.
    if call.recipe.has(CRITICAL) && !call.recipe.is(Special::Exec) {
        call.seal_before_effect::<Linux>();
        if call.recipe.has(WAITS) {
            crate::link::wait_on_return();
        }
    }
}

#[inline(never)]
fn enter_arm64(registers: Registers) {
    enter(registers.arm64_call());
}

#[inline(never)]
fn enter_unusual(registers: Registers) {
    registers.set_progress(Stage::InCall as u64);
    if registers.number() == NO_CALL && registers.number_passed() != NO_CALL {
        return registers.set_progress(Stage::Skipped as u64);
    }
    let call = registers.any_call();
    if watch::IS_WATCHING.load(Relaxed) && !call.recipe.has(EXCLUDED) {
        watch::check_call(call.call);
    }
    if !call.recipe.has(QUERY | EXCLUDED) {
        enter(call);
    }
}

#[unsafe(no_mangle)]
extern "C" fn hk_on_exit(_: usize, registers: Registers, ret: i64) {
    let progress = registers.progress();
    if progress == AWAITS_RESULT {
        registers.set_progress(Stage::Returned as u64);
        if !fast_path::record_return::<Linux>(ret) {
            leave_simply(registers, ret);
        }
    } else if progress == AWAITS_QUERY {
        registers.set_progress(Stage::Returned as u64);
        query_quickly(registers, ret);
    } else {
        leave(registers, ret, progress);
    }
}

#[inline(never)]
fn query_quickly(registers: Registers, ret: i64) {
    if !registers.arm64_call().try_fast_query::<Linux>(ret) {
        query(registers, ret);
    }
}

#[inline(never)]
fn query(registers: Registers, ret: i64) {
    registers.arm64_call().record_query::<Linux>(ret);
}

#[inline(always)]
fn leave_simply(registers: Registers, ret: i64) {
    calls::record_exit::<Linux>(
        Call { number: registers.number() as u32, arm32: false },
        ret,
        false,
    );
}

#[inline(never)]
fn leave(registers: Registers, ret: i64, progress: u64) {
    let number = registers.number() as u32;
    registers.set_progress(progress & HAS_LOSS | Stage::Returned as u64);
    if progress & STAGE_BITS != Stage::InCall as u64
        || number as usize >= CALLS
        || registers.is_arm32()
        || may_have_execed(registers)
    {
        return leave_unusual(registers, ret, progress);
    }
    let recipe = recipe(number, false);
    if recipe.has(HAS_EXTRAS | EXCLUDED) || (ret < 0 && recipe.paths != 0) {
        leave_with_extras_arm64(registers, ret, progress);
    } else {
        leave_arm64(registers, ret);
    }
}

/// Whether the call may have been an exec, which clears every register.
#[inline(always)]
fn may_have_execed(registers: Registers) -> bool {
    registers.general(8) == 0 && registers.general(7) == 0 && registers.first_argument() == 0
}

#[inline(always)]
fn leave_arm64(registers: Registers, ret: i64) {
    let SystemCall { call, recipe, .. } = registers.arm64_call();
    if !recipe.has(QUERY) {
        calls::record_exit::<Linux>(call, ret, recipe.has(RETURNS_FD));
    } else if recipe.has(IS_SIMPLE) {
        query_quickly(registers, ret);
    } else {
        query(registers, ret);
    }
}

#[inline(never)]
fn leave_with_extras_arm64(registers: Registers, ret: i64, progress: u64) {
    leave_with_extras(registers.arm64_call(), ret, progress, || leave_arm64(registers, ret));
}

#[inline(always)]
fn leave_with_extras(call: SystemCall, ret: i64, progress: u64, record: impl FnOnce()) {
    let recipe = call.recipe;
    if !recipe.has(EXCLUDED) {
        // A call may fail before it looks a path up.
        let unseen = if ret < 0 { recipe.paths & !(progress >> 8) as u8 } else { 0 };
        if recipe.texts | unseen != 0 {
            subjects::record_from_user_memory(call, recipe.texts | unseen);
        }
        if recipe.special > Special::WriteVector as u8 {
            record_special_subjects(call, ret);
        }
        record();
    }
    // What follows from a call that succeeded counts whether or not the call is recorded.
    match Special::from_code(recipe.special) {
        Some(special @ (Special::Socket | Special::Connect)) => {
            on_socket_call(call, special == Special::Connect, ret);
        }
        _ if ret < 0 => {}
        Some(Special::Write | Special::WriteVector)
            if may_be_regular_file(call.argument(0) as u32) =>
        {
            messages::on_write(call, ret as usize);
        }
        Some(Special::OpenByHandle) => {
            _ = Descriptor::get(ret as u32).map(|it| hashes::forget(*it))
        }
        Some(Special::SetClock) => system::check_clock(true),
        Some(Special::Mount | Special::MoveMount) => mounts::note_change(),
        _ => {}
    }
}

#[inline(never)]
fn record_special_subjects(call: SystemCall, ret: i64) {
    let from_user = subjects::record_structure_from_user_memory;
    match Special::from_code(call.recipe.special) {
        Some(Special::SetGroups) if ret == 0 => subjects::record_groups(),
        Some(Special::OpenHow) => from_user(Structure::OpenHow, call.argument(2), 24),
        Some(Special::MountAttributes) => {
            from_user(Structure::MountAttributes, call.argument(3), 32);
        }
        _ => {}
    }
}

#[inline(never)]
fn on_socket_call(call: SystemCall, is_connect: bool, ret: i64) {
    if let Some(file) = Descriptor::get(call.argument(0) as u32) {
        net::on_answer(*file, is_connect, ret as i32);
    }
}

#[inline(never)]
fn leave_unusual(registers: Registers, ret: i64, progress: u64) {
    if progress & STAGE_BITS != Stage::InCall as u64 {
        return record_denial(registers, progress & STAGE_BITS == Stage::Skipped as u64);
    }
    let call = registers.any_call();
    // These two have replaced the registers, so only their entry can name them.
    let nameless = Call { number: UNSET, ..call.call };
    // An exec keeps its number, which means another call if the new program is of the other ABI.
    let is_exec = |arm32| recipe(call.call.number, arm32).is(Special::Exec);
    if registers.number() == NO_CALL {
        if !recipe(RT_SIGRETURN, false).has(EXCLUDED) {
            calls::record_exit::<Linux>(nameless, ret, false);
        }
    } else if may_have_execed(registers) && (is_exec(false) || is_exec(true)) {
        if !recipe(EXECVE, false).has(EXCLUDED) {
            calls::record_exit_of_exec::<Linux>(nameless, ret);
        }
    } else {
        leave_with_extras(call, ret, progress, || match call.recipe.has(QUERY) {
            true => call.record_query::<Linux>(ret),
            false => calls::record_exit::<Linux>(call.call, ret, call.recipe.has(RETURNS_FD)),
        });
    }
}

/// Records a call that never ran. If seccomp stops one, the kernel skips the entry's tracepoint but
/// still reaches the exit's, with whatever is in the result's register.
fn record_denial(registers: Registers, was_skipped: bool) {
    let task = Task::current();
    let has_flag = |flag: u32| task.thread_flags() & u64::from(flag) != 0;
    let by_seccomp =
        task.seccomp_mode() != 0 && !was_skipped && !has_flag(constant!(_TIF_SYSCALL_EMU));
    let (has_number, result) = (registers.number() != NO_CALL, registers.general(0));
    // A trap or a kill leaves the first argument in place, and a tracer may answer later.
    let is_trapped = has_flag(constant!(_TIF_SIGPENDING)) && result == registers.first_argument();
    let answer = if registers.is_arm32() { (result as i32).into() } else { result as i64 };
    let number = if has_number { registers.number() } else { registers.number_passed() };
    let by = if by_seccomp { Denier::Seccomp } else { Denier::Ptrace };
    record_denied(
        registers,
        number,
        by,
        (by_seccomp && has_number && !is_trapped).then_some(answer),
    );
}

fn record_denied(registers: Registers, number: i32, by: Denier, answer: Option<i64>) {
    let call = registers.call(number as u32, registers.is_arm32());
    if call.recipe.has(EXCLUDED) {
        return;
    }
    if Task::current().memory().is_some() {
        subjects::record_from_user_memory(call, call.recipe.texts | call.recipe.paths);
        record_special_subjects(call, -1);
    }
    call.record_denied::<Linux>(by, answer);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hk_on_fork(child: Task) {
    selftest::note_fired(Hook::RawTracepoint);
    if is_recording() && !Task::current().is_kernel_thread() {
        // The child starts in user space without passing the exit's tracepoint.
        child.registers().set_progress(Stage::Returned as u64);
        subjects::record_target(child);
        crate::defer::hold_child(child);
        crate::attest::trace::note_fork(child);
        selftest::test_this_call();
    }
}

pub fn on_exec(old_tid: u32) {
    // A thread that the kernel made has run no program before, and passes no call's exit.
    if Task::current().exec_count() == 1 {
        calls::record_exit_of_exec::<Linux>(Call { number: UNSET, arm32: false }, 0);
    }
    if old_tid != Task::current().id()
        && let Some(mut appender) = Appender::open(Request::new(Kind::Syscall).unfiltered())
    {
        appender.write(&Body::Renumbered { old_tid });
        appender.close();
    }
}

pub fn on_thread_exit() {
    let task = Task::current();
    // Strict mode and `SECCOMP_RET_KILL_THREAD` end the thread inside its call, so no exit comes.
    if task.seccomp_mode() == constant!(SECCOMP_MODE_DEAD) && task.registers().number() != NO_CALL {
        record_denied(task.registers(), task.registers().number(), Denier::Seccomp, None);
    }
    guard::check_agent_killed();
    if let Some(mut appender) = Appender::open(Request::new(Kind::Syscall)) {
        appender.write(&Body::Ended { status: task.exit_code() });
        appender.close();
    }
}
