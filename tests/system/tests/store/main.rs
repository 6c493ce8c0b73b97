//! The sealed store: the real consumer and verifier on a disk that misbehaves, and then in a guest.

mod binding;
mod board;
mod command_line;
mod damage;
mod dump;
mod erasure;
mod guest;
mod ledger;
mod life;
mod parsers;
mod power_cuts;
mod released;
mod retention;
mod rig;
mod tampering;
