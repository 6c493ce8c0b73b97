//! The firmware's driver for the TPM.

use hk_loader::tpm::{self, Device, StillOpen, Taken};
use uefi::boot;
use uefi::proto::tcg::v2::Tcg;

struct Driver(boot::ScopedProtocol<Tcg>);

impl Device for Driver {
    fn submit(&mut self, command: &[u8], response: &mut [u8]) -> bool {
        self.0.submit_command(command, response).is_ok()
    }
}

/// Reads the TPM, or returns `None` if the firmware knows of no TPM 2.0.
pub fn take(provision: bool) -> Result<Option<Taken>, StillOpen> {
    let Ok(handle) = boot::get_handle_for_protocol::<Tcg>() else { return Ok(None) };
    let mut driver = Driver(boot::open_protocol_exclusive(handle).map_err(|_| StillOpen)?);
    let is_absent = driver.0.get_capability().is_ok_and(|capability| !capability.tpm_present());
    (!is_absent).then(|| tpm::take(&mut driver, provision)).transpose()
}
