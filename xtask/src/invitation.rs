//! How a guest finds an external recorder.

/// Where a guest finds the recorder or a forwarder. Nothing else on its network leads anywhere.
pub(crate) const GUEST_ADDRESS: &str = "10.0.2.100";

/// What a guest needs in order to enrol.
#[derive(Clone, Debug)]
pub struct Invitation {
    /// The recorder's port on the build machine's loopback.
    pub port: u16,
    pub token: String,
}

impl Invitation {
    /// The arguments of `hk-agent enrol`.
    pub fn words(&self) -> String {
        format!("{GUEST_ADDRESS} {}\n", self.token)
    }
}
