//! The monitor's replayer on the build machine, driving QEMU's controller models through the qtest
//! protocol. No guest runs, so a test costs milliseconds.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufRead, BufReader, Write as _};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::task::Poll;
use std::time::Instant;

use hk_abi::BLOCK_BYTES;
use hk_abi::daemon::Operation;
use hk_replay::template::Template;
use hk_replay::{Controller, DATA_OFFSET, Disk, Error};
use tempfile::NamedTempFile;
use xtask::{LogDevice, qemu, tools};

/// The configuration space of PCI 00:04.0.
const CONFIGURATION: u64 = 0x3f00_0000 + (4 << 15);
const REGISTERS: u64 = 0x1000_0000;
/// Where the driver's structures are. No recording had them there, so a template cannot have the
/// address built in.
const DMA: u64 = 0x8123_4000;

/// A board of QEMU's that has an SD controller of its own.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    pub machine: &'static str,
    /// The options of `-drive` that put a card in it.
    pub slot: &'static str,
    pub registers: u64,
    /// What the driver may reach. QEMU has only the standard registers, and the rest read as zero.
    pub register_bytes: u32,
}

/// How a controller is attached.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub device: LogDevice,
    /// `None` leaves the controller without a disk.
    pub bytes: Option<u64>,
    /// More properties of the disk's device, each after a comma.
    pub properties: &'a str,
    /// The text of a `blkdebug` configuration.
    pub faults: &'a str,
    /// The template's text, if not the device's usual one.
    pub template: Option<&'a str>,
    /// A board with its own controller, in place of `virt` and a controller on PCI.
    pub platform: Option<Platform>,
    /// More properties of a controller on PCI.
    pub controller_properties: &'a str,
}

impl Setup<'_> {
    pub fn new(device: LogDevice, bytes: u64) -> Self {
        Self {
            device,
            bytes: Some(bytes),
            properties: "",
            faults: "",
            template: None,
            platform: None,
            controller_properties: "",
        }
    }
}

pub struct Rig {
    pub disk: Disk<'static>,
    pub qemu: Qtest,
    image: File,
    template: Template<'static>,
    register_bytes: u32,
}

impl Rig {
    pub fn new(setup: Setup) -> Self {
        let usual = || hk_drivers::template(setup.device.name());
        let bytes = setup.template.map_or_else(usual, hk_drivers::compile).unwrap().leak();
        let template = Template::parse(bytes).unwrap();
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(setup.bytes.unwrap_or(0)).expect("a sparse file of this size");
        let mut qemu = Qtest::start(setup, &image);
        // QEMU has opened the image once it answers.
        qemu.get(DMA, 4);
        let register_bytes = setup.platform.map(|platform| platform.register_bytes);
        let register_bytes = register_bytes.unwrap_or_else(|| qemu.enable(template.bar()));
        let disk = Disk::new(template, register_bytes, DMA).unwrap();
        Self { disk, qemu, image: image.into_file(), template, register_bytes }
    }

    /// Starts the driver again, as at a new boot.
    pub fn replace_driver(&mut self) {
        self.disk = Disk::new(self.template, self.register_bytes, DMA).unwrap();
    }

    pub fn opened(setup: Setup) -> Self {
        let mut rig = Self::new(setup);
        assert_eq!(rig.open(), Ok(setup.bytes.unwrap() / BLOCK_BYTES as u64));
        rig
    }

    pub fn open(&mut self) -> Result<u64, Error> {
        self.disk.open(&mut self.qemu)
    }

    pub fn write(&mut self, block: u64, data: &[u8]) -> Result<(), Error> {
        let mut command = format!("write {:#x} {} 0x", DMA + DATA_OFFSET as u64, data.len());
        data.iter().for_each(|byte| write!(command, "{byte:02x}").unwrap());
        self.qemu.ask(&command);
        self.run(Operation::Write, block, data.len())
    }

    pub fn read(&mut self, block: u64, len: usize) -> Result<Vec<u8>, Error> {
        let window = format!("{:#x} {}", DMA + DATA_OFFSET as u64, len);
        self.qemu.ask(&format!("memset {window} 0xa5"));
        self.run(Operation::Read, block, len)?;
        Ok(hex::decode(self.qemu.ask(&format!("read {window}"))).unwrap())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.run(Operation::Flush, 0, 0)
    }

    /// Reads the image itself, without going through QEMU.
    pub fn stored(&self, block: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.image.read_exact_at(&mut data, block * BLOCK_BYTES as u64).unwrap();
        data
    }

    /// Writes the image itself, without going through QEMU.
    pub fn plant(&self, block: u64, data: &[u8]) {
        self.image.write_all_at(data, block * BLOCK_BYTES as u64).unwrap();
    }

    fn run(&mut self, operation: Operation, block: u64, len: usize) -> Result<(), Error> {
        self.disk.submit(operation, block, (len / BLOCK_BYTES) as u32)?;
        loop {
            if let Poll::Ready(result) = self.disk.poll(&mut self.qemu) {
                return result;
            }
        }
    }
}

pub struct Qtest {
    process: Child,
    replies: BufReader<ChildStdout>,
    started: Instant,
    /// Added to the clock.
    skipped_nanos: u64,
    /// While this is set, no register write arrives and the clock runs fast, as if the controller
    /// had hung.
    pub deaf: bool,
    /// While this is set, the clock runs fast, for a test that waits for what will never come.
    pub impatient: bool,
    /// Registers that read as these values, whatever the model says.
    pub overrides: Vec<(u32, u64)>,
    /// The offset, width and value of each write to a register.
    pub writes: Vec<(u32, u8, u64)>,
    registers: u64,
    /// The registers from here on are a vendor's, which QEMU lacks.
    modelled_bytes: u32,
    _faults: NamedTempFile,
}

impl Qtest {
    fn start(setup: Setup, image: &NamedTempFile) -> Self {
        tools::install(tools::TO_BOOT).unwrap();
        let faults = NamedTempFile::new().unwrap();
        faults.as_file().write_all(setup.faults.as_bytes()).unwrap();
        let (controller, disk) = match setup.device {
            LogDevice::Nvme => ("nvme,addr=4,serial=log", "nvme-ns"),
            LogDevice::Ahci => ("ich9-ahci,addr=4,id=ahci", "ide-hd,bus=ahci.0"),
            LogDevice::Sdhci => ("sdhci-pci,addr=4", "sd-card"),
        };
        // A board's eMMC is one of its default devices.
        let bare = qemu::bare();
        let mut qemu = Command::new(bare.get_program());
        qemu.args(
            bare.get_args().filter(|&word| word != "-nodefaults" || setup.platform.is_none()),
        );
        qemu.args(["-serial", "null", "-monitor", "none", "-nic", "none"]);
        qemu.args(["-S", "-m", "2G", "-qtest", "stdio", "-qtest-log", "none"]);
        if let Some(Platform { machine, slot, .. }) = setup.platform {
            qemu.args(["-machine", machine, "-drive"]);
            qemu.arg(format!("if=sd,{slot},format=raw,file={}", qemu::quote(image.path())));
        } else {
            qemu.args(["-machine", "virt,highmem=off", "-device"]);
            qemu.arg(format!("{controller}{}", setup.controller_properties));
        }
        if setup.bytes.is_some() && setup.platform.is_none() {
            let (faults, image) = (qemu::quote(faults.path()), qemu::quote(image.path()));
            let options = "if=none,id=log,format=raw,werror=report,rerror=report";
            let file =
                format!("file.driver=blkdebug,file.config={faults},file.image.filename={image}");
            // A real flush, on a busy build machine, could outlast a time-out.
            qemu.arg("-drive").arg(format!("{options},{file},file.image.cache.no-flush=on"));
            qemu.arg("-device").arg(format!("{disk},drive=log{}", setup.properties));
        }
        let mut process = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self {
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            started: Instant::now(),
            skipped_nanos: 0,
            deaf: false,
            impatient: false,
            overrides: Vec::new(),
            writes: Vec::new(),
            registers: setup.platform.map_or(REGISTERS, |platform| platform.registers),
            modelled_bytes: if setup.platform.is_some() { 0x100 } else { u32::MAX },
            _faults: faults,
        }
    }

    /// Places the BAR, allows memory access and DMA, and returns the BAR's size.
    fn enable(&mut self, bar: u8) -> u32 {
        let bar = CONFIGURATION + 0x10 + 4 * u64::from(bar);
        self.put(bar, 4, u32::MAX.into());
        let size = !(self.get(bar, 4) as u32 & !0xf) + 1;
        self.put(bar, 4, REGISTERS);
        self.put(CONFIGURATION + 4, 2, 0x406);
        size
    }

    /// Returns the digits of the reply.
    fn ask(&mut self, command: &str) -> String {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        let reply = reply.strip_prefix("OK").unwrap_or_else(|| panic!("QEMU said {reply:?}"));
        reply.trim().trim_start_matches("0x").into()
    }

    fn get(&mut self, address: u64, width: u8) -> u64 {
        let digits = self.ask(&format!("read{} {address:#x}", suffix(width)));
        u64::from_str_radix(&digits, 16).unwrap()
    }

    fn put(&mut self, address: u64, width: u8, value: u64) {
        let value = value & u64::MAX >> (64 - 8 * width);
        self.ask(&format!("write{} {address:#x} {value:#x}", suffix(width)));
    }
}

fn suffix(width: u8) -> char {
    ['b', 'w', 'l', 'q'][width.ilog2() as usize]
}

impl Controller for Qtest {
    fn read(&mut self, offset: u32, width: u8) -> u64 {
        let overridden =
            self.overrides.iter().find(|(at, _)| *at == offset).map(|(_, value)| *value);
        let overridden = overridden.or((offset >= self.modelled_bytes).then_some(0));
        overridden.unwrap_or_else(|| self.get(self.registers + u64::from(offset), width))
    }

    fn write(&mut self, offset: u32, width: u8, value: u64) {
        if !self.deaf {
            self.writes.push((offset, width, value));
            if offset < self.modelled_bytes {
                self.put(self.registers + u64::from(offset), width, value);
            }
        }
    }

    fn load(&mut self, offset: u32, width: u8) -> u64 {
        self.get(DMA + u64::from(offset), width)
    }

    fn store(&mut self, offset: u32, width: u8, value: u64) {
        self.put(DMA + u64::from(offset), width, value);
    }

    fn now(&mut self) -> u64 {
        if self.deaf || self.impatient {
            self.skipped_nanos += 1_000_000_000;
        }
        self.started.elapsed().as_nanos() as u64 + self.skipped_nanos
    }
}

impl Drop for Qtest {
    fn drop(&mut self) {
        // It may have died already, and the test has said so.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
