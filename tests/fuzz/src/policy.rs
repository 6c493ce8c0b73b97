//! An attestation policy, and the directive that a host gets of it.

use hk_abi::directive::{self, Purpose};
use hk_detect::attest::Policy;

use crate::Seeds;

pub fn check(bytes: &[u8]) {
    let Ok(policy) = Policy::parse(&String::from_utf8_lossy(bytes)) else { return };
    assert_eq!(Policy::parse(&policy.to_toml().unwrap()).unwrap(), policy);
    if let Ok(order) = policy.watch_order() {
        assert_eq!(directive::purpose(&order), Some(Purpose::Watch));
    }
}

pub fn seeds() -> Seeds {
    let typed = include_str!("../seeds/policy.toml");
    Policy::parse(typed).unwrap().watch_order().unwrap();
    vec![typed.into()]
}
