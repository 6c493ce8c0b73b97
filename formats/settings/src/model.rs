//! The settings as types, with their defaults.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hk_abi::coded;
use hk_abi::controller::Controller;
use hk_abi::inventory::Range;
use hk_abi::locked::{DeadlineOwner, Locked, Policy, SealMode, WhenFull, flags};
use hk_record::syscalls::{Abi, Effect};

/// What keeps a host reachable over the network.
const NETWORK_SERVICES: &str = "/usr/lib/systemd/systemd-networkd /usr/sbin/NetworkManager \
    /usr/sbin/dhclient /usr/sbin/dhcpcd";

/// Other recorders' output, and files that are binary. `sudo-io` has all that was typed.
const NO_APP_LOGS: &str = "/var/log/audit /var/log/btmp /var/log/faillog /var/log/journal \
    /var/log/lastlog /var/log/laurel /var/log/sudo-io /var/log/wtmp";

/// Every setting of one host. Lists are sorted and hold no entry twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub protection: Protection,
    pub capture: Capture,
    pub store: Store,
    pub disk: Disk,
    pub admin: Admin,
    pub boot: Boot,
    pub server: Server,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub policy: Policy,
    pub deadline: Duration,
    pub seal: SealMode,
    pub deadline_owner: DeadlineOwner,
    /// The critical calls, by name. Some exist only on 32-bit Arm, where `setuid` and `setuid32`
    /// are two calls.
    pub critical_calls: Vec<String>,
    /// The size of a lane, in bytes.
    pub pool_per_cpu: u64,
}

/// What is recorded. Paths are absolute, and a folder stands for all that is below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    pub app_logs: Vec<String>,
    /// Taken out of `app_logs`.
    pub app_logs_except: Vec<String>,
    pub hashes: bool,
    /// The variables that the record of each exec has.
    pub environment: Vec<String>,
    /// Empty means every call.
    pub only_calls: Vec<String>,
    pub exclude_calls: Vec<String>,
    pub exclude_executables: Vec<String>,
    pub exclude_users: Vec<u32>,
    pub exclude_paths: Vec<String>,
    /// Programs whose start is recorded without its arguments.
    pub omit_argv: Vec<String>,
    /// Programs and log files whose lines are recorded without their text.
    pub omit_messages: Vec<String>,
}

impl Capture {
    pub fn records_call(&self, name: &str) -> bool {
        let is_in = |list: &[String]| list.iter().any(|call| call == name);
        (self.only_calls.is_empty() || is_in(&self.only_calls)) && !is_in(&self.exclude_calls)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    /// `None` if the file does not name one, as a real host's must. Then it is `block`.
    pub when_full: Option<WhenFull>,
    /// Executables that `block` never holds, besides the agent and PID 1.
    pub never_hold: Vec<String>,
    pub durability: Duration,
    pub epoch_time: Duration,
    /// The size at which an epoch ends, in bytes.
    pub epoch_size: u64,
    pub minimum_age: Duration,
}

coded! {
    pub enum Driver: u8 {
        Nvme = 0 => "nvme",
        Ahci = 1 => "ahci",
        Sdhci = 2 => "sdhci",
        SdhciPio = 3 => "sdhci-pio",
        Usdhc = 4 => "usdhc",
        Rockchip = 5 => "rockchip",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub driver: Driver,
    pub controller: Controller,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admin {
    /// Where the agent listens for the daemon.
    pub listen: SocketAddr,
    /// The forwarder that the agent calls: an address or a DNS name, and a port.
    pub dial: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boot {
    pub require_log: bool,
    pub allow_no_smmu: bool,
    pub allow_no_entropy: bool,
    pub bind_keys: bool,
    pub image_version: u64,
    /// The host whose log disk this image writes to; `None` for any.
    pub host_id: Option<[u8; 32]>,
    pub vendor_calls: Vec<u32>,
}

/// What a machine with ACPI describes only in AML.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub pci_windows: Vec<Range>,
    pub registers: Vec<Range>,
}

impl Server {
    /// Both lists, as the boot image holds them.
    pub fn inventory(&self) -> Vec<Range> {
        [self.pci_windows.as_slice(), &self.registers].concat()
    }
}

fn critical_calls() -> Vec<String> {
    let calls = [Abi::Arm64, Abi::Arm32].into_iter().flat_map(hk_record::syscalls::all);
    let critical = calls.filter(|(_, call)| call.effect == Effect::Critical);
    critical.map(|(_, call)| call.name.into()).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Default for Settings {
    fn default() -> Self {
        let locked = Locked::DEFAULT;
        let words = |text: &str| text.split(' ').map(String::from).collect();
        Self {
            protection: Protection {
                policy: Policy::Critical,
                deadline: Duration::from_nanos(locked.deadline_nanos.into()),
                seal: SealMode::Flip,
                deadline_owner: DeadlineOwner::Auto,
                critical_calls: critical_calls(),
                pool_per_cpu: locked.lane_bytes.into(),
            },
            capture: Capture {
                app_logs: words("/var/log"),
                app_logs_except: words(NO_APP_LOGS),
                hashes: true,
                environment: words("LD_AUDIT LD_LIBRARY_PATH LD_PRELOAD SSH_CONNECTION"),
                only_calls: Vec::new(),
                exclude_calls: Vec::new(),
                exclude_executables: Vec::new(),
                exclude_users: Vec::new(),
                exclude_paths: Vec::new(),
                omit_argv: Vec::new(),
                omit_messages: Vec::new(),
            },
            store: Store {
                when_full: None,
                never_hold: words(NETWORK_SERVICES),
                durability: Duration::from_nanos(locked.durability_nanos),
                epoch_time: Duration::from_secs(locked.epoch_seconds),
                epoch_size: locked.epoch_bytes,
                minimum_age: Duration::from_secs(locked.minimum_age_seconds),
            },
            disk: Disk { driver: Driver::Nvme, controller: locked.controller() },
            admin: Admin { listen: (Ipv4Addr::UNSPECIFIED, 4242).into(), dial: None },
            boot: Boot {
                require_log: locked.has(flags::REQUIRE_LOG),
                allow_no_smmu: locked.has(flags::ALLOW_NO_SMMU),
                allow_no_entropy: locked.has(flags::ALLOW_NO_ENTROPY),
                bind_keys: locked.has(flags::BIND_KEYS),
                image_version: locked.image_version,
                host_id: None,
                vendor_calls: Vec::new(),
            },
            server: Server::default(),
        }
    }
}

impl Settings {
    /// The policy in force for a full disk, named or not.
    pub fn when_full(&self) -> WhenFull {
        self.store.when_full.unwrap_or(WhenFull::Block)
    }

    /// The part that the monitor, the daemon and the module read. Parsing has checked each range.
    pub fn locked(&self) -> Locked {
        let Self { protection, store, boot, .. } = self;
        let flag = |set: bool, bit: u16| if set { bit } else { 0 };
        Locked {
            policy: protection.policy as u8,
            seal: protection.seal as u8,
            deadline_owner: protection.deadline_owner as u8,
            when_full: self.when_full() as u8,
            flags: flag(boot.require_log, flags::REQUIRE_LOG)
                | flag(boot.allow_no_smmu, flags::ALLOW_NO_SMMU)
                | flag(boot.allow_no_entropy, flags::ALLOW_NO_ENTROPY)
                | flag(boot.bind_keys, flags::BIND_KEYS),
            deadline_nanos: protection.deadline.as_nanos() as u32,
            lane_bytes: protection.pool_per_cpu as u32,
            durability_nanos: store.durability.as_nanos() as u64,
            epoch_seconds: store.epoch_time.as_secs(),
            epoch_bytes: store.epoch_size,
            minimum_age_seconds: store.minimum_age.as_secs(),
            image_version: boot.image_version,
            host_id: boot.host_id.unwrap_or_default(),
            vendor_calls: std::array::from_fn(|at| boot.vendor_calls.get(at).copied().unwrap_or(0)),
            ..Locked::DEFAULT.with_controller(self.disk.controller)
        }
    }
}
