//! Carries out an administrator's directives: a policy to watch programs by, or a trace.

mod edges;
mod probes;
pub mod trace;
pub mod watch;

use hk_abi::directive::{self, Directive, Purpose};
use hk_record::TraceTurn;

use self::trace::Terms;
use crate::linux::heap::{Bytes, read_from_user};
use crate::linux::{EINVAL, Result, tasks};

pub fn direct(from: u64) -> Result<()> {
    let header: Directive = read_from_user(from)?;
    if usize::from(header.program_count) > directive::MAX_PROGRAMS
        || header.seconds > directive::MAX_SECONDS
        || header.edges > directive::MAX_EDGES
    {
        return Err(EINVAL);
    }
    let whole = Bytes::from_user(from, header.whole_bytes())?;
    let (_, scope) = directive::terms(whole.as_ref()).ok_or(EINVAL)?;
    match directive::purpose(whole.as_ref()).ok_or(EINVAL)? {
        Purpose::Watch => watch::install(&header, whole),
        Purpose::Trace => match tasks::processes(header.pid).next() {
            Some(task) if task.group_id() == header.pid => {
                trace::start(*task, TraceTurn::ByOrder, &Terms::of(&header, scope))
            }
            _ => trace::record_turn(TraceTurn::NoProcess, header.pid, 0),
        },
    }
    Ok(())
}
