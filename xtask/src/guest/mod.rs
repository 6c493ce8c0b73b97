//! A running guest. Every wait is for an event, and ends with an error when QEMU does.

mod process;
mod protocol;

use std::fs::{self, File};
use std::io::Write;
use std::mem::take;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

pub use self::process::End;
use self::process::{Options, Process, Script, State};
use self::protocol::Frame;
use crate::recorder::Recorder;
use crate::{Machine, files};

/// How much of the console an error shows.
const CONSOLE_LINES: usize = 40;

/// A machine that is powered on. Dropping it cuts the power.
pub struct Guest {
    process: Process,
    show_console: bool,
    _files: TempDir,
    /// The guest's own external recorder, which ends with it.
    recorder: Option<Recorder>,
}

/// A script that has been started.
pub struct Job<'a> {
    guest: &'a Guest,
    number: usize,
}

/// What a script printed, and how it ended.
#[derive(Clone, Debug)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// Its exit status, or `None` if the guest ended first.
    pub status: Option<u8>,
}

impl Guest {
    /// Runs `qemu`, whose console is [captured](crate::qemu::capture_console), and keeps the
    /// files of the boot until it has ended.
    pub fn start(machine: &Machine, qemu: Command, files: TempDir) -> Result<Self> {
        let Machine { show_console, time_limit, .. } = *machine;
        let console_log = File::create(machine.state.join("console.log"))?;
        let process = process::spawn(qemu, Options { console_log, show_console, time_limit })?;
        Ok(Self { process, show_console, _files: files, recorder: None })
    }

    pub(crate) fn with_recorder(mut self, recorder: Option<Recorder>) -> Self {
        self.recorder = recorder;
        self
    }

    fn wait<T>(&self, what: &str, check: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        self.process.shared.wait(check).map_err(|end| self.error(&format!("{end} before {what}")))
    }

    fn error(&self, cause: &str) -> anyhow::Error {
        if self.show_console {
            return anyhow!("{cause}");
        }
        let console = self.console();
        let lines: Vec<_> = console.lines().collect();
        let last = lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n");
        anyhow!("{cause}. The console ends with:\n{last}")
    }

    /// All that the console and QEMU itself have printed, less carriage returns.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&self.process.shared.lock().console).into_owned()
    }

    /// Returns the first whole line of the console that has this text in it.
    pub fn wait_for_console(&self, text: &str) -> Result<String> {
        let mut searched = 0;
        let what = format!("the console showed {text:?}");
        self.wait(&what, |state| find_line(&state.console, &mut searched, text))
    }

    /// Waits until Linux takes scripts, and its link to its own recorder is up if it has one.
    pub fn wait_until_ready(&self) -> Result<()> {
        self.wait_for_boots(1)?;
        let Some(recorder) = &self.recorder else { return Ok(()) };
        recorder
            .wait_for_line("link_up", 1, || self.has_ended())
            .map_err(|cause| self.error(&cause.to_string()))
    }

    /// Waits until so many kernels have been ready, one after the other.
    pub fn wait_for_boots(&self, count: u32) -> Result<()> {
        self.wait("Linux was ready", |state| (state.boots >= count).then_some(()))
    }

    /// Starts a bash script as root. Several can run at once.
    pub fn spawn(&self, script: impl AsRef<[u8]>) -> Job<'_> {
        let mut state = self.process.shared.lock();
        let number = state.scripts.len();
        state.scripts.push(Script::default());
        self.send(Frame { kind: protocol::RUN, job: number as u32, bytes: script.as_ref().into() });
        Job { guest: self, number }
    }

    /// Runs a bash script as root, stops it at its first failure, and returns what it printed.
    pub fn run(&self, script: &str) -> Result<String> {
        let Output { stdout, stderr, status } = self.spawn(format!("set -e\n{script}")).finish();
        let outcome = match status {
            Some(0) => return Ok(stdout),
            Some(status) => format!("the script failed with status {status}"),
            None => format!("{} during the script", self.wait_for_end()),
        };
        Err(self
            .error(&format!("{outcome}:\n{script}\nIt printed:\n{stdout}{stderr}\nThat is all")))
    }

    fn send(&self, frame: Frame) {
        // If QEMU is gone, the next wait says so.
        let _ = self.process.port.send(frame);
    }

    /// The loopback port that leads to the daemon, from the table of QEMU's own sockets.
    pub fn admin_port(&self) -> Result<u16> {
        const LISTENING: &str = "0A";
        self.wait_until_ready()?;
        if let Some(recorder) = &self.recorder {
            return Ok(recorder.admin.port());
        }
        let process = std::path::PathBuf::from(format!("/proc/{}", self.process.id));
        let descriptors = files::list(&process.join("fd"))?;
        let open: Vec<_> = descriptors.iter().filter_map(|fd| fs::read_link(fd).ok()).collect();
        let port = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let is_ours = open.contains(&format!("socket:[{}]", fields.get(9)?).into());
            let port = u16::from_str_radix(fields[1].split_once(':')?.1, 16).ok();
            port.filter(|_| is_ours && fields[3] == LISTENING)
        };
        // The table is read in pieces, and a piece can skip a row while other sockets close.
        let search = |_| fs::read_to_string(process.join("net/tcp")).ok()?.lines().find_map(port);
        (0..100).find_map(search).context("no port is forwarded to this guest")
    }

    /// Has Linux power off, and waits until it has.
    pub fn power_off(&self) -> Result<()> {
        self.send(Frame::signal(protocol::POWER_OFF));
        self.wait_until_stopped()
    }

    /// Has Linux reset the machine. If that [restarts](Machine::restarts), this waits until it is
    /// ready again; otherwise until QEMU has ended.
    pub fn reboot(&self) -> Result<()> {
        let boots = self.process.shared.lock().boots;
        self.send(Frame::signal(protocol::REBOOT));
        let is_back = self.process.shared.wait(|state| (state.boots > boots).then_some(()));
        is_back.or_else(|_| self.wait_until_stopped())
    }

    /// Waits until the guest powers off or resets by itself.
    pub fn wait_until_stopped(&self) -> Result<()> {
        let end = self.wait_for_end();
        let has_stopped = matches!(end, End::Exited(status) if status.success());
        ensure!(has_stopped, self.error(&format!("{end} before the guest stopped")));
        Ok(())
    }

    /// Waits until QEMU has ended, for whatever reason.
    pub fn wait_for_end(&self) -> End {
        let end = self.process.shared.wait(|state| state.end).unwrap_or_else(|end| end);
        self.recorder.iter().for_each(Recorder::stop);
        end
    }

    pub fn has_ended(&self) -> bool {
        self.process.shared.lock().end.is_some()
    }

    /// Kills QEMU, and returns when it is gone.
    pub fn cut_power(&self) {
        self.process.shared.update(|state| state.cut_power = true);
        self.wait_for_end();
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.cut_power();
    }
}

impl Job<'_> {
    /// Returns the first whole line of the script's standard output that has this text in it.
    pub fn wait_for(&self, text: &str) -> Result<String> {
        let mut searched = 0;
        let what = format!("the script printed {text:?}");
        self.guest.wait(&what, |state| {
            let script = &state.scripts[self.number];
            let errors = || String::from_utf8_lossy(&script.stderr).into_owned();
            let ended = |status| Err(anyhow!("status {status} before {what}:\n{}", errors()));
            find_line(&script.stdout, &mut searched, text).map(Ok).or(script.status.map(ended))
        })?
    }

    /// Waits until the script or the guest has ended.
    pub fn finish(self) -> Output {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = self.relay(&mut stdout, &mut stderr);
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Output { stdout: text(stdout), stderr: text(stderr), status }
    }

    /// Passes output on as it comes. Returns the script's status, unless the guest ended first.
    pub fn relay(self, stdout: &mut impl Write, stderr: &mut impl Write) -> Option<u8> {
        loop {
            let news = self.guest.process.shared.wait(|state| {
                let Script { stdout, stderr, status } = &mut state.scripts[self.number];
                let has_news = !stdout.is_empty() || !stderr.is_empty() || status.is_some();
                has_news.then(|| (take(stdout), take(stderr), *status))
            });
            let (output, errors, status) = news.ok()?;
            // A reader that has left, as `head` does, does not stop the script.
            let _ = stdout.write_all(&output).and_then(|()| stdout.flush());
            let _ = stderr.write_all(&errors);
            if status.is_some() {
                return status;
            }
        }
    }
}

/// Looks at the whole lines after `searched`, and moves it past those without the text.
fn find_line(bytes: &[u8], searched: &mut usize, text: &str) -> Option<String> {
    while let Some(len) = bytes[*searched..].iter().position(|&byte| byte == b'\n') {
        let line = String::from_utf8_lossy(&bytes[*searched..][..len]);
        if line.contains(text) {
            return Some(line.into_owned());
        }
        *searched += len + 1;
    }
    None
}
