//! The names that a call or an io_uring operation looks up, and the files that they lead to.
//!
//! A name is recorded as its lookup starts, before anything can come of it. The thread keeps that
//! lookup in its [`Progress`], so that the later hooks know which argument they speak of.

use hk_abi::seal::Kind;
use hk_lane::{Kernel, Request};
use hk_record::collector::report::Goal;
use hk_record::collector::setup::Special;
use hk_record::collector::setup::call_flags::{CRITICAL, QUERY};
use hk_record::collector::setup::rule_flags::{APP_LOG, EXCLUDE_PATH};
use hk_record::{ADDRESS_ARG, Body, MAX_ARGS, Slot, Structure};

use super::calls::{self, Stage, SystemCall};
use super::{hashes, logs, subjects};
use crate::device::setup;
use crate::linux::files::Descriptor;
use crate::linux::layout::{Entry, File, Path, Registers, Task, constant};
use crate::linux::mounts::Host;
use crate::linux::{Linux, sys};
use crate::{Appender, enrichment};

const AT_FDCWD: i32 = -100;
/// In place of an argument's index, for a lookup that may be an io_uring operation's.
const RING: u8 = 7;

/// A path argument, and where it starts.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a [u8],
    pub folder: i32,
    /// Even a name with a slash at its start is below the folder.
    pub is_confined: bool,
}

impl Name<'_> {
    fn is_absolute(self) -> bool {
        self.text.first() == Some(&b'/') && !self.is_confined
    }

    fn descriptor(self) -> Option<u32> {
        (!self.is_absolute() && self.folder != AT_FDCWD).then_some(self.folder as u32)
    }

    /// The thread's root or its working folder. Interrupts must be masked.
    fn own_folder(self) -> Option<Path> {
        Some(Task::current().folders()?.folder(self.is_absolute()))
    }

    /// The slot of the folder that it starts from, unless that is the host's root.
    pub fn base(self, appender: &mut Appender) -> Option<Slot> {
        if let Some(descriptor) = self.descriptor() {
            return Linux::slot_of_descriptor(appender, descriptor);
        }
        let folder = self.own_folder()?;
        if self.is_absolute() && folder == Host::get().root {
            None
        } else {
            appender.slot_of(folder)
        }
    }

    /// The rules that its spelling has. A way up could carry them elsewhere, so it has none.
    fn rules(self, appender: &mut Appender) -> u16 {
        if self.text.array_windows().any(|pair| pair == b"..") {
            return 0;
        }
        let file = self.descriptor().and_then(Descriptor::get);
        let folder = file.as_ref().map(|file| file.path()).or_else(|| self.own_folder());
        folder.map_or(0, |folder| appender.rules_of_name(folder, self.text))
    }

    /// Returns false if the settings leave the call out.
    pub fn write(self, appender: &mut Appender, call: SystemCall, arg: u8) -> bool {
        // An excluded path must not hide the call's second one.
        let is_excluded = setup().rules_in_use & u32::from(EXCLUDE_PATH) != 0
            && !call.recipe.has(CRITICAL)
            && call.recipe.paths.is_power_of_two()
            && self.rules(appender) & EXCLUDE_PATH != 0;
        let body = match is_excluded {
            true => Body::Excluded,
            false => Body::Name { arg, base: self.base(appender), name: self.text },
        };
        appender.write(&body);
        !is_excluded
    }
}

/// The upper six bytes of a thread's progress word, which each call's entry and exit clear.
#[derive(Clone, Copy)]
#[repr(C)]
struct Progress {
    /// One more than the argument that the last lookup is for, or zero.
    arg: u8,
    flags: u8,
    /// See [`id_of`].
    lookup: [u8; 4],
}

impl Progress {
    const WANTS_PARENT: u8 = 1;
    /// The next lookup is for the name in a socket address.
    const HAS_ADDRESS: u8 = 2;
    /// The settings leave the call out, unless its name leads somewhere else.
    const IS_EXCLUDED: u8 = 4;

    fn place(registers: Registers) -> *mut Self {
        registers.stage().cast::<u8>().wrapping_add(2).cast()
    }

    fn get() -> Self {
        // SAFETY: the word is the current thread's, and any bytes are valid.
        unsafe { Self::place(Task::current().registers()).read() }
    }

    fn set(self) {
        // SAFETY: as above.
        unsafe { Self::place(Task::current().registers()).write(self) };
    }

    /// The last lookup, if it is one that is recorded.
    fn of_lookup(name: Option<u64>) -> Option<Self> {
        let progress =
            Some(Task::current()).filter(|task| !task.is_kernel_thread()).map(|_| Self::get());
        let is_it = |lookup| name.is_none_or(|name| id_of(name).to_ne_bytes() == lookup);
        progress.filter(|progress| progress.arg != 0 && is_it(progress.lookup))
    }

    fn arg(self) -> u8 {
        self.arg.wrapping_sub(1)
    }

    /// Opens the lane for a subject of this lookup.
    fn open(self) -> Option<Appender> {
        match self.arg() {
            RING => Appender::open(Request::new(Kind::Syscall)),
            _ => subjects::open_in_call(0),
        }
    }

    #[inline(never)]
    fn write(self, appender: &mut Appender, subject: &Body<'_>) {
        if self.arg() == RING {
            appender.write(&Body::OfLookup { lookup: u32::from_ne_bytes(self.lookup) });
        }
        appender.write(subject);
    }

    fn write_reached(self, appender: &mut Appender, arg: u8, path: Path, name: &[u8]) {
        if self.flags & Self::IS_EXCLUDED != 0
            && appender.rules_of_name(path, name) & EXCLUDE_PATH != 0
        {
            return;
        }
        if let Some(file) = appender.slot_of(path) {
            self.write(appender, &Body::Reached { arg, file, name });
        }
    }

    /// An entry that has no file yet is named by its folder.
    fn record_entry(self, arg: u8, folder: Path, entry: Entry) {
        let Some(mut appender) = self.open() else { return };
        match entry.inode() {
            Some(_) => self.write_reached(&mut appender, arg, Path { entry, ..folder }, b""),
            None => self.write_reached(&mut appender, arg, folder, entry.text()),
        }
        appender.close();
    }
}

/// Tells a lookup from the others that are under way, by the address of the kernel's copy.
pub fn id_of(name: u64) -> u32 {
    (name / 64) as u32
}

pub fn folder_of(call: SystemCall, path: u8) -> i32 {
    let has_folder = u32::from(call.recipe.folders) << 1 >> (path % 8) & 1 != 0;
    if has_folder { call.argument(path.wrapping_sub(1)) as i32 } else { AT_FDCWD }
}

pub fn indices(bits: u8) -> impl DoubleEndedIterator<Item = u8> {
    (0..MAX_ARGS as u8).filter(move |index| bits >> index & 1 != 0)
}

/// Whether a `move_mount` has only a descriptor for its destination, which newer kernels use as it is.
fn skips_destination(call: SystemCall) -> bool {
    const MOVE_MOUNT_T_EMPTY_PATH: u64 = 0x40;
    let mut first = 0;
    call.argument(4) & MOVE_MOUNT_T_EMPTY_PATH != 0
        && call.argument(2) as i32 >= 0
        // SAFETY: the buffer has that one byte.
        && unsafe { sys::hk_copy_string(&raw mut first, call.argument(3), 1) } <= 0
}

/// The argument that a lookup is for. A call looks up its own paths first, and in a fixed order.
fn argument_of_lookup(call: SystemCall, folder: i32) -> Option<u8> {
    let paths = call.recipe.paths;
    let unseen = paths & !call.arguments.paths_looked_up();
    if unseen == 0 || paths.is_power_of_two() {
        let index = unseen.trailing_zeros() as u8;
        return (call.argument(index) != 0).then_some(index);
    }
    let mut candidates = indices(unseen)
        .filter(|&index| folder_of(call, index) == folder && call.argument(index) != 0);
    let is_reversed = call.recipe.is(Special::MoveMount)
        && constant!(MOVE_MOUNT_IS_REVERSED) != 0
        && !skips_destination(call);
    if is_reversed { candidates.next_back() } else { candidates.next() }
}

/// The call's next lookup is for the name in a Unix socket's address.
pub fn expect_address() {
    if calls::current().is_some() {
        Progress { flags: Progress::HAS_ADDRESS, ..Progress::get() }.set();
    }
}

/// What a lookup is for that is none of the call's path arguments.
fn other_argument(call: Option<SystemCall>) -> Option<u8> {
    let task = Task::current();
    match call {
        // What is bound or moved is looked up after the place for it.
        Some(call) if call.recipe.is(Special::Mount) && Progress::get().arg() == 1 => Some(0),
        Some(call) if call.recipe.paths != 0 => None,
        Some(_) if Progress::get().flags == Progress::HAS_ADDRESS => Some(ADDRESS_ARG),
        _ => (task.rings() != 0 || task.flags() & constant!(PF_IO_WORKER) != 0).then_some(RING),
    }
}

/// Called at the start of every lookup. `name` is the address of the kernel's copy.
pub fn on_start<'a>(name: u64, text: impl Fn() -> &'a [u8], folder: i32, flags: u32, goal: Goal) {
    if goal == Goal::Parent {
        enrichment::note_change_to(text());
    }
    let call = calls::current().filter(|call| call.arguments.is_at(Stage::InCall));
    let begin = |arg: u8, flags: u8| {
        let flags = flags | if goal == Goal::Parent { Progress::WANTS_PARENT } else { 0 };
        Progress { arg: arg + 1, flags, lookup: id_of(name).to_ne_bytes() }.set();
    };
    let Some((call, index)) = call.and_then(|call| Some((call, argument_of_lookup(call, folder)?)))
    else {
        return other_argument(call).map_or((), |arg| begin(arg, 0));
    };
    call.arguments.note_looked_up(index);
    let Some(mut appender) = subjects::open_in_call(0) else { return };
    let is_confined = flags & constant!(LOOKUP_IN_ROOT) != 0;
    let is_recorded = Name { text: text(), folder, is_confined }.write(&mut appender, call, index);
    begin(index, if is_recorded { 0 } else { Progress::IS_EXCLUDED });
    if let Goal::Open(flags) = goal
        && call.recipe.is(Special::OpenHow)
    {
        appender
            .write(&Body::Structure { kind: Structure::OpenFlags, bytes: &flags.to_le_bytes() });
    }
    appender.close();
    seal_if_critical(call);
}

/// Seals the call's records if it is critical. An exec is sealed later, with its arguments.
fn seal_if_critical(call: SystemCall) {
    if call.recipe.has(CRITICAL) && !call.recipe.is(Special::Exec) {
        call.seal_before_effect::<Linux>();
    }
}

/// Records where a lookup has led. `last` is its last step, unless that is `.` or `..`.
pub fn on_reached(name: u64, path: Path, last: impl FnOnce() -> Option<&'static [u8]>, links: u32) {
    let Some(progress) = Progress::of_lookup(Some(name)) else { return };
    let last = if progress.flags & Progress::WANTS_PARENT == 0 { Some(&[][..]) } else { last() };
    let Some((last, mut appender)) = last.zip(progress.open()) else { return };
    // A walk over a whole disk would double in size, and tell no more than its names do.
    let is_query = || calls::current().is_some_and(|call| call.recipe.has(QUERY));
    if !(links == 0 && progress.arg() != RING && is_query() && path.is_plain()) {
        progress.write_reached(&mut appender, progress.arg(), path, last);
    }
    appender.close();
    calls::current().into_iter().for_each(seal_if_critical);
}

/// The last lookup is about to make or remove this entry.
pub fn on_entry(folder: Path, entry: Entry) {
    // The lookup of its folder has told all that there is to an entry without a file.
    let is_new =
        |last: &Progress| entry.inode().is_some() || last.flags & Progress::WANTS_PARENT == 0;
    if let Some(progress) = Progress::of_lookup(None).filter(is_new) {
        progress.record_entry(progress.arg(), folder, entry);
    }
}

pub fn on_rename(folder: Path, entry: Entry) {
    if let Some(progress) = Progress::of_lookup(None).filter(|last| last.arg() != RING)
        && let Some(call) = calls::current()
    {
        progress.record_entry(call.recipe.paths.trailing_zeros() as u8, folder, entry);
    }
}

/// A file was made, or opened for writing. `id` is the address of the name's text.
pub fn on_open(id: u64, name: Name<'_>, file: File, is_new: bool) {
    if file.inode().is_regular() {
        hashes::forget(file);
        enrichment::note_change_to(name.text);
        note_if_log(name, file);
    }
    let Some(progress) = Progress::of_lookup(Some(id)) else { return };
    let Some(mut appender) = progress.open() else { return };
    // An overlay may have copied the file up since it was reached.
    progress.write_reached(&mut appender, progress.arg(), file.path(), b"");
    if is_new {
        progress.write(&mut appender, &Body::Created);
    }
    appender.close();
}

/// Marks the file as a log if its name is a log's. A link or a mount may lead from a folder of logs
/// to any other.
fn note_if_log(name: Name<'_>, file: File) {
    let Some(mut appender) = Appender::open(Request::new(Kind::Syscall).fragment()) else { return };
    let is_named_as_log = name.rules(&mut appender) & APP_LOG != 0;
    appender.close();
    if is_named_as_log && Appender::rules_of(file.path()) & APP_LOG == 0 {
        logs::adopt(file);
    }
}
