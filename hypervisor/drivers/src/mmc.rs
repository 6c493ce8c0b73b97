//! The templates for SD cards and eMMC, written from the specifications and not from a trace.
//!
//! A trace shows one card on one controller. These templates have to choose: the clock's divider,
//! the voltage and the way to move data by the controller's capabilities, and the commands by the
//! kind of card. They make only 32-bit accesses, which are all that some controllers take.

use hk_replay::template::{CARD_CLOCK, DATA_OFFSET, PORT_BYTES};

use crate::compile::FIRST_LINE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// A standard SDHCI. It uses ADMA2 if it has that, and its data port if not.
    Standard,
    /// The same, always through the data port: for one whose DMA sees other addresses than the CPU.
    WithoutDma,
    /// NXP's uSDHC, which has the same commands but its own clock, control and mode registers.
    Usdhc,
    /// Rockchip's DesignWare controller: a standard one whose clock is set from outside.
    Rockchip,
}

const BLOCK: &str = "reg32 0x4";
const ARGUMENT: &str = "reg32 0x8";
const COMMAND: &str = "reg32 0xc";
const RESPONSE: &str = "reg32 0x10";
const DATA_PORT: &str = "reg32 0x20";
const PRESENT_STATE: &str = "reg32 0x24";
const HOST_CONTROL: &str = "reg32 0x28";
const CLOCK_CONTROL: &str = "reg32 0x2c";
const STATUS: &str = "reg32 0x30";
const STATUS_ENABLE: &str = "reg32 0x34";
const SIGNAL_ENABLE: &str = "reg32 0x38";
const CAPABILITIES: &str = "reg32 0x40";
const ADMA_ADDRESS: &str = "reg32 0x58";
const VERSION: &str = "reg32 0xfc";
const USDHC_WATERMARK: &str = "reg32 0x44";
const USDHC_MIXER_CONTROL: &str = "reg32 0x48";
const USDHC_DLL_CONTROL: &str = "reg32 0x60";
const ROCKCHIP_HOST_CONTROL_3: &str = "reg32 0x508";
const ROCKCHIP_EMMC_CONTROL: &str = "reg32 0x52c";
/// The delay line's control, and its taps for receiving, sending, the strobe and commands.
const ROCKCHIP_DLL_BYPASS: [(u32, u32); 5] =
    [(0x800, 0x100_0001), (0x804, 1 << 31), (0x808, 0), (0x80c, 0xc10_0000), (0x810, 0)];

// Bits of the status.
const COMMAND_COMPLETE: u32 = 1 << 0;
const TRANSFER_COMPLETE: u32 = 1 << 1;
const BUFFER_WRITE_READY: u32 = 1 << 4;
const BUFFER_READ_READY: u32 = 1 << 5;

// Bits of the clock control's word.
const RESET_ALL: u32 = 1 << 24;
const RESET_COMMAND: u32 = 1 << 25;

// Bits of the transfer mode.
const DMA: u32 = 1 << 0;
const COUNTED: u32 = 1 << 1;
const READ: u32 = 1 << 4;
const MULTIPLE: u32 = 1 << 5;

// The low byte of a command, by its kind of response.
const NO_RESPONSE: u32 = 0x00;
const R1: u32 = 0x1a;
const R1_BUSY: u32 = 0x1b;
const R1_DATA: u32 = 0x3a;
const R2: u32 = 0x09;
const R3: u32 = 0x02;

/// The card's error bits, less OUT_OF_RANGE, which a read of the last block may set.
const CARD_ERRORS: u32 = 0x7ff8_0000;

const IDENTIFICATION_KHZ: u32 = 400;
const DEFAULT_SPEED_KHZ: u32 = 25_000;

const SD: &str = "emmc in 0..=0";
const EMMC: &str = "emmc in 1..=1";

/// The variable `path` says how data moves. In a copy of it, zero skips the transfer.
const BY_DMA: u32 = 1;
const BY_PORT: u32 = 2;

pub fn template(host: Host) -> String {
    let head = format!(
        "{FIRST_LINE}\nbar 0\narea descriptors 0x0\narea moved 0x100\narea ext_csd 0x1000\n\
         area data {DATA_OFFSET:#x}"
    );
    let mut script = Script { host, lines: vec![head], condition: None, is_slow: true };
    script.program("initialise");
    match host {
        Host::Usdhc => script.start_usdhc(),
        _ => script.start_sdhci(),
    }
    script.start_card();
    script.program("identify");
    script.identify();
    script.program("read");
    script.transfer("path", 18, "sector[0..32]", COUNTED | MULTIPLE | READ, "data");
    script.checked_command(12, R1, "0");
    script.program("write");
    script.transfer("path", 25, "sector[0..32]", COUNTED | MULTIPLE, "data");
    script.checked_command(12, R1_BUSY, "0");
    script.expect_idle_card();
    // A card's write cache is off after its reset, so a write that has ended is durable.
    script.program("flush");
    script.lines.join("\n") + "\n"
}

struct Script {
    host: Host,
    lines: Vec<String>,
    /// What each step that is added now depends on.
    condition: Option<String>,
    /// Whether the card's clock is still that of its identification.
    is_slow: bool,
}

macro_rules! step {
    ($script:expr, $($text:tt)+) => { $script.step(format!($($text)+)) };
}

impl Script {
    fn program(&mut self, name: &str) {
        self.lines.push(format!("\nprogram {name}"));
    }

    fn step(&mut self, text: String) {
        let condition = self.condition.as_ref().map(|condition| format!(" if {condition}"));
        let condition = condition.unwrap_or_default();
        self.lines.push(format!("  {text}{condition}"));
        // Broadcom's controllers lose a write that comes within two card clocks of the last.
        if self.host == Host::WithoutDma && self.is_slow && text.starts_with("put reg") {
            self.lines.push(format!("  pause 1{condition}"));
        }
    }

    /// A step has one condition, so these do not nest.
    fn when(&mut self, condition: &str, steps: impl FnOnce(&mut Self)) {
        assert!(self.condition.replace(condition.into()).is_none());
        steps(self);
        self.condition = None;
    }

    /// Repeats the steps until a place holds what `answer` says.
    fn until(&mut self, answer: &str, steps: impl FnOnce(&mut Self)) {
        let start = self.lines.len();
        steps(self);
        let back = self.lines.len() - start;
        step!(self, "repeat {answer} back {back}");
    }

    fn wait_for(&mut self, events: u32) {
        step!(self, "wait {STATUS} = {events:#x} mask {events:#x} errors 0xffff8000");
    }

    fn reset(&mut self, part: u32, clock: &str) {
        step!(self, "put {CLOCK_CONTROL} = {part:#x} + {clock}");
        step!(self, "wait {CLOCK_CONTROL} = 0 mask {part:#x} within 1000");
    }

    fn start_sdhci(&mut self) {
        self.reset(RESET_ALL, "0");
        step!(self, "put {STATUS_ENABLE} = 0x2ff0033");
        step!(self, "put {SIGNAL_ENABLE} = 0");
        step!(self, "get a = {CAPABILITIES}");
        // A controller that does not give its base clock may have the fastest that it could give.
        step!(self, "get b = {VERSION}");
        step!(self, "set base = 63");
        step!(self, "set base = 255 if b[16..24] in 2..=255");
        step!(self, "set base = a[8..16] if a[8..16] in 1..=255");
        // The highest of 1.8, 3.0 and 3.3 V. The low byte says that a card is in, because a
        // soldered one has no switch.
        step!(self, "set control = 0xac0");
        step!(self, "set control = 0xcc0 if a[25..26] in 1..=1");
        step!(self, "set control = 0xec0 if a[24..25] in 1..=1");
        step!(self, "set path = {BY_PORT}");
        if self.host != Host::WithoutDma {
            self.when("a[19..20] in 1..=1", |script| {
                step!(script, "set path = {BY_DMA}");
                step!(script, "add control = 0x10");
            });
        }
        step!(self, "put {HOST_CONTROL} = control");
        step!(self, "pause 10");
        step!(self, "add control = 0x100");
        step!(self, "put {HOST_CONTROL} = control");
        step!(self, "pause 35");
        self.set_clock(IDENTIFICATION_KHZ);
    }

    fn start_usdhc(&mut self) {
        const INITIALISATION_CLOCKS: u32 = 1 << 27;
        self.reset(RESET_ALL, "0x8e000f");
        // The reset leaves a boot loader's double data rate and tuning in place.
        step!(self, "put {USDHC_MIXER_CONTROL} = 0x80000000");
        step!(self, "put {USDHC_DLL_CONTROL} = 0");
        step!(self, "put {USDHC_WATERMARK} = 0x10401040");
        step!(self, "put {STATUS_ENABLE} = 0x127f0033");
        step!(self, "put {SIGNAL_ENABLE} = 0");
        step!(self, "set path = {BY_DMA}");
        // Little-endian, with ADMA2, and with a card in.
        step!(self, "set control = 0x88002e0");
        step!(self, "put {HOST_CONTROL} = control");
        self.set_clock(IDENTIFICATION_KHZ);
        step!(self, "put {CLOCK_CONTROL} = {INITIALISATION_CLOCKS:#x} + clock");
        step!(self, "pause 5");
    }

    /// Gives the card the fastest clock that is within the limit, and the longest time-out.
    fn set_clock(&mut self, limit_khz: u32) {
        if self.host == Host::Usdhc {
            // It does not give its base clock, which is at most 400 MHz. This divides by 1024 or 16.
            let dividers = if limit_khz == IDENTIFICATION_KHZ { 0x8030 } else { 0x0800 };
            step!(self, "set clock = {:#x}", 0x8e_000f | dividers);
            step!(self, "put {CLOCK_CONTROL} = clock");
            return step!(self, "wait {PRESENT_STATE} = 8 mask 0x8 within 1000");
        }
        step!(self, "put {CLOCK_CONTROL} = 0xe0000");
        if self.host == Host::Rockchip {
            self.choose_rockchip_clock(limit_khz);
        } else {
            self.choose_divider(limit_khz);
        }
        step!(self, "put {CLOCK_CONTROL} = clock");
        step!(self, "wait {CLOCK_CONTROL} = 2 mask 0x2 within 1000");
        step!(self, "add clock = 4");
        step!(self, "put {CLOCK_CONTROL} = clock");
        step!(self, "pause 2");
    }

    /// Before version 3 only powers of two will do. The register has half of the divisor.
    fn choose_divider(&mut self, limit_khz: u32) {
        for divisor in (0..=10).rev().map(|shift| 1 << shift) {
            let (half, most_mhz) = (divisor / 2, limit_khz * divisor / 1000);
            let field = (half & 0xff) << 8 | half >> 8 << 6;
            step!(self, "set clock = {:#x} if base in 0..={most_mhz}", 0xe_0001 | field);
        }
    }

    /// The divider does nothing here. The other values are Linux's and U-Boot's for a slow card.
    fn choose_rockchip_clock(&mut self, limit_khz: u32) {
        step!(self, "put reg32 {CARD_CLOCK:#x} = {}", u8::from(limit_khz > IDENTIFICATION_KHZ));
        step!(self, "set clock = 0xe0001");
        // No check for conflicts on the command line.
        step!(self, "get a = {ROCKCHIP_HOST_CONTROL_3} mask 0xfffffffe");
        step!(self, "put {ROCKCHIP_HOST_CONTROL_3} = a");
        // The card is an eMMC, without the enhanced strobe that a boot loader may have left on.
        step!(self, "get a = {ROCKCHIP_EMMC_CONTROL} mask 0xfffffefe");
        step!(self, "put {ROCKCHIP_EMMC_CONTROL} = 1 + a");
        for (offset, value) in ROCKCHIP_DLL_BYPASS {
            step!(self, "put reg32 {offset:#x} = {value:#x}");
        }
    }

    /// Everything of a command but the write that starts it.
    fn prepare(&mut self, argument: &str) {
        step!(self, "wait {PRESENT_STATE} = 0 mask 0x3 within 1000");
        step!(self, "put {STATUS} = 0xffffffff");
        step!(self, "put {ARGUMENT} = {argument}");
    }

    fn issue(&mut self, index: u32, response: u32, argument: &str) {
        self.prepare(argument);
        step!(self, "put {COMMAND} = {:#x}", index << 24 | response << 16);
    }

    fn command(&mut self, index: u32, response: u32, argument: &str) {
        self.issue(index, response, argument);
        self.wait_for(COMMAND_COMPLETE);
        match (response, self.host) {
            // It has no event for the end of the busy time, so the card's DAT0 line is watched.
            (R1_BUSY, Host::Usdhc) => {
                step!(self, "wait {PRESENT_STATE} = 0x1000000 mask 0x1000002")
            }
            (R1_BUSY, _) => self.wait_for(TRANSFER_COMPLETE),
            _ => {}
        }
    }

    fn checked_command(&mut self, index: u32, response: u32, argument: &str) {
        self.command(index, response, argument);
        step!(self, "expect {RESPONSE} = 0 mask {CARD_ERRORS:#x}");
    }

    /// It must be in its transfer state, with nothing left to program and no error.
    fn expect_idle_card(&mut self) {
        self.command(13, R1, "card");
        step!(self, "expect {RESPONSE} = 0x800 mask {:#x}", CARD_ERRORS | 0x1e00);
    }

    fn start_card(&mut self) {
        const POWERED_UP: &str = "reg32 0x10 = 0x80000000 mask 0x80000000";
        self.command(0, NO_RESPONSE, "0");
        // An SD card answers SEND_IF_COND, and an eMMC lets it time out.
        self.issue(8, R1, "0x1aa");
        step!(self, "pause 10");
        step!(self, "get a = {STATUS}");
        step!(self, "set emmc = a[16..17]");
        step!(self, "set card = emmc[0..1]<<16");
        self.when(SD, |script| {
            script.wait_for(COMMAND_COMPLETE);
            script.until(POWERED_UP, |script| {
                script.command(55, R1, "0");
                script.command(41, R3, "0x40ff8000");
                step!(script, "pause 10");
            });
        });
        self.when(EMMC, |script| {
            script.reset(RESET_COMMAND, "clock");
            script.command(0, NO_RESPONSE, "0");
            script.until(POWERED_UP, |script| {
                script.command(1, R3, "0x40ff8080");
                step!(script, "pause 10");
            });
        });
        step!(self, "get a = {RESPONSE}");
        step!(self, "set address_shift = 9 if a[30..31] in 1..=1");
        self.command(2, R2, "0");
        // An eMMC is told its address, and an SD card chooses one.
        self.command(3, R1, "card");
        step!(self, "get card = {RESPONSE} mask 0xffff0000 if {SD}");
    }

    fn identify(&mut self) {
        step!(self, "set sector_shift = 9");
        // An SD card gives its size only before it is selected: in one form up to 2 GiB, and in
        // another above.
        self.when(SD, |script| {
            script.command(9, R2, "card");
            step!(script, "get a = reg32 0x14");
            step!(script, "get b = reg32 0x18");
            step!(script, "set capacity = 4 + a[22..32]<<2");
            step!(script, "add capacity = b[0..2]<<12");
            step!(script, "shift capacity = a[7..10]");
            step!(script, "shift capacity = (b-2304)[8..12]");
        });
        step!(self, "set capacity = 1024 + a[8..30]<<10 if address_shift in 9..=9");
        self.command(7, R1, "card");
        self.set_clock(DEFAULT_SPEED_KHZ);
        self.is_slow = false;

        // Four data lines, which every board has.
        self.when(SD, |script| {
            script.command(55, R1, "card");
            script.command(6, R1, "2");
        });
        self.when(EMMC, |script| script.command(6, R1_BUSY, "0x3b70100"));
        step!(self, "put {HOST_CONTROL} = 2 + control");
        self.expect_idle_card();

        // An eMMC's size is SEC_COUNT in its extended CSD.
        step!(self, "set b = 0");
        step!(self, "set b = path if {EMMC}");
        step!(self, "set sectors = 1");
        step!(self, "set bytes = 512");
        self.transfer("b", 8, "0", COUNTED | READ, "ext_csd");
        step!(self, "get capacity = mem32 ext_csd + 212 if {EMMC}");
    }

    /// Moves `sectors` between the card and an area, in the way that the variable `path` says.
    fn transfer(&mut self, path: &str, index: u32, argument: &str, mode: u32, area: &str) {
        let [by_dma, by_port, at_all] = [(BY_DMA, BY_DMA), (BY_PORT, BY_PORT), (BY_DMA, BY_PORT)]
            .map(|(least, most)| format!("{path} in {least}..={most}"));
        let command = index << 24 | R1_DATA << 16;
        self.when(&at_all, |script| {
            script.prepare(argument);
            step!(script, "put {BLOCK} = 0x200 + sectors[0..16]<<16");
        });
        self.when(&by_dma, |script| {
            // In two halves, because some controllers cannot take 64 KiB in one descriptor.
            step!(script, "set a = dma + {area}");
            step!(script, "put mem32 descriptors = 0x21 + bytes[1..17]<<16");
            step!(script, "put mem32 descriptors + 0x4 = a");
            step!(script, "add a = bytes[1..17]");
            step!(script, "put mem32 descriptors + 0x8 = 0x23 + bytes[1..17]<<16");
            step!(script, "put mem32 descriptors + 0xc = a");
            step!(script, "put {ADMA_ADDRESS} = dma + descriptors");
            if script.host == Host::Usdhc {
                step!(script, "put {USDHC_MIXER_CONTROL} = {:#x}", 0x8000_0000 | mode | DMA);
                step!(script, "put {COMMAND} = {command:#x}");
            } else {
                step!(script, "put {COMMAND} = {:#x}", command | mode | DMA);
            }
        });
        self.when(&by_port, |script| {
            let (verb, ready) = match mode & READ {
                0 => ("send", BUFFER_WRITE_READY),
                _ => ("receive", BUFFER_READ_READY),
            };
            step!(script, "put {COMMAND} = {:#x}", command | mode);
            step!(script, "set a = 0");
            script.until("mem32 moved = sectors", |script| {
                script.wait_for(ready);
                step!(script, "put {STATUS} = {ready:#x}");
                step!(script, "{verb} {DATA_PORT} = {area} + a[0..7]<<{}", PORT_BYTES.ilog2());
                step!(script, "add a = 1");
                step!(script, "put mem32 moved = a");
            });
        });
        self.when(&at_all, |script| {
            script.wait_for(COMMAND_COMPLETE | TRANSFER_COMPLETE);
            step!(script, "expect {RESPONSE} = 0 mask {CARD_ERRORS:#x}");
        });
    }
}
