//! What an enrolled host keeps, in a folder for root alone.
//!
//! ```text
//! recorder     the recorder's address, as text
//! enrolment    the host's key, the recorder's, and the recorder's terms
//! spool/       see `Backlog`
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::net::{IpAddr, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hk_store::codec::take_tag;
use hk_store::keys::{PublicKey, Random, Secret, SecretKey};
use hk_store::{Codec, structure};
use hk_wire::link::{DEFAULT_PORT, FromHost, FromRecorder, HostTag, Terms, Token};
use hk_wire::tls::Client;

use crate::Connection;

const TAG: [u8; 4] = *b"HKE\x01";
const CONNECT_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(60);

structure! {
    #[derive(Clone)]
    pub struct Enrolment {
        pub recorder: PublicKey,
        pub host: HostTag,
        key: Secret,
        pub terms: Terms,
    }
}

pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let write = || {
        make_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(folder.join(name))?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", folder.join(name).display()))
}

fn random() -> Result<Random> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).context("the system gives no random numbers")?;
    Ok(Random::new(&Secret::new(seed), &[]))
}

fn client(key: &Secret, recorder: &PublicKey) -> Result<Client> {
    let key = SecretKey::from_secret(key)?;
    Ok(Client::new(&key.0, vec![recorder.to_p256()?], random()?.secret().expose()))
}

/// Connects to `ADDRESS[:PORT]`.
fn dial(typed: &str) -> Result<TcpStream> {
    let bare = typed.trim_start_matches('[').trim_end_matches(']');
    let stream = match bare.parse::<IpAddr>() {
        Ok(ip) => hk_wire::tcp::connect((ip, DEFAULT_PORT), CONNECT_TIME),
        Err(_) if typed.contains(':') => hk_wire::tcp::connect(typed, CONNECT_TIME),
        Err(_) => hk_wire::tcp::connect((typed, DEFAULT_PORT), CONNECT_TIME),
    };
    stream.with_context(|| format!("cannot reach the recorder at {typed}"))
}

impl Enrolment {
    /// Reads the enrolment, or returns `None` if the host is not enrolled.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("enrolment");
        let read = || {
            let mut input = &fs::read(&path)?[..];
            take_tag(&mut input, TAG)?;
            anyhow::Ok(Self::decode(input)?)
        };
        path.exists()
            .then(read)
            .transpose()
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        replace(folder, "enrolment", &[&TAG[..], &self.encode()].concat())
    }

    /// The host's end of TLS with its recorder.
    pub fn client(&self) -> Result<Client> {
        client(&self.key, &self.recorder)
    }

    /// Reads the folder anew, so that a new address or key counts at once.
    pub fn connect(folder: &Path) -> Result<(Self, Connection)> {
        let this = Self::load(folder)?.context("the host is not enrolled")?;
        let address = fs::read_to_string(folder.join("recorder"))
            .context("cannot read the recorder's address")?;
        let connection = Connection::new(dial(address.trim())?, &this.client()?)?;
        Ok((this, connection))
    }
}

/// Makes a key for the host, and spends the token on it.
pub fn enrol(folder: &Path, address: &str, token: &str) -> Result<Enrolment> {
    let token = Token::from_text(token).context(
        "that is not a whole token: copy all that `hitchhiker-recorder` printed, from hk1- on",
    )?;
    let (address, pending) = (address.trim(), folder.join("pending.key"));
    let stream = dial(address)?;
    stream.set_read_timeout(Some(ANSWER_TIME))?;
    // If the answer is lost, the token is spent, and only the same key can ask again.
    let key = match fs::read(&pending).ok().and_then(|bytes| Secret::decode(&bytes).ok()) {
        Some(key) => key,
        None => random()?.key().to_secret(),
    };
    replace(folder, "pending.key", key.expose())?;
    let mut connection = Connection::new(stream, &client(&key, &token.recorder)?)?;
    connection.send(&FromHost::Enrol(token.clone()))?;
    let Some(FromRecorder::Welcome(welcome)) = connection.receive()? else {
        bail!("the recorder gave no answer in {ANSWER_TIME:?}");
    };
    let enrolment =
        Enrolment { recorder: token.recorder, host: token.host, key, terms: welcome.terms };
    replace(folder, "recorder", format!("{address}\n").as_bytes())?;
    enrolment.save(folder)?;
    fs::remove_file(pending)?;
    Ok(enrolment)
}
