//! A segment: a run of seals of one generation, compressed and then encrypted.

use alloc::vec;
use alloc::vec::Vec;

use hk_abi::seal::{self, Kind, Origin, SealHeader, Seals};

use crate::codec::take_tag;
use crate::keys::{DataKey, TAG_BYTES};
use crate::tree::{MAX_COUNT, leaf_hash};
use crate::{Codec, Error, Hash, VERSION, dump, sha256, structure};

pub(crate) const TAG: [u8; 4] = [b'H', b'K', b'S', VERSION];
const CHECK_BYTES: usize = 4;

pub const HEADER_BYTES: usize = 160;
pub const MAX_PLAIN_BYTES: usize = dump::LABEL_BYTES + seal::stored_bytes(seal::MAX_BYTES);
pub const MAX_BODY_BYTES: usize = max_stored_bytes(MAX_PLAIN_BYTES) - HEADER_BYTES;

/// The most room that a segment of `plain` bytes takes.
pub const fn max_stored_bytes(plain: usize) -> usize {
    HEADER_BYTES + lz4_flex::block::get_maximum_output_size(plain) + TAG_BYTES
}

structure! {
    /// What a segment holds, as far as can be told without a key.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Summary {
        /// Bounds on its records' wall-clock times, in Unix nanoseconds, untimed seals aside.
        pub earliest: i64,
        pub latest: i64,
        /// The union of its seals' `pids`.
        pub pids: u64,
        /// The union of its seals' `kinds`, with [`Summary::DAEMON`] for the daemon's `system` notes.
        pub kinds: u16,
        /// Some of it was sealed before Linux first told the time.
        pub untimed: bool,
    }
}

impl Summary {
    pub const EMPTY: Self =
        Self { earliest: i64::MAX, latest: i64::MIN, pids: 0, kinds: 0, untimed: false };

    /// The daemon notes every administrator's visit. With a bit of their own, such notes do not make
    /// each reader look there for the monitor's. Format 1 has `system` for both.
    pub const DAEMON: u16 = 1 << 15;

    /// Whether one of its seals claims a record of this kind.
    pub fn may_hold(&self, kind: Kind) -> bool {
        self.kinds & (kind.bit() | if kind == Kind::System { Self::DAEMON } else { 0 }) != 0
    }

    /// Adds a seal. The clock may have been stepped inside it, from the offset that the seal
    /// before it had.
    pub fn add(&mut self, seal: &SealHeader, earlier_offset: i64) {
        self.pids |= seal.pids;
        let is_daemons = (seal.origin, seal.kinds) == (Origin::Daemon as u8, Kind::System.bit());
        self.kinds |= if is_daemons { Self::DAEMON } else { seal.kinds };
        self.untimed |= seal.wall_offset == 0;
        for offset in [earlier_offset, seal.wall_offset].into_iter().filter(|&offset| offset != 0) {
            self.earliest = self.earliest.min(offset.saturating_add_unsigned(seal.opened));
            self.latest = self.latest.max(offset.saturating_add_unsigned(seal.sealed));
        }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
            pids: self.pids | other.pids,
            kinds: self.kinds | other.kinds,
            untimed: self.untimed || other.untimed,
        }
    }

    /// Whether a record inside may have a time from `since` to `until`.
    pub fn overlaps(&self, since: i64, until: i64) -> bool {
        let never_timed = self.earliest > self.latest;
        never_timed || (self.latest >= since && (self.untimed || self.earliest <= until))
    }
}

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Header {
        pub body_len: u32,
        /// Where this header is in the stream of entries.
        pub position: u64,
        /// Its leaf in the tree, from 0.
        pub index: u64,
        pub epoch: u64,
        pub boot: u64,
        pub generation: u32,
        /// The position of its generation's first segment, from which it can be decoded.
        pub generation_position: u64,
        /// How long this disk had been in service, in nanoseconds of the monitor's clock.
        pub runtime: u64,
        pub plain_len: u32,
        pub summary: Summary,
        /// It came from an emergency dump, where anyone with the disk could have changed it.
        pub recovered: bool,
        /// The leaf hash of the segment before.
        pub previous: Hash,
        pub body_hash: Hash,
    }
}

/// What a segment's body holds.
pub struct Content {
    /// A well-formed run of seals.
    pub run: Vec<u8>,
    /// The seals' bytes are still under the dump key of this epoch: see [`dump::apply_key`].
    pub dump_epoch: Option<u64>,
}

impl Header {
    /// Reads a header off the front of `input`.
    pub fn parse(input: &[u8]) -> Result<Self, Error> {
        let bytes = input.get(..HEADER_BYTES).ok_or(Error::Short)?;
        let (covered, check) = bytes.split_at(HEADER_BYTES - CHECK_BYTES);
        // The check is no defence. It tells which of two neighbours that disagree is damaged.
        if !sha256(&[covered]).starts_with(check) {
            return Err(Error::Damaged);
        }
        let mut fields = covered;
        take_tag(&mut fields, TAG)?;
        let header = Self::decode(fields)?;
        let sound = (TAG_BYTES..=MAX_BODY_BYTES).contains(&(header.body_len as usize))
            && header.plain_len as usize <= MAX_PLAIN_BYTES
            && header.position.max(header.index) < MAX_COUNT;
        if sound { Ok(header) } else { Err(Error::Malformed("a segment past the size limit")) }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        TAG.put(&mut bytes);
        self.put(&mut bytes);
        let check = sha256(&[&bytes]);
        bytes.extend_from_slice(&check[..CHECK_BYTES]);
        bytes
    }

    pub fn leaf(&self) -> Hash {
        leaf_hash(&self.to_bytes())
    }

    pub fn body_position(&self) -> u64 {
        self.position + HEADER_BYTES as u64
    }

    /// The position of the next entry.
    pub fn end(&self) -> u64 {
        self.body_position() + u64::from(self.body_len)
    }

    pub fn starts_generation(&self) -> bool {
        self.position == self.generation_position
    }

    /// Encrypts the `len` compressed bytes that start `scratch`, which has [`MAX_BODY_BYTES`].
    /// Returns the body, and fills in its length and its hash.
    pub fn encrypt<'a>(&mut self, len: usize, key: DataKey, scratch: &'a mut [u8]) -> &'a [u8] {
        let body = &mut scratch[..len + TAG_BYTES];
        let (text, tag) = body.split_at_mut(len);
        tag.copy_from_slice(&key.encrypt(text));
        self.body_len = body.len() as u32;
        self.body_hash = sha256(&[body]);
        body
    }

    pub fn matches(&self, body: &[u8]) -> bool {
        sha256(&[body]) == self.body_hash
    }

    /// Decrypts `body` in place, and returns what it holds.
    pub fn open(&self, body: &mut [u8], key: &DataKey) -> Result<Content, Error> {
        let (text, tag) = body.split_last_chunk_mut().ok_or(Error::Short)?;
        key.decrypt(text, tag)?;
        let mut run = vec![0; self.plain_len as usize];
        if lz4_flex::block::decompress_into(text, &mut run).ok() != Some(run.len()) {
            return Err(Error::Malformed("a compressed body"));
        }
        let dump_epoch = if self.recovered { dump::take_label(&mut run) } else { None };
        let mut seals = Seals::new(&run);
        seals.by_ref().for_each(drop);
        if seals.rest().is_empty() {
            Ok(Content { run, dump_epoch })
        } else {
            Err(Error::Malformed("a run of seals"))
        }
    }
}
