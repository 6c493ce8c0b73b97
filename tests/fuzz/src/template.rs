//! A disk driver's template, as text or compiled. One that is accepted stays in its bounds and ends.

use hk_abi::daemon::Operation;
use hk_replay::template::Template;
use hk_replay::{Controller, DMA_BYTES, Disk};

use crate::Seeds;

const REGISTER_BYTES: u32 = 16 * 1024;
const DMA_ADDRESS: u64 = 0x4000_0000;

pub fn check(bytes: &[u8]) {
    match str::from_utf8(bytes).map(hk_drivers::compile) {
        Ok(Ok(compiled)) => replay(Template::parse(&compiled).unwrap()),
        _ => _ = Template::parse(bytes).map(replay),
    }
}

fn replay(template: Template<'_>) {
    let Ok(mut disk) = Disk::new(template, REGISTER_BYTES, DMA_ADDRESS) else { return };
    let mut controller = Echo::default();
    _ = disk.open(&mut controller);
    for &operation in Operation::ALL {
        if disk.submit(operation, 0, 1).is_ok() {
            while disk.poll(&mut controller).is_pending() {}
        }
    }
}

/// Answers with the last value that it was given, so that a template chooses what it reads.
#[derive(Default)]
struct Echo {
    value: u64,
    now: u64,
}

impl Echo {
    fn access(&mut self, limit: usize, offset: u32, width: u8) -> &mut u64 {
        assert!([1, 2, 4, 8].contains(&width) && offset.is_multiple_of(width.into()));
        assert!(offset as usize + usize::from(width) <= limit);
        &mut self.value
    }
}

impl Controller for Echo {
    fn read(&mut self, offset: u32, width: u8) -> u64 {
        *self.access(REGISTER_BYTES as usize, offset, width)
    }

    fn write(&mut self, offset: u32, width: u8, value: u64) {
        *self.access(REGISTER_BYTES as usize, offset, width) = value;
    }

    fn load(&mut self, dma_offset: u32, width: u8) -> u64 {
        *self.access(DMA_BYTES, dma_offset, width)
    }

    fn store(&mut self, dma_offset: u32, width: u8, value: u64) {
        *self.access(DMA_BYTES, dma_offset, width) = value;
    }

    /// Hours pass at each look, so that every wait is soon over.
    fn now(&mut self) -> u64 {
        self.now += 1 << 44;
        self.now
    }
}

pub fn seeds() -> Seeds {
    let forms = |(_, text): (_, String)| [hk_drivers::compile(&text).unwrap(), text.into()];
    hk_drivers::shipped().into_iter().flat_map(forms).collect()
}
