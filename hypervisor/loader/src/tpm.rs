//! What the loader takes from a TPM 2.0: random bytes, a key, and the number of this boot.
//!
//! The key is an HMAC that the TPM computes only while PCR 7 shows the same Secure Boot keys as
//! before, and PCR 11 is as the firmware left it. The loader then extends PCR 11, so Linux can use
//! the TPM for all but that. Names and numbers are those of the TPM 2.0 Library, parts 2 and 3.

use alloc::vec::Vec;

use hk_abi::daemon::Tpm;

const CC_EVICT_CONTROL: u32 = 0x120;
const CC_NV_DEFINE_SPACE: u32 = 0x12A;
const CC_CREATE_PRIMARY: u32 = 0x131;
const CC_NV_INCREMENT: u32 = 0x134;
const CC_PCR_EVENT: u32 = 0x13C;
const CC_NV_READ: u32 = 0x14E;
const CC_HMAC: u32 = 0x155;
const CC_FLUSH_CONTEXT: u32 = 0x165;
const CC_READ_PUBLIC: u32 = 0x173;
const CC_START_AUTH_SESSION: u32 = 0x176;
const CC_GET_RANDOM: u32 = 0x17B;
const CC_PCR_READ: u32 = 0x17E;
const CC_POLICY_PCR: u32 = 0x17F;
const CC_POLICY_GET_DIGEST: u32 = 0x189;

const RH_OWNER: u32 = 0x4000_0001;
const RH_NULL: u32 = 0x4000_0007;
/// The endorsement hierarchy. Its seed outlasts a `TPM2_Clear`, so root cannot destroy the key.
const RH_ENDORSEMENT: u32 = 0x4000_000B;
/// Authorisation by a password, which is always empty here.
const RS_PW: u32 = 0x4000_0009;

const ALG_HMAC: [u8; 2] = [0, 0x05];
const ALG_KEYEDHASH: [u8; 2] = [0, 0x08];
const ALG_SHA256: [u8; 2] = [0, 0x0B];
const ALG_NULL: [u8; 2] = [0, 0x10];
/// A `TPM2B` with nothing in it.
const EMPTY: [u8; 2] = [0, 0];

const CLOSING_PCR: u32 = 11;
/// A `TPML_PCR_SELECTION` of PCRs 7 and 11 in the SHA-256 bank.
const PCRS: [u8; 10] = [0, 0, 0, 1, 0, 0x0B, 3, 1 << 7, 1 << (CLOSING_PCR - 8), 0];

/// A copy of the HMAC key stays here, for the day that Linux's administrator sets passwords.
pub const KEY_HANDLE: u32 = 0x8101_C84B;
pub const COUNTER_INDEX: u32 = 0x0180_484B;
const LABEL: &[u8] = b"hitchhiker";

/// The way to a TPM.
pub trait Device {
    /// Returns whether there was a response.
    fn submit(&mut self, command: &[u8], response: &mut [u8]) -> bool;
}

pub struct Taken {
    /// Random bytes, if the TPM gave any.
    pub random: Vec<u8>,
    pub for_daemon: Tpm,
}

#[derive(Debug, thiserror::Error)]
#[error("the TPM does not extend PCR 11, so Linux could get the log's keys: turn the TPM off")]
pub struct StillOpen;

/// Reads the TPM, and then extends PCR 11. With `provision`, the TPM gets the counter and the key's
/// copy, if it lacks them.
pub fn take(device: &mut dyn Device, provision: bool) -> Result<Taken, StillOpen> {
    let mut tpm = Commands(device);
    let before = tpm.read_pcrs();
    let random = tpm.run(CC_GET_RANDOM, &[], None, &[&32u16.to_be_bytes()]);
    let random = random.and_then(|reply| Some(sized(&reply)?.to_vec())).unwrap_or_default();
    // A policy on PCRs that the firmware does not use would let anyone through.
    let is_measured = before.is_some_and(|[secure_boot, _]| secure_boot != [0; 32]);
    let key = is_measured.then(|| tpm.key(provision)).flatten().unwrap_or_default();
    let (previous, count) = tpm.count(provision).unwrap_or_default();

    tpm.run(CC_PCR_EVENT, &[CLOSING_PCR], Some(RS_PW), &[&with_size(LABEL)]).ok_or(StillOpen)?;
    // This response is the longest, so it also covers the key in a buffer that Linux can read.
    if before.is_some() && tpm.read_pcrs().is_none_or(|after| Some(after) == before) {
        return Err(StillOpen);
    }
    Ok(Taken { random, for_daemon: Tpm { key, previous, count } })
}

struct Commands<'a>(&'a mut dyn Device);

impl Commands<'_> {
    /// Returns what follows the header of a successful response. `session` authorises the first handle.
    fn run(
        &mut self,
        code: u32,
        handles: &[u32],
        session: Option<u32>,
        parameters: &[&[u8]],
    ) -> Option<Vec<u8>> {
        const ST_NO_SESSIONS: u16 = 0x8001;
        const HEADER_BYTES: usize = 10;
        /// `TPM_RC_YIELDED`, `TPM_RC_TESTING` and `TPM_RC_RETRY`.
        const TRY_AGAIN: [u32; 3] = [0x908, 0x90A, 0x922];
        const TRIES: usize = 1000;

        let mut body = Vec::from_iter(handles.iter().flat_map(|handle| handle.to_be_bytes()));
        if let Some(session) = session {
            // Nine bytes: the session, no nonce, no attributes and no HMAC.
            body.extend([9, session].map(u32::to_be_bytes).concat().into_iter().chain([0; 5]));
        }
        body.extend(parameters.concat());
        let tag = ST_NO_SESSIONS + u16::from(session.is_some());
        let size = (HEADER_BYTES + body.len()) as u32;
        let command = [&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes(), &body];

        let (command, mut response) = (command.concat(), [0; 1024]);
        for _ in 0..TRIES {
            self.0.submit(&command, &mut response).then_some(())?;
            match word(&response[6..])? {
                0 => {
                    return Some(
                        response.get(HEADER_BYTES..word(&response[2..])? as usize)?.into(),
                    );
                }
                code if TRY_AGAIN.contains(&code) => {}
                _ => break,
            }
        }
        None
    }

    /// Reads PCRs 7 and 11, unless there is no active SHA-256 bank.
    fn read_pcrs(&mut self) -> Option<[[u8; 32]; 2]> {
        let reply = self.run(CC_PCR_READ, &[], None, &[&PCRS])?;
        // The update counter, the selection and the number of digests come first.
        let digests = reply.get(4..)?.strip_prefix(&PCRS)?.get(4..)?;
        let digest = |index: usize| sized(digests.get(index * 34..)?)?.try_into().ok();
        Some([digest(0)?, digest(1)?])
    }

    fn key(&mut self, provision: bool) -> Option<[u8; 32]> {
        const SE_POLICY: [u8; 1] = [1];
        let parameters = [&with_size(&[0; 16])[..], &EMPTY, &SE_POLICY, &ALG_NULL, &ALG_SHA256];
        let session = word(&self.run(CC_START_AUTH_SESSION, &[RH_NULL; 2], None, &parameters)?)?;
        let key = self.key_in_session(session, provision);
        self.flush(session);
        key
    }

    fn key_in_session(&mut self, session: u32, provision: bool) -> Option<[u8; 32]> {
        /// `fixedTPM`, `fixedParent`, `sensitiveDataOrigin`, `adminWithPolicy`, `noDA` and `sign`:
        /// the TPM made the key, never gives it out, and uses it only under the policy.
        const ATTRIBUTES: [u8; 4] = 0x0004_04B2u32.to_be_bytes();
        self.run(CC_POLICY_PCR, &[session], None, &[&EMPTY, &PCRS])?;
        let policy = self.run(CC_POLICY_GET_DIGEST, &[session], None, &[])?;
        let template =
            [&ALG_KEYEDHASH[..], &ALG_SHA256, &ATTRIBUTES, &policy, &ALG_HMAC, &ALG_SHA256]
                .concat();

        let stored = self.run(CC_READ_PUBLIC, &[KEY_HANDLE], None, &[]);
        if stored.as_deref().and_then(sized).is_some_and(|public| public.starts_with(&template)) {
            return self.hmac(KEY_HANDLE, session);
        }
        // A primary key follows from the TPM's seed and the template, so each policy has its own.
        let (sensitive, public) =
            (with_size(&[0; 4]), with_size(&[&template[..], &EMPTY].concat()));
        let parameters = [&sensitive[..], &public, &EMPTY, &0u32.to_be_bytes()];
        let key =
            word(&self.run(CC_CREATE_PRIMARY, &[RH_ENDORSEMENT], Some(RS_PW), &parameters)?)?;
        if provision {
            // The first removes the copy for an earlier policy. The key works without either.
            for object in [KEY_HANDLE, key] {
                let place = KEY_HANDLE.to_be_bytes();
                self.run(CC_EVICT_CONTROL, &[RH_OWNER, object], Some(RS_PW), &[&place]);
            }
        }
        let hmac = self.hmac(key, session);
        self.flush(key);
        hmac
    }

    fn hmac(&mut self, key: u32, session: u32) -> Option<[u8; 32]> {
        let reply = self.run(CC_HMAC, &[key], Some(session), &[&with_size(LABEL), &ALG_SHA256])?;
        sized(reply.get(4..)?)?.try_into().ok()
    }

    fn flush(&mut self, handle: u32) {
        self.run(CC_FLUSH_CONTEXT, &[handle], None, &[]);
    }

    /// The counter before this boot, which is zero if it is new, and after.
    fn count(&mut self, provision: bool) -> Option<(u64, u64)> {
        /// `TPMA_NV_AUTHWRITE`, `TPM_NT_COUNTER`, `TPMA_NV_AUTHREAD` and `TPMA_NV_NO_DA`.
        const ATTRIBUTES: [u8; 4] = 0x0204_0014u32.to_be_bytes();
        let previous = self.read_counter();
        if previous.is_none() && provision {
            let index = COUNTER_INDEX.to_be_bytes();
            let public = [&index[..], &ALG_SHA256, &ATTRIBUTES, &EMPTY, &[0, 8]].concat();
            self.run(CC_NV_DEFINE_SPACE, &[RH_OWNER], Some(RS_PW), &[&EMPTY, &with_size(&public)]);
        }
        // This fails on an index of any other type, which root could set to what it likes.
        self.run(CC_NV_INCREMENT, &[COUNTER_INDEX; 2], Some(RS_PW), &[])?;
        Some((previous.unwrap_or(0), self.read_counter()?))
    }

    fn read_counter(&mut self) -> Option<u64> {
        let reply = self.run(CC_NV_READ, &[COUNTER_INDEX; 2], Some(RS_PW), &[&[0, 8], &[0, 0]])?;
        sized(reply.get(4..)?)?.try_into().ok().map(u64::from_be_bytes)
    }
}

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// The contents of the `TPM2B` that `bytes` starts with.
fn sized(bytes: &[u8]) -> Option<&[u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*len).into())
}

fn with_size(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
