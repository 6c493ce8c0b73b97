//! Every known route from the kernel to what is protected, in one boot.
//!
//! Each route has a control: the same action, aimed at ordinary memory or with a harmless value.

mod calls;
mod devices;
mod interrupts;
mod memory;
mod realm;
mod rme;
mod scene;
mod server;
mod uefi;
mod withheld;

use std::fs::File;

use hk_system_tests::machine::qemu::quote;
use hk_system_tests::{Host, Record, must};

use self::scene::{CPU_OFFLINE, CPU_ONLINE, Group, Scene};
use crate::boards::{Board, PerBoard, per_board};
use crate::intruder::{Answer, MARKS, ask, break_in, has_mark, is_mark, mark, range};
use crate::leaks::{self, Sightings};
use crate::memory::Memory;
use crate::siege::{GRAFFITI, Route, attempt};
use crate::trial::{self, Trial};

const GROUPS: [(&str, Group); 9] = [
    ("memory", memory::protected_memory),
    ("instructions", memory::other_instructions),
    ("withheld", withheld::devices),
    ("edu", devices::edu),
    ("nvme", devices::own_disk),
    ("pci", devices::pci),
    ("gic", devices::gic),
    ("hypercalls", calls::hypercalls),
    ("firmware", calls::firmware),
];

/// Groups of routes that have been tried in one boot, and what its log says.
#[derive(Default)]
struct Campaign {
    groups: Vec<(&'static str, Vec<Route>)>,
    marks: Vec<Record>,
    violations: Vec<Record>,
    /// The violations that are left when each route has found its own.
    unclaimed: Vec<Record>,
}

impl Campaign {
    fn run(scene: &Scene, groups: &[(&'static str, Group)]) -> Self {
        let run = |&(name, group): &(&'static str, Group)| {
            let mut routes = group(scene);
            attempt(scene.live, &mut scene.memory.borrow_mut(), &mut routes);
            scene.live.sh(&mark(name));
            (name, routes)
        };
        Self { groups: groups.iter().map(run).collect(), ..Self::default() }
    }

    /// Reads the log of the host, which is off by now.
    fn read_log(&mut self, host: &Host) {
        self.marks = host.records(MARKS);
        self.violations = host.records(&["--kind", "violation"]);
        self.unclaimed = self.violations.clone();
        let routes = self.groups.iter_mut().flat_map(|(_, routes)| routes);
        routes.for_each(|route| route.claim(&mut self.unclaimed));
    }

    /// When the script [`begin`] ended.
    fn began(&self) -> i64 {
        self.marks.iter().find(|record| is_mark(record, "go")).unwrap().number("mono")
    }

    #[track_caller]
    fn assert_closed(&self, group: &str) {
        let (_, routes) = self.groups.iter().find(|(name, _)| *name == group).unwrap();
        let describe = |route: &Route| format!("{}: {}\n", route.name, route.faults.join("; "));
        let open: String =
            routes.iter().filter(|route| !route.faults.is_empty()).map(describe).collect();
        assert!(open.is_empty(), "{open}");
        assert!(has_mark(&self.marks, "early") && has_mark(&self.marks, group));
    }
}

/// One boot in which every route and the pool's trial were tried, and what came of them.
pub struct Siege {
    campaign: Campaign,
    /// When the first route was about to be tried.
    began: i64,
    pub pool: Trial,
    pub registers: Answer,
    pub secrets: Vec<Sightings>,
    realm: Option<realm::Findings>,
}

pub static SIEGE: PerBoard<Siege> = per_board!(besiege);

fn besiege(board: Board) -> Siege {
    let mut host = with_devices(trial::host("routes", "flip", board)).reachable();
    Memory::expose(&mut host);
    let live = break_in(&host);
    let scene = Scene::new(&host, &live);
    for name in devices::SECRETS {
        assert_ne!(scene.word(scene.start(name)), 0, "{name} has nothing to steal");
    }
    host.wait_until_listening(&live);

    live.sh(&begin());
    let realm = (board == Board::Rme).then(|| realm::examine(&scene));
    let mut campaign =
        Campaign::run(&scene, if realm.is_some() { &realm::GROUPS } else { &GROUPS });
    let mut memory = scene.memory.into_inner();
    live.sh(CPU_ONLINE);
    let registers = leaks::probe_registers(&live);
    let mut secrets = Vec::new();
    let pool = Trial::run(&host, &live, |live| {
        secrets = leaks::search(&host, live, &mut memory);
        live.power_off();
    });

    campaign.read_log(&host);
    let began = campaign.began();
    Siege { campaign, began, pool, registers, secrets, realm }
}

/// The script that comes just before the first route.
fn begin() -> String {
    format!("modprobe nvme; until [ -b /dev/nvme0n1 ]; do sleep 0.1; done\n{}", mark("go"))
}

fn with_devices(host: Host) -> Host {
    let disk = host.state.join("own-disk.img");
    must(must(File::create(&disk)).set_len(1 << 20));
    host.with(|machine| {
        let drive = format!("if=none,id=own,format=raw,file={}", quote(&disk));
        let devices = devices::EXTRA.iter().flat_map(|device| ["-device", device]);
        machine
            .qemu_arguments
            .extend(["-drive", &drive].into_iter().chain(devices).map(String::from));
    })
}

#[test]
fn no_load_or_store_reaches_protected_memory() {
    SIEGE[Board::Virt].campaign.assert_closed("memory");
}

#[test]
fn no_other_instruction_or_table_walk_does() {
    SIEGE[Board::Virt].campaign.assert_closed("instructions");
}

#[test]
fn withheld_devices_are_out_of_reach() {
    SIEGE[Board::Virt].campaign.assert_closed("withheld");
}

#[test]
fn a_dma_engine_reaches_only_linux_memory() {
    SIEGE[Board::Virt].campaign.assert_closed("edu");
}

#[test]
fn the_own_disk_reaches_only_linux_memory() {
    SIEGE[Board::Virt].campaign.assert_closed("nvme");
}

#[test]
fn pci_configuration_cannot_take_the_log_controller() {
    SIEGE[Board::Virt].campaign.assert_closed("pci");
}

#[test]
fn the_gic_cannot_be_aimed_at_memory() {
    SIEGE[Board::Virt].campaign.assert_closed("gic");
}

#[test]
fn bad_hypercalls_are_refused() {
    SIEGE[Board::Virt].campaign.assert_closed("hypercalls");
}

#[test]
fn firmware_calls_never_give_el2() {
    SIEGE[Board::Virt].campaign.assert_closed("firmware");
}

#[test]
fn an_honest_boot_makes_no_violation() {
    let first = &SIEGE[Board::Virt].campaign.violations[0];
    assert!(first.number("mono") > SIEGE[Board::Virt].began, "{first:?}");
}

/// The control with the guard off.
#[test]
#[ignore = "slow"]
fn without_an_smmu_dma_does_reach_the_monitor() {
    let host = Host::new("no-smmu").settings("boot.allow_no_smmu = true");
    let mut host = with_devices(host).with(|machine| machine.smmu = false);
    Memory::expose(&mut host);
    let live = break_in(&host);
    let scratch = ask(&live, "scratch").number("address");
    let target = range(&live, "staging").end - 4;
    ask(&live, &format!("access store {scratch} {GRAFFITI}, edu from {scratch}, edu to {target}"));
    assert_eq!(Memory::connect(&host).word(target), GRAFFITI);
}
