//! The client of C2SP's `tlog-witness` protocol.

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use hk_evidence::witness::{Cosigned, Policy, Proof, Submitter, Witness};
use hk_evidence::{Admin, Custody, Fault, Flaw, Log, files};
use ureq::http::Uri;

use crate::forward::Chore;
use crate::{lock, net};

const DEFAULT_PERIOD: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a witness is skipped after a time-out. Otherwise it would delay each host of a fleet in
/// turn.
const BACK_OFF: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 128 * 1024;
/// The first try only learns the witness's tree size, and another submitter may then change that.
const TRIES: usize = 4;

/// The witnesses of a policy, and a client for each.
pub struct Witnesses {
    policy: Policy,
    /// One for each of the policy's witnesses, if it has a URL.
    clients: Vec<Option<Client>>,
}

struct Client {
    url: Uri,
    agent: ureq::Agent,
    /// When a request to it last timed out.
    timed_out: Mutex<Option<Instant>>,
}

/// What came of asking every witness once.
pub struct Round {
    /// The checkpoint with its cosignatures, if a quorum cosigned.
    pub cosigned: Option<Cosigned>,
    /// The names of the witnesses that cosigned.
    pub by: Vec<String>,
    /// Why the others did not. A [`Fault`] means that one has seen another history. Faults come
    /// last.
    pub errors: Vec<Error>,
}

impl Witnesses {
    /// Reads a policy, which must give URLs for a quorum.
    pub fn read(path: &Path) -> Result<Self> {
        let policy = Policy::read(path)?;
        let client = |prefix: &String| {
            let url = net::url(&format!("{}/add-checkpoint", prefix.trim_end_matches('/')))?;
            let agent = net::Tls::default().agent(&url, TIMEOUT)?;
            anyhow::Ok(Client { url, agent, timed_out: Mutex::default() })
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

    /// Submits the newest checkpoint to every witness at once. An archive keeps it if a quorum
    /// cosigns.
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
            Vec::from_iter(asked.map(|thread| Some(thread?.join().expect("a submission panicked"))))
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
            log.cache_cosigned_anchor(&anchor);
            if let Some(path) = log.cosigned_path() {
                files::replace(&path, cosigned.note.as_bytes(), files::PUBLIC)?;
            }
        }
        Ok(Round { cosigned, by, errors })
    }

    /// Cosigning as a task of the forwarder. It fails if any witness does, so that it is tried
    /// again.
    pub fn into_chore(self, admin: Admin, every: Option<Duration>) -> Chore {
        let run = move |custody: &Custody| {
            self.cosign(&mut custody.read()?, &admin)?.errors.pop().map_or(Ok(()), Err)
        };
        let every = every.unwrap_or(DEFAULT_PERIOD);
        Chore { name: "cosign", every, is_periodic: false, run: Box::new(run) }
    }
}

/// Has one witness cosign. Returns its signature line, and the time in that.
fn submit(
    witness: &Witness,
    client: &Client,
    cosigned: &Cosigned,
    log: &Mutex<&mut Log>,
) -> Result<(String, i64)> {
    let (size, mut proof) = (cosigned.checkpoint.mark.size, Proof::default());
    let rewritten = |old| Flaw::Rewritten.at(format!("it has seen other first {old} segments"));
    for _ in 0..TRIES {
        let old = proof.old;
        let (status, body) = client.post(&Cosigned { proof: Some(proof), ..cosigned.clone() })?;
        proof = match (status, body.trim().parse::<u64>().ok()) {
            (200, _) => {
                let found = witness.key.find(&body, cosigned)?;
                return found.context("it did not cosign with the key that the policy has");
            }
            (409, Some(seen)) if seen > size => bail!(
                Flaw::RolledBack
                    .at(format!("it has seen {seen} segments, and this source has {size}"))
            ),
            // In the protocol's earlier versions, this is the answer to another root of the same size.
            (409, seen) if old == size && seen.is_none_or(|seen| seen == size) => {
                bail!(rewritten(old))
            }
            (409, Some(seen)) => lock(log).prove(seen, &cosigned.checkpoint)?,
            (409, None) => bail!("it gave no tree size"),
            (422, _) if old > 0 => bail!(rewritten(old)),
            (403 | 404, _) => bail!(
                "it does not know this log: give its operator what `hkctl public-key --for-witness` prints"
            ),
            _ => bail!("it answered with HTTP status {status}"),
        };
    }
    bail!("its tree size keeps changing")
}

impl Client {
    /// Sends one `add-checkpoint` request, and returns the answer's status and body.
    fn post(&self, request: &Cosigned) -> Result<(u16, String)> {
        let is_backing_off = lock(&self.timed_out).is_some_and(|when| when.elapsed() < BACK_OFF);
        ensure!(!is_backing_off, "it has stopped answering");
        let note_time_out = |error: &ureq::Error| {
            if let ureq::Error::Timeout(_) = error {
                *lock(&self.timed_out) = Some(Instant::now());
            }
        };
        let sent = self.agent.post(&self.url).send(request.to_string()).inspect_err(note_time_out);
        let mut response =
            sent.with_context(|| format!("cannot reach {}", net::origin(&self.url)))?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).lossy_utf8(true);
        let body = body.read_to_string().inspect_err(note_time_out);
        Ok((response.status().as_u16(), body.context("cannot read its answer")?))
    }
}
