//! All that an honest Linux does with its hardware, in one boot.

use anyhow::{Context, Result};
use hk_system_tests::machine::board::tree::{self, DeviceTree, DeviceTreeNode};
use hk_system_tests::{Host, Output, Record, kexec};

/// A name and a script. Each step ends by using both devices on both CPUs.
type Step = (&'static str, &'static str);

const STEPS: [Step; 6] = [
    ("interrupts", ""),
    // As `lspci -xxxx` does. A virtio device has a window onto its registers there.
    ("config", "cat /sys/bus/pci/devices/*/config >/dev/null"),
    ("rebind", "rebind nvme; rebind igb"),
    ("reset", "echo 1 >\"$(device_of nvme)/reset\""),
    ("rescan", "remove_root_port nvme; remove_root_port igb; echo 1 >/sys/bus/pci/rescan"),
    // Linux waits only 100 ms for a CPU to stop, so the first try to start it can come too early.
    (
        "hotplug",
        "echo 0 >/sys/devices/system/cpu/cpu1/online
         use_both 0
         until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.1; done",
    ),
];

/// It needs [`add_idle_states`].
const IDLE: Step = (
    "idle",
    "grep -x psci_idle /sys/devices/system/cpu/cpuidle/current_driver
     for state in 1 2; do idle_in 0 $state; idle_in 1 $state; done",
);

/// A script that has the functions of `devices.sh`, and leaves a record with its name at the end.
pub fn script(name: &str, commands: &str) -> String {
    format!("set -e\n{}\n{commands}\n: >/dev/shm/done-{name}", include_str!("devices.sh"))
}

/// What the log disk says of a boot. It has been verified.
pub struct Log {
    marks: Vec<Record>,
    violations: Vec<Record>,
}

impl Log {
    pub fn read(host: &Host) -> Self {
        let marks = host.records(&["--syscall", "openat", "--text", "shm/done-"]);
        Self { marks, violations: host.records(&["--kind", "violation"]) }
    }

    #[track_caller]
    pub fn assert_has(&self, name: &str) {
        let path = format!("/dev/shm/done-{name}");
        assert!(self.marks.iter().any(|mark| mark["path"] == *path), "the log lacks {path}");
    }

    #[track_caller]
    pub fn assert_no_violation(&self) {
        assert!(self.violations.is_empty(), "{:#?}", self.violations);
    }
}

pub struct Life {
    steps: Vec<(&'static str, Output)>,
    /// The first kernel's `/proc/iomem`, and its PCI functions.
    pub hardware: String,
    pub console: String,
    pub log: Log,
}

impl Life {
    pub fn run(mut host: Host) -> Self {
        host.tree_edits.push(add_idle_states);
        Self::with_steps(host, &[&STEPS[..], &[IDLE]].concat())
    }

    pub fn without_idle_states(host: Host) -> Self {
        Self::with_steps(host, &STEPS)
    }

    fn with_steps(host: Host, steps: &[Step]) -> Self {
        let mut host = host.cpus(2);
        kexec::prepare(&mut host);

        let live = host.boot();
        let hardware = live.sh("cat /proc/iomem; ls /sys/bus/pci/devices");
        let step = |(name, commands)| {
            (name, live.spawn(script(name, &format!("{commands}\nuse_both 0 1"))).finish())
        };
        let mut steps = steps.iter().copied().map(step).collect::<Vec<_>>();
        kexec::run(&host, &live, "");
        steps.push(step(("kexec", "")));
        live.power_off();
        Self { steps, hardware, console: live.console(), log: Log::read(&host) }
    }

    #[track_caller]
    pub fn assert_step(&self, name: &str) {
        let (_, output) = self.steps.iter().find(|step| step.0 == name).unwrap();
        assert_eq!(output.status, Some(0), "{name}: {output:?}\n{}", self.console);
        self.log.assert_has(name);
    }

    #[track_caller]
    pub fn assert_all(&self) {
        self.steps.iter().for_each(|(name, _)| self.assert_step(name));
        self.log.assert_no_violation();
    }
}

/// One state that keeps the CPU's registers, and one that loses them.
fn add_idle_states(tree: &mut DeviceTree) -> Result<()> {
    const STATES: [(&str, u32, u32); 2] = [("standby", 0x9001, 0x1), ("off", 0x9002, 0x1_0002)];
    let mut states = DeviceTreeNode::new("idle-states")?;
    tree::set(&mut states, "entry-method", "psci");
    for (microseconds, (name, phandle, parameter)) in [10u32, 100].into_iter().zip(STATES) {
        let state = states.add_child_mut(DeviceTreeNode::new(format!("cpu-{name}"))?);
        tree::set(state, "compatible", "arm,idle-state");
        tree::set(state, "phandle", phandle);
        tree::set(state, "arm,psci-suspend-param", parameter);
        for time in ["entry-latency-us", "exit-latency-us", "min-residency-us"] {
            tree::set(state, time, microseconds);
        }
    }
    let cpus = tree.find_node_mut("/cpus").context("the tree has no CPUs")?;
    for cpu in cpus.children_mut().filter(|node| tree::cells(node, "reg").is_ok()) {
        tree::set(cpu, "cpu-idle-states", STATES.map(|(_, phandle, _)| phandle));
    }
    cpus.add_child(states);
    Ok(())
}
