//! Reads a log's segments, checked and decrypted.

use std::collections::VecDeque;

use anyhow::Result;
use hk_abi::seal::Seals;
use hk_store::keys::DataKey;
use hk_store::segment::{Content, Header};
use hk_store::{checkpoint, dump};

use crate::absence::Absence;
use crate::chain::{Judged, Step};
use crate::fault::{Fault, Flaw};
use crate::log::Log;
use crate::source::{Source, Window};
use crate::walk::Walk;

/// Which segments to read. The default is all.
pub struct Selection {
    /// The position of the entry to start at, such as a [`Header::generation_position`].
    pub from: u64,
    /// A generation is read, whole, if this holds for any of its segments. The bodies of the
    /// others are never fetched.
    pub wanted: Box<dyn Fn(&Header) -> bool + Send>,
    /// Hold the newest segments back until they are signed: see [`Reader::refresh`].
    pub follow: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self { from: 0, wanted: Box::new(|_| true), follow: false }
    }
}

/// A segment, decrypted and decompressed.
pub struct Segment {
    pub header: Header,
    /// A checked signature covers it, and it did not come from an emergency dump.
    pub verified: bool,
    /// A well-formed run of seals.
    pub run: Vec<u8>,
}

impl Segment {
    pub fn seals(&self) -> Seals<'_> {
        Seals::new(&self.run)
    }
}

/// A segment that is still encrypted, with its keys. Opening it is most of the work of reading, and
/// can be done on any thread.
pub struct Encrypted {
    header: Header,
    verified: bool,
    body: Vec<u8>,
    key: DataKey,
    dump_key: Option<hk_abi::dump::Key>,
}

impl Encrypted {
    /// Checks the body against its header, decrypts it and decompresses it.
    pub fn open(&self) -> Result<Segment, Fault> {
        let Content { mut run, .. } = self.content()?;
        self.dump_key.iter().for_each(|key| dump::apply_key(key, &mut run));
        Ok(Segment { header: self.header, verified: self.verified, run })
    }

    fn content(&self) -> Result<Content, Fault> {
        check_body(&self.header, &self.body)?;
        let opened = self.header.open(&mut self.body.clone(), &self.key);
        opened.map_err(|error| body_fault(&self.header, error))
    }
}

/// Reads the segments of a [`Selection`] in the order in which they were stored.
pub struct Reader {
    log: Log,
    walk: Walk,
    wanted: Box<dyn Fn(&Header) -> bool + Send>,
    /// The generation at which the walk is, and whether it is wanted so far.
    generation: Option<(u64, bool)>,
    /// The segments of that generation so far, while none of them is wanted.
    undecided: Vec<Judged>,
    chosen: VecDeque<Judged>,
    window: Window,
    locked: u64,
}

impl Log {
    /// Pairs a segment's body with its keys. Returns `None` if this reader lacks one of them.
    pub(crate) fn encrypted(
        &mut self,
        judged: &Judged,
        body: impl FnOnce(&mut dyn Source) -> Result<Vec<u8>>,
    ) -> Result<Option<Encrypted>> {
        let (header, verified) = (judged.header, judged.signed && !judged.header.recovered);
        let Some(key) = self.segment_key(header.index)? else { return Ok(None) };
        let body = body(&mut *self.source)?;
        let mut segment = Encrypted { header, verified, body, key, dump_key: None };
        if header.recovered
            && let Ok(Content { dump_epoch: Some(epoch), .. }) = segment.content()
        {
            let Some(key) = self.dump_key(epoch)? else { return Ok(None) };
            segment.dump_key = Some(key);
        }
        Ok(Some(segment))
    }

    /// Starts reading.
    pub fn read(self, selection: Selection) -> Reader {
        Reader {
            log: self,
            walk: Walk::quick(selection.from, selection.follow),
            wanted: selection.wanted,
            generation: None,
            undecided: Vec::new(),
            chosen: VecDeque::new(),
            window: Window::default(),
            locked: 0,
        }
    }
}

impl Reader {
    /// The next segment in the store's order. It steps over what is damaged: see [`Self::faults`].
    pub fn next_segment(&mut self) -> Result<Option<Segment>> {
        loop {
            match self.chosen.pop_front() {
                Some(judged) => match self.open(&judged)? {
                    Some(segment) => return Ok(Some(segment)),
                    None => continue,
                },
                None if self.choose()? => {}
                None => {
                    // A forwarder has thousands of idle readers, so the buffer is freed.
                    self.window = Window::default();
                    return self.log.remember(&self.walk).map(|()| None);
                }
            }
        }
    }

    /// Starts again with another selection. It does not look at the source again.
    pub fn restart(&mut self, selection: Selection) {
        (self.walk, self.wanted) =
            (Walk::quick(selection.from, selection.follow), selection.wanted);
        (self.generation, self.locked) = (None, 0);
        self.undecided.clear();
        self.chosen.clear();
    }

    /// After the last segment, looks for more. The caller sets the pace.
    pub fn refresh(&mut self) -> Result<()> {
        self.walk.resume();
        self.log.refresh()
    }

    /// What has failed verification so far, in order.
    pub fn faults(&self) -> Vec<Fault> {
        self.log.faults(&self.walk)
    }

    /// The deletions that it has crossed so far.
    pub fn absences(&self) -> &[Absence] {
        &self.walk.absences
    }

    /// How many wanted segments it has skipped because this reader lacks their keys.
    pub fn locked(&self) -> u64 {
        self.locked
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn into_log(self) -> Log {
        self.log
    }

    /// Queues the wanted segments among the steps that the walk has ready. Returns whether it had
    /// any.
    fn choose(&mut self) -> Result<bool> {
        while let Some(step) = self.walk.next(&mut self.log)? {
            if let Step::Segment(judged) = step {
                let position = judged.header.generation_position;
                if self.generation.take_if(|(current, _)| *current != position).is_some() {
                    self.undecided.clear();
                }
                let (_, wanted) = self.generation.get_or_insert((position, false));
                *wanted = *wanted || (self.wanted)(&judged.header);
                self.undecided.push(judged);
                if *wanted {
                    self.chosen.extend(self.undecided.drain(..));
                }
            }
            if self.walk.chain.steps.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn open(&mut self, judged: &Judged) -> Result<Option<Segment>> {
        let header = judged.header;
        let horizon = || {
            let mut end = header.end();
            for next in self.chosen.iter().map(|next| &next.header) {
                if next.position != end && next.position != end + checkpoint::BYTES as u64 {
                    break;
                }
                end = next.end();
            }
            end
        };
        let range = header.body_position()..header.end();
        let body = |source: &mut dyn Source| Ok(self.window.get(source, range, horizon)?.to_vec());
        let Some(segment) = self.log.encrypted(judged, body)? else {
            self.locked += 1;
            return Ok(None);
        };
        Ok(segment.open().map_err(|fault| self.walk.chain.fault(fault)).ok())
    }
}

pub(crate) fn check_body(header: &Header, body: &[u8]) -> Result<(), Fault> {
    let intact = header.matches(body);
    intact.then_some(()).ok_or_else(|| body_fault(header, "its body does not match its hash"))
}

pub(crate) fn body_fault(header: &Header, cause: impl std::fmt::Display) -> Fault {
    let Header { index, position, boot, .. } = header;
    Flaw::Damaged
        .at(format!("segment {index} of boot {boot}, at position {position}: {cause}"))
        .within(*position..header.end())
}
