//! The recorded disk drivers.

mod capabilities;
mod product;
mod replay;
mod rig;
