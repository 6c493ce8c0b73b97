//! The forms that a value can take. Each reads what people type and writes one spelling.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use hk_abi::controller::{Controller, PciPath};
use hk_abi::inventory::Range;
use hk_abi::locked::WhenFull;
use toml::Value;

use crate::{MAX_PATH_BYTES, text, units};

/// A form of one value. Numbers and booleans arrive as text, so quotes around them do not matter.
pub trait Form {
    type Value;
    fn read(&self, typed: &str) -> Result<Self::Value, String>;
    fn write(&self, value: &Self::Value) -> Value;
}

/// One of an enum's names.
pub struct Choice<T: 'static>(pub &'static [T], pub fn(T) -> &'static str);

impl<T: Copy> Form for Choice<T> {
    type Value = T;

    fn read(&self, typed: &str) -> Result<T, String> {
        let Self(choices, name) = *self;
        let found = choices.iter().find(|&&choice| text::fold(name(choice)) == text::fold(typed));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = choices.iter().copied().map(name).collect();
            let hint = text::suggestion(typed, names.iter().copied());
            format!("{typed:?} is not one of {}{hint}", names.join(", "))
        })
    }

    fn write(&self, value: &T) -> Value {
        self.1(*value).into()
    }
}

/// A [`WhenFull`] that remembers whether it was named.
pub struct FullDiskPolicy;

impl Form for FullDiskPolicy {
    type Value = Option<WhenFull>;

    fn read(&self, typed: &str) -> Result<Self::Value, String> {
        Choice(WhenFull::ALL, WhenFull::name).read(typed).map(Some)
    }

    fn write(&self, value: &Self::Value) -> Value {
        value.unwrap_or(WhenFull::Block).name().into()
    }
}

pub struct Switch;

impl Form for Switch {
    type Value = bool;

    fn read(&self, typed: &str) -> Result<bool, String> {
        match text::fold(typed).as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("{typed:?} is neither true nor false")),
        }
    }

    fn write(&self, value: &bool) -> Value {
        (*value).into()
    }
}

fn within<T: PartialOrd + Copy>(
    value: T,
    range: &RangeInclusive<T>,
    show: impl Fn(T) -> String,
) -> Result<T, String> {
    let (low, high) = (show(*range.start()), show(*range.end()));
    let refusal = format!("{} is out of range: it must be from {low} to {high}", show(value));
    range.contains(&value).then_some(value).ok_or(refusal)
}

pub struct Time(pub RangeInclusive<Duration>);

impl Form for Time {
    type Value = Duration;

    fn read(&self, typed: &str) -> Result<Duration, String> {
        within(units::parse_duration(typed)?, &self.0, units::format_duration)
    }

    fn write(&self, value: &Duration) -> Value {
        units::format_duration(*value).into()
    }
}

pub struct Size {
    pub range: RangeInclusive<u64>,
    pub power_of_two: bool,
}

impl Form for Size {
    type Value = u64;

    fn read(&self, typed: &str) -> Result<u64, String> {
        let bytes = within(units::parse_size(typed)?, &self.range, units::format_size)?;
        if self.power_of_two && !bytes.is_power_of_two() {
            let next = units::format_size(bytes.next_power_of_two());
            return Err(format!("{typed:?} is not a power of two; the next is {next:?}"));
        }
        Ok(bytes)
    }

    fn write(&self, value: &u64) -> Value {
        units::format_size(*value).into()
    }
}

fn whole_number(typed: &str) -> Option<u64> {
    let typed = typed.trim().to_lowercase().replace('_', "");
    match typed.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => typed.parse().ok(),
    }
}

pub struct Version;

impl Form for Version {
    type Value = u64;

    fn read(&self, typed: &str) -> Result<u64, String> {
        let number = whole_number(typed).ok_or(format!("{typed:?} is not a whole number"))?;
        within(number, &(1..=i64::MAX as u64), |number| number.to_string())
    }

    fn write(&self, value: &u64) -> Value {
        (*value as i64).into()
    }
}

/// A user, by number: root on the host decides what a name means.
pub struct User;

impl Form for User {
    type Value = u32;

    fn read(&self, typed: &str) -> Result<u32, String> {
        let uid = whole_number(typed).and_then(|number| number.try_into().ok());
        uid.ok_or(format!("{typed:?} is not a user's number; `id -u NAME` on the host gives it"))
    }

    fn write(&self, value: &u32) -> Value {
        (*value).into()
    }
}

/// An SMC function id that the monitor passes on.
pub struct VendorCall;

impl Form for VendorCall {
    type Value = u32;

    fn read(&self, typed: &str) -> Result<u32, String> {
        const SMC64: u32 = 1 << 30;
        const PSCI: RangeInclusive<u32> = 0x8400_0000..=0x8400_001f;
        match whole_number(typed).and_then(|number| u32::try_from(number).ok()) {
            None | Some(0) => Err(format!("{typed:?} is not a function id, such as 0xc2000001")),
            Some(id) if PSCI.contains(&(id & !SMC64)) => {
                Err(format!("{id:#x} is a PSCI call, which would let Linux go around the monitor"))
            }
            Some(id) => Ok(id),
        }
    }

    fn write(&self, value: &u32) -> Value {
        format!("{value:#010x}").into()
    }
}

pub struct Call;

impl Form for Call {
    type Value = String;

    fn read(&self, typed: &str) -> Result<String, String> {
        let name = text::fold(typed);
        if hk_record::syscalls::names().any(|known| known == name) {
            return Ok(name);
        }
        let hint = text::suggestion(typed, hk_record::syscalls::names());
        Err(format!("{typed:?} is no system call of arm64 or 32-bit Arm{hint}"))
    }

    fn write(&self, value: &String) -> Value {
        value.as_str().into()
    }
}

/// The name of an environment variable.
pub struct Variable;

impl Form for Variable {
    type Value = String;

    fn read(&self, typed: &str) -> Result<String, String> {
        let name = typed.trim();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_plain && (1..=63).contains(&name.len()) {
            return Ok(name.into());
        }
        Err(format!("{typed:?} is no variable's name of up to 63 letters, digits and underscores"))
    }

    fn write(&self, value: &String) -> Value {
        value.as_str().into()
    }
}

/// An absolute path on the host, spelled as the kernel would.
pub struct HostPath;

impl Form for HostPath {
    type Value = String;

    fn read(&self, typed: &str) -> Result<String, String> {
        let trimmed = typed.trim();
        let names: Vec<_> = trimmed.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let path = format!("/{}", names.join("/"));
        let fault = if path.len() > MAX_PATH_BYTES {
            return Err(format!("a path has {} bytes; the most is {MAX_PATH_BYTES}", path.len()));
        } else if !trimmed.starts_with('/') || names.contains(&"..") {
            "is not an absolute path"
        } else if path.contains(['*', '?']) {
            "has a wildcard; name a folder to cover all that is below it"
        } else if path.contains(char::is_control) {
            "has a control character"
        } else if path.contains(char::REPLACEMENT_CHARACTER) {
            "is not UTF-8; save the file as UTF-8"
        } else {
            return Ok(path);
        };
        Err(format!("{typed:?} {fault}"))
    }

    fn write(&self, value: &String) -> Value {
        value.as_str().into()
    }
}

pub struct ControllerAddress;

impl Form for ControllerAddress {
    type Value = Controller;

    fn read(&self, typed: &str) -> Result<Controller, String> {
        let pci = PciPath::parse(typed.trim()).map(Controller::Pci);
        let platform = whole_number(typed).filter(|&address| address >= 0x1000);
        pci.or(platform.map(Controller::Platform)).ok_or(format!(
            "{typed:?} is neither a PCI function, such as \"00:04.0\" or \"0001:80:01.0/00.0\", \
             nor the address of a device's registers, such as \"0xf1040000\""
        ))
    }

    fn write(&self, value: &Controller) -> Value {
        value.to_string().into()
    }
}

/// An entry of a server's inventory, and what one looks like.
pub struct Addresses(fn(&str) -> Option<Range>, &'static str);

pub const PCI_WINDOW: Addresses = Addresses(
    Range::parse_window,
    "a PCI host's buses and a window, such as \"0000:00-ff 0x10000000-0x3efeffff\"",
);
pub const REGISTERS: Addresses = Addresses(
    Range::parse_registers,
    "a range of registers, such as \"0x9010000-0x9010fff\" or \"0x60110000-0x6011ffff _SB_.USB0\"",
);

impl Form for Addresses {
    type Value = Range;

    fn read(&self, typed: &str) -> Result<Range, String> {
        self.0(typed).ok_or_else(|| format!("{typed:?} is not {}", self.1))
    }

    fn write(&self, value: &Range) -> Value {
        value.to_string().into()
    }
}

/// An address and a port, or a port alone for every IPv4 address.
pub struct Listen;

impl Form for Listen {
    type Value = SocketAddr;

    fn read(&self, typed: &str) -> Result<SocketAddr, String> {
        let trimmed = typed.trim();
        let port = trimmed.trim_start_matches(['*', ':']).parse::<u16>().ok();
        let address = port.map(|port| (Ipv4Addr::UNSPECIFIED, port).into());
        let address = trimmed.parse::<SocketAddr>().ok().or(address);
        address.filter(|address| address.port() != 0).ok_or(format!(
            "{typed:?} is not an address and a port, such as \"10.0.0.5:4242\" or \"[::]:4242\""
        ))
    }

    fn write(&self, value: &SocketAddr) -> Value {
        value.to_string().into()
    }
}

/// A forwarder's address or DNS name, or nothing.
pub struct Dial;

impl Form for Dial {
    type Value = Option<String>;

    fn read(&self, typed: &str) -> Result<Self::Value, String> {
        let is_set = !typed.trim().is_empty();
        is_set.then(|| units::parse_endpoint(typed, crate::DIAL_PORT)).transpose()
    }

    fn write(&self, value: &Self::Value) -> Value {
        value.clone().unwrap_or_default().into()
    }
}

pub struct HostId;

impl Form for HostId {
    type Value = Option<[u8; 32]>;

    fn read(&self, typed: &str) -> Result<Self::Value, String> {
        let digits = text::fold(typed).replace([':', '_'], "");
        let mut id = [0; 32];
        match hex::decode_to_slice(&digits, &mut id) {
            Ok(()) => Ok(Some(id)),
            Err(_) if digits == "any" => Ok(None),
            Err(_) => Err(format!("{typed:?} is neither \"any\" nor 64 hexadecimal digits")),
        }
    }

    fn write(&self, value: &Self::Value) -> Value {
        value.map_or("any".into(), hex::encode).into()
    }
}
