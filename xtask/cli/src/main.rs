//! Every build, boot, test, benchmark and package command.

fn main() {}
