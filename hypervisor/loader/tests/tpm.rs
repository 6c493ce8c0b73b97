//! The loader's commands against a real TPM in software.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use hk_abi::daemon::Tpm;
use hk_loader::tpm::{self, COUNTER_INDEX, Device, KEY_HANDLE};

const OWNER: u32 = 0x4000_0001;
const LOCKOUT: u32 = 0x4000_000A;
const ENDORSEMENT: u32 = 0x4000_000B;
const EVICT_CONTROL: u32 = 0x120;
const NV_UNDEFINE_SPACE: u32 = 0x122;
const CLEAR: u32 = 0x126;
const HIERARCHY_CHANGE_AUTH: u32 = 0x129;
const PCR_EVENT: u32 = 0x13C;

/// One boot of a TPM.
struct Swtpm {
    process: Child,
    socket: UnixStream,
    /// The command that is lost on its way.
    lost: Option<u32>,
}

impl Swtpm {
    /// `keys` is what the firmware measures into PCR 7.
    fn boot(state: &Path, keys: &[u8]) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        let line = "exec swtpm socket --tpm2 --tpmstate dir=. --flags not-need-init,startup-clear \
                    --fd 3 3<&0 </dev/null";
        let process = Command::new("sh")
            .args(["-c", line])
            .current_dir(state)
            .stdin(OwnedFd::from(theirs))
            .spawn();
        let mut tpm = Self { process: process.unwrap(), socket, lost: None };
        if !keys.is_empty() {
            tpm.must(PCR_EVENT, &[7], &[&[0, keys.len() as u8], keys].concat());
        }
        tpm
    }

    /// Runs a command under an empty password.
    fn must(&mut self, code: u32, handles: &[u32], parameters: &[u8]) {
        let words = [&[code], handles, &[9, 0x4000_0009]].concat();
        let mut body = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        body.extend([0; 5].iter().chain(parameters));
        let command = [&[0x80, 2][..], &(6 + body.len() as u32).to_be_bytes(), &body].concat();
        let mut response = [0; 1024];
        assert!(self.submit(&command, &mut response));
        assert_eq!(response[6..10], [0; 4], "command {code:#x}");
    }

    fn take(&mut self) -> Tpm {
        tpm::take(self, true).unwrap().for_daemon
    }
}

impl Device for Swtpm {
    fn submit(&mut self, command: &[u8], response: &mut [u8]) -> bool {
        if self.lost.is_some_and(|code| command[6..10] == code.to_be_bytes()) {
            return false;
        }
        self.socket.write_all(command).unwrap();
        self.socket.read(response).unwrap() >= 10
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn the_key_follows_the_tpm_and_the_secure_boot_keys() {
    let [ours, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = Swtpm::boot(ours.path(), b"owner").take();
    assert!(first.has_key());
    assert_eq!((first.previous, first.count), (0, 1));
    assert_ne!(Swtpm::boot(other.path(), b"owner").take().key, first.key);
    assert_ne!(Swtpm::boot(ours.path(), b"vendor").take().key, first.key);
    assert!(!Swtpm::boot(ours.path(), b"").take().has_key());
    let back = Swtpm::boot(ours.path(), b"owner").take();
    assert_eq!((back.key, back.previous, back.count), (first.key, 3, 4));
}

#[test]
fn the_same_commands_do_not_give_linux_the_key() {
    let state = tempfile::tempdir().unwrap();
    let mut tpm = Swtpm::boot(state.path(), b"owner");
    let [loader, linux] = [(); 2].map(|()| tpm::take(&mut tpm, true).unwrap());
    assert_ne!(loader.for_daemon.key, linux.for_daemon.key);
    assert_ne!(loader.random, linux.random);
    assert_eq!(loader.random.len(), 32);
    drop(tpm);

    // This is the control: a loader that cannot close the key does not go on.
    let mut tpm = Swtpm::boot(state.path(), b"owner");
    tpm.lost = Some(PCR_EVENT);
    assert!(tpm::take(&mut tpm, true).is_err());
    tpm.lost = None;
    assert_eq!(tpm.take().key, loader.for_daemon.key);
}

#[test]
fn what_linux_may_do_to_the_tpm_does_not_lose_the_key() {
    let state = tempfile::tempdir().unwrap();
    let key = Swtpm::boot(state.path(), b"owner").take().key;
    type Deed<'a> = (u32, &'a [u32], &'a [u8]);
    let deeds: [&[Deed]; 4] = [
        &[(CLEAR, &[LOCKOUT], &[])],
        &[(EVICT_CONTROL, &[OWNER, KEY_HANDLE], &KEY_HANDLE.to_be_bytes())],
        &[(NV_UNDEFINE_SPACE, &[OWNER, COUNTER_INDEX], &[])],
        &[
            (HIERARCHY_CHANGE_AUTH, &[OWNER], b"\0\x02pw"),
            (HIERARCHY_CHANGE_AUTH, &[ENDORSEMENT], b"\0\x02pw"),
        ],
    ];
    for (commands, resets_counter) in deeds.into_iter().zip([true, false, true, false]) {
        let mut tpm = Swtpm::boot(state.path(), b"owner");
        let count = tpm.take().count;
        commands
            .iter()
            .for_each(|(code, handles, parameters)| tpm.must(*code, handles, parameters));
        drop(tpm);
        let next = Swtpm::boot(state.path(), b"owner").take();
        assert_eq!((next.key, next.previous), (key, if resets_counter { 0 } else { count }));
        assert!(next.count > count);
    }
}

#[test]
fn a_trial_leaves_nothing_in_the_tpm() {
    let state = tempfile::tempdir().unwrap();
    let mut tpm = Swtpm::boot(state.path(), b"off");
    assert_eq!(tpm::take(&mut tpm, false).unwrap().for_daemon.count, 0);
    tpm.must(HIERARCHY_CHANGE_AUTH, &[ENDORSEMENT], b"\0\x02pw");
    drop(tpm);
    assert!(!Swtpm::boot(state.path(), b"off").take().has_key());
}
