//! NVM Express: the first namespace, through one pair of I/O queues.

use anyhow::Result;

use crate::class::Answer::{self, Awaited, Compared};
use crate::class::Role::{Command, Setup};
use crate::class::{Area, Class, Keep, Layout, Register, Tap, Then};

const CREATE_SQ: u32 = 0x01;
const CREATE_CQ: u32 = 0x05;
const IDENTIFY_NAMESPACE: u32 = 0x06;
const SET_QUEUE_COUNT: u32 = 0x0709;

const COMMAND_ID: &[(u32, u32)] = &[(0, 0xffff_0000)];
const PHASE_AND_STATUS: &[(u32, Answer)] =
    &[(12, Awaited { mask: 0x1_0000, millis: 30_000 }), (12, Compared(0xfffe_0000))];

pub const CLASS: Class = Class {
    name: "nvme",
    bar: 0,
    registers: &[
        // CAP. Queues of eight entries wrap often enough to show how.
        Register::new(0x00, Setup).hide(0xfff8),
        // The doorbell stride and least page size matter; other command sets and ready modes don't.
        Register::new(0x04, Setup).answer(Compared(0xf_000f)).hide(0x1800_0800),
        // CSTS.RDY
        Register::new(0x1c, Setup).answer(Awaited { mask: 1, millis: 30_000 }),
        Register::new(0x1000, Command),
        Register::new(0x1004, Command),
        Register::new(0x1008, Command),
        Register::new(0x100c, Command),
    ],
    areas: &[
        Area::new("admin_sq", Layout::Ring { entries: 32, entry_bytes: 64 }).ignore(COMMAND_ID),
        Area::new("admin_cq", Layout::Ring { entries: 32, entry_bytes: 16 })
            .answers(PHASE_AND_STATUS),
        Area::new("sq", Layout::Ring { entries: 8, entry_bytes: 64 }).ignore(COMMAND_ID),
        Area::new("cq", Layout::Ring { entries: 8, entry_bytes: 16 }).answers(PHASE_AND_STATUS),
        Area::new("page_list", Layout::Plain),
        Area::new("identity", Layout::Plain),
    ],
    follow,
    initialise: &[
        Keep(SET_QUEUE_COUNT, Then::Nothing),
        Keep(CREATE_CQ, Then::Nothing),
        Keep(CREATE_SQ, Then::Nothing),
    ],
    identify: &[Keep(
        IDENTIFY_NAMESPACE,
        Then::Compute(&[
            "get capacity = mem64 identity",
            "get format = mem8 identity + 26",
            "expect mem16 identity + 128 + format[0..4]<<2 = 0  # no metadata",
            "get sector_shift = mem8 identity + 130 + format[0..4]<<2",
            "set address_shift = sector_shift",
        ]),
    )],
    ports: None,
};

fn follow(tap: &mut dyn Tap, offset: u32, value: u32) -> Result<()> {
    match offset {
        0x28 => tap.locate("admin_sq", value)?,
        0x30 => tap.locate("admin_cq", value)?,
        0x1000 => {
            let entry = tap.filled_before("admin_sq", value)?;
            let opcode = match entry[0] & 0xff {
                // Identify and Set Features name their subject in another word.
                opcode @ (0x06 | 0x09) => opcode | (entry[10] & 0xff) << 8,
                opcode => opcode,
            };
            match opcode {
                CREATE_SQ => tap.locate("sq", entry[6])?,
                CREATE_CQ => tap.locate("cq", entry[6])?,
                IDENTIFY_NAMESPACE => tap.locate("identity", entry[6])?,
                _ => {}
            }
            tap.command(opcode);
        }
        0x1004 => tap.answered_before("admin_cq", value)?,
        0x1008 => {
            let entry = tap.filled_before("sq", value)?;
            let pages = ((entry[12] & 0xffff) + 1).div_ceil(8);
            if pages > 2 {
                tap.locate("page_list", entry[8])?;
                tap.filled("page_list", 0, (pages - 1) * 8)?;
            }
            tap.command(entry[0] & 0xff);
        }
        0x100c => tap.answered_before("cq", value)?,
        _ => {}
    }
    Ok(())
}
