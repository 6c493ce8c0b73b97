//! The SD Host Controller Interface: an SD card at default speed, with 32-bit ADMA2.

use anyhow::Result;

use crate::class::Answer::{Awaited, ComparedInTransfers, Events};
use crate::class::Role::{Argument, Command, Setting, Setup, Skipped};
use crate::class::{Area, Bits, Class, Keep, Layout, Register, Tap, Then};

const APPLICATION_COMMAND: Keep = Keep(55, Then::Nothing);

pub const CLASS: Class = Class {
    name: "sdhci",
    bar: 0,
    registers: &[
        // Block size, block count, argument, transfer mode, time-out and descriptor table.
        Register::new(0x04, Argument),
        Register::new(0x06, Argument),
        Register::new(0x08, Argument),
        Register::new(0x0c, Argument),
        Register::new(0x2e, Argument),
        Register::new(0x58, Argument),
        // Present state: a card is in, and the lines are free.
        Register::new(0x24, Argument).answer(Awaited { mask: 0x1_0003, millis: 1_000 }),
        Register::new(0x0e, Command),
        // The card's error bits, less OUT_OF_RANGE, which a read of the last block may set.
        Register::new(0x10, Command).answer(ComparedInTransfers(0x7ff8_0000)),
        // Interrupt status: command and transfer complete.
        Register::new(0x30, Command).answer(Events { mask: 0x3, errors: 0xffff_8000 }),
        // Host control, less the LED; and the interrupt causes to report.
        Register::new(0x28, Setting { ignored: 0x1 }),
        Register::new(0x34, Setting { ignored: 0 }),
        // Power, clock stable, and the software reset that follows a failed command.
        Register::new(0x29, Setup).settle(10),
        Register::new(0x2c, Setup).answer(Awaited { mask: 0x2, millis: 1_000 }).settle(1),
        Register::new(0x2f, Command).answer(Awaited { mask: 0x7, millis: 1_000 }),
        // Interrupt signals: a template takes no interrupts.
        Register::new(0x38, Skipped),
        // Capabilities, less high speed, 1.8 V, 64-bit DMA and the UHS modes.
        Register::new(0x40, Setup).hide(0x1c20_0000),
        Register::new(0x44, Setup).hide(0xffff_ffff),
    ],
    areas: &[Area::new("descriptors", Layout::Plain)],
    follow,
    initialise: &[
        Keep(0, Then::Nothing),
        Keep(8, Then::Nothing),
        APPLICATION_COMMAND,
        Keep(41, Then::RepeatUntil(Bits { offset: 0x10, mask: 0x8000_0000 }, 2)),
        Keep(2, Then::Nothing),
        Keep(3, Then::Capture("card", Bits { offset: 0x10, mask: 0xffff_0000 })),
    ],
    // A card gives its size only before it is selected.
    identify: &[
        Keep(
            9,
            Then::Compute(&[
                "get csd1 = reg32 0x14",
                "get csd2 = reg32 0x18",
                "get csd3 = reg32 0x1c",
                "set sector_shift = 9",
                "set capacity = 4 + csd1[22..32]<<2  # up to 2 GiB",
                "add capacity = csd2[0..2]<<12",
                "shift capacity = csd1[7..10]",
                "shift capacity = (csd2-2304)[8..12]",
                "set capacity = 1024 + csd1[8..30]<<10 if csd3[22..24] in 1..=1  # larger",
                "set address_shift = 9 if csd3[22..24] in 1..=1",
            ]),
        ),
        Keep(7, Then::Nothing),
        APPLICATION_COMMAND,
        Keep(6, Then::Nothing),
    ],
    ports: None,
};

fn follow(tap: &mut dyn Tap, offset: u32, value: u32) -> Result<()> {
    match offset {
        0x58 => {
            tap.locate("descriptors", value)?;
            // One for the sampler's buffer, which is contiguous, and one that ends the table.
            tap.filled("descriptors", 0, 16)?;
        }
        0x0e => tap.command(value >> 8),
        _ => {}
    }
    Ok(())
}
