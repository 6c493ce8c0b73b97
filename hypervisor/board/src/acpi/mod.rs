//! ACPI: reads a [`Board`] out of the firmware's tables, and makes the tables that Linux gets.
//!
//! The static tables give the CPUs, the GIC, the SMMUs and the console. Other devices and the PCI
//! windows are declared only in AML, which is not read here. They come from the image's
//! [inventory](hk_abi::inventory), and what that leaves out is not Linux's.

mod fixed;
mod iort;
mod linux;
mod madt;
mod pci;
mod table;
mod window;

use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;

use hk_abi::inventory::Range;

use self::iort::Iort;
pub use self::linux::WITHHELD_TABLES;
use self::table::Table;
pub use self::table::{Error, MAX_BYTES, Signature};
use crate::{Board, Device, Dma, Span};

/// The firmware's tables, without those that only point at others.
#[derive(Clone, Debug)]
pub struct Acpi {
    /// Each is as long as its header says.
    tables: Vec<Vec<u8>>,
}

impl Acpi {
    pub fn new(mut tables: Vec<Vec<u8>>) -> Result<Self, Error> {
        if tables.iter().map(Vec::len).sum::<usize>() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        tables.iter().try_for_each(|bytes| Table(bytes).check_length())?;
        tables.retain(|bytes| ![b"FACS", b"RSDT", b"XSDT"].contains(&&Table(bytes).signature().0));
        Ok(Self { tables })
    }

    /// Copies the tables out of memory, from the RSDP on. `read` fills a buffer from an address.
    pub fn gather(rsdp: u64, read: impl FnMut(u64, &mut [u8])) -> Result<Self, Error> {
        Self::new(table::gather(rsdp, read)?)
    }

    /// The table with that signature, as it is.
    pub fn table(&self, signature: &[u8; 4]) -> Option<&[u8]> {
        self.tables.iter().map(Vec::as_slice).find(|table| table.starts_with(signature))
    }

    /// The tables that describe the hardware and hold no address of the firmware's memory, so that
    /// they are the same at every boot.
    pub fn measured(&self) -> impl Iterator<Item = &[u8]> {
        [b"APIC", b"GTDT", b"IORT", b"MCFG", b"SPCR"].into_iter().filter_map(|it| self.table(it))
    }

    /// The board without its memory, which only UEFI's memory map describes.
    pub fn board(&self, inventory: &[Range]) -> Result<Board, Error> {
        if inventory.is_empty() {
            return Err(Error::NoInventory);
        }
        let (fadt, _) = (self.require(b"FACP")?, self.require(b"DSDT")?);
        fadt.at::<u64>(table::FADT_X_DSDT)?;
        let psci_by_smc = fixed::psci_by_smc(fadt)?;
        let (gtdt, iort) = (self.require(b"GTDT")?, Iort::parse(self.find(b"IORT")?)?);
        let (cpus, gic) = madt::read(self.require(b"APIC")?, fixed::el2_timer(gtdt)?, &iort)?;
        let console = self.find(b"SPCR")?.map(fixed::console).transpose()?.flatten();

        let pci_hosts = self.find(b"MCFG")?.map(|mcfg| pci::read(inventory, mcfg, &iort));
        let mut devices = listed_devices(inventory, &iort);
        devices.extend(fixed::devices(gtdt, self.find(b"PCCT")?, self.find(b"HEST")?, console)?);
        devices.extend(iort.withheld_smmus());
        Ok(Board {
            model: fadt.oem(),
            cpus,
            psci_by_smc,
            console,
            gic,
            iommus: iort.iommus(),
            stream_memory: iort.stream_memory()?,
            pci_hosts: pci_hosts.transpose()?.unwrap_or_default(),
            devices,
            ..Board::default()
        })
    }

    /// Finds a table, and checks its checksum. Others may have bad ones: firmware often leaves a
    /// stale one in a table that it updates, and Linux accepts that.
    fn find(&self, signature: &[u8; 4]) -> Result<Option<Table<'_>>, Error> {
        let all = self.tables.iter().filter(|table| table.starts_with(signature));
        let mut all = all.map(|table| Table(table));
        let first = all.next().map(Table::checked).transpose()?;
        all.next().map_or(Ok(first), |second| Err(second.damaged("there are two of it")))
    }

    fn require(&self, signature: &[u8; 4]) -> Result<Table<'_>, Error> {
        self.find(signature)?.ok_or(Error::Missing(Signature(*signature)))
    }
}

/// The inventory's devices. A bus master is one device, however many ranges it has.
fn listed_devices(inventory: &[Range], iort: &Iort<'_>) -> Vec<Device> {
    let mut devices: Vec<Device> = Vec::new();
    for range in inventory.iter().filter(|range| !range.is_window()) {
        let (span, master) = (Span::new(range.start, range.len), range.bus_master());
        match devices.iter_mut().find(|device| master == Some(&device.name)) {
            Some(device) => device.registers.push(span),
            None => devices.push(Device {
                name: master.map_or_else(|| alloc::format!("{:#x}", span.start), str::to_string),
                model: "listed in server.registers".into(),
                parent: None,
                registers: vec![span],
                dma: master.map_or(Dma::Never, |path| iort.component_dma(path)),
                hazard: None,
                ..Device::default()
            }),
        }
    }
    devices
}
