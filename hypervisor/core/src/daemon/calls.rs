//! Serves the daemon's calls. The daemon is trusted with the log, but its addresses are checked all
//! the same.

use core::sync::atomic::Ordering::Relaxed;

use hk_abi::daemon::{self, Call, Context, Operation, Vitals};
use hk_abi::linux::{Outcome, Space};
use hk_abi::seal::Origin;
use hk_abi::{Status, dump};
use hk_platform::Span;
use zerocopy::{FromZeros, IntoBytes};

use super::disk::DumpArea;
use super::{Daemon, State, StepResult};
use crate::hardware::{Hardware, Registers};

/// The most that the daemon can put on the console at once.
const MAX_MESSAGE_BYTES: usize = 400;

type Results = [u64; 7];

impl Daemon {
    /// Serves one call. Returns `Some` if the call ends the context's step.
    pub(super) fn serve(
        &self,
        hw: &impl Hardware,
        context: Context,
        registers: &mut Registers,
    ) -> Option<StepResult> {
        let [function, first, second, third, ..] = registers.arguments();
        let call = Call::from_code(function as u32);
        let result = match (call, context) {
            (Some(Call::Yield), _) => {
                if context == Context::Consumer {
                    self.advance_to(State::Running);
                }
                registers.answer(Ok([]));
                return Some((Outcome::from_code(first).unwrap_or(Outcome::More), second));
            }
            (Some(call @ (Call::Refuse | Call::Superseded)), _) => {
                self.superseded.store(call == Call::Superseded, Relaxed);
                self.print_message(hw, "the daemon stopped", first, second);
                return Some(self.give_up(hw));
            }
            (Some(Call::Panic), _) => {
                self.print_message(hw, "the daemon panicked", first, second);
                return Some(self.crash());
            }
            (Some(Call::Note), _) => {
                let bytes = self.daemon_bytes(first, second);
                bytes
                    .and_then(|bytes| self.sealer.encoded_note(hw, Origin::Daemon, bytes))
                    .map(nothing)
            }
            (Some(Call::Entropy), _) => {
                let [a, b, c, d]: [u64; 4] = zerocopy::transmute!(self.entropy.lock().draw());
                Ok([a, b, c, d, 0, 0, 0])
            }
            (Some(Call::Vitals), _) => Ok(zerocopy::transmute!(self.vitals())),
            (Some(call), Context::Consumer) => self.consumer_call(hw, call, [first, second, third]),
            _ => Err(Status::Unknown),
        };
        registers.answer(result);
        None
    }

    fn consumer_call(
        &self,
        hw: &impl Hardware,
        call: Call,
        arguments: [u64; 3],
    ) -> Result<Results, Status> {
        let [first, second, third] = arguments;
        match call {
            Call::Ring => {
                let draining = self.drains.load(Relaxed) > 0;
                self.sealer
                    .with_ring(|ring| Ok([ring.released, ring.staged, draining.into(), 0, 0, 0, 0]))
            }
            Call::Release => self.sealer.with_ring(|ring| {
                if first > ring.released {
                    self.recent_crashes.store(0, Relaxed);
                }
                ring.release(first).map(nothing)
            }),
            Call::Submit => {
                let operation = Operation::from_code(first).ok_or(Status::BadArgument)?;
                self.with_disk(|disk| disk.submit(hw, operation, second, third)).map(nothing)
            }
            Call::Poll => self.with_disk(|disk| disk.poll(hw)).map(nothing),
            Call::Opened => self.with_disk(|disk| {
                let earlier_boot = disk.dump_area.map_or(0, |area| area.boot);
                if third != 0 {
                    first
                        .checked_add(second)
                        .filter(|&end| end <= disk.blocks)
                        .ok_or(Status::BadArgument)?;
                    disk.dump_area =
                        Some(DumpArea { first_block: first, blocks: second, boot: third });
                }
                Ok([earlier_boot, 0, 0, 0, 0, 0, 0])
            }),
            Call::DumpKey => {
                let mut key = dump::Key::new_zeroed();
                let bytes = self.daemon_bytes(first, size_of_val(&key) as u64)?;
                hw.read(bytes.start, key.as_mut_bytes());
                self.with_disk(|disk| {
                    disk.dump_key = Some(key);
                    Ok([0; 7])
                })
            }
            Call::Space => {
                self.publish_space(hw, Space::from_code(first).ok_or(Status::BadArgument)?);
                self.publish_room(hw, second, third);
                Ok([0; 7])
            }
            _ => Err(Status::Unknown),
        }
    }

    fn vitals(&self) -> Vitals {
        let disk_resets = self.with_disk(|disk| Ok(disk.resets())).unwrap_or(0);
        let (last_seal, wall_offset) = self.sealer.last_seal();
        Vitals {
            violations: self.sealer.violation_count(),
            last_heartbeat: self.deadline.last_heartbeat(),
            last_seal,
            doubt_since: self.deadline.doubt_since(),
            wall_offset: wall_offset as u64,
            disk_resets,
            reserved: 0,
        }
    }

    /// Translates a buffer in the daemon's RAM or image to physical addresses.
    fn daemon_bytes(&self, address: u64, len: u64) -> Result<Span, Status> {
        let regions = [(daemon::RAM, self.ram), (daemon::IMAGE, self.image)];
        let inside = regions.into_iter().find_map(|(base, region)| {
            let offset = Span::new(base as u64, region.len()).offset_of(address)?;
            Some(Span::new(region.start + offset, len)).filter(|span| span.end <= region.end)
        });
        inside.ok_or(Status::BadArgument)
    }

    fn print_message(&self, hw: &impl Hardware, what: &str, address: u64, len: u64) {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        let message = &mut buffer[..MAX_MESSAGE_BYTES.min(len as usize)];
        if let Ok(span) = self.daemon_bytes(address, message.len() as u64) {
            hw.read(span.start, message);
        }
        message.iter_mut().filter(|byte| !byte.is_ascii_graphic()).for_each(|byte| *byte = b' ');
        hw.print(format_args!("{what}: {}", str::from_utf8(message).unwrap_or_default()));
    }
}

fn nothing((): ()) -> Results {
    [0; 7]
}
