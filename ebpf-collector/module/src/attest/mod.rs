//! Carries out an administrator's directives: a policy to watch programs by, or a trace.

pub mod trace;
pub mod watch;

use hk_module::directive::{self, Directive, Program, Purpose};
use hk_record::TraceTurn;

use self::trace::Limits;
use crate::linux::heap::{Bytes, read_from_user};
use crate::linux::{EINVAL, Result, tasks};

pub fn direct(from: u64) -> Result<()> {
    let header: Directive = read_from_user(from)?;
    let count = usize::from(header.program_count);
    if count > directive::MAX_PROGRAMS
        || header.seconds > directive::MAX_SECONDS
        || header.edges > directive::MAX_EDGES
    {
        return Err(EINVAL);
    }
    let whole = Bytes::from_user(from, size_of::<Directive>() + count * size_of::<Program>())?;
    match directive::purpose(whole.as_ref()).ok_or(EINVAL)? {
        Purpose::Watch => watch::install(&header, whole),
        Purpose::Trace => match tasks::processes(header.pid).next() {
            Some(task) if task.group_id() == header.pid => {
                trace::start(*task, TraceTurn::ByOrder, Limits::of(&header))
            }
            _ => trace::record_turn(TraceTurn::NoProcess, header.pid, 0),
        },
    }
    Ok(())
}
