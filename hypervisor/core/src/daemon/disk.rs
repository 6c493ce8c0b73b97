//! The log disk: the replayed driver, its DMA area, and the emergency dump.

use core::ops::Range;
use core::task::Poll;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use hk_abi::daemon::Operation;
use hk_abi::seal::{HEADER_BYTES, SealHeader, stored_bytes};
use hk_abi::{BLOCK_BYTES, Status, dump};
use hk_platform::Span;
use hk_platform::setup::{CardClock, Setup};
use hk_replay::template::{CARD_CLOCK, Template};
use hk_replay::{Controller, Disk, Error};
use zerocopy::IntoBytes;

use crate::hardware::Hardware;
use crate::sealer::Sealer;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// Where the controller is, and the only memory that it may reach.
#[derive(Clone, Copy, Debug)]
pub struct Wiring {
    pub registers: Span,
    pub card_clock: CardClock,
    pub dma: Span,
}

/// The blocks that the daemon has set aside for an emergency dump.
#[derive(Clone, Copy, Debug)]
pub struct DumpArea {
    pub first_block: u64,
    pub blocks: u64,
    pub boot: u64,
}

/// The log disk, which runs one operation at a time.
pub struct LogDisk {
    driver: Disk<'static>,
    wiring: Wiring,
    /// The part of the DMA area that the daemon shares.
    window: Span,
    pub blocks: u64,
    /// The bytes that the running operation transfers, or `None` if no operation runs.
    running: Option<Span>,
    pub dump_area: Option<DumpArea>,
    pub dump_key: Option<dump::Key>,
    /// The ring's position up to which seals are encrypted for the dump.
    encrypted: u64,
    /// The whole blocks of the dump that are written and released from the ring.
    dumped_blocks: u64,
}

/// The driver's access to the controller.
struct Port<'a, H>(&'a H, Wiring);

impl<H: Hardware> Controller for Port<'_, H> {
    fn read(&mut self, offset: u32, width: u8) -> u64 {
        self.0.load(self.1.registers.start + u64::from(offset), width)
    }

    fn write(&mut self, offset: u32, width: u8, value: u64) {
        let CardClock { register, values } = self.1.card_clock;
        if offset == CARD_CLOCK && register != 0 {
            return self.0.store(register, 4, values[usize::from(value != 0)].into());
        }
        self.0.store(self.1.registers.start + u64::from(offset), width, value);
    }

    // The controller's DMA may not be coherent with the caches.
    fn load(&mut self, offset: u32, width: u8) -> u64 {
        let word = Span::new(self.1.dma.start + u64::from(offset), width.into());
        self.0.clean_and_invalidate(word);
        self.0.load(word.start, width)
    }

    fn store(&mut self, offset: u32, width: u8, value: u64) {
        let word = Span::new(self.1.dma.start + u64::from(offset), width.into());
        self.0.store(word.start, width, value);
        self.0.clean_and_invalidate(word);
    }

    fn now(&mut self) -> u64 {
        self.0.now()
    }
}

impl LogDisk {
    /// Starts the controller. Returns `None`, and prints why, if there is no working disk.
    pub fn open(hw: &impl Hardware, setup: &Setup) -> Option<Self> {
        let Setup { controller: registers, card_clock, .. } = *setup;
        let wiring = Wiring { registers, card_clock, dma: setup.layout.dma };
        // The loader has checked the template, and reported a controller that is missing.
        let template = Template::parse(setup.template.read(hw).leak()).ok();
        let template = template.filter(|_| !wiring.registers.is_empty())?;
        // A template may name ports that this controller lacks, but only within the mapped pages.
        let mapped = Span { end: wiring.registers.pages().end, ..wiring.registers };
        let register_bytes = mapped.len().try_into().unwrap_or(u32::MAX);
        let opened = Disk::new(template, register_bytes, setup.log_buffers)
            .and_then(|mut driver| Ok((driver.open(&mut Port(hw, wiring))?, driver)));
        let (blocks, driver) =
            opened.inspect_err(|error| hw.print(format_args!("the log disk: {error}"))).ok()?;
        Some(Self {
            window: setup.layout.transfer,
            driver,
            wiring,
            blocks,
            running: None,
            dump_area: None,
            dump_key: None,
            encrypted: 0,
            dumped_blocks: 0,
        })
    }

    pub fn resets(&self) -> u64 {
        self.driver.resets()
    }

    pub fn submit(
        &mut self,
        hw: &impl Hardware,
        operation: Operation,
        block: u64,
        blocks: u64,
    ) -> Result<(), Status> {
        let count = blocks.try_into().map_err(|_| Status::BadArgument)?;
        self.driver.submit(operation, block, count).map_err(|error| match error {
            Error::Busy => Status::Busy,
            _ => Status::BadArgument,
        })?;
        let window = self.window;
        let len = if operation == Operation::Flush { 0 } else { blocks * BLOCK };
        let data = Span::new(window.start, len.min(window.len()));
        hw.clean_and_invalidate(data);
        self.running = Some(data);
        Ok(())
    }

    /// Advances the submitted operation, which the first poll starts. Returns `Busy` instead of
    /// waiting.
    pub fn poll(&mut self, hw: &impl Hardware) -> Result<(), Status> {
        let data = self.running.ok_or(Status::BadState)?;
        let Poll::Ready(result) = self.driver.poll(&mut Port(hw, self.wiring)) else {
            return Err(Status::Busy);
        };
        self.running = None;
        hw.clean_and_invalidate(data);
        result.map_err(|error| {
            hw.print(format_args!("the log disk failed: {error}"));
            Status::Failed
        })
    }

    fn finish(&mut self, hw: &impl Hardware) -> Result<(), Status> {
        loop {
            match self.poll(hw) {
                Err(Status::Busy) => core::hint::spin_loop(),
                result => return result,
            }
        }
    }

    fn complete(
        &mut self,
        hw: &impl Hardware,
        operation: Operation,
        block: u64,
        blocks: u64,
    ) -> Result<(), Status> {
        self.submit(hw, operation, block, blocks)?;
        self.finish(hw)
    }

    /// Adds what is sealed to the dump, until the ring is empty or the area is full.
    pub fn dump(&mut self, hw: &impl Hardware, sealer: &Sealer) -> Result<(), Status> {
        let area = self.dump_area.filter(|area| area.blocks > 0).ok_or(Status::BadState)?;
        let key = self.dump_key.clone().ok_or(Status::BadState)?;
        let window = self.window;
        // Finish any operation that the dead daemon left running. Its result no longer matters.
        self.finish(hw).ok();
        let len = loop {
            let room = area.blocks.saturating_sub(1 + self.dumped_blocks) * BLOCK;
            sealer.pack_all(hw);
            let (start, len) = sealer.with_ring(|ring| {
                let len = (ring.staged - ring.released).min(window.len()).min(room);
                // Each seal is encrypted once, in the ring, so a block that is written again holds
                // the same ciphertext.
                self.encrypted = self.encrypted.max(ring.released);
                while self.encrypted < ring.released + len {
                    let spans = |positions| ring.bytes.spans(positions);
                    self.encrypted = encrypt_seal(hw, &key, self.encrypted..ring.staged, spans);
                }
                hw.zero(window);
                ring.bytes.spans(ring.released..ring.released + len).fold(
                    window.start,
                    |to, span| {
                        hw.copy(span, to);
                        to + span.len()
                    },
                );
                (ring.released, len)
            });
            if len > 0 {
                let block = area.first_block + 1 + self.dumped_blocks;
                self.complete(hw, Operation::Write, block, len.div_ceil(BLOCK))?;
                self.complete(hw, Operation::Flush, 0, 0)?;
            }
            // A part of a block stays in the ring, to be written again with what follows it.
            sealer.with_ring(|ring| ring.release(start + len / BLOCK * BLOCK))?;
            self.dumped_blocks += len / BLOCK;
            if len < window.len() {
                break self.dumped_blocks * BLOCK + len % BLOCK;
            }
        };
        hw.zero(Span::new(window.start, BLOCK));
        let header = dump::Header { magic: dump::MAGIC, boot: area.boot, len, epoch: key.epoch };
        hw.write(window.start, header.as_bytes());
        self.complete(hw, Operation::Write, area.first_block, 1)?;
        self.complete(hw, Operation::Flush, 0, 0)
    }
}

/// Encrypts the first seal of `run` in place, and returns the position of the next. `spans` says
/// where in memory the ring's positions lie.
fn encrypt_seal<I: Iterator<Item = Span>>(
    hw: &impl Hardware,
    key: &dump::Key,
    run: Range<u64>,
    spans: impl Fn(Range<u64>) -> I,
) -> u64 {
    let body = run.end.min(run.start + HEADER_BYTES as u64);
    let mut header = SealHeader::default();
    let mut unread = header.as_mut_bytes();
    for span in spans(run.start..body) {
        hw.read(span.start, unread.split_off_mut(..span.len() as usize).unwrap_or_default());
    }
    let mut cipher = ChaCha20::new(&key.secret.into(), &dump::nonce(&header).into());
    let mut buffer = [0; 512];
    for span in spans(body..run.end.min(body + u64::from(header.len))) {
        for address in (span.start..span.end).step_by(buffer.len()) {
            let len = buffer.len().min((span.end - address) as usize);
            hw.read(address, &mut buffer[..len]);
            cipher.apply_keystream(&mut buffer[..len]);
            hw.write(address, &buffer[..len]);
        }
    }
    run.end.min(run.start + stored_bytes(header.len as usize) as u64)
}
