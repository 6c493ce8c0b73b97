//! The client of C2SP's `tlog-witness` protocol.

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use hk_evidence::witness::{Cosigned, Policy, Proof, Submitter, Witness};
use hk_evidence::{Admin, Custody, Fault, Flaw, Log, files};
use ureq::http::Uri;

use crate::forward::Chore;
use crate::{lock, net};

const DEFAULT_PERIOD: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(15);
/// A witness that hangs is left out for so long, or it would hold up each host of a fleet in turn.
const REST: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 128 * 1024;
/// The first try only learns how far a witness is, and another submitter may then get in between.
const TRIES: usize = 4;

pub struct Witnesses {
    policy: Policy,
    /// For each of the policy's witnesses that has a URL.
    clients: Vec<Option<Client>>,
}

struct Client {
    url: Uri,
    agent: ureq::Agent,
    /// When it last let a request time out.
    hung: Mutex<Option<Instant>>,
}

/// What came of asking every witness once.
pub struct Round {
    /// If a quorum cosigned.
    pub cosigned: Option<Cosigned>,
    /// The names of those that did.
    pub by: Vec<String>,
    /// Why the others did not. A [`Fault`] says that one knows another history; those come last.
    pub errors: Vec<Error>,
}

impl Witnesses {
    pub fn read(path: &Path) -> Result<Self> {
        let policy = Policy::read(path)?;
        let client = |prefix: &String| {
            let url = net::url(&format!("{}/add-checkpoint", prefix.trim_end_matches('/')))?;
            net::Tls::default().agent(&url, TIMEOUT).map(|agent| Client {
                url,
                agent,
                hung: Mutex::default(),
            })
        };
        let clients = policy.witnesses.iter().map(|witness| {
            let client = witness.url.as_ref().map(client).transpose();
            client.with_context(|| format!("{}: witness {}", path.display(), witness.name))
        });
        let clients = clients.collect::<Result<Vec<_>>>()?;
        let at_best = Vec::from_iter(clients.iter().map(|client| client.as_ref().map(|_| 0)));
        let is_possible = policy.quorum_time(&at_best).is_some();
        ensure!(is_possible, "{}: too few witnesses have a URL for a quorum", path.display());
        Ok(Self { policy, clients })
    }

    /// Submits the newest checkpoint to all at once. An archive keeps it if a quorum cosigns.
    pub fn cosign(&self, log: &mut Log, admin: &Admin) -> Result<Round> {
        let (mut cosigned, anchor) = log.newest_checkpoint()?;
        cosigned.note += &Submitter::new(admin, &cosigned.host)?.sign(&cosigned.checkpoint);
        let shared = Mutex::new(&mut *log);
        let answers = thread::scope(|scope| {
            let (cosigned, log) = (&cosigned, &shared);
            let asked = self.policy.witnesses.iter().zip(&self.clients).map(|(witness, client)| {
                let client = client.as_ref()?;
                Some(scope.spawn(move || submit(witness, client, cosigned, log)))
            });
            let asked = Vec::from_iter(asked).into_iter();
            Vec::from_iter(asked.map(|thread| thread?.join().ok()))
        });

        let (mut times, mut by, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (witness, answer) in self.policy.witnesses.iter().zip(answers) {
            let answer = answer.transpose().unwrap_or_else(|error| {
                errors.push(error.context(format!("witness {}", witness.name)));
                None
            });
            times.push(answer.as_ref().map(|&(_, time)| time));
            if let Some((line, _)) = answer {
                cosigned.note += &line;
                by.push(witness.name.clone());
            }
        }
        errors.sort_by_key(|error| error.is::<Fault>());
        let cosigned = self.policy.quorum_time(&times).map(|_| cosigned);
        if let Some(cosigned) = &cosigned {
            log.note_cosigned(&anchor);
            if let Some(path) = log.cosigned_path() {
                files::replace(&path, cosigned.note.as_bytes(), files::PUBLIC)?;
            }
        }
        Ok(Round { cosigned, by, errors })
    }

    /// The forwarder's task. It fails if any witness does, and so that one is asked again.
    pub fn into_chore(self, admin: Admin, every: Option<Duration>) -> Chore {
        let run = move |custody: &Custody| {
            self.cosign(&mut custody.read()?, &admin)?.errors.pop().map_or(Ok(()), Err)
        };
        let every = every.unwrap_or(DEFAULT_PERIOD);
        Chore { name: "cosign", every, is_periodic: false, run: Box::new(run) }
    }
}

/// Returns the witness's signature line, and its time.
fn submit(
    witness: &Witness,
    Client { url, agent, hung }: &Client,
    cosigned: &Cosigned,
    log: &Mutex<&mut Log>,
) -> Result<(String, i64)> {
    ensure!(lock(hung).is_none_or(|when| when.elapsed() > REST), "it has stopped answering");
    let (size, mut proof) = (cosigned.checkpoint.mark.size, Proof::default());
    for _ in 0..TRIES {
        let old = proof.old;
        let request = Cosigned { proof: Some(proof), ..cosigned.clone() };
        let reach = || format!("cannot reach {}", net::origin(url));
        let response = agent.post(url).send(request.to_string());
        if let Err(ureq::Error::Timeout(_)) = response {
            *lock(hung) = Some(Instant::now());
        }
        let mut response = response.with_context(reach)?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).lossy_utf8(true);
        let body = body.read_to_string().context("cannot read its answer")?;
        proof = match response.status().as_u16() {
            200 => {
                let found = witness.key.find(&body, cosigned)?;
                return found.context("it did not cosign with the key that the policy has");
            }
            409 => match body.trim().parse().map_err(|_| anyhow!("it gave no tree size"))? {
                seen if seen > size => bail!(
                    Flaw::RolledBack
                        .at(format!("it has seen {seen} segments, and this source has {size}"))
                ),
                seen => lock(log).prove(seen, &cosigned.checkpoint)?,
            },
            422 => bail!(Flaw::Rewritten.at(format!("it has seen other first {old} segments"))),
            403 | 404 => bail!(
                "it does not know this log: give its operator what `hkctl public-key --for-witness` prints"
            ),
            status => bail!("it answered with HTTP status {status}"),
        };
    }
    bail!("its tree size keeps changing")
}
