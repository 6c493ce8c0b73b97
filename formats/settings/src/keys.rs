//! Every key, once: its place in the file, its field and its form.

use std::time::Duration;

use hk_abi::inventory::MAX_RANGES;
use hk_abi::locked::{self, DeadlineOwner, Policy, SealMode};
use toml::de::DeValue;
use toml::{Spanned, Value};

use crate::forms::*;
use crate::{Driver, MAX_LIST_ENTRIES, Settings};

type Typed<'a> = Spanned<DeValue<'a>>;

/// Why a value is refused, and its offset in the file.
pub struct Refusal {
    pub offset: usize,
    pub cause: String,
}

pub struct Key {
    pub section: &'static str,
    pub name: &'static str,
    pub read: fn(&mut Settings, &Typed) -> Result<(), Refusal>,
    pub write: fn(&Settings) -> Value,
}

macro_rules! key {
    ($section:ident.$name:ident: [$form:expr; $limit:expr]) => {
        Key {
            section: stringify!($section),
            name: stringify!($name),
            read: |to, typed| read_list(&$form, $limit, typed).map(|list| to.$section.$name = list),
            write: |from| {
                Value::Array(from.$section.$name.iter().map(|v| $form.write(v)).collect())
            },
        }
    };
    ($section:ident.$name:ident: $form:expr) => {
        Key {
            section: stringify!($section),
            name: stringify!($name),
            read: |to, typed| read_one(&$form, typed).map(|value| to.$section.$name = value),
            write: |from| $form.write(&from.$section.$name),
        }
    };
}

/// The limit on a list of calls, which is more than both architectures have together.
const MAX_CALLS: usize = 1024;
const MAX_VARIABLES: usize = 16;
const DAY: u64 = 86_400;

const DEADLINE: Time = Time(
    Duration::from_nanos(locked::MIN_DEADLINE_NANOS as u64)
        ..=Duration::from_nanos(locked::MAX_DEADLINE_NANOS as u64),
);
const POOL: Size = Size {
    range: locked::MIN_LANE_BYTES as u64..=locked::MAX_LANE_BYTES as u64,
    power_of_two: true,
};

/// Every key, in the order of the canonical file.
pub const KEYS: &[Key] = &[
    key!(protection.policy: Choice(Policy::ALL, Policy::name)),
    key!(protection.deadline: DEADLINE),
    key!(protection.seal: Choice(SealMode::ALL, SealMode::name)),
    key!(protection.deadline_owner: Choice(DeadlineOwner::ALL, DeadlineOwner::name)),
    key!(protection.critical_calls: [Call; MAX_CALLS]),
    key!(protection.pool_per_cpu: POOL),
    key!(capture.app_logs: [HostPath; MAX_LIST_ENTRIES]),
    key!(capture.app_logs_except: [HostPath; MAX_LIST_ENTRIES]),
    key!(capture.hashes: Switch),
    key!(capture.environment: [Variable; MAX_VARIABLES]),
    key!(capture.only_calls: [Call; MAX_CALLS]),
    key!(capture.exclude_calls: [Call; MAX_CALLS]),
    key!(capture.exclude_executables: [HostPath; MAX_LIST_ENTRIES]),
    key!(capture.exclude_users: [User; MAX_LIST_ENTRIES]),
    key!(capture.exclude_paths: [HostPath; MAX_LIST_ENTRIES]),
    key!(capture.omit_argv: [HostPath; MAX_LIST_ENTRIES]),
    key!(capture.omit_messages: [HostPath; MAX_LIST_ENTRIES]),
    key!(store.when_full: FullDiskPolicy),
    key!(store.never_hold: [HostPath; MAX_LIST_ENTRIES]),
    key!(store.durability: Time(Duration::from_millis(10)..=Duration::from_secs(60))),
    key!(store.epoch_time: Time(Duration::from_secs(1)..=Duration::from_secs(30 * DAY))),
    key!(store.epoch_size: Size { range: 64 << 10..=1 << 40, power_of_two: false }),
    key!(store.minimum_age: Time(Duration::ZERO..=Duration::from_secs(100 * 365 * DAY))),
    key!(disk.driver: Choice(Driver::ALL, Driver::name)),
    key!(disk.controller: ControllerAddress),
    key!(admin.listen: Listen),
    key!(admin.dial: Dial),
    key!(boot.require_log: Switch),
    key!(boot.allow_no_smmu: Switch),
    key!(boot.allow_no_entropy: Switch),
    key!(boot.bind_keys: Switch),
    key!(boot.image_version: Version),
    key!(boot.host_id: HostId),
    key!(boot.vendor_calls: [VendorCall; locked::MAX_VENDOR_CALLS]),
    key!(server.pci_windows: [PCI_WINDOW; MAX_RANGES]),
    key!(server.registers: [REGISTERS; MAX_RANGES]),
];

fn read_one<F: Form>(form: &F, typed: &Typed) -> Result<F::Value, Refusal> {
    let value = match typed.get_ref() {
        DeValue::String(text) => form.read(text),
        DeValue::Boolean(switch) => form.read(&switch.to_string()),
        DeValue::Float(number) => form.read(number.as_str()),
        DeValue::Integer(number) => form.read(&number.to_string()),
        other => Err(format!("expected one value, but found this {}", other.type_str())),
    };
    value.map_err(|cause| Refusal { offset: typed.span().start, cause })
}

/// A lone value is a list of one.
fn read_list<F: Form<Value: Ord>>(
    form: &F,
    limit: usize,
    typed: &Typed,
) -> Result<Vec<F::Value>, Refusal> {
    let items = typed.get_ref().as_array().map_or(std::slice::from_ref(typed), |array| array);
    if items.len() > limit {
        let cause = format!("the list has {} entries; the most is {limit}", items.len());
        return Err(Refusal { offset: typed.span().start, cause });
    }
    let mut list = items.iter().map(|item| read_one(form, item)).collect::<Result<Vec<_>, _>>()?;
    list.sort();
    list.dedup();
    Ok(list)
}
