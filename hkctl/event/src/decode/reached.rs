//! Where an event's names led: the fields `resolved` and `mounted`.

use std::sync::Arc;

use crate::decode::paths;
use crate::{Bytes, Event, Field, File, Operation, Side, Value};

impl Side {
    pub(super) fn of_rank(rank: usize) -> Self {
        if rank == 0 { Self::First } else { Self::Second }
    }

    pub(super) fn file_mut(self, event: &mut Event) -> &mut Option<Arc<File>> {
        if self == Self::First { &mut event.file } else { &mut event.file2 }
    }

    fn pick(self, first: Field, second: Field) -> Field {
        if self == Self::First { first } else { second }
    }

    pub(super) fn as_given(self) -> Field {
        self.pick(Field::AsGiven, Field::AsGiven2)
    }

    fn resolved_field(self) -> Field {
        self.pick(Field::Resolved, Field::Resolved2)
    }
}

/// The entry `name` of a folder, or the folder itself if the name is empty.
pub(crate) fn entry(folder: Arc<File>, name: &[u8]) -> Arc<File> {
    if name.is_empty() {
        return folder;
    }
    let below = |path: &Bytes| Bytes::from(paths::join(path, name, None));
    let (path, origin) = (below(&folder.path), folder.origin.as_ref().map(below));
    File { path, origin, truncated: folder.truncated, ..File::default() }.into()
}

/// Sets the event's file to the one that the kernel found, but keeps the path that the caller
/// named.
pub(crate) fn resolve(event: &mut Event, side: Side, found: Arc<File>) {
    let named = side.file_mut(event).take().filter(|named| named.path != found.path);
    event.remove(side.resolved_field());
    *side.file_mut(event) = Some(match named.filter(|_| event.field(side.as_given()).is_none()) {
        Some(named) => {
            event.push(side.resolved_field(), Value::Text(found.path.clone()));
            File { path: named.path.clone(), ..File::clone(&found) }.into()
        }
        None => found,
    });
}

/// Whether the call changes nothing. An overlay changes a copy, and never the lower layer's file.
fn leaves_file_alone(event: &Event) -> bool {
    const WRITE_OR_TRUNCATE: u64 = 0o1003;
    let Some(call) = event.call.as_ref().and_then(|call| call.syscall()) else { return true };
    match Operation::named(event.op.unwrap_or(call.name)) {
        Some(Operation::Open) => {
            event.open_flags().is_some_and(|flags| flags & WRITE_OR_TRUNCATE == 0)
        }
        Some(Operation::Read | Operation::Copy | Operation::Map | Operation::Exec) => true,
        Some(_) => false,
        None => call.effect == hk_record::syscalls::Effect::Query,
    }
}

/// Sets `resolved` to the underlying file, where a bind mount or an overlay shows one.
#[inline]
pub(crate) fn show_origins(event: &mut Event) {
    for side in [Side::First, Side::Second] {
        if let Some(file) = side.file_mut(event).as_ref().filter(|file| file.origin.is_some()) {
            let file = file.clone();
            show_origin(event, side, &file);
        }
    }
}

fn show_origin(event: &mut Event, side: Side, file: &File) {
    let Some(origin) =
        file.origin.clone().filter(|_| !file.is_in_lower_layer || leaves_file_alone(event))
    else {
        return;
    };
    if let Some(mounted) = event.field(side.resolved_field()).cloned() {
        event.remove(side.resolved_field());
        event.set(side.pick(Field::Mounted, Field::Mounted2), mounted);
    }
    if origin != file.path {
        event.push(side.resolved_field(), Value::Text(origin));
    }
}
