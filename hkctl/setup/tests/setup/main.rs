//! `doctor`'s answers for real boards and servers, and Secure Boot's files beside the usual tools.

mod boards;
mod every_tree;
mod plans;
mod secure_boot;
mod servers;
