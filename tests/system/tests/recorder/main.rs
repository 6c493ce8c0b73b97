//! The external recorder: the real program on the loopback, fed by guests and by the agent's real
//! uplink over a stand-in for the module.

mod commands;
mod failures;
mod forgery;
mod guest;
mod network;
mod sender;
mod site;

use hk_system_tests::wait_until;
