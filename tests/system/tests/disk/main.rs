//! The recorded disk drivers.

mod product;
mod replay;
mod rig;
