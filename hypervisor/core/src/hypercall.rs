//! Linux's hypercalls. Each checks everything, and only then changes anything.

use alloc::sync::Arc;

use hk_abi::Status;
use hk_abi::daemon::Context;
use hk_abi::linux::{Call, Summary, run_flags, seal_flags};

use crate::daemon::Daemon;
use crate::deadline::Deadline;
use crate::hardware::{Hardware, Registers, Va};
use crate::integrity::Integrity;
use crate::iommu::DmaFaults;
use crate::sealer::{SealRequest, Sealer};
use crate::violation::Violation;

pub struct Hypercalls {
    pub sealer: Arc<Sealer>,
    pub dma_faults: Arc<DmaFaults>,
    pub deadline: Arc<Deadline>,
    pub integrity: Arc<Integrity>,
    pub daemon: Arc<Daemon>,
}

impl Hypercalls {
    pub fn serve(&self, hw: &impl Hardware, linux: &mut Registers) {
        let [function, arguments @ ..] = linux.arguments();
        let function = function as u32;
        let call = Call::from_code(function).ok_or(Status::Unknown);
        let result = call.and_then(|call| self.dispatch(hw, call, arguments));
        // These are no violations: an honest kernel can meet a full outbox, or race its own
        // power-off.
        if let Err(status) = result
            && status != Status::Busy
            && !self.sealer.is_closed()
        {
            self.sealer.violation(hw, Violation::Hypercall { function, status });
        }
        linux.answer(result);
    }

    fn dispatch(
        &self,
        hw: &impl Hardware,
        call: Call,
        arguments: [u64; 7],
    ) -> Result<[u64; 2], Status> {
        let [first, second, third, kinds, pids, wall_offset, _] = arguments;
        match call {
            Call::Seal => {
                let flags = only(third, seal_flags::COPY | seal_flags::MORE | seal_flags::TICK)?;
                let kinds = kinds.try_into().map_err(|_| Status::BadArgument)?;
                let request = SealRequest {
                    lane: first as usize,
                    end: second,
                    copy: flags & seal_flags::COPY != 0,
                    has_more: flags & seal_flags::MORE != 0,
                    summary: Summary { kinds, pids, wall_offset: wall_offset as i64 },
                };
                let next = self.sealer.seal(hw, request)?;
                if flags & seal_flags::TICK != 0 {
                    self.deadline.tick_now(hw);
                }
                Ok([next, 0])
            }
            Call::Run => {
                let context = Context::from_code(first).ok_or(Status::BadArgument)?;
                let atomic = only(second, run_flags::ATOMIC)? != 0;
                let (outcome, nanos) = self.daemon.run(hw, context, atomic);
                Ok([outcome as u64, nanos])
            }
            Call::Version => Ok([hk_abi::VERSION.into(), 0]),
            Call::Lane => Ok([hw.cpu() as u64, self.sealer.sealed(hw.cpu())]),
            Call::Generation => Ok([self.sealer.next_generation()?.into(), 0]),
            Call::Register => {
                self.sealer.register(hw, Va(first))?;
                self.integrity.forget(hw);
                Ok([0; 2])
            }
            Call::Watch => self.integrity.start(hw, Va(first)).map(|()| [0; 2]),
            Call::Heartbeat if !self.sealer.is_registered() => Err(Status::BadState),
            Call::Heartbeat => {
                self.deadline.on_heartbeat(hw.now());
                self.integrity.on_heartbeat(hw);
                self.dma_faults.collect(hw, &self.sealer);
                Ok([self.sealer.has_backlog().into(), 0])
            }
            Call::Drain => {
                self.daemon.drain(hw, "drain");
                Ok([0; 2])
            }
        }
    }
}

/// Refuses any flag but those that are defined.
fn only(flags: u64, defined: u64) -> Result<u64, Status> {
    if flags & !defined == 0 { Ok(flags) } else { Err(Status::BadArgument) }
}
