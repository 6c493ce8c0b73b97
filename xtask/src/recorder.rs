//! The external recorder, run on the build machine's loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::command::{Run, tool};
pub use crate::invitation::Invitation;
use crate::{Machine, Part, files};

/// A recorder's state folder, and the build that works on it.
#[derive(Clone)]
pub struct Installation {
    pub part: Part,
    pub state: PathBuf,
    /// The folder that it uses in place of `/run`.
    pub runtime: PathBuf,
}

impl Installation {
    pub fn new(folder: &Path) -> Self {
        Self {
            part: Part::ExternalRecorder,
            state: folder.join("recorder"),
            runtime: folder.join("run"),
        }
    }

    /// `hitchhiker-recorder --state STATE`
    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(self.part.get()?);
        command.arg("--state").arg(&self.state);
        Ok(command)
    }

    /// Adds a machine's log with its settings and with these flags, and returns a token.
    pub fn add(&self, machine: &Machine, flags: &[&str]) -> Result<String> {
        machine.provision()?;
        // The settings may have changed since the last boot.
        _ = fs::remove_file(self.state.join("hosts").join(&machine.name).join("store"));
        let mut add = self.command()?;
        add.args(["add", &machine.name, "--disk"]).arg(machine.log()).args(flags);
        let settings =
            machine.settings.as_deref().map(files::read).transpose()?.unwrap_or_default();
        if !String::from_utf8_lossy(&settings).contains("when_full") {
            add.args(["--when-full", "block"]);
        }
        if let Some(settings) = &machine.settings {
            add.arg("--config").arg(settings);
        }
        Ok(add.read()?.trim().into())
    }

    /// Listens for hosts and for `hkctl` on these ports. With 0, the kernel chooses a free one.
    pub fn start(&self, [hosts, admin]: [u16; 2]) -> Result<Recorder> {
        fs::create_dir_all(&self.state)?;
        let log = self.state.join("recorder.log");
        let mut serve = tool("setpriv");
        serve.args(["--pdeathsig", "KILL"]).arg(self.part.get()?).arg("serve");
        serve.arg("--state").arg(&self.state).arg("--runtime").arg(&self.runtime);
        serve.args(["--listen", &format!("127.0.0.1:{hosts}")]);
        serve.args(["--admin-listen", &format!("127.0.0.1:{admin}")]);
        serve.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        // The recorder dies with the thread that starts it, so that thread lives as long as we do.
        let ((tell, started), (_parent, dropped)) = (mpsc::channel(), mpsc::channel::<()>());
        thread::spawn(move || (tell.send(serve.spawn()), dropped.recv()));
        let mut child = started.recv()?.context("cannot start the recorder")?;
        let mut lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
        let mut address = || lines.next()?.ok()?.split_once(' ')?.1.parse().ok();
        let (Some(hosts), Some(admin)) = (address(), address()) else {
            bail!("the recorder ended ({}): {}", child.wait()?, fs::read_to_string(log)?);
        };
        Ok(Recorder { hosts, admin, log, child: Mutex::new(child), _parent })
    }
}

/// A running external recorder. Dropping it stops it.
pub struct Recorder {
    pub hosts: SocketAddr,
    pub admin: SocketAddr,
    log: PathBuf,
    child: Mutex<Child>,
    _parent: mpsc::Sender<()>,
}

impl Recorder {
    /// Starts one that keeps this machine's `log.img`.
    pub(crate) fn for_machine(machine: &Machine) -> Result<(Self, Invitation)> {
        let installation = Installation::new(&machine.state);
        let token = installation.add(machine, &[])?;
        let recorder = installation.start([0, machine.admin_port.unwrap_or(0)])?;
        let port = recorder.hosts.port();
        Ok((recorder, Invitation { port, token }))
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// All that it has said since it started.
    pub fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until it has said this text so many times.
    pub fn wait_for_line(
        &self,
        text: &str,
        times: usize,
        gives_up: impl Fn() -> bool,
    ) -> Result<()> {
        while self.said().matches(text).count() < times {
            let goes_on = self.child().try_wait()?.is_none() && !gives_up();
            ensure!(goes_on, "the recorder never said {text:?}, but:\n{}", self.said());
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Has it store and sign all that it has, and waits for its end.
    pub fn stop(&self) {
        let mut child = self.child();
        if let Ok(None) = child.try_wait() {
            _ = tool("sh").args(["-c", &format!("kill {}", child.id())]).read();
            _ = child.wait();
        }
    }

    /// Ends it wherever it is.
    pub fn kill(&self) {
        let mut child = self.child();
        _ = child.kill().and_then(|()| child.wait());
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop();
    }
}
