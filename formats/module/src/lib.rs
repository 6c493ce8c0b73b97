//! What the kernel module agrees with the probes and the agent.

#![no_std]
#![forbid(unsafe_code)]
