//! What Linux has learnt from the firmware's AML: PCI windows, and devices with their registers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_abi::inventory::Range;
use hk_board::{Reason, Span};

use crate::doctor::host::{entries, read_start};

/// The ids of UARTs, GPIO controllers, event devices and TPMs, which start no DMA. Linux does not
/// show which devices are bus masters, so any other is taken for one.
const PASSIVE: &[&str] = &[
    "ACPI0013", "APMC0D07", "APMC0D08", "APMC0D81", "ARMH0011", "ARMH0061", "ARMHB000", "MSFT0101",
    "PNP0500", "PNP0501",
];

const REACHES_BMC: &str =
    "it can reach the BMC, which can reset the server and rewrite its firmware";

/// Why Linux should not have a device even if an SMMU guards it, by how one of its ids starts.
fn hazard(id: &str) -> Option<&'static str> {
    let starts = |names: &[&str]| names.iter().any(|name| id.starts_with(name));
    match () {
        () if starts(&["ARMHC5", "ARMHC9"]) => Some(Reason::Debug.text()),
        () if starts(&["HISI0341", "LNRO0015", "NVDA1313", "NVDA1413", "NVDA1513", "NXP0009"]) => {
            Some(Reason::Flash.text())
        }
        () if starts(&["QEMU0002"]) => Some(Reason::FirmwareConfiguration.text()),
        // Many servers reach their BMC over I2C.
        () if starts(&["IPI0001", "APMC0D0F", "HISI02A", "NVDA0301"]) => Some(REACHES_BMC),
        () => None,
    }
}

/// A server's memory, PCI windows and devices, as Linux shows them.
pub struct Inventory {
    pub memory: Vec<Span>,
    pub windows: Vec<Range>,
    pub devices: Vec<Device>,
}

/// A device that AML declares, and that has registers.
pub struct Device {
    /// Its path in ACPI's namespace, without the backslash.
    pub path: String,
    /// Its `_HID`.
    pub id: String,
    /// Its folder in `/sys/devices`.
    pub folder: PathBuf,
    pub registers: Vec<Range>,
    /// Why Linux should not have it, if it should not.
    pub hazard: Option<&'static str>,
}

/// The lines of `/proc/iomem`.
struct Resources(Vec<(Span, String)>);

impl Resources {
    fn parse(text: &str) -> Self {
        let resource = |line: &str| {
            let (range, name) = line.split_once(" : ")?;
            let range = Range::parse_registers(range)?;
            Some((Span::new(range.start, range.len), name.to_owned()))
        };
        Self(text.lines().filter_map(resource).collect())
    }

    /// The ranges of this name. A driver's claim inside its device's range may have the same name,
    /// and is left out.
    fn named(&self, name: &str) -> Vec<Span> {
        let mut spans = Vec::from_iter(self.0.iter().filter(|it| it.1 == name).map(|it| it.0));
        spans.dedup_by(|inner, outer| outer.covers(*inner));
        spans
    }
}

impl Inventory {
    pub fn read(root: &Path) -> Result<Self> {
        let iomem = root.join("proc/iomem");
        let text = fs::read_to_string(&iomem);
        let resources =
            Resources::parse(&text.with_context(|| format!("cannot read {}", iomem.display()))?);
        let buses = ["platform", "amba"].map(|bus| root.join(format!("sys/bus/{bus}/devices")));
        let folders = buses.iter().flat_map(|bus| entries(bus));
        let mut devices = Vec::from_iter(folders.filter_map(|folder| device(folder, &resources)));
        devices.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self {
            memory: resources.named("System RAM"),
            windows: windows(root, &resources),
            devices,
        })
    }

    /// Every window, and the registers of each device that is no hazard.
    pub fn ranges(&self) -> Vec<Range> {
        let harmless = self.devices.iter().filter(|device| device.hazard.is_none());
        self.windows.iter().chain(harmless.flat_map(|device| &device.registers)).copied().collect()
    }
}

fn device(folder: PathBuf, resources: &Resources) -> Option<Device> {
    let read = |name| fs::read_to_string(folder.join("firmware_node").join(name)).ok();
    let path = read("path")?.trim().trim_start_matches('\\').to_owned();
    // It reads `acpi:HID:CID:`.
    let ids = read("modalias").unwrap_or_default();
    let ids = Vec::from_iter(ids.trim().split_terminator(':').skip(1));
    let master = if ids.iter().any(|id| PASSIVE.contains(id)) { "" } else { &path };
    let range = |span: &Span| {
        Range::parse_registers(&format!("{:x}-{:x} {master}", span.start, span.end - 1))
    };
    let spans = resources.named(folder.file_name()?.to_str()?);
    let registers = spans.iter().map(range).collect::<Option<Vec<_>>>()?;
    let (id, hazard) =
        (ids.first().unwrap_or(&"").to_string(), ids.iter().copied().find_map(hazard));
    (!registers.is_empty()).then_some(Device { path, id, folder, registers, hazard })
}

/// The windows of each PCI host. A host's buses are taken to end where the next host's start; the
/// MCFG and the IORT narrow that.
fn windows(root: &Path, resources: &Resources) -> Vec<Range> {
    let root_bus = |folder: PathBuf| {
        let name = folder.file_name()?.to_str()?.strip_prefix("pci")?;
        let (segment, bus) = name.split_once(':')?;
        Some((u16::from_str_radix(segment, 16).ok()?, u8::from_str_radix(bus, 16).ok()?))
    };
    let mut roots = Vec::from_iter(entries(&root.join("sys/devices")).filter_map(root_bus));
    roots.sort_unstable();
    let bars = Vec::from_iter(entries(&root.join("sys/bus/pci/devices")).flat_map(|it| bars(&it)));
    let mut windows = Vec::new();
    for (index, &(segment, first)) in roots.iter().enumerate() {
        let next = roots.get(index + 1).filter(|next| next.0 == segment);
        let buses = format!("{segment:x}:{first:x}-{:x}", next.map_or(0xff, |next| next.1 - 1));
        let spans = resources.named(&format!("PCI Bus {segment:04x}:{first:02x}"));
        let window = |span: &Span| {
            // Linux does not show where the bus sees a window, but any BAR in it does.
            let bar = bars.iter().find(|(for_cpu, _)| span.contains(*for_cpu));
            let on_bus = bar
                .map_or(span.start, |(for_cpu, on_bus)| on_bus.wrapping_sub(for_cpu - span.start));
            Range::parse_window(&format!("{buses} {:x}-{:x}@{on_bus:x}", span.start, span.end - 1))
        };
        windows.extend(spans.iter().filter_map(window));
        windows.extend(Range::parse_window(&buses).filter(|_| spans.is_empty()));
    }
    windows
}

/// Where a PCI function's memory BARs are, for the CPU and on the bus.
fn bars(function: &Path) -> Vec<(u64, u64)> {
    const FIRST_BAR: usize = 0x10;
    const IO_SPACE: u64 = 0b1;
    const WIDE: u64 = 0b100;
    let resources = fs::read_to_string(function.join("resource")).unwrap_or_default();
    let header = read_start(&function.join("config"), 64).unwrap_or_default();
    let bar = |(index, line): (usize, &str)| {
        let for_cpu = u64::from_str_radix(line.split(' ').next()?.strip_prefix("0x")?, 16).ok()?;
        let both = u64::from_le_bytes(*header.get(FIRST_BAR + 4 * index..)?.first_chunk()?);
        let on_bus = if both & WIDE == 0 { both & 0xffff_fff0 } else { both & !0xf };
        // A virtual function's own BARs read as zero.
        (for_cpu != 0 && on_bus != 0 && both & IO_SPACE == 0).then_some((for_cpu, on_bus))
    };
    resources.lines().take(6).enumerate().filter_map(bar).collect()
}
