//! No template, however malformed, escapes its bounds or runs for ever, whatever the controller
//! answers.

use std::cell::Cell;

use hk_abi::daemon::Operation;
use hk_replay::template::{
    Action, Guard, Header, MAGIC, Operand, Program, Space, Step, Template, Variable,
};
use hk_replay::{ATTEMPTS, Controller, DATA_OFFSET, DMA_BYTES, Disk, Error, MAX_REPEATS};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use zerocopy::IntoBytes;

const REGISTER_BYTES: u32 = 0x2000;
const DMA: u64 = 0x4000_0000;

/// Gives arbitrary answers, and panics at any access that the replayer promises not to make.
struct Fence {
    answers: Vec<u64>,
    /// Only a template with a data port may reach the data.
    memory_bytes: u32,
    accesses: usize,
    clock: u64,
    /// How many more accesses and looks at the clock count as an end.
    fuel: usize,
}

impl Fence {
    fn access(&mut self, offset: u32, width: u8, limit: u32) -> u64 {
        assert!(matches!(width, 1 | 2 | 4 | 8), "{width} bytes wide");
        assert!(offset.is_multiple_of(width.into()), "{offset:#x} is not aligned");
        assert!(offset < limit && offset + u32::from(width) <= limit, "{offset:#x} is outside");
        self.burn();
        self.accesses += 1;
        self.answers[self.accesses % self.answers.len()]
    }

    fn burn(&mut self) {
        self.fuel = self.fuel.checked_sub(1).expect("an end");
    }
}

impl Controller for Fence {
    fn read(&mut self, offset: u32, width: u8) -> u64 {
        self.access(offset, width, REGISTER_BYTES)
    }

    fn write(&mut self, offset: u32, width: u8, _: u64) {
        self.access(offset, width, REGISTER_BYTES);
    }

    fn load(&mut self, offset: u32, width: u8) -> u64 {
        self.access(offset, width, self.memory_bytes)
    }

    fn store(&mut self, offset: u32, width: u8, _: u64) {
        self.access(offset, width, self.memory_bytes);
    }

    /// Any wait is over at its third look.
    fn now(&mut self) -> u64 {
        self.burn();
        self.clock += 40_000_000_000;
        self.clock
    }
}

/// Returns whether the template was accepted.
fn exercise(bytes: &[u8], answers: Vec<u64>) -> bool {
    let Ok(template) = Template::parse(bytes) else { return false };
    let Ok(mut disk) = Disk::new(template, REGISTER_BYTES, DMA) else { return false };
    let steps = bytes.len() / size_of::<Step>();
    let rounds = 4 * (ATTEMPTS * (MAX_REPEATS + 1)) as usize;
    let mut all = Program::ALL.iter().flat_map(|&program| template.steps(program));
    let has_port = all.any(|step| matches!(step.action, Action::Send | Action::Receive));
    let memory_bytes = if has_port { DMA_BYTES } else { DATA_OFFSET } as u32;
    let mut fence =
        Fence { answers, memory_bytes, accesses: 0, clock: 0, fuel: rounds * steps * DATA_OFFSET };
    if disk.open(&mut fence).is_ok() {
        for &operation in Operation::ALL {
            disk.submit(operation, 0, 1).unwrap();
            assert!((0..rounds * steps).any(|_| disk.poll(&mut fence).is_ready()), "no end");
        }
    }
    true
}

/// Mostly on or beside an edge.
fn number() -> impl Strategy<Value = u64> {
    let edges = vec![0, REGISTER_BYTES.into(), DATA_OFFSET as u64, DMA_BYTES as u64 - 512, 1 << 32];
    let near = (select(edges), -16..16i64).prop_map(|(edge, by)| edge.wrapping_add_signed(by));
    prop_oneof![4 => (0..64u64).prop_map(|n| n * 8), 3 => near, 1 => any::<u64>()]
}

fn small(limit: u8) -> impl Strategy<Value = u8> {
    prop_oneof![30 => 0..limit, 1 => any::<u8>()]
}

fn operand() -> impl Strategy<Value = Operand> {
    let bits = prop_oneof![Just(0), small(14)];
    (number(), any::<i32>(), small(16), small(64), bits, small(8)).prop_map(
        |(constant, bias, variable, low, bits, left)| Operand {
            constant,
            bias,
            variable,
            low,
            bits,
            left,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    use Action::*;
    let action =
        select(vec![Put, Clear, Get, Expect, Wait, Repeat, Pause, Set, Add, Shift, Send, Receive]);
    let width = prop_oneof![9 => select(vec![1, 2, 4, 8]), 1 => any::<u8>()];
    let head = (action, select(vec![Space::Registers, Space::Memory]), width, small(16));
    let guard = (operand(), any::<[u32; 2]>()).prop_map(|(operand, [least, most])| Guard {
        operand,
        least,
        most,
    });
    let guard = prop_oneof![9 => Just(Guard::default()), 1 => guard];
    (head, small(2), any::<u16>(), operand(), operand(), number(), number(), guard).prop_map(
        |((action, space, width, variable), back, millis, place, value, mask, errors, guard)| {
            let back = back.into();
            Step { action, space, width, variable, back, millis, place, value, mask, errors, guard }
        },
    )
}

fn assemble(programs: &[Vec<Step>; 5]) -> Vec<u8> {
    let steps = programs.each_ref().map(|program| program.len() as u16);
    let header = Header { magic: MAGIC, steps, bar: 0, reserved: [0; 5] };
    [header.as_bytes(), programs.concat().as_bytes()].concat()
}

fn set(variable: Variable, constant: u64) -> Step {
    let value = Operand { constant, ..Operand::default() };
    Step { action: Action::Set, variable: variable as u8, value, ..Step::default() }
}

/// Checks the property, and that it was not checked on refused templates alone.
fn for_all(cases: u32, templates: impl Strategy<Value = Vec<u8>>) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    };
    let accepted = Cell::new(0);
    let outcome =
        TestRunner::new(config).run(&(templates, vec(number(), 1..8)), |(bytes, answers)| {
            accepted.set(accepted.get() + u32::from(exercise(&bytes, answers)));
            Ok(())
        });
    outcome.unwrap();
    assert!((cases / 20..cases).contains(&accepted.get()), "{} accepted", accepted.get());
}

#[test]
fn arbitrary_steps_stay_in_bounds() {
    // Each variable starts as an answer, so that a field can be anything.
    let noise = (0..16).map(|variable| Step {
        action: Action::Get,
        width: 8,
        variable,
        mask: u64::MAX,
        ..Step::default()
    });
    let geometry = vec![
        set(Variable::Capacity, 64),
        set(Variable::SectorShift, 9),
        set(Variable::AddressShift, 9),
    ];
    let templates = (0..5usize, vec(step(), 1..4)).prop_map(move |(program, steps)| {
        let mut programs = [noise.clone().collect(), geometry.clone(), vec![], vec![], vec![]];
        programs[program].extend(steps);
        assemble(&programs)
    });
    for_all(4_000, templates);
}

#[test]
fn damaged_shipped_templates_stay_in_bounds() {
    let shipped = hk_drivers::shipped().map(|(name, _)| hk_drivers::template(name).unwrap());
    let damage = vec((any::<prop::sample::Index>(), any::<u8>()), 1..6);
    let templates = (select(shipped.to_vec()), damage).prop_map(|(mut bytes, damage)| {
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    });
    for_all(500, templates);
}

#[test]
fn a_step_may_reach_the_last_byte_and_no_further() {
    let verdict = |step: &str| {
        let programs = "program identify\nprogram read\nprogram write\nprogram flush";
        let text = format!("hitchhiker-template 1\nprogram initialise\n{step}\n{programs}");
        let bytes = hk_drivers::compile(&text).unwrap();
        match Disk::new(Template::parse(&bytes).unwrap(), REGISTER_BYTES, DMA) {
            Ok(_) => "accepted",
            Err(Error::Unsafe(_, why)) => why,
            Err(error) => panic!("{error}"),
        }
    };
    for (step, expected) in [
        ("put reg32 0x1ffc = 0", "accepted"),
        ("put reg32 0x2000 = 0", "reaches out of bounds"),
        ("put reg32 0x1ffa = 0", "is not aligned"),
        ("put mem32 sector[0..13]<<2 = 0", "accepted"),
        ("put mem32 4 + sector[0..13]<<2 = 0", "reaches out of bounds"),
        ("put mem32 sector[0..4]<<1 = 0", "is not aligned"),
        ("get capacity = mem8 sector", "reaches out of bounds"),
        ("clear mem64 0 for 0x8000", "accepted"),
        ("clear mem64 8 for 0x8000", "reaches out of bounds"),
        ("clear mem8 0 for bytes[0..1]", "clears registers, or a varying length"),
        ("send reg32 0 = 0x8000 + sector[0..7]<<9", "accepted"),
        (
            "receive reg32 0 = 0x8200 + sector[0..7]<<9",
            "moves what is not a sector of the DMA area",
        ),
        ("receive reg32 0 = 2", "moves what is not a sector of the DMA area"),
        ("receive mem32 0x8000 = 0", "reaches out of bounds"),
        ("repeat reg8 0 = 1 back 0", "accepted"),
        ("repeat reg8 0 = 1 back 1", "goes back past the start"),
    ] {
        assert_eq!(verdict(step), expected, "{step}");
    }
}

#[test]
fn a_truncated_or_padded_template_is_refused() {
    let bytes = hk_drivers::template("nvme").unwrap();
    assert!(Template::parse(&bytes).is_ok());
    assert!((0..bytes.len()).step_by(7).all(|len| Template::parse(&bytes[..len]).is_err()));
    assert!(Template::parse(&[&bytes[..], &[0]].concat()).is_err());
}
