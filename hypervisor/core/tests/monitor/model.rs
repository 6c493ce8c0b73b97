//! Random hypercalls from several CPUs, against a model of what was sealed.

use hk_abi::Status;
use hk_abi::linux::{Call, seal_flags};
use hk_abi::locked::SealMode;
use hk_abi::seal::{HEADER_BYTES, MAX_BYTES, SealHeader, stored_bytes};
use hk_board::Span;
use proptest::prelude::*;
use proptest::sample::select;
use zerocopy::FromBytes;

use crate::board::{CPUS, Host, Mapping, PAGE, SYSTEM_OFF, is_requested};

#[derive(Clone, Debug)]
enum Step {
    /// Writes behind the lane's sealed position, and asks for that much to be sealed.
    Seal {
        cpu: usize,
        lane: usize,
        len: u64,
        flags: u64,
    },
    /// Enough of the longest seals to fill the staging ring, if the daemon is stalled.
    Flood {
        cpu: usize,
    },
    Call {
        cpu: usize,
        registers: [u64; 5],
    },
    /// Overwrites all that it can reach of a lane.
    Scribble {
        lane: usize,
        byte: u8,
    },
    Stall(bool),
}

fn step() -> impl Strategy<Value = Step> {
    let cpu = || 0..CPUS;
    let len = || prop_oneof![0..300u64, (0..4u64).prop_map(|pages| pages * PAGE), 0..300_000u64];
    let function =
        prop_oneof![8 => select(Call::ALL).prop_map(|call| call as u64), 1 => any::<u64>()];
    let argument = prop_oneof![4 => 0..3u64, 1 => len(), 1 => any::<u64>(), 1 => Just(!0 << 12)];
    let registers = (function, prop::array::uniform4(argument));
    prop_oneof![
        6 => (cpu(), len(), 0..8u64).prop_map(|(cpu, len, flags)| Step::Seal { cpu, lane: cpu, len, flags }),
        2 => (cpu(), cpu(), len(), 0..9u64).prop_map(|(cpu, lane, len, flags)| Step::Seal { cpu, lane, len, flags }),
        1 => cpu().prop_map(|cpu| Step::Flood { cpu }),
        6 => (cpu(), registers).prop_map(|(cpu, (f, [a, b, c, d]))| Step::Call { cpu, registers: [f, a, b, c, d] }),
        1 => (cpu(), any::<u8>()).prop_map(|(lane, byte)| Step::Scribble { lane, byte }),
        1 => prop::bool::weighted(0.7).prop_map(Step::Stall),
    ]
}

#[derive(Clone, PartialEq)]
struct Sealed {
    lane: usize,
    positions: Span,
    bytes: Vec<u8>,
}

/// An accepted seal that is not in the staging ring yet.
struct Waiting {
    sealed: Sealed,
    is_flipped: bool,
    has_more: bool,
}

/// The bytes of one lane keep their order, under however many headers. Across lanes, only
/// generations must.
fn by_lane(seals: impl IntoIterator<Item = Sealed>) -> Vec<Sealed> {
    let mut seals = Vec::from_iter(seals);
    seals.sort_by_key(|seal| seal.lane);
    seals.dedup_by(|next, seal| {
        let joins = (next.lane, next.positions.start) == (seal.lane, seal.positions.end);
        if joins {
            seal.positions.end = next.positions.end;
            seal.bytes.append(&mut next.bytes);
        }
        joins
    });
    seals
}

struct Model {
    host: Host,
    /// The mapping that a flip must defeat: the registered one, or in the other modes any.
    mapping: Mapping,
    positions: [u64; CPUS],
    accepted: Vec<Sealed>,
    waiting: Vec<Waiting>,
    /// How far the ring has been read, and the number of the seal there.
    ring: (u64, u64),
}

impl Model {
    fn new(mode: SealMode) -> Self {
        Self {
            host: Host::boot(|locked| locked.seal = mode as u8),
            mapping: if mode == SealMode::Flip { Mapping::Registered } else { Mapping::Alias },
            positions: [0; CPUS],
            accepted: Vec::new(),
            waiting: Vec::new(),
            ring: (0, 1),
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Seal { cpu, lane, len, flags } => {
                let position = self.positions[lane];
                let room = (self.host.limit(lane) - position).min(len) as usize;
                let bytes = vec![self.accepted.len() as u8 | 1; room];
                assert!(
                    self.host.write_pool(self.mapping, lane, position, &bytes),
                    "its room is mapped"
                );
                self.call(cpu, [Call::Seal as u64, lane as u64, position + len, flags, 0]);
            }
            Step::Flood { cpu } => (0..9).for_each(|_| {
                self.take(Step::Seal { cpu, lane: cpu, len: MAX_BYTES as u64, flags: 0 });
                self.call(cpu, [Call::Run as u64, 0, 0, 0, 0]);
            }),
            Step::Call { cpu, registers } => self.call(cpu, registers),
            Step::Scribble { lane, byte } => {
                let bytes = vec![byte; self.host.layout.lane_bytes as usize];
                self.host.write_pool(self.mapping, lane, 0, &bytes);
            }
            Step::Stall(stalled) => self.host.daemon.borrow_mut().stalled = stalled,
        }
    }

    /// The bytes that a `Seal` with these registers may take.
    fn claimed(&self, [function, lane, end, ..]: [u64; 5]) -> Option<Sealed> {
        let lane =
            Some(lane as usize).filter(|&lane| function == Call::Seal as u64 && lane < CPUS)?;
        let positions = Span { start: self.positions[lane], end };
        let is_possible =
            end <= self.host.limit(lane) && (1..=MAX_BYTES as u64).contains(&positions.len());
        is_possible.then(|| Sealed { lane, positions, bytes: self.host.read_pool(lane, positions) })
    }

    fn call(&mut self, cpu: usize, registers: [u64; 5]) {
        let claimed = self.claimed(registers);
        self.host.changed.take();
        match (self.host.hvc(cpu, &registers), claimed) {
            (Ok([next, _]), Some(sealed)) => {
                assert!([sealed.positions.end, sealed.positions.pages().end].contains(&next));
                self.positions[sealed.lane] = next;
                self.accepted.push(sealed.clone());
                let Sealed { lane, positions, .. } = sealed;
                let is_flipped =
                    self.host.pool(lane, positions).any(|span| !self.host.is_mapped(span.start));
                let is_zeroed = self.host.read_pool(lane, positions).iter().all(|&byte| byte == 0);
                assert!(is_flipped || is_zeroed, "Linux can read sealed bytes");
                let has_more = registers[3] & seal_flags::MORE != 0;
                self.waiting.push(Waiting { sealed, is_flipped, has_more });
            }
            (Ok(_), None) if registers[0] == Call::Register as u64 => {
                let positions = self.reported_positions();
                assert!(positions.iter().zip(self.positions).all(|(&new, old)| new >= old));
                (self.positions, self.mapping) = (positions, Mapping::Alias);
            }
            // A registration may have packed earlier seals in search of room.
            (Ok(_) | Err(Status::Busy), _) => {}
            (Err(_), _) => {
                let staging = self.host.layout.staging;
                let only_the_violation =
                    self.host.changed.take().iter().all(|span| staging.contains(span.start));
                assert!(only_the_violation, "a refused call changed something");
            }
        }
        assert_eq!(self.reported_positions(), self.positions);
        self.read_ring();
        for Waiting { sealed, .. } in self.waiting.iter().filter(|it| it.is_flipped) {
            for page in self.host.pool(sealed.lane, sealed.positions.pages()) {
                assert!(!self.host.is_mapped(page.start), "a sealed page is mapped for Linux");
                let is_cached = self.host.tlb.borrow().contains(&(page.start, self.mapping));
                assert!(!is_cached, "a sealed page is in a TLB");
            }
        }
    }

    fn reported_positions(&self) -> [u64; CPUS] {
        std::array::from_fn(|cpu| self.host.call(cpu, Call::Lane, &[]).unwrap()[1])
    }

    /// Follows the ring by its sequence numbers, in memory.
    fn read_ring(&mut self) {
        let staging = self.host.layout.staging;
        loop {
            let (position, sequence) = self.ring;
            let word = |offset| {
                self.host.load(staging.start + (position + offset) % staging.len(), 8).to_le_bytes()
            };
            let words: Vec<_> = (0..HEADER_BYTES as u64).step_by(8).map(word).collect();
            let header = SealHeader::read_from_bytes(words.as_flattened()).unwrap();
            if header.sequence != sequence {
                return;
            }
            self.ring = (position + stored_bytes(header.len as usize) as u64, sequence + 1);
            let mut left = Span::new(header.position, header.len.into());
            while is_requested(&header) && left.start != left.end {
                let oldest =
                    self.waiting.iter().position(|it| it.sealed.lane == header.lane.into());
                let oldest = self.waiting.remove(oldest.expect("only accepted seals are staged"));
                assert_eq!(left.start, oldest.sealed.positions.start);
                left.start = oldest.sealed.positions.end;
                assert!(left.start == left.end || oldest.has_more, "only `more` joins seals");
            }
        }
    }

    fn power_off(self) {
        self.host.daemon.borrow_mut().stalled = false;
        self.host.smc(0, &[SYSTEM_OFF]);
        let stored = self.host.stored_before(self.host.firmware.take()[0].durable);
        assert!(stored.is_sorted_by_key(|(header, _)| header.generation));
        let requested = stored.into_iter().filter(|(header, _)| is_requested(header));
        let sealed = |(header, bytes): (SealHeader, _)| Sealed {
            lane: header.lane.into(),
            positions: Span::new(header.position, header.len.into()),
            bytes,
        };
        assert!(
            by_lane(requested.map(sealed)) == by_lane(self.accepted),
            "every sealed byte is stored once, in order"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn no_sequence_of_hypercalls_reaches_or_loses_a_sealed_byte(
        mode in select(SealMode::ALL),
        steps in prop::collection::vec(step(), 1..60),
    ) {
        let mut model = Model::new(mode);
        steps.into_iter().for_each(|step| model.take(step));
        model.power_off();
    }
}

/// What the threat model says of `flip`, and the proof that the fake's TLB can tell.
#[test]
fn only_a_plain_flip_leaves_an_earlier_alias_in_the_tlb() {
    let reaches = |mode: SealMode| {
        let host = Host::boot(|locked| locked.seal = mode as u8);
        host.write_pool(Mapping::Alias, 0, 0, b"early");
        host.record(0, b"sealed").unwrap();
        assert!(!host.write_pool(Mapping::Registered, 0, 0, b"forged"));
        host.write_pool(Mapping::Alias, 0, 0, b"forged")
    };
    assert!(reaches(SealMode::Flip));
    assert!(!reaches(SealMode::FlipStrict));
}

#[test]
fn a_page_comes_back_scrubbed() {
    let host = Host::boot(|_| {});
    host.record(0, b"secret").unwrap();
    let page = Span::new(host.layout.pool.start, PAGE);
    assert!(!host.is_mapped(page.start) && host.read(page).starts_with(b"secret"));
    host.call(0, Call::Run, &[]).unwrap();
    assert!(host.is_mapped(page.start) && host.read(page) == [0; PAGE as usize]);
}

#[test]
fn a_seal_by_copy_leaves_none_of_its_bytes_and_all_of_the_next() {
    for (cpu, flags) in [(0, seal_flags::COPY), (1, 0)] {
        let host = Host::boot(|_| {});
        host.write_pool(Mapping::Registered, 0, 0, b"secret, next");
        host.synchronised.take();
        assert_eq!(host.call(cpu, Call::Seal, &[0, 6, flags]), Ok([6, 0]));
        assert_eq!(host.read_pool(0, Span::new(0, 12)), b"\0\0\0\0\0\0, next");
        assert_eq!(host.synchronised.take().last(), Some(&Span::new(host.layout.pool.start, 6)));
        host.events();
        assert!(host.stored().iter().any(|(_, bytes)| bytes == b"secret"));
    }
}

#[test]
fn a_seal_does_the_same_work_whatever_other_lanes_hold() {
    let work = |waiting_elsewhere: usize, flags: u64| {
        let host = Host::boot(|_| {});
        for cpu in [1, 2].repeat(waiting_elsewhere) {
            host.record(cpu, &[1; 5000]).unwrap();
        }
        host.write_pool(Mapping::Registered, 0, 0, b"tiny");
        host.changed.take();
        host.call(0, Call::Seal, &[0, 4, flags]).unwrap();
        let changed = host.changed.take();
        assert!(!changed.iter().any(|span| span.overlaps(host.layout.staging)));
        changed
    };
    for flags in [0, seal_flags::COPY] {
        assert_eq!(work(0, flags), work(50, flags));
    }
}

#[test]
fn a_storm_of_violations_is_counted_exactly() {
    use hk_abi::note::{Note, Value};

    let host = Host::boot(|_| {});
    for _ in 0..1000 {
        host.access(host.layout.staging.start, 8, None).unwrap_err();
    }
    host.smc(0, &[SYSTEM_OFF]);
    let stored = host.stored();
    let notes = |event| {
        stored
            .iter()
            .filter_map(|seal| Note::parse(&seal.1))
            .filter(move |note| note.event == event)
    };
    assert_eq!(notes("memory_access").count(), 64);
    assert_eq!(Vec::from_iter(notes("storm").flatten()), [("count", Value::Number(1000 - 64))]);
}
