//! The tables that QEMU offers its firmware, read through `fw_cfg` with no guest running.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::server::seal;

const DATA: u64 = 0x902_0000;
const SELECTOR: u64 = DATA + 8;
const FILE_DIRECTORY: u16 = 0x19;

struct Qtest(Child, BufReader<ChildStdout>);

impl Qtest {
    fn ask(&mut self, command: String) -> String {
        writeln!(self.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        let mut answer = String::new();
        self.1.read_line(&mut answer).unwrap();
        answer.strip_prefix("OK").expect("QEMU refused, or is gone").trim().into()
    }

    fn select(&mut self, key: u16) {
        self.ask(format!("writew {SELECTOR:#x} {:#x}", key.swap_bytes()));
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let byte = |_| u8::from_str_radix(&self.ask(format!("readb {DATA:#x}"))[2..], 16).unwrap();
        (0..len).map(byte).collect()
    }
}

impl Drop for Qtest {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn tables(options: &str) -> Vec<Vec<u8>> {
    let mut child = Command::new("qemu-system-aarch64")
        .args(
            "-S -nodefaults -display none -cpu neoverse-n1 -qtest stdio -qtest-log none".split(' '),
        )
        .args(options.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("cannot start QEMU");
    let answers = BufReader::new(child.stdout.take().unwrap());
    let mut qemu = Qtest(child, answers);
    qemu.select(FILE_DIRECTORY);
    let files = (0..qemu.read(4)[3]).map(|_| qemu.read(64));
    let file = files.into_iter().find(|file| file[8..].starts_with(b"etc/acpi/tables\0")).unwrap();
    qemu.select(u16::from_be_bytes([file[4], file[5]]));
    let next = || {
        let mut table = qemu.read(8);
        let len = u32::from_le_bytes(table[4..].try_into().unwrap()) as usize;
        table.extend(qemu.read(len.checked_sub(8)?));
        // QEMU leaves the checksums to the firmware.
        seal(&mut table);
        Some(table)
    };
    std::iter::from_fn(next).collect()
}
