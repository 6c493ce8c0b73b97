//! Remote management. Only `guest` and `fleet` boot anything: the rest drive `hkctl` against the
//! real manager and consumer on a loopback port.

mod board;
mod member;
mod office;
mod simulated;

mod dial;
mod enrol;
mod feeds;
mod fetch;
mod fleet;
mod forward;
mod guest;
mod keys;
mod ledger;
mod manual;
mod mend;
mod prune;
mod relay;
mod status;
mod witnesses;
