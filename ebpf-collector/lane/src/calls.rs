//! The records of a system call's entry and exit, in every case. [`crate::fast_path`] has the usual
//! one.

use hk_abi::seal::Kind;
use hk_record::collector::setup::{NO_ARG, Recipe, call_flags, rule_flags};
use hk_record::{Body, Call, Denier, MAX_ARGS, Slot, UNSET};

use crate::seal::{seal_everything, seal_own};
use crate::threads::residency;
use crate::{Appender, Kernel, Request};

const SYSCALL: Request = Request::new(Kind::Syscall);

/// Where a call's arguments are.
pub trait Arguments: Copy {
    /// The argument at `index`, which is below [`MAX_ARGS`].
    fn get(self, index: usize) -> u64;
}

/// A call of the current thread.
#[derive(Clone, Copy)]
pub struct SystemCall<A> {
    pub call: Call,
    pub recipe: &'static Recipe,
    pub arguments: A,
}

impl<A: Arguments> SystemCall<A> {
    #[inline(always)]
    pub fn argument(self, index: u8) -> u64 {
        let index = usize::from(index);
        let value = if index < MAX_ARGS { self.arguments.get(index) } else { 0 };
        if self.call.arm32 { u64::from(value as u32) } else { value }
    }

    /// All six registers. The writer ignores those past the recipe's count.
    #[inline(always)]
    pub(crate) fn registers(self) -> [u64; MAX_ARGS] {
        let at = |index| self.argument(index);
        [at(0), at(1), at(2), at(3), at(4), at(5)]
    }

    #[inline(always)]
    fn slot_of_argument<K: Kernel>(self, appender: &mut Appender<K>, index: u8) -> Option<Slot> {
        if index == NO_ARG { None } else { slot_of(appender, self.argument(index) as i32) }
    }

    #[inline(always)]
    fn write_second_file<K: Kernel>(self, appender: &mut Appender<K>) {
        let arg = self.recipe.fds[1];
        if arg != NO_ARG {
            core::hint::cold_path();
            if let Some(file) = self.slot_of_argument(appender, arg) {
                appender.write(&Body::Descriptor { arg, file });
            }
        }
    }

    /// Whether the settings leave the call out by its file. They do only if it has no other
    /// subject, and is not critical.
    #[inline(always)]
    fn is_excluded_by<K: Kernel>(self, appender: &mut Appender<K>, file: Option<Slot>) -> bool {
        if appender.slot_rules(file) & rule_flags::EXCLUDE_PATH == 0 {
            return false;
        }
        core::hint::cold_path();
        let paths = self.recipe.paths;
        // `futimens` is `utimensat` with a null path.
        let is_null = paths.is_power_of_two() && self.argument(paths.trailing_zeros() as u8) == 0;
        (paths == 0 || is_null)
            && self.recipe.fds[1] == NO_ARG
            && !self.recipe.has(call_flags::CRITICAL)
    }

    /// Records the entry of a call that can change something.
    #[inline(always)]
    pub fn record_entry<K: Kernel>(self) {
        let Some(mut appender) = Appender::<K>::open(SYSCALL) else { return };
        let file = self.slot_of_argument(&mut appender, self.recipe.fds[0]);
        self.write(&mut appender, &Body::Enter { call: self.call, args: self.registers(), file });
        appender.guard.state().caller = residency(K::current());
        // The second file may take the first one's slot.
        let is_excluded = self.is_excluded_by(&mut appender, file);
        self.write_second_file(&mut appender);
        if is_excluded {
            appender.write(&Body::Excluded);
        }
        appender.open_fast_path();
        appender.close();
    }

    /// Records the whole of a call that changes nothing, at its exit.
    #[inline(always)]
    pub fn record_query<K: Kernel>(self, ret: i64) {
        let Some(mut appender) = Appender::<K>::open(SYSCALL) else { return };
        self.write_second_file(&mut appender);
        let file = self.slot_of_argument(&mut appender, self.recipe.fds[0]);
        if !self.is_excluded_by(&mut appender, file) {
            let (call, args) = (self.call, self.registers());
            self.write(&mut appender, &Body::Query { call, args, file, ret });
        }
        appender.open_fast_path();
        appender.hold_if_crowded();
        appender.close();
    }

    /// Seals what must be out of reach before this critical call takes effect.
    #[inline(always)]
    pub fn seal_before_effect<K: Kernel>(self) {
        if changes_kernel(self.call, self.argument(0)) {
            seal_everything::<K>()
        } else {
            seal_own::<K>()
        }
    }

    /// Records a call that the kernel never ran.
    pub fn record_denied<K: Kernel>(self, by: Denier, answer: Option<i64>) {
        let Some(mut appender) = Appender::<K>::open(SYSCALL.counted()) else { return };
        self.write_second_file(&mut appender);
        let file = self.slot_of_argument(&mut appender, self.recipe.fds[0]);
        if self.is_excluded_by(&mut appender, file) {
            appender.write(&Body::Excluded);
        }
        let mut args = self.registers();
        args.iter_mut().skip(self.recipe.arg_count.into()).for_each(|unused| *unused = 0);
        appender.write(&Body::Denied { call: self.call, args, file, by, answer });
        appender.hold_if_crowded();
        appender.close();
    }

    #[inline(always)]
    fn write<K: Kernel>(self, appender: &mut Appender<K>, body: &Body<'_>) {
        appender.write_call(self.recipe.arg_count.into(), body);
    }
}

/// Whether a call puts code into the kernel, takes code out, or ends the kernel.
fn changes_kernel(Call { number, arm32 }: Call, first_argument: u64) -> bool {
    const BPF_PROG_LOAD: u32 = 5;
    // The calls are `init_module`, `finit_module`, `delete_module`, `kexec_load`,
    // `kexec_file_load`, `reboot` and `bpf`.
    match (arm32, number) {
        (false, 105 | 273 | 106 | 104 | 294 | 142) | (true, 128 | 379 | 129 | 347 | 401 | 88) => {
            true
        }
        (false, 280) | (true, 386) => first_argument as u32 == BPF_PROG_LOAD,
        _ => false,
    }
}

/// Records the result of a call that had an entry.
#[inline(always)]
pub fn record_exit<K: Kernel>(call: Call, ret: i64, returns_descriptor: bool) {
    write_exit::<K>(SYSCALL, call, ret, returns_descriptor);
}

/// Records the result of an exec. Its entry was the old program's, so the result is due even if the
/// new program is excluded.
pub fn record_exit_of_exec<K: Kernel>(call: Call, ret: i64) {
    write_exit::<K>(SYSCALL.unfiltered(), call, ret, false);
}

#[inline(never)]
fn write_exit<K: Kernel>(request: Request, call: Call, ret: i64, returns_descriptor: bool) {
    // After an exec the thread is another program, whose rules have yet to be looked up.
    let after_entry = if call.number == UNSET { None } else { Appender::<K>::open_after_entry() };
    let Some(mut appender) = after_entry.or_else(|| Appender::open(request.fragment())) else {
        return;
    };
    let file = if returns_descriptor { slot_of(&mut appender, ret as i32) } else { None };
    appender.write(&Body::Exit { call, ret, file });
    appender.open_fast_path();
    appender.hold_if_crowded();
    appender.close();
}

#[inline(always)]
fn slot_of<K: Kernel>(appender: &mut Appender<K>, descriptor: i32) -> Option<Slot> {
    K::slot_of_descriptor(appender, u32::try_from(descriptor).ok()?)
}
