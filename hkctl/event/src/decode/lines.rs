//! Puts together the lines that reach a log in more than one write.

use hk_record::MAX_MESSAGE_BYTES;
use rustc_hash::FxHashMap;

use crate::{Event, Field, File, Value};

const MAX_HELD_BYTES: usize = 16 << 20;
/// The map's own overhead for each file.
const ENTRY_BYTES: usize = 128;
/// journald's stream socket. On the other log sockets, each datagram is a whole message.
const JOURNAL_STREAM: &[u8] = b"/run/systemd/journal/stdout";

#[derive(Default)]
pub(crate) struct Lines {
    /// What has been written to each file since its last newline, by device and inode.
    begun: FxHashMap<(u32, u64), Vec<u8>>,
    held_bytes: usize,
}

impl Lines {
    /// Tracks a write. If it ends a line that earlier writes began, it gets the whole as `line`.
    pub fn follow(&mut self, write: &mut Event) {
        let is_stream = |file: &&File| file.is_regular() || *file.path == *JOURNAL_STREAM;
        let Some(file) = write.file.as_deref().filter(is_stream) else { return };
        let (key, mut begun) = ((file.device, file.inode), self.take(file));
        let Some(text) = write.message.clone() else { return };
        let is_newline = |byte: &u8| *byte == b'\n';
        if let Some(last) = text.iter().rposition(is_newline) {
            if !begun.is_empty() {
                begun.extend(text.split_inclusive(is_newline).next().unwrap_or_default());
                write.push(Field::Line, Value::text(std::mem::take(&mut begun)));
            }
            begun.extend(&text[last + 1..]);
        } else {
            begun.extend(&*text);
        }
        if (1..=MAX_MESSAGE_BYTES).contains(&begun.len()) && !write.truncated {
            if self.held_bytes > MAX_HELD_BYTES {
                *self = Self::default();
            }
            self.held_bytes += begun.len() + ENTRY_BYTES;
            self.begun.insert(key, begun);
        }
    }

    /// Removes and returns the file's unfinished line.
    pub fn take(&mut self, file: &File) -> Vec<u8> {
        let begun = self.begun.remove(&(file.device, file.inode));
        begun.inspect(|begun| self.held_bytes -= begun.len() + ENTRY_BYTES).unwrap_or_default()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.begun.is_empty()
    }
}
