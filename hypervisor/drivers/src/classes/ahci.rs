//! AHCI: a SATA disk on one port, without native command queuing.

use anyhow::Result;

use crate::class::Answer::{Awaited, Cleared, HighestEvent};
use crate::class::Role::{Command, Setup, Skipped, SlotBits};
use crate::class::{Area, Class, Keep, Layout, Ports, Register, Tap, Then};

const IDENTIFY_DEVICE: u32 = 0xec;
const SET_FEATURES: u32 = 0xef;

pub const CLASS: Class = Class {
    name: "ahci",
    bar: 5,
    registers: &[
        // CAP, less command queuing and port multipliers.
        Register::new(0x00, Skipped).hide(0x4002_0000),
        // GHC.HR
        Register::new(0x04, Setup).answer(Awaited { mask: 1, millis: 1_000 }),
        // IS and PxIE: a template takes no interrupts.
        Register::new(0x08, Skipped),
        Register::new(0x114, Skipped),
        // PI, less every port but the first.
        Register::new(0x0c, Skipped).hide(0xffff_fffe),
        // PxIS, cleared whole. A disk ends a PIO read with PSS alone, where QEMU adds DHRS.
        Register::new(0x110, Command)
            .answer(HighestEvent { mask: 0x3, errors: 0x7800_0000 })
            .force(0xfd80_00af),
        // PxCMD.CR and FR; and SUD and POD, without which some ports never start their disk.
        Register::new(0x118, Setup).answer(Cleared { mask: 0xc000, millis: 1_000 }).force(0x6),
        // PxTFD: BSY and DRQ
        Register::new(0x120, Setup).answer(Awaited { mask: 0x88, millis: 30_000 }),
        // PxSSTS.DET
        Register::new(0x128, Setup).answer(Awaited { mask: 0xf, millis: 2_000 }),
        // PxSCTL
        Register::new(0x12c, Setup).settle(2),
        // PxSERR, cleared whole: a link's reset sets DIAG.X, and until that goes PxTFD stays busy.
        Register::new(0x130, Setup).force(0x07ff_0f03),
        // PxCI
        Register::new(0x138, SlotBits).answer(Awaited { mask: 0xffff_ffff, millis: 30_000 }),
    ],
    areas: &[
        Area::new("headers", Layout::Slots),
        Area::new("received", Layout::Plain),
        Area::new("table", Layout::Plain),
        Area::new("identity", Layout::Plain),
        Area::new("chosen", Layout::Plain),
    ],
    follow,
    initialise: &[Keep(SET_FEATURES, Then::Nothing)],
    identify: &[Keep(
        IDENTIFY_DEVICE,
        Then::Compute(&[
            "expect mem16 identity + 166 = 0x400 mask 0x400  # 48-bit addresses",
            "expect mem16 identity + 212 = 0 mask 0x1000  # 512-byte sectors",
            "get capacity = mem64 identity + 200",
            "set sector_shift = 9",
            "set address_shift = 9",
            "put mem32 chosen = port",
        ]),
    )],
    ports: Some(Ports { first: 0x100, offset: "(port-1)[0..4]<<7", choose }),
};

/// Sets `port` to one more than the number of the first implemented port that has a disk.
///
/// The choice is kept in the DMA area, which a reset leaves alone. Otherwise a log disk that drops
/// off its link could give way to another disk, which would then be written to.
fn choose() -> Vec<String> {
    const PORTS: u32 = 16;
    let mut steps = vec![
        "put reg32 0x4 = 0x80000000".into(),
        "get ports = reg32 0xc".into(),
        // PI can be written once, which firmware may have left undone.
        "put reg32 0xc = 1 if ports in 0..=0".into(),
        "set ports = 1 if ports in 0..=0".into(),
        "get port = mem32 chosen".into(),
        "set ports = 0 if port in 1..=16".into(),
    ];
    let exists = |port: u32| format!("if ports[{port}..{}] in 1..=1", port + 1);
    let register = |port: u32, offset: u32| format!("reg32 {:#x}", 0x100 + 0x80 * port + offset);
    // PxCMD.SUD and POD start the links.
    steps.extend(
        (0..PORTS).map(|port| format!("put {} = 6 {}", register(port, 0x18), exists(port))),
    );
    steps.push("pause 100 if port in 0..=0".into());
    // A disk that is slow to show is waited for on the first port.
    steps.extend((0..PORTS).rev().map(|port| format!("set port = {} {}", port + 1, exists(port))));
    for port in (0..PORTS).rev() {
        steps.extend([
            "set link = 0".into(),
            format!("get link = {} mask 0x1 {}", register(port, 0x28), exists(port)),
            format!("set port = {} if link in 1..=1", port + 1),
        ]);
    }
    steps
}

fn follow(tap: &mut dyn Tap, offset: u32, value: u32) -> Result<()> {
    match offset {
        0x100 => tap.locate("headers", value)?,
        0x108 => tap.locate("received", value)?,
        0x138 => {
            let header = tap.filled("headers", value.trailing_zeros() * 32, 16)?;
            tap.locate("table", header[2])?;
            let opcode = tap.filled("table", 0, 20)?[0] >> 16 & 0xff;
            let regions = header[0] >> 16;
            if regions > 0 {
                let region = tap.filled("table", 0x80, regions * 16)?;
                if opcode == IDENTIFY_DEVICE {
                    tap.locate("identity", region[0])?;
                }
            }
            tap.command(opcode);
        }
        _ => {}
    }
    Ok(())
}
