//! What the firmware's variables say of this boot.

use alloc::vec::Vec;

use hk_loader::uefi::SecureBoot;
use uefi::runtime::{VariableAttributes, VariableVendor, get_variable_boxed};
use uefi::{CStr16, cstr16};

/// Whether Secure Boot is on, with the `owners` signature lists that the boot image expects.
pub fn secure_boot(owners: &[u8]) -> SecureBoot {
    // The real one is volatile. Root could have made one on a firmware that has no Secure Boot.
    let is_on = get_variable_boxed(cstr16!("SecureBoot"), &VariableVendor::GLOBAL_VARIABLE)
        .is_ok_and(|(value, kind)| {
            *value == [1] && !kind.contains(VariableAttributes::NON_VOLATILE)
        });
    if !is_on || global(cstr16!("SetupMode")).is_some_and(|mode| mode != [0]) {
        return SecureBoot::Off;
    }
    let enrolled = || {
        let db = read(cstr16!("db"), VariableVendor::IMAGE_SECURITY_DATABASE)?;
        Some([global(cstr16!("PK"))?, global(cstr16!("KEK"))?, db].concat())
    };
    SecureBoot::judge(&enrolled().unwrap_or_default(), owners)
}

/// Whether this boot's entry is outside the boot order, as one is that `BootNext` alone names.
pub fn is_one_off() -> bool {
    let entries = global(cstr16!("BootCurrent")).zip(global(cstr16!("BootOrder")));
    entries.is_some_and(|(current, order)| {
        !current.is_empty() && !order.chunks(2).any(|entry| entry == current)
    })
}

fn global(name: &CStr16) -> Option<Vec<u8>> {
    read(name, VariableVendor::GLOBAL_VARIABLE)
}

/// Reads a variable: nothing if there is no such, and `None` if it cannot be read.
fn read(name: &CStr16, vendor: VariableVendor) -> Option<Vec<u8>> {
    match get_variable_boxed(name, &vendor) {
        Ok((value, _)) => Some(value.into()),
        Err(error) => (error.status() == uefi::Status::NOT_FOUND).then(Vec::new),
    }
}
