//! The link from a host to its external recorder. `docs/formats/link.md` is the prose.
//!
//! Sequence numbers here are the host's own, which count the seals of one boot from 1.

use alloc::string::String;
use alloc::vec::Vec;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hk_abi::daemon::STAGING_BYTES;
use hk_abi::linux::Space;
use hk_store::keys::{PublicKey, Secret};
use hk_store::{Codec, Hash, sha256, structure};

use crate::frame::{self, Error, MAX_REPLY_BYTES};

pub const DEFAULT_PORT: u16 = 4243;

/// The most bytes of seals that a host may have sent and not yet seen become durable.
pub const WINDOW_BYTES: usize = STAGING_BYTES;
/// The most bytes of seals in one message. The longest seal fits.
pub const MAX_RUN_BYTES: usize = 512 * 1024;
const MAX_HOST_BYTES: usize = MAX_RUN_BYTES + 64;

const ENROL: u8 = 0x10;
const HELLO: u8 = 0x11;
const BATCH: u8 = 0x12;
const LEAVING: u8 = 0x13;
const END: u8 = 0x14;

const WELCOME: u8 = 0x90;
const PROGRESS: u8 = 0x91;
const DIRECT: u8 = 0x92;
const ENDED: u8 = 0x93;
const REFUSED: u8 = 0x94;

/// The start of a host's id, by which the recorder finds its store.
pub type HostTag = [u8; 8];
/// Linux's random name for one boot.
pub type BootId = [u8; 16];

structure! {
    /// All that a host needs in order to enrol once.
    #[derive(Clone)]
    pub struct Token {
        pub recorder: PublicKey,
        pub host: HostTag,
        pub secret: Secret,
    }
}

impl Token {
    const PREFIX: &str = "hk1-";

    /// The token as one word, which ends in a check against mistakes in copying.
    pub fn to_text(&self) -> String {
        let bytes = self.encode();
        let checked = [&bytes[..], &sha256(&[&bytes])[..4]].concat();
        [Self::PREFIX, &BASE64_URL_SAFE_NO_PAD.encode(checked)].concat()
    }

    /// Reads a token, which a terminal may have broken across lines.
    pub fn from_text(text: &str) -> Option<Self> {
        let word = String::from_iter(text.split_whitespace());
        let checked = BASE64_URL_SAFE_NO_PAD.decode(word.strip_prefix(Self::PREFIX)?).ok()?;
        let (bytes, check) = checked.split_last_chunk::<4>()?;
        Self::decode(bytes).ok().filter(|_| sha256(&[bytes]).starts_with(check))
    }
}

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Hello {
        pub host: HostTag,
        pub boot: BootId,
        /// The boot is over, and its seals come from the spool.
        pub is_past: bool,
        /// Nanoseconds since the boot began.
        pub now: u64,
        /// The newest seal that the host has ever sent. If the recorder has a later one, the host
        /// was rolled back.
        pub sent: u64,
        /// The SHA-256 of the settings that the host runs with.
        pub settings: Hash,
    }
}

structure! {
    /// What comes before the seals of a batch.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct BatchHeader {
        pub now: u64,
        /// A count that grows once a second while the collector works.
        pub heartbeats: u64,
        /// Whether the recorder is to answer with its [`Progress`].
        pub asks: bool,
    }
}

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct End {
        /// The boot's last seal, as far as the host knows.
        pub last: u64,
        /// The boot ended in a shutdown.
        pub is_clean: bool,
    }
}

structure! {
    /// How the recorder wants the host to behave.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Terms {
        pub name: String,
        /// The host's settings, as TOML.
        pub settings: String,
        /// The longest that a call waits for its acknowledgement.
        pub wait_nanos: u64,
        pub spool_bytes: u64,
    }
}

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Progress {
        /// The seals up to this one outlast the host, and a crash of the recorder's process.
        pub acknowledged: u64,
        /// The seals up to this one are on the disk, so the host can forget them.
        pub durable: u64,
        pub space: Space,
        /// As in [`hk_abi::linux::Room`].
        pub left: u64,
        pub capacity: u64,
    }
}

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Welcome {
        pub terms: Terms,
        /// The host goes on with the seal after this one. The highest number says that the store
        /// has left this past boot, and ends the connection.
        pub received: u64,
    }
}

#[derive(Clone)]
pub enum FromHost<'a> {
    /// Asks for the connection's key to become the host's. A [`Welcome`] ends the connection.
    Enrol(Token),
    Hello(Hello),
    /// The bytes are a run of seals, and may be empty.
    Batch(BatchHeader, &'a [u8]),
    /// The host is shutting down, and is about to lose its network.
    Leaving,
    /// The recorder makes all durable, and answers with [`FromRecorder::Ended`].
    End(End),
}

impl<'a> FromHost<'a> {
    pub fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Enrol(token) => frame::encode(ENROL, &token.encode()),
            Self::Hello(hello) => frame::encode(HELLO, &hello.encode()),
            Self::Batch(pulse, run) => frame::join(BATCH, &[&pulse.encode(), run]),
            Self::Leaving => frame::encode(LEAVING, &[]),
            Self::End(end) => frame::encode(END, &end.encode()),
        }
    }

    /// Reads a message off the front of `input`, once all of it is there.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Error> {
        let Some((code, mut body)) = frame::take(input, MAX_HOST_BYTES)? else { return Ok(None) };
        Ok(Some(match code {
            ENROL => Self::Enrol(Codec::decode(body)?),
            HELLO => Self::Hello(Codec::decode(body)?),
            BATCH => Self::Batch(Codec::take(&mut body)?, body),
            LEAVING => <[u8; 0]>::decode(body).map(|_| Self::Leaving)?,
            END => Self::End(Codec::decode(body)?),
            _ => return Err(Error::UnknownCode(code)),
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FromRecorder {
    Welcome(Welcome),
    Progress(Progress),
    /// An administrator's attestation order for the collector.
    Direct(Vec<u8>),
    /// All of the boot is durable, and the connection ends.
    Ended,
    /// The connection ends, for this reason.
    Refused(String),
}

impl FromRecorder {
    pub fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Welcome(welcome) => frame::encode(WELCOME, &welcome.encode()),
            Self::Progress(progress) => frame::encode(PROGRESS, &progress.encode()),
            Self::Direct(directive) => frame::encode(DIRECT, directive),
            Self::Ended => frame::encode(ENDED, &[]),
            Self::Refused(cause) => frame::encode(REFUSED, &cause.encode()),
        }
    }

    /// Reads a message off the front of `input`, once all of it is there.
    pub fn take(input: &mut &[u8]) -> Result<Option<Self>, Error> {
        let Some((code, body)) = frame::take(input, MAX_REPLY_BYTES)? else { return Ok(None) };
        Ok(Some(match code {
            WELCOME => Self::Welcome(Codec::decode(body)?),
            PROGRESS => Self::Progress(Codec::decode(body)?),
            DIRECT => Self::Direct(body.to_vec()),
            ENDED => <[u8; 0]>::decode(body).map(|_| Self::Ended)?,
            REFUSED => Self::Refused(Codec::decode(body)?),
            _ => return Err(Error::UnknownCode(code)),
        }))
    }
}
