//! A host under test, and its folder.

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use xtask::{Machine, files, target};

use crate::{Hkctl, Live, Ran, Record, must};

/// Far more than any guest needs on a slow, busy machine: it only ends a test that hangs.
const TIME_LIMIT: Duration = Duration::from_secs(40 * 60);

/// An empty folder below `target/system-tests/`, which stays for a look after a failure.
pub fn scratch(name: &str) -> PathBuf {
    static IN_USE: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let program = files::name(&must(env::current_exe()));
    let suite = program.split('-').next().unwrap_or_default();
    let parent = target().join("system-tests").join(suite);
    must(fs::create_dir_all(&parent));
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}-{n}")));
    let name = names.find(|name| {
        let lock = must(File::create(parent.join(format!(".{name}.lock"))));
        lock.try_lock().map(|()| IN_USE.lock().unwrap().push(lock)).is_ok()
    });
    must(files::empty_folder(parent.join(name.unwrap())))
}

/// A host under test. Its [`Machine`]'s fields can be changed before each boot, and all boots share
/// the log and the keys.
pub struct Host {
    machine: Machine,
}

impl Host {
    /// A host with one CPU, a direct boot, the default settings, and a log disk of 256 MiB.
    pub fn new(name: &str) -> Self {
        let machine = Machine {
            cpus: 1,
            log_size: "256M".into(),
            // Killing QEMU loses nothing that it wrote, so real flushes would only add delay.
            log_options: vec!["cache=unsafe".into()],
            time_limit: Some(TIME_LIMIT),
            ..Machine::new(scratch(name))
        };
        Self { machine }.settings("")
    }

    /// Changes the machine: `Host::new("big").with(|machine| machine.cpus = 4)`.
    pub fn with(mut self, change: impl FnOnce(&mut Machine)) -> Self {
        change(&mut self.machine);
        self
    }

    pub fn cpus(self, cpus: u32) -> Self {
        self.with(|machine| machine.cpus = cpus)
    }

    /// Adds Debian packages to the guest. Each different list costs a root disk, made once.
    pub fn packages(self, names: &str) -> Self {
        self.with(|machine| machine.packages.extend(names.split_whitespace().map(String::from)))
    }

    /// Forwards a free loopback port to the daemon: see [`Live::address`].
    pub fn reachable(self) -> Self {
        self.with(|machine| machine.admin_port = Some(0))
    }

    pub fn settings(mut self, toml: &str) -> Self {
        self.set_settings(toml);
        self
    }

    /// Replaces the settings, from the next boot on.
    pub fn set_settings(&mut self, toml: &str) {
        self.machine.settings = Some(self.write("settings.toml", toml));
    }

    /// Writes a file in the host's folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.state.join(name);
        must(fs::write(&path, contents));
        path
    }

    /// Powers on, and returns at once.
    #[track_caller]
    pub fn start(&self) -> Live {
        Live::new(must(self.machine.start()))
    }

    /// Powers on, and returns when recording has begun.
    #[track_caller]
    pub fn boot(&self) -> Live {
        let live = self.start();
        must(live.wait_until_ready());
        live
    }

    /// A whole boot: runs the script, which must succeed, and powers off. Returns its output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let live = self.boot();
        let output = live.sh(script);
        live.power_off();
        output
    }

    /// `hkctl WORDS… --disk LOG --admin ADMIN`
    pub fn hkctl(&self, words: &[&str]) -> Hkctl {
        Hkctl::new(words).arg("--disk").arg(self.log()).arg("--admin").arg(self.admin())
    }

    /// `hkctl WORDS… --host ADDRESS --admin ADMIN`, for a host that is [reachable](Self::reachable).
    pub fn hkctl_live(&self, live: &Live, words: &[&str]) -> Hkctl {
        Hkctl::new(words).arg("--host").arg(live.address()).arg("--admin").arg(self.admin())
    }

    /// Waits until the daemon answers. The agent starts to listen only after recording has begun.
    #[track_caller]
    pub fn wait_until_listening(&self, live: &Live) {
        loop {
            let Ran { stdout, stderr, .. } =
                self.hkctl_live(live, &["status", "--brief", "--format", "json"]).run();
            // Only a daemon that has answered gives the host's id.
            if stdout.contains("\"host_id\"") {
                return;
            }
            assert!(!live.has_ended(), "{stdout}{stderr}\n{}", live.console());
            thread::sleep(Duration::from_millis(250));
        }
    }

    /// What `hkctl log` prints with these flags. The log must verify.
    #[track_caller]
    pub fn records(&self, flags: &[&str]) -> Vec<Record> {
        let mut records = Vec::new();
        self.log_command(flags).for_each_line(|line| records.push(Record::parse(line)));
        records
    }

    /// How many records `hkctl log` prints with these flags.
    #[track_caller]
    pub fn count(&self, flags: &[&str]) -> u64 {
        let mut count = 0;
        self.log_command(flags).for_each_line(|_| count += 1);
        count
    }

    /// `hkctl log --format json FLAGS…` on this host's disk.
    pub fn log_command(&self, flags: &[&str]) -> Hkctl {
        self.hkctl(&["log", "--format", "json"]).args(flags)
    }

    /// Reads the disk of a running guest until a wanted record is on it. After this, a power cut
    /// cannot lose that record.
    #[track_caller]
    pub fn wait_for_record(
        &self,
        live: &Live,
        flags: &[&str],
        wanted: impl Fn(&Record) -> bool,
    ) -> Record {
        loop {
            let was_last_chance = live.has_ended();
            let ran = self.log_command(flags).run();
            if let Some(record) = ran.stdout.lines().map(Record::parse).find(&wanted) {
                return record;
            }
            assert!(
                !was_last_chance,
                "{} before the record was on the disk.\n{}\n{}",
                live.wait_for_end(),
                ran.stderr,
                live.console()
            );
            thread::sleep(Duration::from_millis(250));
        }
    }
}

impl Deref for Host {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}
