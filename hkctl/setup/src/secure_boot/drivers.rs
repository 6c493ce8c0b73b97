//! The digests of the EFI drivers that expansion cards bring in their option ROMs.
//!
//! Those are signed by Microsoft's key, which would let any distribution's shim boot too. So each
//! is trusted by its digest.

use anyhow::{Context, Result, bail, ensure};
use object::pe::{IMAGE_SUBSYSTEM_EFI_BOOT_SERVICE_DRIVER, IMAGE_SUBSYSTEM_EFI_RUNTIME_DRIVER};
use object::read::pe::{ImageOptionalHeader, PeFile64};
use zerocopy::FromBytes;

use crate::secure_boot::{Digest, digest};

/// The digest of each driver in an option ROM, an EFI driver's file, or a TPM's event log.
pub fn driver_digests(file: &[u8]) -> Result<Vec<Digest>> {
    let digests = match file {
        [b'M', b'Z', ..] => vec![of_driver(file)?],
        [0x55, 0xaa, ..] => in_option_rom(file)?,
        _ if file.get(32..).is_some_and(|event| event.starts_with(b"Spec ID Event03")) => {
            in_event_log(file).context("the event log is damaged, or has no SHA-256 digests")?
        }
        _ => bail!("this is not an option ROM, an EFI driver, or the event log of a TPM 2.0"),
    };
    ensure!(!digests.is_empty(), "it has no EFI driver, so there is nothing to trust");
    Ok(digests)
}

/// A driver's digest. Any other program is refused, since a boot loader among the drivers would let
/// root boot without the monitor.
fn of_driver(file: &[u8]) -> Result<Digest> {
    let digest = digest(file)?;
    let subsystem = PeFile64::parse(file)?.nt_headers().optional_header.subsystem();
    let drivers = [IMAGE_SUBSYSTEM_EFI_BOOT_SERVICE_DRIVER, IMAGE_SUBSYSTEM_EFI_RUNTIME_DRIVER];
    ensure!(drivers.contains(&subsystem), "this is an EFI program, not a driver");
    Ok(digest)
}

/// Takes a little-endian field off the front.
fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    let field;
    (field, *bytes) = T::read_from_prefix(bytes).ok()?;
    Some(field)
}

/// A ROM is a row of images: one for each kind of firmware and processor.
fn in_option_rom(mut rom: &[u8]) -> Result<Vec<Digest>> {
    const SECTOR: usize = 512;
    const EFI_CODE: usize = 3;
    const LAST_IMAGE: usize = 0x80;
    const DAMAGED: &str = "the option ROM is damaged or cut short";
    let mut digests = Vec::new();
    loop {
        let word = |offset: usize| {
            let word = rom.get(offset..).and_then(|mut rest| take::<u16>(&mut rest));
            word.map(usize::from).context(DAMAGED)
        };
        let pci_data = word(0x18)?;
        let (len, kind) = (word(pci_data + 0x10)? * SECTOR, word(pci_data + 0x14)?);
        ensure!(word(0)? == 0xaa55 && rom[pci_data..].starts_with(b"PCIR") && len > 0, DAMAGED);
        if kind & 0xff == EFI_CODE {
            ensure!(
                word(0xc)? == 0,
                "its EFI driver is compressed: give the server's TPM event log, or the driver itself"
            );
            digests.push(of_driver(rom.get(word(0x16)?..word(2)? * SECTOR).context(DAMAGED)?)?);
        }
        if kind >> 8 & LAST_IMAGE != 0 {
            return Ok(digests);
        }
        rom = rom.get(len..).context(DAMAGED)?;
    }
}

/// Firmware measures each driver that is not its own into PCR 2, by the same digest.
fn in_event_log(mut log: &[u8]) -> Option<Vec<Digest>> {
    const DRIVER_PCR: u32 = 2;
    const DRIVER_EVENTS: [u32; 2] = [0x8000_0004, 0x8000_0005];
    const SHA256: u16 = 0xb;
    fn event_data<'a>(log: &mut &'a [u8]) -> Option<&'a [u8]> {
        let len: u32 = take(log)?;
        log.split_off(..len as usize)
    }
    // The first event has the old form. It gives the size of each algorithm's digests.
    take::<[u8; 28]>(&mut log)?;
    let mut first = event_data(&mut log)?.get(24..)?;
    let sizes = (0..take::<u32>(&mut first)?).map(|_| take::<[u16; 2]>(&mut first));
    let sizes: Vec<[u16; 2]> = sizes.collect::<Option<_>>()?;
    sizes.contains(&[SHA256, 32]).then_some(())?;
    let mut digests = Vec::new();
    while !log.is_empty() {
        let [pcr, kind, count]: [u32; 3] = take(&mut log)?;
        for _ in 0..count {
            let algorithm: u16 = take(&mut log)?;
            let [_, size] = sizes.iter().find(|[known, _]| *known == algorithm)?;
            let digest = log.split_off(..usize::from(*size))?;
            if algorithm == SHA256 && pcr == DRIVER_PCR && DRIVER_EVENTS.contains(&kind) {
                digests.push(digest.try_into().ok()?);
            }
        }
        event_data(&mut log)?;
    }
    Some(digests)
}
