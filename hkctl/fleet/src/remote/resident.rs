//! Which host lives at an address that is given without a name.
//!
//! A hostile Linux can pass a connection on to a healthy neighbour. So, as with SSH, the folder
//! remembers who answered at each address.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use hk_evidence::{Admin, Host, files};

use crate::remote::Address;

/// The admin folder's record of the host at one address.
pub struct Resident {
    /// `addresses/ENDPOINT` in the folder, which holds the host's id.
    path: PathBuf,
    /// The first label of the address, if that is a DNS name.
    label: String,
}

impl Resident {
    pub fn new(admin: &Admin, address: &Address) -> Self {
        let endpoint = address.endpoint.to_lowercase();
        let label = endpoint.split(['.', ':']).next().unwrap_or_default().into();
        Self { path: admin.path().join("addresses").join(endpoint), label }
    }

    /// The host that answered before, or else the only one that is called as the address is.
    pub fn expected(&self, admin: &Admin) -> Result<Option<Host>> {
        let id = files::read_optional(&self.path)?.and_then(|id| id.try_into().ok());
        let known = id.map(|id| admin.host(&id)).transpose()?.flatten();
        let is_named = |host: &Host| host.name == self.label;
        Ok(known.or_else(|| admin.find_host(Some(&self.label)).ok().filter(is_named)))
    }

    /// Records that `host` answered. A folder on read-only media still works, so failures are
    /// ignored.
    pub fn remember(&self, host: &Host) {
        if fs::read(&self.path).ok().is_none_or(|known| known != host.id()) {
            self.path.parent().map(fs::create_dir);
            files::replace(&self.path, &host.id(), files::PUBLIC).ok();
        }
    }
}
