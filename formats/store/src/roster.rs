//! Who may read and manage a host.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::coded;

use crate::codec::codes;
use crate::keys::PublicKey;
use crate::{Denied, structure};

pub const MAX_MEMBERS: usize = 32;
pub const MAX_NAME_BYTES: usize = 64;

coded! {
    pub enum Role: u8 {
        Reader = 1 => "reader",
        Administrator = 2 => "administrator",
        /// An administrator's powers, for a key that is kept offline.
        Recovery = 3 => "recovery",
    }
}
codes!(Role);

impl Role {
    pub fn gives_orders(self) -> bool {
        self != Self::Reader
    }
}

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Member {
        pub name: String,
        pub role: Role,
        pub key: PublicKey,
    }
}

structure! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Roster {
        pub members: Vec<Member>,
    }
}

/// Whether this can name a key or a host: it is safe in a path and on a terminal.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte))
}

impl Roster {
    pub fn find(&self, key: &PublicKey) -> Option<&Member> {
        self.members.iter().find(|member| member.key == *key)
    }

    pub fn named(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn add(&mut self, member: &Member) -> Result<(), Denied> {
        if !is_name(&member.name) {
            return Err(Denied::BadName);
        }
        member.key.to_p256().map_err(|_| Denied::Malformed)?;
        if self.find(&member.key).or(self.named(&member.name)).is_some() {
            return Err(Denied::DuplicateKey);
        }
        if self.members.len() >= MAX_MEMBERS {
            return Err(Denied::TooManyKeys);
        }
        self.members.push(member.clone());
        Ok(())
    }

    /// Removes a member, unless it is the last administrator or the last recovery key.
    pub fn revoke(&mut self, name: &str) -> Result<(), Denied> {
        let role = self.named(name).ok_or(Denied::NoSuchKey)?.role;
        let peers = self.members.iter().filter(|member| member.role == role).count();
        match role {
            Role::Administrator if peers == 1 => return Err(Denied::LastAdministrator),
            Role::Recovery if peers == 1 => return Err(Denied::LastRecoveryKey),
            _ => self.members.retain(|member| member.name != name),
        }
        Ok(())
    }
}
