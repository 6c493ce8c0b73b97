//! The frames on the virtio port. The other end is `guest/guest-init.c`.

use std::io::{self, Read, Write};

pub const READY: u32 = 0;
pub const RUN: u32 = 1;
pub const STDOUT: u32 = 2;
pub const STDERR: u32 = 3;
pub const EXIT: u32 = 4;
pub const POWER_OFF: u32 = 5;
pub const REBOOT: u32 = 6;

pub struct Frame {
    pub kind: u32,
    pub job: u32,
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn signal(kind: u32) -> Self {
        Self { kind, job: 0, bytes: Vec::new() }
    }

    pub fn read(port: &mut impl Read) -> io::Result<Self> {
        let mut word = || {
            let mut bytes = [0; 4];
            port.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
        };
        let (kind, job, len) = (word()?, word()?, word()?);
        let mut bytes = Vec::new();
        port.take(len.into()).read_to_end(&mut bytes)?;
        Ok(Self { kind, job, bytes })
    }

    pub fn write(&self, port: &mut impl Write) -> io::Result<()> {
        let header = [self.kind, self.job, self.bytes.len() as u32].map(u32::to_le_bytes);
        port.write_all(&[header.as_flattened(), &self.bytes].concat())
    }
}
