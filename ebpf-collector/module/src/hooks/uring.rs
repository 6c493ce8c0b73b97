//! Work that is submitted through io_uring, and so makes no system call of its own.

use hk_abi::seal::Kind;
use hk_lane::Kernel;
use hk_record::collector::report::{self, Target};
use hk_record::collector::setup::Field;
use hk_record::{Body, Structure};

use super::lookups::{self, Name};
use crate::Appender;
use crate::device::offset;
use crate::linux::layout::{Request, Task, constant};
use crate::linux::{Linux, files, sys};

const SYSCALL: hk_lane::Request = hk_lane::Request::new(Kind::Syscall);

/// A request's id, from its address. Requests lie at least a cache line apart.
fn id_of(request: Request) -> u32 {
    (request.address() / 64) as u32 & 0x0fff_ffff
}

/// The kernel has copied the request, and has yet to act on it. `how` is an open's.
pub fn on_submit(
    request: Request,
    opcode: u8,
    target: Target,
    names: [Option<(report::Name, &[u8])>; 2],
    how: &[u8],
) {
    let Some(mut appender) = Appender::open(SYSCALL.counted()) else { return };
    let file = match target {
        Target::None => None,
        Target::Descriptor(descriptor) => Linux::slot_of_descriptor(&mut appender, descriptor),
        // The submitter holds the ring's lock, and so its registered files.
        Target::Registered(index) => {
            sys::hk_registered_file(request, index, offset(Field::RegisteredFile))
                .and_then(|file| files::slot_of(&mut appender, file))
        }
    };
    let request = id_of(request);
    appender.write(&Body::Submit { request, opcode, file });
    for (index, name) in [0, 1].into_iter().zip(names) {
        let Some((report::Name { folder, is_path, text: copy }, text)) = name else { continue };
        let base = is_path
            .then(|| Name { text, folder, is_confined: false }.base(&mut appender))
            .flatten();
        appender.write(&Body::SubmitName { request, index, base, name: text });
        let lookup = lookups::id_of(copy);
        appender.write(&Body::Lookup { request, index, lookup });
        if !how.is_empty() {
            appender.write(&Body::OfLookup { lookup });
            appender.write(&Body::Structure { kind: Structure::OpenHow, bytes: how });
        }
    }
    // A thread that polls the ring makes no call at whose exit it could be held.
    if Task::current().flags() & constant!(PF_IO_WORKER) != 0 {
        appender.hold_if_crowded();
    }
    appender.close();
}

pub fn on_complete(request: Request, result: i32, more: bool) {
    let Some(mut appender) = Appender::open(SYSCALL.anonymous()) else { return };
    if let Some(submitter) = sys::hk_submitter(request) {
        appender.mention(submitter.group_id());
    }
    appender.write(&Body::Complete { request: id_of(request), result, more });
    appender.close();
}
