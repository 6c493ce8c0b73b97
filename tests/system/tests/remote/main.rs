//! Remote management. Only `guest` boots anything: the rest drive `hkctl` against the real
//! manager and consumer on a loopback port.

mod board;
mod office;
mod simulated;

mod fleet;
mod forward;
mod guest;
mod keys;
mod prune;
mod relay;
mod status;
