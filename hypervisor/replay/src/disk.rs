//! Operations on the disk, and what follows a fault: a reset and a bounded retry.

use core::task::{Poll, ready};

use hk_abi::daemon::{Operation, TRANSFER_BYTES};
use hk_abi::{BLOCK_BYTES, PAGE_BYTES};

use crate::check::check;
use crate::run::{Run, Variables};
use crate::template::{DMA_BYTES, Program, Template, VARIABLES, Variable};
use crate::{Controller, Error};

/// How often an operation is tried, with a reset before each retry, until it fails.
pub const ATTEMPTS: u32 = 3;

const BLOCK_SHIFT: u64 = BLOCK_BYTES.ilog2() as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Geometry {
    blocks: u64,
    sector_shift: u64,
    address_shift: u64,
}

#[derive(Clone, Copy)]
struct Request {
    operation: Operation,
    block: u64,
    blocks: u32,
    faults: u32,
}

/// What has become of the writes since the last flush.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cache {
    Clean,
    Dirty,
    Lost,
}

pub struct Disk<'a> {
    template: Template<'a>,
    dma_address: u64,
    variables: Variables,
    /// Known once the disk is open, and the same ever after.
    geometry: Option<Geometry>,
    /// Whether the controller has been brought up, and has had no fault since.
    ready: bool,
    run: Option<Run>,
    request: Option<Request>,
    cache: Cache,
    resets: u64,
}

impl<'a> Disk<'a> {
    /// Checks the template for a controller that has `register_bytes` of registers and sees the
    /// DMA area at `dma_address`.
    pub fn new(
        template: Template<'a>,
        register_bytes: u32,
        dma_address: u64,
    ) -> Result<Self, Error> {
        check(&template, register_bytes)?;
        let highest = (1 << 32) - DMA_BYTES as u64;
        if dma_address > highest || !dma_address.is_multiple_of(PAGE_BYTES as u64) {
            return Err(Error::DmaAddress);
        }
        Ok(Self {
            template,
            dma_address,
            variables: [0; VARIABLES],
            geometry: None,
            ready: false,
            run: None,
            request: None,
            cache: Cache::Clean,
            resets: 0,
        })
    }

    /// Brings the controller up and returns the disk's size in blocks. This call alone waits.
    pub fn open(&mut self, controller: &mut impl Controller) -> Result<u64, Error> {
        let mut faults = 0;
        loop {
            match self.bring_up(controller) {
                Poll::Pending => core::hint::spin_loop(),
                Poll::Ready(Ok(geometry)) => return Ok(geometry.blocks),
                Poll::Ready(Err(error)) => {
                    faults += 1;
                    self.reset();
                    if faults == ATTEMPTS {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Queues an operation, whose data is at [`crate::DATA_OFFSET`]. The next poll starts it.
    pub fn submit(&mut self, operation: Operation, block: u64, blocks: u32) -> Result<(), Error> {
        if self.request.is_some() {
            return Err(Error::Busy);
        }
        let size = self.geometry.ok_or(Error::Range)?.blocks;
        let fits = (1..=TRANSFER_BYTES / BLOCK_BYTES).contains(&(blocks as usize))
            && block.saturating_add(blocks.into()) <= size;
        self.request = Some(match operation {
            Operation::Flush => Request { operation, block: 0, blocks: 0, faults: 0 },
            _ if fits => Request { operation, block, blocks, faults: 0 },
            _ => return Err(Error::Range),
        });
        Ok(())
    }

    /// Takes the operation as far as it goes without waiting.
    ///
    /// A flush that succeeds has made durable every write that succeeded since the flush before
    /// it. If a reset came between, it fails instead, and those writes have to be made again.
    pub fn poll(&mut self, controller: &mut impl Controller) -> Poll<Result<(), Error>> {
        let mut request = self.request.ok_or(Error::Idle)?;
        if request.operation == Operation::Flush && self.cache == Cache::Lost {
            (self.request, self.cache) = (None, Cache::Clean);
            return Poll::Ready(Err(Error::WritesLost));
        }
        let result = ready!(self.attempt(request, controller));
        match (result, request.operation, self.cache) {
            (Ok(()), Operation::Write, Cache::Clean) => self.cache = Cache::Dirty,
            (Ok(()), Operation::Flush, _) => self.cache = Cache::Clean,
            (Ok(()), ..) => {}
            (Err(_), ..) => {
                self.reset();
                request.faults += 1;
                if request.faults < ATTEMPTS {
                    self.request = Some(request);
                    return Poll::Pending;
                }
            }
        }
        self.request = None;
        Poll::Ready(result)
    }

    /// How many faults have called for a reset.
    pub fn resets(&self) -> u64 {
        self.resets
    }

    /// Makes the next attempt start with `initialise`.
    fn reset(&mut self) {
        self.ready = false;
        self.resets += 1;
        if self.cache == Cache::Dirty {
            self.cache = Cache::Lost;
        }
    }

    fn attempt(
        &mut self,
        request: Request,
        controller: &mut impl Controller,
    ) -> Poll<Result<(), Error>> {
        let geometry = ready!(self.bring_up(controller))?;
        if self.run.is_none() {
            let bytes = u64::from(request.blocks) << BLOCK_SHIFT;
            self.set(Variable::Sector, request.block << (BLOCK_SHIFT - geometry.address_shift));
            self.set(Variable::Sectors, bytes >> geometry.sector_shift);
            self.set(Variable::Bytes, bytes);
        }
        let program = match request.operation {
            Operation::Read => Program::Read,
            Operation::Write => Program::Write,
            Operation::Flush => Program::Flush,
        };
        self.resume(program, controller)
    }

    fn bring_up(&mut self, controller: &mut impl Controller) -> Poll<Result<Geometry, Error>> {
        if let (true, Some(geometry)) = (self.ready, self.geometry) {
            return Poll::Ready(Ok(geometry));
        }
        if self.run.is_none() {
            self.variables = [0; VARIABLES];
            self.set(Variable::Dma, self.dma_address);
        }
        if self.run.as_ref().is_none_or(|run| run.program() == Program::Initialise) {
            ready!(self.resume(Program::Initialise, controller))?;
        }
        ready!(self.resume(Program::Identify, controller))?;
        let found = self.identified().ok_or(Error::Geometry)?;
        if *self.geometry.get_or_insert(found) != found {
            return Poll::Ready(Err(Error::Changed));
        }
        self.ready = true;
        Poll::Ready(Ok(found))
    }

    /// Starts the program, unless it is running already.
    fn resume(
        &mut self,
        program: Program,
        controller: &mut impl Controller,
    ) -> Poll<Result<(), Error>> {
        let run = self.run.get_or_insert(Run::new(program));
        let result = ready!(run.resume(&self.template, &mut self.variables, controller));
        self.run = None;
        Poll::Ready(result)
    }

    fn identified(&self) -> Option<Geometry> {
        let [capacity, sector_shift, address_shift] =
            [Variable::Capacity, Variable::SectorShift, Variable::AddressShift]
                .map(|variable| self.variables[variable as usize]);
        if sector_shift > BLOCK_SHIFT || address_shift > sector_shift {
            return None;
        }
        let blocks = capacity.checked_mul(1 << sector_shift)? >> BLOCK_SHIFT;
        (blocks > 0).then_some(Geometry { blocks, sector_shift, address_shift })
    }

    fn set(&mut self, variable: Variable, value: u64) {
        self.variables[variable as usize] = value;
    }
}
